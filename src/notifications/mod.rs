//! Notifications: an inbox for each recipient, live sockets and webhooks. They live in Postgres alone.
//!
//! One that is raised inside someone else's transaction waits unnumbered until a process finds it ([`store`]). Those
//! from HTTP and the stream are numbered as they are stored. Numbering makes a notification visible and creates its
//! deliveries, in one commit. Sockets ([`live`]) and [`webhooks`] are then woken, and read what is new for themselves.

mod hub;
mod inbox;
mod item;
mod live;
mod request;
mod store;
mod token;
mod webhooks;

use std::time::Duration;

use self::{hub::Hub, store::Store, token::Tokens};
use crate::{config::ServeConfig, store::Class, wiring::Wiring};

/// The wake-up that follows a commit of new items.
const TOPIC: &str = "inbox";

const GAUGES: &str = "
    SELECT g.name, g.help, '{}'::jsonb AS labels, g.value::float8 FROM weir.notification_backlog b, LATERAL (VALUES
        ('notifications_unnumbered', 'Committed notifications that wait for their seq, up to 100,000', b.rows),
        ('notifications_unnumbered_seconds', 'Age of the oldest notification that waits for its seq',
            coalesce(extract(epoch FROM weir.now() - b.oldest), 0))) g (name, help, value)";

pub async fn install(wiring: &mut Wiring, config: &ServeConfig) -> anyhow::Result<()> {
    let (database, reads) = (wiring.stores.postgres.clone(), wiring.stores.postgres.class(Class::Reads));
    let (store, tokens, hub) = (Store::start(wiring), Tokens::load(&reads).await?, Hub::start(wiring));
    store.routes(&mut wiring.api);
    tokens.routes(&mut wiring.api);
    inbox::routes(&mut wiring.api, &database.class(Class::Changes), &reads, &tokens);
    live::routes(&mut wiring.api, &hub, &tokens, &wiring.tasks);
    wiring.intakes.push(store.intake());
    wiring.gauges.push(GAUGES);
    wiring.tasks.chore(
        "pruning notifications",
        &database,
        Duration::from_secs(10),
        "SELECT weir.prune_notifications()",
    );
    webhooks::install(wiring, config);
    Ok(())
}

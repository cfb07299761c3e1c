//! Waiting rooms: visitors are let through in order, no faster than the site behind can take.
//!
//! Postgres holds every ticket and decides everything, under the room's lock. Joins ([`join`]) and polls ([`poll`])
//! are batched. A position is counted in a copy of the room's bitmap ([`queue`]) that each batch first brings up to
//! date. Redis holds only [`heartbeats`], and the [`sweep`] trusts them only after an unbroken stretch of listening.

mod audit;
mod heartbeats;
mod join;
mod limit;
mod pass;
mod poll;
mod queue;
mod routes;
mod status;
mod sweep;
mod ticket;
mod upkeep;

use std::sync::Arc;

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};

use self::{heartbeats::Heartbeats, join::Joins, limit::TicketLimit, pass::Passes, poll::Polls, ticket::Tokens};
use crate::{
    config::ServeConfig,
    store::{Class, Database, Stores},
    wiring::Wiring,
};

const GAUGES: &str = "
    SELECT g.name, g.help, jsonb_build_object('room', s.room) AS labels, g.value::double precision AS value
    FROM weir.room_status s, LATERAL (VALUES
        ('room_waiting', 'Visitors who are waiting', s.waiting),
        ('room_max_waiting', 'How many may wait before joins are refused', s.max_waiting),
        ('room_active', 'Visitors who are admitted', s.active),
        ('room_capacity', 'How many may be admitted at once', s.capacity),
        ('room_in_grace', 'Swept members who are still remembered', s.in_grace),
        ('room_sweep_postponed', '1 while absentees are kept because heartbeats were lost', (s.sweep_postponed IS NOT NULL)::integer)
    ) g (name, help, value)
    WHERE s.room = ANY (weir.busiest_rooms())";

pub async fn install(wiring: &mut Wiring, config: &ServeConfig) -> anyhow::Result<()> {
    let rooms = Rooms::new(&wiring.stores).await?;
    routes::install(&mut wiring.api, &rooms, &wiring.stores.postgres, config.public_joins_per_minute);
    rooms.start(&wiring.stores.postgres, &wiring.tasks);
    wiring.checks.push(audit::check(&wiring.stores.class(Class::Slow).patiently()));
    wiring.gauges.push(GAUGES);
    Ok(())
}

#[derive(Clone)]
struct Rooms(Arc<Shared>);

struct Shared {
    upkeep: Stores,
    tokens: Tokens,
    limit: TicketLimit,
    passes: Passes,
    heartbeats: Heartbeats,
    joins: Joins,
    polls: Polls,
}

impl Rooms {
    async fn new(stores: &Stores<Database>) -> anyhow::Result<Self> {
        let ticket_key: [u8; 32] = rand::random();
        let pass_key = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new())?;
        let keep = "SELECT ticket_key, pass_key FROM weir.keep_room_secrets($1, $2)";
        let secrets = stores.postgres.class(Class::Changes).row(keep, &[&&ticket_key[..], &pass_key.as_ref()]).await?;
        let (heartbeats, answers) = (Heartbeats::new(stores), stores.postgres.class(Class::Answers));
        Ok(Self(Arc::new(Shared {
            upkeep: stores.class(Class::Upkeep),
            tokens: Tokens::new(secrets.try_get("ticket_key")?)?,
            passes: Passes::new(secrets.try_get("pass_key")?)?,
            joins: Joins::new(&answers),
            polls: Polls::new(&answers, &heartbeats),
            limit: TicketLimit::new(),
            heartbeats,
        })))
    }
}

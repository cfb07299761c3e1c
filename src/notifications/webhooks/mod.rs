//! Webhooks, as Standard Webhooks describes them.
//!
//! SQL owns each delivery's state, the retry schedule and the breakers. A process claims deliveries ([`dispatch`]),
//! makes the calls ([`caller`]) to addresses that are permitted ([`guard`]), and reports what happened.

mod caller;
mod dispatch;
mod guard;
mod routes;

use std::time::Duration;

use self::{caller::Caller, dispatch::Dispatcher, guard::Guard};
use super::TOPIC;
use crate::{config::ServeConfig, store::Class, wiring::Wiring};

const GAUGES: &str = "
    SELECT g.name, g.help, jsonb_build_object('webhook', w.name) || g.labels::jsonb AS labels, g.value::float8
    FROM weir.webhooks w, LATERAL (VALUES
        ('webhook_deliveries', 'Unfinished and dead deliveries, up to 10,000', '{\"status\": \"pending\"}', w.pending),
        ('webhook_deliveries', 'Unfinished and dead deliveries, up to 10,000', '{\"status\": \"failed\"}', w.failed),
        ('webhook_deliveries', 'Unfinished and dead deliveries, up to 10,000', '{\"status\": \"dead\"}', w.dead),
        ('webhook_overdue_seconds', 'How long the longest-waiting delivery has been due', '{}',
            coalesce(extract(epoch FROM weir.now() - w.overdue_since), 0)),
        ('webhook_breaker_open', '1 while failures hold deliveries back', '{}', w.failing::integer),
        ('webhook_disabled', '1 once the endpoint has answered 410', '{}', w.disabled::integer)
    ) g (name, help, labels, value)
    ORDER BY g.name";

pub fn install(wiring: &mut Wiring, config: &ServeConfig) {
    let (postgres, guard) = (&wiring.stores.postgres, Guard::new(config.webhook_allow.clone()));
    routes::routes(&mut wiring.api, &postgres.class(Class::Changes), &postgres.class(Class::Reads), &guard);
    let dispatcher = Dispatcher::new(postgres, Caller::new(guard), wiring.limits.webhook_calls);
    let wakeups = wiring.listener.subscribe(TOPIC);
    wiring.tasks.supervise("delivering webhooks", move || dispatcher.clone().run(wakeups.clone()));
    wiring.tasks.chore("pruning webhooks", postgres, Duration::from_secs(10), "SELECT weir.prune_endpoints()");
    wiring.gauges.push(GAUGES);
}

//! Rankings: boards that rank items by weighted events, live by day and published by week and month.
//!
//! [`events`] are committed without a shared lock, then folded into daily counts. A day that is in use is copied to
//! Redis through the outbox ([`live`]). [`reads`] share one look at Postgres, which says whether a cached page or
//! Redis may answer, and otherwise answers itself. [`publish`] turns counts into versioned snapshots.

mod audit;
mod boards;
mod events;
mod live;
mod page;
mod publish;
mod reads;
mod routes;

pub use self::events::{Event, Recorder};
use self::reads::Reader;
use crate::{config::ServeConfig, http::AddressLimit, store::Class, wiring::Wiring};

const PUBLISHING_GAUGES: &str = "
    SELECT g.name, g.help, jsonb_build_object('board', board, 'kind', kind) AS labels, g.value::float8 AS value
    FROM weir.ranking_health, LATERAL (VALUES
        ('ranking_publish_failures', 'Publishing runs that have ever failed', failures),
        ('ranking_last_success_timestamp_seconds', 'When a publishing run last succeeded', extract(epoch FROM last_success_at)),
        ('ranking_staleness_seconds', 'Age of the oldest change that is not published',
            coalesce(extract(epoch FROM weir.now() - stale_since), 0))) g (name, help, value)
    WHERE board = ANY (weir.notable_boards()) AND g.value IS NOT NULL ORDER BY 1";

const LIVE_GAUGES: &str = "
    SELECT 'ranking_live_lag_seconds' AS name, 'Age of the oldest event that has not reached its day in Redis' AS help,
        '{}'::jsonb AS labels, coalesce(extract(epoch FROM greatest(
            (SELECT now() - since FROM weir.day_changes ORDER BY id LIMIT 1),
            (SELECT now() - created_at FROM weir.unfolded_events ORDER BY id LIMIT 1))), 0)::float8 AS value";

pub fn install(wiring: &mut Wiring, config: &ServeConfig) {
    let stores = wiring.stores.clone();
    let (recorder, publisher) =
        (Recorder::new(&stores.postgres, &wiring.listener), publish::Publisher::new(&stores.postgres, &wiring.tasks));
    let per_minute = config.keyless_rankings_per_minute;
    let keyless = AddressLimit::new(per_minute, per_minute.div_ceil(10));

    let suspects = live::Suspects::default();
    boards::routes(&mut wiring.api, &stores.postgres.class(Class::Changes), &stores.postgres.class(Class::Reads));
    routes::routes(&mut wiring.api, Reader::new(&stores, &suspects), keyless, &recorder, &publisher);
    live::Keeper {
        stores: stores.class(Class::Upkeep),
        listener: wiring.listener.clone(),
        recorder: recorder.clone(),
        suspects,
    }
    .start(&wiring.tasks);
    publisher.start(&stores.postgres);
    wiring.feeds.push(live::FEED);
    wiring.checks.push(audit::check(stores.class(Class::Slow).patiently()));
    wiring.intakes.push(recorder.intake());
    wiring.gauges.extend([PUBLISHING_GAUGES, LIVE_GAUGES]);
}

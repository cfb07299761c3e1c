//! What an operator should look at now, the gravest first, each with what to do about it.

use serde::Deserialize;

use super::{COUNT_LIMIT, lines::SWITCHES, rooms::why_postponed};
use crate::{
    admin::{
        reader::Reader,
        show::{Count, Link, span},
        visit::Visit,
    },
    error::Result,
};

/// Each part is bounded, and names at most five things.
const FINDINGS: &str = "
    SELECT 'outbox_behind' AS kind, '' AS subject, extract(epoch FROM now() - since)::bigint AS number, '' AS note
    FROM weir.outbox_waiting_since() since WHERE since < now() - interval '10 s'
    UNION ALL SELECT 'outbox_rejected', '', count(*), '' FROM (SELECT FROM weir.outbox_failures ORDER BY id LIMIT $1) f HAVING count(*) > 0
    UNION ALL SELECT 'dead_letters', '', count(*), '' FROM (SELECT FROM weir.dead_letters ORDER BY id LIMIT $1) d HAVING count(*) > 0
    UNION ALL SELECT 'drift', '', count(*), '' FROM (SELECT FROM weir.drift LIMIT $1) d HAVING count(*) > 0
    UNION ALL SELECT 'audit_failed', '', 0, error
        FROM (SELECT error FROM weir.audits ORDER BY id DESC LIMIT 1) a WHERE error IS NOT NULL
    UNION ALL SELECT 'switch_off', name, 0, '' FROM weir.switches WHERE NOT enabled
    UNION ALL (SELECT 'ranking_stale', board, extract(epoch FROM weir.now() - min(stale_since))::bigint, ''
        FROM weir.ranking_health WHERE board = ANY (weir.notable_boards()) AND stale_since < weir.now() - interval '3 min' GROUP BY board ORDER BY 3 DESC LIMIT 5)
    UNION ALL (SELECT f.* FROM weir.room_status r, LATERAL (VALUES
            (CASE WHEN r.waiting > 0 AND r.waiting >= r.max_waiting THEN 'room_full' END, r.room, r.waiting::bigint, ''),
            (CASE WHEN r.waiting > 0 AND r.state = 'paused' THEN 'room_paused' END, r.room, r.waiting, ''),
            (CASE WHEN r.sweep_postponed IS NOT NULL THEN 'sweep_postponed' END, r.room, r.waiting, r.sweep_postponed)
        ) f (kind) WHERE r.room = ANY (weir.busiest_rooms()) AND f.kind IS NOT NULL ORDER BY r.waiting DESC LIMIT 5)
    UNION ALL SELECT 'unnumbered', '', extract(epoch FROM weir.now() - oldest)::bigint, ''
        FROM weir.notification_backlog WHERE oldest < weir.now() - interval '1 min'
    UNION ALL (SELECT CASE WHEN disabled THEN 'webhook_disabled' ELSE 'breaker_open' END, name, 0, ''
        FROM weir.webhooks WHERE disabled OR failing ORDER BY name LIMIT 5)
    UNION ALL (SELECT 'dead_deliveries', name, dead, '' FROM weir.webhooks WHERE NOT disabled AND dead > 0 LIMIT 5)";

#[derive(Deserialize)]
struct Finding {
    subject: String,
    number: Count,
    note: String,
    kind: Kind,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    OutboxBehind,
    OutboxRejected,
    DeadLetters,
    Drift,
    AuditFailed,
    SwitchOff,
    RankingStale,
    RoomFull,
    RoomPaused,
    SweepPostponed,
    Unnumbered,
    WebhookDisabled,
    BreakerOpen,
    DeadDeliveries,
}

pub struct Concern {
    /// Requests are being refused, or something is being lost.
    pub grave: bool,
    pub headline: String,
    pub advice: String,
    pub link: Link,
}

impl Concern {
    fn new(link: Link, headline: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { grave: false, headline: headline.into(), advice: advice.into(), link }
    }

    fn grave(self) -> Self {
        Self { grave: true, ..self }
    }
}

pub async fn concerns(visit: &Visit, reader: &Reader) -> Result<Vec<Concern>> {
    let mut concerns = of_redis(visit);
    concerns.extend(visit.admin.tasks.failing().into_iter().map(|task| {
        let advice = "It was started again, and its work may be behind. This process's log has the cause.";
        Concern::new(Link::to("/admin/outbox"), format!("The task “{task}” has panicked"), advice)
    }));
    concerns.extend(reader.rows(FINDINGS, &[&COUNT_LIMIT]).await?.into_iter().map(explain));
    concerns.sort_by_key(|concern| !concern.grave);
    Ok(concerns)
}

fn of_redis(visit: &Visit) -> Vec<Concern> {
    let outbox = |headline: &str, advice: &str| Concern::new(Link::to("/admin/outbox"), headline, advice);
    let vitals = visit.vitals;
    if vitals.redis.down {
        let advice =
            "Decisions are slower, and streams wait. No answer is lost: start Redis, even empty, and weir rebuilds it.";
        return vec![outbox("Redis is down", advice).grave()];
    }
    let mut concerns = Vec::new();
    if vitals.redis_is_replica {
        concerns.push(outbox("Redis is a replica", "It takes no writes. Point REDIS_URL at the primary.").grave());
    }
    if let Some((used, limit)) = vitals.memory.filter(|&(used, limit)| used >= limit / 10 * 9) {
        let headline = format!("Redis has used {:.0}% of its memory", 100.0 * used as f64 / limit as f64);
        let concern = outbox(&headline, "Once it is full, decisions slow down. Raise maxmemory.");
        concerns.push(Concern { grave: used >= limit, ..concern });
    }
    for stream in visit.admin.sampler.streams() {
        let name = stream.name;
        if stream.trimmed.any() {
            let headline = format!("The {name} stream lost {} unread", stream.trimmed.of("entry", "entries"));
            concerns
                .push(outbox(&headline, "Raise the producer's MAXLEN, and send them again with the same ids.").grave());
        }
        if stream.halted {
            let headline = format!("The {name} stream is not being read");
            concerns.push(
                outbox(&headline, "Its commits keep failing. Entries wait, and weir tries again every 10 s.").grave(),
            );
        } else if stream.length.0 >= COUNT_LIMIT {
            let headline = format!("{} entries wait in the {name} stream", stream.length);
            concerns.push(outbox(
                &headline,
                "They are only as durable as Redis. If the number keeps growing, add a process.",
            ));
        }
    }
    concerns
}

fn explain(Finding { kind, subject, number, note }: Finding) -> Concern {
    let outbox = Link::to("/admin/outbox");
    let [board, room, webhook] = ["rankings", "rooms", "notifications"].map(|section| Link::of(section, &subject));
    let counted = |one, many| format!("{} {}", number.up_to(COUNT_LIMIT), if number.0 == 1 { one } else { many });
    let age = span(number.0 as f64);
    match kind {
        Kind::OutboxBehind => Concern::new(
            outbox,
            format!("The outbox is {age} behind"),
            "Answers stay right, but slower. Check that Redis takes writes and that no transaction holds a lane.",
        ),
        Kind::OutboxRejected => Concern::new(
            outbox,
            format!("Redis rejected {}", counted("outbox row", "outbox rows")),
            "Read the error, fix its cause and retry.",
        ),
        Kind::DeadLetters => Concern::new(
            outbox,
            counted("dead letter", "dead letters"),
            "Stream entries that could not be applied. Fix the cause and replay them, or discard them.",
        ),
        Kind::Drift => Concern::new(
            outbox,
            format!("The last audit repaired {}", counted("difference", "differences")),
            "Something other than weir may be writing its Redis keys. Run another audit to see if it recurs.",
        ),
        Kind::AuditFailed => Concern::new(outbox, "The last audit could not finish", note),
        Kind::SwitchOff => {
            let (_, title, effect) = SWITCHES.into_iter().find(|switch| switch.0 == subject).unwrap_or_default();
            Concern::new(Link::to("/admin/lines"), format!("“{title}” is switched off"), effect)
        }
        Kind::RankingStale => Concern::new(
            board,
            format!("Board “{subject}” has changes unpublished for {age}"),
            "Publishing runs every minute. See its runs for an error.",
        ),
        Kind::RoomFull => Concern::new(
            room,
            format!("Room “{subject}” is full, with {number} waiting"),
            "Joins are refused with 429. Raise its capacity, or max_waiting.",
        )
        .grave(),
        Kind::RoomPaused => Concern::new(
            room,
            format!("Room “{subject}” is paused, with {number} waiting"),
            "Nobody is admitted until you open it.",
        ),
        Kind::SweepPostponed => {
            Concern::new(room, format!("The sweep of room “{subject}” is postponed"), why_postponed(&note))
        }
        Kind::Unnumbered => Concern::new(
            Link::to("/admin/notifications"),
            format!("Notifications have waited {age} to be numbered"),
            "They are safe, and not delivered yet. See weir's log for the cause.",
        ),
        Kind::WebhookDisabled => Concern::new(
            webhook,
            format!("Webhook “{subject}” is disabled"),
            "It answered 410 Gone. Enable it once it is back, and replay its dead deliveries.",
        ),
        Kind::BreakerOpen => Concern::new(
            webhook,
            format!("Webhook “{subject}” keeps failing"),
            "Its breaker is open. Deliveries wait, and resume when a probe succeeds.",
        ),
        Kind::DeadDeliveries => Concern::new(
            webhook,
            format!("Webhook “{subject}” has {}", counted("dead delivery", "dead deliveries")),
            "Replay them once the endpoint works.",
        ),
    }
}

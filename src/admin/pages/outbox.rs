//! The plumbing between the stores: the outbox, the streams, dead letters, lanes and the audit.

use askama::Template;
use poem::Response;
use serde::Deserialize;

use super::COUNT_LIMIT;
use crate::{
    admin::{
        chart::{Chart, Range, Sample, Shape},
        reader::{Reader, cut},
        sampler::Stream,
        show::{Count, Seconds, short, span},
        visit::Visit,
    },
    error::Result,
    value::Time,
};

const ROWS_SHOWN: i64 = 10;

/// `weir.outbox_health` reads every row. This reads up to a limit of those that wait, of those that were rejected, and
/// of the newest. A count is `partial` if its limit was reached.
const KINDS: &str = "
    WITH seen AS (
        SELECT *, count(*) OVER () >= $1 AS partial FROM (
            SELECT o.* FROM weir.lanes l, LATERAL (
                SELECT kind, status, created_at FROM weir.outbox WHERE lane = l.lane AND status IN ('pending', 'failed')
                ORDER BY due_at LIMIT $1) o
            WHERE o.status = 'pending' LIMIT $1) waiting
        UNION ALL SELECT *, count(*) OVER () >= $1 FROM (
            SELECT kind, status::weir.outbox_status, created_at FROM weir.outbox_failures ORDER BY id LIMIT $1) rejected
        UNION ALL SELECT * FROM (
            SELECT *, count(*) OVER () >= $1 FROM (SELECT kind, status, created_at FROM weir.outbox ORDER BY id DESC LIMIT $1) o) newest
        WHERE status = 'done')
    SELECT kind, min(created_at) FILTER (WHERE status = 'pending') AS oldest,
        ARRAY[count(*) FILTER (WHERE status = 'pending'), count(*) FILTER (WHERE status = 'failed'),
            count(*) FILTER (WHERE status = 'dead'), count(*) FILTER (WHERE status = 'done')] AS counts,
        ARRAY[bool_or(partial AND status = 'pending'), bool_or(partial AND status = 'failed'),
            bool_or(partial AND status = 'dead'), bool_or(partial AND status = 'done')] AS partial
    FROM seen GROUP BY kind ORDER BY kind";

#[derive(Deserialize)]
struct Kind {
    kind: String,
    oldest: Option<Time>,
    /// Pending, failed, dead and done.
    counts: [Count; 4],
    partial: [bool; 4],
}

#[derive(Deserialize)]
struct Rejected {
    id: i64,
    lane: String,
    kind: String,
    status: String,
    attempts: Count,
    created_at: Time,
    retry_at: Option<Time>,
    last_error: Option<String>,
}

#[derive(Deserialize)]
struct DeadLetter {
    id: i64,
    stream: String,
    payload: String,
    reason: String,
    dead_at: Time,
    replay_asked_at: Option<Time>,
}

#[derive(Deserialize)]
struct Lane {
    lane: String,
    resets: Count,
    reset_at: Option<Time>,
}

#[derive(Deserialize)]
struct Audit {
    asked_at: Time,
    finished_at: Option<Time>,
    abandoned: bool,
    error: Option<String>,
    differences: Count,
}

#[derive(Deserialize)]
struct Drift {
    kind: String,
    name: String,
    field: String,
    redis: Option<String>,
    postgres: Option<String>,
}

#[derive(Template)]
#[template(path = "admin/outbox.html")]
struct Page<'a> {
    v: &'a Visit,
    range: Range,
    lag_chart: Chart,
    backlog_chart: Chart,
    kinds: Vec<Kind>,
    rejected: Vec<Rejected>,
    older_rejected: Option<i64>,
    streams: Vec<Stream>,
    letters: Vec<DeadLetter>,
    older_letters: Option<i64>,
    lanes: Vec<Lane>,
    audit: Option<Audit>,
    drift: Vec<Drift>,
}

pub async fn lag(reader: &Reader) -> Result<Seconds> {
    reader.value("weir.outbox_lag_seconds()", &[]).await
}

pub fn lag_chart(labels: &[String], samples: &[Sample]) -> Chart {
    let lags = samples.iter().map(|sample| sample.outbox_lag_seconds);
    Chart::new("Outbox lag", Shape::Lines, labels, span, 1.0).series("Oldest pending", "c0", lags)
}

pub async fn show(visit: Visit) -> Result<Response> {
    let (range, reader) = (Range::of(&visit)?, visit.read().await?);
    let samples = range.samples(&reader).await?;
    let labels = range.labels(&visit, samples.iter().map(|sample| sample.at));
    let before = |field| visit.query.parsed(field).map(|id| id.unwrap_or(i64::MAX));

    let rejected = "SELECT * FROM weir.outbox_failures WHERE id < $1 ORDER BY id DESC LIMIT $2";
    let mut rejected: Vec<Rejected> = reader.rows(rejected, &[&before("rows_before")?, &(ROWS_SHOWN + 1)]).await?;
    let letters = "
        SELECT id, stream, CASE WHEN length(payload) > 600 THEN left(payload, 600) || '…' ELSE payload END AS payload, reason, dead_at, replay_asked_at
        FROM weir.dead_letters WHERE id < $1 ORDER BY id DESC LIMIT $2";
    let mut letters: Vec<DeadLetter> = reader.rows(letters, &[&before("letters_before")?, &(ROWS_SHOWN + 1)]).await?;
    let lanes = "SELECT lane, resets, reset_at FROM weir.lanes ORDER BY reset_at DESC NULLS LAST, lane LIMIT $1";
    let audit = "
        SELECT *, coalesce(alive_at, asked_at) < now() - interval '1 min' AS abandoned,
            (SELECT count(*) FROM (SELECT FROM weir.drift LIMIT $1) d) AS differences
        FROM weir.audits ORDER BY id DESC LIMIT 1";

    let page = Page {
        v: &visit,
        range,
        lag_chart: lag_chart(&labels, &samples),
        backlog_chart: Chart::new("Stream backlog", Shape::Lines, &labels, short, 10.0)
            .series("Entries", "c0", samples.iter().map(|sample| sample.stream_backlog))
            .outages(samples.iter().map(|sample| sample.redis_down)),
        kinds: reader.rows(KINDS, &[&COUNT_LIMIT]).await?,
        older_rejected: cut(&mut rejected, ROWS_SHOWN).map(|last| last.id),
        rejected,
        streams: visit.admin.sampler.streams(),
        older_letters: cut(&mut letters, ROWS_SHOWN).map(|last| last.id),
        letters,
        lanes: reader.rows(lanes, &[&ROWS_SHOWN]).await?,
        audit: reader.optional(audit, &[&COUNT_LIMIT]).await?,
        drift: reader.rows("SELECT * FROM weir.drift LIMIT $1", &[&super::PAGE_ROWS]).await?,
    };
    visit.page("Outbox", &page)
}

//! A line's ledger and its usage by day, read from Postgres alone.

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use super::balances::Used;
use crate::{
    error::{Error, Result},
    http::{Access, Api, Call, Json, Page, PageQuery, cursor, cursor_pair},
    metering::{
        Decision,
        answer::Settlement,
        book::unknown_usage,
        ledger::{Entry, select_entries},
        request::Mode,
    },
    store::Postgres,
    value::{Name, Time},
};

pub fn routes(api: &mut Api, postgres: &Postgres) {
    api.route("GET /v1/lines/{line}/usage", Access::READ, postgres, list, "List a line's ledger rows, newest first");
    api.route("GET /v1/lines/{line}/usage/{id}", Access::READ, postgres, get, "Read one decision, and its settlement");
    api.route("GET /v1/lines/{line}/daily", Access::READ, postgres, daily, "List a line's usage by day and app");
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum RowKind {
    Usage,
    /// Its amounts are signed differences from its usage's.
    Settlement,
}

#[derive(Serialize, JsonSchema)]
struct LedgerRow {
    #[serde(flatten)]
    decision: Decision,
    kind: RowKind,
    /// The line's family at the time.
    family: Option<Name>,
    app: String,
    amount: i64,
    /// Null in a settlement.
    mode: Option<Mode>,
    month: String,
    occurred_at: Time,
    recorded_at: Time,
}

impl LedgerRow {
    fn new(line: &Name, entry: &Entry, row: &Row) -> Result<Self> {
        let facts = &entry.facts;
        let mut decision = Decision::new(line.clone(), Some(entry.id.clone()), facts, false);
        decision.hold_expires_at.take_if(|_| entry.settled.is_some());
        Ok(Self {
            decision,
            kind: if entry.settled.is_some() { RowKind::Settlement } else { RowKind::Usage },
            family: row.try_get("family_name")?,
            app: entry.sent.app().to_owned(),
            amount: facts.amount,
            mode: entry.settled.is_none().then(|| entry.sent.mode.unwrap_or_default()),
            month: entry.month.date().strftime("%Y-%m").to_string(),
            occurred_at: facts.occurred_at,
            recorded_at: facts.recorded_at,
        })
    }
}

#[derive(Serialize, JsonSchema)]
struct StoredUsage {
    #[serde(flatten)]
    usage: LedgerRow,
    settlement: Option<Settlement>,
}

async fn line_id(postgres: &Postgres, line: &Name) -> Result<i32> {
    postgres.value("SELECT weir.pool_id('line', $1)", &[line]).await
}

async fn list(postgres: Postgres, call: Call<(), PageQuery>) -> Result<Json<Page<LedgerRow>>> {
    let (line, limit) = (call.path("line")?, call.query.limit());
    let before = call.query.cursor.as_deref().map_or(Ok(i64::MAX), cursor)?;
    let page = select_entries!(
        ", l.seq, (SELECT name FROM weir.pools WHERE id = l.family) AS family_name
        FROM weir.line_history($1, $2, $3) l ORDER BY l.seq DESC"
    );
    let rows = postgres.query(page, &[&line_id(&postgres, &line).await?, &before, &(limit + 1)]).await?;
    let item = |row: &Row| Ok((row.get::<_, i64>("seq").to_string(), LedgerRow::new(&line, &Entry::read(row)?, row)?));
    Ok(Json(Page::new(rows.iter().map(item).collect::<Result<_>>()?, limit)))
}

async fn get(postgres: Postgres, call: Call) -> Result<Json<StoredUsage>> {
    let (line, id) = (call.path("line")?, call.path("id")?);
    let stored = select_entries!(
        ", (SELECT name FROM weir.pools WHERE id = l.family) AS family_name
        FROM weir.stored_usage(ARRAY[$1::integer], ARRAY[$2::text]) l ORDER BY l.seq"
    );
    let rows = postgres.query(stored, &[&line_id(&postgres, &line).await?, &id]).await?;
    let first = rows.first().ok_or_else(|| unknown_usage(&id))?;
    let usage = LedgerRow::new(&line, &Entry::read(first)?, first)?;
    let settlement = rows.get(1).map(Entry::read).transpose()?;
    let settlement =
        settlement.and_then(|entry| Some(Settlement::new(line, Some(id), entry.settled?, &entry.facts, false)));
    Ok(Json(StoredUsage { usage, settlement }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DailyQuery {
    /// The first day. By default the first of `to`'s month.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    from: Option<Date>,
    /// The last day. Today by default.
    #[schemars(with = "Option<String>", extend("format" = "date"))]
    to: Option<Date>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct DayUsage {
    day: String,
    app: String,
    #[serde(flatten)]
    sources: Used,
    /// All four sources together.
    used: i64,
}

async fn daily(postgres: Postgres, call: Call<(), DailyQuery>) -> Result<Json<Page<DayUsage>>> {
    const LIMIT: i64 = 5000;
    let (line, DailyQuery { from, to, cursor }) = (call.path("line")?, call.query);
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err(Error::invalid("from must not be after to"));
    }
    let (after_day, after_app): (Option<Date>, Option<String>) =
        cursor.as_deref().map(cursor_pair).transpose()?.unzip();
    line_id(&postgres, &line).await?;
    let days = "SELECT to_json(d) FROM weir.daily_usage d
        WHERE line = $1 AND day BETWEEN coalesce($2, (SELECT weir.month_of(coalesce($3, weir.today())))) AND coalesce($3, (SELECT weir.today()))
            AND ((day, app) > ($4, $5)) IS NOT FALSE
        ORDER BY day, app LIMIT $6";
    let rows = postgres.query(days, &[&line, &from, &to, &after_day, &after_app, &(LIMIT + 1)]).await?;
    let item = |row: &Row| {
        let usage = row.try_get::<_, postgres_types::Json<DayUsage>>(0)?.0;
        Ok((format!("{}/{}", usage.day, usage.app), usage))
    };
    Ok(Json(Page::new(rows.iter().map(item).collect::<Result<_>>()?, LIMIT)))
}

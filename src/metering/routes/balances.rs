//! Settings and balances, read from Postgres alone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::policy::Policy;
use crate::{
    error::Result,
    http::{Access, Api, Call, Json},
    lane::Batcher,
    metering::router::unknown_line,
    store::{Caller, Postgres},
    value::Name,
};

/// A line's policy may take tens of kilobytes.
const MAX_BATCH_LINES: usize = 128;

/// Reads of one key and month share a statement.
type LineReads = Batcher<(Caller, Option<String>), Name, Option<LineBalance>>;

pub fn routes(api: &mut Api, postgres: &Postgres) {
    let reader = postgres.clone();
    let lines: LineReads = Batcher::new(MAX_BATCH_LINES, move |(party, month), names| {
        describe_lines(reader.for_caller(party), names, month)
    });
    api.route("GET /v1/lines/{line}", Access::READ, &lines, line, "Read a line's settings and balance");
    api.route(
        "GET /v1/families/{family}",
        Access::READ,
        postgres,
        family,
        "Read a family's settings, balance and lines",
    );
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Balance {
    month: String,
    month_closed: bool,
    /// Null if unlimited.
    allowance: Option<i64>,
    unlimited: bool,
    alert_percents: Vec<i32>,
    /// What is left of the month and of credit that never expires. Null if unlimited.
    remaining: Option<i64>,
    /// The part of it that never expires.
    remaining_lasting: i64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Used {
    individual: i64,
    shared: i64,
    qos: i64,
    overage: i64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LineBalance {
    line: Name,
    family: Option<Name>,
    qos_rate: i64,
    since: String,
    closed: bool,
    policy: Policy,
    #[serde(flatten)]
    balance: Balance,
    used: Used,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FamilyBalance {
    family: Name,
    #[serde(flatten)]
    balance: Balance,
    used: i64,
    /// Up to 1,000 of its lines.
    lines: Vec<Name>,
    /// The `cursor` for more lines, or null.
    next: Option<Name>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LineQuery {
    /// Such as 2027-01. This month by default.
    month: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FamilyQuery {
    /// Such as 2027-01. This month by default.
    month: Option<String>,
    cursor: Option<Name>,
}

async fn line(lines: LineReads, call: Call<(), LineQuery>) -> Result<Json<LineBalance>> {
    let line = call.path("line")?;
    let balance = lines.submit_one(&(Caller::current().party(), call.query.month), line.clone()).await?;
    balance.map(Json).ok_or_else(|| unknown_line(&line))
}

async fn describe_lines(
    postgres: Postgres,
    lines: Vec<Name>,
    month: Option<String>,
) -> Result<Vec<Option<LineBalance>>> {
    let rows = postgres.query("SELECT weir.describe_pools('line', $1, $2, NULL)", &[&lines, &month]).await?;
    rows.iter().map(|row| Ok(row.try_get::<_, Option<postgres_types::Json<_>>>(0)?.map(|json| json.0))).collect()
}

async fn family(postgres: Postgres, call: Call<(), FamilyQuery>) -> Result<Json<FamilyBalance>> {
    describe(&postgres, "family", &call.path("family")?, call.query.month, call.query.cursor).await
}

pub async fn describe<T: DeserializeOwned>(
    postgres: &Postgres,
    kind: &str,
    name: &Name,
    month: Option<String>,
    cursor: Option<Name>,
) -> Result<Json<T>> {
    let describe = "SELECT weir.describe_pool($1::text::weir.pool_kind, $2, $3, $4)";
    postgres.json(describe, &[&kind, name, &month, &cursor]).await.map(Json)
}

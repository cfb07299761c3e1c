//! Refills, reverts, contributions and month close. The stored functions do the work.

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use crate::{
    error::Result,
    http::{Access, Api, Call, Json, Page, PageQuery, cursor_pair},
    store::Postgres,
    value::{Amount, Name, Time},
};

pub fn routes(api: &mut Api, changes: &Postgres, reads: &Postgres) {
    let manage = Access::MANAGE;
    api.route("POST /v1/refills", manage, changes, refill, "Add credit to a line or a family, once per id");
    api.route("POST /v1/refills/{id}/revert", manage, changes, revert, "Take back what is unspent of a refill");
    api.route(
        "POST /v1/contributions",
        manage,
        changes,
        contribute,
        "Move unspent allowance from a line to its family",
    );
    api.route(
        "POST /v1/months/{month}/close",
        manage,
        changes,
        close_month,
        "Close a month, and those before it, for good",
    );
    api.route("GET /v1/lines/{line}/credits", Access::READ, reads, line_credits, "List a line's credit, newest first");
    api.route(
        "GET /v1/families/{family}/credits",
        Access::READ,
        reads,
        family_credits,
        "List a family's credit, newest first",
    );
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Expires {
    Never,
    Month,
}

/// Give either `line` or `family`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewRefill {
    id: Name,
    line: Option<Name>,
    family: Option<Name>,
    amount: Amount,
    /// `never` by default.
    expires: Option<Expires>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Refill {
    id: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    family: Option<Name>,
    amount: i64,
    expires: Expires,
    month: String,
    replayed: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Revert {
    id: Name,
    reverted: i64,
    replayed: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewContribution {
    id: Name,
    line: Name,
    amount: Amount,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Contribution {
    id: Name,
    line: Name,
    family: Name,
    amount: i64,
    month: String,
    replayed: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ClosedMonth {
    month: String,
    closed_through: String,
}

#[derive(Serialize, JsonSchema)]
struct Credit {
    month: String,
    /// `allowance`, `refill`, `revert` or `contribution`.
    kind: String,
    /// Null for an allowance.
    id: Option<Name>,
    /// Negative for a revert and for what a line contributed. Null for an unlimited allowance.
    amount: Option<i64>,
    /// `never` or `month`.
    expires: String,
    created_at: Option<Time>,
}

async fn refill(postgres: Postgres, call: Call<Json<NewRefill>>) -> Result<Json<Refill>> {
    let NewRefill { id, line, family, amount, expires } = call.body.0;
    let refill = "SELECT weir.refill($1, $2::bigint, $3, $4, $5)";
    postgres.json(refill, &[&id, &amount, &line, &family, &expires.map(<&str>::from)]).await.map(Json)
}

async fn revert(postgres: Postgres, call: Call) -> Result<Json<Revert>> {
    postgres.json("SELECT weir.revert_refill($1)", &[&call.path("id")?]).await.map(Json)
}

async fn contribute(postgres: Postgres, call: Call<Json<NewContribution>>) -> Result<Json<Contribution>> {
    let NewContribution { id, line, amount } = call.body.0;
    postgres.json("SELECT weir.contribute($1, $2, $3::bigint)", &[&id, &line, &amount]).await.map(Json)
}

async fn close_month(postgres: Postgres, call: Call) -> Result<Json<ClosedMonth>> {
    postgres.json("SELECT weir.close_month($1::text)", &[&call.path("month")?]).await.map(Json)
}

async fn line_credits(postgres: Postgres, call: Call<(), PageQuery>) -> Result<Json<Page<Credit>>> {
    credits(&postgres, "line", call).await
}

async fn family_credits(postgres: Postgres, call: Call<(), PageQuery>) -> Result<Json<Page<Credit>>> {
    credits(&postgres, "family", call).await
}

async fn credits(postgres: &Postgres, kind: &str, call: Call<(), PageQuery>) -> Result<Json<Page<Credit>>> {
    let (month, seq): (Option<Date>, Option<i64>) = call.query.cursor.as_deref().map(cursor_pair).transpose()?.unzip();
    let pool: i32 =
        postgres.value("SELECT weir.pool_id($1::text::weir.pool_kind, $2)", &[&kind, &call.path(kind)?]).await?;
    let page = "SELECT * FROM weir.pool_credits($1) WHERE ((month, seq) < ($2, $3)) IS NOT FALSE
        ORDER BY month DESC, seq DESC LIMIT $4";
    let rows = postgres.query(page, &[&pool, &month, &seq, &(call.query.limit() + 1)]).await?;
    let item = |row: &Row| {
        let month: Date = row.get("month");
        let credit = Credit {
            month: month.strftime("%Y-%m").to_string(),
            kind: row.get("kind"),
            id: row.get("id"),
            amount: row.get("amount"),
            expires: row.get("expires"),
            created_at: row.get("created_at"),
        };
        (format!("{month}/{}", row.get::<_, i64>("seq")), credit)
    };
    Ok(Json(Page::new(rows.iter().map(item).collect(), call.query.limit())))
}

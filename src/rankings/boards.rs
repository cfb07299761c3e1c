//! Boards, their items and their periods over HTTP. The stored functions do the checking.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    error::Result,
    http::{Access, Api, Call, Json, Page, PageQuery},
    store::{Params, Postgres},
    value::{Bounded, Name, Time},
};

pub fn routes(api: &mut Api, changes: &Postgres, reads: &Postgres) {
    let (manage, read) = (Access::MANAGE, Access::READ_OR_MANAGE);
    api.route("GET /v1/boards", read, reads, boards, "List the boards");
    api.route("GET /v1/boards/{board}", read, reads, board, "Read a board's settings");
    api.route("PUT /v1/boards/{board}", manage, changes, put_board, "Create a board or replace its settings");
    api.route(
        "GET /v1/boards/{board}/items/{item}",
        read,
        reads,
        item,
        "Read an item's title, and whether it is hidden",
    );
    api.route("PUT /v1/boards/{board}/items/{item}", manage, changes, put_item, "Give an item a title, or hide it");
    api.route("GET /v1/boards/{board}/rankings", read, reads, periods, "List a board's weeks and months, latest first");
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct BoardSettings {
    /// Each metric's weight, with up to three decimals. By default view is 0.1, like 0.2 and sale 0.6.
    #[schemars(with = "Option<BTreeMap<String, f64>>")]
    weights: Option<Box<RawValue>>,
    /// The deployment's by default. It is kept once the board has events.
    time_zone: Option<Name>,
    /// How many items a week or month keeps. 100 by default.
    top: Option<Bounded<1, 10_000>>,
    /// Whether its rankings need no key.
    public: Option<bool>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Board {
    board: Name,
    weights: BTreeMap<String, serde_json::Number>,
    time_zone: String,
    top: i32,
    public: bool,
    created_at: Time,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ItemSettings {
    /// At most 1,024 bytes.
    title: Option<String>,
    /// A hidden item keeps its counts, and doesn't rank.
    hidden: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct BoardItem {
    item: Name,
    title: Option<String>,
    hidden: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct BoardPeriod {
    period: String,
    /// Null until it is published.
    version: Option<i32>,
    published_at: Option<Time>,
    total: Option<i32>,
    /// When it first changed after it was last published.
    stale_since: Option<Time>,
}

async fn boards(postgres: Postgres, call: Call<(), PageQuery>) -> Result<Json<Page<Board>>> {
    let list = "SELECT board, to_json(b) FROM weir.boards b WHERE board > coalesce($1, '') ORDER BY board LIMIT $2::bigint + 1";
    listed(&postgres, list, &[&call.query.cursor, &call.query.limit()], &call.query).await
}

async fn periods(postgres: Postgres, call: Call<(), PageQuery>) -> Result<Json<Page<BoardPeriod>>> {
    let board = call.path("board")?;
    postgres.execute("SELECT FROM weir.find_board($1)", &[&board]).await?;
    let list = "SELECT place, to_json(p) FROM weir.ranking_periods p, concat(weir.period_label('day', first_day), kind) place
        WHERE board = $1 AND coalesce(place COLLATE \"C\" < $2, true) ORDER BY first_day DESC, kind DESC LIMIT $3::bigint + 1";
    listed(&postgres, list, &[&board, &call.query.cursor, &call.query.limit()], &call.query).await
}

/// Runs a query for each item's cursor and JSON.
async fn listed<T: DeserializeOwned>(
    postgres: &Postgres,
    sql: &str,
    params: Params<'_>,
    query: &PageQuery,
) -> Result<Json<Page<T>>> {
    let rows = postgres.query(sql, params).await?;
    let items = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get::<_, postgres_types::Json<T>>(1)?.0)));
    Ok(Json(Page::new(items.collect::<Result<_>>()?, query.limit())))
}

async fn board(postgres: Postgres, call: Call) -> Result<Json<Board>> {
    describe(&postgres, &call.path("board")?).await
}

async fn put_board(postgres: Postgres, call: Call<Json<BoardSettings>>) -> Result<Json<Board>> {
    let (board, s) = (call.path("board")?, call.body.0);
    // As text, so that no weight is rounded on its way to the check.
    let weights = s.weights.as_deref().map(RawValue::get);
    let put = "SELECT weir.put_board($1, $2::text::jsonb, $3, $4::bigint, $5)";
    postgres.execute(put, &[&board, &weights, &s.time_zone, &s.top, &s.public]).await?;
    describe(&postgres, &board).await
}

async fn describe(postgres: &Postgres, board: &Name) -> Result<Json<Board>> {
    let describe =
        "SELECT (SELECT to_json(b) FROM weir.boards b WHERE b.board = known.name) FROM weir.find_board($1) known";
    postgres.json(describe, &[board]).await.map(Json)
}

/// Every item has settings: one that was never put has no title and is not hidden.
async fn item(postgres: Postgres, call: Call) -> Result<Json<BoardItem>> {
    let (board, item) = (call.path("board")?, call.path("item")?);
    let find = "SELECT i.title, coalesce(i.hidden, false)
        FROM weir.find_board($1) b LEFT JOIN weir.ranking_items i ON i.board = b.id AND i.item = $2";
    let row = postgres.row(find, &[&board, &item]).await?;
    Ok(Json(BoardItem { item, title: row.get(0), hidden: row.get(1) }))
}

async fn put_item(postgres: Postgres, call: Call<Json<ItemSettings>>) -> Result<Json<BoardItem>> {
    let (board, item, ItemSettings { title, hidden }) = (call.path("board")?, call.path("item")?, call.body.0);
    postgres.execute("SELECT weir.put_item($1, $2, $3, $4)", &[&board, &item, &title, &hidden]).await?;
    Ok(Json(BoardItem { item, title, hidden: hidden.unwrap_or(false) }))
}

//! Reading an inbox and marking it read, with a token, from any origin.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{item::Item, token::Tokens};
use crate::{
    error::Result,
    http::{Access, Api, Call, Json},
    store::Postgres,
    value::{Bounded, Name},
};

pub type Seq = Bounded<0, { (1 << 53) - 1 }>;

type State = (Postgres, Tokens);

pub fn routes(api: &mut Api, changes: &Postgres, reads: &Postgres, tokens: &Tokens) {
    let [changes, reads] = [changes, reads].map(|postgres| (postgres.clone(), tokens.clone()));
    api.route("GET /v1/inbox", Access::CrossOrigin, &reads, list, "List the token's inbox, newest first");
    api.route("POST /v1/inbox/read", Access::CrossOrigin, &changes, mark_read, "Mark items of the token's inbox read");
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct InboxQuery {
    /// An inbox token, unless it is sent as `Authorization: Bearer`.
    token: Option<String>,
    /// Only items with a greater `seq`.
    after: Option<Seq>,
    /// Only items with a smaller `seq`. The last `seq` of a page gets the next.
    before: Option<Seq>,
    /// True for only unread items, false for only read ones.
    unread: Option<bool>,
    /// Items on a page, 100 by default.
    limit: Option<Bounded<1, 200>>,
}

#[derive(Serialize, JsonSchema)]
struct Inbox {
    items: Vec<Item>,
    /// In the whole inbox.
    unread: i64,
}

async fn list((postgres, tokens): State, call: Call<(), InboxQuery>) -> Result<Json<Inbox>> {
    let InboxQuery { token, after, before, unread, limit } = &call.query;
    let recipient = tokens.verify(&call, token.as_deref())?.recipient;
    let (after, before) = (after.map_or(0, Seq::get), before.map_or(i64::MAX, Seq::get));
    // One statement, so that the count and the items agree. An empty page is one row of nulls.
    let sql = "SELECT unread, i.* FROM weir.unread_count($1) unread
        LEFT JOIN weir.list_inbox($1, $2, $3, $4, $5) i ON true ORDER BY i.seq DESC";
    let rows = postgres.query(sql, &[&recipient, &after, &before, unread, &limit.map_or(100, Bounded::get)]).await?;
    let items = rows.iter().filter(|row| row.get::<_, Option<i64>>("seq").is_some()).map(Item::read);
    Ok(Json(Inbox { items: items.collect::<Result<_>>()?, unread: rows.first().map_or(0, |row| row.get("unread")) }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenQuery {
    /// An inbox token, unless it is sent as `Authorization: Bearer`.
    token: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadMarks {
    /// The notifications with these ids. Those that are not in the inbox are passed over.
    ids: Option<Vec<Name>>,
    /// Or every one up to and including this `seq`.
    through: Option<Seq>,
}

#[derive(Serialize, JsonSchema)]
struct UnreadCount {
    unread: i64,
}

async fn mark_read((postgres, tokens): State, call: Call<Json<ReadMarks>, TokenQuery>) -> Result<Json<UnreadCount>> {
    let recipient = tokens.verify(&call, call.query.token.as_deref())?.recipient;
    let ReadMarks { ids, through } = &call.body.0;
    let unread = postgres.value("SELECT weir.mark_read($1, $2, $3)", &[&recipient, ids, through]).await?;
    Ok(Json(UnreadCount { unread }))
}

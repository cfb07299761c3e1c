//! Compares every live day with Postgres, a page to a turn. A day that differs is loaded again.

use futures_util::FutureExt;

use super::live;
use crate::{
    error::Result,
    lane::Turn,
    outbox::audit::Check,
    store::{Script, Stores},
};

static AUDIT: Script = Script::new("rankings/audit");

pub fn check(stores: Stores) -> Check {
    Box::new(move |audit| audit_days(stores.clone(), audit).boxed())
}

async fn audit_days(stores: Stores, audit: i64) -> Result<()> {
    let days = "SELECT board, day, build FROM weir.live_days_of(weir.live_boards(0, NULL)) WHERE build IS NOT NULL";
    for row in stores.postgres.query(days, &[]).await? {
        let (board, day) = (row.get("board"), row.get("day"));
        if differs(&stores, audit, board, day).await? {
            live::reload(&stores, board, day, row.get("build")).await?;
        }
    }
    Ok(())
}

/// Stores the differences of the first page that has any.
async fn differs(stores: &Stores, audit: i64, board: i32, day: i32) -> Result<bool> {
    let (lane, mut next) = (live::lane(board), Some(String::new()));
    while let Some(after) = next {
        let page = "SELECT expected, last FROM weir.audit_day($1, $2)";
        let (mut turn, [page]) = Turn::begin(stores, &lane, [(page, &[&day, &after])]).await?;
        let Some(page) = page.first() else { break };
        let key = turn.key(&live::day_entry(day));
        let found: Vec<(String, String, String)> =
            turn.run(&AUDIT, &[key], &[page.get::<_, &str>(0).as_bytes()]).await?;
        let (items, redis, postgres): (Vec<_>, Vec<_>, Vec<_>) = found.into_iter().collect();
        let record = "SELECT weir.record_day_drift($1, $2, $3, $4, $5)";
        turn.commit(&[(record, &[&audit, &day, &items, &redis, &postgres])]).await?;
        if !items.is_empty() {
            return Ok(true);
        }
        next = page.get(1);
    }
    Ok(false)
}

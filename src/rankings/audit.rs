//! Compares every live day with Postgres, a page to a turn, and then its count. A day that differs is loaded again.

use futures_util::FutureExt;

use super::live;
use crate::{
    error::Result,
    lane::Turn,
    outbox::audit::Check,
    store::{Script, Stores},
};

static AUDIT: Script = Script::new("rankings/audit");
static COUNT: Script = Script::new("rankings/count");

const RECORD_SQL: &str = "SELECT weir.record_day_drift($1, $2, $3, $4, $5)";

pub fn check(stores: Stores) -> Check {
    Box::new(move |audit| audit_days(stores.clone(), audit).boxed())
}

async fn audit_days(stores: Stores, audit: i64) -> Result<()> {
    let days = "SELECT board, day, build FROM weir.live_days_of(weir.live_boards(0, NULL)) WHERE build IS NOT NULL";
    for row in stores.postgres.query(days, &[]).await? {
        let (board, day) = (row.get("board"), row.get("day"));
        if scores_differ(&stores, audit, board, day).await? || count_differs(&stores, audit, board, day).await? {
            live::reload(&stores, board, day, row.get("build")).await?;
        }
    }
    Ok(())
}

/// Stores the differences of the first page that has any.
async fn scores_differ(stores: &Stores, audit: i64, board: i32, day: i32) -> Result<bool> {
    let (lane, mut next) = (live::lane(board), Some(String::new()));
    while let Some(after) = next {
        let page = "SELECT expected, last FROM weir.audit_day($1, $2)";
        let (mut turn, [page]) = Turn::begin(stores, &lane, [(page, &[&day, &after])]).await?;
        let Some(page) = page.first() else { break };
        let key = turn.key(&live::day_entry(day));
        let found: Vec<(String, String, String)> =
            turn.run(&AUDIT, &[key], &[page.get::<_, &str>(0).as_bytes()]).await?;
        let (items, redis, postgres): (Vec<_>, Vec<_>, Vec<_>) = found.into_iter().collect();
        turn.commit(&[(RECORD_SQL, &[&audit, &day, &items, &redis, &postgres])]).await?;
        if !items.is_empty() {
            return Ok(true);
        }
        next = page.get(1);
    }
    Ok(false)
}

/// Finds items that only Redis has. It takes no turn, and passes over a day that is too busy to be caught standing still.
async fn count_differs(Stores { postgres, redis }: &Stores, audit: i64, board: i32, day: i32) -> Result<bool> {
    let snapshot = postgres.snapshot().await?;
    let state = "SELECT build, applied::text, newest::text, waiting FROM weir.day_in_redis($1)
        WHERE cardinality(waiting) <= weir.change_size()";
    let Some(state) = snapshot.query(state, &[&day]).await?.pop() else { return Ok(false) };
    let waiting: Vec<&str> = state.get(3);
    let args = Vec::from_iter((0..3).map(|column| state.get(column)).chain(waiting.iter().copied()).map(str::as_bytes));
    let key = redis.lane_key(&live::lane(board), &live::day_entry(day));
    let Some(held) = redis.run::<Option<i64>>(&COUNT, &[key], &args).await? else { return Ok(false) };
    let ranked: i64 = snapshot.row("SELECT weir.count_ranked($1, $2)", &[&day, &waiting]).await?.get(0);
    snapshot.commit().await?;

    if held != ranked {
        let [held, ranked] = [held, ranked].map(|count| vec![count.to_string()]);
        postgres.execute(RECORD_SQL, &[&audit, &day, &vec![""], &held, &ranked]).await?;
    }
    Ok(held != ranked)
}

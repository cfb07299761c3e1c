//! A flood of one kind of work, or from one caller, leaves Postgres to the others.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Bystander, inbox_of, once};
use crate::support::{Client, Stack};

/// Runs `check` while so many callers send their requests again and again, once some of those are stuck in Postgres.
async fn during_flood(
    stack: &Stack,
    callers: usize,
    request: impl Fn(usize) -> (Client, &'static str, String),
    check: impl Future<Output = ()>,
) {
    let flood = join_all((0..callers).map(async |caller| {
        let (client, method, path) = request(caller);
        loop {
            client.try_send(method, &path, None).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }));
    let check = async {
        let stuck = "wait_event IN ('PgSleep', 'relation') AND query_start < now() - interval '1 s'";
        stack.until(&format!("EXISTS (SELECT FROM pg_stat_activity WHERE {stuck})")).await;
        check.await;
    };
    tokio::select! {
        _ = flood => {}
        () = check => {}
    }
}

#[tokio::test]
async fn one_inbox_token_takes_nothing_that_other_callers_need() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let bystander = Bystander::new(&stack, &weir).await;
    let hog = inbox_of(&stack, &weir, "hog", 1, 1).await;
    let slow = "BEGIN PERFORM pg_sleep(600); RETURN 0; END";
    let count = "weir.unread_count(_recipient text) RETURNS bigint LANGUAGE plpgsql STABLE";
    stack.sql(&format!("CREATE OR REPLACE FUNCTION {count} AS '{slow}'")).await;
    during_flood(&stack, 32, |_| (hog.clone(), "GET", "/v1/inbox".into()), bystander.assert_served()).await;
}

#[tokio::test]
async fn listing_read_items_steps_over_no_unread_ones() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let inbox = inbox_of(&stack, &weir, "busy", 20_000, 1).await;
    inbox.post("/v1/inbox/read", json!({"through": 2})).await.ok();
    inbox.post("/v1/inbox/read", json!({"ids": ["busy9000", "busy40"]})).await.ok();
    let seqs = async |query: &str| {
        let page = inbox.get(&format!("/v1/inbox?unread=false{query}")).await.ok();
        Value::from_iter(page["items"].as_array().unwrap().iter().map(|item| item["seq"].clone()))
    };
    assert_eq!(seqs("").await, json!([9000, 40, 2, 1]));
    assert_eq!(seqs("&limit=3").await, json!([9000, 40, 2]));
    assert_eq!(seqs("&limit=1&before=9000").await, json!([40]));
    assert_eq!(seqs("&after=1&before=40").await, json!([2]));

    let session = stack.connect().await;
    session.batch_execute("BEGIN; SELECT count(*) FROM weir.list_inbox('busy', 0, 99999, false, 100)").await.unwrap();
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'inbox_items'";
    assert!(session.query_one(read, &[]).await.unwrap().get::<_, i64>(0) < 20);
}

#[tokio::test]
async fn publishes_and_cold_reads_of_large_days_take_nothing_that_other_work_needs() {
    let stack = Stack::start().await;
    stack
        .sql(
            "SELECT weir.put_board('shop', public => true);
             INSERT INTO weir.board_days (board, day, items) SELECT 1, date '2026-01-01' + 7 * n, 1e6 FROM generate_series(0, 9) n;
             INSERT INTO weir.period_changes VALUES (1, 'month', '2026-01-01', 1, now() - interval '1 h');
             CREATE OR REPLACE FUNCTION weir.want_day(_day integer) RETURNS void LANGUAGE sql AS '';
             CREATE OR REPLACE FUNCTION weir.scores_sql(b weir.ranking_boards, _first date, _last date) RETURNS text
             LANGUAGE plpgsql STABLE AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END'",
        )
        .await;
    let weir = stack.serve().await;
    let bystander = Bystander::new(&stack, &weir).await;
    let request = |caller: usize| match caller {
        ..4 => (weir.clone(), "POST", format!("/v1/boards/shop/rankings/2026-W0{}/publish", caller + 1)),
        _ => (weir.with_key(""), "GET", format!("/v1/boards/shop/rankings/2026-01-{:02}", 1 + 7 * (caller - 4))),
    };
    let check = async {
        bystander.assert_served().await;
        // The schedule's run is still going, and a caller is told so although no run can begin now.
        weir.post("/v1/boards/shop/rankings/2026-01/publish", json!({})).await.refused(
            409,
            "publish_running",
            "2026-01",
        );
    };
    stack.until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')").await;
    during_flood(&stack, 9, request, check).await;
}

#[tokio::test]
async fn keyless_requests_for_made_up_names_take_nothing_that_keyed_ones_need() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let bystander = Bystander::new(&stack, &weir).await;
    // Looking up a board now takes for ever, as it would behind thousands of others.
    let blocker = stack.connect().await;
    blocker.batch_execute("BEGIN; LOCK weir.ranking_boards").await.unwrap();
    let request = |caller| (weir.with_key(""), "GET", format!("/v1/boards/made-up-{caller}/rankings/today"));
    during_flood(&stack, 60, request, bystander.assert_served()).await;
}

#[tokio::test]
async fn one_key_that_floods_a_class_leaves_it_to_another_key() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let bystander = Bystander::new(&stack, &weir).await;
    let hog = weir.with_key(stack.run(&["key", "create", "--scope", "admin"]).await.ok().stdout.trim());
    once(&hog, "GET", "/v1/switches", None).await;
    let blocker = stack.connect().await;
    blocker.batch_execute("BEGIN; LOCK weir.endpoint_secrets, weir.ranking_items").await.unwrap();
    stack.sql("SELECT weir.put_board('shop')").await;
    let request = |caller: usize| match caller % 2 {
        0 => (hog.clone(), "GET", "/v1/boards/shop/items/kettle".into()),
        _ => (hog.clone(), "POST", "/v1/webhooks/hook/rotate".into()),
    };
    stack.sql("INSERT INTO weir.endpoints (name, url, created_at) VALUES ('hook', 'http://127.0.0.1:9/', now())").await;
    during_flood(&stack, 40, request, bystander.assert_served()).await;
}

#[tokio::test]
async fn postgres_ends_the_statement_of_a_process_that_has_frozen() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let blocker = stack.connect().await;
    blocker.batch_execute("BEGIN; LOCK weir.ranking_items").await.unwrap();
    stack.sql("SELECT weir.put_board('shop')").await;
    let waiting =
        "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'relation' AND query LIKE 'SELECT i.title%')";
    tokio::select! {
        _ = weir.get("/v1/boards/shop/items/kettle") => panic!("the table is locked"),
        () = async {
            stack.until(waiting).await;
            weir.signal(nix::sys::signal::Signal::SIGSTOP);
            stack.until(&format!("NOT {waiting}")).await;
        } => {}
    }
}

//! Entries of the usage stream apply exactly once.

use std::process::Command;

use serde_json::json;

use crate::support::{
    Stack, assert_has, eventually,
    proxy::{Fault, Proxy},
    stack::Ran,
};

const STREAM: &str = "weir:stream:usage";

async fn start() -> Stack {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.put_line('one', 1000000, since => '2020-01')").await;
    stack
}

fn usage(id: &str) -> String {
    json!({"id": id, "line": "one", "amount": 10}).to_string()
}

async fn add(stack: &Stack, entry: &[&str]) {
    Ran::of(Command::new("redis-cli").args(["-e", "-u", &stack.redis_url(), "XADD", STREAM]).args(entry)).await.ok();
}

/// Waits until the stream is empty, and asserts that it has come to so many charges.
async fn assert_drained(stack: &Stack, charges: i64) {
    eventually("the stream drains", async || stack.redis::<u32>(&["XLEN", STREAM]) == 0).await;
    assert_eq!(stack.rows("SELECT used FROM weir.line_balances WHERE used > 0").await, json!([{"used": charges * 10}]));
}

#[tokio::test]
async fn entries_survive_a_consumer_killed_before_or_after_its_commit() {
    let stack = start().await;
    let (postgres, redis) = (Proxy::postgres(&stack).await, Proxy::redis(&stack).await);
    let urls = (stack.database_url_at(postgres.port), stack.redis_url_at(redis.port));
    let mut weir = stack.serve_with(&[("DATABASE_URL", &urls.0), ("REDIS_URL", &urls.1)]).await;

    let recording = postgres.on(2, "before-commit", Fault::Silence);
    add(&stack, &["*", "payload", &usage("before-commit")]).await;
    recording.await.unwrap();
    weir.restart().await;

    // The entry's id goes to Redis only to be acknowledged.
    let id = format!("{}-7777", jiff::Timestamp::now().as_millisecond() + 1);
    let acknowledging = redis.on(1, &id, Fault::Silence);
    add(&stack, &[&id, "payload", &usage("after-commit")]).await;
    acknowledging.await.unwrap();
    weir.kill();
    assert!(stack.redis::<u32>(&["XLEN", STREAM]) >= 1);

    let _other = stack.serve().await;
    assert_drained(&stack, 2).await;
}

#[tokio::test]
async fn entries_apply_once_across_duplicates_a_flush_and_a_postgres_restart() {
    let mut stack = start().await;
    let weir = stack.serve().await;
    for id in ["a", "a", "b"] {
        add(&stack, &["*", "payload", &usage(id)]).await;
    }
    assert_drained(&stack, 2).await;

    stack.redis::<()>(&["FLUSHALL"]);
    for id in ["a", "c"] {
        add(&stack, &["*", "payload", &usage(id)]).await;
    }
    assert_drained(&stack, 3).await;

    stack.postgres.crash();
    for id in ["c", "d", "e"] {
        add(&stack, &["*", "payload", &usage(id)]).await;
    }
    eventually("the breaker opens", async || weir.log().contains("stopped reading")).await;
    assert_eq!(stack.redis::<u32>(&["XLEN", STREAM]), 3);
    stack.postgres.resume().unwrap();
    stack.until("true").await;
    assert_drained(&stack, 5).await;
    assert_eq!(stack.rows("SELECT * FROM weir.dead_letters").await, json!([]));
}

#[tokio::test]
async fn a_backlog_keeps_its_order_through_a_lost_record_and_a_lost_acknowledgement() {
    const ENTRIES: i64 = 20_000;
    let stack = start().await;
    let mut backlog = redis::pipe();
    for n in 1..=ENTRIES {
        backlog.cmd("XADD").arg((STREAM, format!("1600000000000-{n}"), "payload", usage(&format!("entry {n}."))));
    }
    backlog.exec(&mut stack.redis_connection()).unwrap();
    let (postgres, redis) = (Proxy::postgres(&stack).await, Proxy::redis(&stack).await);
    let faults = [postgres.on(2, "entry 7000.", Fault::LoseRequest), redis.on(1, "0-12000\r\n", Fault::LoseRequest)];
    let urls = (stack.database_url_at(postgres.port), stack.redis_url_at(redis.port));
    let _weir = stack.serve_with(&[("DATABASE_URL", &urls.0), ("REDIS_URL", &urls.1)]).await;

    assert_drained(&stack, ENTRIES).await;
    assert!(faults.into_iter().all(|mut fault| fault.try_recv().is_ok()));
    let out_of_order = "SELECT id FROM weir.usage WHERE id <> format('entry %s.', (1000000 - remaining) / 10) LIMIT 5";
    assert_eq!(stack.rows(out_of_order).await, json!([]));
}

#[tokio::test]
async fn an_entry_that_can_never_succeed_is_a_dead_letter_that_can_be_replayed() {
    let stack = start().await;
    add(&stack, &["1600000000123-0", "payload", &usage("old")]).await;
    for entry in [
        &["payload", "{\"id\": "][..],
        &["body", &usage("a")],
        &["payload", r#"{"line": "one", "amount": 1}"#],
        &["payload", &usage("old").replace("10", "11")],
        &["payload", &usage("b").replace("one", "later")],
    ] {
        add(&stack, &[&["*"], entry].concat()).await;
    }
    redis::cmd("XADD").arg((STREAM, "*", "payload", &b"\xff\0"[..])).exec(&mut stack.redis_connection()).unwrap();
    let _weir = stack.serve().await;
    assert_drained(&stack, 1).await;
    assert!(stack.value::<bool>("SELECT occurred_at = '2020-09-13T12:26:40.123Z' FROM weir.usage").await);

    let letters = "SELECT code, payload FROM weir.dead_letters ORDER BY id";
    let codes = ["malformed_json", "malformed_entry", "invalid_value", "id_conflict", "unknown_line", "malformed_json"];
    assert_has(&stack.rows(letters).await, codes.map(|code| json!({"code": code})).to_vec().into());
    assert_eq!(stack.rows(letters).await[5]["payload"], "\\377\\000");
    assert!(
        stack.value::<bool>("SELECT reason LIKE '%`id`%' FROM weir.dead_letters WHERE code = 'invalid_value'").await
    );

    stack.sql("SELECT weir.put_line('later', 50); SELECT weir.replay_dead_letter(id) FROM weir.dead_letters").await;
    stack.until("SELECT count(*) = 5 AND count(replay_asked_at) = 0 FROM weir.dead_letters").await;
    assert_eq!(stack.value::<i64>("SELECT used FROM weir.line_balances WHERE line = 'later'").await, 10);
}

fn add_many(stack: &Stack, count: u32, cap: &[&str]) {
    let mut adds = redis::pipe();
    for n in 0..count {
        adds.cmd("XADD").arg(STREAM).arg(cap).arg(("*", "payload", usage(&n.to_string()))).ignore();
    }
    adds.exec(&mut stack.redis_connection()).unwrap();
}

#[tokio::test]
async fn a_redis_filled_by_its_backlog_drains_unaided() {
    let stack = start().await;
    add_many(&stack, 20_000, &[]);
    stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let _weir = stack.serve().await;
    assert_drained(&stack, 20_000).await;
}

#[tokio::test]
async fn entries_trimmed_unread_are_counted() {
    let stack = start().await;
    add_many(&stack, 100, &["MAXLEN", "30"]);
    let weir = stack.serve().await;
    assert_drained(&stack, 30).await;
    stack.until("EXISTS (SELECT FROM weir.dead_letters WHERE reason LIKE '70 entries were trimmed%')").await;
    assert_eq!(stack.psql(&["-f", "sql/reconcile.sql"]).await.code, Some(3));
    assert_eq!(weir.log().matches("trimmed unread").count(), 1);
}

#[tokio::test]
async fn streams_may_have_their_own_redis_and_every_key_has_the_prefix() {
    let (stack, other) = (start().await, Stack::unmigrated(&[]));
    let _weir = stack.serve_with(&[("WEIR_STREAM_REDIS_URL", &other.redis_url()), ("WEIR_REDIS_PREFIX", "mine")]).await;
    other.redis::<()>(&["XADD", "mine:stream:usage", "*", "payload", &usage("a")]);
    stack.until("EXISTS (SELECT FROM weir.usage)").await;
    for keys in [stack.redis::<Vec<String>>(&["KEYS", "*"]), other.redis(&["KEYS", "*"])] {
        assert!(!keys.is_empty() && keys.iter().all(|key| key.starts_with("mine:")), "{keys:?}");
    }
}

#[tokio::test]
async fn a_backlog_of_huge_entries_is_read_a_few_at_a_time() {
    let stack = start().await;
    let (huge, mut redis) = ("x".repeat(500_000), stack.redis_connection());
    for _ in 0..600 {
        redis::cmd("XADD").arg((STREAM, "*", "payload", &huge)).exec(&mut redis).unwrap();
    }
    add(&stack, &["*", "payload", &usage("last")]).await;
    let weir = stack.serve().await;
    assert_drained(&stack, 1).await;
    assert_eq!(
        stack.value::<i64>("SELECT count(*) FROM weir.dead_letters WHERE code = 'payload_too_large'").await,
        600
    );
    assert!(weir.peak_megabytes().is_none_or(|peak| peak < 250.0));
}

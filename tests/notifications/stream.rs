//! The stream `weir:stream:notifications`.

use serde_json::json;

use super::{note, stored_ids};
use crate::support::{Stack, eventually};

#[tokio::test]
async fn entries_wait_while_postgres_is_stopped_and_all_arrive_afterwards() {
    let mut stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.postgres.stop();
    let ids: Vec<_> = (1..=200).map(|n| format!("n{n}")).collect();
    ids[..100].iter().for_each(|id| stack.add_to_stream("notifications", note(id, "ann")));
    let stopped_reading = |line: &str| line.contains("stopped reading") && line.contains("notifications");
    eventually("the breaker opens", async || weir.log().lines().any(stopped_reading)).await;
    ids[100..].iter().for_each(|id| stack.add_to_stream("notifications", note(id, "ann")));
    assert_eq!(stack.redis::<i64>(&["XLEN", "weir:stream:notifications"]), 200);

    stack.postgres.resume().unwrap();
    eventually("the stream drains", async || stack.redis::<i64>(&["XLEN", "weir:stream:notifications"]) == 0).await;
    assert_eq!(stored_ids(&stack, "ann").await, json!(ids));
    assert_eq!(stack.rows("SELECT * FROM weir.dead_letters").await, json!([]));
}

#[tokio::test]
async fn an_entry_with_no_id_is_a_dead_letter_at_once() {
    let stack = Stack::start().await;
    stack.add_to_stream("notifications", json!({"recipient": "ann", "kind": "note", "title": "Hello"}));
    [note("good", "ann"), note("good", "bob")].iter().for_each(|entry| stack.add_to_stream("notifications", entry));
    let _weir = stack.serve().await;
    eventually("the stream drains", async || stack.redis::<i64>(&["XLEN", "weir:stream:notifications"]) == 0).await;

    let dead = stack.rows("SELECT code, reason LIKE '%id%' AS named FROM weir.dead_letters ORDER BY id").await;
    assert_eq!(dead, json!([{"code": "invalid_value", "named": true}, {"code": "id_conflict", "named": true}]));
    assert_eq!(stored_ids(&stack, "ann").await, json!(["good"]));
}

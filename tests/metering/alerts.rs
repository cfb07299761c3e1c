//! The notifications that metering raises.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::spend;
use crate::support::Stack;

/// Waits for so many notifications, and returns a column of each recipient's, in order.
async fn told(stack: &Stack, count: usize, column: &str) -> Value {
    stack.until(&format!("SELECT count(*) >= {count} FROM weir.notifications")).await;
    let lists = format!("SELECT recipient, json_agg({column} ORDER BY seq) AS list FROM weir.notifications GROUP BY 1");
    stack.value(&format!("SELECT json_object_agg(recipient, list) FROM ({lists}) r")).await
}

#[tokio::test]
async fn concurrent_usage_raises_each_threshold_once_for_each_line_and_a_refill_re_arms_it() {
    let stack = Stack::start().await;
    let processes = [stack.serve().await, stack.serve().await];
    stack.sql("SELECT weir.put_family('home', 1000); SELECT weir.put_line('l' || n, 0, 'home') FROM generate_series(0, 3) n").await;
    stack.sql("SELECT weir.close_line('l3')").await;
    // Every request is sent to both processes.
    join_all((0..400).map(async |n: usize| {
        tokio::time::sleep(std::time::Duration::from_millis(n as u64 / 2)).await;
        if n.is_multiple_of(90) {
            stack.redis::<()>(&["FLUSHALL"]);
        }
        spend(&processes[n % 2], &format!("l{}", n / 2 % 3), &(n / 2).to_string(), 7).await
    }))
    .await;
    let each = |percents: Value| json!({"l0": percents, "l1": percents, "l2": percents});
    assert_eq!(told(&stack, 12, "data -> 'percent'").await, each(json!([50, 30, 10, 0])));

    // 500 of 1,500 is a third, which is above 30% and not above 50%.
    stack.sql("SELECT weir.refill('more', 500, family => 'home')").await;
    processes[0].post("/v1/usage/check", json!({"line": "l0", "amount": 500})).await.ok();
    spend(&processes[1], "l1", "big", 350).await;
    stack.sql("SELECT weir.revert_refill('more'), weir.revert_refill('more')").await;
    assert_eq!(
        told(&stack, 21, "coalesce(data -> 'percent', to_jsonb(kind))").await,
        each(json!([50, 30, 10, 0, 30, 10, "refill.reverted"]))
    );

    let (data, month) =
        (told(&stack, 21, "data").await, stack.value::<String>("SELECT to_char(weir.this_month(), 'YYYY-MM')").await);
    assert_eq!(data["l2"][5], json!({"pool": "home", "month": month, "percent": 10, "remaining": 150, "total": 1500}));
    assert_eq!(data["l2"][6], json!({"id": "more", "pool": "home", "reverted": 150}));
}

#[tokio::test]
async fn a_line_alerts_at_the_exact_unit_and_only_if_asked_to() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('quiet', 10), weir.put_line('loud', 999999999999999)").await;
    spend(&weir, "quiet", "a", 10).await;
    spend(&weir, "loud", "warm", 1).await;
    weir.put("/v1/lines/loud", json!({"allowance": 999_999_999_999_999u64, "alert_percents": [33]})).await.ok();
    stack.outbox_drained().await;
    for (id, amount) in [("just above", 669_999_999_999_998), ("at", 1), ("below", 1)] {
        spend(&weir, "loud", id, amount).await;
    }
    assert_eq!(told(&stack, 1, "data -> 'remaining'").await, json!({"loud": [329_999_999_999_999u64]}));
}

#[tokio::test]
async fn every_line_of_a_large_family_is_told_once() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_family('all', 10, '{0}'); SELECT weir.put_line('l' || n, 0, 'all') FROM generate_series(1, 4500) n").await;
    spend(&weir, "l1", "a", 10).await;
    assert_eq!(
        told(&stack, 4500, "seq").await.as_object().unwrap().values().filter(|seqs| **seqs == json!([1])).count(),
        4500
    );
}

#[tokio::test]
async fn a_revert_that_finds_nothing_left_does_not_claim_to_have_taken_any() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 0), weir.refill('spent', 5, 'one')").await;
    assert_eq!(super::spend(&weir, "one", "a", 5).await["outcome"], "granted");
    stack.sql("SELECT weir.revert_refill('spent')").await;
    stack.until("EXISTS (SELECT FROM weir.notifications)").await;
    let title: String = stack.value("SELECT title FROM weir.notifications").await;
    assert_eq!(title, "A refill of one was reverted, with nothing left to take back");
}

//! What an operator can prove from psql.

use std::cell::Cell;

use serde_json::json;

use crate::{
    metering::{edit_allowance_in_redis, spend},
    support::{Process, Stack, assert_has},
};

const REPORT: &[&str] = &["-f", "sql/reconcile.sql"];

async fn start() -> (Process, Stack) {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_family('home', 1e9), weir.put_line('one', 123456, family => 'home'), weir.refill('r', 5, line => 'one')").await;
    stack.outbox_drained().await;
    (weir, stack)
}

#[tokio::test]
async fn any_edited_total_is_found() {
    let (weir, stack) = start().await;
    spend(&weir, "one", "a", 200_000).await;
    stack.assert_consistent().await;
    let family = "pool = weir.pool_id('family', 'home')";
    for (edit, found) in [
        (
            "UPDATE weir.daily_totals SET shared = shared + 1",
            json!({"total": "daily", "name": "one", "field": "shared", "stored": 76_540, "expected": 76_539}),
        ),
        ("DELETE FROM weir.daily_totals", json!({"total": "daily", "field": "individual", "stored": 0})),
        (
            &format!("UPDATE weir.monthly_totals SET taken = 0 WHERE {family}"),
            json!({"total": "monthly", "kind": "family", "field": "taken"}),
        ),
        (
            &format!("UPDATE weir.monthly_totals SET lasting = 0 WHERE NOT {family}"),
            json!({"total": "monthly", "field": "lasting", "expected": 5}),
        ),
        (
            "UPDATE weir.credit_totals SET lasting = 6",
            json!({"total": "credit", "field": "lasting", "stored": 6, "expected": 5}),
        ),
        ("DELETE FROM weir.history", json!({"total": "history", "name": "one", "stored": 0, "expected": 1})),
        ("UPDATE weir.ledger SET qos = 1", json!({"total": "daily", "field": "qos", "stored": 0, "expected": 1})),
        ("INSERT INTO weir.ledger SELECT * FROM weir.ledger", json!({"total": "daily", "field": "individual"})),
    ] {
        let session = stack.connect().await;
        session.batch_execute(&format!("BEGIN; {edit}")).await.unwrap();
        let rows = session.query("SELECT to_json(r) FROM weir.reconcile() r", &[]).await.unwrap();
        assert_has(&rows.first().expect(edit).get(0), found);
        let repeats = rows.iter().filter(|row| row.get::<_, serde_json::Value>(0)["total"] == "ledger").count();
        assert_eq!(repeats, usize::from(edit.starts_with("INSERT")));
    }

    stack.sql("UPDATE weir.daily_totals SET shared = 0").await;
    let report = stack.psql(REPORT).await;
    assert!(report.code == Some(3) && report.stderr.contains("1 totals that differ"), "{report:?}");
}

#[tokio::test]
async fn a_balance_edited_in_redis_is_found_and_repaired() {
    let (weir, stack) = start().await;
    spend(&weir, "one", "a", 6).await;
    edit_allowance_in_redis(&stack, "one", 1_000_000_000).await;

    let report = stack.psql(REPORT).await;
    assert!(report.code == Some(3) && report.stderr.contains("1 differences in Redis"), "{report:?}");
    let drift = json!([{"kind": "line", "name": "one", "field": "terms.allowances.0.1", "redis": "1000000000", "postgres": "123456"}]);
    assert_has(&stack.rows("SELECT * FROM weir.drift").await, drift);
    assert_has(&spend(&weir, "one", "b", 0).await, json!({"remaining": 123_455}));
    stack.psql(REPORT).await.ok();
}

#[tokio::test]
async fn a_healthy_system_under_load_has_no_findings() {
    let (weir, stack) = start().await;
    let done = Cell::new(false);
    let load = async |worker: u32| {
        for n in (0..).take_while(|_| !done.get()) {
            let usage =
                json!({"id": format!("{worker}-{n}"), "line": "one", "amount": 900, "app": format!("app{}", n % 3)});
            weir.post("/v1/usage", usage).await.ok();
            let policy = json!({"apps": {format!("app{worker}"): {"daily_limit": 1_000_000 + n, "rate": 9_000_000}}});
            weir.put("/v1/lines/one/policy", policy).await.ok();
            weir.post("/v1/refills", json!({"id": format!("{worker}-{n}"), "family": "home", "amount": 1})).await.ok();
        }
    };
    let reports = async {
        for _ in 0..10 {
            stack.sql("SELECT weir.fold_totals()").await;
            assert!(stack.psql(REPORT).await.ok().stdout.contains("All is well"));
        }
        done.set(true);
    };
    tokio::join!(load(0), load(1), load(2), reports);
}

#[tokio::test]
async fn an_audit_says_so_when_no_process_answers_or_redis_is_down() {
    let (mut weir, mut stack) = start().await;
    stack.redis.kill();
    assert!(stack.refusal("CALL weir.audit()").await.detail().contains("Redis is unavailable"));
    weir.kill();
    assert_eq!(stack.refusal("CALL weir.audit()").await.code(), "no_process");
}

#[tokio::test]
async fn what_an_abandoned_audit_repaired_is_in_the_next_report() {
    let (_weir, stack) = start().await;
    stack
        .sql(
            "WITH abandoned AS (INSERT INTO weir.audits (alive_at) VALUES (now()) RETURNING id)
              INSERT INTO weir.audit_findings SELECT id, 'line', 'one', 'credit', '1', '2' FROM abandoned",
        )
        .await;
    assert_eq!(stack.psql(REPORT).await.code, Some(3));
    stack.psql(REPORT).await.ok();
}

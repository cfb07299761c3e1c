//! The relay loses nothing and stays quiet, whatever Redis and its own connections do.

use serde_json::json;

use crate::{
    metering::spend,
    support::{
        Stack, assert_has, eventually,
        proxy::{Fault, Proxy},
    },
};

#[tokio::test]
async fn changes_wait_out_an_outage_with_no_attempt_counted_and_a_quiet_log() {
    let mut stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('l' || n, 1) FROM generate_series(1, 5000) n").await;
    let warm = (1..=5000).map(|n| json!({"id": "warm", "line": format!("l{n}"), "amount": 1})).collect();
    weir.post("/v1/usage/batch", warm).await.ok();
    stack.outbox_drained().await;
    stack.redis::<()>(&["SAVE"]);
    stack.redis.kill();

    for part in 0..100 {
        let lines = format!("generate_series({part} * 50 + 1, {part} * 50 + 50) n");
        stack
            .sql(&format!(
                "SELECT weir.put_line('l' || n, 10), weir.refill('r' || n, 5, line => 'l' || n) FROM {lines}"
            ))
            .await;
        assert_has(&spend(&weir, "l1", &format!("down-{part}"), 0).await, json!({"remaining": 14}));
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    let waiting = "SELECT status, count(*), max(attempts) FROM weir.outbox WHERE status <> 'done' GROUP BY 1";
    assert_eq!(stack.rows(waiting).await, json!([{"status": "pending", "count": 10_000, "max": 0}]));

    stack.redis.resume().unwrap();
    stack.outbox_drained().await;
    assert_has(&spend(&weir, "l5000", "after", 100).await, json!({"individual": 14}));
    stack.assert_consistent().await;
    eventually("the recovery is logged", async || weir.log().contains("Redis answers again")).await;
    assert!(weir.log().lines().count() <= 6, "{}", weir.log());
}

#[tokio::test]
async fn a_full_read_only_or_forbidding_redis_counts_no_attempt() {
    let stack = Stack::start().await;
    let _weir = stack.serve().await;
    // Its own port is a primary that it will never sync with.
    let port = stack.redis.port.to_string();
    let troubles: [(&[&str], &[&str]); 3] = [
        (&["CONFIG", "SET", "maxmemory", "1"], &["CONFIG", "SET", "maxmemory", "0"]),
        (&["REPLICAOF", "127.0.0.1", &port], &["REPLICAOF", "NO", "ONE"]),
        (&["ACL", "SETUSER", "default", "-evalsha"], &["ACL", "SETUSER", "default", "+evalsha"]),
    ];
    for (n, (start, end)) in troubles.into_iter().enumerate() {
        stack.redis::<()>(start);
        stack.sql(&format!("SELECT weir.put_line('one', {n})")).await;
        tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        assert_eq!(
            stack.rows("SELECT rows FROM weir.outbox_health WHERE status = 'pending'").await,
            json!([{"rows": 1}])
        );
        stack.redis::<()>(end);
        stack.outbox_drained().await;
    }
    assert_eq!(stack.value::<i32>("SELECT max(attempts) FROM weir.outbox").await, 0);
}

#[tokio::test]
async fn a_rejected_row_fails_and_dies_alone_while_its_line_stays_right() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack
        .sql("SELECT weir.configure(lanes => 1); SELECT weir.put_line('l' || n, 10) FROM generate_series(1, 40) n")
        .await;
    stack.outbox_drained().await;
    spend(&weir, "l7", "a", 1).await;

    // The relay is given this line without its allowance's month.
    let claim = include_str!("../../sql/functions/metering/claim_pools.sql");
    let spoil = "IF weir.pool_id('line', 'l7') = ANY (_pools) THEN allowances[1].month := NULL; END IF; END $$";
    stack.sql(&claim.replace("END $$", spoil)).await;
    stack.sql("SELECT weir.put_line('l' || n, 20) FROM generate_series(1, 40) n").await;
    let not_done = "SELECT status, rows FROM weir.outbox_health WHERE status <> 'done'";
    eventually("the others are done", async || stack.rows(not_done).await == json!([{"status": "failed", "rows": 1}]))
        .await;
    assert_has(&spend(&weir, "l7", "b", 1).await, json!({"remaining": 18}));

    eventually("the row is dead", async || {
        stack
            .sql("UPDATE weir.outbox SET due_at = now() WHERE status = 'failed'; NOTIFY weir, 'outbox metering:0'")
            .await;
        stack.rows(not_done).await == json!([{"status": "dead", "rows": 1}])
    })
    .await;
    let dead =
        stack.rows("SELECT attempts, last_error LIKE '%deserializing%' AS explained FROM weir.outbox_failures").await;
    assert_eq!(dead, json!([{"attempts": 10, "explained": true}]));
    assert_has(&spend(&weir, "l7", "c", 1).await, json!({"remaining": 17}));
    let report = stack.psql(&["-f", "sql/reconcile.sql"]).await;
    assert!(report.code == Some(3) && report.stderr.contains("1 failed or dead outbox rows"), "{report:?}");

    stack.sql(claim).await;
    stack.sql("SELECT weir.retry_outbox(id) FROM weir.outbox_failures").await;
    stack.outbox_drained().await;
    stack.assert_consistent().await;
}

#[tokio::test]
async fn a_killed_or_half_open_listener_loses_nothing_and_is_replaced() {
    let stack = Stack::start().await;
    let proxy = Proxy::postgres(&stack).await;
    let _weir = stack.serve_with(&[("DATABASE_URL", &stack.database_url_at(proxy.port))]).await;
    let listener = "SELECT max(pid) FROM pg_stat_activity WHERE application_name = 'weir listener'";
    for half_open in [false, true] {
        stack.until(&format!("({listener}) IS NOT NULL")).await;
        let pid: i32 = stack.value(listener).await;
        if half_open {
            proxy.on(1, "listener_ping", Fault::Silence).await.unwrap();
        } else {
            stack.sql(&format!("SELECT pg_terminate_backend({pid})")).await;
        }
        stack.sql(&format!("SELECT weir.put_line('{half_open}', 1)")).await;
        stack.outbox_drained().await;
        stack.until(&format!("({listener}) <> {pid}")).await;
    }
}

#[tokio::test]
async fn an_older_row_that_commits_after_a_newer_one_is_applied() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.configure(lanes => 1), weir.put_line('slow', 10), weir.put_line('quick', 10)").await;
    spend(&weir, "slow", "a", 1).await;
    let slow = stack.connect().await;
    slow.batch_execute("BEGIN; SELECT weir.put_line('slow', 50)").await.unwrap();
    stack.sql("SELECT weir.put_line('quick', 50)").await;
    stack.outbox_drained().await;
    assert_has(&spend(&weir, "slow", "b", 1).await, json!({"remaining": 8}));
    slow.batch_execute("COMMIT").await.unwrap();
    stack.outbox_drained().await;
    assert_has(&spend(&weir, "slow", "c", 1).await, json!({"remaining": 47}));
}

#[tokio::test]
async fn a_change_that_commits_after_the_lane_count_changed_reaches_its_new_lane() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('l' || n, 10) FROM generate_series(1, 8) n").await;
    let slow = stack.connect().await;
    slow.batch_execute("BEGIN; SELECT weir.put_line('l' || n, 50) FROM generate_series(1, 8) n").await.unwrap();
    stack.sql("SELECT weir.configure(lanes => 7)").await;
    for n in 1..=8 {
        spend(&weir, &format!("l{n}"), "a", 1).await;
    }
    slow.batch_execute("COMMIT").await.unwrap();
    stack.outbox_drained().await;
    for n in 1..=8 {
        assert_has(&spend(&weir, &format!("l{n}"), "b", 1).await, json!({"remaining": 48}));
    }
}

#[tokio::test]
async fn done_rows_are_pruned_after_a_day() {
    let stack = Stack::start().await;
    let _weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('l' || n, 1) FROM generate_series(1, 3) n").await;
    stack.outbox_drained().await;
    stack.sql("UPDATE weir.outbox SET done_at = now() - id * interval '10 hours'; SELECT weir.prune_outbox()").await;
    assert_eq!(stack.rows("SELECT id FROM weir.outbox ORDER BY id").await, json!([{"id": 1}, {"id": 2}]));
}

#[tokio::test]
async fn lanes_with_work_are_found_without_reading_a_backlog_that_the_planner_does_not_expect() {
    let stack = Stack::start().await;
    let add = |status| {
        format!(
            "INSERT INTO weir.outbox (lane, kind, entity, status)
             SELECT 'metering:' || n % 4, 'move', n, '{status}' FROM generate_series(1, 20000) n"
        )
    };
    stack.sql("ALTER TABLE weir.outbox SET (autovacuum_enabled = off)").await;
    for step in [&add("done"), "VACUUM ANALYZE weir.outbox", &add("pending")] {
        stack.sql(step).await;
    }
    let session = stack.connect().await;
    session.batch_execute("BEGIN").await.unwrap();
    assert_eq!(session.query("SELECT FROM weir.lanes_to_relay()", &[]).await.unwrap().len(), 4);
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'outbox'";
    let read: i64 = session.query_one(read, &[]).await.unwrap().get(0);
    assert!(read <= 4, "{read} rows were read");
}

//! Versions, the schedule, and publishers that fail.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::json;

use super::{model::rows_of, path, publish, record, sale, shop, top};
use crate::{
    admin::operator::Operator,
    support::{Stack, assert_has, eventually},
};

const PUBLISH: &str = "/v1/boards/shop/rankings/2026-04/publish";
const NO_PUBLISHER: &str = "NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1)";

/// Runs statements after each insert into a table, until [`remove_hook`].
async fn hook(stack: &Stack, table: &str, statements: &str) {
    stack
        .sql(&format!(
            "CREATE FUNCTION public.hook() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN IF pg_trigger_depth() = 1 THEN {statements}; END IF; RETURN NULL; END $$;
             CREATE TRIGGER hook AFTER INSERT ON weir.{table} EXECUTE FUNCTION public.hook()"
        ))
        .await;
}

async fn remove_hook(stack: &Stack) {
    stack.sql("DROP FUNCTION public.hook CASCADE").await;
}

#[tokio::test]
async fn a_change_makes_a_version_and_the_last_ten_are_kept() {
    let (weir, stack) = shop().await;
    for version in 1..=12 {
        record(&weir, [sale(&version.to_string(), "a", 5)]).await;
        assert_has(
            &publish(&weir, "202604").await,
            json!({"period": "2026-04", "status": "published", "version": version}),
        );
        assert_has(&publish(&weir, "202604").await, json!({"status": "unchanged", "version": version, "total": 1}));
    }
    assert_eq!((top(&weir, "2026-04").await, top(&weir, "2026-04?version=3").await), ("a=36".into(), "a=9".into()));
    for version in [2, 13] {
        weir.get(&path(&format!("rankings/2026-04?version={version}"))).await.refused(
            404,
            "unknown_version",
            "last 10",
        );
    }
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.snapshot_rows").await, 10);

    // One transaction publishes its own events.
    stack
        .sql("SELECT weir.record_event('shop', 'b', 'b', 'view'); SELECT weir.publish_ranking('shop', '2026-04')")
        .await;
    let served = stack.rows("SELECT period, version, rank, item, score FROM weir.rankings ORDER BY rank").await;
    assert_has(
        &served,
        json!([{"period": "2026-04", "version": 13, "score": 36}, {"rank": 2, "item": "b", "score": 0.1}]),
    );
    let first = json!({"items": [{"period": "2026-W15", "version": null}], "next": "2026-04-06week"});
    assert_has(&weir.get(&path("rankings?limit=1")).await.ok(), first);
    let second = json!({"items": [{"period": "2026-04", "version": 13, "total": 2}], "next": null});
    assert_has(&weir.get(&path("rankings?cursor=2026-04-06week")).await.ok(), second);
}

#[tokio::test]
async fn readers_paging_during_publishes_never_see_a_mixed_or_empty_answer() {
    let (weir, _stack) = shop().await;
    // In version v every item scores 3v, so each row shows which version it is from.
    let raise = async |version: i64| {
        record(&weir, (0..60).map(|item| sale(&format!("{version}-{item}"), &format!("{item:02}"), 5))).await;
        assert_eq!(publish(&weir, "2026-04").await["version"], version);
    };
    raise(1).await;
    let done = Cell::new(false);
    let read = async || {
        while !done.get() {
            let (mut query, mut rows, mut version) = (String::new(), Vec::new(), 0);
            for page in 1..=3 {
                let page = weir.get(&path(&format!("rankings/2026-04?page={page}{query}"))).await.ok();
                version = page["version"].as_i64().unwrap();
                query = format!("&version={version}");
                rows.extend(rows_of(&page));
            }
            assert_eq!(rows, (0..60).map(|item| (item + 1, format!("{item:02}"), version * 3000)).collect::<Vec<_>>());
        }
    };
    let write = async {
        for version in 2..=10 {
            raise(version).await;
        }
        done.set(true);
    };
    tokio::join!(write, join_all((0..6).map(|_| read())));
}

#[tokio::test]
async fn a_publisher_killed_at_any_step_leaves_the_old_version_and_no_lock() {
    let (weir, stack) = shop().await;
    let mut victim = stack.serve().await;
    record(&weir, [sale("0", "a", 5)]).await;
    publish(&weir, "2026-04").await;
    for (version, step) in (1..).zip(["snapshot_rows", "snapshots", "publications", "publish_runs"]) {
        record(&weir, [sale(step, "a", 5)]).await;
        hook(&stack, step, "PERFORM pg_sleep(600)").await;
        let client = victim.with_key(&victim.key);
        let doomed = tokio::spawn(async move { client.try_send("POST", PUBLISH, None).await });
        stack.until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')").await;
        weir.post(PUBLISH, json!({})).await.refused(409, "publish_running", "2026-04");
        if version == 1 {
            let slow = doomed.await.unwrap().unwrap();
            assert_eq!((slow.status, &slow.json["status"]), (202, &json!("running")));
        }
        // Neither writers nor the publishers of other periods wait for it.
        record(&weir, [sale(&format!("{step} meanwhile"), "a", 0)]).await;

        victim.restart().await;
        stack.until(NO_PUBLISHER).await;
        assert_eq!(top(&weir, "2026-04").await, format!("a={}", version * 3), "{step}");
        remove_hook(&stack).await;
        assert_has(&publish(&weir, "2026-04").await, json!({"status": "published", "version": version + 1}));
    }
}

#[tokio::test]
async fn a_failed_validation_or_an_empty_result_leaves_the_old_version() {
    let (weir, stack) = shop().await;
    weir.put("/v1/boards/shop", json!({"top": 2})).await.ok();
    record(&weir, [sale("1", "a", 10), sale("2", "b", 5)]).await;
    publish(&weir, "2026-04").await;
    record(&weir, [sale("3", "a", 10)]).await;
    let staged = "snapshot = (SELECT max(snapshot) FROM weir.snapshot_rows) AND rank = 2";
    for (damage, fault) in [
        ("UPDATE weir.snapshot_rows SET rank = 3", "gaps"),
        ("UPDATE weir.snapshot_rows SET item = 'a'", "twice"),
        ("UPDATE weir.snapshot_rows SET score = 99000", "rises"),
        ("INSERT INTO weir.snapshot_rows SELECT snapshot, 1, 3, 'c' FROM weir.snapshot_rows", "top"),
    ] {
        hook(&stack, "snapshot_rows", &format!("{damage} WHERE {staged}")).await;
        weir.post(PUBLISH, json!({})).await.refused(500, "invalid_ranking", fault);
        remove_hook(&stack).await;
        assert_eq!(top(&weir, "2026-04").await, "a=6 b=3");
    }

    record(&weir, [sale("4", "a", -20), sale("5", "b", -6)]).await;
    weir.post(PUBLISH, json!({})).await.refused(409, "empty_result", "force");
    assert_eq!(stack.refusal("SELECT weir.publish_ranking('shop', '2026-04')").await.code(), "empty_result");
    assert_eq!(top(&weir, "2026-04").await, "a=6 b=3");
    let failed = stack
        .rows("SELECT code, count(error) FROM weir.ranking_runs WHERE status = 'failed' GROUP BY 1 ORDER BY 1")
        .await;
    assert_eq!(failed, json!([{"code": "empty_result", "count": 1}, {"code": "invalid_ranking", "count": 4}]));
    assert_eq!(stack.value::<i64>("SELECT failures FROM weir.ranking_health WHERE kind = 'month'").await, 5);

    assert_has(&weir.post(PUBLISH, json!({"force": true})).await.ok(), json!({"version": 2, "total": 0}));
    assert_eq!(top(&weir, "2026-04").await, "");
}

#[tokio::test]
async fn a_failed_run_from_sql_can_be_recorded() {
    let (weir, stack) = shop().await;
    let attempt = "SELECT * FROM weir.try_publish_ranking('shop', 'this-month')";
    record(&weir, [sale("1", "a", 10)]).await;
    assert_has(&stack.rows(attempt).await, json!([{"status": "published", "version": 1, "total": 1, "code": null}]));

    record(&weir, [sale("2", "a", -10)]).await;
    assert_has(&stack.rows(attempt).await, json!([{"status": "failed", "version": null, "code": "empty_result"}]));
    hook(&stack, "snapshot_rows", "RAISE 'disk trouble'").await;
    assert_has(&stack.rows(attempt).await, json!([{"status": "failed", "code": "internal", "error": "disk trouble"}]));
    assert_eq!(top(&weir, "2026-04").await, "a=6");

    assert_eq!(stack.refusal("SELECT weir.try_publish_ranking('shop', 'today')").await.code(), "invalid_value");
    stack.sql("SELECT weir.fail_publish('shop', 'today', false, 0, 'overloaded', 'no connection')").await;
    let runs = stack.rows("SELECT code FROM weir.ranking_runs ORDER BY id").await;
    assert_eq!(runs, json!([{"code": null}, {"code": "empty_result"}, {"code": "internal"}]));
    assert_eq!(stack.value::<i64>("SELECT failures FROM weir.ranking_health WHERE kind = 'month'").await, 2);
}

#[tokio::test]
async fn each_minute_publishes_late_events_and_hidden_items_once() {
    let (weir, stack) = shop().await;
    let _second = stack.serve().await;
    let minute_passes = async |minute: u32| {
        stack.until("NOT EXISTS (SELECT FROM weir.unfolded_events)").await;
        assert!(stack.value::<bool>("SELECT bool_and(stale_since IS NOT NULL) FROM weir.ranking_health").await);
        stack.set_clock(&format!("2026-04-08T12:0{minute}:00Z")).await;
        stack.until("(SELECT bool_and(stale_since IS NULL) FROM weir.ranking_health)").await;
    };
    record(&weir, [sale("1", "a", 10), sale("2", "b", 5)]).await;
    minute_passes(1).await;
    assert_eq!((top(&weir, "this-week").await, top(&weir, "this-month").await), ("a=6 b=3".into(), "a=6 b=3".into()));

    stack.sql("SELECT weir.record_event('shop', '3', 'c', 'sale', 5, '2021-01-01Z')").await;
    minute_passes(2).await;
    assert_eq!((top(&weir, "2020-W53").await, top(&weir, "2021-01").await), ("c=3".into(), "c=3".into()));

    weir.put(&path("items/a"), json!({"hidden": true})).await.ok();
    minute_passes(3).await;
    assert_eq!((top(&weir, "this-week").await, top(&weir, "this-month").await), ("b=3".into(), "b=3".into()));
    let runs = stack.rows("SELECT status, scheduled, count(*) FROM weir.ranking_runs GROUP BY 1, 2").await;
    assert_eq!(runs, json!([{"status": "published", "scheduled": true, "count": 6}]));
}

#[tokio::test]
async fn a_dashboard_run_that_outlasts_its_request_keeps_the_cause_of_its_failure() {
    let (weir, stack) = shop().await;
    let operator = Operator::sign_in(&weir).await;
    for (board, period) in [("nowhere", "2026-04"), ("shop", "today"), ("shop", "April")] {
        assert!(operator.act("publish", &[("board", board), ("period", period)]).await.starts_with("Not done"));
        let reply = weir.post(&format!("/v1/boards/{board}/rankings/{period}/publish"), json!({})).await;
        assert!([404, 422].contains(&reply.status), "{reply:?}");
    }
    assert!(!weir.log().contains("ERROR"), "{}", weir.log());

    hook(&stack, "snapshot_rows", "LOCK public.brake; RAISE 'disk trouble'").await;
    stack.sql("CREATE TABLE public.brake ()").await;
    let brake = stack.connect().await;
    brake.batch_execute("BEGIN; LOCK public.brake").await.unwrap();
    assert!(operator.act("publish", &[("board", "shop"), ("period", "2026-04")]).await.starts_with("Still running"));
    drop(brake);
    eventually("the cause is logged", async || weir.log().contains("disk trouble")).await;
    let runs = stack.rows("SELECT code, error LIKE '%disk trouble%' AS has_cause FROM weir.ranking_runs").await;
    assert_eq!(runs, json!([{"code": "internal", "has_cause": true}]));
}

#[tokio::test]
async fn a_page_cached_from_one_postgres_is_not_served_for_the_next() {
    let (weir, mut stack) = shop().await;
    record(&weir, [sale("1", "a", 10)]).await;
    stack.until("NOT EXISTS (SELECT FROM weir.unfolded_events)").await;
    publish(&weir, "2026-04").await;
    assert_eq!(top(&weir, "2026-04").await, "a=6");

    // As a replica that never had this snapshot would give its id to another.
    stack.sql("UPDATE weir.snapshot_rows SET item = 'b'").await;
    stack.postgres.stop();
    stack.postgres.resume().unwrap();
    assert_eq!(top(&weir, "2026-04").await, "b=6");
}

//! Background work costs what is due, survives its own panics, and carries on after the clock has jumped.

use serde_json::json;

use crate::support::{Stack, assert_has, eventually};

#[tokio::test]
async fn among_thousands_of_occupied_rooms_the_silent_are_swept_and_the_rest_cost_nothing() {
    let stack = Stack::start().await;
    stack
        .sql(
            "SELECT weir.put_room('room' || n, 0, absent_seconds => CASE WHEN n <= 300 THEN 4 ELSE 3600 END) FROM generate_series(1, 6000) n;
             SELECT count(*) FROM generate_series(1, 6000) n, weir.join_room('room' || n, '{visitor}')",
        )
        .await;
    let weir = stack.serve().await;
    stack.until("SELECT count(*) = 300 FROM weir.tickets WHERE reason = 'absent'").await;

    // While one more waiter joins and is swept, no row of a room that needs nothing is written.
    let versions = "SELECT sum(r.xmin::text::bigint + w.xmin::text::bigint)::text
        FROM weir.rooms r JOIN weir.room_watches w ON w.room = r.id WHERE r.absent_seconds = 3600";
    let mut absent = 300;
    eventually("the other rooms are left alone", async || {
        let before: String = stack.value(versions).await;
        weir.post("/v1/rooms/room1/join", json!({"member": format!("late{absent}")})).await.ok();
        absent += 1;
        stack.until(&format!("SELECT count(*) = {absent} FROM weir.tickets WHERE reason = 'absent'")).await;
        before == stack.value::<String>(versions).await
    })
    .await;
    assert_eq!(weir.get("/metrics").await.text.matches("weir_room_waiting{").count(), 100);
    assert_eq!(stack.rows("SELECT * FROM weir.reconcile_rooms()").await, json!([]));

    let session = stack.connect().await;
    session.batch_execute("BEGIN; SELECT count(*) FROM weir.join_room('room6000', '{visitor}')").await.unwrap();
    let read = session
        .query_one("SELECT pg_stat_get_xact_tuples_returned('weir.room_tickets_live'::regclass)", &[])
        .await
        .unwrap();
    assert!(read.get::<_, i64>(0) < 10, "a join reads the member's tickets in other rooms");
}

#[tokio::test]
async fn rooms_that_fail_or_are_locked_hold_up_no_other() {
    let stack = Stack::start().await;
    stack
        .sql(
            "CREATE TEMP TABLE names AS
             SELECT kind || n AS room FROM unnest('{broken,locked}'::text[]) kind, generate_series(1, 60) n UNION ALL SELECT 'sound';
             SELECT weir.put_room(room, 100, 20) FROM names;
             SELECT count(*) FROM names,
                 weir.join_room(room, ARRAY(SELECT 'm' || n FROM generate_series(1, 40) n));
             CREATE FUNCTION public.fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE data_corrupted; END';
             CREATE TRIGGER fail BEFORE UPDATE ON weir.rooms FOR EACH ROW WHEN (new.name LIKE 'broken%') EXECUTE FUNCTION public.fail()",
        )
        .await;
    let blocker = stack.connect().await;
    blocker.batch_execute("BEGIN; SELECT FROM weir.rooms WHERE name LIKE 'locked%' FOR UPDATE").await.unwrap();
    let weir = stack.serve().await;
    stack.until("SELECT active = 40 FROM weir.room_status WHERE room = 'sound'").await;
    assert!(weir.log().contains("XX001"));
}

#[tokio::test]
async fn thousands_of_changed_boards_are_all_published_and_a_scrape_stays_small() {
    let stack = Stack::start().await;
    stack
        .sql(
            "SELECT weir.put_board('board' || n) FROM generate_series(1, 1500) n;
             SELECT weir.record_event('board' || n, 'e', 'mug', 'view') FROM generate_series(1, 1500) n;
             SELECT weir.fold_board(id) FROM weir.ranking_boards;
             UPDATE weir.period_changes SET stale_since = stale_since - interval '1 minute'",
        )
        .await;
    let weir = stack.serve().await;
    let metrics = weir.get("/metrics").await.text;
    assert!(metrics.contains("weir_ranking_staleness_seconds{") && metrics.len() < 64_000, "{} bytes", metrics.len());
    stack.until("SELECT count(*) = 3000 FROM weir.snapshots").await;
    assert_has(&weir.get("/v1/boards/board1500/rankings/this-week").await.ok(), json!({"version": 1, "total": 1}));
    stack.until("NOT EXISTS (SELECT FROM weir.period_changes WHERE stale_since IS NOT NULL)").await;
    assert!(stack.redis::<Vec<String>>(&["KEYS", "*:day:*"]).len() < 300, "days that nobody reads fill Redis");
}

#[tokio::test]
async fn pacing_sweeping_and_publishing_carry_on_after_the_clock_has_run_ahead() {
    let stack = Stack::start().await;
    stack
        .sql(
            "CREATE TABLE public.skew AS SELECT interval '0' AS ahead;
             CREATE OR REPLACE FUNCTION weir.now() RETURNS timestamptz LANGUAGE sql STABLE
             AS 'SELECT date_trunc(''milliseconds'', statement_timestamp() + ahead) FROM public.skew';
             SELECT weir.put_room('paced', 10000, 20, session_seconds => 86400, claim_seconds => 86400, absent_seconds => 86400),
                 weir.put_room('quiet', 0, absent_seconds => 4), weir.put_board('shop');
             SELECT count(*) FROM weir.join_room('paced', ARRAY(SELECT 'm' || n FROM generate_series(1, 9000) n))",
        )
        .await;
    let weir = stack.serve().await;
    let admits_more = async || {
        let active: i32 = stack.value("SELECT active FROM weir.room_status WHERE room = 'paced'").await;
        stack.until(&format!("SELECT active > {active} + 30 FROM weir.room_status WHERE room = 'paced'")).await;
    };
    admits_more().await;
    stack.sql("UPDATE public.skew SET ahead = '10 minutes'").await;
    weir.post("/v1/boards/shop/events", json!([{"id": "e", "item": "mug", "metric": "view"}])).await.ok();
    admits_more().await;
    weir.post("/v1/rooms/quiet/join", json!({"member": "silent"})).await.ok();
    stack.sql("UPDATE public.skew SET ahead = '0'").await;

    admits_more().await;
    stack.until("SELECT swept = 1 FROM weir.room_status WHERE room = 'quiet'").await;
    stack.until("SELECT max(stale_since) <= weir.now() FROM weir.ranking_health").await;
}

#[tokio::test]
async fn a_task_that_panics_starts_again_and_is_counted_and_shown() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    assert_eq!(weir.get("/healthz").await.ok(), json!({"status": "ok"}));
    // The task takes for granted that a board has an id.
    stack.sql("CREATE OR REPLACE FUNCTION weir.boards_to_fold() RETURNS SETOF integer LANGUAGE sql AS 'SELECT NULL::integer'").await;
    eventually("the task panics", async || weir.log().contains("panicked")).await;
    stack.sql(include_str!("../../sql/functions/rankings/live_day.sql")).await;

    stack.sql("SELECT weir.put_board('shop'); SELECT weir.record_event('shop', 'e', 'mug', 'view')").await;
    stack.until("NOT EXISTS (SELECT FROM weir.unfolded_events)").await;
    assert_eq!(weir.get("/healthz").await.ok(), json!({"status": "degraded", "failing_tasks": ["folding events"]}));
    let metrics = weir.get("/metrics").await.text;
    assert!(metrics.contains("weir_task_panics_total ") && !metrics.contains("weir_task_panics_total 0"));
    assert!(crate::admin::operator::Operator::sign_in(&weir).await.page("/admin").await.contains("has panicked"));
}

//! Only an entry's own fault buries it, and no entry stops its stream.

use serde_json::json;

use crate::support::{Stack, eventually};

const TABLES: [&str; 3] = ["ledger", "ranking_events", "inbox_items"];
const FUNCTIONS: [&str; 3] = ["record_usage", "store_batch", "store_notifications"];
const APPLIED: &str = "(SELECT count(*) FROM weir.usage) + (SELECT count(*) FROM weir.board_events)
    + (SELECT count(*) FROM weir.notifications)";

fn add_valid_entries(stack: &Stack, prefix: &str) {
    for id in (0..20).map(|n| format!("{prefix}-{n}")) {
        stack.add_to_stream("usage", json!({"id": id, "line": "phone", "amount": 1}));
        stack.add_to_stream("events", json!({"id": id, "board": "shop", "item": "mug", "metric": "view"}));
        stack.add_to_stream("notifications", json!({"id": id, "recipient": "ann", "kind": "news", "title": "News"}));
    }
}

#[tokio::test]
async fn valid_entries_wait_out_a_fault_of_the_server() {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.put_line('phone', 1000), weir.put_board('shop')").await;
    stack
        .sql(
            "CREATE FUNCTION public.fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE USING ERRCODE = TG_ARGV[0]; END'",
        )
        .await;
    let weir = stack.serve().await;
    let each = |names: [&str; 3], sql: &str| names.map(|name| sql.replace("{}", name)).join(";");
    let raising = |state| {
        let create = format!("CREATE TRIGGER fail BEFORE INSERT ON weir.{{}} EXECUTE FUNCTION public.fail('{state}')");
        (each(TABLES, &create), each(TABLES, "DROP TRIGGER fail ON weir.{}"))
    };
    let renaming = ["weir.{} RENAME TO gone_{}", "weir.gone_{} RENAME TO {}"]
        .map(|how| each(FUNCTIONS, &format!("ALTER FUNCTION {how}")));

    for (round, (fault, mend)) in
        [renaming.into(), raising("42501"), raising("XX001"), raising("2200H")].iter().enumerate()
    {
        stack.sql(fault).await;
        add_valid_entries(&stack, &format!("round{round}"));
        for stream in ["usage", "events", "notifications"] {
            let read = || {
                stack
                    .redis::<(i64, redis::Value, redis::Value, redis::Value)>(&[
                        "XPENDING",
                        &format!("weir:stream:{stream}"),
                        "weir",
                    ])
                    .0
                    > 0
            };
            eventually("the entries are read", async || {
                read() || stack.value("SELECT EXISTS (SELECT FROM weir.dead_letters)").await
            })
            .await;
        }
        let failures = "SELECT xact_rollback FROM pg_stat_database WHERE datname = current_database()";
        let before: i64 = stack.value(failures).await;
        stack.until(&format!("({failures}) > {before} + 20 OR EXISTS (SELECT FROM weir.dead_letters)")).await;
        stack.sql(mend).await;
        assert_eq!(stack.rows("SELECT stream, reason FROM weir.dead_letters LIMIT 3").await, json!([]));
        stack.until(&format!("{APPLIED} = {}", 60 * (round + 1))).await;
    }
    stack.assert_consistent().await;
    assert!(weir.log().contains("reading a stream"));
}

#[tokio::test]
async fn an_entry_that_alone_meets_a_fault_of_the_server_waits_while_the_stream_goes_on() {
    let stack = Stack::start().await;
    stack
        .sql(
            "SELECT weir.put_line('phone', 1000);
             CREATE FUNCTION public.fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE data_corrupted; END';
             CREATE TRIGGER fail BEFORE INSERT ON weir.ledger FOR EACH ROW WHEN (new.id = 'u7') EXECUTE FUNCTION public.fail()",
        )
        .await;
    let _weir = stack.serve().await;
    for (first, applied) in [(0, 29), (30, 59)] {
        (first..first + 30)
            .for_each(|n| stack.add_to_stream("usage", json!({"id": format!("u{n}"), "line": "phone", "amount": 1})));
        stack.until(&format!("SELECT count(*) = {applied} FROM weir.usage")).await;
    }
    assert_eq!(stack.rows("SELECT * FROM weir.dead_letters").await, json!([]));
    stack.sql("DROP TRIGGER fail ON weir.ledger").await;
    stack.until("SELECT count(*) = 60 FROM weir.usage").await;
    eventually("the stream is empty", async || stack.redis::<i64>(&["XLEN", "weir:stream:usage"]) == 0).await;
}

#[tokio::test]
async fn entries_that_raise_a_million_alerts_stop_neither_the_stream_nor_another_lines_alert() {
    let stack = Stack::start().await;
    stack
        .sql(
            "SELECT weir.configure(lanes => 1), weir.put_line('alone', 10, alert_percents => '{0}');
             SELECT weir.put_family('family' || f, 1000, ARRAY(SELECT generate_series(0, 99))) FROM generate_series(1, 6) f;
             SELECT weir.put_line(format('line%s-%s', f, n), 0, 'family' || f) FROM generate_series(1, 6) f, generate_series(1, 2000) n",
        )
        .await;
    (1..=6)
        .for_each(|f| stack.add_to_stream("usage", json!({"id": "all", "line": format!("line{f}-1"), "amount": 1000})));
    stack.add_to_stream("usage", json!({"id": "all", "line": "alone", "amount": 10}));
    let _weir = stack.serve().await;

    stack.until("SELECT count(*) = 7 FROM weir.usage").await;
    stack.until("EXISTS (SELECT FROM weir.notifications WHERE recipient = 'alone')").await;
    assert!(stack.value::<bool>("SELECT count(*) < 600000 FROM weir.notifications").await);
    let titles =
        "SELECT array_agg(title ORDER BY seq) FROM weir.notifications WHERE recipient = 'line6-999' AND seq <= 2";
    stack.until(&format!("({titles}) = '{{family6 is down to 99%,family6 is down to 98%}}'")).await;
}

#[tokio::test]
async fn entries_that_are_too_slow_together_are_applied_apart_even_behind_many_others() {
    let stack = Stack::start().await;
    stack
        .sql(
            "SELECT weir.configure(lanes => 1), weir.put_line('phone', unlimited => true);
             CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.6); RETURN new; END';
             CREATE TRIGGER dawdle BEFORE INSERT ON weir.ledger FOR EACH ROW WHEN (new.id LIKE 'slow%') EXECUTE FUNCTION public.dawdle()",
        )
        .await;
    for id in (0..12).map(|n| format!("quick{n}")).chain((0..3).map(|n| format!("slow{n}"))) {
        stack.add_to_stream("usage", json!({"id": id, "line": "phone", "amount": 1}));
    }
    let _weir = stack.serve().await;
    stack.until("SELECT count(*) = 15 FROM weir.usage").await;
}

//! Events from files, the stream and applications' own transactions.

use futures_util::future::join_all;
use serde_json::json;

use super::{path, record, sale, shop, top};
use crate::support::{Stack, assert_has, eventually};

#[tokio::test]
async fn an_import_reads_times_in_the_boards_zone_and_a_second_run_changes_nothing() {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.put_board('shop', time_zone => 'America/New_York')").await;
    let rows = "Invoice,Code,Quantity,Date\n1,a,2,2011-01-05 00:30\n1,a,2,2011-01-05 00:30\n2,b,9,2011-01-05 23:59\n\
                3,b,-1,2011-01-05 08:00\n4,c,many,2011-01-05 08:00\n";
    std::fs::write(stack.path("sales.csv"), rows).unwrap();
    let import = "import events --json --derive-ids --set metric=sale --map item=Code --map count=Quantity \
                  --map occurred_at=Date sales.csv --board";
    let run = async |board| stack.run(&import.split(' ').chain([board]).collect::<Vec<_>>()).await;
    for replayed in [0, 4] {
        let ran = run("shop").await;
        assert_eq!(ran.code, Some(1));
        assert_has(&ran.json(), json!({"imported": 4, "replayed": replayed, "errors": [{"line": 6}]}));
        let ranked = stack.rows("SELECT item, score FROM weir.ranking_page('shop', '2011-01-05')").await;
        assert_eq!(ranked, json!([{"item": "b", "score": 4.8}, {"item": "a", "score": 2.4}]));
    }
    assert!(run("nowhere").await.stderr.contains("there is no board \"nowhere\""));
}

#[tokio::test]
async fn the_stream_dates_events_by_their_entries_and_buries_the_bad_ones() {
    let (weir, stack) = shop().await;
    let good = json!({"board": "shop", "id": "1", "item": "a", "metric": "sale"});
    let lost = json!({"board": "nowhere", "id": "2", "item": "a", "metric": "sale"});
    let unknown = json!({"board": "shop", "id": "3", "item": "a", "metric": "poke"});
    for (n, payload) in [&good, &lost, &unknown, &good].into_iter().enumerate() {
        // 2026-01-01
        let id = format!("1767225600000-{n}");
        stack.add_to_stream_as("events", &id, payload);
    }
    eventually("the stream drains", async || stack.redis::<i64>(&["XLEN", "weir:stream:events"]) == 0).await;
    assert_eq!(top(&weir, "2026-01-01").await, "a=0.6");
    let dead = stack.rows("SELECT code FROM weir.dead_letters ORDER BY code").await;
    assert_eq!(dead, json!([{"code": "unknown_board"}, {"code": "unknown_metric"}]));
}

#[tokio::test]
async fn two_processes_given_the_same_events_count_each_once() {
    let (first, stack) = shop().await;
    let second = stack.serve().await;
    let events: Vec<_> = (0..500).map(|n| sale(&n.to_string(), "a", 1)).collect();
    let (reversed, to): (Vec<_>, _) = (events.iter().rev().cloned().collect(), path("events"));
    let sends =
        (0..4).flat_map(|_| [first.post(&to, events.clone().into()), second.post(&to, reversed.clone().into())]);
    for reply in join_all(sends).await {
        assert!(!reply.text.contains("error"), "{}", reply.text);
    }
    assert_eq!(top(&first, "today").await, "a=300");
}

#[tokio::test]
async fn an_open_transaction_holds_up_only_its_own_ids() {
    let (weir, stack) = shop().await;
    record(&weir, [sale("0", "a", 1)]).await;
    let application = stack.connect().await;
    let work =
        "BEGIN; SELECT weir.record_event('shop', 'held', 'a', 'sale', 10), weir.put_item('shop', 'b', hidden => true)";
    application.batch_execute(work).await.unwrap();

    let mixed = json!([sale("1", "a", 1), sale("held", "a", 10), sale("2", "b", 1)]);
    let held = json!({"error": {"status": 503, "code": "locked"}});
    let answers = weir.post(&path("events"), mixed.clone()).await.ok();
    assert_has(&answers, json!([{"id": "1", "replayed": false}, held, {"id": "2", "replayed": false}]));
    assert_eq!(top(&weir, "today").await, "a=1.2 b=0.6");
    stack.sql("SELECT weir.record_event('shop', '3', 'a', 'sale'), weir.put_board('shop', top => 5)").await;
    assert_eq!(top(&weir, "today").await, "a=1.8 b=0.6");

    application.batch_execute("COMMIT").await.unwrap();
    assert_eq!(top(&weir, "today").await, "a=7.8");
    record(&weir, mixed.as_array().unwrap().clone()).await;
    assert_eq!(top(&weir, "today").await, "a=7.8");
}

#[tokio::test]
async fn a_large_batch_loses_only_its_held_events_and_the_stream_keeps_them() {
    let (weir, stack) = shop().await;
    let application = stack.connect().await;
    let work = "BEGIN; SELECT weir.record_event('shop', id, 'a', 'sale', 1) FROM unnest('{7,900}'::text[]) id";
    application.batch_execute(work).await.unwrap();

    let events: Vec<_> = (0..2000).map(|n| sale(&n.to_string(), "a", 1)).collect();
    eventually("only the held events are refused", async || {
        let answers = weir.post(&path("events"), events.clone().into()).await.ok();
        (0..2000).filter(|&n| !answers[n]["error"].is_null()).eq([7, 900])
    })
    .await;

    stack.sql("SELECT weir.put_board('toys')").await;
    let mut adds = redis::pipe();
    for board in ["shop", "toys"] {
        let at = "2026-04-08T10:00:00Z";
        let event = json!({"board": board, "id": "7", "item": "b", "metric": "view", "occurred_at": at}).to_string();
        adds.atomic().cmd("XADD").arg(&["weir:stream:events", "*", "payload", &event]).ignore();
    }
    adds.exec(&mut stack.redis_connection()).unwrap();
    stack.until("EXISTS (SELECT FROM weir.board_events WHERE board = 'toys')").await;
    application.batch_execute("ROLLBACK").await.unwrap();
    eventually("the held entry is recorded", async || top(&weir, "today").await == "a=1198.8 b=0.1").await;
}

#[tokio::test]
async fn reconcile_finds_a_wrong_count() {
    let (weir, stack) = shop().await;
    record(&weir, [sale("1", "a", 2)]).await;
    stack.until("EXISTS (SELECT FROM weir.day_counts)").await;
    stack.sql("UPDATE weir.ranking_events SET count = 5").await;
    let found = stack.rows("SELECT * FROM weir.reconcile_rankings()").await;
    assert_has(
        &found,
        json!([{"name": "shop", "period": "2026-04-08", "item": "a", "field": "sale", "stored": 2, "expected": 5}]),
    );
}

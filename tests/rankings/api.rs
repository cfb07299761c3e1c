//! Boards, events and pages, as callers see them.

use serde_json::json;

use super::{path, publish, record, sale, shop, top};
use crate::support::{Reply, assert_has};

#[tokio::test]
async fn a_board_has_defaults_and_refuses_bad_settings() {
    let (weir, _stack) = shop().await;
    let defaults =
        json!({"weights": {"view": 0.1, "like": 0.2, "sale": 0.6}, "time_zone": "UTC", "top": 100, "public": false});
    assert_has(&weir.get("/v1/boards/shop").await.ok(), defaults);
    for (settings, mentions) in [
        (json!({"weights": {"view": 0.0001}}), "three decimals"),
        (json!({"weights": {"view": "1"}}), "weights.view"),
        (json!({"weights": {"view": 1e300}}), "weights.view"),
        (json!({"weights": {"a\nb": 1}}), "control"),
        (json!({"weights": {"a\u{0}": 1}}), "NUL"),
        (json!({"weights": {}}), "at least one"),
        (json!({"weights": [1]}), "object"),
        (json!({"weights": (0..65).map(|n| (n.to_string(), json!(1))).collect::<serde_json::Map<_, _>>()}), "64"),
        (json!({"top": 10_001}), "top"),
        (json!({"time_zone": "Mars/Base"}), "time_zone"),
        (json!({"tops": 1}), "tops"),
    ] {
        weir.put("/v1/boards/shop", settings).await.refused(422, "invalid_value", mentions);
    }

    weir.put("/v1/boards/shop", json!({"time_zone": "Asia/Seoul"})).await.ok();
    record(&weir, [sale("1", "a", 1)]).await;
    weir.put("/v1/boards/shop", json!({"time_zone": "UTC"})).await.refused(409, "events_exist", "Asia/Seoul");
    assert_has(
        &weir.put("/v1/boards/shop", json!({"top": 5})).await.ok(),
        json!({"time_zone": "Asia/Seoul", "top": 5}),
    );

    weir.put("/v1/boards/arcade", json!({})).await.ok();
    assert_has(&weir.get("/v1/boards?limit=1").await.ok(), json!({"items": [{"board": "arcade"}], "next": "arcade"}));
    assert_has(&weir.get("/v1/boards?cursor=arcade").await.ok(), json!({"items": [{"board": "shop"}], "next": null}));
    for rest in ["", "/rankings", "/rankings/today", "/items/a"] {
        weir.get(&format!("/v1/boards/nowhere{rest}")).await.refused(404, "unknown_board", "nowhere");
    }
    weir.post("/v1/boards/nowhere/events", json!([sale("1", "a", 1)])).await.refused(404, "unknown_board", "nowhere");
}

#[tokio::test]
async fn an_event_counts_once_and_a_bad_one_spoils_nothing() {
    let (weir, stack) = shop().await;
    let view = json!({"id": "v", "item": "a", "metric": "view"});
    let batch = json!([
        view, view, {"id": "v", "item": "a", "metric": "view", "count": 1}, {"id": "x", "item": "a", "metric": "poke"},
        sale("x", "b", 1), {"id": "y"}, {"id": "z", "item": "a", "metric": "view", "count": 1.5},
    ]);
    let refused = |code: &str| json!({"error": {"code": code}});
    let expected = json!([
        {"id": "v", "day": "2026-04-08", "replayed": false}, {"replayed": true}, refused("id_conflict"),
        refused("unknown_metric"), {"replayed": false}, refused("invalid_value"), refused("invalid_value"),
    ]);
    assert_has(&weir.post(&path("events"), batch).await.ok(), expected);
    assert_eq!(top(&weir, "today").await, "b=0.6 a=0.1");
    assert_eq!(weir.post(&path("events"), json!([])).await.ok(), json!([]));

    // The first answer stands on a later day, and after its metric is dropped.
    stack.set_clock("2026-04-09T12:00:00Z").await;
    weir.put("/v1/boards/shop", json!({"weights": {"sale": 2}})).await.ok();
    assert_has(&weir.post(&path("events"), json!([view])).await.ok(), json!([{"day": "2026-04-08", "replayed": true}]));
    assert_eq!(top(&weir, "20260408").await, "b=2");

    assert!(stack.value::<bool>("SELECT replayed FROM weir.record_event('shop', 'x', 'b', 'sale', 1)").await);
    for (arguments, code) in [
        ("'x', 'b', 'sale', 2", "id_conflict"),
        ("'n', 'b', 'view'", "unknown_metric"),
        ("'n', '', 'sale'", "invalid_value"),
        ("'n', 'b', 'sale', 0.5", "invalid_value"),
        ("'n', 'b', 'sale', 1, 'infinity'", "invalid_value"),
    ] {
        assert_eq!(stack.refusal(&format!("SELECT weir.record_event('shop', {arguments})")).await.code(), code);
    }
}

#[tokio::test]
async fn scores_are_exact_up_to_the_limit_and_refused_past_it() {
    let (weir, stack) = shop().await;
    weir.put("/v1/boards/shop", json!({"weights": {"sale": 0.001}})).await.ok();
    let mut events: Vec<_> = (0..9).map(|n| sale(&n.to_string(), "a", 1_000_000_000_000_000)).collect();
    events.extend([sale("over", "a", 7_199_254_740_993), sale("fits", "a", 7_199_254_740_991), sale("b", "b", 1)]);
    let answers = weir.post(&path("events"), events.into()).await.ok();
    assert_has(&answers[9], json!({"error": {"status": 422, "code": "score_too_large"}}));
    assert_has(&answers[10], json!({"replayed": false}));

    // The day has room, and the month doesn't.
    let later = |at: &str| json!([{"id": at, "item": "a", "metric": "sale", "count": 2, "occurred_at": at}]);
    assert_has(
        &weir.post(&path("events"), later("2026-04-30T00:00:00Z")).await.ok(),
        json!([{"error": {"status": 422}}]),
    );
    assert_has(&weir.post(&path("events"), later("2026-05-01T00:00:00Z")).await.ok(), json!([{"replayed": false}]));
    weir.put("/v1/boards/shop", json!({"weights": {"sale": 0.002}})).await.refused(422, "score_too_large", "\"a\"");

    publish(&weir, "2026-04").await;
    stack.until("SELECT redis = 'live' FROM weir.ranking_days WHERE day = '2026-04-08'").await;
    for period in ["today", "2026-04"] {
        let text = weir.get(&path(&format!("rankings/{period}"))).await.text;
        assert!(text.contains(r#""score":9007199254740.991}"#) && text.contains(r#""score":0.001}"#), "{text}");
    }
    stack.assert_consistent().await;
}

#[tokio::test]
async fn periods_have_two_spellings_and_must_exist() {
    let (weir, _stack) = shop().await;
    for (usual, others) in [
        ("2026-04-08", ["20260408", "today"]),
        ("2026-W15", ["2026W15", "this-week"]),
        ("2026-04", ["202604", "this-month"]),
    ] {
        for spelling in others.into_iter().chain([usual]) {
            let empty = json!({"period": usual, "version": null, "published_at": null, "total": 0, "page": 1, "size": 20, "items": []});
            assert_has(&weir.get(&path(&format!("rankings/{spelling}"))).await.ok(), empty);
        }
    }
    for period in
        ["2025W53", "2026-W00", "2026-02-30", "2026-13", "202600", "2026-0408", "0000-01", "2026", "２０２６-04"]
    {
        weir.get(&path(&format!("rankings/{period}"))).await.refused(422, "invalid_value", "period");
    }
    for (query, mentions) in [("page=0", "page"), ("size=101", "size"), ("version=1", "live"), ("limit=1", "limit")] {
        weir.get(&path(&format!("rankings/today?{query}"))).await.refused(422, "invalid_value", mentions);
    }
    weir.post(&path("rankings/today/publish"), json!({})).await.refused(422, "invalid_value", "week or a month");
}

#[tokio::test]
async fn pages_carry_current_titles_and_a_tag() {
    let (weir, stack) = shop().await;
    record(&weir, [sale("1", "b", 1), json!({"id": "2", "item": "a", "metric": "view", "count": 6})]).await;
    publish(&weir, "this-week").await;
    assert_eq!(top(&weir, "today").await, "a=0.6 b=0.6");
    for (period, source) in [("today", "live"), ("this-week", "snapshot")] {
        let page = path(&format!("rankings/{period}"));
        let tag = weir.get(&page).await.header("etag").to_owned();
        let again = async || Reply::of(weir.request("GET", &page).header("if-none-match", &tag)).await.unwrap();
        assert_eq!(again().await.status, 304);
        stack.sql(&format!("SELECT weir.put_item('shop', 'a', title => '<{period}>')")).await;
        assert_has(
            &again().await.ok(),
            json!({"source": source, "items": [{"title": format!("<{period}>")}, {"title": null}]}),
        );
        assert_has(&weir.get(&format!("{page}?page=1000000000&size=100")).await.ok(), json!({"total": 2, "items": []}));
    }
    assert_eq!(weir.get(&path("items/a")).await.ok(), json!({"item": "a", "title": "<this-week>", "hidden": false}));
    weir.put(&path("items/a"), json!({"title": "x".repeat(1025)})).await.refused(422, "invalid_value", "title");

    stack.sql("SELECT weir.record_event('shop', '3', 'b', 'sale', 1, '2026-04-07Z')").await;
    let moved = stack.rows("SELECT rank, item, score, previous_rank FROM weir.ranking_page('shop', 'today')").await;
    assert_has(&moved, json!([{"item": "a", "previous_rank": null}, {"rank": 2, "score": 0.6, "previous_rank": 1}]));
}

#[tokio::test]
async fn only_a_public_board_needs_no_key_and_addresses_are_limited() {
    let (weir, stack) = shop().await;
    let (anyone, today) = (weir.with_key(""), path("rankings/today"));
    for hidden in
        [&today, &path("rankings/2025W53"), &path("rankings/today/items/a"), "/v1/boards/nowhere/rankings/today"]
    {
        anyone.get(hidden).await.refused(401, "unauthorized", "Bearer");
    }
    weir.put("/v1/boards/shop", json!({"public": true})).await.ok();
    assert_eq!(anyone.get(&today).await.header("access-control-allow-origin"), "*");
    anyone.get(&today).await.ok();
    anyone.get(&path("rankings/2025W53")).await.refused(422, "invalid_value", "period");
    anyone.get("/v1/boards/shop").await.refused(401, "unauthorized", "Bearer");
    anyone.post(&path("events"), json!([])).await.refused(401, "unauthorized", "Bearer");
    weir.put("/v1/boards/shop", json!({})).await.ok();
    anyone.get(&today).await.refused(401, "unauthorized", "Bearer");

    let strict = stack.serve_with(&[("WEIR_RANKINGS_PER_MINUTE", "1")]).await;
    strict.with_key("").get(&today).await.refused(401, "unauthorized", "Bearer");
    strict.with_key("").get(&today).await.refused(429, "rate_limited", "address");
    strict.get(&today).await.ok();
}

#[tokio::test]
async fn locking_a_board_needs_read_committed_and_leaves_the_callers_lock_timeout_alone() {
    let (_weir, stack) = shop().await;
    let session = stack.connect().await;
    for call in ["put_board('shop', top => 5)", "record_event('shop', 'huge', 'a', 'sale', 1e12)"] {
        let refusal = stack.refusal(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT weir.{call}")).await;
        assert_eq!(refusal.code(), "wrong_isolation");
        session.batch_execute(&format!("BEGIN; SET LOCAL lock_timeout = '7s'; SELECT weir.{call}")).await.unwrap();
        let timeouts = "SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')";
        let row = session.query_one(timeouts, &[]).await.unwrap();
        assert_eq!((row.get(0), row.get(1)), ("7s", "3s"), "{call}");
        session.batch_execute("ROLLBACK").await.unwrap();
    }
}

#[tokio::test]
async fn an_empty_batch_needs_its_board_and_the_earliest_periods_are_empty() {
    let (weir, stack) = shop().await;
    assert_eq!(weir.post(&path("events"), json!([])).await.ok(), json!([]));
    weir.post("/v1/boards/nowhere/events", json!([])).await.refused(404, "unknown_board", "nowhere");
    for period in ["1000-01", "1000-W01", "1000-01-01"] {
        assert_eq!(stack.rows(&format!("SELECT * FROM weir.ranking_page('shop', '{period}')")).await, json!([]));
    }
}

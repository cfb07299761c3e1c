//! Single cases of deciding, set-up and reading, where an exact answer is worth spelling out.

use serde_json::{Value, json};

use super::spend;
use crate::support::{Reply, Stack, assert_has};

#[tokio::test]
async fn a_policy_from_psql_governs_the_next_request_while_the_relay_is_stopped() {
    let stack = Stack::start().await;
    let processes = [stack.serve().await, stack.serve().await];
    stack.sql("SELECT weir.put_family('home', 5), weir.put_line('one', 1000, family => 'home')").await;
    stack.outbox_drained().await;
    spend(&processes[0], "one", "warm", 10).await;
    stack.stop_relay().await;

    let changes = [
        ("put_policy('one', '{\"daily_limit\": 15}')", json!({"individual": 5, "reason": "daily_limit"})),
        ("set_switch('daily_limit', false)", json!({"individual": 50, "reason": null})),
        (
            "patch_policy('one', '{\"apps\": {\"default\": {\"daily_limit\": 70}}}')",
            json!({"individual": 5, "reason": "app_daily_limit"}),
        ),
        (
            "patch_policy('one', '{\"apps\": null, \"blocked_until\": \"2999-01-01T00:00:00Z\"}')",
            json!({"reason": "blocked"}),
        ),
        (
            "patch_policy('one', '{\"blocked_until\": null}'), weir.put_line('one', 1, family => 'home')",
            json!({"shared": 5, "remaining": 0}),
        ),
        ("put_family('home', 12)", json!({"shared": 7, "reason": "no_balance"})),
    ];
    for (n, (change, expected)) in changes.into_iter().enumerate() {
        stack.psql(&["-c", &format!("SELECT weir.{change}")]).await.ok();
        assert_has(&spend(&processes[n % 2], "one", &n.to_string(), 50).await, expected);
    }
    assert!(stack.value::<bool>("SELECT count(*) >= 6 FROM weir.outbox WHERE status = 'pending'").await);
}

#[tokio::test]
async fn a_bad_item_fails_alone_and_names_its_cause() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 100)").await;
    let items = [
        (r#"{"id": "a", "line": "one", "amount": 10}"#, 200, ""),
        (r#"{"id": "b\u0000", "line": "one", "amount": 1}"#, 422, "id must not contain control characters"),
        (r#"{"id": "c", "line": "nobody", "amount": 1}"#, 404, "nobody"),
        (r#"{"id": "d", "line": "one", "amount": 1000000000000001}"#, 422, "amount must be a whole number"),
        (r#"{"id": "a", "line": "one", "amount": 11}"#, 409, "another amount"),
        (r#"{"id": "a", "line": "one", "amount": 10, "app": "default"}"#, 409, "another app"),
        (r#"{"id": "a", "line": "one", "amount": 10}"#, 200, ""),
        (r#"{"id": "e", "line": "one", "amount": 1e999}"#, 422, "amount"),
        (r#"{"id": "e", "line": "one", "amount": 1.5}"#, 422, "amount"),
        (r#"{"id": "e", "line": "one", "amount": "1"}"#, 422, "amount"),
        (r#"{"id": "e", "line": "one", "amuont": 1}"#, 422, "amuont"),
        (r#"{"id": "\ud800", "line": "one", "amount": 1}"#, 422, "id"),
        (r#"{"line": "one", "amount": 1}"#, 422, "`id`"),
        (r#"["e", "one", null, 1, null, null, null]"#, 422, "object"),
        (r#"{"id": "e", "line": "one", "amount": 1, "occurred_at": "2015-05-01T00:00:00Z"}"#, 422, "since"),
        (r#"{"id": "e", "line": "one", "amount": 1, "occurred_at": "2999-01-01T00:00:00Z"}"#, 422, "5 minutes"),
        (r#"{"id": "e", "line": "one", "amount": 1, "occurred_at": "2027-01-01 10:00"}"#, 422, "RFC 3339"),
        (r#"{"id": "e", "line": "one", "amount": 5}"#, 200, ""),
        (
            r#"{"id": "e", "line": "one", "amount": 5, "occurred_at": "2999-01-01T00:00:00Z"}"#,
            409,
            "another occurred_at",
        ),
        (r#"{"id": "e", "line": "one", "amount": 838101752104690.00}"#, 409, "another amount"),
    ];
    let body = format!("[{}]", items.map(|item| item.0).join(","));
    let answers = Reply::of(weir.request("POST", "/v1/usage/batch").body(body)).await.unwrap().ok();
    for ((item, status, cause), answer) in items.iter().zip(answers.as_array().unwrap()) {
        assert_eq!(answer["error"]["status"].as_i64().unwrap_or(200), *status, "{item}: {answer}");
        assert!(answer["error"]["detail"].as_str().unwrap_or_default().contains(cause), "{item}: {answer}");
    }
    assert_has(&answers[6], json!({"replayed": true, "remaining": 90}));
    assert_has(&answers[17], json!({"replayed": false, "remaining": 85}));
    assert_eq!(stack.rows("SELECT id FROM weir.usage ORDER BY seq").await, json!([{"id": "a"}, {"id": "e"}]));
}

#[tokio::test]
async fn pacing_allows_exactly_5000_ms_and_says_when_to_retry() {
    let stack = Stack::start().await;
    stack.set_clock("2026-06-10T12:00:00Z").await;
    let weir = stack.serve().await;
    stack
        .sql("SELECT weir.put_line('slow', 0, qos_rate => 1000), weir.put_line('huge', 0, qos_rate => 199999999999999)")
        .await;
    assert_has(&spend(&weir, "slow", "never", 5001).await, json!({"reason": "speed_limit", "retry_after_ms": null}));
    assert_has(&spend(&weir, "slow", "a", 4999).await, json!({"qos": 4999, "finished_at": "2026-06-10T12:00:04.999Z"}));
    assert_has(&spend(&weir, "slow", "b", 2).await, json!({"outcome": "denied", "retry_after_ms": 1}));
    stack.redis::<()>(&["FLUSHALL"]);
    assert_has(&spend(&weir, "slow", "c", 1).await, json!({"finished_at": "2026-06-10T12:00:05Z"}));

    assert_has(&spend(&weir, "huge", "over", 999_999_999_999_996).await, json!({"reason": "speed_limit"}));
    assert_has(
        &spend(&weir, "huge", "edge", 999_999_999_999_995).await,
        json!({"finished_at": "2026-06-10T12:00:05Z"}),
    );
}

#[tokio::test]
async fn a_counter_never_passes_what_a_double_holds() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', unlimited => true), weir.put_line('two', 0)").await;
    for n in 0..9 {
        assert_has(&spend(&weir, "one", &n.to_string(), 1_000_000_000_000_000).await, json!({"remaining": null}));
        stack.sql(&format!("SELECT weir.refill('{n}', 1e15, line => 'two')")).await;
    }
    spend(&weir, "one", "last", 7_199_254_740_991).await;
    weir.post("/v1/usage", json!({"id": "over", "line": "one", "amount": 1})).await.refused(
        422,
        "counter_overflow",
        "2^53",
    );
    assert_eq!(weir.get("/v1/lines/one").await.ok()["used"]["individual"], (1u64 << 53) - 1);

    stack.sql("SELECT weir.refill('last', 7199254740991, line => 'two')").await;
    assert_eq!(stack.refusal("SELECT weir.refill('over', 1, line => 'two')").await.code(), "counter_overflow");
    assert_eq!(stack.refusal("SELECT weir.put_line('two', 1)").await.code(), "counter_overflow");
    assert_has(&spend(&weir, "two", "a", 2).await, json!({"remaining": (1u64 << 53) - 3}));
}

#[tokio::test]
async fn bad_settings_are_refused_alike_over_http_and_sql() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 5)").await;
    for (settings, status, cause) in [
        (json!({}), 422, "allowance"),
        (json!({"allowance": null}), 422, "allowance"),
        (json!({"allowance": 1, "unlimited": true}), 422, "either"),
        (json!({"allowance": -1}), 422, "allowance"),
        (json!({"allowance": 1, "family": "nowhere"}), 404, "nowhere"),
        (json!({"allowance": 1, "since": "May"}), 422, "since"),
        (json!({"allowance": 1, "since": "\0"}), 422, ""),
        (json!({"allowance": 1, "alert_percents": [100]}), 422, "alert_percents"),
        (json!({"allowance": 1, "qos": 5}), 422, "qos"),
    ] {
        let reply = weir.put("/v1/lines/two", settings).await;
        assert!(reply.status == status && reply.text.contains(cause), "{reply:?}");
    }
    for (policy, cause) in [
        (json!({"daily_limt": 5}), "daily_limt"),
        (json!({"daily_limt": null}), "daily_limt"),
        (json!({"daily_limit": "5"}), "daily_limit"),
        (json!({"shared_limit": 1.5}), "shared_limit"),
        (json!({"blocked_until": "tomorrow"}), "blocked_until"),
        (json!({"blocked_from": "2027-02-30T00:00:00Z"}), "blocked_from"),
        (json!({"blocked_from": "2027-01-02T00:00:00Z", "blocked_until": "2027-01-01T00:00:00Z"}), "after"),
        (json!({"block_windows": {}}), "block_windows"),
        (json!({"block_windows": [null]}), "block_windows[0]"),
        (json!({"block_windows": [{"days": ["monday"], "from": "01:00", "to": "02:00"}]}), "block_windows[0].days"),
        (json!({"block_windows": [{"from": "25:00", "to": "02:00"}]}), "block_windows[0].from"),
        (json!({"apps": []}), "apps"),
        (json!({"apps": {"": {}}}), "apps"),
        (json!({"apps": {"video": {"speed": 1}}}), "speed"),
        (json!({"apps": {"video": {"exempt": 1}}}), "apps.video.exempt"),
    ] {
        weir.put("/v1/lines/one/policy", policy.clone()).await.refused(422, "invalid_value", cause);
        weir.patch("/v1/lines/one/policy", policy.clone()).await.refused(422, "invalid_value", cause);
        assert!(stack.refusal(&format!("SELECT weir.put_policy('one', '{policy}')")).await.detail().contains(cause));
    }
    for call in [
        "put_line('two', NULL)",
        "put_line('two', 1.5)",
        "put_line('', 1)",
        "put_family(E'a\\n', 1)",
        "configure(time_zone => 'CET')",
    ] {
        assert_eq!(stack.refusal(&format!("SELECT weir.{call}")).await.status(), 422, "{call}");
    }
    weir.put("/v1/switches/nothing", json!({"enabled": false})).await.refused(404, "unknown_switch", "daily_limit");
    assert_eq!(stack.rows("SELECT line FROM weir.line_balances").await, json!([{"line": "one"}]));
}

#[tokio::test]
async fn a_policy_is_patched_by_field_and_guarded_by_its_etag() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 5)").await;
    let path = "/v1/lines/one/policy";
    weir.put(path, json!({"daily_limit": 1, "apps": {"a": {"rate": 2}, "b": {"exempt": true}}})).await.ok();
    let read = weir.get(path).await;
    let patch =
        |body: Value| Reply::of(weir.request("PATCH", path).header("if-match", read.header("etag")).json(&body));

    let patched = patch(json!({"apps": {"a": {"daily_limit": 3}, "b": null}})).await.unwrap();
    assert_eq!(patched.json, json!({"daily_limit": 1, "apps": {"a": {"rate": 2, "daily_limit": 3}}}));
    assert_eq!(patched.header("etag"), weir.get(path).await.header("etag"));
    patch(json!({"daily_limit": 9})).await.unwrap().refused(412, "policy_changed", "If-Match");
    assert_eq!(weir.put(path, json!({})).await.ok(), json!({}));
}

#[tokio::test]
async fn a_block_without_a_start_spares_usage_from_before_it_was_set() {
    let stack = Stack::start().await;
    stack.set_clock("2026-06-10T12:00:00Z").await;
    let weir = stack.serve().await;
    stack
        .sql(r#"SELECT weir.put_line('one', 50), weir.put_policy('one', '{"blocked_until": "2026-06-11T00:00:00Z"}')"#)
        .await;
    stack.set_clock("2026-06-10T13:00:00Z").await;
    stack.sql(r#"SELECT weir.patch_policy('one', '{"daily_limit": 40}')"#).await;
    for (time, reason) in [("2026-06-10T11:59:59.999Z", Value::Null), ("2026-06-10T12:00:00Z", "blocked".into())] {
        let usage = json!({"id": time, "line": "one", "amount": 1, "occurred_at": time});
        assert_eq!(weir.post("/v1/usage", usage).await.ok()["reason"], reason);
    }
}

#[tokio::test]
async fn reads_are_exact_before_and_after_folding_and_need_no_redis() {
    let mut stack = Stack::start().await;
    stack.set_clock("2026-05-31T14:59:00Z").await;
    stack.sql("SELECT weir.configure(time_zone => 'Asia/Seoul')").await;
    let weir = stack.serve().await;
    let (name, path) = ("a/b <한> '%", "/v1/lines/a%2Fb%20%3C%ED%95%9C%3E%20'%25");
    weir.put("/v1/families/home", json!({"allowance": 100})).await.ok();
    weir.put(path, json!({"allowance": 10, "family": "home"})).await.ok();
    spend(&weir, name, "may", 15).await;
    stack.set_clock("2026-05-31T15:00:00Z").await;
    weir.put(path, json!({"allowance": 20, "family": "home"})).await.ok();
    for id in ["x", "y", "z"] {
        spend(&weir, name, id, 9).await;
    }
    assert_eq!(stack.refusal("SELECT weir.configure(time_zone => 'UTC')").await.status(), 409);
    stack.redis.kill();

    for _ in 0..2 {
        let june = json!({"line": name, "month": "2026-06", "since": "2026-05", "remaining": 0, "used": {"individual": 20, "shared": 7}});
        assert_has(&weir.get(path).await.ok(), june);
        assert_has(
            &weir.get(&format!("{path}?month=2026-05")).await.ok(),
            json!({"allowance": 10, "used": {"shared": 5}}),
        );
        assert_has(&weir.get("/v1/families/home").await.ok(), json!({"used": 7, "remaining": 93, "lines": [name]}));
        let days = json!([{"day": "2026-05-31", "app": "default", "used": 15}, {"day": "2026-06-01", "shared": 7, "used": 27}]);
        assert_has(&weir.get(&format!("{path}/daily?from=2026-05-01&to=2026-06-30")).await.ok()["items"], days.clone());
        assert_has(&stack.rows("SELECT * FROM weir.daily_usage ORDER BY day").await, days);
        let months = stack.rows("SELECT month, used, remaining FROM weir.family_balances ORDER BY month").await;
        assert_eq!(
            months,
            json!([{"month": "2026-05-01", "used": 5, "remaining": 95}, {"month": "2026-06-01", "used": 7, "remaining": 93}])
        );
        stack.sql("SELECT weir.fold_totals()").await;
    }

    let page = weir.get(&format!("{path}/usage?limit=3")).await.ok();
    assert_has(&page["items"], json!([{"id": "z", "shared": 7, "family": "home"}, {"id": "y"}, {"id": "x"}]));
    let rest = weir.get(&format!("{path}/usage?limit=3&cursor={}", page["next"].as_str().unwrap())).await.ok();
    assert_has(&rest, json!({"items": [{"id": "may", "month": "2026-05"}], "next": null}));
    assert_has(
        &weir.get(&format!("{path}/usage/y")).await.ok(),
        json!({"amount": 9, "outcome": "granted", "settlement": null}),
    );
    weir.get(&format!("{path}/usage/w")).await.refused(404, "unknown_usage", "\"w\"");
    weir.get(&format!("{path}?moth=2026-05")).await.refused(422, "invalid_value", "moth");
}

#[tokio::test]
async fn a_closed_line_refuses_new_usage_and_keeps_its_history() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 50)").await;
    spend(&weir, "one", "a", 20).await;
    assert_has(&weir.delete("/v1/lines/one").await.ok(), json!({"closed": true, "remaining": 30}));
    weir.post("/v1/usage", json!({"id": "b", "line": "one", "amount": 1})).await.refused(409, "line_closed", "one");
    assert_has(&spend(&weir, "one", "a", 20).await, json!({"replayed": true}));
    weir.put("/v1/lines/one", json!({"allowance": 50})).await.ok();
    assert_has(&spend(&weir, "one", "b", 1).await, json!({"remaining": 29}));
}

#[tokio::test]
async fn the_lane_count_changes_under_load_without_an_overspend() {
    let stack = Stack::start().await;
    let processes = [stack.serve().await, stack.serve().await];
    stack.sql("SELECT weir.put_family('f' || n, 100) FROM generate_series(0, 9) n").await;
    stack.sql("SELECT weir.put_line('l' || n, 0, family => 'f' || n % 10) FROM generate_series(0, 39) n").await;
    let traffic = futures_util::future::join_all((0..40).map(async |line| {
        for n in 0..30 {
            spend(&processes[n % 2], &format!("l{line}"), &n.to_string(), 1).await;
        }
    }));
    let changes = async {
        for (step, lanes) in [1, 16, 3, 7].into_iter().enumerate() {
            stack.until(&format!("SELECT count(*) > {step} * 200 FROM weir.ledger")).await;
            stack.sql(&format!("SELECT weir.configure(lanes => {lanes})")).await;
        }
    };
    tokio::join!(traffic, changes);
    assert_eq!(stack.rows("SELECT DISTINCT used FROM weir.family_balances").await, json!([{"used": 100}]));
    stack.assert_consistent().await;
}

#[tokio::test]
async fn a_long_batch_on_one_lane_spends_each_unit_once_whatever_is_loaded_midway() {
    let stack = Stack::start().await;
    stack.set_clock("2026-05-20T12:00:00Z").await;
    let weir = stack.serve().await;
    for family in ["relayed", "unrelayed", "repeated"] {
        if family == "unrelayed" {
            stack.stop_relay().await;
        }
        stack
            .sql(&format!(
                "SELECT weir.put_family('{family}', 1500);
                 SELECT weir.put_line('{family}-' || n, 0, '{family}') FROM generate_series(0, 6) n"
            ))
            .await;
        if family == "relayed" {
            stack.outbox_drained().await;
        }
        // New lines and days keep turning up, and the first line comes back to a day that it has left.
        let usage = |n: usize| {
            let (line, day) = (if n.is_multiple_of(2) { 0 } else { n / 300 }, 10 + n / 450 % 2);
            let id = if family == "repeated" && n == 1998 { 0 } else { n };
            json!({"id": id.to_string(), "line": format!("{family}-{line}"), "amount": 1, "occurred_at": format!("2026-05-{day}T00:00:00Z")})
        };
        let answers = weir.post("/v1/usage/batch", (0..2000).map(usage).collect()).await.ok();
        for (n, answer) in answers.as_array().unwrap().iter().enumerate() {
            let replayed = family == "repeated" && n == 1998;
            assert_has(answer, json!({"shared": u8::from(n < 1500 || replayed), "replayed": replayed}));
        }
    }
    stack.start_relay().await;
    assert_eq!(stack.rows("SELECT DISTINCT used FROM weir.family_balances").await, json!([{"used": 1500}]));
    stack.assert_consistent().await;
}

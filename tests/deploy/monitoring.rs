//! Metrics, alert rules, the Grafana dashboard and logs.

use std::{collections::BTreeSet, fs, process::Command};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{assert_mentions, project_file, restore::fill};
use crate::{
    metering::spend,
    support::{Reply, Stack, assert_has, eventually, stack::Ran},
};

fn promtool(args: &[&str]) -> Command {
    let mut command = Command::new("promtool");
    command.args(args).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"));
    command
}

async fn check_with_promtool(stack: &Stack, metrics: &str) {
    fs::write(stack.path("metrics"), metrics).unwrap();
    Ran::of(promtool(&["check", "metrics"]).stdin(fs::File::open(stack.path("metrics")).unwrap())).await.ok();
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("weir_") && word.len() > 5).collect()
}

#[tokio::test]
async fn every_alert_rule_passes_its_unit_test() {
    Ran::of(&mut promtool(&["check", "config", "--syntax-only", "prometheus.yml"])).await.ok();
    Ran::of(&mut promtool(&["test", "rules", "alerts.test.yml"])).await.ok();
    let (rules, tests, manual) =
        (project_file("deploy/alerts.yml"), project_file("deploy/alerts.test.yml"), project_file("docs/monitoring.md"));
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert_mentions(&tests, &[&format!("alertname=\"{alert}\"")]);
        assert_mentions(&manual, &[&format!("`{alert}`")]);
    }
}

#[tokio::test]
async fn metrics_pass_promtool_and_have_all_that_the_rules_the_dashboard_and_the_manual_name() {
    let stack = Stack::start().await;
    let env = [("WEIR_STREAM_REDIS_URL", &*stack.redis_url()), ("WEIR_WEBHOOK_ALLOW", "127.0.0.1/32")];
    let weir = stack.serve_with(&env).await;
    fill(&stack, &weir).await;
    // It wants no kind that is ever sent, so it is never called.
    weir.put("/v1/webhooks/hook", json!({"url": format!("{}/healthz", weir.url), "kinds": ["never"]})).await.ok();
    stack.sql(r#"SELECT weir.put_room('a "quoted\ room', 1)"#).await;
    stack.add_to_stream("usage", "not JSON");
    stack.sql("INSERT INTO weir.outbox (entity, lane, kind, status) VALUES (0, 'none', 'none', 'dead')").await;
    weir.with_key("").get("/metrics").await.refused(401, "unauthorized", "key");

    let mut metrics = String::new();
    eventually("the dead letter is counted", async || {
        metrics = weir.get("/metrics").await.text;
        metrics.contains("weir_dead_letters 1\n") && metrics.contains("weir_stream_entries_total{")
    })
    .await;
    check_with_promtool(&stack, &metrics).await;
    assert_mentions(
        &metrics,
        &[
            "weir_decisions_total{outcome=\"granted\",reason=\"none\"} 1\n",
            "weir_http_request_duration_seconds_count{route=\"PUT /v1/lines/{line}\"} 1\n",
            "weir_http_responses_total{status=\"500\"} 0\n",
            "weir_outbox_rows{status=\"dead\"} 1\n",
            "weir_redis_up{redis=\"stream\"} 1\n",
            "weir_scrape_queries_failed 0\n",
            r#"weir_room_capacity{room="a \"quoted\\ room"} 1"#,
        ],
    );

    let dashboard: Value = serde_json::from_str(&project_file("deploy/grafana.json")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let rules: Vec<_> =
        targets.enumerate().map(|(n, target)| json!({"record": format!("r{n}"), "expr": target["expr"]})).collect();
    let queries = json!({"groups": [{"name": "panels", "rules": rules}]}).to_string().replace("$__rate_interval", "1m");
    fs::write(stack.path("panels.yml"), &queries).unwrap();
    Ran::of(promtool(&["check", "rules"]).arg(stack.path("panels.yml"))).await.ok();

    let (served, manual) = (metric_names(&metrics), project_file("docs/monitoring.md"));
    let named = [queries, project_file("deploy/alerts.yml"), manual.clone()].join(" ");
    assert_eq!(Vec::from_iter(metric_names(&named).difference(&served)), [&""; 0]);
    let families = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_mentions(&manual, &Vec::from_iter(families));
}

#[tokio::test]
async fn metrics_are_served_while_both_stores_are_down() {
    let mut stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.postgres.stop();
    stack.redis.kill();
    let metrics = weir.get("/metrics").await.text;
    assert_mentions(
        &metrics,
        &["weir_postgres_up 0\n", "weir_redis_up{redis=\"main\"} 0\n", "weir_http_responses_total"],
    );
    check_with_promtool(&stack, &metrics).await;
}

#[tokio::test]
async fn logs_are_json_with_request_ids_and_even_at_trace_hold_no_secret() {
    let mut stack = Stack::start().await;
    let weir = stack.serve_with(&[("RUST_LOG", "trace")]).await;
    let put = async |id: &str| {
        let request = weir.request("PUT", "/v1/lines/private-name").json(&json!({"allowance": 5}));
        Reply::of(request.header("x-request-id", id)).await.unwrap().header("x-request-id").to_owned()
    };
    assert_eq!(put("from-the-router").await, "from-the-router");
    let made = [
        put("has \"quotes\"").await,
        put(&"x".repeat(201)).await,
        weir.get("/nowhere").await.header("x-request-id").into(),
    ];
    assert!(made.iter().all(|id| id.len() == 16) && made[0] != made[1], "{made:?}");
    spend(&weir, "private-name", "a", 1).await;
    weir.get("/v1/lines/private-name?token=private-token").await;
    stack.sql("DROP FUNCTION weir.put_line").await;
    put("breaks").await;
    stack.postgres.stop();
    put("in-an-outage").await;

    let log = weir.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let about = |id: &str| lines.iter().rfind(|line| line["request_id"] == id).unwrap_or_else(|| panic!("{id}: {log}"));
    assert_has(
        about("from-the-router"),
        json!({"level": "INFO", "route": "PUT /v1/lines/{line}", "key": "root", "status": 200}),
    );
    assert_has(about("breaks"), json!({"level": "ERROR", "status": 500}));
    assert_has(about("in-an-outage"), json!({"status": 503}));
    assert_has(lines.iter().find(|line| line["route"] == "POST /v1/usage").unwrap(), json!({"level": "DEBUG"}));
    for secret in ["private-", &stack.secrets.key, &stack.secrets.password] {
        assert!(!log.contains(secret), "{secret} is in:\n{log}");
    }
}

#[tokio::test]
async fn a_process_whose_connections_are_all_busy_does_not_call_postgres_down() {
    let stack = Stack::start().await;
    let weir = stack.serve_with(&[("WEIR_POSTGRES_CONNECTIONS", "5")]).await;
    let blocker = stack.connect().await;
    blocker.batch_execute("BEGIN; LOCK weir.pools").await.unwrap();
    let keep_waiting = join_all((0..8).map(|_| weir.get("/v1/lines/any")));
    let meanwhile = async {
        let waiting =
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'weir' AND wait_event_type = 'Lock'";
        stack.until(&format!("({waiting}) >= 2")).await;
        for ready in join_all((0..20).map(|_| weir.try_send("GET", "/readyz", None))).await {
            assert_eq!(ready.unwrap().ok(), json!({"postgres": "ok", "redis": "ok"}));
        }
        assert_mentions(&weir.get("/metrics").await.text, &["weir_postgres_up 1\n"]);
        drop(blocker);
    };
    tokio::join!(keep_waiting, meanwhile);
}

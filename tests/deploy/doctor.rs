//! `weir doctor` finds each fault, and the fix that it prints works.

use super::{assert_mentions, create_role, run_with, url_of};
use crate::support::Stack;

/// The fix under the first line that starts with `finding`.
fn fix<'a>(report: &'a str, finding: &str) -> &'a str {
    let line = report.lines().skip_while(|line| !line.starts_with(finding)).nth(1);
    line.and_then(|line| line.strip_prefix("      fix: ")).unwrap_or_else(|| panic!("no {finding} in:\n{report}"))
}

#[tokio::test]
async fn following_the_doctor_makes_a_bad_deployment_healthy() {
    let stack = Stack::unmigrated(&["shared_buffers=32MB", "synchronous_commit=off"]);
    create_role(&stack, "app").await;
    stack.redis::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "100mb"]);
    stack.redis::<()>(&[
        "ACL",
        "SETUSER",
        "app",
        "on",
        &format!(">{}", stack.secrets.password),
        "~weir:*",
        "+@all",
        "-@stream",
    ]);
    let (database_url, redis_url) = (url_of(&stack, "app", "postgres"), stack.redis_url().replace("default", "app"));
    let env = [("DATABASE_URL", &*database_url), ("REDIS_URL", &redis_url)];

    assert_mentions(&run_with(&stack, "migrate", &env).await.stderr, &["permission denied", "own the schema"]);
    let sick = run_with(&stack, "doctor", &env).await;
    assert_eq!(sick.code, Some(1));
    stack.sql(fix(&sick.stdout, "FAIL  Durability")).await;
    stack.sql(fix(&sick.stdout, "FAIL  Permissions")).await;
    stack
        .redis::<()>(&Vec::from_iter(["CONFIG"].into_iter().chain(fix(&sick.stdout, "FAIL  Redis memory").split(' '))));
    stack
        .redis::<()>(&Vec::from_iter(fix(&sick.stdout, "FAIL  Redis permissions").replace("<user>", "app").split(' ')));

    assert_eq!(fix(&run_with(&stack, "doctor", &env).await.stdout, "FAIL  Schema"), "weir migrate");
    run_with(&stack, "migrate", &env).await.ok();
    assert_mentions(
        &run_with(&stack, "doctor", &env).await.ok().stdout,
        &["ok    LISTEN", "Failures: 0. Warnings: 0."],
    );

    let weir = stack.serve_with(&env).await;
    weir.put("/v1/lines/phone", serde_json::json!({"allowance": 10})).await.ok();
    stack.add_to_stream("usage", r#"{"id": "a", "line": "phone", "amount": 3}"#);
    stack.until("SELECT used = 3 FROM weir.line_balances").await;
}

#[tokio::test]
async fn the_doctor_reports_lost_notifications_a_foreign_schema_and_dead_stores() {
    let mut stack = Stack::start().await;
    let elsewhere = url_of(&stack, "postgres", "template1");
    let deaf = run_with(&stack, "doctor", &[("WEIR_DIRECT_DATABASE_URL", &elsewhere)]).await.stdout;
    assert_mentions(fix(&deaf, "FAIL  LISTEN"), &["the same database"]);

    create_role(&stack, "stranger").await;
    stack.sql("ALTER ROLE stranger CONNECTION LIMIT 10").await;
    let foreign = run_with(&stack, "doctor", &[("DATABASE_URL", &url_of(&stack, "stranger", "postgres"))]).await.stdout;
    assert_mentions(fix(&foreign, "FAIL  Permissions"), &["connect as postgres"]);
    assert_mentions(fix(&foreign, "FAIL  Connections"), &["WEIR_POSTGRES_CONNECTIONS"]);

    stack.postgres.stop();
    stack.redis.kill();
    let dead = run_with(&stack, "doctor", &[("WEIR_STREAM_REDIS_URL", &stack.redis_url())]).await;
    assert_eq!(dead.code, Some(1));
    assert_mentions(&dead.stdout, &["FAIL  Postgres", "FAIL  Redis", "FAIL  Stream Redis", "Failures: 3."]);
}

#[tokio::test]
async fn the_doctor_refuses_the_settings_that_would_stop_a_process() {
    let stack = Stack::start().await;
    for setting in
        [("WEIR_WEBHOOK_ALLOW", "lan"), ("WEIR_PUBLIC_JOINS_PER_MINUTE", "many"), ("WEIR_RANKINGS_PER_MINUTE", "0")]
    {
        let ran = run_with(&stack, "doctor", &[setting]).await;
        assert_eq!(ran.code, Some(1), "{ran:?}");
        assert_mentions(&ran.stderr, &[setting.0]);
    }
}

#[tokio::test]
async fn the_doctor_notices_what_a_process_cannot_mend() {
    let stack = Stack::start_with(&["shared_buffers=32MB", "max_prepared_transactions=1"]).await;
    stack.sql("ALTER FUNCTION weir.record_usage RENAME TO gone").await;
    assert_eq!(fix(&run_with(&stack, "doctor", &[]).await.stdout, "FAIL  Schema"), "weir migrate");
    stack.run(&["migrate"]).await.ok();

    stack.sql("BEGIN; SELECT weir.lock_metering(); PREPARE TRANSACTION 'left'").await;
    stack.sql("SELECT setval('weir.pools_id_seq', 2147483647), weir.bury_loss('usage', 1)").await;
    stack.until("SELECT prepared < now() - interval '3 s' FROM pg_prepared_xacts").await;
    stack.add_to_stream_as("events", "5-0", "{}");
    stack.redis::<()>(&["ACL", "SETUSER", "default", "-time"]);
    let sick = run_with(&stack, "doctor", &[("WEIR_POSTGRES_CONNECTIONS", "5")]).await.stdout;
    assert_mentions(fix(&sick, "FAIL  Locks"), &["ROLLBACK PREPARED 'left'"]);
    assert_mentions(fix(&sick, "warn  Connections"), &["8 or more"]);
    assert_mentions(&sick, &["FAIL  Sequences: weir.pools_id_seq", "dead letters", "entry 5-0", "may not call TIME"]);
}

#[tokio::test]
async fn fsync_may_be_off_only_on_neon() {
    let stack = Stack::start_with(&["shared_buffers=32MB", "fsync=off"]).await;
    assert_mentions(&run_with(&stack, "doctor", &[]).await.stdout, &["FAIL  Durability"]);
    stack.sql("ALTER DATABASE postgres SET neon.tenant_id = 'a'").await;
    run_with(&stack, "doctor", &[]).await.ok();
}

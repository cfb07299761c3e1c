//! What databases, proxies and clocks that weir doesn't control may do to it.

use serde_json::json;

use super::{assert_mentions, run_with};
use crate::{
    metering::spend,
    support::{Reply, Stack, assert_has},
};

const RESTART_SEQUENCES: &str =
    "SELECT setval(oid, 1, false) FROM pg_class WHERE relnamespace = 'weir'::regnamespace AND relkind = 'S'";

#[tokio::test]
async fn sequences_that_have_restarted_grant_nothing_twice() {
    let mut stack = Stack::start().await;
    let weir = stack.serve().await;
    weir.put("/v1/lines/phone", json!({"allowance": 1000})).await.ok();
    let mut granted = 0;
    for round in 0..3 {
        for n in 0..8 {
            granted += spend(&weir, "phone", &format!("{round}-{n}"), 100).await["individual"].as_i64().unwrap();
        }
        stack.sql("SELECT pg_advisory_xact_lock(hashtext('weir'), hashtext('fold')); SELECT weir.fold_totals()").await;
        stack.sql(RESTART_SEQUENCES).await;
        stack.redis::<()>(&["FLUSHALL"]);
    }
    assert_eq!(granted, 1000);

    // A cutover also means another server, and that is mended before anything is written to it.
    weir.signal(nix::sys::signal::Signal::SIGSTOP);
    stack.postgres.stop();
    stack.postgres.resume().unwrap();
    stack.connect().await.batch_execute(RESTART_SEQUENCES).await.unwrap();
    assert_mentions(&run_with(&stack, "doctor", &[]).await.stdout, &["warn  Sequences", "weir.pools_id_seq"]);
    weir.signal(nix::sys::signal::Signal::SIGCONT);
    weir.put("/v1/lines/tablet", json!({"allowance": 5})).await.ok();
    assert_has(&spend(&weir, "tablet", "a", 9).await, json!({"individual": 5}));
    stack.assert_consistent().await;
}

#[tokio::test]
async fn every_table_can_be_changed_while_it_is_published_and_every_numbered_column_leads_an_index() {
    let stack = Stack::start_with(&["shared_buffers=32MB", "wal_level=logical"]).await;
    stack.sql("CREATE PUBLICATION everything FOR ALL TABLES").await;
    let tables: Vec<String> =
        stack.value("SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = 'weir'").await;
    for table in &tables {
        stack.sql(&format!("DELETE FROM weir.{table} WHERE random() < 0")).await;
    }
    let unindexed = "SELECT c.relname FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE c.relnamespace = 'weir'::regnamespace AND c.relkind = 'r' AND a.attidentity <> ''
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indkey[0] = a.attnum AND indpred IS NULL)";
    assert_eq!(stack.rows(unindexed).await, json!([]));

    let weir = stack.serve().await;
    weir.put("/v1/lines/phone", json!({"allowance": 10, "since": "2020-01"})).await.ok();
    weir.post("/v1/usage", json!({"id": "old", "line": "phone", "amount": 1, "occurred_at": "2020-02-02T00:00:00Z"}))
        .await
        .ok();
    stack.sql("SELECT weir.configure(retention_days => 30)").await;
    stack.until("NOT EXISTS (SELECT FROM weir.usage)").await;
    stack.assert_consistent().await;
}

#[tokio::test]
async fn weir_sets_its_own_isolation_level_and_time_limits_with_or_without_a_pooler() {
    let stack =
        Stack::unmigrated(&["shared_buffers=32MB", "default_transaction_isolation=serializable", "lock_timeout=1"]);
    stack.run(&["migrate"]).await.ok();
    let url = stack.database_url();
    for (name, env) in [("direct", &[][..]), ("pooled", &[("WEIR_DIRECT_DATABASE_URL", &*url)])] {
        let weir = stack.serve_with(env).await;
        weir.put(&format!("/v1/rooms/{name}"), json!({"capacity": 1})).await.ok();
        weir.post(&format!("/v1/rooms/{name}/join"), json!({"member": "m"})).await.ok();
        weir.put(&format!("/v1/boards/{name}"), json!({})).await.ok();
        weir.post(&format!("/v1/boards/{name}/rankings/this-week/publish"), json!({})).await.ok();
        weir.put(&format!("/v1/lines/{name}"), json!({"allowance": 1})).await.ok();
        weir.post("/v1/refills", json!({"id": name, "line": name, "amount": 5})).await.ok();
        assert_has(&weir.post(&format!("/v1/refills/{name}/revert"), json!({})).await.ok(), json!({"reverted": 5}));
        assert_has(&spend(&weir, name, "a", 5).await, json!({"individual": 1}));
    }
}

#[tokio::test]
async fn a_port_in_x_forwarded_for_is_ignored() {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.put_room('shop', 0, public => true)").await;
    let weir = stack.serve_with(&[("WEIR_TRUSTED_PROXIES", "127.0.0.1"), ("WEIR_PUBLIC_JOINS_PER_MINUTE", "1")]).await;
    for (visitor, status) in [
        ("203.0.113.9:51234", 303),
        ("203.0.113.10:51234", 303),
        ("203.0.113.9:40000", 429),
        ("203.0.113.9", 429),
        ("[2001:db8:1::9]:51234", 303),
        ("[2001:db8:2::9]", 303),
        ("2001:db8:2::9", 429),
    ] {
        let join = weir.with_key("").request("POST", "/wait/shop").header("x-forwarded-for", visitor);
        assert_eq!(Reply::of(join).await.unwrap().status, status, "{visitor}");
    }
}

#[tokio::test]
async fn url_parameters_that_psql_takes_are_taken() {
    let stack = Stack::start().await;
    for parameters in [
        "keepalives_count=3&gssencmode=disable&sslsni=1&client_encoding=UTF8&target_session_attrs=primary",
        "ssl=true&sslmode=disable&sslsni=0&fallback_application_name=app&sslcompression=0",
    ] {
        run_with(&stack, "migrate", &[("DATABASE_URL", &format!("{}?{parameters}", stack.database_url()))]).await.ok();
    }
    let unencrypted =
        run_with(&stack, "migrate", &[("DATABASE_URL", &format!("{}?ssl=true", stack.database_url()))]).await;
    assert_mentions(&unencrypted.stderr, &["does not support TLS"]);
}

#[tokio::test]
async fn a_pass_is_not_from_the_future_of_a_site_whose_clock_is_a_little_behind() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    weir.put("/v1/rooms/shop", json!({"capacity": 1})).await.ok();
    stack.set_clock("2027-01-02T10:00:00Z").await;
    let joined = weir.post("/v1/rooms/shop/join", json!({"member": "m"})).await.ok();
    let claims =
        jsonwebtoken::dangerous::insecure_decode::<serde_json::Value>(joined["pass"].as_str().unwrap()).unwrap().claims;
    let now = "2027-01-02T10:00:00Z".parse::<jiff::Timestamp>().unwrap().as_second();
    assert!(claims["iat"].as_i64() <= Some(now - 5) && claims["nbf"].is_null(), "{claims}");
    assert!((now + 30..=now + 60).contains(&claims["exp"].as_i64().unwrap()), "{claims}");
}

//! Releasing, rolling back and stopping.

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{assert_mentions, run_with};
use crate::{
    metering::{STORING, spend},
    support::{
        Stack, eventually,
        proxy::{Fault, Proxy},
    },
};

#[tokio::test]
async fn an_older_release_leaves_a_newer_schema_alone_and_serves_on_it() {
    let stack = Stack::start().await;
    let newer = "INSERT INTO weir.migrations SELECT 9999, 'future', applied_on, '1' FROM weir.migrations LIMIT 1;
        ALTER TABLE weir.pools ADD future text;
        UPDATE weir.installed SET revision = revision + 1, digest = 'future';
        ALTER FUNCTION weir.put_line COST 123";
    stack.sql(newer).await;
    assert_eq!(stack.run(&["migrate"]).await.ok().stdout, "the schema is up to date\n");
    assert_eq!(stack.value::<f32>("SELECT procost FROM pg_proc WHERE proname = 'put_line'").await, 123.0);
    stack.sql("SELECT weir.put_line('phone', 10)").await;
    assert_eq!(spend(&*stack.serve().await, "phone", "a", 7).await["outcome"], "granted");
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let stack = Stack::start().await;
    stack.sql("UPDATE weir.installed SET format = format + 1, revision = revision + 1").await;
    for command in [&["migrate"][..], &["serve"], &["import", "lines", "-"]] {
        let ran = stack.run(command).await;
        assert_eq!(ran.code, Some(1));
        assert_mentions(&ran.stderr, &["has format 3", "run a newer weir"]);
    }
}

#[tokio::test]
async fn functions_that_are_gone_or_have_changed_their_signatures_are_retired() {
    let stack = Stack::start().await;
    let functions = "SELECT oid::regprocedure::text, pg_get_function_result(oid), proconfig FROM pg_proc
        WHERE pronamespace = 'weir'::regnamespace ORDER BY 1";
    let current = stack.rows(functions).await;
    stack
        .sql(
            "CREATE FUNCTION weir.gone() RETURNS integer LANGUAGE sql AS 'SELECT 1';
             CREATE FUNCTION weir.refill(other_arguments point) RETURNS integer LANGUAGE sql AS 'SELECT 1';
             ALTER FUNCTION weir.active_months RENAME TO used_by_views;
             CREATE FUNCTION weir.active_months(integer) RETURNS boolean LANGUAGE sql AS 'SELECT true';
             CREATE VIEW public.mine AS SELECT weir.gone();
             CREATE FUNCTION weir.an_operators_own() RETURNS integer LANGUAGE sql AS 'SELECT 1';
             UPDATE weir.installed SET revision = revision - 1, routines = routines || '{gone,used_by_views}'",
        )
        .await;
    assert_mentions(&stack.run(&["migrate"]).await.stderr, &["can't drop", "gone()"]);
    stack.sql("DROP VIEW public.mine").await;
    stack.run(&["migrate"]).await.ok();
    stack.sql("DROP FUNCTION weir.an_operators_own").await;
    assert_eq!(stack.rows(functions).await, current);
}

#[tokio::test]
async fn a_process_that_cannot_start_says_why_in_json() {
    let stack = Stack::unmigrated(&["shared_buffers=32MB"]);
    let mistyped = stack.redis_url().replace('@', "/@");
    for (env, mention) in [
        (("WEIR_HOST", "127.0.0.1"), "run `weir migrate`"),
        (("REDIS_URL", &*mistyped), "REDIS_URL can't be used"),
        (("WEIR_POSTGRES_CONNECTIONS", "2"), "from 5 to 1000"),
        (("TOKIO_WORKER_THREADS", "0"), "TOKIO_WORKER_THREADS can't be"),
        (("WEIR_TLS_VERIFY", "no"), "WEIR_TLS_VERIFY can't be"),
    ] {
        let ran = run_with(&stack, "serve", &[env]).await;
        let line: serde_json::Value = serde_json::from_str(&ran.stderr).unwrap();
        assert_eq!((ran.code, &line["level"]), (Some(1), &json!("ERROR")));
        assert_mentions(line["message"].as_str().unwrap(), &[mention]);
    }
    // Without its levels there is no log to write to.
    let ran = run_with(&stack, "serve", &[("RUST_LOG", "weir=loud")]).await;
    assert_eq!(ran.code, Some(1));
    assert_mentions(&ran.stderr, &["RUST_LOG can't be"]);
}

#[tokio::test]
async fn sigterm_twice_finishes_the_open_turn_and_exits_with_zero() {
    let stack = Stack::start().await;
    let redis = Proxy::redis(&stack).await;
    let mut weir = stack.serve_with(&[("REDIS_URL", &stack.redis_url_at(redis.port))]).await;
    weir.put("/v1/lines/phone", json!({"allowance": 10})).await.ok();
    spend(&weir, "phone", "a", 1).await;
    stack.outbox_drained().await;
    let _idle = tokio::net::TcpStream::connect(("127.0.0.1", weir.port)).await.unwrap();

    let in_turn = redis.on(1, STORING, Fault::Delay(std::time::Duration::from_millis(300)));
    let usage = json!({"id": "b", "line": "phone", "amount": 2});
    let (reply, ()) = tokio::join!(weir.try_send("POST", "/v1/usage", Some(&usage)), async {
        in_turn.await.unwrap();
        weir.signal(Signal::SIGTERM);
    });
    assert_eq!(reply.unwrap().ok()["outcome"], "granted");
    assert_eq!(weir.terminate().await.code(), Some(0));
    assert_mentions(&weir.log(), &["\"stopping\"", "\"stopped\""]);
    let lane = &stack.rows("SELECT lane, head FROM weir.lanes WHERE resets > 0").await[0];
    let head: String = stack.redis(&["GET", &format!("weir:{{{}}}:head", lane["lane"].as_str().unwrap())]);
    assert_eq!(lane["head"], head);
}

#[tokio::test]
async fn a_process_keeps_to_its_connections_and_listens_on_the_direct_url() {
    let stack = Stack::start().await;
    super::create_role(&stack, "direct").await;
    super::create_role(&stack, "pooled").await;
    stack.sql("GRANT postgres TO direct, pooled").await;
    let [direct, pooled] = ["direct", "pooled"].map(|role| super::url_of(&stack, role, "postgres"));
    let env = [("DATABASE_URL", &*pooled), ("WEIR_DIRECT_DATABASE_URL", &direct), ("WEIR_POSTGRES_CONNECTIONS", "5")];
    let weir = stack.serve_with(&env).await;
    join_all((0..100).map(async |n| {
        weir.put(&format!("/v1/lines/l{n}"), json!({"allowance": 10})).await.ok();
        spend(&weir, &format!("l{n}"), "a", 1).await;
    }))
    .await;
    let open = "SELECT usename, application_name AS name, count(*) FROM pg_stat_activity
        WHERE usename <> 'postgres' GROUP BY 1, 2 ORDER BY 1, 2";
    let expected = json!([
        {"usename": "direct", "name": "weir listener", "count": 1},
        {"usename": "pooled", "name": "weir", "count": 3},
        {"usename": "pooled", "name": "weir watch", "count": 1},
    ]);
    eventually("five connections are open", async || stack.rows(open).await == expected).await;
}

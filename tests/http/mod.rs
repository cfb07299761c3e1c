//! What every route shares: keys, problems and limits.

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Reply, Stack, eventually};

#[tokio::test]
async fn a_key_opens_only_its_scopes_until_it_is_revoked() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 10)").await;
    let create =
        async |args: &[&str]| weir.with_key(stack.run(&[&["key", "create"], args].concat()).await.ok().stdout.trim());
    let (meter, reader) = (create(&["meter", "--scope", "usage"]).await, create(&["--scope", "read,manage"]).await);
    let usage = json!({"id": "a", "line": "one", "amount": 1});

    meter.post("/v1/usage", usage.clone()).await.ok();
    meter.get("/v1/lines/one").await.refused(403, "forbidden", "read");
    meter.put("/v1/lines/one", json!({"unlimited": true})).await.refused(403, "forbidden", "manage");
    reader.get("/v1/lines/one").await.ok();
    reader.post("/v1/usage", usage.clone()).await.refused(403, "forbidden", "usage");
    weir.with_key("").get("/v1/lines/one").await.refused(401, "unauthorized", "Bearer");
    weir.with_key("guess").get("/v1/lines/one").await.refused(401, "unauthorized", "unknown");
    assert_eq!(weir.with_key("").get("/readyz").await.ok(), json!({"postgres": "ok", "redis": "ok"}));

    let listed =
        stack.run(&["key", "list"]).await.ok().stdout + &stack.rows("SELECT * FROM weir.keys").await.to_string();
    assert!(listed.contains("meter") && !listed.contains(&meter.key), "{listed}");
    assert!(stack.run(&["key", "create", "meter", "--scope", "read"]).await.stderr.contains("exists"));
    stack.run(&["key", "revoke", "meter"]).await.ok();
    eventually("the key stops working", async || meter.post("/v1/usage", usage.clone()).await.status == 401).await;
}

#[tokio::test]
async fn a_key_over_its_rate_gets_429() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let limited =
        weir.with_key(stack.run(&["key", "create", "--scope", "read", "--rate", "1"]).await.ok().stdout.trim());
    let mut reply = limited.get("/v1/switches").await;
    assert_eq!(reply.status, 200);
    eventually("the limit is met", async || {
        reply = limited.get("/v1/switches").await;
        reply.status != 200
    })
    .await;
    reply.refused(429, "rate_limited", "key");
    assert_eq!(reply.header("retry-after"), "1");
}

#[tokio::test]
async fn malformed_deep_and_oversized_requests_get_problems() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 10)").await;
    let deep = format!("{}{}", "[".repeat(500_000), "]".repeat(500_000));
    for (route, body, status, code, cause) in [
        ("POST /v1/usage", String::new(), 400, "malformed_json", "JSON"),
        ("POST /v1/usage", "{\"id\": \"a\"} x".into(), 400, "malformed_json", "trailing"),
        ("POST /v1/usage", "[]".into(), 422, "invalid_value", "object"),
        ("POST /v1/usage", format!("{{\"id\": \"{}\"}}", "x".repeat(129)), 422, "invalid_value", "128"),
        ("POST /v1/usage", "{\"id\": \"a\", \"id\": \"b\"}".into(), 422, "invalid_value", "duplicate"),
        ("POST /v1/usage/batch", "{}".into(), 422, "invalid_value", "array"),
        ("POST /v1/usage/batch", "[{}".into(), 400, "malformed_json", "JSON"),
        ("POST /v1/usage/batch", format!("[{}0]", "0,".repeat(5000)), 413, "batch_too_large", "5,000"),
        ("PUT /v1/lines/one/policy", format!("{{\"apps\": {deep}}}"), 422, "invalid_value", "recursion"),
        ("PUT /v1/lines/one/policy", "{\"apps\": {\"a\\u0000\": {}}}".into(), 422, "invalid_value", ""),
        ("GET /v1/lines/a%00b", String::new(), 422, "invalid_value", "control"),
        ("GET /v1/lines/%ff", String::new(), 422, "invalid_value", "UTF-8"),
        ("GET /v1/lines/one/usage?limit=0", String::new(), 422, "invalid_value", "limit"),
        ("GET /v1/lines/one/credits?cursor=x", String::new(), 422, "invalid_value", "cursor"),
        ("GET /v1/lines/one/daily?from=-009999-01-01", String::new(), 422, "invalid_value", ""),
        ("GET /v1/nothing", String::new(), 404, "unknown_route", "route"),
        ("DELETE /v1/usage", String::new(), 405, "wrong_method", "method"),
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        println!("{route}");
        Reply::of(weir.request(method, path).body(body)).await.unwrap().refused(status, code, cause);
    }
    assert_eq!(weir.post("/v1/usage/batch", json!([])).await.ok(), json!([]));
}

#[tokio::test]
async fn a_body_over_4_mib_is_refused_chunked_or_not() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let size = (4 << 20) + 1;
    for (framing, opening) in [
        (format!("Content-Length: {size}"), String::new()),
        ("Transfer-Encoding: chunked".into(), format!("{size:x}\r\n")),
    ] {
        let mut socket = TcpStream::connect(("127.0.0.1", weir.port)).await.unwrap();
        let head = format!(
            "POST /v1/usage HTTP/1.1\r\nHost: weir\r\nAuthorization: Bearer {}\r\n{framing}\r\n\r\n{opening}",
            weir.key
        );
        // A client that sends everything before it reads must get the refusal too.
        socket.write_all(&[head.into_bytes(), vec![b' '; size]].concat()).await.unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
}

#[tokio::test]
async fn silent_and_stalled_clients_are_let_go() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let stalled_body = format!(
        "POST /v1/usage HTTP/1.1\r\nHost: weir\r\nAuthorization: Bearer {}\r\nContent-Length: 9\r\n\r\n{{",
        weir.key
    );
    let reply_to = async |sent: &str| {
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", weir.port)).await.unwrap(), String::new());
        socket.write_all(sent.as_bytes()).await.unwrap();
        let _ = socket.read_to_string(&mut reply).await;
        reply
    };
    let (silent, half_a_head, stalled) =
        tokio::join!(reply_to(""), reply_to("GET /healthz HTTP/1.1\r\nHo"), reply_to(&stalled_body));
    assert_eq!((&*silent, &*half_a_head), ("", ""));
    assert!(stalled.contains("application/problem+json"), "{stalled}");
}

#[tokio::test]
async fn a_full_route_refuses_large_bodies_unparsed_while_other_requests_are_served() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', unlimited => true)").await;
    let blocker = stack.connect().await;
    blocker.batch_execute("BEGIN; SELECT FROM weir.lanes FOR UPDATE").await.unwrap();
    let send = async |body: &str| {
        let padded = format!("{body}{}", " ".repeat(3 << 20));
        Reply::of(weir.request("POST", "/v1/usage/batch").body(padded)).await.unwrap()
    };
    let batch = r#"[{"id": "a", "line": "one", "amount": 1}]"#;
    let mut calls: FuturesUnordered<_> = (0..3).map(|_| send(batch)).collect();
    let refusal = calls.next().await.unwrap();
    refusal.refused(503, "overloaded", "");
    assert_eq!(refusal.header("retry-after"), "1");
    send("not JSON").await.refused(503, "overloaded", "");
    for padding in [0, 60_000] {
        let fitting = weir.request("POST", "/v1/usage/batch").body(format!("[]{:padding$}", ""));
        assert_eq!(Reply::of(fitting).await.unwrap().ok(), json!([]));
    }
    Reply::of(weir.request("PUT", "/v1/lines/two").body(format!("{:60000}", r#"{"allowance": 1}"#)))
        .await
        .unwrap()
        .ok();

    drop(blocker);
    calls.count().await;
    assert_eq!(send(batch).await.ok()[0]["outcome"], "granted");
}

#[tokio::test]
async fn head_is_answered_like_get_and_a_wrong_method_is_told_the_right_ones() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let head = weir.request("HEAD", "/healthz").send().await.unwrap();
    assert_eq!((head.status().as_u16(), head.text().await.unwrap()), (200, String::new()));
    assert_eq!(weir.post("/v1/tickets/x", json!({})).await.header("allow"), "GET, OPTIONS, DELETE");
}

#[tokio::test]
async fn changes_that_wait_on_a_forgotten_transaction_leave_connections_for_everything_else() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('held', 1), weir.put_line('free', 1)").await;
    let forgotten = stack.connect().await;
    forgotten.batch_execute("BEGIN; SELECT weir.put_line('held', 2)").await.unwrap();
    let changes = futures_util::future::join_all((0..12).map(|_| weir.patch("/v1/lines/held/policy", json!({}))));
    let meanwhile = async {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
        stack.until(&format!("({waiting}) >= 3")).await;
        weir.get("/readyz").await.ok();
        weir.post("/v1/usage/batch", json!([{"id": "a", "line": "free", "amount": 1}])).await.ok();
        assert!(stack.value::<i64>(waiting).await < 7);
        drop(forgotten);
    };
    assert!(tokio::join!(changes, meanwhile).0.iter().all(|reply| reply.status == 200));
}

#[tokio::test]
async fn a_wrong_call_of_the_driver_is_an_internal_error_and_not_an_outage() {
    let mut stack = Stack::unmigrated(&["shared_buffers=32MB"]);
    let session = stack.connect().await;
    let row = session.query_one("SELECT 1 AS one", &[]).await.unwrap();
    for mistake in [
        row.try_get::<_, i32>("two").unwrap_err(),
        row.try_get::<_, String>("one").unwrap_err(),
        session.query("SELECT $1::text", &[]).await.unwrap_err(),
        session.query("SELECT $1::text", &[&1]).await.unwrap_err(),
        session.query("SELECT '\0'", &[]).await.unwrap_err(),
        session.query_one("SELECT WHERE false", &[]).await.unwrap_err(),
    ] {
        let error = weir::error::Error::from(mistake);
        assert_eq!(error.code(), "internal", "{error}");
    }
    stack.postgres.stop();
    let lost = session.query("SELECT 1", &[]).await.unwrap_err();
    assert_eq!(weir::error::Error::from(lost).code(), "postgres_unavailable");
}

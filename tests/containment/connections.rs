//! Connections, heads, unread answers and file descriptors each have a budget.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::{Bystander, inbox_of, once};
use crate::support::{Client, Process, Reply, Stack, eventually};

/// Opens connections that each send these bytes, as far as they are let, and then nothing.
async fn crowd(weir: &Process, count: usize, bytes: &[u8]) -> Vec<TcpStream> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    let mut sockets = Vec::new();
    for _ in 0..count {
        let mut socket = TcpStream::connect(("127.0.0.1", weir.port)).await.unwrap();
        let _ = socket.write_all(bytes).await;
        sockets.push(socket);
    }
    sockets
}

async fn reply_on(socket: &mut TcpStream) -> String {
    let mut reply = vec![0; 4096];
    let length = socket.read(&mut reply).await.unwrap_or(0);
    String::from_utf8_lossy(&reply[..length]).into_owned()
}

fn unfinished_head(bytes: usize) -> Vec<u8> {
    format!("GET /healthz HTTP/1.1\r\nHost: weir\r\nX-Padding: {}", "x".repeat(bytes)).into()
}

#[tokio::test]
async fn huge_unfinished_heads_leave_a_process_with_512_mb_serving() {
    let stack = Stack::start().await;
    let mut weir = stack.serve_limited("-d 500000", &[]).await;
    let bystander = Bystander::new(&stack, &weir).await;
    let mut too_large = crowd(&weir, 1500, &unfinished_head(380_000)).await;
    let _within_the_limit = crowd(&weir, 600, &unfinished_head(60_000)).await;
    weir.assert_unharmed();
    bystander.assert_served().await;
    assert!(reply_on(&mut too_large[0]).await.starts_with("HTTP/1.1 431"));
    stack.until("SELECT sweep_postponed = 'polls_refused' FROM weir.room_status").await;
    assert!(!weir.get("/metrics").await.text.contains("weir_http_connections_refused_total 0\n"));
}

#[tokio::test]
async fn a_large_head_is_served_and_its_connection_is_not_kept() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let reply = Reply::of(weir.request("GET", "/v1/switches").header("cookie", "x".repeat(40_000))).await.unwrap();
    assert_eq!((reply.status, reply.header("connection")), (200, "close"));
    assert_eq!(weir.get("/v1/switches").await.header("connection"), "");
}

#[tokio::test]
async fn idle_connections_displace_only_each_other() {
    let stack = Stack::start().await;
    let weir = stack.serve_with(&[("WEIR_MAX_CONNECTIONS", "50")]).await;
    let keyed = format!("GET /v1/switches HTTP/1.1\r\nHost: weir\r\nAuthorization: Bearer {}\r\n\r\n", weir.key);
    let requests = [keyed.as_bytes(), b"GET /healthz HTTP/1.1\r\nHost: weir\r\n\r\n"];
    let mut callers = Vec::new();
    for request in requests {
        callers.extend(crowd(&weir, 1, request).await);
        assert!(reply_on(callers.last_mut().unwrap()).await.starts_with("HTTP/1.1 200"));
    }

    // Past the keyless share, a request is answered and its connection closed.
    let mut keyless = crowd(&weir, 40, requests[1]).await;
    let mut closed = 0;
    for socket in &mut keyless {
        let reply = reply_on(socket).await;
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
        closed += usize::from(reply.contains("connection: close"));
    }
    assert!(closed >= 20, "{closed}");

    let mut idle = crowd(&weir, 200, b"").await;
    let refusal = reply_on(&mut idle[0]).await;
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("too_many_connections"), "{refusal}");
    for (socket, request) in callers.iter_mut().zip(requests) {
        socket.write_all(request).await.unwrap();
        assert!(reply_on(socket).await.starts_with("HTTP/1.1 200"));
    }
    once(&Client::new(&weir.url, &weir.key), "GET", "/v1/switches", None).await;
}

#[tokio::test]
async fn sockets_cannot_take_the_descriptors_that_the_stores_need() {
    let stack = Stack::start().await;
    let weir = stack.serve_limited("-n 256", &[]).await;
    let bystander = Bystander::new(&stack, &weir).await;
    let mut idle = crowd(&weir, 1000, b"").await;

    // Every connection to the stores must now be made again, while the crowd is still there.
    let sessions = "pg_stat_activity WHERE application_name LIKE 'weir%'";
    stack.sql(&format!("SELECT pg_terminate_backend(pid, 10000) FROM {sessions}")).await;
    stack.redis::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    let (usage, mut tries) = (json!({"id": "again", "line": "bystander", "amount": 1}), 0);
    while weir.try_send("POST", "/v1/usage", Some(&usage)).await.unwrap().status != 200 {
        tries += 1;
        assert!(tries < 20, "more tries have failed than there were connections to find broken");
    }
    bystander.assert_served().await;
    assert!(!weir.log().contains("Too many open files"));
    assert!(reply_on(&mut idle[0]).await.starts_with("HTTP/1.1 503"));
}

#[tokio::test]
async fn large_answers_that_nobody_reads_are_bounded_and_spare_other_callers() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let bystander = Bystander::new(&stack, &weir).await;
    let inbox = inbox_of(&stack, &weir, "deaf", 200, 16_000).await;
    let request = format!("GET /v1/inbox?limit=200&token={} HTTP/1.1\r\nHost: weir\r\n\r\n", inbox.key);
    let mut deaf = Vec::new();
    eventually("a large answer is refused", async || {
        assert!(deaf.len() < 40, "{} answers of 3 MB are held", deaf.len());
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut socket = socket.connect(([127, 0, 0, 1], weir.port).into()).await.unwrap();
        // The kernel takes the first answer off weir's hands.
        socket.write_all(request.repeat(2).as_bytes()).await.unwrap();
        let refused = reply_on(&mut socket).await.contains("overloaded");
        deaf.push(socket);
        refused
    })
    .await;
    bystander.assert_served().await;
    inbox.get("/v1/inbox?limit=1").await.ok();
    once(&inbox_of(&stack, &weir, "other", 200, 16_000).await, "GET", "/v1/inbox?limit=200", None).await;
    drop(deaf);
    inbox.get("/v1/inbox?limit=200").await.ok();
}

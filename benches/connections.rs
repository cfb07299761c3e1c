//! 50,000 connections that idle, dribble or send huge heads, put to a process that may map no more than 512 MB.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
    sync::Semaphore,
    task::JoinSet,
    time::timeout,
};

use crate::{bench::Bench, bystanders::Bystanders, overload::CAP};

const CONNECTIONS: u32 = 50_000;

pub async fn run(bench: &Bench) {
    let mut process = bench.serve_limited(CAP, &[]).await;
    let bystanders = Bystanders::new(bench, &process).await;
    let head = |bytes| format!("GET /healthz HTTP/1.1\r\nHost: bench\r\nX-Padding: {}", "x".repeat(bytes));
    let stalled = format!("POST /wait/r HTTP/1.1\r\nHost: bench\r\nContent-Length: 4000\r\n\r\n{}", "x".repeat(3999));
    for (what, opening, dribbles) in [
        ("idle", String::new(), false),
        ("dribbling a head", head(0), true),
        ("dribbling after 8 KB of head", head(8000), true),
        ("60 KB of head", head(60_000), false),
        ("380 KB of head", head(380_000), false),
        ("a body that stalls", stalled, false),
        ("one request, and then idle", head(0) + "\r\n\r\n", false),
    ] {
        bystanders.during(bench, what, crowd(process.port, opening.into(), dribbles)).await;
        process.assert_unharmed();
    }
    bench.memory(&process);
}

/// Opens the connections as fast as this process's limit on open files lets it. Each stays until weir closes it, or for 15 s.
async fn crowd(port: u16, opening: Arc<str>, dribbles: bool) -> String {
    let (files, _) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    let files = (files as usize - 2000).min(CONNECTIONS as usize);
    let (room, mut clients, mut most) = (Arc::new(Semaphore::new(files)), JoinSet::new(), 0);
    for n in 0..CONNECTIONS {
        let (place, socket) = (room.clone().acquire_owned().await, TcpSocket::new_v4().unwrap());
        // One address has too few ports.
        socket.bind(([127, 0, 1, 1 + (n % 200) as u8], 0).into()).unwrap();
        let (mut socket, opening) = (socket.connect(([127, 0, 0, 1], port).into()).await.unwrap(), opening.clone());
        most = most.max(files - room.available_permits());
        clients.spawn(timeout(Duration::from_secs(15), async move {
            let (_place, mut reply) = (place, [0; 512]);
            socket.write_all(opening.as_bytes()).await?;
            loop {
                match timeout(Duration::from_secs(1), socket.read(&mut reply)).await {
                    Ok(Ok(0) | Err(_)) => return std::io::Result::Ok(()),
                    Err(_) if dribbles => socket.write_all(b"x").await?,
                    _ => {}
                }
            }
        }));
    }
    clients.join_all().await;
    format!("{CONNECTIONS} opened, up to {most} at once")
}

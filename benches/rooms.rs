//! Joins, polls, the gate and the hosted page over HTTP, and what a queue and its sweep cost Redis.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::{
    bench::{Bench, percentiles, timed},
    support::Process,
};

const CONNECTIONS: u32 = 256;
const WAITING: usize = 100_000;
const ADMITTED: usize = 10_000;
const SWEPT: usize = 400_000;

pub async fn run(bench: &Bench) {
    let process = bench.serve().await;
    joins(bench, &process).await;
    polls(bench, &process).await;
    admitted(bench, &process).await;
    sweep(bench, &process).await;
    bench.memory(&process);
    assert_eq!(bench.rows("SELECT * FROM weir.reconcile_rooms()").await, json!([]));
}

/// Joins members over HTTP, and returns the name of a file of their tickets.
async fn tickets(bench: &Bench, process: &Process, room: &str, count: usize) -> String {
    let path = &format!("/v1/rooms/{room}/join");
    let join = async |n| {
        process.post(path, json!({"member": format!("m{n}")})).await.ok()["ticket"].as_str().unwrap().to_owned()
    };
    let tickets: Vec<_> = stream::iter(0..count).map(join).buffer_unordered(CONNECTIONS as usize).collect().await;
    std::fs::write(bench.path(room), tickets.join("\n")).unwrap();
    bench.path(room).display().to_string()
}

async fn enrolled(bench: &Bench) {
    bench
        .until("SELECT bool_and(enrolled_through = last_serial) FROM weir.rooms JOIN weir.room_watches ON room = id")
        .await;
}

async fn joins(bench: &Bench, process: &Process) {
    let settings = json!({"capacity": 100, "max_waiting": 10_000_000, "absent_seconds": 3600, "claim_seconds": 3600});
    process.put("/v1/rooms/joins", settings).await.ok();
    let load = bench.wrk(process, "join", CONNECTIONS, &["joins"]).await;
    enrolled(bench).await;
    // wrk drops the calls that are in flight when it stops.
    let (rows, answers) =
        (bench.value::<i64>("SELECT count(*) FROM weir.tickets").await as u64, load.answers - load.errors);
    assert!((answers..=load.answers + u64::from(CONNECTIONS)).contains(&rows), "{answers} answers, but {rows} tickets");
    bench.rate("durable joins", load.per_second(), &format!("{}; {answers} answers, {rows} tickets", load.latency()));
}

async fn polls(bench: &Bench, process: &Process) {
    let settings = json!({"capacity": 1_000_000, "state": "paused", "absent_seconds": 3600, "claim_seconds": 3600, "public": true});
    process.put("/v1/rooms/polls", settings).await.ok();
    let file = tickets(bench, process, "polls", WAITING).await;
    enrolled(bench).await;
    let id: i32 = bench.value("SELECT weir.room_id('polls')").await;
    let bytes: usize =
        bench.redis(&["MEMORY", "USAGE", &format!("weir:{{rooms:{}}}:heartbeats:{id}", id % 8), "SAMPLES", "0"]);
    bench.figure("Redis bytes a waiter", bytes / WAITING);

    let measure = async |what: &str, request: &[&str]| {
        let load = bench.wrk(process, "ticket", CONNECTIONS, &[&[&*file], request].concat()).await;
        bench.rate(what, load.per_second(), &load.latency());
    };
    measure("hosted page, 100,000 waiting", &["/wait/polls", "Cookie: weir_polls=%s"]).await;
    process.patch("/v1/rooms/polls", json!({"state": "open", "admit_per_second": 100})).await.ok();
    measure("polls, 100,000 waiting, 100 admitted a second", &["/v1/tickets/%s"]).await;
    assert!(
        bench.value::<bool>("SELECT sweep_postponed IS NULL FROM weir.room_status WHERE room = 'polls'").await,
        "heartbeats were lost"
    );
    bench.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    measure("the same with Redis full", &["/v1/tickets/%s"]).await;
    bench.redis::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    process.patch("/v1/rooms/polls", json!({"state": "paused"})).await.ok();
}

async fn admitted(bench: &Bench, process: &Process) {
    process.put("/v1/rooms/gate", json!({"capacity": ADMITTED})).await.ok();
    let file = tickets(bench, process, "gate", ADMITTED).await;
    let load = bench.wrk(process, "ticket", CONNECTIONS, &[&file, "/v1/rooms/gate/gate", "Cookie: weir_gate=%s"]).await;
    bench.rate("the gate, 10,000 admitted", load.per_second(), &load.latency());
    let load = bench.wrk(process, "ticket", CONNECTIONS, &[&file, "/v1/tickets/%s"]).await;
    bench.rate("polls that sign a pass", load.per_second(), &load.latency());

    process.put("/v1/rooms/refill", json!({"capacity": 1})).await.ok();
    let join = async |n| {
        let joined = process.post("/v1/rooms/refill/join", json!({"member": format!("m{n}")})).await.ok();
        format!("/v1/tickets/{}", joined["ticket"].as_str().unwrap())
    };
    let (mut inside, mut times) = (join(0).await, Vec::new());
    for n in 1..=200 {
        let (next, started) = (join(n).await, Instant::now());
        process.delete(&inside).await.ok();
        assert_eq!(process.get(&next).await.ok()["state"], "admitted");
        times.push(started.elapsed());
        inside = next;
    }
    bench.figure("from a release to the next visitor's pass", percentiles(times));
}

async fn sweep(bench: &Bench, process: &Process) {
    process
        .put("/v1/rooms/sweep", json!({"capacity": 0, "absent_seconds": 3600, "opens_at": "2099-01-01T00:00:00Z"}))
        .await
        .ok();
    for first in (0..SWEPT).step_by(10_000) {
        let members = format!("ARRAY(SELECT 'm' || n FROM generate_series({first}, {first} + 9999) n)");
        bench.sql(&format!("SELECT count(*) FROM weir.join_room('sweep', {members})")).await;
    }
    enrolled(bench).await;
    process.patch("/v1/rooms/sweep", json!({"opens_at": null})).await.ok();
    let ((), seconds) = timed(bench.until("SELECT undrawn = 0 FROM weir.rooms WHERE name = 'sweep'")).await;
    bench.figure("shuffling 400,000", format!("{seconds:.1} s"));

    bench.redis::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "200", "slowlog-max-len", "100000"]);
    bench.redis::<()>(&["SLOWLOG", "RESET"]);
    process.patch("/v1/rooms/sweep", json!({"absent_seconds": 4})).await.ok();
    bench.until("SELECT swept > 0 FROM weir.room_status WHERE room = 'sweep'").await;
    let ((), seconds) = timed(bench.until("SELECT waiting = 0 FROM weir.room_status WHERE room = 'sweep'")).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    let recorded: i64 =
        bench.value("SELECT count(*) FROM weir.tickets WHERE room = 'sweep' AND reason = 'absent'").await;
    assert_eq!(recorded, SWEPT as i64);
    let slow: Vec<Vec<redis::Value>> = bench.redis(&["SLOWLOG", "GET", "-1"]);
    let longest = slow.iter().map(|entry| redis::from_redis_value_ref::<u64>(&entry[2]).unwrap()).max().unwrap_or(200);
    bench.figure("sweeping 400,000", format!("{seconds:.1} s"));
    bench.figure("longest Redis script or command meanwhile", format!("{:.1} ms", longest as f64 / 1e3));
}

//! Background work among 100,000 occupied rooms and 100,000 boards: what it costs, and whether it is on time.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use crate::{
    bench::{Bench, timed},
    support::Process,
};

const COUNT: u32 = 100_000;
const RATE: u32 = 50;

pub async fn run(bench: &Bench) {
    fill(bench).await;
    let process = bench.serve().await;
    let stale = "EXISTS (SELECT FROM weir.period_changes WHERE stale_since IS NOT NULL) OR EXISTS (SELECT FROM weir.unfolded_events)";
    let ((), seconds) = timed(until_not(bench, stale)).await;
    let published: i64 = bench.value("SELECT count(*) FROM weir.snapshots").await;
    bench.figure("folding and publishing every board's event", format!("{published} periods in {seconds:.0} s"));
    bench.sql("VACUUM ANALYZE").await;
    bench.sql("CHECKPOINT").await;

    idle(bench, &process).await;
    let (swept, paced, published) = tokio::join!(
        silent_waiter(bench, &process),
        paced_room(bench, &process, "paced", 30),
        changed_period(bench, &process)
    );
    bench.figure("a waiter who may be silent for 10 s is swept after", format!("{swept:.1} s"));
    bench.figure(&format!("a room paced at {RATE} a second admits"), format!("{paced:.1} a second"));
    bench.figure("a changed week is published after", format!("{published:.0} s"));
    pages(bench, &process).await;

    // Every room's waiter is overdue at once.
    bench.sql("UPDATE weir.rooms SET absent_seconds = 60 WHERE name LIKE 'room%'").await;
    bench.sql("UPDATE weir.room_watches SET look_at = now()").await;
    let sweeping = timed(until_not(bench, "EXISTS (SELECT FROM weir.rooms WHERE queued AND absent_seconds = 60)"));
    let (((), seconds), paced) = tokio::join!(sweeping, paced_room(bench, &process, "paced again", 20));
    bench.figure(
        "sweeping a waiter from every room",
        format!("{seconds:.0} s, while the paced room admits {paced:.1} a second"),
    );
    bench.memory(&process);
    assert_eq!(bench.rows("SELECT * FROM weir.reconcile()").await, json!([]));
}

/// Each room has a visitor inside and one waiting, and each board an event.
async fn fill(bench: &Bench) {
    for first in (1..=COUNT).step_by(1000) {
        let each = format!("generate_series({first}, {first} + 999) n");
        bench
            .sql(&format!(
                "SELECT weir.put_room('room' || n, 1, session_seconds => 86400, claim_seconds => 86400, absent_seconds => 86400),
                     weir.put_board('board' || n) FROM {each};
                 SELECT count(*) FROM {each}, weir.join_room('room' || n, '{{inside,waiting}}');
                 SELECT weir.record_event('board' || n, 'first', 'mug', 'view') FROM {each}"
            ))
            .await;
    }
}

async fn until_not(bench: &Bench, condition: &str) {
    while bench.value(&format!("SELECT {condition}")).await {
        sleep(Duration::from_secs(1)).await;
    }
}

/// Prometheus scrapes meanwhile, as it would.
async fn idle(bench: &Bench, process: &Process) {
    let (before, started, mut scrape) = (postgres_seconds(bench), Instant::now(), (0, 0.0));
    for _ in 0..3 {
        let (reply, seconds) = timed(process.get("/metrics")).await;
        scrape = (reply.text.len(), seconds);
        sleep(Duration::from_secs(15)).await;
    }
    let share = (postgres_seconds(bench) - before) / started.elapsed().as_secs_f64();
    bench.figure("idle Postgres uses", format!("{:.1}% of a core", share * 100.0));
    bench.figure("a scrape", format!("{} KB in {:.0} ms", scrape.0 / 1000, scrape.1 * 1e3));
}

/// The processor time of the server and of all its children, live or ended, on Linux.
fn postgres_seconds(bench: &Bench) -> f64 {
    let pid_file = std::fs::read_to_string(bench.path("postgres/data/postmaster.pid")).unwrap();
    let server = pid_file.lines().next().unwrap();
    let ticks = |entry: std::fs::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (parent, times) = (fields[1], &fields[11..15]);
        (entry.file_name() == server || parent == server)
            .then(|| times.iter().map(|time| time.parse::<f64>().unwrap()).sum::<f64>())
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(ticks).sum::<f64>() / 100.0
}

async fn silent_waiter(bench: &Bench, process: &Process) -> f64 {
    process.put("/v1/rooms/quiet", json!({"capacity": 0, "absent_seconds": 10})).await.ok();
    process.post("/v1/rooms/quiet/join", json!({"member": "silent"})).await.ok();
    bench.until("SELECT swept = 1 FROM weir.room_status WHERE room = 'quiet'").await;
    bench.value("SELECT extract(epoch FROM ended_at - joined_at)::float8 FROM weir.tickets WHERE room = 'quiet'").await
}

async fn paced_room(bench: &Bench, process: &Process, room: &str, seconds: u64) -> f64 {
    let settings =
        json!({"capacity": 100_000, "admit_per_second": RATE, "absent_seconds": 3600, "claim_seconds": 3600});
    process.put(&format!("/v1/rooms/{room}"), settings).await.ok();
    bench
        .sql(&format!("SELECT count(*) FROM weir.join_room('{room}', ARRAY(SELECT 'm' || generate_series(1, 5000)))"))
        .await;
    let active =
        async || bench.value::<i32>(&format!("SELECT active FROM weir.room_status WHERE room = '{room}'")).await;
    sleep(Duration::from_secs(1)).await;
    let before = active().await;
    let ((), seconds) = timed(sleep(Duration::from_secs(seconds))).await;
    f64::from(active().await - before) / seconds
}

async fn changed_period(bench: &Bench, process: &Process) -> f64 {
    process.post("/v1/boards/board77777/events", json!([{"id": "second", "item": "cup", "metric": "sale"}])).await.ok();
    let unpublished =
        "NOT EXISTS (SELECT FROM weir.ranking_versions WHERE board = 'board77777' AND kind = 'week' AND version = 2)";
    timed(until_not(bench, unpublished)).await.1
}

async fn pages(bench: &Bench, process: &Process) {
    let operator = crate::operator::Operator::sign_in(process).await;
    for path in ["/admin", "/admin/rooms", "/admin/rankings", "/admin/rankings/board77777", "/admin/outbox"] {
        bench.figure(path, format!("{:.0} ms", timed(operator.page(path)).await.1 * 1e3));
    }
}

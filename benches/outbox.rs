//! The relay and the usage stream.

use std::time::Instant;

use serde_json::json;
use weir::value::random_hex;

use crate::{
    bench::{Bench, percentiles, timed},
    metering::{LINES, warm_process},
    support::Process,
};

const BACKLOG_LINES: u32 = 200_000;
const STREAM_ENTRIES: u32 = 500_000;

/// Returns entries a second, from the start of a process until a backlog is gone.
pub async fn drain_stream(bench: &Bench, process: &mut Process, what: &str) -> f64 {
    process.kill();
    let count = "SELECT count(*) FROM weir.ledger";
    let before: i64 = bench.value(count).await;
    fill_stream(bench);
    let drained = async {
        process.restart().await;
        let mut redis = bench.redis_connection();
        while redis::cmd("XLEN").arg("weir:stream:usage").query::<u32>(&mut redis).unwrap() > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let ((), seconds) = timed(drained).await;
    assert_eq!(bench.value::<i64>(count).await - before, i64::from(STREAM_ENTRIES));
    bench.rate(what, f64::from(STREAM_ENTRIES) / seconds, "a backlog of 500,000 entries");
    f64::from(STREAM_ENTRIES) / seconds
}

pub async fn run(bench: &Bench) {
    let mut process = warm_process(bench).await;
    commit_to_redis(bench).await;
    drain_stream(bench, &mut process, "stream intake").await;
    bench.memory(&process);

    // One row for each of many lines, all in Redis, so that no two rows share any work.
    let range = format!("generate_series(1, {BACKLOG_LINES}) n");
    bench.sql(&format!("SELECT count(weir.put_line('more-' || n, 1000)) FROM {range}")).await;
    bench.outbox_drained().await;
    for first in (1..=BACKLOG_LINES).step_by(5000) {
        let usage = |n| json!({"id": "warm", "line": format!("more-{n}"), "amount": 1});
        process.post("/v1/usage/batch", (first..first + 5000).map(usage).collect()).await.ok();
    }
    bench.sql("SELECT weir.fold_totals()").await;
    process.kill();
    bench.sql(&format!("SELECT count(weir.put_line('more-' || n, 2000)) FROM {range}")).await;
    let drained = async {
        process.restart().await;
        bench.until("NOT EXISTS (SELECT FROM weir.lanes_to_relay())").await;
    };
    let ((), seconds) = timed(drained).await;
    bench.rate("outbox drain", f64::from(BACKLOG_LINES) / seconds, "a backlog of 200,000 rows, one for each line");
}

fn fill_stream(bench: &Bench) {
    let mut redis = bench.redis_connection();
    for _ in 0..STREAM_ENTRIES / 5000 {
        let mut adds = redis::pipe();
        for _ in 0..5000 {
            let (line, app) = (rand::random_range(0..LINES), rand::random_range(1..=5));
            let usage = json!({"id": random_hex::<18>(), "line": format!("line-{line}"), "app": format!("app{app}"), "amount": 5000});
            adds.cmd("XADD").arg(("weir:stream:usage", "*", "payload", usage.to_string())).ignore();
        }
        adds.exec(&mut redis).unwrap();
    }
}

/// From the return of a COMMIT until Redis says that it has written the line's entry.
async fn commit_to_redis(bench: &Bench) {
    bench.redis::<()>(&["CONFIG", "SET", "notify-keyspace-events", "Eh"]);
    let mut subscriber = bench.redis_connection();
    let mut events = subscriber.as_pubsub();
    events.subscribe("__keyevent@0__:hset").unwrap();
    let client = bench.connect().await;
    let change = client
        .prepare("SELECT weir.patch_policy('line-1', jsonb_build_object('shared_limit', $1::integer))")
        .await
        .unwrap();

    let mut times = Vec::new();
    for limit in 0..1000 {
        client.execute(&change, &[&limit]).await.unwrap();
        let committed = Instant::now();
        // The script sets the head, and then the terms.
        (0..2).for_each(|_| drop(events.get_message().unwrap()));
        times.push(committed.elapsed());
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    bench.redis::<()>(&["CONFIG", "SET", "notify-keyspace-events", ""]);
    bench.figure("commit to Redis", percentiles(times));
}

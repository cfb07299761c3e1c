//! Metering's other interfaces: imports, reads, and changes through SQL.

use std::{fmt::Write, time::Instant};

use serde_json::json;
use weir::value::random_hex;

use crate::{
    bench::{Bench, percentiles, timed},
    metering::{LINES, SINGLE, warm_process},
    support::Process,
};

const IMPORTED_ROWS: u32 = 1_000_000;

/// Returns the median time of a decision, in seconds.
pub async fn lone_caller(bench: &Bench, process: &Process, what: &str) -> f64 {
    let mut times = Vec::new();
    for n in 0..4000 {
        let started = Instant::now();
        process.post("/v1/usage", json!({"id": n.to_string(), "line": format!("line-{n}"), "amount": 1})).await.ok();
        times.push(started.elapsed());
    }
    times.sort();
    let median = times[times.len() / 2];
    bench.figure(what, percentiles(times));
    median.as_secs_f64()
}

/// Returns rows a second.
pub async fn import(bench: &Bench, what: &str) -> f64 {
    let mut file = String::from("id,line,app,amount\n");
    for _ in 0..IMPORTED_ROWS {
        let (line, app, amount) =
            (rand::random_range(0..LINES), rand::random_range(1..=5), rand::random_range(1..=100_000));
        writeln!(file, "{},line-{line},app{app},{amount}", random_hex::<18>()).unwrap();
    }
    std::fs::write(bench.path("usage.csv"), file).unwrap();
    let (ran, seconds) = timed(bench.run(&["import", "usage", "usage.csv", "--json"])).await;
    assert_eq!(ran.ok().json()["granted"], IMPORTED_ROWS);
    bench.rate(what, f64::from(IMPORTED_ROWS) / seconds, "1 million rows");
    f64::from(IMPORTED_ROWS) / seconds
}

pub async fn run(bench: &Bench) {
    let process = warm_process(bench).await;
    lone_caller(bench, &process, "one caller alone").await;
    import(bench, "weir import usage").await;

    bench.fold().await;
    let checks = bench.wrk(&process, "usage", SINGLE.connections, &["check", &LINES.to_string()]).await;
    bench.rate("checks", checks.per_second(), &checks.latency());
    let last = (LINES - 1).to_string();
    let reads = bench.wrk(&process, "get", SINGLE.connections, &["/v1/lines/line-%d", "0", &last]).await;
    bench.rate("GET /v1/lines/{line}, 256 connections", reads.per_second(), &reads.latency());
    for path in ["/v1/lines/line-%d", "/v1/lines/line-%d/daily", "/v1/lines/line-%d/usage?limit=20"] {
        let load = bench.wrk(&process, "get", 16, &[path, "0", &last]).await;
        bench.rate(&format!("GET {}", path.replace("line-%d", "{line}")), load.per_second(), &load.latency());
    }
    bench.rate(
        "weir.refill, one a commit",
        bench.pgbench("refill.pgbench", 8).await,
        "pgbench, with the relay running",
    );
}

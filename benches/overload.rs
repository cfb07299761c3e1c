//! Five times the decisions that weir can serve, put to a process that may map no more than 512 MB.

use crate::{
    bench::Bench,
    metering::{BATCH, LINES, Shape, counted_load, create_lines, decide, warm},
    support::Process,
};

/// The limit on data counts every private, writable mapping, resident or not. An allocation past it ends the process.
pub const CAP: &str = "-d 500000";

pub async fn run(bench: &Bench) {
    create_lines(bench, LINES).await;
    let (process, lines) = (bench.serve_limited(CAP, &[]).await, LINES.to_string());
    bench.outbox_drained().await;
    warm(&process, LINES, "warm").await;
    for shape in [BATCH, Shape { connections: 40, requests_a_call: 100 }] {
        overload(bench, &process, shape, &lines).await;
    }
    bench.memory(&process);
}

async fn overload(bench: &Bench, process: &Process, shape: Shape, lines: &str) {
    let peak = decide(bench, process, &format!("batches of {}", shape.requests_a_call), shape, &[lines]).await;
    let refused_before = count_of_503(process).await;

    // Each connection pauses for a second on average, so there are as many as the calls a second to offer, and some
    // more for those that are being served.
    let calls = peak / f64::from(shape.requests_a_call);
    let crowd = Shape { connections: (calls * 7.0) as u32, ..shape };
    bench.fold().await;
    let (served, load, note) = counted_load(bench, process, crowd, &[lines, "1000"]).await;
    // The crowd's last calls are still being worked on, so the ledger can't be counted against this run.
    let next = bench.wrk(process, "usage", shape.connections, &[&shape.requests_a_call.to_string(), lines]).await;
    let after = next.per_second() * f64::from(shape.requests_a_call);

    let offered = load.answers as f64 / load.seconds / calls;
    bench.rate(&format!("  offered {offered:.1} times that: {:.0}% served", served / peak * 100.0), served, &note);
    bench.rate(&format!("  straight after: {:.0}%", after / peak * 100.0), after, &next.latency());
    let refusals = count_of_503(process).await - refused_before;
    assert!(refusals >= load.errors, "{} calls failed, but only {refusals} got a 503", load.errors);
}

async fn count_of_503(process: &Process) -> u64 {
    let metrics = process.request("GET", "/metrics").send().await.unwrap().text().await.unwrap();
    let count = metrics.lines().find_map(|line| line.strip_prefix("weir_http_responses_total{status=\"503\"} "));
    count.expect("weir counts its answers").parse().unwrap()
}

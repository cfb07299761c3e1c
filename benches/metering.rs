//! Decisions and settlements over HTTP.

use crate::{
    bench::{Bench, Load},
    reference,
    support::Process,
};

pub const LINES: u32 = 10_000;
pub const SINGLE: Shape = Shape { connections: 256, requests_a_call: 1 };
pub const BATCH: Shape = Shape { connections: 8, requests_a_call: 500 };

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: u32,
    pub requests_a_call: u32,
}

/// Lines in families of four, each with a daily limit. Every fourth has only its family's pool.
pub async fn create_lines(bench: &Bench, lines: u32) {
    bench
        .sql(&format!(
            "SELECT count(weir.put_family('family-' || n, 1e15)) FROM generate_series(0, {lines} / 4 - 1) n;
             SELECT count(weir.put_line('line-' || n, CASE WHEN n % 4 = 0 THEN 0 ELSE 1e15 END, family => 'family-' || n / 4)),
                 count(weir.put_policy('line-' || n, '{{\"daily_limit\": 100000000000000}}'))
             FROM generate_series(0, {lines} - 1) n"
        ))
        .await;
}

/// A process that has the standard lines in Redis.
pub async fn warm_process(bench: &Bench) -> Process {
    create_lines(bench, LINES).await;
    let process = bench.serve().await;
    bench.outbox_drained().await;
    warm(&process, LINES, "warm").await;
    process
}

/// Uses each of the first lines once, under this id.
pub async fn warm(process: &Process, lines: u32, id: &str) {
    for first in (0..lines).step_by(5000) {
        let usage = |n| serde_json::json!({"id": id, "line": format!("line-{n}"), "amount": 1});
        process.post("/v1/usage/batch", (first..first + 5000).map(usage).collect()).await.ok();
    }
}

/// Measures decisions a second, starting with no tail to fold and no checkpoint due from the run before.
pub async fn decide(bench: &Bench, process: &Process, what: &str, shape: Shape, lines: &[&str]) -> f64 {
    bench.fold().await;
    let (rate, _, note) = counted_load(bench, process, shape, lines).await;
    bench.rate(what, rate, &note);
    rate
}

/// Returns decisions a second, and checks that the ledger has a row for every answer. wrk drops the calls that are in
/// flight when it stops, so the ledger may have up to that many more.
pub async fn counted_load(bench: &Bench, process: &Process, shape: Shape, lines: &[&str]) -> (f64, Load, String) {
    let last_seq: i64 = bench.value("SELECT last_value + 8191 FROM weir.ledger_seq").await;
    let size = shape.requests_a_call.to_string();
    let load = bench.wrk(process, "usage", shape.connections, &[&[&*size], lines].concat()).await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;

    let rows = bench.value::<i64>(&format!("SELECT count(*) FROM weir.ledger WHERE seq > {last_seq}")).await as u64;
    let per_call = u64::from(shape.requests_a_call);
    let (answers, unanswered) =
        ((load.answers - load.errors) * per_call, (u64::from(shape.connections) + load.errors) * per_call);
    assert!((answers..=answers + unanswered).contains(&rows), "{answers} answers, but {rows} ledger rows");

    let note = format!("{}; {answers} answers, {rows} ledger rows", load.latency());
    (load.per_second() * per_call as f64, load, note)
}

pub async fn standard(bench: &Bench) {
    let (process, lines) = (warm_process(bench).await, LINES.to_string());
    let single = decide(bench, &process, "single decisions", SINGLE, &[&lines]).await;
    bench.fold().await;
    bench.figure("  single decisions", format_args!("{:.2} R", single / reference::measure(bench).await));

    for (what, kind) in [("decide-then-settle pairs", "plain"), ("hold-then-settle pairs", "hold")] {
        let count = "SELECT count(*) FROM weir.ledger WHERE settled IS NOT NULL";
        let before: i64 = bench.value(count).await;
        let load = bench.wrk(&process, "settle", SINGLE.connections, &[&lines, kind]).await;
        let pairs = (bench.value::<i64>(count).await - before) as f64 / load.seconds;
        bench.rate(what, pairs, &format!("{}; {:.0}% of the single rate", load.latency(), pairs / single * 100.0));
    }
    decide(bench, &process, "batched decisions", BATCH, &[&lines]).await;
    bench.memory(&process);

    bench.fold().await;
    let bytes = "SELECT (pg_total_relation_size('weir.ledger') + pg_total_relation_size('weir.history')) / count(*) FROM weir.ledger";
    bench.figure("ledger bytes a row, with its index and history", bench.value::<i64>(bytes).await);
}

//! Five times the decisions that weir can serve, put to a process that may map no more than 512 MB.

use std::process::Command;

use crate::{
    bench::Bench,
    metering::{BATCH, LINES, create_lines, decide, warm},
    support::Process,
};

const CAP_KIB: u32 = 500_000;

pub async fn run(bench: &Bench) {
    create_lines(bench, LINES).await;
    let (process, lines) = (capped_process(bench).await, LINES.to_string());
    bench.outbox_drained().await;
    warm(&process, LINES, "warm").await;
    let peak = decide(bench, &process, "before the overload, batched", BATCH, &[&lines]).await;

    // Each connection pauses for a second on average, so there are as many as the calls a second to offer, and some
    // more for those that are being served.
    let calls = peak / f64::from(BATCH.requests_a_call);
    bench.sql("SELECT weir.fold_totals(); CHECKPOINT").await;
    let load = bench.wrk(&process, "usage", (calls * 7.0) as u32, &["500", &lines, "1000"]).await;
    let (offered, served) = (load.answers as f64 / load.seconds / calls, load.per_second() / calls * 100.0);
    bench.figure("overload", format_args!("{offered:.1} times that offered, {served:.0}% of it served"));
    bench.figure("  all answers, most of which are refusals", load.latency());
    let refusals = count_of_503(&process).await;
    assert!(refusals >= load.errors, "{} calls failed, but only {refusals} got a 503", load.errors);

    let after = decide(bench, &process, "straight after the overload, batched", BATCH, &[&lines]).await;
    bench.figure("  of the rate before", format_args!("{:.0}%", after / peak * 100.0));
    bench.memory(&process);
}

/// The limit on data counts every private, writable mapping, resident or not. An allocation past it ends the process.
async fn capped_process(bench: &Bench) -> Process {
    let (weir, mut capped) = (bench.weir(), Command::new("sh"));
    capped.args(["-c", &format!("ulimit -d {CAP_KIB} && exec \"$@\""), "sh"]).arg(weir.get_program());
    capped.envs(weir.get_envs().filter_map(|(name, value)| Some((name, value?))));
    bench.serve_by(capped).await
}

async fn count_of_503(process: &Process) -> u64 {
    let metrics = process.request("GET", "/metrics").send().await.unwrap().text().await.unwrap();
    let count = metrics.lines().find_map(|line| line.strip_prefix("weir_http_responses_total{status=\"503\"} "));
    count.expect("weir counts its answers").parse().unwrap()
}

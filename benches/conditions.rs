//! Metering while something is in its way: a second process, moves, a long tail, and a Redis that has stopped.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use serde_json::json;
use tokio::time::{interval, sleep};

use crate::{
    bench::{Bench, percentiles, timed},
    metering::{BATCH, LINES, SINGLE, Shape, decide, warm, warm_process},
    support::Process,
};

const UNFOLDED_ROWS: u32 = 450_000;
/// The conditions and the standard load take turns, so that a change in the machine's speed reaches all of them.
const ROUNDS: usize = 3;

pub async fn run(bench: &Bench) {
    let (process, lines) = (warm_process(bench).await, LINES.to_string());
    let share = |what: &str, rate: f64, standard: f64| {
        bench.figure(&format!("  {what}"), format_args!("{:.0}% of the standard rate", rate / standard * 100.0))
    };
    long_tail(bench, &process).await;
    let (second, args) = (bench.serve().await, [&*lines]);
    warm(&second, LINES, "second").await;

    let mut latest = 0.0;
    for (name, shape) in [("single", SINGLE), ("batched", BATCH)] {
        let (mut standard, mut paired, mut moving) = (0.0, 0.0, 0.0);
        for _ in 0..ROUNDS {
            paired += two_processes(bench, [&process, &second], name, shape).await;
            let what = format!("a move a second, {name}");
            tokio::select! {
                rate = decide(bench, &process, &what, shape, &args) => moving += rate,
                () = keep_moving(&process) => {}
            }
            latest = decide(bench, &process, &format!("standard, {name}"), shape, &args).await;
            standard += latest;
        }
        share("two processes", paired, standard);
        share("a move a second", moving, standard);
    }

    let redis = bench.redis_pid();
    kill(redis, Signal::SIGSTOP).unwrap();
    let usage = json!({"id": "first", "line": "line-1", "amount": 1});
    let (_, seconds) = timed(async { process.post("/v1/usage", usage).await.ok() }).await;
    bench.figure("the first answer after Redis freezes", format_args!("{seconds:.2} s"));
    share("Redis frozen", decide(bench, &process, "with Redis frozen, batched", BATCH, &args).await, latest);
    kill(redis, Signal::SIGCONT).unwrap();
}

/// The standard load's connections, half to each.
async fn two_processes(bench: &Bench, [first, second]: [&Process; 2], name: &str, shape: Shape) -> f64 {
    bench.fold().await;
    let args = [shape.requests_a_call.to_string(), LINES.to_string()];
    let args = args.each_ref().map(String::as_str);
    let load = |process| bench.wrk(process, "usage", shape.connections / 2, &args);
    let (one, other) = tokio::join!(load(first), load(second));
    let rate = (one.per_second() + other.per_second()) * f64::from(shape.requests_a_call);
    bench.rate(&format!("two processes, {name}"), rate, &one.latency());
    rate
}

async fn keep_moving(process: &Process) {
    let mut ticks = interval(Duration::from_secs(1));
    loop {
        ticks.tick().await;
        let (line, family) = (rand::random_range(0..LINES), rand::random_range(0..LINES / 4));
        let settings = json!({"allowance": 0, "family": format!("family-{family}")});
        process.put(&format!("/v1/lines/line-{line}"), settings).await.ok();
    }
}

/// Folding is held up while one line's rows pile up. Then each of its requests is for another earlier day, so each loads it.
async fn long_tail(bench: &Bench, process: &Process) {
    bench
        .sql(
            r#"SELECT weir.put_line('late', 1e15, 'family-0', since => to_char(now() - interval '1 year', 'YYYY-MM'));
               SELECT weir.put_policy('late', '{"daily_limit": 100000000000000}')"#,
        )
        .await;
    let no_folding = bench.connect().await;
    no_folding.batch_execute("SELECT pg_advisory_lock(hashtext('weir'), hashtext('fold'))").await.unwrap();
    for first in (0..UNFOLDED_ROWS).step_by(1000) {
        let usage = |n: u32| json!({"id": n.to_string(), "line": "late", "amount": 1});
        process.post("/v1/usage/batch", (first..first + 1000).map(usage).collect()).await.ok();
    }
    let late = async {
        for n in 0..=i64::MAX {
            let time = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * (1 + n % 300));
            let usage = json!({"id": format!("late-{n}"), "line": "late", "amount": 1, "occurred_at": time});
            process.post("/v1/usage", usage).await.ok();
        }
    };
    let neighbour = async {
        let mut times = Vec::new();
        for n in 0..300 {
            let started = Instant::now();
            process.post("/v1/usage", json!({"id": format!("beside-{n}"), "line": "line-1", "amount": 1})).await.ok();
            times.push(started.elapsed());
            sleep(Duration::from_millis(5)).await;
        }
        times
    };
    tokio::select! {
        times = neighbour => bench.figure("beside late usage on 450,000 unfolded rows", percentiles(times)),
        () = late => {}
    }
    let (_, seconds) = timed(async { process.get("/v1/lines/late/usage?limit=20").await.ok() }).await;
    bench.figure("a page of that line's rows", format_args!("{:.1} ms", seconds * 1e3));
}

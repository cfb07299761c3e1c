//! Metering away from the standard load: skewed, cold, and at ten times the size or more.

use std::{cell::Cell, fmt::Write, time::Instant};

use serde_json::json;

use crate::{
    bench::{Bench, timed},
    metering::{BATCH, LINES, SINGLE, decide, warm, warm_process},
    support::Process,
};

const MANY_LINES: u32 = 1_000_000;

async fn standard_rates(bench: &Bench, process: &Process) -> [f64; 2] {
    let lines = LINES.to_string();
    [
        decide(bench, process, "standard, single", SINGLE, &[&lines]).await,
        decide(bench, process, "standard, batched", BATCH, &[&lines]).await,
    ]
}

/// Measures single and batched decisions, running `before` ahead of each, and prints their share of the standard rates.
async fn compare(bench: &Bench, process: &Process, what: &str, standard: [f64; 2], lines: &[&str], before: impl Fn()) {
    let mut shares = Vec::new();
    for ((name, shape), standard) in [("single", SINGLE), ("batched", BATCH)].into_iter().zip(standard) {
        before();
        let rate = decide(bench, process, &format!("{what}, {name}"), shape, lines).await;
        shares.push(format!("{:.0}% {name}", rate / standard * 100.0));
    }
    bench.figure("  of the standard rate", shares.join(", "));
}

/// Does some work while a caller asks for one decision after another, and prints how long both took.
async fn beside_decisions(bench: &Bench, process: &Process, what: &str, work: impl Future<Output = ()>) {
    let done = Cell::new(false);
    let caller = async {
        let mut longest = 0f64;
        for n in (0..).take_while(|_| !done.get()) {
            let started = Instant::now();
            process
                .post(
                    "/v1/usage",
                    json!({"id": format!("{what} {n}"), "line": format!("line-{}", n % LINES), "amount": 1}),
                )
                .await
                .ok();
            longest = longest.max(started.elapsed().as_secs_f64());
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        longest
    };
    let work = async { (timed(work).await.1, done.set(true)).0 };
    let (longest, seconds) = tokio::join!(caller, work);
    bench.figure(what, format_args!("{seconds:.1} s; the slowest decision meanwhile took {:.0} ms", longest * 1e3));
}

pub async fn stress(bench: &Bench) {
    let (process, lines) = (warm_process(bench).await, LINES.to_string());
    let standard = standard_rates(bench, &process).await;
    let used_bytes = || bench.redis::<redis::InfoDict>(&["INFO", "memory"]).get::<u32>("used_memory_dataset").unwrap();
    let warm_bytes = used_bytes();
    bench.redis::<()>(&["FLUSHALL"]);
    bench
        .figure("Redis bytes an active line, with its family's share", warm_bytes.saturating_sub(used_bytes()) / LINES);
    compare(bench, &process, "straight after a flush", standard, &[&lines], || bench.redis(&["FLUSHALL"])).await;

    bench.sql(&format!("SELECT weir.put_family('all', 1e15); SELECT count(weir.put_line('line-' || n, 0, 'all')) FROM generate_series(0, {LINES} - 1) n")).await;
    bench.outbox_drained().await;
    warm(&process, LINES, "moved").await;
    compare(bench, &process, "all on one family", standard, &[&lines], || ()).await;
}

pub async fn many_lines(bench: &Bench) {
    let process = warm_process(bench).await;
    let standard = standard_rates(bench, &process).await;

    let mut file = String::from("line,allowance,family,family_allowance\n");
    for n in LINES..MANY_LINES {
        writeln!(
            file,
            "line-{n},{},family-{},1000000000000000",
            if n % 4 == 0 { 0u64 } else { 1_000_000_000_000_000 },
            n / 4
        )
        .unwrap();
    }
    std::fs::write(bench.path("lines.csv"), file).unwrap();
    let import = async { drop(bench.run(&["import", "lines", "lines.csv"]).await.ok()) };
    beside_decisions(bench, &process, "weir import lines, up to 1 million", import).await;
    bench.until("NOT EXISTS (SELECT FROM weir.lanes_to_relay())").await;
    let zipf = [&MANY_LINES.to_string(), "zipf"];
    compare(bench, &process, "1 million lines, 99% unused, Zipf", standard, &zipf, || ()).await;
    let ((), seconds) = timed(warm(&process, MANY_LINES, "once")).await;
    bench.rate("each of them once, batched", f64::from(MANY_LINES) / seconds, "most are loaded from Postgres");
    compare(bench, &process, "1 million lines in Redis, Zipf", standard, &zipf, || ()).await;
    bench.memory(&process);

    for count in [MANY_LINES / 10, MANY_LINES] {
        let put = format!("SELECT count(weir.put_line('{count}-' || n, 1000)) FROM generate_series(1, {count}) n");
        beside_decisions(bench, &process, &format!("one statement that puts {count} lines"), bench.sql(&put)).await;
    }
}

pub async fn long_ledger(bench: &Bench) {
    let process = warm_process(bench).await;
    let standard = standard_rates(bench, &process).await;
    grow_ledger(bench, 10_000_000).await;
    let reconcile = async { assert_eq!(bench.rows("SELECT * FROM weir.reconcile()").await, json!([])) };
    beside_decisions(bench, &process, "weir.reconcile() over 10 million rows", reconcile).await;
    grow_ledger(bench, 20_000_000).await;
    compare(bench, &process, "a ledger of 20 million rows", standard, &[&LINES.to_string()], || ()).await;
}

/// Adds rows like the standard load's, as turns would but without them, and folds them.
async fn grow_ledger(bench: &Bench, rows: i64) {
    bench.fold().await;
    let missing = rows - bench.value::<i64>("SELECT count(*) FROM weir.ledger").await;
    bench
        .sql(&format!(
            "WITH lines AS MATERIALIZED (SELECT array_agg(id) AS ids FROM weir.pools WHERE kind = 'line'),
            turn AS MATERIALIZED (SELECT setval('weir.ledger_seq', nextval('weir.ledger_seq') + {missing}) - {missing} AS seq)
            INSERT INTO weir.ledger (seq, recorded_at, amount, individual, remaining, line, day, month, id, app)
            SELECT (SELECT seq FROM turn) + n, now(), 1, 1, 1e15, (SELECT ids FROM lines)[n % {LINES} + 1], (SELECT weir.today()),
                (SELECT weir.this_month()), md5(random()::text) || 'abcd', 'app' || n / {LINES} % 5 + 1
            FROM generate_series(0, {missing} - 1) n"
        ))
        .await;
    bench.sql(include_str!("history.sql")).await;
    bench.sql("VACUUM (ANALYZE) weir.ledger").await;
    bench.sql("SELECT weir.void_lanes(weir.lock_metering())").await;
}

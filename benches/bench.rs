//! What the suites share: the stores, B, wrk, and how figures are printed.

use std::{
    ops::Deref,
    process::Command,
    time::{Duration, Instant},
};

use crate::support::{Client, Process, Stack, stack::Ran};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches");

const POSTGRES_SETTINGS: &[&str] = &["shared_buffers=1GB", "max_wal_size=4GB"];

pub struct Bench {
    pub stack: Stack,
    /// B, in decisions a second.
    pub baseline: f64,
    pub seconds: u64,
}

/// What wrk measured.
pub struct Load {
    pub answers: u64,
    /// Answers with a status of 400 or more, and requests that timed out or lost their connection.
    pub errors: u64,
    pub seconds: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Load {
    pub fn per_second(&self) -> f64 {
        (self.answers - self.errors.min(self.answers)) as f64 / self.seconds
    }

    pub fn latency(&self) -> String {
        let errors = if self.errors > 0 { format!(", {} errors", self.errors) } else { String::new() };
        format!("p50 {:.1} ms, p99 {:.1} ms{errors}", self.p50_ms, self.p99_ms)
    }
}

impl Deref for Bench {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}

impl Bench {
    pub async fn start(suite: &str) -> Self {
        let seconds =
            std::env::var("BENCH_SECONDS").map_or(10, |seconds| seconds.parse().expect("BENCH_SECONDS is a number"));
        let stack = Stack::start_with(POSTGRES_SETTINGS).await;
        let mut bench = Self { stack, baseline: 0.0, seconds };
        bench.psql(&["-q", "-v", "ON_ERROR_STOP=1", "-f", "benches/baseline/schema.sql"]).await.ok();
        bench.baseline = bench.pgbench("baseline/deduct.pgbench", 8).await;
        bench.sql("DROP SCHEMA baseline CASCADE").await;
        println!("\n{suite}");
        bench.rate("B: one call and one commit a request", bench.baseline, "pgbench, no HTTP");
        bench
    }

    /// The same for another `weir` binary, on stores of its own.
    pub async fn beside(&self, binary: &str) -> Self {
        let mut stack = Stack::unmigrated(POSTGRES_SETTINGS);
        stack.binary = binary.into();
        stack.run(&["migrate"]).await.ok();
        Self { stack, ..*self }
    }

    /// Leaves no tail to fold, and no checkpoint due.
    pub async fn fold(&self) {
        self.sql("SELECT pg_advisory_xact_lock(hashtext('weir'), hashtext('fold')); SELECT weir.fold_totals()").await;
        self.sql("CHECKPOINT").await;
    }

    /// Transactions a second of a script in `benches/`.
    pub async fn pgbench(&self, script: &str, connections: u32) -> f64 {
        let mut pgbench = Command::new(weir::dev::postgres_program("pgbench", None).unwrap());
        pgbench.args(format!("-n -M prepared -c {connections} -j 1 -T {} -f", self.seconds).split(' '));
        let report = Ran::of(pgbench.arg(format!("{HERE}/{script}")).arg(self.database_url())).await.ok().stdout;
        report
            .split_once("\ntps = ")
            .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok())
            .expect("pgbench reports tps")
    }

    /// Runs `benches/wrk/{script}.lua`, whose `init` gets the key and then `args`.
    pub async fn wrk(&self, process: &Client, script: &str, connections: u32, args: &[&str]) -> Load {
        let mut wrk = Command::new("wrk");
        wrk.args(format!("-t1 -c{connections} -d{}s --timeout 10s -s {script}.lua", self.seconds).split(' '));
        wrk.current_dir(format!("{HERE}/wrk")).arg(&process.url).args(["--", &process.key]).args(args);
        let report = Ran::of(&mut wrk).await.ok().stdout;
        let figures = report.rsplit_once("figures ").expect("the script requires common.lua").1.split_whitespace();
        let [answers, errors, micros, p50, p99] =
            figures.map(|figure| figure.parse().unwrap()).collect::<Vec<f64>>()[..]
        else {
            panic!("{report}")
        };
        Load {
            answers: answers as u64,
            errors: errors as u64,
            seconds: micros / 1e6,
            p50_ms: p50 / 1e3,
            p99_ms: p99 / 1e3,
        }
    }

    pub fn rate(&self, what: &str, per_second: f64, note: &str) {
        println!("  {what:48} {per_second:9.0}/s {:6.2} B  {note}", per_second / self.baseline);
    }

    pub fn figure(&self, what: &str, value: impl std::fmt::Display) {
        println!("  {what:48} {value}");
    }

    pub fn memory(&self, process: &Process) {
        let peak =
            process.peak_megabytes().map_or("not measured on this system".into(), |peak| format!("{peak:.0} MB"));
        self.figure("weir's peak resident memory", peak);
    }
}

pub async fn timed<T>(work: impl Future<Output = T>) -> (T, f64) {
    let started = Instant::now();
    (work.await, started.elapsed().as_secs_f64())
}

/// The median and the 99th percentile.
pub fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;
    format!("p50 {:.2} ms, p99 {:.2} ms", at(50), at(99))
}

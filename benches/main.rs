//! `bin/bench [SUITE…]`: weir's rates beside B, the rate of one stored-function call and one commit per request.
//!
//! Each suite starts private stores and measures B on them first. `BENCH_SECONDS` sets the length of a timed run.

mod admin;
mod bench;
mod bystanders;
mod conditions;
mod connections;
mod interfaces;
mod isolation;
mod metering;
mod notifications;
#[allow(dead_code)]
#[path = "../tests/admin/operator.rs"]
mod operator;
mod outbox;
mod overload;
mod rankings;
mod reference;
mod releases;
mod rooms;
mod scale;
#[path = "../tests/support/mod.rs"]
mod support;
mod upkeep;

use futures_util::{FutureExt, future::LocalBoxFuture};

use crate::bench::Bench;

/// R is served from this process, so it has the allocator that weir has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Suite = fn(&Bench) -> LocalBoxFuture<()>;

const SUITES: &[(&str, Suite)] = &[
    ("metering", |bench| metering::standard(bench).boxed_local()),
    ("releases", |bench| releases::run(bench).boxed_local()),
    ("conditions", |bench| conditions::run(bench).boxed_local()),
    ("interfaces", |bench| interfaces::run(bench).boxed_local()),
    ("stress", |bench| scale::stress(bench).boxed_local()),
    ("overload", |bench| overload::run(bench).boxed_local()),
    ("isolation", |bench| isolation::run(bench).boxed_local()),
    ("connections", |bench| connections::run(bench).boxed_local()),
    ("upkeep", |bench| upkeep::run(bench).boxed_local()),
    ("lines", |bench| scale::many_lines(bench).boxed_local()),
    ("ledger", |bench| scale::long_ledger(bench).boxed_local()),
    ("outbox", |bench| outbox::run(bench).boxed_local()),
    ("rankings", |bench| rankings::run(bench).boxed_local()),
    ("publishing", |bench| rankings::month(bench).boxed_local()),
    ("rooms", |bench| rooms::run(bench).boxed_local()),
    ("notifications", |bench| notifications::run(bench).boxed_local()),
    ("admin", |bench| admin::run(bench).boxed_local()),
];

#[tokio::main]
async fn main() {
    let mut asked: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let names: Vec<_> = SUITES.iter().map(|(name, _)| *name).collect();
    if asked.is_empty() {
        eprintln!("Running metering. `bin/bench all` runs every suite: {}.", names.join(", "));
        asked.push("metering".into());
    }
    if let Some(unknown) = asked.iter().find(|name| *name != "all" && !names.contains(&name.as_str())) {
        eprintln!("There is no suite {unknown}. The suites are {}, or all.", names.join(", "));
        std::process::exit(2);
    }
    for (name, suite) in SUITES.iter().filter(|(name, _)| asked.iter().any(|asked| asked == name || asked == "all")) {
        suite(&Bench::start(name).await).await;
    }
}

//! `weir doctor`: checks what weir needs of its stores, and says how to fix what is missing. It changes nothing.

mod postgres;
mod redis;
mod upkeep;

use std::{fmt::Display, process::ExitCode};

use anyhow::Result;

use crate::{
    config::{ServeConfig, StoreConfig},
    limits::Limits,
    store::{Database, Stores},
};

const FEW_CONNECTIONS: usize = 1500;

pub async fn run(config: &StoreConfig, serving: &ServeConfig) -> Result<ExitCode> {
    let mut report = Report::default();
    if !config.tls.verify {
        report.warn(
            "TLS",
            "the stores' certificates are not verified",
            "unset WEIR_TLS_VERIFY, unless the platform's certificates are self-signed, as Heroku's are",
        );
    }
    let postgres = Database::new(config)?;
    if config.tls.verify && postgres.is_exposed() {
        report.warn(
            "TLS",
            "Postgres is remote and not verified",
            "use sslmode=verify-full, unless the network is private",
        );
    }
    if [Some(&config.redis_url), serving.stream_redis_url.as_ref()]
        .into_iter()
        .flatten()
        .any(|url| url.ends_with("#insecure"))
    {
        report.warn(
            "TLS",
            "a Redis URL ends in #insecure, so it is not verified",
            "remove that, and name its root certificate",
        );
    }
    open_files(&mut report, config, serving);
    postgres::check(&mut report, &postgres, config).await;
    if config.redis_url.is_empty() {
        report.fail("Redis", "REDIS_URL is not set", "set it, as in redis://default:password@host:6379");
    } else {
        let stores = Stores::new(config)?;
        let stream_redis = stores.stream_redis(serving)?;
        redis::check(&mut report, "Redis", &stores.redis, stream_redis.is_none()).await;
        if let Some(stream_redis) = &stream_redis {
            redis::check(&mut report, "Stream Redis", stream_redis, true).await;
        }
    }
    println!("\nFailures: {}. Warnings: {}.", report.failures, report.warnings);
    Ok(if report.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn open_files(report: &mut Report, config: &StoreConfig, serving: &ServeConfig) {
    let fix = "raise the hard limit, with LimitNOFILE in the systemd unit or in /etc/security/limits.conf";
    match Limits::claim(serving, config.postgres_connections) {
        Err(error) => report.fail("Open files", error, fix),
        Ok(Limits { open_files, connections, sockets, .. }) => {
            let finding = format!("a limit of {open_files} allows {connections} connections and {sockets} WebSockets");
            if connections < serving.max_connections.min(FEW_CONNECTIONS) {
                report.warn("Open files", finding, fix);
            } else {
                report.ok("Open files", finding);
            }
        }
    }
}

/// Findings are printed as they come, because a store that is down takes seconds to say so.
#[derive(Default)]
struct Report {
    failures: usize,
    warnings: usize,
}

impl Report {
    fn ok(&self, check: &str, finding: impl Display) {
        println!("ok    {check}: {finding}");
    }

    /// weir works, but something may bite later.
    fn warn(&mut self, check: &str, finding: impl Display, fix: impl Display) {
        self.warnings += 1;
        println!("warn  {check}: {finding}\n      fix: {fix}");
    }

    /// weir won't work, or can't keep its promise.
    fn fail(&mut self, check: &str, finding: impl Display, fix: impl Display) {
        self.failures += 1;
        println!("FAIL  {check}: {finding}\n      fix: {fix}");
    }
}

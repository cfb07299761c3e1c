//! Logs and metrics. A failure that repeats is logged once, so an outage takes a few lines and not one per retry.

use std::{
    collections::BTreeMap,
    io::IsTerminal,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::registry::{Metric, Registry};
use tracing::Level;
use tracing_subscriber::{EnvFilter, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::error::{Error, code};

/// Logs go to standard error: as JSON if `json` and that is not a terminal.
pub fn start_logging(json: bool, levels: Option<EnvFilter>) {
    let filter = levels.unwrap_or_else(|| EnvFilter::new("error,weir=info"));
    let terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    // Below info, libraries log statements' parameters and requests' paths, which may hold secrets.
    let discreet = Targets::new().with_default(Level::INFO).with_target("weir", Level::TRACE);
    if json && !terminal {
        logs.json().flatten_event(true).finish().with(discreet).init();
    } else {
        logs.with_ansi(terminal).finish().with(discreet).init();
    }
}

struct Reported {
    at: Instant,
    latest: Instant,
    repeats: u64,
}

static REPORTED: Mutex<BTreeMap<String, Reported>> = Mutex::new(BTreeMap::new());

/// Logs a failure of some work, unless the same kind was logged lately.
pub fn report(work: &str, error: &Error) {
    report_for(None, work, error);
}

/// The same, for work that a request may have asked for.
pub fn report_for(request_id: Option<&str>, work: &str, error: &Error) {
    let outage = [code::POSTGRES_UNAVAILABLE, code::REDIS_UNAVAILABLE, code::REDIS_FULL].contains(&error.code());
    let (kind, quiet) = match error.code() {
        code if outage => (code.to_owned(), Duration::from_secs(3600)),
        code if error.is_transient() => (code.to_owned(), Duration::from_secs(60)),
        code => (format!("{code} {work}"), Duration::from_secs(60)),
    };
    let mut reported = REPORTED.lock();
    if let Some(last) = reported.get_mut(&kind).filter(|last| last.at.elapsed() < quiet) {
        (last.repeats, last.latest) = (last.repeats + 1, Instant::now());
        return;
    }
    let now = Instant::now();
    let repeats = reported.insert(kind, Reported { at: now, latest: now, repeats: 0 }).map_or(0, |last| last.repeats);
    drop(reported);
    if error.is_transient() {
        tracing::warn!(request_id, work, code = error.code(), repeats, "{error}");
    } else {
        tracing::error!(request_id, work, code = error.code(), repeats, "{error}");
    }
}

/// Logs the end of an outage that was reported under this code, so that the next one is logged too.
/// A read-only store answers pings while it fails writes, so the failures must have stopped as well.
pub fn report_recovery(code: &str, message: &str) {
    let mut reported = REPORTED.lock();
    let over = reported.get(code).is_some_and(|last| last.latest.elapsed() > Duration::from_secs(3));
    if over && let Some(last) = reported.remove(code) {
        tracing::info!(failures = last.repeats + 1, "{message}");
    }
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("weir")));

/// Adds a metric to those that `/metrics` shows. Counters get `_total` appended.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// Writes Prometheus's text format. The library writes OpenMetrics, which differs only in how it names a counter in
/// the comments, and which `promtool check metrics` and older scrapers don't read.
pub fn encode_metrics(out: &mut String) -> std::fmt::Result {
    let mut open_metrics = String::new();
    prometheus_client::encoding::text::encode_registry(&mut open_metrics, &REGISTRY.lock())?;
    for metric in open_metrics.split("# HELP ").skip(1) {
        let name = metric.split(' ').next().unwrap_or_default();
        out.push_str("# HELP ");
        if metric.contains(&format!("\n# TYPE {name} counter\n")) {
            out.push_str(&metric.replacen(&format!("{name} "), &format!("{name}_total "), 2));
        } else {
            out.push_str(metric);
        }
    }
    Ok(())
}

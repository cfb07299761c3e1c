//! Watches the stores for the pages, and reports this process's share of the charts to Postgres every 5 s.
//!
//! Its ping each second is also what logs an outage, and the end of one, in a process without traffic.
//! It reads the counters that `/metrics` shows, so the paths that count do nothing for it.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;

use super::show::{Count, Seconds};
use crate::{
    error::Result,
    store::{Class, Database, Info, Params, Stores},
    telemetry,
    value::random_hex,
    wiring::Wiring,
};

const PROBE_EVERY: Duration = Duration::from_secs(1);

/// How the stores answered this process a moment ago.
#[derive(Clone, Copy, Default)]
pub struct Vitals {
    pub postgres: Probe,
    pub redis: Probe,
    /// The used and greatest bytes of the fullest Redis primary that has a limit.
    pub memory: Option<(i64, i64)>,
    pub redis_is_replica: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Probe {
    pub down: bool,
    pub took: Option<Seconds>,
}

impl Probe {
    fn of(round_trip: Option<Duration>) -> Self {
        Self { down: round_trip.is_none(), took: round_trip.map(|took| Seconds(took.as_secs_f64())) }
    }

    fn worsen(&mut self, other: Self) {
        self.down |= other.down;
        self.took = self.took.into_iter().chain(other.took).max_by(|a, b| a.0.total_cmp(&b.0));
    }

    fn ms(self) -> Option<f64> {
        self.took.map(|took| took.0 * 1000.0)
    }
}

pub struct Stream {
    pub name: &'static str,
    pub length: Count,
    pub pending: Count,
    pub trimmed: Count,
    pub halted: bool,
}

#[derive(Clone)]
pub struct Sampler(Arc<Shared>);

struct Shared {
    stores: Stores<Database>,
    process: String,
    /// Decisions made before this process began to serve, such as the demo's history.
    counted_before: [f64; 3],
    streams: Vec<&'static str>,
    latest: Mutex<Vitals>,
    /// Postgres and Redis at their worst since the last report.
    worst: Mutex<[Probe; 2]>,
}

impl Sampler {
    pub fn start(wiring: &Wiring) -> Self {
        let sampler = Self(Arc::new(Shared {
            stores: wiring.stores.clone(),
            process: random_hex::<8>(),
            counted_before: decisions(),
            streams: wiring.intakes.iter().map(|intake| intake.name).collect(),
            latest: Mutex::default(),
            worst: Mutex::default(),
        }));
        let (prober, reporter) = (sampler.clone(), sampler.clone());
        wiring.tasks.every("probing the stores", PROBE_EVERY, move || prober.clone().probe());
        wiring.tasks.every("sampling", Duration::from_millis(100), move || reporter.clone().report());
        sampler
    }

    pub fn vitals(&self) -> Vitals {
        *self.0.latest.lock()
    }

    /// Every process surveys every stream each second, so one's view is the whole, apart from `trimmed`.
    pub fn streams(&self) -> Vec<Stream> {
        let metrics = Metrics::read();
        let stream = |&name: &&'static str| {
            let read = |metric| Count(metrics.sum(metric, "stream", name) as i64);
            let (length, pending, trimmed) =
                (read("stream_length"), read("stream_pending"), read("stream_trimmed_total"));
            Stream { name, length, pending, trimmed, halted: read("stream_breaker_open").any() }
        };
        self.0.streams.iter().map(stream).collect()
    }

    async fn probe(self) -> Result<bool> {
        let pings = self.0.stores.ping().await;
        let (postgres, redis) = (Probe::of(pings.postgres), Probe::of(pings.redis));
        // An ACL may forbid INFO.
        let primaries =
            if redis.down { Vec::new() } else { self.0.stores.redis.info("default").await.unwrap_or_default() };
        let redis_is_replica = primaries.iter().any(|info| info.fields.get("role").is_some_and(|role| role == "slave"));
        let vitals = Vitals { postgres, redis, memory: fullest(&primaries), redis_is_replica };
        *self.0.latest.lock() = vitals;
        self.remember([postgres, redis]);
        Ok(false)
    }

    fn remember(&self, probes: [Probe; 2]) {
        self.0.worst.lock().iter_mut().zip(probes).for_each(|(worst, probe)| worst.worsen(probe));
    }

    /// Reports, and then waits for the tick that Postgres names, so that all processes keep to one clock.
    async fn report(self) -> Result<bool> {
        let counted = decisions();
        let [granted, partial, denied] = [0, 1, 2].map(|n| counted[n] - self.0.counted_before[n]);
        let [postgres, redis] = std::mem::take(&mut *self.0.worst.lock());
        let backlog = (!redis.down).then(|| self.streams().iter().map(|stream| stream.length.0 as f64).sum::<f64>());
        let (record, process) = ("SELECT weir.record_sample($1, $2, $3, $4, $5, $6, $7, $8, $9)", &self.0.process);
        let (postgres_ms, redis_ms) = (postgres.ms(), redis.ms());
        let params: Params =
            &[process, &granted, &partial, &denied, &backlog, &postgres_ms, &redis_ms, &postgres.down, &redis.down];
        let due_in = self.0.stores.postgres.class(Class::Upkeep).value::<f64>(record, params).await;
        if due_in.is_err() {
            self.remember([postgres, redis]);
        }
        sleep(Duration::from_secs_f64(due_in.as_ref().map_or(1.0, |seconds| seconds.clamp(0.0, 5.0)))).await;
        due_in.map(|_| false)
    }
}

fn fullest(primaries: &[Info]) -> Option<(i64, i64)> {
    let memory = |info: &Info| {
        let bytes = |name| info.fields.get(name)?.parse::<i64>().ok();
        bytes("used_memory").zip(bytes("maxmemory")).filter(|&(_, limit)| limit > 0)
    };
    let share = |&(used, limit): &(i64, i64)| used as f64 / limit as f64;
    primaries.iter().filter_map(memory).max_by(|a, b| share(a).total_cmp(&share(b)))
}

fn decisions() -> [f64; 3] {
    let metrics = Metrics::read();
    ["granted", "partial", "denied"].map(|outcome| metrics.sum("decisions_total", "outcome", outcome))
}

/// This process's metrics, in the text format.
struct Metrics(String);

impl Metrics {
    fn read() -> Self {
        let mut text = String::new();
        telemetry::encode_metrics(&mut text).expect("writing to a string can't fail");
        Self(text)
    }

    fn sum(&self, metric: &str, label: &str, value: &str) -> f64 {
        let (start, label) = (format!("weir_{metric}{{"), format!("{label}=\"{value}\""));
        let series = self.0.lines().filter(|line| line.starts_with(&start) && line.contains(&label));
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
    }
}

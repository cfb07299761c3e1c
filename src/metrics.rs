//! `/metrics`: this process's counters, a probe of each store, and the gauges that Postgres computes.
//!
//! A store that is down or slow only takes its own gauges out of the answer, since that is when the rest matter most.

use std::{
    collections::BTreeMap,
    fmt::Write,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use poem::Response;
use postgres_types::Json;
use tokio::time::timeout;

use crate::{
    error::{Error, Result},
    http::{Access, Api, Call},
    store::{Caller, Class, Database, Redis, Stores},
    telemetry,
};

const INFO_WITHIN: Duration = Duration::from_millis(1500);
/// For all the queries together. They run one after another, so a scrape takes one connection.
const QUERIES_WITHIN: Duration = Duration::from_millis(2500);

#[derive(Clone)]
pub struct Metrics {
    database: Database,
    redises: Arc<[(&'static str, Redis)]>,
    queries: Arc<[&'static str]>,
}

impl Metrics {
    pub fn new(stores: &Stores<Database>, stream_redis: Option<Redis>, queries: Vec<&'static str>) -> Self {
        let redises = [("main", stores.redis.clone())].into_iter().chain(stream_redis.map(|redis| ("stream", redis)));
        let queries = ["SELECT * FROM weir.outbox_gauges()"].into_iter().chain(queries);
        Self { database: stores.postgres.clone(), redises: redises.collect(), queries: queries.collect() }
    }

    pub fn route(&self, api: &mut Api) {
        api.route("GET /metrics", Access::READ, self, scrape, "Read the metrics, in Prometheus's text format");
    }

    async fn postgres_gauges(&self) -> Vec<Gauge> {
        let up = self.database.ping().await.is_ok();
        let mut gauges = vec![Gauge::new("postgres_up", "1 if Postgres answered during this scrape", &[], up.into())];
        for usage in self.database.usage() {
            let class = [("class", usage.class.into())];
            gauges.extend([
                Gauge::new(
                    "postgres_connections_held",
                    "Connections that a class of work is using",
                    &class,
                    usage.held as f64,
                ),
                Gauge::new(
                    "postgres_connections_awaited",
                    "Work of a class that waits for one",
                    &class,
                    usage.waiting as f64,
                ),
            ]);
        }
        if !up {
            return gauges;
        }
        let (started, mut failed) = (Instant::now(), 0);
        let postgres = self.database.class(Class::Reads).for_caller(Caller::Work("scraping"));
        for query in self.queries.iter() {
            let rows = match QUERIES_WITHIN.checked_sub(started.elapsed()) {
                Some(left) => timeout(left, postgres.query(query, &[])).await.map_err(Error::from).flatten(),
                None => Err(Error::timeout()),
            };
            match rows.and_then(|rows| rows.iter().map(Gauge::of_row).collect::<Result<Vec<_>>>()) {
                Ok(found) => gauges.extend(found),
                Err(error) => {
                    telemetry::report("reading gauges", &error);
                    failed += 1;
                }
            }
        }
        gauges.push(Gauge::new("scrape_queries_failed", "Queries whose gauges this scrape lacks", &[], failed.into()));
        gauges
    }
}

async fn scrape(metrics: Metrics, _: Call) -> Result<Response> {
    let redises = join_all(metrics.redises.iter().map(|(role, redis)| redis_gauges(role, redis)));
    let (mut gauges, of_redises) = tokio::join!(metrics.postgres_gauges(), redises);
    gauges.extend(of_redises.into_iter().flatten());
    gauges.push(Gauge::new("build_info", "Always 1", &[("version", env!("CARGO_PKG_VERSION"))], 1.0));

    let mut text = String::new();
    telemetry::encode_metrics(&mut text).and_then(|()| encode(gauges, &mut text)).map_err(Error::internal)?;
    Ok(Response::builder().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}

async fn redis_gauges(role: &str, redis: &Redis) -> Vec<Gauge> {
    let (ping, labels) = (redis.ping().await, [("redis", role)]);
    let mut gauges =
        vec![Gauge::new("redis_up", "1 if every primary answered this scrape's PING", &labels, ping.is_ok().into())];
    let Ok(took) = ping else { return gauges };
    gauges.push(Gauge::new("redis_ping_seconds", "How long that PING took", &labels, took.as_secs_f64()));
    // An ACL may forbid INFO, which `weir doctor` points out.
    for info in timeout(INFO_WITHIN, redis.info("memory")).await.into_iter().flatten().flatten() {
        for (name, help, field) in [
            ("redis_memory_used_bytes", "A primary's used_memory", "used_memory"),
            ("redis_memory_max_bytes", "A primary's maxmemory, or 0 if it has none", "maxmemory"),
        ] {
            let bytes = info.fields.get(field).and_then(|bytes| bytes.parse().ok());
            gauges.extend(bytes.map(|bytes| Gauge::new(name, help, &[("redis", role), ("node", &info.node)], bytes)));
        }
    }
    gauges
}

struct Gauge {
    name: String,
    help: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

impl Gauge {
    fn new(name: &str, help: &str, labels: &[(&str, &str)], value: f64) -> Self {
        let labels = labels.iter().map(|&(label, value)| (label.to_owned(), value.to_owned())).collect();
        Self { name: name.to_owned(), help: help.to_owned(), labels, value }
    }

    fn of_row(row: &tokio_postgres::Row) -> Result<Self> {
        let (Json(labels), value) = (row.try_get("labels")?, row.try_get::<_, Option<f64>>("value")?);
        Ok(Self { name: row.try_get("name")?, help: row.try_get("help")?, labels, value: value.unwrap_or(f64::NAN) })
    }
}

/// Labels hold users' names, and the metrics library escapes nothing.
fn encode(mut gauges: Vec<Gauge>, out: &mut String) -> std::fmt::Result {
    let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    gauges.sort_by(|a, b| a.name.cmp(&b.name));
    for family in gauges.chunk_by(|a, b| a.name == b.name) {
        let Gauge { name, help, .. } = &family[0];
        writeln!(out, "# HELP weir_{name} {help}.\n# TYPE weir_{name} gauge")?;
        for Gauge { labels, value, .. } in family {
            let labels = labels.iter().filter(|(_, value)| !value.is_empty());
            match labels.map(|(label, value)| format!("{label}=\"{}\"", escaped(value))).collect::<Vec<_>>().join(",") {
                labels if labels.is_empty() => writeln!(out, "weir_{name} {value}")?,
                labels => writeln!(out, "weir_{name}{{{labels}}} {value}")?,
            }
        }
    }
    Ok(())
}

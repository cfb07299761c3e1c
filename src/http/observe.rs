//! Request ids, and each request's trace in the log and the metrics. Counting takes no lock and allocates nothing.
//!
//! Only a route's pattern is ever logged. Its path and query may hold tickets and tokens.

use std::{
    fmt,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use poem::http::{HeaderName, HeaderValue, StatusCode};
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{MetricType, counter::Counter, family::Family},
};

use super::Key;
use crate::{error::Error, telemetry};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 200;
const BOUNDS_MICROSECONDS: [u64; 12] =
    [500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000];
const STATUSES: [&str; 6] = ["2xx", "3xx", "4xx", "429", "500", "503"];

static OBSERVERS: Mutex<Vec<&Observer>> = Mutex::new(Vec::new());
static RESPONSES: LazyLock<[Counter; 6]> = LazyLock::new(|| {
    telemetry::register("http_request_duration_seconds", "Time to answer, by route", Durations);
    let family = Family::<[(&str, &str); 1], Counter>::default();
    let family = telemetry::register("http_responses", "Answers by status; 4xx leaves out 429", family);
    STATUSES.map(|status| family.get_or_create_owned(&[("status", status)]))
});

/// The id that a caller or a router sent, if it is fit to log and echo, or else a new one.
pub fn request_id(sent: Option<&HeaderValue>) -> HeaderValue {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:+/=".contains(byte);
    let fit = |id: &&HeaderValue| (1..=MAX_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(plain);
    sent.filter(fit).cloned().unwrap_or_else(|| {
        let random: u64 = rand::random();
        let digits: [u8; 16] = std::array::from_fn(|place| b"0123456789abcdef"[(random >> (4 * place)) as usize & 15]);
        HeaderValue::from_bytes(&digits).expect("hex digits are a header value")
    })
}

pub struct Observer {
    route: &'static str,
    /// Whether the route changes settings or credit.
    manages: bool,
    buckets: [AtomicU64; BOUNDS_MICROSECONDS.len() + 1],
    total_microseconds: AtomicU64,
}

impl Observer {
    pub fn new(route: &'static str, manages: bool) -> &'static Self {
        LazyLock::force(&RESPONSES);
        let observer = Self { route, manages, buckets: Default::default(), total_microseconds: AtomicU64::new(0) };
        let observer = Box::leak(Box::new(observer));
        OBSERVERS.lock().push(observer);
        observer
    }

    pub fn observe(
        &self,
        id: &HeaderValue,
        key: Option<&Key>,
        status: StatusCode,
        error: Option<&Error>,
        took: Duration,
    ) {
        let (microseconds, status) = (took.as_micros() as u64, status.as_u16());
        self.buckets[BOUNDS_MICROSECONDS.partition_point(|&bound| bound < microseconds)].fetch_add(1, Relaxed);
        self.total_microseconds.fetch_add(microseconds, Relaxed);
        let class = match status {
            ..300 => 0,
            300..400 => 1,
            429 => 3,
            400..500 => 2,
            503 => 5,
            _ => 4,
        };
        RESPONSES[class].inc();

        let (route, code, key) = (self.route, error.map(Error::code), key.map(|key| &*key.name));
        let (id, ms) = (|| id.to_str().ok(), microseconds as f64 / 1e3);
        match error {
            // An outage fails thousands of requests a second, so it is logged once.
            Some(error) if error.is_transient() => telemetry::report_for(id(), route, error),
            Some(error) if error.is_weirs_fault() => {
                return tracing::error!(request_id = id(), route, status, code, key, ms, "{error}");
            }
            _ => {}
        }
        if self.manages && key.is_some() {
            let outcome = if error.is_none() { "changed" } else { "change failed" };
            tracing::info!(request_id = id(), route, status, code, key, ms, "{outcome}");
        } else {
            tracing::debug!(request_id = id(), route, status, code, key, ms, "answered");
        }
    }
}

/// The histograms of the routes that have been called.
#[derive(Clone, Debug)]
struct Durations;

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        for observer in OBSERVERS.lock().iter() {
            let bounds = BOUNDS_MICROSECONDS.iter().map(|&bound| bound as f64 / 1e6).chain([f64::MAX]);
            let buckets: Vec<_> = bounds.zip(observer.buckets.iter().map(|count| count.load(Relaxed))).collect();
            let count = buckets.iter().map(|(_, count)| count).sum();
            if count > 0 {
                let (labels, sum) =
                    ([("route", observer.route)], observer.total_microseconds.load(Relaxed) as f64 / 1e6);
                encoder.encode_family(&labels)?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
            }
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

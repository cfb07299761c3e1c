//! Finds the endpoints that have deliveries due, and gives each a worker of its own, so that none waits for another.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use postgres_types::Json;
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde::Serialize;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::caller::{Attempt, Caller, Message};
use crate::{
    error::Result,
    store::{self, Class, Database, Postgres, Wakeups},
    telemetry::{self, register},
};

const CALLS_TO_AN_ENDPOINT: usize = 32;
/// Retries and replays come due without a wake-up.
const POLL_EVERY: Duration = Duration::from_millis(250);
const LOOK_GAP: Duration = Duration::from_millis(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

static ATTEMPTS: LazyLock<Family<[(&str, &str); 1], Counter>> =
    LazyLock::new(|| register("webhook_attempts", "Calls to webhook endpoints", Family::default()));

pub struct Dispatcher {
    postgres: Postgres,
    caller: Caller,
    /// Calls at once in the process, which the endpoints that have work divide equally.
    max_calls: usize,
    busy_endpoints: AtomicUsize,
}

/// One element of what weir.record_attempts takes.
#[derive(Debug, Serialize)]
struct Outcome {
    place: i64,
    claim: i32,
    /// The endpoint may have been given another during the call.
    url: String,
    #[serde(flatten)]
    attempt: Attempt,
}

impl Dispatcher {
    pub fn new(database: &Database, caller: Caller, max_calls: usize) -> Arc<Self> {
        for outcome in ["succeeded", "failed"] {
            ATTEMPTS.get_or_create_owned(&[("outcome", outcome)]);
        }
        let postgres = database.class(Class::Upkeep).for_caller(store::Caller::Work("delivering webhooks"));
        Arc::new(Self { postgres, caller, max_calls, busy_endpoints: 0.into() })
    }

    pub async fn run(self: Arc<Self>, wakeups: Arc<Wakeups>) {
        let (mut workers, mut working) = (JoinSet::new(), HashMap::default());
        loop {
            let due = self.postgres.value::<Vec<i32>>("SELECT weir.due_endpoints()", &[]).await;
            while let Some(ended) = workers.try_join_next_with_id() {
                // A worker's panic is this task's, so that it is counted and shown.
                let (ended, ()) = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                working.retain(|_, (task, _)| *task != ended);
            }
            let due = due.inspect_err(|error| telemetry::report("finding deliveries", error)).unwrap_or_default();
            let starting = due.iter().filter(|endpoint| !working.contains_key(*endpoint)).count();
            self.busy_endpoints.store(working.len() + starting, Relaxed);
            for endpoint in due {
                let start = || {
                    let nudge = Arc::new(Notify::new());
                    (workers.spawn(self.clone().work(endpoint, nudge.clone())).id(), nudge)
                };
                working.entry(endpoint).or_insert_with(start).1.notify_one();
            }
            sleep(LOOK_GAP).await;
            let _ = timeout(POLL_EVERY, wakeups.wait()).await;
        }
    }

    /// Keeps an endpoint's calls going until none is due. Calls that end together are recorded together.
    async fn work(self: Arc<Self>, endpoint: i32, nudge: Arc<Notify>) {
        let (mut calls, mut ended) = (JoinSet::new(), Vec::new());
        loop {
            ended.extend(std::iter::from_fn(|| calls.try_join_next()).flatten());
            let share = (self.max_calls / self.busy_endpoints.load(Relaxed).max(1)).clamp(1, CALLS_TO_AN_ENDPOINT);
            match self.exchange(endpoint, &mut ended, share.saturating_sub(calls.len())).await {
                Ok(claimed) => claimed.into_iter().for_each(|claimed| _ = calls.spawn(self.clone().call(claimed))),
                Err(error) => {
                    telemetry::report("delivering webhooks", &error);
                    sleep(PAUSE_AFTER_FAILURE).await;
                    continue;
                }
            }
            let room = calls.len() < share;
            tokio::select! {
                biased;
                call = calls.join_next() => match call {
                    Some(call) => ended.extend(call),
                    None => return,
                },
                () = nudge.notified(), if room => {}
            }
        }
    }

    /// Records outcomes, which are kept if that fails, and claims more deliveries.
    async fn exchange(&self, endpoint: i32, ended: &mut Vec<Outcome>, room: usize) -> Result<Vec<(i64, i32, Message)>> {
        let exchange = "SELECT * FROM weir.exchange_deliveries($1, $2, $3)";
        let rows = self.postgres.query(exchange, &[&endpoint, &Json(&*ended), &(room as i32)]).await?;
        ended.clear();
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let claims: HashMap<i64, i32> = rows.iter().map(|row| (row.get("place"), row.get("claim"))).collect();
        let places: Vec<_> = claims.keys().collect();
        let rows = self.postgres.query("SELECT * FROM weir.webhook_messages($1, $2)", &[&endpoint, &places]).await?;
        rows.iter()
            .map(|row| Ok((row.get("place"), claims[&row.get::<_, i64>("place")], Message::read(row)?)))
            .collect()
    }

    async fn call(self: Arc<Self>, (place, claim, message): (i64, i32, Message)) -> Outcome {
        let url = message.url.clone();
        let attempt = self.caller.call(message).await;
        ATTEMPTS.get_or_create(&[("outcome", if attempt.error.is_none() { "succeeded" } else { "failed" })]).inc();
        Outcome { place, claim, url, attempt }
    }
}

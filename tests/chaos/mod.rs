//! The fault run: every feature at once, on three processes, with retrying clients, while [`faults`] breaks things.
//!
//! Each feature's module has a workload, which records what it was answered until the run is over, and a check of that
//! history against Postgres and a plain model. `bin/chaos` sets `CHAOS_SEED` and `CHAOS_SECONDS`.

mod faults;
mod metering;
mod notifications;
mod rankings;
mod rooms;

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rand::{SeedableRng, rngs::StdRng};
use serde_json::Value;
use tokio::{sync::Notify, time::sleep};
use weir::{
    config::StoreConfig,
    dev::free_port,
    error::Error,
    store::{Class, Database, Postgres, Stores},
};

use self::faults::Victims;
use crate::support::{Client, Process, Reply, Stack, eventually, proxy::Proxy, standby::Standby};

/// After the last fault, every feature must serve again within this time.
const RECOVERY: Duration = Duration::from_secs(10);
/// Streams have 15 s more, after which an entry is taken from a consumer that failed with it in hand. That also covers
/// the 10 s for which a consumer's breaker stays open.
const STREAM_RECOVERY: Duration = Duration::from_secs(25);

/// What a workload has to work with.
pub struct Run {
    pub seed: u64,
    /// One for each process. Any of them may be dead or frozen at any moment.
    pub clients: Vec<Client>,
    /// Straight to Postgres, as from psql. It fails with a 503 while Postgres is down.
    postgres: RefCell<Postgres>,
    /// Straight to Redis, for stream producers.
    redis: weir::store::Redis,
    /// Times throughout which Postgres was down. It came back somewhat later.
    postgres_outages_ms: RefCell<Vec<Range<i64>>>,
    /// Until when a request may still meet a function that was made to fail, and rightly get a 500.
    errors_expected_until: Cell<Instant>,
    failed_over: Notify,
    over: Cell<bool>,
    violations: RefCell<Vec<String>>,
}

impl Run {
    /// A generator that depends only on the run's seed and the name.
    pub fn rng(&self, name: &str) -> StdRng {
        StdRng::seed_from_u64(
            name.bytes().fold(self.seed, |seed, byte| seed.wrapping_mul(131).wrapping_add(byte.into())),
        )
    }

    /// Whether the faults have ended. A workload then finishes what it has begun, and returns.
    pub fn is_over(&self) -> bool {
        self.over.get()
    }

    fn expects_errors(&self) -> bool {
        Instant::now() < self.errors_expected_until.get()
    }

    /// Sends a request to one process after another until the answer is not a 503. A 500 is a violation, unless one was injected.
    pub async fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Reply {
        loop {
            match self.try_send(method, path, body).await {
                Some(reply) => return reply,
                None => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// One attempt, on any process. `None` is no answer or a 503, after which the request may or may not take effect.
    pub async fn try_send(&self, method: &str, path: &str, body: Option<&Value>) -> Option<Reply> {
        let reply = self.clients[rand::random_range(0..self.clients.len())].try_send(method, path, body).await?;
        self.require(reply.status != 500 || self.expects_errors(), || {
            format!("{method} {path} was a 500: {}", reply.text)
        });
        (reply.status < 500).then_some(reply)
    }

    /// Runs one statement until it gets through, so it must be safe to repeat. Other errors are returned.
    pub async fn try_sql(&self, sql: &str) -> weir::error::Result<Vec<tokio_postgres::Row>> {
        loop {
            let postgres = self.postgres.borrow().clone();
            let rows = tokio::select! {
                rows = postgres.query(sql, &[]) => rows,
                // A commit on the old primary waits for ever for its standby.
                () = self.failed_over.notified() => continue,
            };
            // P0001 is a workload's own RAISE.
            let is_injected =
                |error: &Error| error.is_weirs_fault() && self.expects_errors() && !error.to_string().contains("P0001");
            match rows {
                Err(error) if error.is_transient() || is_injected(&error) => sleep(Duration::from_millis(20)).await,
                rows => return rows,
            }
        }
    }

    /// The rows of a statement that must succeed, as JSON objects.
    pub async fn rows(&self, sql: &str) -> Vec<Value> {
        let rows = self.try_sql(&format!("SELECT to_json(r) FROM ({sql}) r")).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}")).iter().map(|row| row.get(0)).collect()
    }

    /// One attempt to add an entry to a stream. Returns whether Redis took it, and it may lose it all the same.
    pub async fn try_stream(&self, stream: &str, payload: &Value) -> bool {
        let mut add = redis::cmd("XADD");
        add.arg((format!("weir:stream:{stream}"), "*", "payload", payload.to_string()));
        self.redis.command::<String>(&add).await.is_ok()
    }

    /// Returns once an entry that is sent in no other way has its row in a view.
    pub async fn probe_stream(&self, stream: &str, view: &str, mut payload: Value) {
        payload["id"] = "streamed".into();
        eventually(&format!("Redis takes an entry for {stream}"), async || self.try_stream(stream, &payload).await)
            .await;
        let stored = format!("SELECT FROM weir.{view} WHERE id = 'streamed'");
        eventually(&format!("the {stream} stream is read"), async || !self.rows(&stored).await.is_empty()).await;
    }

    /// Records a violation unless the condition holds. The message should show the offending history.
    pub fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.violations.borrow_mut().push(violation());
        }
    }
}

fn straight_to(config: &StoreConfig) -> Postgres {
    Database::new(config).unwrap().class(Class::Answers).within(Duration::from_secs(120)).patiently()
}

/// The test starts Postgres locally, so this is its clock too.
fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[tokio::test]
async fn no_fault_makes_an_answer_wrong() {
    let (seed, seconds) = (setting("CHAOS_SEED", 1), setting("CHAOS_SECONDS", 60));
    println!("seed {seed}, {seconds} s");
    let stack = Stack::start().await;
    stack.sql(faults::SERVER_ERRORS).await;
    let standby = Standby::start(&stack, free_port().unwrap()).await;
    let postgres = [Proxy::postgres(&stack).await, Proxy::postgres_at(standby.server.port).await];
    let redis = Proxy::redis(&stack).await;
    let database_url = stack.database_url_among(postgres.each_ref().map(|proxy| proxy.port));
    let redis_url = stack.redis_url_at(redis.port);
    let env = [("DATABASE_URL", &*database_url), ("REDIS_URL", &redis_url), ("WEIR_WEBHOOK_ALLOW", "127.0.0.1/32")];
    let processes = join_all((0..3).map(|_| stack.serve_with(&env))).await;

    let stores = stack.secrets.store_config().unwrap();
    let clients = processes.iter().map(|process| Client::clone(process)).collect();
    let mut victims = Victims { processes, postgres, redis, standby: Some(standby), old_primary: None, stack };
    withstand(seed, seconds, &stores, clients, async |run| {
        let counts = victims.torment(run, Duration::from_secs(seconds)).await;
        println!("{} faults: {counts:?}", counts.values().sum::<u64>());
    })
    .await;
    victims.stack.assert_consistent().await;
    victims.processes.iter_mut().for_each(Process::assert_unharmed);
}

/// Runs every workload for as long as `faults` runs, which is about `seconds`, and then checks their histories.
pub async fn withstand(
    seed: u64,
    seconds: u64,
    stores: &StoreConfig,
    clients: Vec<Client>,
    faults: impl AsyncFnOnce(&Run),
) {
    let run = &Run {
        seed,
        clients,
        postgres: straight_to(stores).into(),
        redis: Stores::new(stores).unwrap().redis,
        errors_expected_until: Instant::now().into(),
        postgres_outages_ms: RefCell::default(),
        failed_over: Notify::new(),
        over: Cell::new(false),
        violations: RefCell::default(),
    };
    let (metering, rankings, rooms, notifications) = (
        metering::set_up(run).await,
        rankings::set_up(run).await,
        rooms::set_up(run).await,
        notifications::set_up(run).await,
    );

    let mut calm_since = None;
    let faults = async {
        faults(run).await;
        calm_since = Some(Instant::now());
        run.over.set(true);
    };
    let workloads = async {
        tokio::join!(faults, metering.work(run), rankings.work(run), rooms.work(run), notifications.work(run))
    };
    tokio::time::timeout(Duration::from_secs(seconds + 120), workloads).await.expect("the workloads never finished");
    let recovered = |what: &str, limit: Duration| {
        let took = calm_since.unwrap().elapsed();
        println!("{what} {:.1} s after the last fault", took.as_secs_f64());
        // A time limit would make bin/test depend on the machine, so only bin/chaos applies it.
        run.require(took < limit || std::env::var("CHAOS_SEED").is_err(), || format!("{what} only after {took:?}"));
    };
    let features = async {
        join_all(run.clients.iter().map(async |client| {
            let name = &format!("probe-{}", client.url.rsplit(':').next().unwrap());
            tokio::join!(
                metering.probe(client, name),
                rankings.probe(client, name),
                rooms.probe(client, name),
                notifications.probe(client, name)
            );
        }))
        .await;
        recovered("every feature served on every process", RECOVERY);
    };
    let streams = async {
        tokio::join!(metering.probe_stream(run), rankings.probe_stream(run), notifications.probe_stream(run));
        recovered("every stream was read", STREAM_RECOVERY);
    };
    tokio::join!(features, streams);

    tokio::join!(metering.check(run), rankings.check(run), rooms.check(run), notifications.check(run));
    // Every entry was valid. A note of lost entries is no fault, as Redis has lost some.
    let dead = run.rows("SELECT * FROM weir.dead_letters WHERE code <> 'trimmed_unread' LIMIT 5").await;
    run.require(dead.is_empty(), || format!("dead letters: {dead:?}"));
    let violations = run.violations.take();
    assert!(
        violations.is_empty(),
        "seed {seed}: {} violations, the first:\n{}",
        violations.len(),
        violations[..violations.len().min(5)].join("\n\n")
    );
}

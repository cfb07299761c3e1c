//! A process's connections to Postgres: the pool that the budget shares out, and one more that watches the server.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use deadpool_postgres::{Connect, Manager, ManagerConfig, Object, Pool, PoolError, QueueMode};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use postgres_types::FromSqlOwned;
use tokio::{task::JoinHandle, time::timeout};
use tokio_postgres::{Client, Config};
use tokio_util::task::TaskTracker;

use super::{
    Connection, Postgres,
    budget::{Budget, Class, Usage},
    postgres_server::{CONNECT_TIMEOUT, Server, Session, explained},
};
use crate::{
    config::StoreConfig,
    error::{Error, Result},
};

const PING_WITHIN: Duration = Duration::from_secs(2);
/// What Postgres itself allows a statement, so that one ends even if its process is dead or frozen.
pub(super) const SESSION_TIME_LIMIT: Duration = Duration::from_secs(5);

/// It runs no statement for anybody who has not named a class of work.
#[derive(Clone)]
pub struct Database(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub server: Server,
    /// Set if `server` is a pooler. Its sessions are shared, so settings must be given to each transaction.
    pub direct: Option<Server>,
    pub budget: Budget,
    pub pool: Pool,
    /// One connection outside the budget, so that a busy process is not taken for a dead server.
    watch: Pool,
    /// Connections that were opened before this may lead to a server that is no longer the primary.
    trusted_since: Mutex<Instant>,
    /// When the latest ping ended, and how.
    pinged: tokio::sync::Mutex<Option<(Instant, Result<Duration>)>>,
    /// Closed once no more turns may begin.
    pub turns: TaskTracker,
}

impl Database {
    pub fn new(config: &StoreConfig) -> anyhow::Result<Self> {
        let server = Server::new(&config.database_url, &config.tls).context("DATABASE_URL can't be used")?;
        let direct = config.direct_database_url.as_ref().map(|url| Server::new(url, &config.tls));
        let direct = direct.transpose().context("WEIR_DIRECT_DATABASE_URL can't be used")?;
        let opener = Opener { server: server.clone(), is_pooler: direct.is_some(), last_run: Arc::default() };
        let pool = |name: &str, size: usize| {
            let named = Config::new().application_name(name).clone();
            let manager = Manager::from_connect(named, opener.clone(), ManagerConfig::default());
            // The connection that was used last has its plans in the processor's caches.
            Pool::builder(manager).max_size(size).queue_mode(QueueMode::Lifo).build()
        };
        // The listener and the watch take one connection each.
        let budgeted = config.postgres_connections - 2;
        Ok(Self(Arc::new(Shared {
            budget: Budget::new(budgeted),
            pool: pool("weir", budgeted)?,
            watch: pool("weir watch", 1)?,
            trusted_since: Mutex::new(Instant::now()),
            pinged: Default::default(),
            turns: TaskTracker::new(),
            server,
            direct,
        })))
    }

    pub fn class(&self, class: Class) -> Postgres {
        Postgres::new(self.clone(), class)
    }

    pub fn usage(&self) -> impl IntoIterator<Item = Usage> {
        self.0.budget.usage()
    }

    /// All that a process may open: the budget's, the watch and the listener.
    pub fn most_connections(&self) -> usize {
        self.0.pool.status().max_size + 2
    }

    /// Whether either URL may reach another machine without verifying it.
    pub fn is_exposed(&self) -> bool {
        self.0.server.exposed || self.0.direct.as_ref().is_some_and(|direct| direct.exposed)
    }

    /// The time of a round trip, if Postgres answers and takes writes. Concurrent callers share one.
    pub async fn ping(&self) -> Result<Duration> {
        let asked_at = Instant::now();
        let mut pinged = self.0.pinged.lock().await;
        if let Some((_, outcome)) = pinged.as_ref().filter(|(ended_at, _)| *ended_at > asked_at) {
            return outcome.clone();
        }
        let outcome = match self.watch("SELECT current_setting('transaction_read_only')::boolean").await {
            Ok((false, took)) => Ok(took),
            Ok((true, _)) => Err(Error::postgres_unavailable("the server is read-only")),
            Err(error) => Err(error),
        };
        if outcome.is_err() {
            self.distrust_connections();
        }
        *pinged = Some((Instant::now(), outcome.clone()));
        outcome
    }

    /// Runs a statement that waits for no lock, on the connection that no other work can take. Returns its value, and
    /// how long it took.
    pub async fn watch<T: FromSqlOwned>(&self, sql: &str) -> Result<(T, Duration)> {
        let round_trip = async {
            let mut connection = Connection::new(self, self.take(&self.0.watch).await?, None, PING_WITHIN);
            let started = Instant::now();
            let row = connection.row(sql, &[]).await?;
            connection.mark_idle();
            Ok((row.try_get(0)?, started.elapsed()))
        };
        timeout(PING_WITHIN, round_trip).await.map_err(|_| Error::postgres_unavailable("no answer within 2 s"))?
    }

    /// Has every connection replaced before its next use, so that the primary is looked for again.
    pub(super) fn distrust_connections(&self) {
        *self.0.trusted_since.lock() = Instant::now();
    }

    pub(super) async fn take(&self, pool: &Pool) -> Result<Object> {
        loop {
            match timeout(CONNECT_TIMEOUT, pool.get()).await.map_err(|_| no_answer())? {
                Ok(object) if Object::metrics(&object).created < *self.0.trusted_since.lock() => {
                    drop(Object::take(object));
                }
                Ok(object) => return Ok(object),
                Err(PoolError::Backend(error)) => return Err(explained(error)),
                Err(error) => return Err(Error::postgres_unavailable(error)),
            }
        }
    }

    /// Lets no more turns begin, for good, and waits for those that are open.
    pub async fn finish_turns(&self) {
        self.0.turns.close();
        self.0.turns.wait().await;
    }

    /// A session of its own, past any pooler, for LISTEN and migrations. The caller drives it.
    pub async fn session(&self) -> Result<Session> {
        open(self.0.direct.as_ref().unwrap_or(&self.0.server)).await
    }

    /// The same by way of `DATABASE_URL`, with none of weir's settings. It works before there is a schema.
    pub async fn plain_session(&self) -> Result<Session> {
        open(&self.0.server).await
    }
}

async fn open(server: &Server) -> Result<Session> {
    timeout(CONNECT_TIMEOUT, server.open("weir")).await.map_err(|_| no_answer())?.map_err(explained)
}

fn no_answer() -> Error {
    Error::postgres_unavailable("no answer within 3 s")
}

/// Opens the pools' connections, and makes each fit for use.
#[derive(Clone)]
struct Opener {
    server: Server,
    is_pooler: bool,
    /// When the server that was reached last had started.
    last_run: Arc<Mutex<String>>,
}

impl Opener {
    async fn prepare(&self, client: &Client) -> Result<(), tokio_postgres::Error> {
        if !self.is_pooler {
            let limit_ms = SESSION_TIME_LIMIT.as_millis();
            let settings = format!(
                "SET default_transaction_isolation = 'read committed'; SET statement_timeout = {limit_ms};
                 SET lock_timeout = 0; SET idle_in_transaction_session_timeout = {limit_ms}"
            );
            client.batch_execute(&settings).await?;
        }
        // Another server may hold a copy of the rows without the state of the sequences that numbered them.
        let run: String = client.query_typed_one("SELECT pg_postmaster_start_time()::text", &[]).await?.try_get(0)?;
        if *self.last_run.lock() != run {
            client
                .batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT weir.move_sequences_on(); COMMIT")
                .await?;
            *self.last_run.lock() = run;
        }
        Ok(())
    }
}

impl Connect for Opener {
    fn connect(&self, named: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        let name = named.get_application_name().unwrap_or_default().to_owned();
        Box::pin(async move {
            let (client, mut connection) = self.server.open(&name).await?;
            // The connection has no task until it is ready, so giving up on it closes its socket.
            tokio::select! {
                prepared = self.prepare(&client) => prepared?,
                Err(error) = &mut connection => return Err(error),
            }
            // The client's next statement reports a broken connection.
            Ok((client, tokio::spawn(async { _ = connection.await })))
        })
    }
}

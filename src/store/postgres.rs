//! Pooled Postgres connections. Every statement has a deadline, and a connection is only reused once it is known idle.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Context;
use deadpool_postgres::{Manager, ManagerConfig, Object, Pool, PoolError, Runtime};
use postgres_types::{FromSqlOwned, Json, ToSql};
use serde::de::DeserializeOwned;
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};
use tokio_postgres::Row;

use super::postgres_server::{CONNECT_TIMEOUT, Server, Session, explained};
use crate::{
    config::StoreConfig,
    error::{Error, Result},
};

const PING_WITHIN: Duration = Duration::from_secs(2);

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub struct Postgres {
    shared: Arc<Shared>,
    deadline: Duration,
}

struct Shared {
    pooled: Server,
    direct: Server,
    general: Pool,
    /// Turns have their own connections, so that slow reads can't starve them.
    turns: Pool,
    turns_are_over: AtomicBool,
    /// One connection that only pings use, so that a busy process is not taken for a dead server.
    pings: Pool,
    /// When the latest ping ended, and how.
    pinged: Mutex<Option<(Instant, Result<Duration>)>>,
}

impl Postgres {
    pub fn new(config: &StoreConfig) -> anyhow::Result<Self> {
        let pooled = Server::new(&config.database_url, &config.tls).context("DATABASE_URL can't be used")?;
        let direct = match &config.direct_database_url {
            Some(url) => Server::new(url, &config.tls).context("WEIR_DIRECT_DATABASE_URL can't be used")?,
            None => pooled.clone(),
        };
        let pool = |name: &str, size: usize| {
            let named = pooled.config.clone().application_name(name).clone();
            let manager = Manager::from_connect(named, pooled.clone(), ManagerConfig::default());
            let timeouts =
                Pool::builder(manager).wait_timeout(Some(CONNECT_TIMEOUT)).create_timeout(Some(CONNECT_TIMEOUT));
            timeouts.max_size(size).runtime(Runtime::Tokio1).build()
        };
        // The listener and pings take one connection each. weir.end_overdue_turns finds turns by their name.
        let both = config.postgres_connections - 2;
        let shared = Shared {
            general: pool("weir", both.div_ceil(2))?,
            turns: pool("weir turn", both / 2)?,
            turns_are_over: AtomicBool::new(false),
            pings: pool("weir ping", 1)?,
            pinged: Mutex::default(),
            pooled,
            direct,
        };
        Ok(Self { shared: Arc::new(shared), deadline: Duration::from_millis(4400) })
    }

    /// Whether either URL may reach another machine without verifying it.
    pub fn is_exposed(&self) -> bool {
        self.shared.pooled.exposed || self.shared.direct.exposed
    }

    /// The same pools, with another deadline for each statement.
    pub fn within(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        timeout(self.deadline, async {
            let mut connection = self.connection().await?;
            let rows = connection.query(sql, params).await;
            connection.mark_idle();
            rows
        })
        .await?
    }

    pub async fn row(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.query(sql, params).await?.pop().ok_or_else(|| Error::internal(format_args!("no row from {sql}")))
    }

    /// The one value that a statement returns.
    pub async fn value<T: FromSqlOwned>(&self, sql: &str, params: Params<'_>) -> Result<T> {
        Ok(self.row(sql, params).await?.try_get(0)?)
    }

    /// The same for a `json` or `jsonb` value.
    pub async fn json<T: DeserializeOwned>(&self, sql: &str, params: Params<'_>) -> Result<T> {
        Ok(self.value::<Json<T>>(sql, params).await?.0)
    }

    pub async fn execute(&self, sql: &str, params: Params<'_>) -> Result<()> {
        self.query(sql, params).await.map(drop)
    }

    /// The time of a round trip, if Postgres answers. Concurrent callers share one, so none waits in a queue.
    pub async fn ping(&self) -> Result<Duration> {
        let asked_at = Instant::now();
        let mut pinged = self.shared.pinged.lock().await;
        if let Some((_, outcome)) = pinged.as_ref().filter(|(ended_at, _)| *ended_at > asked_at) {
            return outcome.clone();
        }
        let round_trip = async {
            let (mut connection, started) = (self.take(&self.shared.pings).await?, Instant::now());
            connection.client().batch_execute("SELECT 1").await?;
            connection.mark_idle();
            Ok(started.elapsed())
        };
        let outcome = timeout(PING_WITHIN, round_trip).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Error::postgres_unavailable("no answer within 2 s")));
        *pinged = Some((Instant::now(), outcome.clone()));
        outcome
    }

    /// A connection for a transaction. The caller sets its own deadlines.
    pub async fn connection(&self) -> Result<Connection> {
        self.take(&self.shared.general).await
    }

    pub async fn turn_connection(&self) -> Result<Connection> {
        if self.shared.turns_are_over.load(Relaxed) {
            std::future::pending::<()>().await;
        }
        self.take(&self.shared.turns).await
    }

    async fn take(&self, pool: &Pool) -> Result<Connection> {
        match pool.get().await {
            Ok(object) => Ok(Connection { object: Some(object), idle: false, shared: self.shared.clone() }),
            Err(PoolError::Backend(error)) => Err(explained(error)),
            Err(error) => Err(error.into()),
        }
    }

    /// Lets no more turns begin, for good, and waits for those that are open.
    pub async fn finish_turns(&self) {
        self.shared.turns_are_over.store(true, Relaxed);
        let busy = |status: deadpool_postgres::Status| status.available < status.size || status.waiting > 0;
        while busy(self.shared.turns.status()) {
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// A session of its own, past any pooler, for LISTEN and migrations. The caller drives it.
    pub async fn session(&self) -> Result<Session> {
        let direct = &self.shared.direct;
        let opened = timeout(CONNECT_TIMEOUT, direct.open(&direct.config)).await;
        opened.map_err(|_| Error::postgres_unavailable("no answer within 3 s"))?.map_err(explained)
    }
}

/// A pooled connection. Unless it is marked idle, dropping it rolls back, or failing that cancels and disconnects.
pub struct Connection {
    object: Option<Object>,
    idle: bool,
    shared: Arc<Shared>,
}

impl Connection {
    pub fn client(&self) -> &Object {
        self.object.as_ref().expect("only drop takes the connection")
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let statement = self.client().prepare_cached(sql).await?;
        Ok(self.client().query(&statement, params).await?)
    }

    /// Says that no statement is running and no transaction is open.
    pub fn mark_idle(&mut self) {
        self.idle = true;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(object) = self.object.take().filter(|_| !self.idle) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let tls = self.shared.pooled.tls.clone();
        runtime.spawn(async move {
            if !matches!(timeout(Duration::from_millis(100), object.batch_execute("ROLLBACK")).await, Ok(Ok(()))) {
                let cancel = Object::take(object).cancel_token();
                let _ = timeout(CONNECT_TIMEOUT, cancel.cancel_query(tls)).await;
            }
        });
    }
}

//! One pooled connection. It goes back to the pool only once it is known to be idle.

use std::time::Duration;

use deadpool_postgres::Object;
use futures_util::{future::maybe_done, poll};
use postgres_types::ToSql;
use tokio::time::timeout;
use tokio_postgres::{Row, error::SqlState};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{Database, budget::Permit};
use crate::error::{Error, Result};

/// The database's own default may be another level.
pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
pub const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const ROLL_BACK_WITHIN: Duration = Duration::from_millis(100);
const CANCEL_WITHIN: Duration = Duration::from_secs(1);

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];
pub type Statement<'a> = (&'a str, Params<'a>);

/// Unless it is marked idle, dropping it rolls back, or failing that cancels and disconnects.
pub struct Connection {
    database: Database,
    /// Both are given up together, so a statement that is being cancelled still counts against its caller.
    held: Option<(Object, Option<Permit>)>,
    time_limit: Duration,
    idle: bool,
    _tracked: Option<TaskTrackerToken>,
}

impl Connection {
    pub(super) fn new(database: &Database, object: Object, permit: Option<Permit>, time_limit: Duration) -> Self {
        Self { database: database.clone(), held: Some((object, permit)), time_limit, idle: false, _tracked: None }
    }

    pub(super) fn tracked_by(mut self, token: TaskTrackerToken) -> Self {
        self._tracked = Some(token);
        self
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let client = self.client();
        self.limited(async { client.query(&client.prepare_cached(sql).await?, params).await }).await
    }

    pub async fn row(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        only_row(self.query(sql, params).await?, sql)
    }

    /// Runs statements that have no parameters.
    pub async fn script(&self, sql: &str) -> Result<()> {
        self.limited(self.client().batch_execute(sql)).await
    }

    /// Sends statements in order without waiting between them, and fails with the first that fails. A COMMIT after a
    /// failed statement rolls back, and one after a statement that could not be encoded is never sent.
    pub async fn pipeline(&self, statements: &[Statement<'_>]) -> Result<Vec<Vec<Row>>> {
        self.limited(async { self.try_send(statements).await?.await }).await
    }

    /// The same in two steps. Once this returns, every statement is ahead of whatever is sent next. The results must be
    /// awaited before, or together with, those of later statements.
    pub async fn send(&self, statements: &[Statement<'_>]) -> Result<impl Future<Output = Result<Vec<Vec<Row>>>>> {
        Ok(self.limited(self.limited(self.try_send(statements)).await?))
    }

    async fn try_send(
        &self,
        statements: &[Statement<'_>],
    ) -> Result<impl Future<Output = Result<Vec<Vec<Row>>, tokio_postgres::Error>>, tokio_postgres::Error> {
        let client = self.client();
        // Preparing in mid-pipeline would let later statements overtake.
        let mut prepared = Vec::with_capacity(statements.len());
        for (sql, params) in statements {
            prepared.push((client.prepare_cached(sql).await?, *params));
        }
        let (mut queries, mut failed) = (Vec::with_capacity(prepared.len()), false);
        for (statement, params) in prepared {
            let mut query = Box::pin(maybe_done(async move { client.query(&statement, params).await }));
            // The first poll sends it, or finds that it can't be encoded.
            failed = poll!(&mut query).is_ready() && query.as_mut().output_mut().is_some_and(|rows| rows.is_err());
            queries.push(query);
            if failed {
                break;
            }
        }
        // Read in order, so that the error is the first statement's and not a later one's "transaction is aborted".
        let mut results = Box::pin(async move {
            let mut results = Vec::with_capacity(queries.len());
            for mut query in queries {
                (&mut query).await;
                results.extend(query.as_mut().take_output().transpose()?);
            }
            Ok(results)
        });
        if failed {
            (&mut results).await?;
        }
        Ok(results)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.script("COMMIT").await?;
        self.mark_idle();
        Ok(())
    }

    /// Says that no statement is running and no transaction is open.
    pub fn mark_idle(&mut self) {
        self.idle = true;
    }

    fn client(&self) -> &Object {
        &self.held.as_ref().expect("only drop takes the connection").0
    }

    async fn limited<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let outcome = timeout(self.time_limit, work).await?;
        if outcome.as_ref().is_err_and(|error| error.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION)) {
            self.database.distrust_connections();
        }
        Ok(outcome?)
    }
}

pub(super) fn only_row(mut rows: Vec<Row>, sql: &str) -> Result<Row> {
    rows.pop().ok_or_else(|| Error::internal(format_args!("no row from {sql}")))
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some((object, permit)) = self.held.take().filter(|_| !self.idle) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let tls = self.database.0.server.tls.clone();
        runtime.spawn(async move {
            if matches!(timeout(ROLL_BACK_WITHIN, object.batch_execute("ROLLBACK")).await, Ok(Ok(()))) {
                drop(object);
            } else {
                // A cancellation may land late, on another statement, so the connection is not used again.
                let client = Object::take(object);
                let cancel = async {
                    client.cancel_token().cancel_query(tls).await?;
                    client.batch_execute("ROLLBACK").await
                };
                let _ = timeout(CANCEL_WITHIN, cancel).await;
            }
            drop(permit);
        });
    }
}

//! Postgres as one class of work uses it: within that class's budget, and with a time limit on every statement.

use std::time::Duration;

use postgres_types::{FromSqlOwned, Json};
use serde::de::DeserializeOwned;
use tokio_postgres::Row;

use super::{
    Caller, Class, Connection, Database, Params, Statement,
    connection::{BEGIN, BEGIN_SNAPSHOT, only_row},
    database::SESSION_TIME_LIMIT,
};
use crate::error::Result;

/// With these, a process that dies or freezes soon loses its transaction, and with it its locks.
const LIMITS: &str = "SELECT set_config('statement_timeout', $1, true), set_config('lock_timeout', '0', true),
    set_config('idle_in_transaction_session_timeout', '3s', true), set_config('client_connection_check_interval', '100ms', true)";

#[derive(Clone)]
pub struct Postgres {
    database: Database,
    class: Class,
    /// `None` is whoever's request or task is running.
    caller: Option<Caller>,
    time_limit: Duration,
    patient: bool,
}

impl Postgres {
    pub(super) fn new(database: Database, class: Class) -> Self {
        Self { database, class, caller: None, time_limit: class.time_limit(), patient: class == Class::Upkeep }
    }

    /// The same class, with another time limit for each statement.
    pub fn within(&self, time_limit: Duration) -> Self {
        Self { time_limit, ..self.clone() }
    }

    /// The same class, out of this caller's share. Batches need this, because they run outside any request.
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self { caller: Some(caller), ..self.clone() }
    }

    /// The same class, for work that had better wait for a connection than be refused.
    pub fn patiently(&self) -> Self {
        Self { patient: true, ..self.clone() }
    }

    /// Runs a statement in a transaction of its own.
    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let mut connection = self.connection().await?;
        let rows = if self.database.0.direct.is_some() || self.time_limit > SESSION_TIME_LIMIT {
            let limit_ms = self.limit_ms();
            let statements: [Statement; _] = [(BEGIN, &[]), (LIMITS, &[&limit_ms]), (sql, params), ("COMMIT", &[])];
            Box::pin(connection.pipeline(&statements)).await?.swap_remove(2)
        } else {
            connection.query(sql, params).await?
        };
        connection.mark_idle();
        Ok(rows)
    }

    pub async fn row(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        only_row(self.query(sql, params).await?, sql)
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

    /// Begins a transaction, which rolls back unless it is committed.
    pub async fn transaction(&self) -> Result<Connection> {
        self.begin(BEGIN).await
    }

    /// The same for statements that only read, and must all see the same.
    pub async fn snapshot(&self) -> Result<Connection> {
        self.begin(BEGIN_SNAPSHOT).await
    }

    async fn begin(&self, begin: &str) -> Result<Connection> {
        let connection = self.connection().await?;
        connection.pipeline(&[(begin, &[]), (LIMITS, &[&self.limit_ms()])]).await?;
        Ok(connection)
    }

    /// A connection on which the caller begins a transaction of its own kind.
    pub async fn connection(&self) -> Result<Connection> {
        let (shared, caller) = (&self.database.0, self.caller.unwrap_or_else(Caller::current));
        let permit = shared.budget.permit(self.class, caller, self.patient).await?;
        // Boxed, as is a pipeline above, so that the thousands of requests which may be waiting carry no room for it.
        let object = Box::pin(self.database.take(&shared.pool)).await?;
        Ok(Connection::new(&self.database, object, Some(permit), self.time_limit))
    }

    /// The same for a turn, which a process that is stopping finishes, and doesn't begin.
    pub async fn turn_connection(&self) -> Result<Connection> {
        let turns = &self.database.0.turns;
        if turns.is_closed() {
            std::future::pending::<()>().await;
        }
        let open = turns.token();
        Ok(self.connection().await?.tracked_by(open))
    }

    fn limit_ms(&self) -> String {
        // 0 would be no limit.
        self.time_limit.as_millis().max(1).to_string()
    }
}

//! One read-only snapshot of Postgres for a page, so that its figures agree with each other.

use postgres_types::Json;
use serde::de::DeserializeOwned;

use crate::{
    error::{Error, Result},
    store::{Connection, Params, Postgres},
};

/// Every list is read by walking an index up to a limit. Statistics can't tell the planner that one line has most of
/// the ledger, or that a table has grown since a statement was prepared, so it is left no other way.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = '4s';
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL timezone = 'UTC'";

/// Dropping it ends the transaction.
pub struct Reader {
    connection: Connection,
}

impl Reader {
    pub async fn begin(postgres: &Postgres) -> Result<Self> {
        let connection = postgres.connection().await?;
        connection.script(BEGIN).await?;
        Ok(Self { connection })
    }

    /// A query's rows, each read into a struct by its columns' names.
    pub async fn rows<T: DeserializeOwned>(&self, sql: &str, params: Params<'_>) -> Result<Vec<T>> {
        let rows = self.connection.query(&format!("SELECT to_json(found) FROM ({sql}) found"), params).await?;
        rows.iter().map(|row| Ok(row.try_get::<_, Json<T>>(0)?.0)).collect()
    }

    pub async fn optional<T: DeserializeOwned>(&self, sql: &str, params: Params<'_>) -> Result<Option<T>> {
        Ok(self.rows(sql, params).await?.pop())
    }

    pub async fn row<T: DeserializeOwned>(&self, sql: &str, params: Params<'_>) -> Result<T> {
        self.optional(sql, params).await?.ok_or_else(|| Error::internal(format_args!("no row from {sql}")))
    }

    /// The value of an expression.
    pub async fn value<T: DeserializeOwned>(&self, expression: &str, params: Params<'_>) -> Result<T> {
        let rows = self.connection.query(&format!("SELECT coalesce(to_json({expression}), 'null')"), params).await?;
        let row = rows.first().ok_or_else(|| Error::internal(format_args!("no value from {expression}")))?;
        Ok(row.try_get::<_, Json<T>>(0)?.0)
    }
}

/// Cuts a list that was read with one row to spare, and returns the last row kept if there were more.
pub fn cut<T>(rows: &mut Vec<T>, limit: i64) -> Option<&T> {
    let more = rows.len() as i64 > limit;
    rows.truncate(limit as usize);
    rows.last().filter(|_| more)
}

//! One turn on a lane: lock its row, run scripts that check and advance its head, then commit results and head together.

use std::time::Duration;

use postgres_types::ToSql;
use redis::FromRedisValue;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;

use super::head::Head;
use crate::{
    error::{Error, Result, code},
    store::{BEGIN, Connection, Params, Redis, Script, Statement, Stores},
};

/// weir.end_overdue_holders ends a turn that keeps others waiting for longer.
const DEADLINE: Duration = Duration::from_secs(3);
/// Each wait for the lock lasts 1 s.
const LOCK_TRIES: usize = 4;

static CHECK: Script = Script::new("lane/check");

pub type Param<'a> = Box<dyn ToSql + Send + Sync + 'a>;
/// A statement that owns its parameters, and whose result is not read.
pub type Write<'a> = (&'static str, Vec<Param<'a>>);

/// Dropping a turn rolls it back. If a script has written by then, the lane's next turn resets it.
pub struct Turn {
    connection: Connection,
    redis: Redis,
    lane: String,
    head: Head,
    deadline: Instant,
}

impl Turn {
    /// Locks the lane, and in the same round trip runs `reads`, each on a snapshot that is newer than the lock.
    pub async fn begin<const N: usize>(
        stores: &Stores,
        lane: &str,
        reads: [Statement<'_>; N],
    ) -> Result<(Self, [Vec<Row>; N])> {
        let (turn, _, reads) = Self::open(stores, lane, ("SELECT weir.begin_turn($1)", &[&lane]), &reads).await?;
        let mut reads = reads.into_iter();
        Ok((turn, std::array::from_fn(|_| reads.next().unwrap_or_default())))
    }

    /// The same with one statement, whose row starts with the result of `weir.begin_turn`.
    pub async fn begin_with(stores: &Stores, lane: &str, locking: Statement<'_>) -> Result<(Self, Row)> {
        Self::open(stores, lane, locking, &[]).await.map(|(turn, row, _)| (turn, row))
    }

    async fn open(
        stores: &Stores,
        lane: &str,
        locking: Statement<'_>,
        reads: &[Statement<'_>],
    ) -> Result<(Self, Row, Vec<Vec<Row>>)> {
        let opening = [&[(BEGIN, &[][..]), locking], reads].concat();
        let mut tries = 1;
        let (connection, deadline, mut results) = loop {
            let (connection, deadline) = (stores.postgres.turn_connection().await?, Instant::now() + DEADLINE);
            match timeout_at(deadline, connection.pipeline(&opening)).await? {
                Err(error) if error.is(code::LOCKED) && tries < LOCK_TRIES => drop(connection),
                results => break (connection, deadline, results?),
            }
            tries += 1;
        };
        let reads = results.split_off(opening.len() - reads.len());
        let row = results.pop().and_then(|mut rows| rows.pop()).ok_or_else(|| Error::internal("a turn has no head"))?;
        let head = row.try_get::<_, Option<String>>(0)?;
        let head = head.ok_or_else(|| Error::new(404, "unknown_lane", format!("there is no lane {lane}")))?;
        let head = Head::new(&stores.redis, lane, head, deadline);
        Ok((Self { connection, redis: stores.redis.clone(), lane: lane.to_owned(), head, deadline }, row, reads))
    }

    /// The Redis key of an entry in this lane.
    pub fn key(&self, name: &str) -> String {
        self.redis.lane_key(&self.lane, name)
    }

    /// Whether this turn has started a new generation, so that every older entry is absent.
    pub fn was_reset(&self) -> bool {
        self.head.was_reset
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        timeout_at(self.deadline, self.connection.query(sql, params)).await?
    }

    pub async fn row(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        timeout_at(self.deadline, self.connection.row(sql, params)).await?
    }

    /// Runs a script that follows `lua/lib/head.lua`, whose key and two arguments go ahead of these.
    /// If Redis has another head, this resets the lane and runs the script again.
    pub async fn run<T: FromRedisValue>(&mut self, script: &Script, keys: &[String], args: &[&[u8]]) -> Result<T> {
        self.head.run(script, keys, args).await
    }

    /// The same while Postgres works on `writes`, which are done when this returns, even if the script fails.
    pub async fn run_beside<T: FromRedisValue>(
        &mut self,
        writes: &[Write<'_>],
        script: &Script,
        keys: &[String],
        args: &[&[u8]],
    ) -> Result<T> {
        let writing = timeout_at(self.deadline, write(&self.connection, writes, &[]));
        let (written, result) = tokio::join!(writing, self.head.run(script, keys, args));
        written?.and(result)
    }

    pub async fn write(&self, writes: &[Write<'_>]) -> Result<()> {
        timeout_at(self.deadline, write(&self.connection, writes, &[])).await?
    }

    /// Resets the lane if Redis is out of step.
    pub async fn check(&mut self) -> Result<()> {
        self.run(&CHECK, &[], &[]).await
    }

    /// Runs `writes`, stores the head and commits, in one round trip. After an error the outcome is unknown.
    pub async fn commit(mut self, writes: &[Statement<'_>]) -> Result<Vec<Vec<Row>>> {
        let finish: Params = &[&self.lane, &self.head.token(), &self.head.was_reset];
        let closing = [("SELECT weir.finish_turn($1, $2, $3)", finish), ("COMMIT", &[])];
        let mut results = timeout_at(self.deadline, self.connection.pipeline(&[writes, &closing].concat())).await??;
        self.connection.mark_idle();
        results.truncate(writes.len());
        Ok(results)
    }

    /// The same with a statement fewer: `last` calls `weir.finish_turn` too, and gets its last two parameters from here.
    pub async fn commit_with<'a>(mut self, mut writes: Vec<Write<'a>>, mut last: Write<'a>) -> Result<()> {
        last.1.extend([Box::new(self.head.token()) as Param, Box::new(self.head.was_reset)]);
        writes.push(last);
        timeout_at(self.deadline, write(&self.connection, &writes, &[("COMMIT", &[])])).await??;
        self.connection.mark_idle();
        Ok(())
    }
}

async fn write(connection: &Connection, writes: &[Write<'_>], then: &[Statement<'_>]) -> Result<()> {
    let params: Vec<Vec<_>> =
        writes.iter().map(|(_, params)| params.iter().map(|param| &**param as _).collect()).collect();
    let statements: Vec<Statement> = writes.iter().zip(&params).map(|((sql, _), params)| (*sql, &params[..])).collect();
    connection.pipeline(&[&statements, then].concat()).await.map(drop)
}

//! One turn on a lane: lock its row, run scripts that check and advance its head, then commit results and head together.

use std::{sync::LazyLock, time::Duration};

use futures_util::{future::maybe_done, poll};
use prometheus_client::metrics::counter::Counter;
use redis::{FromRedisValue, Value};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;

use crate::{
    error::{Error, Result, code},
    store::{Connection, Params, Redis, Script, Stores},
    telemetry,
    value::random_hex,
};

/// weir.end_overdue_turns ends a turn that is older than this.
const DEADLINE: Duration = Duration::from_secs(3);
/// Each wait for the lock lasts 1 s.
const LOCK_TRIES: usize = 4;

static RESET: Script = Script::new("lane/reset");
static CHECK: Script = Script::new("lane/check");
static RESETS: LazyLock<Counter> =
    LazyLock::new(|| telemetry::register("lane_resets", "Turns that found Redis out of step", Counter::default()));

pub type Statement<'a> = (&'static str, Params<'a>);

/// Dropping a turn rolls it back. If a script has written by then, the lane's next turn resets it.
pub struct Turn {
    connection: Connection,
    redis: Redis,
    lane: String,
    head: Vec<u8>,
    was_reset: bool,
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
        LazyLock::force(&RESETS);
        let opening = [("BEGIN ISOLATION LEVEL READ COMMITTED", &[][..]), locking];
        let mut tries = 1;
        let (connection, deadline, mut results) = loop {
            let (connection, deadline) = (stores.postgres.turn_connection().await?, Instant::now() + DEADLINE);
            match timeout_at(deadline, pipeline(&connection, &opening, reads)).await? {
                Err(error) if error.is(code::LOCKED) && tries < LOCK_TRIES => drop(connection),
                results => break (connection, deadline, results?),
            }
            stores.postgres.execute("SELECT weir.end_overdue_turns()", &[]).await?;
            tries += 1;
        };
        let reads = results.split_off(opening.len());
        let row = results.pop().and_then(|mut rows| rows.pop()).ok_or_else(|| Error::internal("a turn has no head"))?;
        let head = row.try_get::<_, Option<String>>(0)?;
        let head = head.ok_or_else(|| Error::new(404, "unknown_lane", format!("there is no lane {lane}")))?;
        let (redis, lane) = (stores.redis.clone(), lane.to_owned());
        Ok((Self { connection, redis, lane, head: head.into(), was_reset: false, deadline }, row, reads))
    }

    /// The Redis key of an entry in this lane.
    pub fn key(&self, name: &str) -> String {
        self.redis.lane_key(&self.lane, name)
    }

    /// Whether this turn has started a new generation, so that every older entry is absent.
    pub fn was_reset(&self) -> bool {
        self.was_reset
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        timeout_at(self.deadline, self.connection.query(sql, params)).await?
    }

    pub async fn row(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.query(sql, params).await?.pop().ok_or_else(|| Error::internal(format_args!("no row from {sql}")))
    }

    /// Runs a script that follows `lua/lib/head.lua`, whose key and two arguments go ahead of these.
    /// If Redis has another head, this resets the lane and runs the script again.
    pub async fn run<T: FromRedisValue>(&mut self, script: &Script, keys: &[String], args: &[&[u8]]) -> Result<T> {
        let keys = [&[self.key("head")], keys].concat();
        for _ in 0..4 {
            match self.call(script, &keys, &self.head, args).await? {
                Reply::Done { head, result } => {
                    self.head = head;
                    return Ok(redis::from_redis_value(result)?);
                }
                Reply::Diverged { found } => {
                    if let Reply::Done { head, .. } = self.call(&RESET, &keys[..1], &found, &[]).await? {
                        (self.head, self.was_reset) = (head, true);
                        RESETS.inc();
                    }
                }
            }
        }
        Err(Error::redis_unavailable("a lane's head keeps changing; do two deployments share WEIR_REDIS_PREFIX?"))
    }

    /// Resets the lane if Redis is out of step.
    pub async fn check(&mut self) -> Result<()> {
        self.run(&CHECK, &[], &[]).await
    }

    async fn call(&self, script: &Script, keys: &[String], head: &[u8], args: &[&[u8]]) -> Result<Reply> {
        let nonce = random_hex::<8>();
        let args = [&[head, nonce.as_bytes()], args].concat();
        let (started, run) = (Instant::now(), || self.redis.run::<Vec<Value>>(script, keys, &args));
        let reply = match timeout_at(self.deadline, run()).await? {
            // The connection may only have been stale. If the first call did run, the second finds another head.
            Err(error) if error.is(code::REDIS_UNAVAILABLE) && started.elapsed() < Duration::from_millis(100) => {
                timeout_at(self.deadline, run()).await?
            }
            reply => reply,
        };
        let mut parts = reply?.into_iter();
        match (parts.next(), parts.next(), parts.next()) {
            (Some(Value::BulkString(tag)), Some(Value::BulkString(head)), Some(result)) if tag == b"ok" => {
                Ok(Reply::Done { head, result })
            }
            (Some(Value::BulkString(tag)), Some(Value::BulkString(found)), None) if tag == b"diverged" => {
                Ok(Reply::Diverged { found })
            }
            _ => Err(Error::redis_unavailable("a script's reply has the wrong shape")),
        }
    }

    /// Runs `writes`, stores the head and commits, in one round trip. After an error the outcome is unknown.
    pub async fn commit(self, writes: &[Statement<'_>]) -> Result<Vec<Vec<Row>>> {
        self.commit_with(("SELECT weir.finish_turn($1, $2, $3)", &[]), writes).await
    }

    /// The same, ending with a statement that does more than `weir.finish_turn($1, $2, $3)`. Its own parameters start at `$4`.
    pub async fn commit_with(mut self, finishing: Statement<'_>, writes: &[Statement<'_>]) -> Result<Vec<Vec<Row>>> {
        let head = String::from_utf8_lossy(&self.head);
        let params = [&[&self.lane as _, &head as _, &self.was_reset as _], finishing.1].concat();
        let closing: [Statement; 2] = [(finishing.0, &params), ("COMMIT", &[])];
        let mut results = timeout_at(self.deadline, pipeline(&self.connection, writes, &closing)).await??;
        self.connection.mark_idle();
        results.truncate(writes.len());
        Ok(results)
    }
}

enum Reply {
    Done { head: Vec<u8>, result: Value },
    Diverged { found: Vec<u8> },
}

/// Sends statements in order without waiting between them, and fails with the first that fails. A COMMIT after a
/// failed statement rolls back, and one after a statement that could not be encoded is never sent.
async fn pipeline(connection: &Connection, first: &[Statement<'_>], then: &[Statement<'_>]) -> Result<Vec<Vec<Row>>> {
    let client = connection.client();
    // Preparing in mid-pipeline would let later statements overtake.
    let mut prepared = Vec::with_capacity(first.len() + then.len());
    for (sql, params) in first.iter().chain(then) {
        prepared.push((client.prepare_cached(sql).await?, *params));
    }
    let mut queries = Vec::with_capacity(prepared.len());
    for (statement, params) in &prepared {
        let mut query = Box::pin(maybe_done(client.query(statement, params)));
        // The first poll sends it.
        let failed = poll!(&mut query).is_ready() && query.as_mut().output_mut().is_some_and(|rows| rows.is_err());
        queries.push(query);
        if failed {
            break;
        }
    }
    // Read in order, so that the error is the first statement's and not a later one's "transaction is aborted".
    let mut results = Vec::with_capacity(queries.len());
    for mut query in queries {
        (&mut query).await;
        results.extend(query.as_mut().take_output().transpose()?);
    }
    Ok(results)
}

//! One turn on a lane: lock its row, run scripts that check and advance its head, then commit results and head together.

use std::time::Duration;

use redis::FromRedisValue;
use tokio::time::{Instant, timeout_at};
use tokio_postgres::Row;

use super::head::Head;
use crate::{
    error::{Error, Result, code},
    store::{BEGIN, Connection, Params, Postgres, Redis, Script, Statement, Stores},
};

/// weir.end_overdue_holders ends a turn that keeps others waiting for longer.
const DEADLINE: Duration = Duration::from_secs(3);

static CHECK: Script = Script::new("lane/check");

/// A turn's transaction. Dropping it rolls it back. If a script has written by then, the lane's next turn resets it.
pub struct Locked {
    pub connection: Connection,
    pub deadline: Instant,
}

impl Locked {
    /// Waits of 1 s, which together outlast any holder of a lane.
    pub const TRIES: usize = 4;

    /// Begins, and in the same round trip runs statements, of which the first locks lanes.
    pub async fn begin(
        postgres: &Postgres,
        statements: &[Statement<'_>],
        mut tries: usize,
    ) -> Result<(Self, Vec<Vec<Row>>)> {
        let opening = [&[(BEGIN, &[][..])], statements].concat();
        loop {
            let (connection, deadline) = (postgres.turn_connection().await?, Instant::now() + DEADLINE);
            match timeout_at(deadline, connection.pipeline(&opening)).await? {
                Err(error) if error.is(code::LOCKED) && tries > 1 => tries -= 1,
                results => return Ok((Self { connection, deadline }, results?.split_off(1))),
            }
        }
    }

    /// Sends `writes`, and as soon as `heads` has the lanes' new heads, stores those and commits. After an error the
    /// outcome is unknown. `recorded` is whether the writes add to the ledger.
    pub async fn commit(
        mut self,
        writes: &[Statement<'_>],
        heads: impl Future<Output = Result<Vec<Head>>>,
        recorded: bool,
    ) -> Result<Vec<Vec<Row>>> {
        let finish = async {
            let heads = heads.await?;
            let (lanes, tokens, resets): (Vec<_>, Vec<_>, Vec<_>) =
                heads.iter().map(|head| (&*head.lane, head.token(), head.was_reset)).collect();
            let finish: Statement = ("SELECT weir.finish_turn($1, $2, $3, $4)", &[&lanes, &tokens, &resets, &recorded]);
            self.connection.pipeline(&[finish, ("COMMIT", &[])]).await
        };
        let both = async {
            let writing = self.connection.send(writes).await?;
            Ok::<_, Error>(tokio::join!(writing, finish))
        };
        let (written, finished) = timeout_at(self.deadline, both).await??;
        // A write that fails makes the finish fail too, and has the better error.
        let (results, _) = (written?, finished?);
        self.connection.mark_idle();
        Ok(results)
    }
}

/// A turn on one lane.
pub struct Turn {
    locked: Locked,
    redis: Redis,
    pub head: Head,
}

impl Turn {
    /// Locks the lane, and in the same round trip runs `reads`, each on a snapshot that is newer than the lock.
    pub async fn begin<const N: usize>(
        stores: &Stores,
        lane: &str,
        reads: [Statement<'_>; N],
    ) -> Result<(Self, [Vec<Row>; N])> {
        let locking: Statement = ("SELECT weir.begin_turn($1)", &[&lane]);
        let (locked, results) =
            Locked::begin(&stores.postgres, &[&[locking], &reads[..]].concat(), Locked::TRIES).await?;
        let mut results = results.into_iter();
        let row =
            results.next().and_then(|mut rows| rows.pop()).ok_or_else(|| Error::internal("a turn has no head"))?;
        let head = row.try_get::<_, Option<&str>>(0)?;
        let head = head.ok_or_else(|| Error::new(404, "unknown_lane", format!("there is no lane {lane}")))?;
        let head = Head::new(&stores.redis, lane, head, locked.deadline);
        Ok((
            Self { locked, redis: stores.redis.clone(), head },
            std::array::from_fn(|_| results.next().unwrap_or_default()),
        ))
    }

    /// The Redis key of an entry in this lane.
    pub fn key(&self, name: &str) -> String {
        self.redis.lane_key(&self.head.lane, name)
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        timeout_at(self.locked.deadline, self.locked.connection.query(sql, params)).await?
    }

    pub async fn row(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        timeout_at(self.locked.deadline, self.locked.connection.row(sql, params)).await?
    }

    /// See [`Head::run`].
    pub async fn run<T: FromRedisValue>(&mut self, script: &Script, keys: &[String], args: &[&[u8]]) -> Result<T> {
        self.head.run(script, keys, args).await
    }

    /// Resets the lane if Redis is out of step.
    pub async fn check(&mut self) -> Result<()> {
        self.run(&CHECK, &[], &[]).await
    }

    /// See [`Locked::commit`].
    pub async fn commit(self, writes: &[Statement<'_>]) -> Result<Vec<Vec<Row>>> {
        self.locked.commit(writes, async { Ok(vec![self.head]) }, false).await
    }
}

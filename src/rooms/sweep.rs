//! The sweep, in rounds of one shard and at most 500 silent waiters. A round lists the silent, records them in Postgres,
//! and only then removes their entries from Redis. One that stops anywhere leaves entries that the next finds again.
//!
//! Whether silence may be believed is decided in one place, `weir.has_listened`.

use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use postgres_types::Json;
use serde::Serialize;
use tokio::time::sleep;
use tokio_postgres::Row;

use super::{Rooms, heartbeats, ticket::RoomId, upkeep::trouble_in};
use crate::{error::Result, store::Script};

/// As in the script.
const MAX_SILENT: usize = 500;
/// A round may come due sooner than was said, if another process has just begun one or a room has got a short limit.
const MAX_WAIT_MS: i32 = 250;

static WATCH: Script = Script::new("rooms/watch");

/// What a round found in one room.
#[derive(Debug, Serialize)]
struct Look {
    room: RoomId,
    absent_seconds: i32,
    reached: i64,
    set: i64,
    quiet_ms: i32,
    silent: Vec<i64>,
    /// Whether there may be more who are silent.
    cut_short: bool,
}

type Found = Vec<(RoomId, i32, i64, i64, i32, Vec<i64>)>;

impl Rooms {
    /// Runs a round in a shard, or if none is due, waits until one may be.
    pub async fn sweep(self, shard: i32) -> Result<bool> {
        let begun = self.0.upkeep.postgres.row("SELECT * FROM weir.begin_round($1)", &[&shard]).await?;
        match begun.try_get("round")? {
            Some(round) => self.run_round(shard, round, &begun).await?,
            None => {
                let wait_ms =
                    begun.try_get::<_, Option<i32>>("wait_ms")?.map_or(2 * MAX_WAIT_MS, |ms| ms.clamp(1, MAX_WAIT_MS));
                sleep(Duration::from_millis(wait_ms as u64)).await;
            }
        }
        Ok(true)
    }

    async fn run_round(&self, shard: i32, round: i64, begun: &Row) -> Result<()> {
        let (postgres, redis) = (&self.0.upkeep.postgres, &self.0.upkeep.redis);
        let sets = begun.try_get::<_, Vec<RoomId>>("rooms")?.into_iter().map(|room| heartbeats::key(redis, room));
        let keys: Vec<_> = [heartbeats::witness_key(redis, shard)].into_iter().chain(sets).collect();
        let (token, nonce) = (begun.try_get::<_, i64>("token")?.to_string(), rand::random::<u64>().to_string());
        let args = [&token, &nonce, begun.try_get::<_, &str>("looks")?].map(str::as_bytes);
        let (matched, token, redis_run, refused, found): (bool, i64, String, bool, Found) =
            match redis.run(&WATCH, &keys, &args).await {
                Ok(watched) => watched,
                Err(error) => return self.0.heartbeats.postpone(shard, error.code()).await.and(Err(error)),
            };
        let silent_count: usize = found.iter().map(|(.., silent)| silent.len()).sum();
        let look = |(room, absent_seconds, reached, set, quiet_ms, silent)| {
            let cut_short = quiet_ms == 0 && silent_count >= MAX_SILENT;
            Look { room, absent_seconds, reached, set, quiet_ms, silent, cut_short }
        };
        let looks: Vec<_> = found.into_iter().map(look).collect();

        // If this fails the new token goes unrecorded, which postpones the sweep too.
        let record = "SELECT weir.record_round($1, $2, $3, $4, $5, $6, $7)";
        let began_at: Option<Timestamp> =
            postgres.value(record, &[&shard, &round, &matched, &token, &redis_run, &refused, &Json(&looks)]).await?;
        if began_at.is_none() || silent_count == 0 {
            return Ok(());
        }
        let sweep = postgres.row("SELECT * FROM weir.sweep_rooms($1, $2)", &[&began_at, &Json(&looks)]).await?;
        let swept: Vec<RoomId> = sweep.try_get("swept")?;
        let remove = async |look: &Look| {
            redis.command::<()>(redis::cmd("ZREM").arg(heartbeats::key(redis, look.room)).arg(&look.silent)).await
        };
        try_join_all(looks.iter().filter(|look| swept.contains(&look.room)).map(remove).collect::<Vec<_>>()).await?;
        trouble_in(&sweep)
    }
}

//! Heartbeats, which are the only thing that a room keeps in Redis. `lua/rooms/beats.lua` says how.
//!
//! A poll is answered only once its heartbeat is in Redis, or Postgres knows that it isn't and has postponed the sweep.

use std::{mem, sync::Arc, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use redis::FromRedisValue;
use tokio::time::{Instant, timeout};

use super::ticket::RoomId;
use crate::{
    error::{Error, Result},
    http,
    store::{Caller, Class, Database, Postgres, Redis, Script, Stores},
    telemetry,
};

/// A room's shard is its id modulo this, in SQL too.
pub const SHARDS: usize = 8;
/// Keeps a script to about a millisecond.
pub const MAX_AT_ONCE: usize = 500;
/// A Redis that hangs holds polls up for no longer.
const PATIENCE: Duration = Duration::from_millis(500);
/// A postponement reaches this far ahead, and Redis is left alone meanwhile.
const COVER_MS: i32 = 1000;
/// With refusals in more rooms than this, their whole shards are postponed.
const MAX_ROOMS_OWNED_UP: usize = 20;

static BEAT: Script = Script::new("rooms/beat");
static OWN_UP: Script = Script::new("rooms/own_up");

#[derive(Clone)]
pub struct Heartbeats(Arc<Shared>);

struct Shared {
    redis: Redis,
    /// Polls wait for a postponement, so it is one of the answers.
    postgres: Postgres,
    /// For each shard.
    covered_until: [tokio::sync::Mutex<Instant>; SHARDS],
    turned_away: Mutex<HashSet<RoomId>>,
    lost: Counter,
}

fn shard_of(room: RoomId) -> i32 {
    room.rem_euclid(SHARDS as i32)
}

pub fn witness_key(redis: &Redis, shard: i32) -> String {
    redis.lane_key(&format!("rooms:{shard}"), "witness")
}

pub fn key(redis: &Redis, room: RoomId) -> String {
    redis.lane_key(&format!("rooms:{}", shard_of(room)), &format!("heartbeats:{room}"))
}

/// Runs a script on some serials of a room's heartbeats.
pub async fn run<T: FromRedisValue>(redis: &Redis, script: &Script, room: RoomId, serials: &[i64]) -> Result<T> {
    let mut buffers = vec![itoa::Buffer::new(); 1 + serials.len()];
    let numbers = [room.into()].into_iter().chain(serials.iter().copied());
    let args: Vec<_> =
        buffers.iter_mut().zip(numbers).map(|(buffer, number)| buffer.format(number).as_bytes()).collect();
    redis.run(script, &[witness_key(redis, shard_of(room)), key(redis, room)], &args).await
}

impl Heartbeats {
    pub fn new(stores: &Stores<Database>) -> Self {
        let lost =
            telemetry::register("room_heartbeats_lost", "Polls whose heartbeat Redis didn't take", Counter::default());
        Self(Arc::new(Shared {
            redis: stores.redis.clone(),
            postgres: stores.postgres.class(Class::Answers).for_caller(Caller::Work("postponing the sweep")),
            covered_until: std::array::from_fn(|_| Instant::now().into()),
            turned_away: Mutex::default(),
            lost,
        }))
    }

    pub async fn record(&self, room: RoomId, serials: &[i64]) -> Result<()> {
        if serials.is_empty() {
            return Ok(());
        }
        let shard = shard_of(room);
        if !self.0.covered_until[shard as usize].try_lock().is_ok_and(|until| *until > Instant::now()) {
            let written = timeout(PATIENCE, run::<()>(&self.0.redis, &BEAT, room, serials)).await;
            let Err(error) = written.map_err(Error::redis_unavailable).flatten() else { return Ok(()) };
            telemetry::report("recording heartbeats", &error);
            self.postpone(shard, error.code()).await?;
        }
        self.0.lost.inc_by(serials.len() as u64);
        Ok(())
    }

    /// Returns once Postgres knows that the shard's heartbeats are being lost now. Concurrent callers share one statement.
    pub async fn postpone(&self, shard: i32, cause: &str) -> Result<()> {
        let lost_at = Instant::now();
        let mut covered_until = self.0.covered_until[shard as usize].lock().await;
        if *covered_until <= lost_at {
            let until = Instant::now() + Duration::from_millis(COVER_MS as u64);
            self.0.postgres.execute("SELECT weir.postpone_shard($1, $2, $3)", &[&shard, &cause, &COVER_MS]).await?;
            *covered_until = until;
        }
        Ok(())
    }

    /// Notes that a visitor got a 500 or a 503, which is weir's silence and not the visitor's.
    pub fn turned_away(&self, room: RoomId) {
        self.0.turned_away.lock().insert(room);
    }

    /// Postpones the sweep wherever a visitor has been turned away. A process that can't reach Postgres leaves word in
    /// Redis for those that can.
    pub async fn own_up(self) -> Result<bool> {
        let rooms = Vec::from_iter(mem::take(&mut *self.0.turned_away.lock()));
        // A visitor with many cookies may be refused before its room is known.
        let anywhere = http::take_head_refusal();
        let shards = Vec::from_iter(
            (0..SHARDS as i32).filter(|&shard| anywhere || rooms.iter().any(|&room| shard_of(room) == shard)),
        );
        if shards.is_empty() {
            return Ok(false);
        }
        let (postpone, ids) = match rooms.len() {
            ..=MAX_ROOMS_OWNED_UP if !anywhere => {
                ("SELECT weir.postpone_sweep(unnest($1::integer[]), 'polls_refused')", &rooms)
            }
            _ => ("SELECT weir.postpone_shard(unnest($1::integer[]), 'polls_refused')", &shards),
        };
        let told = self.0.postgres.execute(postpone, &[ids]).await;
        if told.is_err() {
            for &shard in &shards {
                let noted = self.0.redis.run::<()>(&OWN_UP, &[witness_key(&self.0.redis, shard)], &[]).await;
                noted.inspect_err(|_| self.0.turned_away.lock().extend(&rooms))?;
            }
        }
        told.map(|()| false)
    }
}

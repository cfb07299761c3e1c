//! Pools in Redis. Nothing here fails a decision: what Redis can't give is loaded, and what it can't take voids its head.
//!
//! `lua/metering/entries.lua` describes a lane's hash. Values are postcard, and terms start with their version in digits.

use std::{io::Write, sync::Arc, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use redis::Value;
use tokio::time::{sleep, timeout};
use tokio_postgres::Row;

use super::{
    load,
    pool::{Pool, Terms},
    router::LaneNumber,
};
use crate::{
    error::{Error, Result, code},
    lane::Head,
    outbox::relay::{Changes, Feed},
    store::{Redis, Script},
    telemetry,
};

/// The name of a lane's hash. Raise its number when the shape of an entry changes.
const ENTRIES: &str = "pools:1";
/// A turn waits no longer for Redis, and later turns don't wait at all.
const PATIENCE: Duration = Duration::from_millis(500);
const PROBE_EVERY: Duration = Duration::from_millis(250);

static STORE: Script = Script::new("metering/store");
static STORE_WHEN_FULL: Script = Script::allowing_oom("metering/store");
static APPLY: Script = Script::new("metering/apply");
static APPLY_WHEN_FULL: Script = Script::allowing_oom("metering/apply");

pub const FEED: Feed =
    Feed { lanes: "metering:", claim: "SELECT * FROM weir.claim_pools($1, $2)", changes, script: &APPLY };

#[derive(Clone)]
pub struct Cache {
    pub redis: Redis,
    /// The lanes whose Redis has failed, and has not answered a probe since.
    avoided: Arc<Mutex<HashSet<LaneNumber>>>,
}

/// The head that some entries were written under, and then each pool's terms and counters.
pub struct Reading(Vec<Value>);

impl Reading {
    /// The pools in the order that they were asked for, if they were written under this head. One is `None` unless it is whole.
    pub fn under(&self, head: &str) -> Option<impl Iterator<Item = Option<Pool>>> {
        let (held, entries) = self.0.split_first()?;
        (bytes(held)? == head.as_bytes()).then(|| entries.chunks_exact(2).map(|entry| decode(&entry[0], &entry[1])))
    }
}

fn bytes(value: &Value) -> Option<&[u8]> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}

fn decode(terms: &Value, counters: &Value) -> Option<Pool> {
    let terms = bytes(terms)?.splitn(2, |&byte| byte == b':').nth(1)?;
    Some(Pool { terms: postcard::from_bytes(terms).ok()?, counters: postcard::from_bytes(bytes(counters)?).ok()? })
}

fn encode(terms: &Terms) -> Result<Vec<u8>> {
    let mut entry = Vec::with_capacity(64);
    write!(entry, "{}:", terms.version).map_err(Error::internal)?;
    postcard::to_extend(terms, entry).map_err(Error::internal)
}

fn field(kind: u8, pool: i32) -> Vec<u8> {
    [&[kind], itoa::Buffer::new().format(pool).as_bytes()].concat()
}

impl Cache {
    pub fn new(redis: &Redis) -> Self {
        Self { redis: redis.clone(), avoided: Arc::default() }
    }

    pub async fn read(&self, lane: LaneNumber, pools: &[i32]) -> Option<Reading> {
        self.attempt(lane, self.try_read(lane, pools)).await
    }

    pub async fn try_read(&self, lane: LaneNumber, pools: &[i32]) -> Result<Reading> {
        let mut command = redis::Cmd::with_capacity(3 + 2 * pools.len(), 64 + 16 * pools.len());
        command.arg("HMGET").arg(self.key(lane)).arg("head");
        for &pool in pools {
            command.arg(field(b't', pool)).arg(field(b'c', pool));
        }
        match self.redis.command(&command).await? {
            Value::Array(values) if values.len() == 1 + 2 * pools.len() => Ok(Reading(values)),
            _ => Err(Error::redis_unavailable("a reply has the wrong shape")),
        }
    }

    /// Stores pools' counters, and the terms of those that are marked. Either way the lane has a new head afterwards.
    pub async fn write(&self, lane: LaneNumber, head: &mut Head, pools: &[(i32, &Pool, bool)]) -> Result<()> {
        let mut entries = Vec::with_capacity(2 * pools.len());
        for &(id, Pool { terms, counters }, with_terms) in pools {
            if with_terms {
                entries.extend([field(b't', id), encode(terms)?]);
            }
            entries.extend([
                field(b'c', id),
                postcard::to_extend(counters, Vec::with_capacity(64)).map_err(Error::internal)?,
            ]);
        }
        let keys = [self.key(lane)];
        let mut args = Vec::from_iter([&b"add"[..]].into_iter().chain(entries.iter().map(Vec::as_slice)));
        let store = async {
            match head.run::<()>(&STORE, &keys, &args).await {
                Err(error) if error.is(code::REDIS_FULL) => {
                    args[0] = b"replace";
                    head.run(&STORE_WHEN_FULL, &keys, &args).await
                }
                stored => stored,
            }
        };
        if self.attempt(lane, store).await.is_none() {
            head.void();
        }
        Ok(())
    }

    /// Removes pools, so that they are loaded again.
    pub async fn forget(&self, lane: LaneNumber, head: &mut Head, pools: &[i32]) -> Result<()> {
        let args: Vec<_> = pools.iter().flat_map(|&pool| forgetting(pool)).collect();
        head.run(&APPLY_WHEN_FULL, &[self.key(lane)], &Vec::from_iter(args.iter().map(Vec::as_slice))).await
    }

    fn key(&self, lane: LaneNumber) -> String {
        self.redis.lane_key(&lane.name(), ENTRIES)
    }

    async fn attempt<T>(&self, lane: LaneNumber, work: impl Future<Output = Result<T>>) -> Option<T> {
        if self.avoided.lock().contains(&lane) {
            return None;
        }
        let error = match timeout(PATIENCE, work).await.map_err(Error::redis_unavailable).flatten() {
            Ok(done) => return Some(done),
            Err(error) => error,
        };
        telemetry::report("deciding without Redis", &error);
        if error.is(code::REDIS_UNAVAILABLE) && self.avoided.lock().insert(lane) {
            tokio::spawn(self.clone().avoid(lane));
        }
        None
    }

    /// Keeps a lane's turns away from Redis until it answers in good time again.
    async fn avoid(self, lane: LaneNumber) {
        loop {
            sleep(PROBE_EVERY).await;
            let (started, probe) = (std::time::Instant::now(), self.try_read(lane, &[]).await);
            if started.elapsed() < PATIENCE / 2 && !probe.is_err_and(|error| error.is(code::REDIS_UNAVAILABLE)) {
                break;
            }
        }
        self.avoided.lock().remove(&lane);
    }
}

fn forgetting(pool: i32) -> [Vec<u8>; 2] {
    [pool.to_string().into(), Vec::new()]
}

/// What the relay gives `apply.lua` for a row of `weir.claim_pools`.
fn changes(claimed: &Row) -> Result<Changes> {
    let mut args: Vec<_> = claimed.try_get::<_, Vec<i32>>("forgotten")?.into_iter().flat_map(forgetting).collect();
    for (id, pool) in load::terms(claimed)? {
        args.extend([id.to_string().into(), encode(&pool.terms)?]);
    }
    Ok(Changes { entries: vec![ENTRIES.into()], args })
}

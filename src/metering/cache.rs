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
/// For each call. After one has taken longer, turns leave Redis alone until it answers a probe.
const PATIENCE: Duration = Duration::from_millis(500);
const PROBE_EVERY: Duration = Duration::from_millis(250);

static STORE: Script = Script::new("metering/store");
static STORE_WHEN_FULL: Script = Script::allowing_oom("metering/store");
static APPLY: Script = Script::new("metering/apply");
static APPLY_WHEN_FULL: Script = Script::allowing_oom("metering/apply");

/// The arrays come as columns, as in [`load::LOAD_SQL`], and `ids` only in the first row.
const CLAIM_SQL: &str =
    "SELECT CASE WHEN first = 1 THEN c.ids END AS ids, lists.* FROM weir.claim_pools($1, $2) c, LATERAL (
    SELECT generate_series(1, 1) AS first, unnest(forgotten) AS forgotten, unnest(terms) AS terms,
        unnest(allowances) AS allowances, unnest(credits) AS credits) lists";

pub const FEED: Feed = Feed { lanes: "metering:", claim: CLAIM_SQL, changes, script: &APPLY, patience: PATIENCE };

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
        (bytes(held)? == head.as_bytes())
            .then(|| entries.as_chunks().0.iter().map(|[terms, counters]| decode(terms, counters)))
    }
}

fn bytes(value: &Value) -> Option<&[u8]> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}

fn decode(terms: &Value, counters: &Value) -> Option<Pool> {
    let terms = bytes(terms)?.splitn(2, |&byte| byte == b':').nth(1)?;
    Some(Pool { terms: postcard::from_bytes(terms).ok()?, counters: postcard::from_bytes(bytes(counters)?).ok()? })
}

fn encode(terms: &Terms, out: &mut Vec<u8>) -> Result<()> {
    write!(out, "{}:", terms.version).map_err(Error::internal)?;
    postcard::to_extend(terms, out).map_err(Error::internal)
}

/// Appends the name of a pool's terms (`t`) or counters (`c`) in its lane's hash.
fn put_field(out: &mut Vec<u8>, kind: u8, pool: i32) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(pool).as_bytes());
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
        let mut field = Vec::new();
        for (kind, pool) in pools.iter().flat_map(|&pool| [(b't', pool), (b'c', pool)]) {
            field.clear();
            put_field(&mut field, kind, pool);
            command.arg(&field[..]);
        }
        match self.redis.command(&command).await? {
            Value::Array(values) if values.len() == 1 + 2 * pools.len() => Ok(Reading(values)),
            _ => Err(Error::redis_unavailable("a reply has the wrong shape")),
        }
    }

    /// Stores pools' counters, and the terms of those that are marked. Either way the lane has a new head afterwards.
    pub async fn write(&self, lane: LaneNumber, head: &mut Head, pools: &[(i32, &Pool, bool)]) -> Result<()> {
        // All the fields and values are written to one buffer, and then cut at their ends.
        let (mut buffer, mut ends) = (Vec::with_capacity(64 * pools.len()), vec![0]);
        for &(id, Pool { terms, counters }, with_terms) in pools {
            for &kind in if with_terms { &b"tc"[..] } else { b"c" } {
                put_field(&mut buffer, kind, id);
                ends.push(buffer.len());
                match kind {
                    b't' => encode(terms, &mut buffer)?,
                    _ => postcard::to_extend(counters, &mut buffer).map_err(Error::internal)?,
                }
                ends.push(buffer.len());
            }
        }
        let keys = [self.key(lane)];
        let mut args =
            Vec::from_iter([&b"add"[..]].into_iter().chain(ends.windows(2).map(|ends| &buffer[ends[0]..ends[1]])));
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

/// What the relay gives `apply.lua` for what it has claimed.
fn changes(claimed: &[Row]) -> Result<Changes> {
    let mut args: Vec<_> = load::column(claimed, "forgotten")?.into_iter().flat_map(forgetting).collect();
    for (id, pool) in load::terms(claimed)? {
        let mut terms = Vec::new();
        encode(&pool.terms, &mut terms)?;
        args.extend([id.to_string().into(), terms]);
    }
    Ok(Changes { entries: vec![ENTRIES.into()], args })
}

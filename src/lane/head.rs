//! The Redis side of a turn: scripts that check the lane's head and advance it, and the reset when it differs.

use std::{sync::LazyLock, time::Duration};

use prometheus_client::metrics::counter::Counter;
use redis::{FromRedisValue, Value};
use tokio::time::{Instant, timeout_at};

use crate::{
    error::{Error, Result, code},
    store::{Redis, Script},
    telemetry,
    value::random_hex,
};

static RESET: Script = Script::new("lane/reset");
static RESETS: LazyLock<Counter> =
    LazyLock::new(|| telemetry::register("lane_resets", "Turns that found Redis out of step", Counter::default()));

pub struct Head {
    redis: Redis,
    pub(super) lane: String,
    key: String,
    /// What Redis should hold now.
    token: Vec<u8>,
    /// Whether this turn has started a new generation, so that every older entry is absent.
    pub was_reset: bool,
    deadline: Instant,
}

enum Reply {
    Done { head: Vec<u8>, result: Value },
    Diverged { found: Vec<u8> },
}

impl Head {
    pub fn new(redis: &Redis, lane: &str, stored: &str, deadline: Instant) -> Self {
        LazyLock::force(&RESETS);
        let key = redis.lane_key(lane, "head");
        Self { redis: redis.clone(), lane: lane.to_owned(), key, token: stored.into(), was_reset: false, deadline }
    }

    pub fn token(&self) -> String {
        String::from_utf8_lossy(&self.token).into_owned()
    }

    /// Takes a head that Redis doesn't hold. Once that is committed, whatever Redis has or receives late is void.
    pub fn void(&mut self) {
        self.token = random_hex::<16>().into();
    }

    /// Runs a script that follows `lua/lib/head.lua`, whose key and two arguments go ahead of these.
    /// If Redis has another head, this resets the lane and runs the script again.
    pub async fn run<T: FromRedisValue>(&mut self, script: &Script, keys: &[String], args: &[&[u8]]) -> Result<T> {
        let keys: Vec<&str> = [&self.key].into_iter().chain(keys).map(String::as_str).collect();
        for _ in 0..4 {
            match self.call(script, &keys, &self.token, args).await? {
                Reply::Done { head, result } => {
                    self.token = head;
                    return Ok(redis::from_redis_value(result)?);
                }
                Reply::Diverged { found } => {
                    if let Reply::Done { head, .. } = self.call(&RESET, &keys[..1], &found, &[]).await? {
                        (self.token, self.was_reset) = (head, true);
                        RESETS.inc();
                    }
                }
            }
        }
        Err(Error::redis_unavailable("a lane's head keeps changing; do two deployments share WEIR_REDIS_PREFIX?"))
    }

    async fn call(&self, script: &Script, keys: &[&str], head: &[u8], args: &[&[u8]]) -> Result<Reply> {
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
}

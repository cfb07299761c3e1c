//! Postgres and Redis: connections, scripts, migrations and wake-ups.

mod health;
mod listener;
pub mod migrate;
mod postgres;
mod postgres_server;
mod redis;
mod redis_server;
mod script;
mod trust;

use anyhow::Context;

pub use self::{
    health::{Health, Status},
    listener::{Listener, Wakeups},
    postgres::{Connection, Params, Postgres},
    redis::{Info, Redis},
    script::Script,
};
use crate::config::{ServeConfig, StoreConfig};

/// Both stores. Nothing connects until it is used.
#[derive(Clone)]
pub struct Stores {
    pub postgres: Postgres,
    pub redis: Redis,
}

impl Stores {
    pub fn new(config: &StoreConfig) -> anyhow::Result<Self> {
        let redis = Redis::new(&config.redis_url, &config.redis_prefix, &config.tls);
        Ok(Self { postgres: Postgres::new(config)?, redis: redis.context("REDIS_URL can't be used")? })
    }

    /// The Redis that `WEIR_STREAM_REDIS_URL` names, if the streams have their own.
    pub fn stream_redis(&self, config: &ServeConfig) -> anyhow::Result<Option<Redis>> {
        let redis = config.stream_redis_url.as_ref().map(|url| self.redis.at(url));
        redis.transpose().context("WEIR_STREAM_REDIS_URL can't be used")
    }
}

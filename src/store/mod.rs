//! Postgres and Redis: connections and their budget, scripts, migrations and wake-ups.

mod budget;
mod caller;
mod connection;
mod database;
mod health;
mod listener;
pub mod migrate;
mod postgres;
mod postgres_hosts;
mod postgres_server;
mod postgres_url;
mod redis;
mod redis_server;
mod script;
mod trust;
pub mod zones;

use anyhow::Context;

pub use self::{
    budget::Class,
    caller::Caller,
    connection::{BEGIN, BEGIN_SNAPSHOT, Connection, Params, Statement},
    database::Database,
    health::{Health, Status},
    listener::{Listener, Wakeups},
    postgres::Postgres,
    redis::{Info, Redis},
    script::Script,
};
use crate::config::{ServeConfig, StoreConfig};

/// Both stores, for one class of work. `Stores<Database>` is the same before a class is named.
#[derive(Clone)]
pub struct Stores<P = Postgres> {
    pub postgres: P,
    pub redis: Redis,
}

impl Stores<Database> {
    /// Nothing connects until it is used.
    pub fn new(config: &StoreConfig) -> anyhow::Result<Self> {
        let redis = Redis::new(&config.redis_url, &config.redis_prefix, &config.tls);
        Ok(Self { postgres: Database::new(config)?, redis: redis.context("REDIS_URL can't be used")? })
    }

    pub fn class(&self, class: Class) -> Stores {
        Stores { postgres: self.postgres.class(class), redis: self.redis.clone() }
    }

    /// The Redis that `WEIR_STREAM_REDIS_URL` names, if the streams have their own.
    pub fn stream_redis(&self, config: &ServeConfig) -> anyhow::Result<Option<Redis>> {
        let redis = config.stream_redis_url.as_ref().map(|url| self.redis.at(url));
        redis.transpose().context("WEIR_STREAM_REDIS_URL can't be used")
    }
}

impl Stores {
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self { postgres: self.postgres.for_caller(caller), redis: self.redis.clone() }
    }

    pub fn patiently(&self) -> Self {
        Self { postgres: self.postgres.patiently(), redis: self.redis.clone() }
    }
}

//! Whether the stores answer right now.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Database, Stores};
use crate::{
    error::{Result, code},
    telemetry,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Down,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Health {
    pub postgres: Status,
    pub redis: Status,
}

/// The time of a round trip to each store, or `None` if it is down.
pub struct RoundTrips {
    pub postgres: Option<Duration>,
    pub redis: Option<Duration>,
}

impl Stores<Database> {
    /// Asks both stores, and logs the start or the end of an outage.
    pub async fn ping(&self) -> RoundTrips {
        let (postgres, redis) = tokio::join!(self.postgres.ping(), self.redis.ping());
        RoundTrips {
            postgres: logged(postgres, code::POSTGRES_UNAVAILABLE, "Postgres answers again"),
            redis: logged(redis, code::REDIS_UNAVAILABLE, "Redis answers again"),
        }
    }

    pub async fn health(&self) -> Health {
        let RoundTrips { postgres, redis } = self.ping().await;
        let [postgres, redis] = [postgres, redis].map(|took| if took.is_some() { Status::Ok } else { Status::Down });
        Health { postgres, redis }
    }
}

fn logged(ping: Result<Duration>, outage: &str, recovery: &str) -> Option<Duration> {
    match &ping {
        Ok(_) => telemetry::report_recovery(outage, recovery),
        Err(error) => telemetry::report("checking health", error),
    }
    ping.ok()
}

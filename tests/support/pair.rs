//! Two processes on one stack, for faults that only one of them suffers.

use super::{Process, Stack, proxy::Proxy};

/// The first process reaches both stores through the proxies.
pub struct Pair {
    pub first: Process,
    pub second: Process,
    pub postgres: Proxy,
    pub redis: Proxy,
    pub stack: Stack,
}

impl Pair {
    pub async fn start() -> Self {
        let stack = Stack::start().await;
        let (postgres, redis) = (Proxy::postgres(&stack).await, Proxy::redis(&stack).await);
        let urls = (stack.database_url_at(postgres.port), stack.redis_url_at(redis.port));
        let env = [("DATABASE_URL", &*urls.0), ("REDIS_URL", &*urls.1)];
        let (first, second) = tokio::join!(stack.serve_with(&env), stack.serve());
        Self { first, second, postgres, redis, stack }
    }
}

//! API keys. Postgres holds their digests, and each process keeps a copy that it refreshes on NOTIFY and each second.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio::{
    sync::Mutex,
    time::{sleep_until, timeout},
};

use super::headers::bearer;
use crate::{
    error::{Error, Result},
    store::{Caller, Class, Database, Postgres, Wakeups},
    telemetry,
};

const REFRESH_GAP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    /// Send usage, events, joins and notifications.
    Usage,
    /// Change settings and credit.
    Manage,
    /// Read balances, usage and metrics.
    Read,
    /// Everything, and the dashboard.
    Admin,
}

pub struct Key {
    pub name: String,
    pub digest: [u8; 32],
    scopes: Vec<Scope>,
    limiter: Option<DefaultDirectRateLimiter>,
}

impl Key {
    pub fn allows(&self, scope: Scope) -> bool {
        self.scopes.iter().any(|&held| held == scope || held == Scope::Admin)
    }
}

/// Keys are long and random, so a plain hash is enough.
pub fn digest_of(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}

#[derive(Clone)]
pub struct Keys(Arc<Shared>);

struct Shared {
    postgres: Postgres,
    root: Option<Arc<Key>>,
    stored: RwLock<HashMap<[u8; 32], Arc<Key>>>,
    /// When the latest refresh that succeeded began.
    refreshed_at: Mutex<Option<Instant>>,
}

impl Keys {
    pub fn new(database: &Database, root_key: Option<&str>) -> Self {
        let root = root_key.map(|secret| {
            Arc::new(Key { name: "root".into(), digest: digest_of(secret), scopes: vec![Scope::Admin], limiter: None })
        });
        Self(Arc::new(Shared {
            postgres: database.class(Class::Upkeep).for_caller(Caller::Work("refreshing keys")),
            root,
            stored: RwLock::default(),
            refreshed_at: Mutex::default(),
        }))
    }

    /// Checks an `Authorization` header against scopes, any of which will do, and against the key's rate.
    /// The rest of the request is then done out of that key's share.
    pub async fn authorize(&self, header: Option<&str>, scopes: &[Scope]) -> Result<Arc<Key>> {
        let Some(secret) = header.and_then(bearer) else {
            return Err(Error::new(401, "unauthorized", "send a key in the header Authorization: Bearer KEY"));
        };
        let Some(key) = self.find(&digest_of(secret)).await? else {
            return Err(Error::new(401, "unauthorized", "this key is unknown or revoked"));
        };
        if !scopes.iter().any(|&scope| key.allows(scope)) {
            let needed = scopes.iter().map(<&str>::from).collect::<Vec<_>>().join(" or ");
            return Err(Error::new(403, "forbidden", format!("this route needs a key with the scope {needed}")));
        }
        if key.limiter.as_ref().is_some_and(|limiter| limiter.check().is_err()) {
            return Err(Error::new(429, "rate_limited", "this key is over its requests per second"));
        }
        Caller::key(&key.digest).adopt();
        Ok(key)
    }

    /// The live key with that digest. One that was created a moment ago is found too.
    pub async fn find(&self, digest: &[u8; 32]) -> Result<Option<Arc<Key>>> {
        let cached = || {
            let root = self.0.root.as_ref().filter(|root| root.digest == *digest);
            root.cloned().or_else(|| self.0.stored.read().get(digest).cloned())
        };
        if let Some(key) = cached() {
            return Ok(Some(key));
        }
        self.refresh().await?;
        Ok(cached())
    }

    pub async fn keep_fresh(self, wakeups: Arc<Wakeups>) {
        loop {
            if let Err(error) = self.refresh().await {
                telemetry::report("refreshing keys", &error);
            }
            let _ = timeout(Duration::from_secs(1), wakeups.wait()).await;
        }
    }

    /// Concurrent callers share one query, and queries are spaced out, so a flood of wrong keys costs little.
    async fn refresh(&self) -> Result<()> {
        let asked_at = Instant::now();
        let mut refreshed_at = self.0.refreshed_at.lock().await;
        if *refreshed_at > Some(asked_at) {
            return Ok(());
        }
        if let Some(last) = *refreshed_at {
            sleep_until((last + REFRESH_GAP).into()).await;
        }
        let began = Instant::now();
        let live = "SELECT name, digest, scopes, rate FROM weir.keys WHERE revoked_at IS NULL";
        let rows = self.0.postgres.query(live, &[]).await?;

        let mut stored = self.0.stored.write();
        let key = |row: &tokio_postgres::Row| {
            let digest: [u8; 32] = row.get::<_, &[u8]>("digest").try_into().ok()?;
            // A key that is kept keeps the state of its limiter.
            let key = stored.get(&digest).cloned().unwrap_or_else(|| {
                let scopes = row.get::<_, Vec<&str>>("scopes").iter().filter_map(|scope| scope.parse().ok()).collect();
                let rate = row.get::<_, Option<i32>>("rate").and_then(|rate| NonZeroU32::new(rate.unsigned_abs()));
                let limiter = rate.map(|rate| RateLimiter::direct(Quota::per_second(rate)));
                Arc::new(Key { name: row.get("name"), digest, scopes, limiter })
            });
            Some((digest, key))
        };
        *stored = rows.iter().filter_map(key).collect();
        *refreshed_at = Some(began);
        Ok(())
    }
}

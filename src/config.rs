//! One process's settings, which come from its environment. Those that processes share live in Postgres.

use std::{collections::BTreeMap, env, net::IpAddr, num::NonZeroU32, path::PathBuf, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;

/// Where the stores are.
#[derive(Clone)]
pub struct StoreConfig {
    pub database_url: String,
    /// For LISTEN and migrations, if `database_url` leads to a pooler.
    pub direct_database_url: Option<String>,
    /// The most that a process opens.
    pub postgres_connections: usize,
    pub redis_url: String,
    pub redis_prefix: String,
    pub tls: TlsConfig,
}

impl StoreConfig {
    /// For private stores, which the environment's settings for reaching other servers must not affect.
    pub fn new(database_url: String, redis_url: String) -> Result<Self> {
        let redis_prefix = variable("WEIR_REDIS_PREFIX").unwrap_or_else(|| "weir".into());
        ensure!(!redis_prefix.contains(['{', '}']), "WEIR_REDIS_PREFIX must not contain braces, which mark hash tags");
        let postgres_connections = parsed("WEIR_POSTGRES_CONNECTIONS")?.unwrap_or(15);
        ensure!((5..=1000).contains(&postgres_connections), "WEIR_POSTGRES_CONNECTIONS must be from 5 to 1000");
        let tls = TlsConfig::default();
        Ok(Self { database_url, direct_database_url: None, postgres_connections, redis_url, redis_prefix, tls })
    }

    /// For the stores that `DATABASE_URL` and `REDIS_URL` name.
    pub fn from_env(database_url: String, redis_url: String) -> Result<Self> {
        let (direct_database_url, tls) = (variable("WEIR_DIRECT_DATABASE_URL"), TlsConfig::from_env()?);
        Ok(Self { direct_database_url, tls, ..Self::new(database_url, redis_url)? })
    }
}

/// What is said of TLS outside the stores' URLs.
#[derive(Clone)]
pub struct TlsConfig {
    pub verify: bool,
    /// libpq's variables, by the name of the URL parameter that overrides each.
    pub libpq: BTreeMap<&'static str, String>,
    /// libpq's default root file, if it exists.
    pub libpq_root: Option<PathBuf>,
    pub redis_root: Option<PathBuf>,
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self { verify: true, libpq: BTreeMap::new(), libpq_root: None, redis_root: None }
    }
}

impl TlsConfig {
    fn from_env() -> Result<Self> {
        let libpq = |name: &'static str| Some((name, variable(&format!("PG{}", name.to_uppercase()))?));
        Ok(Self {
            verify: parsed("WEIR_TLS_VERIFY")?.unwrap_or(true),
            libpq: ["sslmode", "sslrootcert", "sslcert", "sslkey"].into_iter().filter_map(libpq).collect(),
            libpq_root: env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|file| file.exists()),
            redis_root: variable("WEIR_REDIS_ROOT_CERT").map(PathBuf::from),
        })
    }
}

/// How a process serves.
pub struct ServeConfig {
    /// `None` is every interface.
    pub host: Option<String>,
    pub port: u16,
    /// HTTP connections at once, if the limit on open files allows as many.
    pub max_connections: usize,
    pub root_key: Option<String>,
    pub stream_redis_url: Option<String>,
    pub trusted_proxies: Vec<IpNet>,
    /// Addresses that webhooks may call although they are not public.
    pub webhook_allow: Vec<IpNet>,
    /// For each address, as is the next.
    pub public_joins_per_minute: u32,
    pub keyless_rankings_per_minute: u32,
}

impl ServeConfig {
    pub fn from_env() -> Result<Self> {
        let root_key = variable("WEIR_ROOT_KEY");
        if root_key.as_ref().is_some_and(|key| key.chars().count() < 24) {
            bail!("WEIR_ROOT_KEY must be at least 24 characters; `openssl rand -hex 24` makes one");
        }
        let max_connections = parsed("WEIR_MAX_CONNECTIONS")?.unwrap_or(8000);
        ensure!((20..=10_000_000).contains(&max_connections), "WEIR_MAX_CONNECTIONS must be from 20 to 10000000");
        Ok(Self {
            max_connections,
            host: variable("WEIR_HOST"),
            port: parsed("PORT")?.unwrap_or(8080),
            root_key,
            stream_redis_url: variable("WEIR_STREAM_REDIS_URL"),
            trusted_proxies: networks("WEIR_TRUSTED_PROXIES")?,
            webhook_allow: networks("WEIR_WEBHOOK_ALLOW")?,
            public_joins_per_minute: parsed("WEIR_PUBLIC_JOINS_PER_MINUTE")?.unwrap_or(120),
            keyless_rankings_per_minute: parsed("WEIR_RANKINGS_PER_MINUTE")?.map_or(6000, NonZeroU32::get),
        })
    }
}

/// An environment variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn required(name: &str) -> Result<String> {
    variable(name).with_context(|| format!("{name} is not set; to try weir without stores of your own, run `weir dev`"))
}

pub fn parsed<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(name: &str) -> Result<Option<T>> {
    variable(name).map(|value| value.parse().with_context(|| format!("{name} can't be {value:?}"))).transpose()
}

/// A list of addresses and CIDRs, separated by commas or spaces.
fn networks(name: &str) -> Result<Vec<IpNet>> {
    let list = variable(name).unwrap_or_default();
    let parse = |item: &str| {
        let network = item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from));
        network
            .with_context(|| format!("{name} has {item:?}, which is neither an address nor a CIDR such as 10.0.0.0/8"))
    };
    list.split([',', ' ']).filter(|item| !item.is_empty()).map(parse).collect()
}

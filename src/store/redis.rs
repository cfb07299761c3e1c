//! One shared link to Redis, found and made again after any failure that leaves it in doubt.
//!
//! Callers can't tell one server from a cluster or from Sentinel. Only a cluster's client ever re-sends a command.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use redis::{Cmd, FromRedisValue, RedisError, RedisResult, ToRedisArgs};
use tokio::{sync::Mutex, time::timeout};

use super::{
    Script,
    redis_server::{Link, Server},
};
use crate::{
    config::TlsConfig,
    error::{Error, Result, code},
};

const TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct Redis {
    server: Arc<Server>,
    tls: Arc<TlsConfig>,
    prefix: Arc<str>,
    timeout: Duration,
    link: Arc<Mutex<Option<Arc<Link>>>>,
}

/// What one primary says of itself.
pub struct Info {
    /// Its address in a cluster, and otherwise empty.
    pub node: String,
    pub fields: HashMap<String, String>,
}

impl Redis {
    pub fn new(url: &str, prefix: &str, tls: &TlsConfig) -> anyhow::Result<Self> {
        let (server, tls) = (Arc::new(Server::new(url, tls)?), Arc::new(tls.clone()));
        Ok(Self { server, tls, prefix: prefix.into(), timeout: TIMEOUT, link: Arc::default() })
    }

    /// Another server, with the same prefix.
    pub fn at(&self, url: &str) -> anyhow::Result<Self> {
        Self::new(url, &self.prefix, &self.tls)
    }

    /// A connection of its own to the same server, for commands that block for up to `blocks_for`.
    pub fn dedicated(&self, blocks_for: Duration) -> Self {
        Self { timeout: TIMEOUT + blocks_for, link: Arc::default(), ..self.clone() }
    }

    pub fn key(&self, name: &str) -> String {
        [&self.prefix, ":", name].concat()
    }

    /// A key in a lane. The lane is the hash tag, so it must be made of weir's own words and numbers.
    pub fn lane_key(&self, lane: &str, name: &str) -> String {
        [&self.prefix, ":{", lane, "}:", name].concat()
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        Ok(self.send(|link| link.query(command)).await??)
    }

    /// The time of a round trip, if every primary answers.
    pub async fn ping(&self) -> Result<Duration> {
        let started = Instant::now();
        let answer = timeout(TIMEOUT, self.command::<()>(&redis::cmd("PING"))).await;
        answer.map_err(|_| Error::redis_unavailable("no answer in 1.5 s"))?.map(|()| started.elapsed())
    }

    /// Learns a cluster's present nodes, so that it can be found again after those in the URL have gone.
    pub async fn discover(&self) -> Result<()> {
        let discover = async |link| {
            self.server.discover(link).await;
            Ok(())
        };
        Ok(self.send(discover).await??)
    }

    pub fn has_lone_seed(&self) -> bool {
        self.server.has_lone_seed()
    }

    /// A section of INFO, from every primary.
    pub async fn info(&self, section: &str) -> Result<Vec<Info>> {
        let mut command = redis::cmd("INFO");
        command.arg(section);
        let parse = |(node, text): (String, String)| {
            let pairs = text.lines().filter_map(|line| line.split_once(':'));
            Info { node, fields: pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect() }
        };
        Ok(self.send(|link| link.query_primaries(&command)).await??.into_iter().map(parse).collect())
    }

    /// Runs a script, and sends its text if Redis has forgotten it.
    pub async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[impl ToRedisArgs],
        args: &[&[u8]],
    ) -> Result<T> {
        let call = |verb: &str, script: &str| {
            let mut command = redis::cmd(verb);
            command.arg(script).arg(keys.len()).arg(keys);
            for arg in args {
                command.arg(*arg);
            }
            command
        };
        let by_digest = call("EVALSHA", script.digest());
        match self.send(|link| link.query(&by_digest)).await? {
            Err(error) if error.code() == Some("NOSCRIPT") => self.command(&call("EVAL", script.source())).await,
            reply => Ok(reply?),
        }
    }

    async fn send<T, F>(&self, query: impl FnOnce(Link) -> F) -> Result<Result<T, RedisError>>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let link =
            timeout(TIMEOUT, self.link()).await.map_err(|_| Error::redis_unavailable("no answer in 1.5 s"))??;
        let reply = match timeout(self.timeout, query((*link).clone())).await {
            Ok(reply) => reply,
            Err(elapsed) => Err(std::io::Error::from(elapsed).into()),
        };
        // This includes READONLY, after which the same name may lead to the new primary.
        let in_doubt = |error: &RedisError| {
            !matches!(error.code(), Some("NOSCRIPT" | "TRYAGAIN"))
                && Error::from(error.clone()).is(code::REDIS_UNAVAILABLE)
        };
        if reply.as_ref().is_err_and(in_doubt) {
            self.link.lock().await.take_if(|current| Arc::ptr_eq(current, &link));
        }
        Ok(reply)
    }

    async fn link(&self) -> Result<Arc<Link>> {
        let mut link = self.link.lock().await;
        if let Some(link) = &*link {
            return Ok(link.clone());
        }
        // Boxed, so that the futures of all commands don't carry room for connecting.
        Ok(link.insert(Arc::new(Box::pin(self.server.connect(self.timeout)).await?)).clone())
    }
}

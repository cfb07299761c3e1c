//! A Redis URL, which may name one server, some nodes of a cluster or some Sentinels, and the finding of the primaries.
//!
//! No message here quotes the URL: in a mistyped one, any part may be the password.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue, IntoConnectionInfo,
    RedisConnectionInfo, RedisError, RedisResult, TlsCertificates, Value,
    aio::MultiplexedConnection,
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    cluster_routing::{MultipleNodeRoutingInfo, ResponsePolicy, RoutingInfo, SingleNodeRoutingInfo},
    from_redis_value_ref,
    io::tcp::TcpSettings,
};
use tokio::time::timeout;

use super::trust;
use crate::{
    config::TlsConfig,
    error::{Error, Result},
};

const SHAPE: &str = "it must look like redis://user:password@host:6379, rediss://… or \
    redis+sentinel://user:password@host:26379,host:26379/name, with the password percent-encoded";
/// Short enough that a cluster with one silent node can still be connected to in time.
const NODE_CONNECT_TIMEOUT: Duration = Duration::from_millis(600);
const DISCOVERY_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_DISCOVERED: usize = 8;

pub struct Server {
    seeds: Vec<ConnectionInfo>,
    /// The other nodes or Sentinels that the seeds have told of, which lead to the primaries once the seeds are gone.
    discovered: Mutex<Vec<ConnectionInfo>>,
    sentinels: Option<Sentinels>,
    roots: Option<TlsCertificates>,
}

/// Present if the seeds are Sentinels.
struct Sentinels {
    primary: String,
    login: RedisConnectionInfo,
}

#[derive(Clone)]
pub enum Link {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Server {
    pub fn new(url: &str, tls: &TlsConfig) -> anyhow::Result<Self> {
        let (scheme, rest) = url.split_once("://").context(SHAPE)?;
        let (authority, mut tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));

        let (mut sentinels, mut default_port) = (None, "");
        let scheme = match scheme.strip_suffix("+sentinel") {
            Some(scheme) => {
                let path = tail.trim_start_matches('/');
                let (primary, after) = path.split_at(path.find(['/', '?', '#']).unwrap_or(path.len()));
                ensure!(!primary.is_empty(), "a Sentinel URL must end with the primary's name, as in …:26379/weir");
                sentinels = Some(Sentinels { primary: primary.to_owned(), login: sentinel_login(after) });
                (tail, default_port) = (after, ":26379");
                scheme
            }
            None => scheme,
        };
        let seed = |host: &str| {
            let port = if host.ends_with(']') || !host.contains(':') { default_port } else { "" };
            let info = format!("{scheme}://{login}{host}{port}{tail}").into_connection_info().ok().context(SHAPE)?;
            let mut address = info.addr().clone();
            if let ConnectionAddr::TcpTls { insecure, .. } = &mut address {
                *insecure |= !tls.verify;
            }
            anyhow::Ok(info.set_addr(address).set_tcp_settings(no_delay()))
        };
        let seeds = hosts.split(',').map(seed).collect::<anyhow::Result<Vec<_>>>()?;

        let mut roots = None;
        if let (Some(file), ConnectionAddr::TcpTls { insecure: false, .. }) = (&tls.redis_root, seeds[0].addr()) {
            trust::certificates("WEIR_REDIS_ROOT_CERT", file)?;
            roots = Some(TlsCertificates { client_tls: None, root_cert: Some(std::fs::read(file)?) });
        }
        Ok(Self { seeds, discovered: Mutex::default(), sentinels, roots })
    }

    /// Asks every known node at once, so that a dead one costs nothing, and takes the first way that leads to a primary.
    pub async fn connect(&self, patience: Duration) -> Result<Link> {
        let discovered = self.discovered.lock().clone();
        let nodes = discovered.iter().map(|node| (node, false)).chain(self.seeds.iter().map(|seed| (seed, true)));
        let attempts = nodes.map(|(node, is_seed)| {
            Box::pin(async move {
                match &self.sentinels {
                    Some(sentinels) => self.through_sentinel(node, sentinels).await,
                    None => self.directly(node, is_seed && self.seeds.len() == 1, patience).await,
                }
            })
        });
        let link = select_ok(attempts).await?.0;
        self.discover(link.clone()).await;
        Ok(link)
    }

    /// Notes a cluster's nodes as they are now, replicas included. If that fails, the earlier list stays.
    pub async fn discover(&self, link: Link) {
        let Link::Cluster(mut cluster) = link else { return };
        let anywhere = RoutingInfo::SingleNode(SingleNodeRoutingInfo::Random);
        let asking = cluster.route_command(redis::cmd("CLUSTER").arg("SLOTS").clone(), anywhere);
        let Ok(Ok(Value::Array(ranges))) = timeout(DISCOVERY_TIMEOUT, asking).await else { return };
        // A range is its first and last slot, and then its nodes, each of which starts with its host and port.
        let nodes = ranges.iter().filter_map(Value::as_sequence).flatten().filter_map(Value::as_sequence);
        let address = |node: &[Value]| {
            Some((from_redis_value_ref(node.first()?).ok()?, from_redis_value_ref(node.get(1)?).ok()?))
        };
        self.remember(nodes.filter_map(address).collect());
    }

    fn remember(&self, addresses: BTreeSet<(String, u16)>) {
        let nodes = addresses.into_iter().map(|address| moved(&self.seeds[0], address));
        let is_new = |node: &ConnectionInfo| self.seeds.iter().all(|seed| seed.addr() != node.addr());
        *self.discovered.lock() = nodes.filter(is_new).take(MAX_DISCOVERED).collect();
    }

    /// Whether a process that starts while one node is down could find no other, although there are others.
    pub fn has_lone_seed(&self) -> bool {
        self.seeds.len() == 1 && !self.discovered.lock().is_empty()
    }

    async fn directly(&self, seed: &ConnectionInfo, may_be_single: bool, patience: Duration) -> Result<Link> {
        let mut connection = self.open(seed.clone()).await?;
        match greeting(&mut connection, "mode").await?.as_deref() {
            Some("cluster") => {
                let mut cluster = ClusterClient::builder([seed.clone()]).tcp_settings(no_delay());
                if let Some(roots) = &self.roots {
                    cluster = cluster.certs(roots.clone());
                }
                let cluster = cluster.connection_timeout(NODE_CONNECT_TIMEOUT).response_timeout(patience);
                let cluster = cluster.retries(5).min_retry_wait(10).max_retry_wait(100).build().map_err(explained)?;
                Ok(Link::Cluster(cluster.get_async_connection().await.map_err(explained)?))
            }
            Some("sentinel") => {
                Err(Error::redis_unavailable("this is a Sentinel; use redis+sentinel://host:26379/name"))
            }
            _ if may_be_single => Ok(Link::Single(connection)),
            _ => Err(Error::redis_unavailable("the URL has several hosts, but they are not nodes of a cluster")),
        }
    }

    async fn through_sentinel(&self, seed: &ConnectionInfo, sentinels: &Sentinels) -> Result<Link> {
        let mut sentinel = self.open(seed.clone().set_redis_settings(sentinels.login.clone())).await?;
        let mut ask = redis::cmd("SENTINEL");
        let found = ask.arg(("GET-MASTER-ADDR-BY-NAME", &sentinels.primary)).query_async(&mut sentinel).await;
        let found: Option<(String, u16)> = found.map_err(|error| match error.code() {
            Some("NOAUTH") => {
                Error::redis_unavailable("Sentinel wants a password; add ?sentinel_password=… to the URL")
            }
            _ => explained(error),
        })?;
        let found =
            found.ok_or_else(|| Error::redis_unavailable("Sentinel knows no primary by the name in the URL"))?;

        let mut ask = redis::cmd("SENTINEL");
        let peers =
            ask.arg(("SENTINELS", &sentinels.primary)).query_async::<Vec<HashMap<String, String>>>(&mut sentinel);
        if let Ok(peers) = peers.await {
            let address =
                |peer: &HashMap<String, String>| Some((peer.get("ip")?.clone(), peer.get("port")?.parse().ok()?));
            self.remember(peers.iter().filter_map(address).chain(host_and_port(seed)).collect());
        }
        let mut connection = self.open(moved(seed, found)).await?;
        match greeting(&mut connection, "role").await?.as_deref() {
            Some("replica") => Err(Error::redis_unavailable("the server that Sentinel names is not a primary yet")),
            _ => Ok(Link::Single(connection)),
        }
    }

    async fn open(&self, info: ConnectionInfo) -> Result<MultiplexedConnection> {
        let client = match &self.roots {
            Some(roots) => Client::build_with_tls(info, roots.clone()),
            None => Client::open(info),
        };
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        client.map_err(explained)?.get_multiplexed_async_connection_with_config(&config).await.map_err(explained)
    }
}

impl Link {
    pub async fn query<T: FromRedisValue>(self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(mut connection) => command.query_async(&mut connection).await,
            Self::Cluster(mut connection) => command.query_async(&mut connection).await,
        }
    }

    /// Each primary's reply, with its address if there are several.
    pub async fn query_primaries(self, command: &Cmd) -> RedisResult<Vec<(String, String)>> {
        let Self::Cluster(mut connection) = self else { return Ok(vec![(String::new(), self.query(command).await?)]) };
        let everywhere = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, Some(ResponsePolicy::Special)));
        let replies = connection.route_command(command.clone(), everywhere).await?.extract_error()?;
        let mut replies = Vec::from_iter(redis::from_redis_value::<HashMap<String, String>>(replies)?);
        replies.sort();
        Ok(replies)
    }
}

/// Another node, reached with the same login and encryption.
fn moved(seed: &ConnectionInfo, to: (String, u16)) -> ConnectionInfo {
    let mut address = seed.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut address {
        (*host, *port) = to;
    }
    seed.clone().set_addr(address)
}

fn host_and_port(node: &ConnectionInfo) -> Option<(String, u16)> {
    match node.addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Some((host.clone(), *port)),
        _ => None,
    }
}

/// A field of the reply to HELLO, which no ACL can forbid. A proxy that doesn't know the command has none.
async fn greeting(connection: &mut MultiplexedConnection, field: &str) -> Result<Option<String>> {
    match redis::cmd("HELLO").query_async::<HashMap<String, Value>>(connection).await {
        Ok(mut fields) => Ok(fields.remove(field).map(redis::from_redis_value).transpose()?),
        Err(error) if error.code() == Some("ERR") => Ok(None),
        Err(error) => Err(explained(error)),
    }
}

fn sentinel_login(tail: &str) -> RedisConnectionInfo {
    let query = tail.split('#').next().and_then(|tail| tail.split_once('?')).unwrap_or_default().1;
    form_urlencoded::parse(query.as_bytes()).fold(RedisConnectionInfo::default(), |login, (name, value)| match &*name {
        "sentinel_username" => login.set_username(value),
        "sentinel_password" => login.set_password(value),
        _ => login,
    })
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn explained(error: RedisError) -> Error {
    let cause = error.to_string();
    let fix = if cause.contains("invalid peer certificate") {
        "; set WEIR_REDIS_ROOT_CERT to the file of the certificate's issuer and connect by a name that is in the \
         certificate, or set WEIR_TLS_VERIFY=false to encrypt without verifying"
    } else if error.code() == Some("NOAUTH") {
        "; put the password in the URL, as in redis://default:password@host"
    } else if error.is_connection_dropped() && !error.is_connection_refusal() {
        "; if the server takes only TLS, start the URL with rediss://"
    } else {
        ""
    };
    Error::redis_unavailable(cause + fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seeds(server: &Server) -> Vec<String> {
        server.seeds.iter().map(|seed| seed.addr().to_string()).collect()
    }

    #[test]
    fn a_url_may_have_several_hosts_and_name_sentinels() {
        let cluster = Server::new("rediss://u:p,w%40@a:1,b", &TlsConfig::default()).unwrap();
        assert_eq!(seeds(&cluster), ["a:1", "b:6379"]);
        assert_eq!(cluster.seeds[1].redis_settings().password(), Some("p,w@"));

        let watched =
            Server::new("redis+sentinel://:p@a,b:2/main/3?sentinel_password=s", &TlsConfig::default()).unwrap();
        assert_eq!(
            (seeds(&watched), watched.seeds[0].redis_settings().db()),
            (vec!["a:26379".into(), "b:2".into()], 3)
        );
        let sentinels = watched.sentinels.unwrap();
        assert_eq!((&*sentinels.primary, sentinels.login.password()), ("main", Some("s")));
    }

    #[test]
    fn a_bad_url_is_explained_and_not_quoted() {
        for url in [
            "hunter2",
            "http://:hunter2@h",
            "redis://:hunter2/x@h",
            "redis://:hunter2@a,",
            "redis+sentinel://:hunter2@h",
        ] {
            let message = format!("{:#}", Server::new(url, &TlsConfig::default()).err().unwrap());
            assert!(message.contains("must") && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}

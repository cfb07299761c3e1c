//! Finds the primary among a URL's hosts and their addresses. One that is silent must not use up the time of the rest.

use std::{net::IpAddr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{net::lookup_host, time::timeout};
use tokio_postgres::{
    Config,
    config::{Host, TargetSessionAttrs},
};

/// How long an attempt runs alone before the next one starts beside it.
const HEAD_START: Duration = Duration::from_millis(400);

/// A configuration for each host, which takes only a server that allows writes.
pub fn split(all: &Config) -> anyhow::Result<Vec<Config>> {
    let (hosts, addresses, ports) = (all.get_hosts(), all.get_hostaddrs(), all.get_ports());
    let count = hosts.len().max(addresses.len());
    let fits = [hosts.len(), addresses.len()].iter().all(|&listed| listed == 0 || listed == count);
    anyhow::ensure!(
        fits && (ports.len() <= 1 || ports.len() == count),
        "its lists of hosts and ports differ in length"
    );
    let one = |place: usize| {
        let mut one = without_hosts(all);
        match hosts.get(place) {
            Some(Host::Tcp(name)) => one.host(name),
            Some(Host::Unix(folder)) => one.host_path(folder),
            None => &mut one,
        };
        addresses.get(place).map(|&address| one.hostaddr(address));
        ports.get(place).or(ports.first()).map(|&port| one.port(port));
        one
    };
    Ok((0..count).map(one).collect())
}

/// tokio-postgres can add hosts to a configuration, but not take them away.
fn without_hosts(all: &Config) -> Config {
    let mut one = Config::new();
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_tcp_user_timeout().map(|&limit| one.tcp_user_timeout(limit));
    all.get_keepalives_interval().map(|interval| one.keepalives_interval(interval));
    all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
    one.keepalives(all.get_keepalives()).keepalives_idle(all.get_keepalives_idle().min(Duration::from_secs(30)));
    one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
    one.channel_binding(all.get_channel_binding()).target_session_attrs(TargetSessionAttrs::ReadWrite);
    one
}

/// A host's configuration for each of its addresses. One that has none is left as it is, for connecting to report on.
pub async fn resolve(host: Config) -> Vec<Config> {
    let addresses: Vec<IpAddr> = match (host.get_hosts(), host.get_hostaddrs()) {
        ([Host::Tcp(name)], []) => lookup_host((&**name, 0)).await.into_iter().flatten().map(|at| at.ip()).collect(),
        _ => Vec::new(),
    };
    if addresses.is_empty() {
        return vec![host];
    }
    addresses.into_iter().map(|address| host.clone().hostaddr(address).clone()).collect()
}

/// The first of these attempts to succeed. Each starts when the one before has failed or had its head start. If all
/// fail, the error is the one that `telling` ranks highest. There must be at least one attempt.
pub async fn first_success<T, E, F: Future<Output = Result<T, E>>>(
    attempts: Vec<F>,
    telling: impl Fn(&E) -> u8,
) -> Result<T, E> {
    let (mut attempts, mut running, mut errors) = (attempts.into_iter(), FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(attempts.next());
        match timeout(HEAD_START, running.next()).await {
            Ok(Some(Ok(success))) => return Ok(success),
            Ok(Some(Err(error))) => errors.push(error),
            Ok(None) => return Err(errors.into_iter().max_by_key(telling).expect("there was an attempt")),
            Err(_) => {}
        }
    }
}

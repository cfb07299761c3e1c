//! The Postgres that a URL names, and the opening of connections to it, with TLS as libpq has it.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use tokio_postgres::{
    Client, Config, Socket,
    config::{Host, SslMode},
    error::SqlState,
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    postgres_hosts::{self, first_success},
    postgres_url,
    trust::{self, Verify},
};
use crate::{config::TlsConfig, error::Error};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const NO_TLS: &str = "server does not support TLS";
const NO_WRITES: &str = "does not allow writes";

pub type Session = (Client, tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>);

#[derive(Clone)]
pub struct Server {
    hosts: Vec<Config>,
    /// The place in `hosts` of the last one found to be the primary, which is tried first.
    primary: Arc<AtomicUsize>,
    pub tls: MakeRustlsConnect,
    /// What to try if a server turns down the mode in its configuration.
    second_mode: Option<SslMode>,
    /// Whether it is on another machine, and may be reached without a verified certificate.
    pub exposed: bool,
}

impl Server {
    pub fn new(url: &str, settings: &TlsConfig) -> Result<Self> {
        let (mut config, given) = postgres_url::parse(url)?;
        let mut parameters = settings.libpq.clone();
        parameters.extend(given);
        let parameter = |name| parameters.get(name).map(String::as_str).filter(|value| !value.is_empty());

        let system = parameter("sslrootcert") == Some("system");
        let mode = parameter("sslmode").or(system.then_some("verify-full"));
        ensure!(!system || mode == Some("verify-full"), "sslrootcert=system needs sslmode=verify-full");
        let root_file = parameter("sslrootcert").map(PathBuf::from).or(settings.libpq_root.clone()).filter(|_| !system);
        let issuer_if_known = if root_file.is_some() { Verify::Issuer } else { Verify::Nothing };
        let on_sockets =
            config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));

        let (first_mode, second_mode, verify) = match mode {
            Some("disable") => (SslMode::Disable, None, Verify::Nothing),
            Some("allow") => (SslMode::Disable, Some(SslMode::Require), issuer_if_known),
            Some("prefer") => (SslMode::Prefer, Some(SslMode::Disable), issuer_if_known),
            Some("require") => (SslMode::Require, None, issuer_if_known),
            Some("verify-ca") if root_file.is_none() => {
                bail!("sslmode=verify-ca needs sslrootcert, the file of the server's root certificate")
            }
            Some("verify-ca") => (SslMode::Require, None, Verify::Issuer),
            None if is_local(&config) => (SslMode::Disable, Some(SslMode::Require), Verify::IssuerAndName),
            None | Some("verify-full") => (SslMode::Require, None, Verify::IssuerAndName),
            Some(_) => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        config.ssl_mode(if on_sockets { SslMode::Disable } else { first_mode });

        let identity = match (parameter("sslcert"), parameter("sslkey")) {
            (Some(certificate), Some(key)) => Some((Path::new(certificate), Path::new(key))),
            (None, None) => None,
            _ => bail!("sslcert and sslkey must be given together"),
        };
        let insisted = mode.is_some_and(|mode| mode.starts_with("verify-"));
        let verify = if (settings.verify || insisted) && !on_sockets { verify } else { Verify::Nothing };
        let exposed = !is_local(&config) && (matches!(verify, Verify::Nothing) || second_mode.is_some());
        let mut tls = trust::client_config(verify, root_file.as_deref(), identity)?;
        tls.enable_sni = parameter("sslsni") != Some("0");
        Ok(Self {
            hosts: postgres_hosts::split(&config)?,
            primary: Arc::default(),
            tls: MakeRustlsConnect::new(tls),
            second_mode: second_mode.filter(|_| !on_sockets),
            exposed,
        })
    }

    /// Connects to whichever host takes writes. The caller sets the time limit.
    pub async fn open(&self, application_name: &str) -> Result<Session, tokio_postgres::Error> {
        // A server that answered says more than one that is not there, and a standby is no news.
        let telling = |error: &tokio_postgres::Error| match cause(error) {
            cause if cause.contains(NO_WRITES) => 1,
            _ if error.to_string().starts_with("error connecting") => 0,
            _ => 2,
        };
        let try_host = async |place: usize| {
            let addresses =
                postgres_hosts::resolve(self.hosts[place].clone().application_name(application_name).clone());
            let attempts = addresses.await.into_iter().map(|address| self.open_at(address)).collect();
            first_success(attempts, telling).await.inspect(|_| self.primary.store(place, Relaxed))
        };
        let (first, count) = (self.primary.load(Relaxed), self.hosts.len());
        // Boxed, so that the futures of all statements don't carry room for connecting.
        Box::pin(first_success((0..count).map(|step| try_host((first + step) % count)).collect(), telling)).await
    }

    async fn open_at(&self, mut config: Config) -> Result<Session, tokio_postgres::Error> {
        let turned_down = |error: &tokio_postgres::Error| match error.code() {
            // From pg_hba.conf, and from PgBouncer.
            Some(code) => [SqlState::INVALID_AUTHORIZATION_SPECIFICATION, SqlState::PROTOCOL_VIOLATION].contains(code),
            None => error.to_string().contains("TLS"),
        };
        let (first, mode) = match (config.connect(self.tls.clone()).await, self.second_mode) {
            (Err(error), Some(mode)) if turned_down(&error) => (error, mode),
            (opened, _) => return opened,
        };
        // If both fail, the attempt that was encrypted says more.
        config
            .ssl_mode(mode)
            .connect(self.tls.clone())
            .await
            .map_err(|second| if mode == SslMode::Disable || cause(&second).contains(NO_TLS) { first } else { second })
    }
}

/// The error of a failed connection, with the fix if there is a usual one.
pub fn explained(error: tokio_postgres::Error) -> Error {
    let cause = cause(&error);
    if cause.contains(NO_WRITES) {
        return Error::postgres_unavailable("the server is read-only, and the URL leads to none that takes writes");
    }
    let fix = if cause.contains(NO_TLS) {
        "turn on ssl in Postgres, or on a private network add sslmode=disable to the URL"
    } else if cause.contains("not valid for name") || cause.contains("NotValidForName") {
        "connect by a name that is in the certificate, or add sslmode=verify-ca to the URL"
    } else if cause.contains("invalid peer certificate") {
        "add sslrootcert=FILE to the URL, naming the server's certificate or its issuer's, \
         or set WEIR_TLS_VERIFY=false to encrypt without verifying"
    } else {
        return error.into();
    };
    Error::postgres_unavailable(format_args!("{cause}; {fix}"))
}

fn cause(error: &tokio_postgres::Error) -> String {
    std::error::Error::source(error).map(ToString::to_string).unwrap_or_default()
}

fn is_local(config: &Config) -> bool {
    let loopback = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()),
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(loopback) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn modes(url: &str) -> (SslMode, Option<SslMode>) {
        let server = Server::new(url, &TlsConfig::default()).unwrap();
        (server.hosts[0].get_ssl_mode(), server.second_mode)
    }

    #[test]
    fn only_a_local_server_is_tried_without_tls_by_default() {
        for local in ["postgres://u@localhost/d", "postgres://u@127.0.0.1/d", "postgres://u@[::1]/d"] {
            assert_eq!(modes(local), (SslMode::Disable, Some(SslMode::Require)));
        }
        for remote in ["postgres://db.test", "postgres://localhost,db.test", "host=localhost hostaddr=192.0.2.1"] {
            assert_eq!(modes(remote), (SslMode::Require, None));
        }
        assert_eq!(modes("postgres://u:a?b@db.test/d?sslmode=disable&connect_timeout=1"), (SslMode::Disable, None));
        assert_eq!(modes("postgres://localhost/d?ssl=true"), (SslMode::Require, None));
        assert_eq!(modes("host=db.test sslmode='prefer' user=u"), (SslMode::Prefer, Some(SslMode::Disable)));
        assert_eq!(modes("postgres:///d?host=/run/postgresql&sslmode=verify-full"), (SslMode::Disable, None));
    }

    #[test]
    fn an_explicit_verify_mode_wins_over_the_setting_that_turns_verification_off() {
        let exposed = |mode: &str, verify| {
            let settings = TlsConfig { verify, ..TlsConfig::default() };
            Server::new(&format!("postgres://db.test?sslmode={mode}"), &settings).unwrap().exposed
        };
        assert!(!exposed("verify-full", false) && !exposed("", true));
        assert!(exposed("", false) && exposed("require", true) && exposed("disable", true));
    }

    #[test]
    fn a_bad_url_is_explained_and_not_quoted() {
        for (url, mention) in [
            ("postgress://u:hunter2@h/d?sslmode=require", "must look like"),
            ("host=localhost password=hunter2 sslmode = require", "none around ="),
            ("host=localhost password=hunter2\tsslmode=require", "none around ="),
            ("postgres://u:hunter2/d", "must look like"),
            ("postgres://u:hunter2@h/d?pgbouncer=true", "parameter pgbouncer"),
            ("postgres://u:hunter2@h/d?gssencmode=require", "can't honour its gssencmode"),
            ("postgres://u:hunter2@h/d?target_session_attrs=standby", "can't honour its target_session_attrs"),
            ("host=a,b,c port=1,2 password=hunter2", "differ in length"),
            ("postgres://u:hunter2@h/d?sslmode=yes", "sslmode must be"),
            ("postgres://u:hunter2@h/d?sslmode=verify-ca", "needs sslrootcert"),
            ("postgres://u:hunter2@h/d?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
            ("postgres://u:hunter2@h/d?sslrootcert=/no/such/file", "can't read /no/such/file"),
        ] {
            let message = format!("{:#}", Server::new(url, &TlsConfig::default()).err().unwrap());
            assert!(message.contains(mention) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}

//! The doctor's checks of Postgres.

use std::{future::poll_fn, time::Duration};

use postgres_types::Json;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, Client};

use super::{Report, upkeep};
use crate::{
    config::StoreConfig,
    error::{Error, Result},
    store::{Database, migrate},
    value::random_hex,
};

/// One for each of five classes, one in common, the listener and the watch.
const FEWEST_CONNECTIONS: usize = 8;
const MAX_CLOCK_SKEW_SECONDS: f64 = 5.0;

const FACTS: &str = "
    SELECT to_json(facts) FROM (
        SELECT current_setting('server_version_num')::integer AS version,
            quote_ident(current_user) AS role, quote_ident(current_database()) AS database,
            current_setting('server_encoding') AS encoding,
            current_setting('synchronous_commit') AS synchronous_commit, current_setting('fsync')::boolean AS fsync,
            current_setting('neon.tenant_id', true) IS NOT NULL AS neon, date_part('epoch', clock_timestamp()) AS now_seconds,
            current_setting('synchronous_standby_names') <> '' AS wants_standby, (SELECT count(*) FROM pg_stat_replication) AS standbys,
            current_setting('is_superuser')::boolean AS superuser,
            has_database_privilege(current_database(), 'CREATE') AS may_create,
            (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
             FROM pg_namespace WHERE nspname = 'weir') AS may_use_schema,
            (SELECT min(c.relowner::regrole::text) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE n.nspname = 'weir' AND NOT pg_has_role(c.relowner, 'USAGE')) AS other_owner,
            (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()) AS encrypted,
            least(current_setting('max_connections')::integer - current_setting('superuser_reserved_connections')::integer,
                (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user),
                (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())) AS connections
    ) facts";

#[derive(Deserialize)]
struct Facts {
    version: u32,
    role: String,
    database: String,
    encoding: String,
    synchronous_commit: String,
    fsync: bool,
    /// Neon makes commits durable in its own storage, and has fsync off by design.
    neon: bool,
    now_seconds: f64,
    wants_standby: bool,
    standbys: u32,
    superuser: bool,
    may_create: bool,
    /// `None` if there is no schema yet.
    may_use_schema: Option<bool>,
    other_owner: Option<String>,
    encrypted: Option<bool>,
    connections: usize,
}

pub async fn check(report: &mut Report, postgres: &Database, config: &StoreConfig) {
    let asked = async {
        let (session, connection) = postgres.plain_session().await?;
        tokio::spawn(connection);
        Result::<_>::Ok((ask::<Facts>(&session, FACTS).await?, session))
    };
    let (facts, session) = match asked.await {
        Ok(answered) => answered,
        Err(error) if error.to_string().contains("read-only") => {
            return report.fail(
                "Postgres",
                error,
                "point DATABASE_URL at the primary, with default_transaction_read_only off",
            );
        }
        Err(error) => return report.fail("Postgres", error, "check DATABASE_URL, and that the server is reachable"),
    };
    server(report, &facts);
    durability(report, &facts);
    standbys(report, &facts);
    clock(report, &facts);
    if config.postgres_connections < FEWEST_CONNECTIONS {
        let finding = "a process has so few that one long statement can stall other work";
        report.warn(
            "Connections",
            finding,
            format_args!("set WEIR_POSTGRES_CONNECTIONS to {FEWEST_CONNECTIONS} or more"),
        );
    }
    if config.direct_database_url.is_none() {
        connections(report, &facts, config.postgres_connections);
    }
    if permissions(report, &facts) {
        match migrate::require_current(postgres).await {
            Ok(()) => {
                report.ok("Schema", "it has all that this version needs");
                upkeep::check(report, &session).await;
            }
            Err(error) => report.fail("Schema", format_args!("{error:#}"), "weir migrate"),
        }
    }
    let fix = "set WEIR_DIRECT_DATABASE_URL to a URL of the same database that passes no transaction pooler";
    match timeout(Duration::from_secs(5), hear_a_notification(postgres, &session)).await {
        Ok(Ok(())) => report.ok("LISTEN", "a notification arrived"),
        Ok(Err(error)) => report.fail("LISTEN", error, fix),
        Err(_) => report.fail("LISTEN", "a notification did not arrive within 5 s", fix),
    }
}

/// The one JSON value that a query gives.
pub async fn ask<T: DeserializeOwned>(session: &Client, sql: &str) -> Result<T> {
    Ok(timeout(Duration::from_secs(5), session.query_typed_one(sql, &[])).await??.try_get::<_, Json<T>>(0)?.0)
}

fn server(report: &mut Report, facts: &Facts) {
    let version = format!("version {}.{}", facts.version / 10_000, facts.version % 10_000);
    if facts.version < 150_000 {
        report.fail("Postgres", version, "upgrade to PostgreSQL 15 or later");
    } else if facts.encoding != "UTF8" {
        let fix = "use a database made with CREATE DATABASE … ENCODING 'UTF8' TEMPLATE template0";
        report.fail("Postgres", format_args!("the database's encoding is {}", facts.encoding), fix);
    } else {
        let tls = if facts.encrypted == Some(true) { "with" } else { "without" };
        report.ok("Postgres", format_args!("{version}, {tls} TLS"));
    }
}

fn durability(report: &mut Report, facts: &Facts) {
    if !facts.fsync && !facts.neon {
        let fix = "ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();";
        report.fail("Durability", "fsync is off, so a power cut can lose answers", fix);
    }
    if facts.synchronous_commit == "off" {
        let fix = format!("ALTER ROLE {} SET synchronous_commit = on;", facts.role);
        report.fail("Durability", "synchronous_commit is off, so a crash can undo changes that were confirmed", fix);
    } else if facts.neon {
        report.ok("Durability", "Neon's storage keeps commits, whatever fsync says");
    } else if facts.fsync {
        report.ok("Durability", format_args!("fsync is on, and synchronous_commit is {}", facts.synchronous_commit));
    }
}

fn standbys(report: &mut Report, facts: &Facts) {
    match (facts.wants_standby, facts.standbys) {
        (true, 0) => {
            let fix = "start a standby, or empty synchronous_standby_names and reload";
            report.fail("Standbys", "commits wait for a synchronous standby, and none is connected", fix);
        }
        (false, 1..) => {
            let fix = "name the standby in synchronous_standby_names, if it may ever be promoted";
            report.warn("Standbys", "replication is asynchronous, so a failover can lose answers", fix);
        }
        (true, _) if facts.synchronous_commit == "local" => {
            let fix = format!("ALTER ROLE {} SET synchronous_commit = on;", facts.role);
            report.warn("Standbys", "synchronous_commit is local, so a failover can lose answers", fix);
        }
        _ => {}
    }
}

fn clock(report: &mut Report, facts: &Facts) {
    let ahead = facts.now_seconds - jiff::Timestamp::now().as_duration().as_secs_f64();
    if ahead.abs() > MAX_CLOCK_SKEW_SECONDS {
        let finding = format!(
            "Postgres's is {:.0} s {} this machine's",
            ahead.abs(),
            if ahead > 0.0 { "ahead of" } else { "behind" }
        );
        report.warn("Clock", finding, "run NTP on both; decisions and passes go by Postgres's clock");
    }
}

fn connections(report: &mut Report, facts: &Facts, each: usize) {
    let finding = format!("{} are allowed, and a process takes up to {each}", facts.connections);
    let fix = "lower WEIR_POSTGRES_CONNECTIONS, or raise max_connections or the role's CONNECTION LIMIT";
    match facts.connections / each {
        0 => report.fail("Connections", finding, fix),
        1 => report.warn("Connections", format_args!("{finding}, so an old and a new process can't overlap"), fix),
        _ => report.ok("Connections", finding),
    }
}

/// Returns whether the role has what it needs.
fn permissions(report: &mut Report, facts: &Facts) -> bool {
    let Facts { role, database, .. } = facts;
    let (finding, fix) = match (&facts.other_owner, facts.may_use_schema) {
        (Some(owner), _) => {
            (format!("weir's tables belong to {owner}"), format!("connect as {owner}, or GRANT {owner} TO {role};"))
        }
        (_, Some(false)) => {
            (format!("{role} can't use the schema weir"), format!("ALTER SCHEMA weir OWNER TO {role};"))
        }
        (_, None) if !facts.may_create => {
            (format!("{role} can't create the schema weir"), format!("GRANT CREATE ON DATABASE {database} TO {role};"))
        }
        _ if facts.superuser => {
            let fix = "in production, connect as an ordinary role that owns the database";
            report.warn("Permissions", format_args!("{role} is a superuser, which weir doesn't need"), fix);
            return true;
        }
        _ => {
            report.ok("Permissions", format_args!("{role} may migrate and serve"));
            return true;
        }
    };
    report.fail("Permissions", finding, fix);
    false
}

/// Listens on the direct connection and notifies through the other, so both URLs must lead to one database.
async fn hear_a_notification(postgres: &Database, speaker: &Client) -> Result<()> {
    let (client, mut connection) = postgres.session().await?;
    let channel = format!("weir_doctor_{}", random_hex::<8>());
    let hear = async {
        while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
            if matches!(message?, AsyncMessage::Notification(heard) if heard.channel() == channel) {
                return Ok(());
            }
        }
        Err(Error::postgres_unavailable("the connection closed"))
    };
    let speak = async {
        client.batch_execute(&format!("LISTEN {channel}")).await?;
        Ok(speaker.batch_execute(&format!("NOTIFY {channel}")).await?)
    };
    tokio::try_join!(hear, speak).map(drop)
}

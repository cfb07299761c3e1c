//! A private Postgres and Redis with weir's schema, removed when dropped.

use std::{
    fmt::Display,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::LazyLock,
};

use deadpool_postgres::{Manager, Object, Pool};
use postgres_types::FromSqlOwned;
use serde_json::Value;
use tempfile::TempDir;
use tokio_postgres::NoTls;
use weir::{
    dev::{PrivatePostgres, PrivateRedis, Secrets},
    error::{Error, Result},
};

use super::{Process, eventually};

const SMALL: &[&str] = &["shared_buffers=32MB"];

/// A migrated cluster as a tar archive, and its password. Unpacking it costs far less than initdb and `weir migrate` do.
static MIGRATED: LazyLock<(Vec<u8>, String)> = LazyLock::new(|| {
    let mut stack = Stack::unmigrated(SMALL);
    let output = |command: &mut Command| {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    output(stack.weir().arg("migrate"));
    stack.postgres.stop();
    (output(Command::new("tar").args(["-cf-", "postgres"]).current_dir(&stack.dir)), stack.secrets.password.clone())
});

pub struct Stack {
    pub postgres: PrivatePostgres,
    pub redis: PrivateRedis,
    pub secrets: Secrets,
    /// This build, unless `WEIR_TEST_BINARY` names another `weir`, such as an earlier release.
    pub binary: String,
    /// For the helpers below, with none of weir's settings. It reconnects after a restart.
    pool: Pool,
    dir: TempDir,
}

impl Stack {
    pub async fn start() -> Self {
        let (archive, password) = &*MIGRATED;
        let dir = TempDir::with_prefix("weir-").unwrap();
        let mut tar = Command::new("tar").arg("-xpf-").current_dir(&dir).stdin(Stdio::piped()).spawn().unwrap();
        tar.stdin.take().unwrap().write_all(archive).unwrap();
        assert!(tar.wait().unwrap().success());
        Self::start_in(dir, Secrets { password: password.clone(), ..Secrets::generate().unwrap() }, SMALL)
    }

    pub async fn start_with(postgres_settings: &[&str]) -> Self {
        let stack = Self::unmigrated(postgres_settings);
        stack.run(&["migrate"]).await.ok();
        stack
    }

    pub fn unmigrated(postgres_settings: &[&str]) -> Self {
        Self::start_in(TempDir::with_prefix("weir-").unwrap(), Secrets::generate().unwrap(), postgres_settings)
    }

    fn start_in(dir: TempDir, secrets: Secrets, postgres_settings: &[&str]) -> Self {
        let postgres = PrivatePostgres::start(
            &dir.path().join("postgres"),
            secrets.postgres_port,
            &secrets.password,
            postgres_settings,
        );
        let redis = PrivateRedis::start(&dir.path().join("redis"), secrets.redis_port, &secrets.password, &[]);
        let pool = pool_for(&PrivatePostgres::url(secrets.postgres_port, &secrets.password));
        let binary = std::env::var("WEIR_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_weir").into());
        Self { postgres: postgres.unwrap(), redis: redis.unwrap(), secrets, binary, pool, dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A URL that lists several ports, of which weir is to find the primary's.
    pub fn database_url_among(&self, ports: [u16; 2]) -> String {
        let [first, second] = ports;
        self.database_url_at(second).replace('@', &format!("@127.0.0.1:{first},"))
    }

    pub fn database_url(&self) -> String {
        self.database_url_at(self.postgres.port)
    }

    pub fn redis_url(&self) -> String {
        self.redis_url_at(self.redis.port)
    }

    /// The URL through a proxy on that port.
    pub fn database_url_at(&self, port: u16) -> String {
        PrivatePostgres::url(port, &self.secrets.password)
    }

    pub fn redis_url_at(&self, port: u16) -> String {
        PrivateRedis::url(port, &self.secrets.password)
    }

    /// The `weir` binary, set to use these stores and nothing from the caller's environment.
    pub fn weir(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("DATABASE_URL", self.database_url()).env("REDIS_URL", self.redis_url());
        command.env("WEIR_ROOT_KEY", &self.secrets.key).current_dir(self.dir.path());
        command
    }

    /// Runs a `weir` command to its end.
    pub async fn run(&self, args: &[&str]) -> Ran {
        Ran::of(self.weir().args(args)).await
    }

    pub async fn serve(&self) -> Process {
        self.serve_with(&[]).await
    }

    pub async fn serve_with(&self, env: &[(&str, &str)]) -> Process {
        let mut command = self.weir();
        command.envs(env.iter().copied());
        self.serve_by(command).await
    }

    /// Serves by a command that is, or wraps, [`Self::weir`].
    pub async fn serve_by(&self, command: Command) -> Process {
        Process::start(command, &self.secrets.key, self.dir.path()).await
    }

    /// Serves under a shell's `ulimit`, such as `-n 256`.
    pub async fn serve_limited(&self, limit: &str, env: &[(&str, &str)]) -> Process {
        let (weir, mut limited) = (self.weir(), Command::new("/bin/sh"));
        limited.args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh"]).arg(weir.get_program());
        limited.env_clear().envs(weir.get_envs().filter_map(|(name, value)| Some((name, value?))));
        limited.envs(env.iter().copied());
        self.serve_by(limited).await
    }

    pub async fn psql(&self, args: &[&str]) -> Ran {
        let mut psql = Command::new(weir::dev::postgres_program("psql", None).unwrap());
        Ran::of(psql.arg("-X").arg(self.database_url()).args(args).current_dir(Path::new(env!("CARGO_MANIFEST_DIR"))))
            .await
    }

    /// A session of its own, as from psql. On a busy machine, opening one may take more than one try.
    pub async fn connect(&self) -> tokio_postgres::Client {
        let mut session = None;
        eventually("Postgres takes a connection", async || {
            session = tokio_postgres::connect(&self.database_url(), NoTls).await.ok();
            session.is_some()
        })
        .await;
        let (client, connection) = session.unwrap();
        tokio::spawn(connection);
        client
    }

    /// Runs statements that must succeed.
    pub async fn sql(&self, sql: &str) {
        self.try_sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    pub async fn try_sql(&self, sql: &str) -> Result<()> {
        // If the caller gives up on it or it fails, a transaction may be open, so the connection is not used again.
        let mut connection = Discarded(Some(self.pool.get().await.map_err(Error::postgres_unavailable)?));
        connection.0.as_ref().unwrap().batch_execute(sql).await?;
        connection.0 = None;
        Ok(())
    }

    async fn try_value<T: FromSqlOwned>(&self, sql: &str) -> Result<T> {
        let connection = self.pool.get().await.map_err(Error::postgres_unavailable)?;
        let row = connection.query_typed(sql, &[]).await?.pop().ok_or_else(|| Error::internal("no row"))?;
        Ok(row.try_get(0)?)
    }

    /// Makes another server the one that the helpers use, and returns the one that was.
    pub fn switch_to(&mut self, postgres: PrivatePostgres) -> PrivatePostgres {
        self.pool = pool_for(&self.database_url_at(postgres.port));
        std::mem::replace(&mut self.postgres, postgres)
    }

    /// The error of statements that must fail.
    pub async fn refusal(&self, sql: &str) -> Error {
        self.try_sql(sql).await.err().unwrap_or_else(|| panic!("{sql} succeeded"))
    }

    pub async fn value<T: FromSqlOwned>(&self, sql: &str) -> T {
        self.try_value(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// A query's rows, as a JSON array of objects.
    pub async fn rows(&self, sql: &str) -> Value {
        self.value(&format!("SELECT coalesce(json_agg(r), '[]') FROM ({sql}) r")).await
    }

    /// Waits until a condition in SQL holds.
    pub async fn until(&self, condition: &str) {
        let sql = format!("SELECT coalesce(({condition}), false)");
        eventually(condition, async || match self.try_value(&sql).await {
            Err(error) if error.is_transient() => false,
            holds => holds.unwrap_or_else(|error| panic!("{sql}: {error}")),
        })
        .await;
    }

    pub async fn outbox_drained(&self) {
        self.until("NOT EXISTS (SELECT FROM weir.outbox WHERE status <> 'done')").await;
    }

    pub fn redis_connection(&self) -> redis::Connection {
        redis::Client::open(self.redis_url()).unwrap().get_connection().unwrap()
    }

    /// For freezing it.
    pub fn redis_pid(&self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.redis::<redis::InfoDict>(&["INFO", "server"]).get("process_id").unwrap())
    }

    /// Runs a Redis command that must succeed.
    pub fn redis<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        let reply = redis::cmd(command[0]).arg(&command[1..]).query(&mut self.redis_connection());
        reply.unwrap_or_else(|error| panic!("{command:?}: {error}"))
    }

    /// Adds an entry to `usage`, `events` or `notifications`.
    pub fn add_to_stream(&self, stream: &str, payload: impl Display) {
        self.add_to_stream_as(stream, "*", payload);
    }

    /// The same with an entry id, which dates the entry.
    pub fn add_to_stream_as(&self, stream: &str, id: &str, payload: impl Display) {
        self.redis::<()>(&["XADD", &format!("weir:stream:{stream}"), id, "payload", &payload.to_string()]);
    }

    /// Stops weir's clock, which is `weir.now()` and `weir.clock()`, at a time.
    pub async fn set_clock(&self, time: &str) {
        if self.value("SELECT to_regclass('public.clock') IS NULL").await {
            self.sql(&format!(
                "CREATE TABLE public.clock AS SELECT timestamptz '{time}' AS at;
                 CREATE OR REPLACE FUNCTION weir.now() RETURNS timestamptz LANGUAGE sql STABLE AS 'SELECT at FROM public.clock';
                 CREATE OR REPLACE FUNCTION weir.clock() RETURNS timestamptz LANGUAGE sql AS 'SELECT weir.now()'"
            ))
            .await;
        }
        self.sql(&format!("UPDATE public.clock SET at = '{time}'")).await;
    }

    /// Makes the relay find no rows, in every process, until `start_relay`.
    pub async fn stop_relay(&self) {
        self.sql(&include_str!("../../sql/functions/outbox/due_outbox.sql").replace("WHERE ", "WHERE false AND "))
            .await;
    }

    pub async fn start_relay(&self) {
        self.sql(include_str!("../../sql/functions/outbox/due_outbox.sql")).await;
    }

    /// Asserts that the totals match the ledger, and Redis matches Postgres. A process must be serving.
    pub async fn assert_consistent(&self) {
        self.sql("SELECT pg_advisory_xact_lock(hashtext('weir'), hashtext('fold')); SELECT weir.fold_totals()").await;
        assert_eq!(self.rows("SELECT * FROM weir.reconcile()").await, serde_json::json!([]));
        self.sql("CALL weir.audit()").await;
        assert_eq!(self.rows("SELECT * FROM weir.drift").await, serde_json::json!([]));
    }
}

fn pool_for(url: &str) -> Pool {
    Pool::builder(Manager::new(url.parse().unwrap(), NoTls)).max_size(8).build().unwrap()
}

/// A pooled connection that is closed when this is dropped.
struct Discarded(Option<Object>);

impl Drop for Discarded {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(command: &mut Command) -> Self {
        let mut command = tokio::process::Command::from(std::mem::replace(command, Command::new("")));
        let Output { status, stdout, stderr } = command.kill_on_drop(true).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: status.code(), stdout: text(stdout), stderr: text(stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

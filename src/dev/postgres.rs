//! A private Postgres from the installed binaries, on loopback, with a password.

use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::Signal,
    unistd::{Uid, User},
};

use super::process::{Server, find_on_path};

/// A fast shutdown.
const STOP: Signal = Signal::SIGINT;
/// Where Debian and Homebrew keep a version's programs, which is not on the PATH.
const HOMES: [&str; 3] =
    ["/usr/lib/postgresql/{}/bin", "/opt/homebrew/opt/postgresql@{}/bin", "/usr/local/opt/postgresql@{}/bin"];

pub struct PrivatePostgres {
    dir: PathBuf,
    pub port: u16,
    settings: Vec<String>,
    server: Option<Server>,
}

impl PrivatePostgres {
    /// Starts the cluster in `dir`, creating it if need be. `settings` are such as `shared_buffers=1GB`.
    pub fn start(dir: &Path, port: u16, password: &str, settings: &[&str]) -> Result<Self> {
        let settings = settings.iter().map(|&setting| setting.to_owned()).collect();
        let mut postgres = Self { dir: dir.to_owned(), port, settings, server: None };
        if !dir.join("data").exists() {
            postgres.create(password)?;
        }
        postgres.resume()?;
        Ok(postgres)
    }

    pub fn url(port: u16, password: &str) -> String {
        format!("postgres://postgres:{password}@127.0.0.1:{port}/postgres")
    }

    /// Starts it again after `stop` or `crash`.
    pub fn resume(&mut self) -> Result<()> {
        let (mut command, home) = self.command("postgres")?;
        command.arg("-D").arg(home.join("data")).args(["-p", &self.port.to_string()]);
        for setting in ["listen_addresses=127.0.0.1", "unix_socket_directories="]
            .into_iter()
            .chain(self.settings.iter().map(String::as_str))
        {
            command.args(["-c", setting]);
        }
        let mut server = Server::spawn(&mut command, &self.dir, STOP)?;
        let (pid_file, pid) = (self.dir.join("data/postmaster.pid"), format!("{}\n", server.pid()));
        let ready = |status: String| {
            status.starts_with(&pid) && ["ready", "standby"].iter().any(|state| status.trim_end().ends_with(state))
        };
        server.wait_until("Postgres", || fs::read_to_string(&pid_file).is_ok_and(ready))?;
        self.server = Some(server);
        Ok(())
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Stops it without a checkpoint, so that it has to recover.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.end(Signal::SIGQUIT);
        }
    }

    /// The cluster gets its name only once it is whole, so an interrupted first start can be repeated.
    fn create(&self, password: &str) -> Result<()> {
        let (unfinished, password_file) = (self.dir.join("new"), self.dir.join("password"));
        let _ = fs::remove_dir_all(&unfinished);
        super::folder::create_private(&self.dir)?;
        fs::write(&password_file, password)?;
        if let Some(user) = unprivileged_user()? {
            for path in [&self.dir, &password_file] {
                chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            }
        }
        let (mut command, home) = self.command("initdb")?;
        command.args(["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]);
        command.arg("--pwfile").arg(home.join("password")).arg(home.join("new"));
        Server::spawn(&mut command, &self.dir, STOP)?.finish("initdb")?;
        fs::remove_file(password_file)?;
        Ok(fs::rename(unfinished, self.dir.join("data"))?)
    }

    /// A command, and the path by which it reaches the folder. Postgres won't run as root, and its own user may not be
    /// allowed through the folders above, as under /root, so it goes through an open descriptor.
    fn command(&self, name: &str) -> Result<(Command, PathBuf)> {
        let version = fs::read_to_string(self.dir.join("data/PG_VERSION")).ok();
        let mut command = Server::command(program(name, version.as_deref().map(str::trim))?, &self.dir, STOP)?;
        command.env("LC_ALL", "C");
        let Some(user) = unprivileged_user()? else { return Ok((command, self.dir.clone())) };
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        Ok((command, if cfg!(target_os = "linux") { "/proc/self/fd/4".into() } else { self.dir.clone() }))
    }
}

fn unprivileged_user() -> Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let user = User::from_name("postgres")?.or(User::from_name("nobody")?);
    user.context("Postgres can't run as root, and there is no user postgres or nobody").map(Some)
}

/// One of Postgres's programs: of the given major version, or else the newest, or else whichever is on the PATH.
pub fn program(name: &str, version: Option<&str>) -> Result<PathBuf> {
    let versions = version.map(str::to_owned).into_iter().chain((15..40).rev().map(|version| version.to_string()));
    let homes = versions.flat_map(|version| HOMES.map(|home| PathBuf::from(home.replace("{}", &version))));
    let installed =
        homes.filter(|home| home.join("initdb").is_file()).map(|home| home.join(name)).find(|path| path.is_file());
    installed.or_else(|| find_on_path(name)).with_context(|| {
        format!("Postgres's {name} is not installed; run `apt-get install postgresql` or `brew install postgresql@17`")
    })
}

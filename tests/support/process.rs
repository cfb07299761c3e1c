//! A running `weir serve`, killed when dropped. It derefs to a client that has the root key.

use std::{
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{Client, eventually};

pub struct Process {
    command: Command,
    child: Child,
    client: Client,
    pub port: u16,
    log: PathBuf,
}

impl Process {
    pub async fn start(mut command: Command, key: &str, dir: &Path) -> Self {
        let port = weir::dev::free_port().unwrap();
        let log = dir.join(format!("weir-{port}.log"));
        command.arg("serve").env("WEIR_HOST", "127.0.0.1").env("PORT", port.to_string());
        let child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut process =
            Self { command, child, client: Client::new(&format!("http://127.0.0.1:{port}"), key), port, log };
        assert!(process.ready().await, "weir ended");
        process
    }

    /// Waits until it serves or has ended, and returns whether it serves.
    async fn ready(&mut self) -> bool {
        let mut ended = false;
        eventually("weir serves", async || {
            ended = self.ended().is_some();
            ended || self.client.try_send("GET", "/healthz", None).await.is_some()
        })
        .await;
        !ended
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM, and waits for the process to end.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        eventually("weir ends", async || self.ended().is_some()).await;
        self.child.wait().unwrap()
    }

    /// Starts it again on the same port, killing it first if it runs.
    pub async fn restart(&mut self) {
        assert!(self.try_restart().await, "weir ended");
    }

    pub async fn try_restart(&mut self) -> bool {
        self.kill();
        self.child = self.command.spawn().unwrap();
        self.ready().await
    }

    /// How it ended, unless it runs or is frozen.
    pub fn ended(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Asserts that it has not ended, and that nothing has panicked in it since its first start.
    #[track_caller]
    pub fn assert_unharmed(&mut self) {
        assert_eq!(self.ended(), None, "weir on port {} ended by itself", self.port);
        if let Some(panic) = self.log().lines().find(|line| line.contains("panicked")) {
            panic!("weir on port {}: {panic}", self.port);
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The most memory that it has had resident, on Linux.
    pub fn peak_megabytes(&self) -> Option<f64> {
        peak_megabytes(self.pid())
    }
}

pub fn peak_megabytes(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kilobytes: f64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024.0 / 1e6)
}

impl Deref for Process {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            // Routine lines would push the failure itself out of sight.
            let log = self.log();
            let trouble = Vec::from_iter(log.lines().filter(|line| !line.contains(r#""level":"INFO""#)));
            let last = trouble[trouble.len().saturating_sub(20)..].join("\n");
            eprintln!("the last warnings and errors of weir on port {}:\n{last}", self.port);
        }
    }
}

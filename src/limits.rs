//! How a process divides its file descriptors. Those that the stores need are set aside first, so no crowd can take them.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::config::ServeConfig;

const MAX_SOCKETS: usize = 50_000;
/// 32 for each of the 100 webhooks that there may be.
const MAX_WEBHOOK_CALLS: usize = 3200;
/// For Redis, name look-ups, the runtime and the standard streams.
const OTHER_FILES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub open_files: usize,
    /// HTTP connections, apart from those that have become WebSockets.
    pub connections: usize,
    pub sockets: usize,
    pub webhook_calls: usize,
}

impl Limits {
    /// Raises this process's limit on open files as far as it may, and divides that.
    pub fn claim(config: &ServeConfig, postgres_connections: usize) -> anyhow::Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let open_files = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
        let open_files = usize::try_from(open_files).unwrap_or(usize::MAX);

        // Cancelling a statement takes a second connection.
        let needed = 2 * postgres_connections + OTHER_FILES;
        let spare = open_files.saturating_sub(needed);
        anyhow::ensure!(spare >= 64, "the limit on open files is {open_files}; raise it to at least {}", needed + 64);
        // A call's connection is kept for the next, so calls may hold twice their number.
        let webhook_calls = (spare / 32).clamp(4, MAX_WEBHOOK_CALLS);
        let for_callers = spare - 2 * webhook_calls;
        let connections = config.max_connections.min(for_callers / 20 * 9);
        Ok(Self { open_files, connections, sockets: (for_callers - connections).min(MAX_SOCKETS), webhook_calls })
    }
}

//! A synchronous standby of a stack's Postgres, and a failover to it.

use std::{path::PathBuf, process::Command};

use tokio_postgres::NoTls;
use weir::dev::{PrivatePostgres, postgres_program};

use super::{Stack, stack::Ran};

pub struct Standby {
    pub server: PrivatePostgres,
}

impl Standby {
    /// Copies the primary, follows it from `port`, and returns once every commit waits for the copy.
    pub async fn start(stack: &Stack, port: u16) -> Self {
        let dir: PathBuf = stack.path(&format!("standby-{}", weir::value::random_hex::<4>()));
        let mut copy = Command::new(postgres_program("pg_basebackup", None).unwrap());
        copy.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--dbname", &stack.database_url()]);
        Ran::of(copy.arg("--pgdata").arg(dir.join("data"))).await.ok();
        // The server runs as the primary's user, which is not this one if this one is root.
        let owner = std::os::unix::fs::MetadataExt::uid(&stack.path("postgres").metadata().unwrap());
        Ran::of(Command::new("chown").args(["-R", &owner.to_string()]).arg(&dir)).await.ok();

        let server = PrivatePostgres::start(&dir, port, &stack.secrets.password, &["shared_buffers=32MB"]).unwrap();
        stack.until("SELECT count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming'").await;
        stack.sql("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
        stack.sql("SELECT pg_reload_conf()").await;
        Self { server }
    }

    /// Promotes it, makes it the stack's, and returns the old primary, which still runs and is read-only.
    pub async fn take_over(self, stack: &mut Stack) -> PrivatePostgres {
        // Until a commit has waited for it, it may lack those from before it was synchronous.
        stack.until("SELECT bool_or(sync_state = 'sync') FROM pg_stat_replication").await;
        stack.sql("CREATE TABLE IF NOT EXISTS public.failovers (); INSERT INTO public.failovers DEFAULT VALUES").await;

        let (standby, connection) =
            tokio_postgres::connect(&stack.database_url_at(self.server.port), NoTls).await.unwrap();
        tokio::spawn(connection);
        // Commits are under way on the old primary meanwhile, and wait for a standby that has gone.
        assert!(standby.query_one("SELECT pg_promote()", &[]).await.unwrap().get::<_, bool>(0));
        stack.sql("ALTER SYSTEM SET default_transaction_read_only = on").await;
        stack.sql("SELECT pg_reload_conf()").await;
        stack.switch_to(self.server)
    }
}

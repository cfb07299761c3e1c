//! A process's side of `CALL weir.audit()`: each feature compares Redis with Postgres, repairs it and stores its findings.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};

use crate::{
    error::Result,
    store::{Postgres, Wakeups},
    telemetry,
};

/// Audits one feature, and adds what differed to `weir.audit_findings` under the given audit's id.
pub type Check = Box<dyn Fn(i64) -> BoxFuture<'static, Result<()>> + Send + Sync>;

#[derive(Clone)]
pub struct Auditor {
    pub postgres: Postgres,
    pub checks: Arc<[Check]>,
}

impl Auditor {
    pub async fn run(self, wakeups: Arc<Wakeups>) {
        loop {
            let _ = timeout(Duration::from_secs(1), wakeups.wait()).await;
            if let Err(error) = self.answer().await {
                telemetry::report("auditing", &error);
            }
        }
    }

    async fn answer(&self) -> Result<()> {
        let Some(id) = self.postgres.value::<Option<i64>>("SELECT weir.claim_audit()", &[]).await? else {
            return Ok(());
        };
        let check = async {
            for check in self.checks.iter() {
                check(id).await?;
            }
            Result::<()>::Ok(())
        };
        let renew = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                if let Err(error) = self.postgres.execute("SELECT weir.renew_audit($1)", &[&id]).await {
                    return error;
                }
            }
        };
        let error = tokio::select! {
            checked = check => checked.err(),
            error = renew => Some(error),
        };
        self.postgres.execute("SELECT weir.finish_audit($1, $2)", &[&id, &error.map(|error| error.to_string())]).await
    }
}

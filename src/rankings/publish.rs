//! Runs `weir.run_publish`, for a caller or on schedule. The rows never leave Postgres.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use schemars::JsonSchema;
use serde::Serialize;
use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};

use crate::{
    error::{Error, Result},
    store::Postgres,
    tasks::Tasks,
    telemetry,
    value::Name,
};

/// Runs that callers have asked one process for. The schedule adds one.
const RUNS_AT_ONCE: usize = 3;
const RUN_DEADLINE: Duration = Duration::from_secs(600);
/// A run that takes longer goes on without its caller.
const CALLER_WAIT: Duration = Duration::from_secs(4);

/// The transaction is explicit, so that a process which dies or freezes commits nothing and soon frees the period.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL client_connection_check_interval = '100ms'; SET LOCAL idle_in_transaction_session_timeout = '3s'";

#[derive(Serialize, JsonSchema)]
pub struct Published {
    period: String,
    /// `published`, `unchanged`, or with a 202, `running`.
    status: String,
    /// The version served now.
    pub version: Option<i32>,
    total: Option<i32>,
}

pub struct Run {
    pub board: Name,
    pub period: Name,
    pub force: bool,
    pub scheduled: bool,
}

#[derive(Clone)]
pub struct Publisher {
    postgres: Postgres,
    tasks: Tasks,
    room: Arc<Semaphore>,
}

impl Publisher {
    pub fn new(postgres: &Postgres, tasks: &Tasks) -> Self {
        Self { postgres: postgres.clone(), tasks: tasks.clone(), room: Arc::new(Semaphore::new(RUNS_AT_ONCE)) }
    }

    pub fn start(&self) {
        let publisher = self.clone();
        self.tasks.every("publishing", Duration::from_secs(1), move || publisher.clone().publish_due());
        self.tasks.every_sql(&self.postgres, Duration::from_secs(5), "SELECT weir.tidy_publishing()");
    }

    pub async fn publish(self, run: Run) -> Result<Published> {
        let running =
            Published { period: run.period.to_string(), status: "running".into(), version: None, total: None };
        let waited = timeout(Duration::from_millis(500), self.room.clone().acquire_owned()).await;
        let (room, (reply, answer)) = (waited.map_err(|_| Error::overloaded())?, oneshot::channel());
        self.tasks.clone().spawn(async move {
            let _ = reply.send(self.run(&run).await);
            drop(room);
        });
        match timeout(CALLER_WAIT, answer).await {
            Ok(answer) => answer
                .map_err(|_| Error::unavailable("stopping", "this process is stopping"))??
                .ok_or_else(Error::timeout),
            Err(_) => Ok(running),
        }
    }

    async fn publish_due(self) -> Result<bool> {
        let due = "SELECT b.name, s.period FROM weir.stale_periods() s JOIN weir.ranking_boards b ON b.id = s.board
            WHERE s.due ORDER BY s.since LIMIT 1000";
        for row in self.postgres.query(due, &[]).await? {
            match self.run(&Run { board: row.get(0), period: row.get(1), force: false, scheduled: true }).await {
                Err(error) if !error.is("publish_running") => telemetry::report("publishing", &error),
                _ => {}
            }
        }
        Ok(false)
    }

    /// `None` if a scheduled run was no longer due. `weir.fail_publish` decides which errors are recorded.
    async fn run(&self, run: &Run) -> Result<Option<Published>> {
        let started = Instant::now();
        let outcome = timeout(RUN_DEADLINE, self.transact(run)).await.map_err(Error::from).flatten();
        if let Err(error) = &outcome {
            let (seconds, text) = (started.elapsed().as_secs_f64(), error.to_string());
            let fail = "SELECT weir.fail_publish($1, $2, $3, $4, $5, $6)";
            let recorded = self
                .postgres
                .execute(fail, &[&run.board, &run.period, &run.scheduled, &seconds, &error.code(), &text])
                .await;
            recorded.unwrap_or_else(|error| telemetry::report("recording a failed run", &error));
        }
        outcome
    }

    async fn transact(&self, run: &Run) -> Result<Option<Published>> {
        let mut connection = self.postgres.connection().await?;
        connection.client().batch_execute(BEGIN).await?;
        let publish = "SELECT period, status, version, total FROM weir.run_publish($1, $2, $3, $4)";
        let rows = connection.query(publish, &[&run.board, &run.period, &run.force, &run.scheduled]).await?;
        connection.client().batch_execute("COMMIT").await?;
        connection.mark_idle();
        Ok(rows.first().map(|row| Published {
            period: row.get(0),
            status: row.get(1),
            version: row.get(2),
            total: row.get(3),
        }))
    }
}

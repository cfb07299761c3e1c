//! Runs `weir.run_publish`, for a caller or on schedule. The rows never leave Postgres.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use crate::{
    error::{Error, Result, code},
    store::{Caller, Class, Connection, Database, Params, Postgres},
    tasks::Tasks,
    telemetry,
    value::Name,
};

/// A run that takes longer goes on without its caller.
const CALLER_WAIT: Duration = Duration::from_secs(4);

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
    runs: Postgres,
    /// For the record of a failure, which must not wait behind runs.
    records: Postgres,
    reads: Postgres,
    tasks: Tasks,
}

impl Publisher {
    pub fn new(database: &Database, tasks: &Tasks) -> Self {
        Self {
            runs: database.class(Class::Slow),
            records: database.class(Class::Upkeep),
            reads: database.class(Class::Reads),
            tasks: tasks.clone(),
        }
    }

    /// Periods that are quick to rank are published apart from the others, so that they never wait for a large board.
    pub fn start(&self, database: &Database) {
        let (publisher, second) = (Self { runs: self.runs.patiently(), ..self.clone() }, Duration::from_secs(1));
        self.tasks.every_sql("publishing", database, second, "SELECT weir.publish_quick_periods()");
        self.tasks.every("publishing large periods", second, move || publisher.clone().publish_large());
        self.tasks.chore("tidying publishing", database, 5 * second, "SELECT weir.tidy_publishing()");
    }

    pub async fn publish(self, run: Run) -> Result<Published> {
        let running =
            Published { period: run.period.to_string(), status: "running".into(), version: None, total: None };
        let deadline = Instant::now() + CALLER_WAIT;
        // A caller that is refused a connection has begun no run, and must not be told that one goes on.
        let transaction = match self.begin().await {
            Err(error) if error.is(code::OVERLOADED) => {
                let refuse = "SELECT weir.require_not_publishing($1, $2)";
                return self.reads.execute(refuse, &[&run.board, &run.period]).await.and(Err(error));
            }
            begun => begun?,
        };
        let (reply, answer) = oneshot::channel();
        self.tasks.clone().detach(async move { _ = reply.send(self.run(transaction, &run).await) });
        match timeout_at(deadline, answer).await {
            Ok(answer) => answer
                .map_err(|_| Error::unavailable("stopping", "this process is stopping"))??
                .ok_or_else(Error::timeout),
            Err(_) => Ok(running),
        }
    }

    /// Runs may take minutes, so keys and the schedule take turns in one share, which leaves room for other slow work.
    async fn begin(&self) -> Result<Connection> {
        self.runs.for_caller(Caller::current().among("publishing")).transaction().await
    }

    async fn publish_large(self) -> Result<bool> {
        for row in self.records.query("SELECT board, period FROM weir.due_periods(false, 100, 200)", &[]).await? {
            let run = Run { board: row.try_get(0)?, period: row.try_get(1)?, force: false, scheduled: true };
            match self.run(self.begin().await?, &run).await {
                Err(error) if !error.is("publish_running") => telemetry::report("publishing", &error),
                _ => {}
            }
        }
        Ok(false)
    }

    /// `None` if a scheduled run was no longer due. `weir.fail_publish` decides which errors are recorded.
    async fn run(&self, transaction: Connection, run: &Run) -> Result<Option<Published>> {
        let started = Instant::now();
        let outcome = publish_in(transaction, run).await;
        if let Err(error) = &outcome {
            let (seconds, text) = (started.elapsed().as_secs_f64(), error.to_string());
            let fail = "SELECT weir.fail_publish($1, $2, $3, $4, $5, $6)";
            let params: Params = &[&run.board, &run.period, &run.scheduled, &seconds, &error.code(), &text];
            let recorded = self.records.execute(fail, params).await;
            recorded.unwrap_or_else(|error| telemetry::report("recording a failed run", &error));
        }
        outcome
    }
}

/// The commit is sent only after the run, so that a process which dies or freezes commits nothing and soon frees the period.
async fn publish_in(transaction: Connection, run: &Run) -> Result<Option<Published>> {
    let publish = "SELECT period, status, version, total FROM weir.run_publish($1, $2, $3, $4)";
    let rows = transaction.query(publish, &[&run.board, &run.period, &run.force, &run.scheduled]).await?;
    transaction.commit().await?;
    Ok(rows.first().map(|row| Published {
        period: row.get(0),
        status: row.get(1),
        version: row.get(2),
        total: row.get(3),
    }))
}

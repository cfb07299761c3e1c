//! A process's background work. A task that panics is started again. Stopping drops each wherever it is, which is safe:
//! so would a crash.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    error::Result,
    store::{Caller, Class, Database, Postgres},
    telemetry,
};

const RESTART_AFTER: Duration = Duration::from_secs(1);
const SHOW_PANIC_FOR: Duration = Duration::from_secs(300);
const CHORE_TIME_LIMIT: Duration = Duration::from_secs(300);

static PANICS: LazyLock<Counter> = LazyLock::new(|| {
    telemetry::register("task_panics", "Background tasks that panicked and were started again", Counter::default())
});

/// Postgres for background statements that may take minutes. They all count as one caller, so they leave room for the rest.
pub fn for_chores(database: &Database) -> Postgres {
    database.class(Class::Upkeep).for_caller(Caller::Work("chores")).within(CHORE_TIME_LIMIT)
}

#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
    panicked_at: Arc<Mutex<BTreeMap<&'static str, Instant>>>,
}

impl Tasks {
    /// Keeps a task running. Its use of Postgres is counted under its name.
    pub fn supervise<F>(&self, name: &'static str, start: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        LazyLock::force(&PANICS);
        let panicked_at = self.panicked_at.clone();
        self.detach(Caller::Work(name).scope(async move {
            while AssertUnwindSafe(start()).catch_unwind().await.is_err() {
                PANICS.inc();
                panicked_at.lock().insert(name, Instant::now());
                tracing::error!(task = name, "a background task panicked, and will start again");
                sleep(RESTART_AFTER).await;
            }
        }));
    }

    /// Runs work once, unless the process stops first.
    pub fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Runs a step now and after each pause, or at once if it returns that there is more to do. Failures are logged.
    pub fn every<F>(&self, name: &'static str, pause: Duration, step: impl Fn() -> F + Clone + Send + 'static)
    where
        F: Future<Output = Result<bool>> + Send,
    {
        self.supervise(name, move || {
            let step = step.clone();
            async move {
                loop {
                    if !step().await.inspect_err(|error| telemetry::report(name, error)).unwrap_or(false) {
                        sleep(pause).await;
                    }
                }
            }
        });
    }

    /// The same for a step that is one short SQL statement.
    pub fn every_sql(&self, name: &'static str, database: &Database, pause: Duration, sql: &'static str) {
        self.repeat_sql(name, database.class(Class::Upkeep), pause, sql);
    }

    /// The same for a statement that may take minutes.
    pub fn chore(&self, name: &'static str, database: &Database, pause: Duration, sql: &'static str) {
        self.repeat_sql(name, for_chores(database), pause, sql);
    }

    fn repeat_sql(&self, name: &'static str, postgres: Postgres, pause: Duration, sql: &'static str) {
        self.every(name, pause, move || {
            let postgres = postgres.clone();
            async move { postgres.value(sql, &[]).await }
        });
    }

    /// The tasks that have panicked in the last five minutes.
    pub fn failing(&self) -> Vec<&'static str> {
        self.panicked_at.lock().iter().filter(|(_, at)| at.elapsed() < SHOW_PANIC_FOR).map(|(name, _)| *name).collect()
    }

    /// Cancelled when the process begins to stop.
    pub fn stopping(&self) -> CancellationToken {
        self.stopping.clone()
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

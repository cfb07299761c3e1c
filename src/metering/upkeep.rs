//! Metering's background work, and what it plugs into the streams.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::{Metering, Request, Usage};
use crate::{
    error::Result,
    store::Class,
    stream::Intake,
    tasks::{self, Tasks},
    telemetry,
    value::{Amount, Time},
};

const HOLDS_AT_ONCE: i64 = 2000;

impl Metering {
    pub fn start(&self, tasks: &Tasks) {
        let (postgres, metering) = (&self.0.stores.postgres, self.clone());
        self.start_folding(tasks);
        tasks.chore("pruning the ledger", postgres, Duration::from_secs(5), "SELECT weir.prune_ledger()");
        tasks.every_sql("telling lines", postgres, Duration::from_millis(100), "SELECT weir.tell_untold()");
        tasks.every("releasing holds", Duration::from_millis(500), move || metering.clone().release_holds());
    }

    pub fn start_folding(&self, tasks: &Tasks) {
        let (engine, postgres) = (self.0.engine.clone(), tasks::for_chores(&self.0.stores.postgres));
        tasks.every("folding the ledger", Duration::from_millis(500), move || {
            let (engine, postgres) = (engine.clone(), postgres.clone());
            async move {
                let loading_seconds = engine.loading_us.load(Relaxed) as f64 / 1e6;
                if postgres.value("SELECT weir.fold_when_due($1)", &[&loading_seconds]).await? {
                    engine.loading_us.store(0, Relaxed);
                }
                Ok(false)
            }
        });
    }

    pub fn intake(&self) -> Intake {
        let metering = self.clone();
        Intake::new("usage", move |entries: Vec<(Usage, Time)>| {
            let requests = entries.into_iter().map(|(usage, time)| Request::usage(usage, Some(time))).collect();
            let metering = metering.clone();
            async move { metering.answer_all(requests).await }
        })
    }

    /// Settles expired holds at 0, as a caller would, so whichever settlement comes first is the only one.
    async fn release_holds(self) -> Result<bool> {
        let expired =
            "SELECT line, id FROM weir.open_holds WHERE expires_at <= weir.now() ORDER BY expires_at LIMIT $1";
        let rows = self.0.stores.postgres.class(Class::Upkeep).query(expired, &[&HOLDS_AT_ONCE]).await?;
        let releases = rows.iter().map(|row| Request::settlement(row.get(0), row.get(1), Amount::MIN)).collect();
        let answers = self.answer_all(releases).await?;
        let failures = answers.iter().filter_map(|answer| answer.as_ref().err()).filter(|error| error.status() != 409);
        failures.for_each(|error| telemetry::report("releasing holds", error));
        Ok(answers.iter().flatten().any(|answer| !answer.replayed) && rows.len() as i64 == HOLDS_AT_ONCE)
    }
}

//! The rooms' background work: admissions as time allows them, the sweep, and pruning.

use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Row;

use super::{Rooms, heartbeats::SHARDS};
use crate::{
    error::{Error, Result},
    store::Database,
    tasks::Tasks,
    telemetry,
};

/// A join or a change may make a room due sooner than was said.
const MAX_PAUSE_MS: i32 = 100;

impl Rooms {
    pub fn start(&self, database: &Database, tasks: &Tasks) {
        // Rooms in which nobody waits have a task of their own, so that any number of them can't delay an admission.
        for (name, queued) in [("admitting", true), ("ending admissions", false)] {
            let rooms = self.clone();
            tasks.every(name, Duration::from_millis(500), move || rooms.clone().advance(queued));
        }
        for shard in 0..SHARDS as i32 {
            let rooms = self.clone();
            tasks.every("sweeping", Duration::from_millis(100), move || rooms.clone().sweep(shard));
        }
        let (heartbeats, forgetting) = (self.0.heartbeats.clone(), self.clone());
        tasks.every("postponing the sweep", Duration::from_millis(200), move || heartbeats.clone().own_up());
        tasks.every("forgetting", Duration::from_secs(5), move || {
            forgetting.0.polls.forget_unused();
            forgetting.0.limit.forget_unused();
            std::future::ready(Ok(false))
        });
        tasks.chore("pruning rooms", database, Duration::from_secs(10), "SELECT weir.prune_rooms()");
    }

    /// Advances some of the rooms that are due, and waits until the next may be.
    async fn advance(self, queued: bool) -> Result<bool> {
        let advanced = self.0.upkeep.postgres.row("SELECT * FROM weir.advance_due_rooms($1)", &[&queued]).await?;
        trouble_in(&advanced).unwrap_or_else(|error| telemetry::report("admitting", &error));
        let pause_ms = advanced.try_get::<_, Option<i32>>("wait_ms")?.unwrap_or(MAX_PAUSE_MS).min(MAX_PAUSE_MS);
        sleep(Duration::from_millis(pause_ms.unsigned_abs().into())).await;
        Ok(true)
    }
}

/// The failure in one room that a statement for several has gone past.
pub fn trouble_in(outcome: &Row) -> Result<()> {
    match outcome.try_get::<_, Option<Vec<&str>>>("trouble")?.as_deref() {
        Some([state, message]) => Err(Error::of_sqlstate(state, message, None)),
        _ => Ok(()),
    }
}

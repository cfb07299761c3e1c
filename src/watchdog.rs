//! Mends what goes wrong around Postgres while a process runs: locks that are kept, sequences that fall behind, and a
//! clock that is set back.

use std::time::Duration;

use crate::{store::Database, tasks::Tasks};

/// Ends transactions that keep traffic waiting. It uses the connection that no other work can take, since all the
/// others may be waiting for that very transaction.
pub fn free_locks(database: &Database, tasks: &Tasks) {
    let database = database.clone();
    tasks.every("freeing locks", Duration::from_millis(250), move || {
        let database = database.clone();
        async move {
            let (ended, _): (Vec<String>, _) = database.watch("SELECT weir.end_overdue_holders()").await?;
            for session in ended {
                tracing::warn!(session, "ended a transaction that had kept a lock for over 3 s while others waited");
            }
            Ok(false)
        }
    });
}

pub fn start(database: &Database, tasks: &Tasks) {
    free_locks(database, tasks);
    tasks.every_sql("watching the clock", database, Duration::from_millis(500), "SELECT weir.watch_clock()");
    tasks.every_sql("checking sequences", database, Duration::from_secs(5), "SELECT weir.move_sequences_on() > 0");
}

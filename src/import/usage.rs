//! `weir import usage`.

use std::process::ExitCode;

use super::{Import, cell::Kind, rows::Field, summary::Summary};
use crate::{
    metering::{Answered, Metering, Request, Usage},
    store::{Database, Stores},
    tasks::Tasks,
    watchdog,
};

pub const FIELDS: &[Field] = &[
    Field { name: "id", kind: Kind::Text, required: true },
    Field { name: "line", kind: Kind::Text, required: true },
    Field { name: "app", kind: Kind::Text, required: false },
    Field { name: "amount", kind: Kind::Integer, required: true },
    Field { name: "occurred_at", kind: Kind::Time, required: false },
    Field { name: "mode", kind: Kind::Word, required: false },
    Field { name: "hold_seconds", kind: Kind::Integer, required: false },
];

pub async fn import(mut import: Import<Usage>, stores: &Stores<Database>) -> anyhow::Result<ExitCode> {
    for name in ["replayed", "granted", "partial", "denied", "individual", "shared", "qos", "overage"] {
        import.summary.add(name, 0);
    }
    // No process may be serving, and loads slow down as the ledger's unfolded tail grows.
    let (metering, tasks) = (Metering::new(stores), Tasks::default());
    metering.start_folding(&tasks);
    watchdog::free_locks(&stores.postgres, &tasks);
    let decide = async |rows: Vec<Usage>| {
        metering.answer_all(rows.into_iter().map(|usage| Request::usage(usage, None)).collect()).await
    };
    import.run(decide, count).await
}

fn count(summary: &mut Summary, Answered { facts, replayed, .. }: Answered) {
    summary.add("replayed", replayed);
    summary.add(facts.outcome().into(), 1);
    summary.add("individual", facts.sources.individual);
    summary.add("shared", facts.sources.shared);
    summary.add("qos", facts.sources.qos);
    summary.add("overage", facts.sources.overage);
    if let Some(reason) = facts.reason {
        summary.add(reason.into(), 1);
    }
}

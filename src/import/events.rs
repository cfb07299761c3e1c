//! `weir import events`. It needs only Postgres: a serving process carries the counts to Redis.

use std::process::ExitCode;

use super::{Import, Options, cell::Kind, rows::Field};
use crate::{
    rankings::{Event, Recorder},
    store::{Class, Database, Listener},
    value::Name,
};

const FIELDS: &[Field] = &[
    Field { name: "id", kind: Kind::Text, required: true },
    Field { name: "item", kind: Kind::Text, required: true },
    Field { name: "metric", kind: Kind::Text, required: true },
    Field { name: "count", kind: Kind::Integer, required: false },
    Field { name: "occurred_at", kind: Kind::Time, required: false },
];

pub async fn import(board: &str, options: Options, database: &Database) -> anyhow::Result<ExitCode> {
    let board = Name::new("--board", board)?;
    let zone: String =
        database.class(Class::Reads).value("SELECT time_zone FROM weir.find_board($1)", &[&board]).await?;
    let mut import = Import::<Event>::open(options, FIELDS, &database.class(Class::Reads), &zone).await?;
    import.summary.add("replayed", 0);
    let recorder = Recorder::new(database, &Listener::default());
    let record = async |events| recorder.record(&board, events).await;
    import.run(record, |summary, recorded| summary.add("replayed", recorded.replayed)).await
}

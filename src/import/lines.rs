//! `weir import lines`. Each row is a `weir.put_line`, after a `weir.put_family` if it has a `family_allowance`.

use std::process::ExitCode;

use foldhash::HashMap;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Import, cell::Kind, rows::Field};
use crate::{
    error::{Error, Result},
    json,
    store::Postgres,
    value::{Amount, Bounded, Name},
};

/// A row that moves a line locks its lanes until the commit, so commits are kept short.
const ROWS_A_COMMIT: usize = 500;

pub const FIELDS: &[Field] = &[
    Field { name: "line", kind: Kind::Text, required: true },
    Field { name: "allowance", kind: Kind::Allowance, required: true },
    Field { name: "family", kind: Kind::Text, required: false },
    Field { name: "family_allowance", kind: Kind::Allowance, required: false },
    Field { name: "qos_rate", kind: Kind::Integer, required: false },
    Field { name: "since", kind: Kind::Month, required: false },
    Field { name: "alert_percents", kind: Kind::Integers, required: false },
];

/// `None` is unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Allowance(Option<Amount>);

impl<'de> Deserialize<'de> for Allowance {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            word if word == "unlimited" => Ok(Self(None)),
            number => Amount::deserialize(number).map(|amount| Self(Some(amount))).map_err(de::Error::custom),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    line: Name,
    allowance: Allowance,
    family: Option<Name>,
    family_allowance: Option<Allowance>,
    qos_rate: Option<Amount>,
    since: Option<String>,
    alert_percents: Option<Vec<Bounded<0, 99>>>,
    /// Whether this row is to put its family too.
    #[serde(skip_deserializing)]
    puts_family: bool,
}

pub async fn import(import: Import<Row>, postgres: &Postgres) -> anyhow::Result<ExitCode> {
    let mut families = HashMap::default();
    let commit = async |rows: Vec<Row>| {
        let (rows, refusals) = json::sift(rows.into_iter().map(|row| with_family(row, &mut families)));
        let mut answers = Vec::new();
        for rows in rows.chunks(ROWS_A_COMMIT) {
            put(postgres, rows, &mut answers).await?;
        }
        Ok(refusals.merge(answers))
    };
    import.run(commit, |_, ()| {}).await
}

/// Checks that a row agrees with the earlier rows of its family.
fn with_family(mut row: Row, families: &mut HashMap<Name, Allowance>) -> Result<Row> {
    match (&row.family, row.family_allowance) {
        (None, Some(_)) => return Err(Error::invalid("family_allowance is given, but family is empty")),
        (Some(family), Some(allowance)) if *families.entry(family.clone()).or_insert(allowance) != allowance => {
            return Err(Error::invalid(format!(
                "family_allowance differs from that of an earlier row of family \"{family}\""
            )));
        }
        _ => row.puts_family = row.family_allowance.is_some(),
    }
    Ok(row)
}

/// Commits rows together. If one is refused, the rest are committed without it.
async fn put(postgres: &Postgres, rows: &[Row], answers: &mut Vec<Result<()>>) -> Result<()> {
    match postgres.execute("SELECT weir.import_lines($1)", &[&postgres_types::Json(rows)]).await {
        Ok(()) => answers.extend(rows.iter().map(|_| Ok(()))),
        Err(error) if error.is_weirs_fault() => return Err(error),
        Err(error) if rows.len() == 1 => answers.push(Err(error)),
        Err(_) => {
            for part in rows.chunks(rows.len().div_ceil(8)) {
                Box::pin(put(postgres, part, answers)).await?;
            }
        }
    }
    Ok(())
}

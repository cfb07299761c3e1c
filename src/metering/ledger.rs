//! Ledger rows, on their way from and to Postgres.

use postgres_types::ToSql;
use tokio_postgres::Row;

use super::{
    answer::{Facts, Reason, Sources},
    request::{Mode, Sent},
    script::{Cursors, Dips},
};
use crate::{
    error::Result,
    lane::{Param, Turn, Write},
    value::{Name, Time},
};

/// A query for [`Entry::read`]: its columns, then the given SQL, in which the ledger is `l`.
macro_rules! select_entries {
    ($rest:literal) => {
        concat!(
            "SELECT l.line, l.family, l.id, l.app, l.mode, l.sent_at, l.hold_seconds, l.settled, l.occurred_at, l.recorded_at,
                l.day - date '1970-01-01', l.amount, l.individual, l.individual_lasting, l.shared, l.shared_lasting,
                l.qos, l.overage, l.remaining, l.reason, l.wait_ms",
            $rest
        )
    };
}
pub(super) use select_entries;

pub struct Entry {
    pub line: i32,
    pub family: Option<i32>,
    pub id: Name,
    pub sent: Sent,
    /// The final amount, if this is a settlement.
    pub settled: Option<i64>,
    pub day: i32,
    pub facts: Facts,
}

impl Entry {
    pub fn read(row: &Row) -> Result<Self> {
        let or_zero = |column: usize| row.try_get::<_, Option<i64>>(column).map(Option::unwrap_or_default);
        let (hold_seconds, amount) = (row.try_get(6)?, row.try_get(11)?);
        let sent =
            Sent { app: row.try_get(3)?, amount, occurred_at: row.try_get(5)?, mode: row.try_get(4)?, hold_seconds };
        let sources = Sources {
            individual: or_zero(12)?,
            individual_lasting: or_zero(13)?,
            shared: or_zero(14)?,
            shared_lasting: or_zero(15)?,
            qos: or_zero(16)?,
            overage: or_zero(17)?,
        };
        let facts = Facts {
            amount,
            sources,
            remaining: row.try_get(18)?,
            reason: row.try_get(19)?,
            wait_ms: row.try_get(20)?,
            occurred_at: row.try_get(8)?,
            recorded_at: row.try_get(9)?,
            hold_seconds,
        };
        let (line, family, id) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        Ok(Self { line, family, id, sent, settled: row.try_get(7)?, day: row.try_get(10)?, facts })
    }
}

/// A row to write. For a settlement, `sent` is its usage's.
pub struct NewEntry<'a> {
    pub line: i32,
    pub family: Option<i32>,
    pub id: &'a str,
    pub sent: &'a Sent,
    pub settled: Option<i64>,
    pub day: i32,
    pub facts: Facts,
}

macro_rules! record_usage {
    ($rest:literal) => {
        concat!(
            "SELECT weir.record_usage($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16,
                $17, $18, $19, $20, $21, $22, $23, $24)",
            $rest
        )
    };
}

/// What one run of the script leaves Postgres to store.
pub struct Records<'a> {
    usage: Vec<Param<'a>>,
    others: Vec<Write<'a>>,
}

impl<'a> Records<'a> {
    /// `former_families` are refunded by lines that have left them.
    pub fn new(
        lane: &'a str,
        now: Time,
        (pools, former_families): (Vec<i32>, Vec<i32>),
        entries: &[NewEntry<'a>],
        Cursors { line, app, month, rate, at_ms }: Cursors,
        dips: Dips,
    ) -> Self {
        let mut usage = vec![param(lane), param(now), param(pools), param(former_families)];
        usage.extend(columns(entries));
        let mut others = Vec::new();
        if !line.is_empty() {
            let moved = vec![param(line), param(app), param(month), param(rate), param(at_ms)];
            others.push(("SELECT weir.record_cursors($1, $2, $3, $4, $5)", moved));
        }
        if !dips.pool.is_empty() {
            let Dips { pool, month, before, after, taken } = dips;
            let dipped = vec![param(pool), param(month), param(before), param(after), param(taken)];
            others.push(("SELECT weir.raise_alerts($1, $2, $3, $4, $5)", dipped));
        }
        Self { usage, others }
    }

    pub fn into_writes(mut self) -> Vec<Write<'a>> {
        self.others.push((record_usage!(""), self.usage));
        self.others
    }

    pub async fn commit(self, turn: Turn) -> Result<()> {
        turn.commit_with(self.others, (record_usage!(", weir.finish_turn($1, $25, $26)"), self.usage)).await
    }
}

fn param<'a>(value: impl ToSql + Send + Sync + 'a) -> Param<'a> {
    Box::new(value)
}

/// The arrays that `weir.record_usage` takes after its first four arguments.
fn columns<'a>(entries: &[NewEntry<'a>]) -> [Param<'a>; 20] {
    /// Trailing nulls are left off, and Postgres fills them in. For most columns that is all of them.
    fn column<'a, T: ToSql + Send + Sync + 'a>(
        entries: &[NewEntry<'a>],
        cell: impl Fn(&NewEntry<'a>) -> Option<T>,
    ) -> Param<'a> {
        let length = entries.iter().rposition(|entry| cell(entry).is_some()).map_or(0, |last| last + 1);
        Box::new(entries[..length].iter().map(cell).collect::<Vec<_>>())
    }
    let nonzero = |amount: i64| (amount != 0).then_some(amount);
    [
        column(entries, |e| Some(e.line)),
        column(entries, |e| e.family),
        column(entries, |e| Some(e.id)),
        column(entries, |e| e.sent.app.as_deref()),
        column::<Mode>(entries, |e| e.sent.mode.filter(|_| e.settled.is_none())),
        column::<Time>(entries, |e| e.sent.occurred_at.filter(|_| e.settled.is_none())),
        column(entries, |e| e.sent.hold_seconds),
        column(entries, |e| e.settled),
        column(entries, |e| Some(e.facts.occurred_at)),
        column(entries, |e| Some(e.day)),
        column(entries, |e| Some(e.facts.amount)),
        column(entries, |e| Some(e.facts.sources.individual)),
        column(entries, |e| nonzero(e.facts.sources.individual_lasting)),
        column(entries, |e| Some(e.facts.sources.shared)),
        column(entries, |e| nonzero(e.facts.sources.shared_lasting)),
        column(entries, |e| nonzero(e.facts.sources.qos)),
        column(entries, |e| nonzero(e.facts.sources.overage)),
        column(entries, |e| e.facts.remaining),
        column::<Reason>(entries, |e| e.facts.reason),
        column(entries, |e| e.facts.wait_ms.and_then(nonzero)),
    ]
}

//! Ledger rows, on their way from and to Postgres.

use foldhash::HashMap;
use postgres_types::ToSql;
use tokio_postgres::Row;

use super::{
    answer::{Facts, Reason, Sources},
    load::{CursorRow, Tally},
    pool::Cursor,
    request::{Mode, Sent},
    state::State,
};
use crate::{
    error::Result,
    lane::{Head, Locked},
    store::Statement,
    value::{Day, Name, Time},
};

/// As in `weir.bucket_of`.
const BUCKETS: i32 = 32;

const EFFECTS_SQL: &str = "SELECT weir.record_effects($1, $2, $3)";
const RECORD_SQL: &str = "SELECT weir.record_usage($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13,
    $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25)";

/// A query for [`Entry::read`]: its columns, then the given SQL, in which the ledger is `l`.
macro_rules! select_entries {
    ($rest:literal) => {
        concat!(
            "SELECT l.line, l.family, l.id, l.app, l.mode, l.sent_at, l.hold_seconds, l.settled,
                coalesce(l.occurred_at, l.recorded_at), l.recorded_at, l.day, l.amount, l.individual, l.individual_lasting,
                l.shared, l.shared_lasting, l.qos, l.overage, l.remaining, l.reason, l.wait_ms, weir.charged_month(l.month, l.day)",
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
    pub day: Day,
    pub month: Day,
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
        let (settled, day, month) = (row.try_get(7)?, row.try_get(10)?, row.try_get(21)?);
        Ok(Self { line, family, id, sent, settled, day, month, facts })
    }

    /// What it adds to its line, and to its family if that gave any.
    fn tallies(&self) -> impl Iterator<Item = Tally<&str>> {
        let Sources { individual, individual_lasting, shared, shared_lasting, qos, overage } = self.facts.sources;
        let (month, day, app) = (Some(self.month), Some(self.day), Some(self.sent.app()));
        let own = Tally {
            pool: self.line,
            month,
            day,
            app,
            taken: individual,
            lasting: individual_lasting,
            shared,
            qos,
            overage,
        };
        let family = self.family.filter(|_| shared != 0);
        let family =
            family.map(|pool| Tally { pool, month, taken: shared, lasting: shared_lasting, ..Tally::default() });
        [own].into_iter().chain(family)
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "crossing")]
pub struct CrossingRow {
    pub pool: i32,
    pub month: Day,
    pub percents: Vec<i32>,
    pub remaining: i64,
    pub total: i64,
}

/// A turn's share of one bucket of the ledger's tail. Its rows are those from `first` to `last`, counted from 1.
#[derive(Debug, ToSql)]
#[postgres(name = "tail_part")]
struct TailPart<'a> {
    bucket: i32,
    pools: Vec<i32>,
    tallies: &'a [Tally<&'a str>],
    first: i32,
    last: i32,
}

/// What a turn leaves Postgres to store.
#[derive(Default)]
pub struct Records<'a> {
    /// In the order in which they were decided.
    pub entries: Vec<Entry>,
    /// By line and name.
    pub cursors: HashMap<(i32, &'a str), Cursor>,
    pub crossings: Vec<CrossingRow>,
    /// Families that were refunded by lines which have left them.
    pub former_families: Vec<i32>,
}

type Column<'a> = Box<dyn ToSql + Send + Sync + 'a>;

impl Records<'_> {
    pub fn with_capacity(entries: usize) -> Self {
        Self { entries: Vec::with_capacity(entries), ..Self::default() }
    }

    /// Writes them while `heads` is awaited, and commits. After an error the outcome is unknown.
    pub async fn commit(
        &self,
        locked: Locked,
        state: &State,
        heads: impl Future<Output = Result<Vec<Head>>>,
    ) -> Result<()> {
        if self.entries.is_empty() {
            return locked.commit(&[], heads, false).await.map(drop);
        }
        let mut rows: Vec<(i32, &Entry)> = (0..).zip(&self.entries).collect();
        rows.sort_unstable_by_key(|&(place, entry)| (entry.line % BUCKETS, entry.line, place));
        let (tallies, columns) = (self.tallies(), columns(&rows));
        let parts = tail_parts(&rows, &tallies);
        let mut usage = vec![&state.now as &(dyn ToSql + Sync), &state.last_seq, &parts];
        usage.extend(columns.iter().map(|column| &**column as &(dyn ToSql + Sync)));

        let cursor = |(&(line, app), &Cursor { month, rate, at_ms })| CursorRow { line, month, rate, at_ms, app };
        let cursors: Vec<_> = self.cursors.iter().map(cursor).collect();
        let effects: Statement = (EFFECTS_SQL, &[&cursors, &self.crossings, &self.former_families]);
        let any_effects = cursors.len() + self.crossings.len() + self.former_families.len() > 0;
        let writes = Vec::from_iter(any_effects.then_some(effects).into_iter().chain([(RECORD_SQL, &usage[..])]));
        locked.commit(&writes, heads, true).await.map(drop)
    }

    /// One for each pool, month, day and app, in the order of their buckets.
    fn tallies(&self) -> Vec<Tally<&str>> {
        let mut tallies: Vec<_> = self.entries.iter().flat_map(Entry::tallies).collect();
        tallies.sort_unstable_by_key(|tally| (tally.pool % BUCKETS, tally.pool, tally.month, tally.day, tally.app));
        tallies.dedup_by(|next, sum| {
            let same = (next.pool, next.month, next.day, next.app) == (sum.pool, sum.month, sum.day, sum.app);
            if same {
                sum.taken += next.taken;
                sum.lasting += next.lasting;
                sum.shared += next.shared;
                sum.qos += next.qos;
                sum.overage += next.overage;
            }
            same
        });
        tallies
    }
}

fn tail_parts<'a>(rows: &[(i32, &Entry)], tallies: &'a [Tally<&'a str>]) -> Vec<TailPart<'a>> {
    let rows_before = |bucket: i32| rows.partition_point(|(_, entry)| entry.line % BUCKETS < bucket) as i32;
    let part = |tallies: &'a [Tally<&str>]| {
        let (bucket, mut pools) = (tallies[0].pool % BUCKETS, Vec::from_iter(tallies.iter().map(|tally| tally.pool)));
        pools.dedup();
        TailPart { bucket, pools, tallies, first: rows_before(bucket) + 1, last: rows_before(bucket + 1) }
    };
    tallies.chunk_by(|a, b| a.pool % BUCKETS == b.pool % BUCKETS).map(part).collect()
}

/// The arrays that `weir.record_usage` takes from `_place` on.
fn columns<'a>(rows: &[(i32, &'a Entry)]) -> [Column<'a>; 22] {
    /// Trailing nulls are left off, and Postgres fills them in. For most columns that is all of them.
    fn column<'a, T: ToSql + Send + Sync + 'a>(
        rows: &[(i32, &'a Entry)],
        cell: impl Fn(&'a Entry) -> Option<T>,
    ) -> Column<'a> {
        let length = rows.iter().rposition(|(_, entry)| cell(entry).is_some()).map_or(0, |last| last + 1);
        Box::new(rows[..length].iter().map(|(_, entry)| cell(entry)).collect::<Vec<_>>())
    }
    let nonzero = |amount: i64| (amount != 0).then_some(amount);
    [
        Box::new(rows.iter().map(|(place, _)| *place).collect::<Vec<_>>()),
        column(rows, |e| Some(e.line)),
        column(rows, |e| e.family),
        column(rows, |e| Some(&*e.id)),
        column(rows, |e| e.sent.app.as_deref()),
        column::<Mode>(rows, |e| e.sent.mode.filter(|_| e.settled.is_none())),
        column::<Time>(rows, |e| e.sent.occurred_at.filter(|_| e.settled.is_none())),
        column(rows, |e| e.sent.hold_seconds),
        column(rows, |e| e.settled),
        column(rows, |e| Some(e.facts.occurred_at).filter(|&time| time != e.facts.recorded_at)),
        column(rows, |e| Some(e.day)),
        column(rows, |e| Some(e.month)),
        column(rows, |e| Some(e.facts.amount)),
        column(rows, |e| nonzero(e.facts.sources.individual)),
        column(rows, |e| nonzero(e.facts.sources.individual_lasting)),
        column(rows, |e| nonzero(e.facts.sources.shared)),
        column(rows, |e| nonzero(e.facts.sources.shared_lasting)),
        column(rows, |e| nonzero(e.facts.sources.qos)),
        column(rows, |e| nonzero(e.facts.sources.overage)),
        column(rows, |e| e.facts.remaining),
        column::<Reason>(rows, |e| e.facts.reason),
        column(rows, |e| e.facts.wait_ms.and_then(nonzero)),
    ]
}

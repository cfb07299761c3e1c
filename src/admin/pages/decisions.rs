//! Rows of the ledger, with their reasons in plain words.

use serde::Deserialize;

use super::PAGE_ROWS;
use crate::{
    admin::{
        reader::{Reader, cut},
        show::Units,
        visit::Visit,
    },
    error::Result,
    value::Time,
};

/// No index knows outcomes, so a search for denials looks through this many rows and offers to go on.
const SEARCHED_ROWS: i64 = 2000;

#[derive(Deserialize)]
pub struct Decision {
    pub id: String,
    pub line: String,
    pub app: String,
    pub occurred_at: Time,
    pub amount: Units,
    individual: Units,
    shared: Units,
    qos: Units,
    overage: Units,
    outcome: String,
    reason: Option<String>,
    pub settled: Option<Units>,
    seq: i64,
}

impl Decision {
    pub fn granted(&self) -> Units {
        Units(self.individual.0 + self.shared.0 + self.qos.0 + self.overage.0)
    }

    pub fn is_limited(&self) -> bool {
        self.reason.is_some()
    }

    /// Its badge's class and text.
    pub fn outcome(&self) -> (&str, &str) {
        match &*self.outcome {
            _ if self.settled.is_some() => ("", "Settled"),
            "granted" => ("good", "Granted"),
            "partial" => ("warn", "Partial"),
            _ => ("bad", "Denied"),
        }
    }

    /// Why it was limited, or else where the amount came from.
    pub fn why(&self) -> String {
        let app = &self.app;
        match self.reason.as_deref() {
            Some("blocked") => "The line was blocked".into(),
            Some("block_window") => "Inside a blocked time window".into(),
            Some("daily_limit") => "Over the line’s daily limit".into(),
            Some("app_daily_limit") => format!("Over the daily limit for {app}"),
            Some("shared_limit") => "Over its share of the family pool".into(),
            Some("no_balance") => "Not enough balance left".into(),
            Some("speed_limit") => "Faster than its speed limit allows".into(),
            Some(other) => other.into(),
            None => {
                let sources = [
                    (self.individual, "own pool"),
                    (self.shared, "family pool"),
                    (self.qos, "reduced speed"),
                    (self.overage, "overage"),
                ];
                let used: Vec<_> = sources.iter().filter(|(amount, _)| amount.any()).map(|(_, name)| *name).collect();
                let verb = if self.granted().0 < 0 { "Returned to" } else { "From" };
                if used.is_empty() { "Nothing to take".into() } else { format!("{verb} {}", used.join(" and ")) }
            }
        }
    }

    pub fn remedy(&self) -> &'static str {
        match self.reason.as_deref() {
            Some("blocked") => "To lift the block, clear its times in the policy.",
            Some("block_window") => "It works again when the window ends. The windows are in the policy.",
            Some("daily_limit" | "app_daily_limit") => {
                "The limit starts again at midnight, or you can raise it in the policy."
            }
            Some("shared_limit") => "Raise the family share in the policy, or refill the line itself.",
            Some("speed_limit") => {
                "Smaller or slower requests would fit. The limit is the app’s rate, or the line’s reduced speed."
            }
            _ => "Refill the line or its family, or wait for next month’s allowance.",
        }
    }
}

pub struct History {
    pub decisions: Vec<Decision>,
    /// The `before` of the next page.
    pub older: Option<i64>,
}

/// The newest rows of some lines, as the query filters them. Only one line's can be paged through.
pub async fn history(visit: &Visit, reader: &Reader, lines: &[i32]) -> Result<History> {
    if let Some(id) = visit.query.optional("id") {
        let by_id = "
            SELECT u.* FROM weir.stored_usage($1, array_fill($2::text, ARRAY[cardinality($1::integer[])])) l,
                weir.shown_row(l.line, l.id, l.seq) u
            ORDER BY l.seq DESC";
        return Ok(History { decisions: reader.rows(by_id, &[&lines, &id]).await?, older: None });
    }
    let (before, limited) = (visit.query.parsed("before")?.unwrap_or(i64::MAX), visit.query.has("limited"));
    let shown = PAGE_ROWS / 2;
    let each = if limited { SEARCHED_ROWS / lines.len().max(1) as i64 } else { shown + 1 };
    let newest = "
        SELECT u.* FROM (
            SELECT l.line, l.id, l.seq FROM unnest($1::integer[]) wanted, weir.line_history(wanted, $2, $3) l
            WHERE l.reason IS NOT NULL OR NOT $4 ORDER BY l.seq DESC LIMIT $5) l,
            weir.shown_row(l.line, l.id, l.seq) u
        ORDER BY l.seq DESC";
    let mut decisions: Vec<Decision> = reader.rows(newest, &[&lines, &before, &each, &limited, &(shown + 1)]).await?;
    let older = match (cut(&mut decisions, shown).map(|last| last.seq), lines) {
        (None, [line]) if limited => {
            let last_searched = "(SELECT min(seq) FROM weir.line_history($1, $2, $3) HAVING count(*) = $3)";
            reader.value(last_searched, &[line, &before, &each]).await?
        }
        (older, [_]) => older,
        _ => None,
    };
    Ok(History { decisions, older })
}

/// The last denial of each of a few lines. They come from the ledger's last pages, which needs no index on time, so
/// they are a sample: once old rows are pruned, new ones may be written elsewhere.
pub async fn latest_denials(reader: &Reader) -> Result<Vec<Decision>> {
    let tail = "
        SELECT u.* FROM (
            SELECT * FROM (SELECT DISTINCT ON (line + 0) line, id, seq FROM weir.ledger
            WHERE ctid >= (
                    SELECT format('(%s,0)', greatest(pg_relation_size('weir.ledger') / current_setting('block_size')::integer - 600, 0))::tid)
                AND reason IS NOT NULL AND coalesce(individual, 0) = 0 AND coalesce(shared, 0) = 0 AND coalesce(qos, 0) = 0
                AND recorded_at > (SELECT weir.now() - interval '1 day')
            ORDER BY line + 0, seq DESC) last ORDER BY seq DESC LIMIT 6) l,
            weir.shown_row(l.line, l.id, l.seq) u
        ORDER BY l.seq DESC";
    reader.rows(tail, &[]).await
}

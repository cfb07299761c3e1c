//! Finding a line or a family, and the seven switches.

use askama::Template;
use poem::Response;
use serde::Deserialize;

use super::PAGE_ROWS;
use crate::{
    admin::{
        reader::{Reader, cut},
        show::{Meter, Units},
        visit::Visit,
    },
    error::Result,
};

/// Each switch's name, its title, and what holds while it is off.
pub const SWITCHES: [(&str, &str, &str); 7] = [
    ("blocked", "Blocks", "Blocked lines are served."),
    ("block_window", "Time windows", "Lines are served inside their blocked windows."),
    ("daily_limit", "Daily limits", "No line is held to its daily limit."),
    ("app_daily_limit", "App daily limits", "No app is held to its daily limit."),
    ("shared_limit", "Family shares", "Any line may use all of its family’s pool."),
    ("app_rate", "App speed limits", "No app is paced."),
    ("exempt", "Exempt apps", "Exempt apps obey blocks and limits like any other."),
];

/// An index finds only how a name starts. Failing that, this many names are searched for the text anywhere.
const SEARCHED_NAMES: i64 = 20_000;

/// A pool's month. The query must give `p`, a row of `weir.pools`, and `m.month`.
macro_rules! select_balances {
    ($from:literal, $rest:literal) => {
        concat!(
            "SELECT p.id, p.name, (SELECT name FROM weir.pools WHERE id = p.family) AS family, p.closed_at IS NOT NULL AS closed,
                coalesce((p.rules -> 'blocked_from')::bigint <= m.now_ms AND (p.rules -> 'blocked_until')::bigint > m.now_ms IS NOT FALSE, false) AS blocked,
                b.taken, b.shared, b.qos, b.overage, b.lasting_left AS lasting, b.month_left + b.lasting_left AS remaining
            FROM (SELECT coalesce($1::date, weir.this_month()) AS month, extract(epoch FROM weir.now()) * 1000 AS now_ms OFFSET 0) m, ",
            $from,
            " p, LATERAL (SELECT * FROM weir.pool_balance(p.id, m.month) OFFSET 0) b ",
            $rest
        )
    };
}
pub(super) use select_balances;

#[derive(Deserialize)]
pub struct Balance {
    pub id: i32,
    pub name: String,
    pub family: Option<String>,
    pub closed: bool,
    pub blocked: bool,
    /// From this pool. The next three are a line's usage from elsewhere.
    pub taken: Units,
    pub shared: Units,
    pub qos: Units,
    pub overage: Units,
    /// `None` is unlimited.
    pub remaining: Option<Units>,
    pub lasting: Units,
}

impl Balance {
    pub fn total(&self) -> Units {
        Units(self.taken.0 + self.remaining.unwrap_or_default().0)
    }

    pub fn used(&self) -> Units {
        Units(self.taken.0 + self.shared.0 + self.qos.0 + self.overage.0)
    }

    pub fn meter(&self) -> Meter {
        Meter { used: self.taken.0, total: self.remaining.map_or(0, |_| self.total().0) }
    }
}

struct Found {
    pools: Vec<Balance>,
    /// The name after which the next page starts.
    next: Option<String>,
}

#[derive(Template)]
#[template(path = "admin/lines.html")]
struct Page<'a> {
    v: &'a Visit,
    search: &'a str,
    lines: Found,
    families: Found,
    off: Vec<String>,
}

impl Page<'_> {
    fn is_off(&self, switch: &str) -> bool {
        self.off.iter().any(|name| name == switch)
    }
}

pub async fn list(visit: Visit) -> Result<Response> {
    let (search, reader) = (visit.query.text("q").trim(), visit.read().await?);
    let page = Page {
        v: &visit,
        search,
        lines: find(&reader, "line", search, visit.query.text("after"), PAGE_ROWS).await?,
        families: find(&reader, "family", search, visit.query.text("after_family"), 10).await?,
        off: reader.value("ARRAY(SELECT name FROM weir.switches WHERE NOT enabled)", &[]).await?,
    };
    visit.page("Lines", &page)
}

async fn find(reader: &Reader, kind: &str, search: &str, after: &str, limit: i64) -> Result<Found> {
    let first_from =
        "(SELECT name FROM weir.pools WHERE kind = $1::text::weir.pool_kind AND name >= $2 ORDER BY name LIMIT 1)";
    let first: Option<String> = reader.value(first_from, &[&kind, &search]).await?;
    let (month, rows) = (None::<jiff::civil::Date>, limit + 1);
    let mut pools: Vec<Balance> = if first.is_some_and(|name| name.starts_with(search)) {
        let by_start = select_balances!(
            "(SELECT * FROM weir.pools WHERE kind = $2::text::weir.pool_kind AND name >= $3 AND name > $4 ORDER BY name LIMIT $5)",
            "WHERE starts_with(p.name, $3) ORDER BY p.name"
        );
        reader.rows(by_start, &[&month, &kind, &search, &after, &rows]).await?
    } else {
        let anywhere = select_balances!(
            "(SELECT name FROM (SELECT name FROM weir.pools WHERE kind = $2::text::weir.pool_kind ORDER BY name LIMIT $6) searched
                WHERE name > $4 AND strpos(lower(name), lower($3 COLLATE \"C\")) > 0 ORDER BY name LIMIT $5) matched,
            LATERAL (SELECT * FROM weir.pools WHERE kind = $2::weir.pool_kind AND name = matched.name OFFSET 0)",
            "ORDER BY p.name"
        );
        reader.rows(anywhere, &[&month, &kind, &search, &after, &rows, &SEARCHED_NAMES]).await?
    };
    let next = cut(&mut pools, limit).map(|last| last.name.clone());
    Ok(Found { pools, next })
}

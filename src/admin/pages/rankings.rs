//! The boards, and one board's ranking for any period, with how its publishing is going.

use askama::Template;
use poem::Response;
use serde::Deserialize;

use super::PAGE_ROWS;
use crate::{
    admin::{
        reader::cut,
        show::{Count, Link, Seconds},
        visit::Visit,
    },
    error::Result,
    text::grouped,
    value::Time,
};

const RANKS_SHOWN: i64 = 20;

#[derive(Deserialize)]
struct Board {
    board: String,
    time_zone: String,
    public: bool,
    items_today: Count,
    week: Current,
    month: Current,
    stale_since: Option<Time>,
    failing: bool,
}

impl Board {
    fn currents(&self) -> [(&str, &Current); 2] {
        [("Leads this week", &self.week), ("Leads this month", &self.month)]
    }
}

/// This week or month, as it is served.
#[derive(Deserialize)]
struct Current {
    period: String,
    version: Option<i32>,
    published_at: Option<Time>,
    leader: Option<String>,
}

#[derive(Template)]
#[template(path = "admin/boards.html")]
struct Boards<'a> {
    v: &'a Visit,
    boards: Vec<Board>,
    next: Option<String>,
}

pub async fn list(visit: Visit) -> Result<Response> {
    let boards = "
        SELECT b.board, b.time_zone, b.public, current.served[1] AS week, current.served[2] AS month,
            coalesce((SELECT items FROM weir.ranking_days d WHERE d.board = b.board AND d.day = b.today), 0) AS items_today,
            (SELECT min(stale_since) FROM weir.ranking_health h WHERE h.board = b.board) AS stale_since,
            coalesce((SELECT status = 'failed' FROM weir.publish_runs WHERE board = b.id ORDER BY id DESC LIMIT 1), false) AS failing
        FROM (
            SELECT id, name AS board, time_zone, public, (weir.now() AT TIME ZONE time_zone)::date AS today
            FROM weir.ranking_boards WHERE name > $1 ORDER BY name LIMIT $2) b,
        LATERAL (
            SELECT array_agg(jsonb_build_object('period', label) || coalesce(to_jsonb(top), '{}') ORDER BY kind DESC) AS served
            FROM unnest('{week,month}'::text[]) kind CROSS JOIN weir.period_label(kind, b.today) label LEFT JOIN LATERAL (
                SELECT version, published_at, (
                    SELECT coalesce(title, item) FROM weir.rankings r WHERE r.board = b.board AND r.period = label AND rank = 1) AS leader
                FROM weir.ranking_versions v WHERE v.board = b.board AND v.period = label AND served) top ON true) current
        ORDER BY b.board";
    let mut boards: Vec<Board> =
        visit.read().await?.rows(boards, &[&visit.query.text("after"), &(PAGE_ROWS + 1)]).await?;
    let next = cut(&mut boards, PAGE_ROWS).map(|last| last.board.clone());
    visit.page("Rankings", &Boards { v: &visit, boards, next })
}

/// The period that is shown, and the board's settings.
#[derive(Deserialize)]
struct Shown {
    id: i32,
    time_zone: String,
    weights: String,
    kind: String,
    label: String,
    previous: String,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Ranked {
    rank: Count,
    item: String,
    title: Option<String>,
    /// As text, because it is exact.
    score: String,
    percent: f64,
    previous_rank: Option<i64>,
    total: Count,
}

impl Ranked {
    fn score(&self) -> String {
        grouped(&self.score)
    }

    /// Its class and text.
    fn movement(&self) -> (&str, String) {
        match self.previous_rank.map(|previous| previous - self.rank.0) {
            None => ("new", "New".into()),
            Some(0) => ("", "–".into()),
            Some(places @ 1..) => ("up", format!("▲ {}", Count(places))),
            Some(places) => ("down", format!("▼ {}", Count(-places))),
        }
    }
}

#[derive(Deserialize)]
struct Period {
    period: String,
    version: Option<i32>,
    published_at: Option<Time>,
    stale_since: Option<Time>,
}

#[derive(Deserialize)]
struct Version {
    version: i32,
    published_at: Time,
    total: Count,
    served: bool,
}

#[derive(Deserialize)]
struct Run {
    period: String,
    scheduled: bool,
    started_at: Time,
    took: Seconds,
    status: String,
    version: Option<i32>,
    code: Option<String>,
    error: Option<String>,
}

#[derive(Template)]
#[template(path = "admin/board.html")]
struct Page<'a> {
    v: &'a Visit,
    board: &'a str,
    shown: Shown,
    page: i64,
    ranking: Vec<Ranked>,
    periods: Vec<Period>,
    versions: Vec<Version>,
    runs: Vec<Run>,
}

impl Page<'_> {
    fn period(&self, period: &str) -> Link {
        Link::of("rankings", self.board).with("period", period)
    }

    fn has_more(&self) -> bool {
        self.ranking.last().is_some_and(|last| last.rank < last.total)
    }

    /// Whether a run was refused because nothing ranks, and its period is still stale.
    fn needs_force(&self, run: &Run) -> bool {
        run.code.as_deref() == Some("empty_result")
            && self
                .runs
                .iter()
                .find(|newest| newest.period == run.period)
                .is_some_and(|newest| std::ptr::eq(newest, run))
    }
}

pub async fn show(visit: Visit) -> Result<Response> {
    let (board, page) = (visit.name()?, visit.query.parsed::<i64>("page")?.unwrap_or(1));
    let reader = visit.read().await?;
    let shown = "
        SELECT b.id, b.time_zone, p.kind, p.label, weir.period_label(p.kind, p.first_day - 1) AS previous,
            CASE WHEN p.last_day < (weir.now() AT TIME ZONE b.time_zone)::date THEN weir.period_label(p.kind, p.last_day + 1) END AS next,
            (SELECT string_agg(key || ' × ' || value, ', ') FROM weir.boards, jsonb_each_text(weights) WHERE board = $1) AS weights
        FROM weir.find_board($1) b, weir.checked_period($2, b.time_zone) p";
    let shown: Shown = reader.row(shown, &[&board, &visit.query.optional("period").unwrap_or("today")]).await?;
    let ranking = "
        SELECT rank, item, title, score::text, 100 * score / max(score) OVER () AS percent, previous_rank, total
        FROM weir.ranking_page($1, $2, $3::bigint, $4::bigint) ORDER BY rank";
    let periods = "
        SELECT * FROM (
            SELECT *, row_number() OVER (PARTITION BY kind ORDER BY stale_since IS NULL, first_day DESC) AS place
            FROM weir.ranking_periods WHERE board = $1) p
        WHERE place <= 5 ORDER BY kind DESC, first_day DESC";
    let versions = "SELECT * FROM weir.ranking_versions WHERE board = $1 AND period = $2 ORDER BY version DESC";
    let runs = "
        SELECT *, extract(epoch FROM finished_at - started_at) AS took FROM weir.publish_runs WHERE board = $1 ORDER BY id DESC LIMIT 10";
    let page = Page {
        v: &visit,
        board: &board,
        page,
        ranking: reader.rows(ranking, &[&board, &shown.label, &page, &RANKS_SHOWN]).await?,
        periods: reader.rows(periods, &[&board]).await?,
        versions: reader.rows(versions, &[&board, &shown.label]).await?,
        runs: reader.rows(runs, &[&shown.id]).await?,
        shown,
    };
    visit.page(&board, &page)
}

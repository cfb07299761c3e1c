//! Answers readers. Those of one ranking share a batch, which asks Postgres once for the ranking's state. Each distinct
//! view then comes from this process's cache if that state is unchanged, from Redis if it is proven current, and
//! otherwise from Postgres.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use jiff::civil::Date;
use prometheus_client::metrics::{counter::Counter, family::Family};
use quick_cache::{Weighter, sync::Cache};
use tokio::time::timeout;
use tokio_postgres::Row;

use super::{
    live::{Expected, Suspects},
    page::{Excerpt, Heading, Rendered, Source, View},
};
use crate::{
    error::{Error, Result},
    lane::Batcher,
    store::{Caller, Class, Database, Postgres, Stores},
    telemetry,
    value::Name,
};

const MAX_BATCH_READERS: usize = 1000;
/// Keeps a script well under 10 ms. Finding a view's first row costs about as much as reading 10 more.
const ROWS_A_SCRIPT: i64 = 1500;
const CACHE_BYTES: u64 = 16 << 20;
const CACHED_BOARDS: usize = 20_000;
/// By then its readers have gone.
const SCAN_WITHIN: Duration = Duration::from_millis(4400);
const REDIS_PATIENCE: Duration = Duration::from_millis(500);

static VIEWS: LazyLock<Family<[(&'static str, &'static str); 1], Counter>> = LazyLock::new(|| {
    telemetry::register(
        "ranking_reads",
        "Distinct pages in batches of readers, by where they came from",
        Family::default(),
    )
});

/// A ranking as a caller names it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Ranking {
    pub board: Name,
    pub period: Name,
    pub version: Option<i64>,
    /// Who asks. Each party has batches of its own, and the keyless one may read only public boards.
    pub party: Caller,
}

#[derive(Clone)]
pub struct Reader {
    reads: Batcher<Ranking, View, Result<Rendered>>,
    /// Boards that were public when they were last asked about. Reading one checks that again.
    seen_public: Arc<Cache<Name, ()>>,
    /// Other names share one look-up, so a flood of made-up ones takes one connection and delays no real board.
    lookups: Batcher<(), Name, bool>,
}

impl Reader {
    pub fn new(stores: &Stores<Database>, suspects: &Suspects) -> Self {
        LazyLock::force(&VIEWS);
        let cache = Cache::with_weighter(8192, CACHE_BYTES, BySize);
        let shared = Arc::new(Shared { stores: stores.clone(), cache, suspects: suspects.clone() });
        let read = move |ranking: Ranking, views| {
            // Among keyless readers, boards take turns.
            let caller = if ranking.party.is_keyless() { Caller::keyless(&ranking.board) } else { ranking.party };
            caller.scope(shared.clone().answer(ranking, views))
        };
        let postgres = stores.postgres.class(Class::Reads).for_caller(Caller::keyless("looking up boards"));
        Self {
            reads: Batcher::new(MAX_BATCH_READERS, read),
            seen_public: Cache::new(CACHED_BOARDS).into(),
            lookups: Batcher::new(MAX_BATCH_READERS, move |(), boards| are_public(postgres.clone(), boards)),
        }
    }

    /// To a keyless caller, a board that is not public is 401, as is one that doesn't exist.
    pub async fn read(&self, ranking: &Ranking, view: View) -> Result<Rendered> {
        if ranking.party.is_keyless() && self.seen_public.get(&ranking.board).is_none() {
            self.require_public(&ranking.board).await?;
        }
        match self.reads.submit_one(ranking, view).await {
            // What was wrong with the request must not show that a board exists, if it is no longer public.
            Err(error) if ranking.party.is_keyless() && !error.is_weirs_fault() => {
                self.require_public(&ranking.board).await.and(Err(error))
            }
            read => read?,
        }
    }

    async fn require_public(&self, board: &Name) -> Result<()> {
        if self.lookups.submit_one(&(), board.clone()).await? {
            self.seen_public.insert(board.clone(), ());
            return Ok(());
        }
        self.seen_public.remove(board);
        Err(not_public())
    }
}

async fn are_public(postgres: Postgres, boards: Vec<Name>) -> Result<Vec<bool>> {
    postgres.value("SELECT weir.are_public_boards($1)", &[&boards]).await
}

fn not_public() -> Error {
    Error::new(401, "unauthorized", "this board is not public")
}

/// A state's stamp and a view.
type CacheKey = (Arc<str>, View);

#[derive(Clone)]
struct BySize;

impl Weighter<CacheKey, Rendered> for BySize {
    fn weight(&self, _: &CacheKey, page: &Rendered) -> u64 {
        page.json.len() as u64 + 400
    }
}

struct Shared {
    stores: Stores<Database>,
    cache: Cache<CacheKey, Rendered, BySize>,
    suspects: Suspects,
}

/// What `weir.ranking_state` says.
struct State {
    board: i32,
    heading: Heading,
    stamp: Option<Arc<str>>,
    titled: bool,
    day: Option<Date>,
    /// Its id and total.
    snapshot: Option<(i64, i32)>,
    /// With the version that Redis holds once it has every change.
    redis: Option<(Expected, i64)>,
}

impl State {
    fn of(row: &Row) -> Self {
        let (board, day): (i32, Option<Date>) = (row.get("board_id"), row.get("day"));
        let source = if day.is_some() { Source::Live } else { Source::Snapshot };
        let (period, version, published_at) = (row.get("period"), row.get("version"), row.get("published_at"));
        let expected =
            |oldest_version| Expected { board, day: row.get("day_id"), build: row.get("build"), oldest_version };
        Self {
            board,
            heading: Heading { period, source, version, published_at },
            stamp: row.get::<_, Option<&str>>("stamp").map(Arc::from),
            titled: row.get("titled"),
            day,
            snapshot: row.get::<_, Option<i64>>("snapshot").zip(row.get("total")),
            redis: row.get::<_, Option<i64>>("oldest").map(expected).zip(row.get("newest")),
        }
    }
}

type Answers<'a> = HashMap<&'a View, Result<Rendered>>;

impl Shared {
    async fn answer(self: Arc<Self>, ranking: Ranking, views: Vec<View>) -> Result<Vec<Result<Rendered>>> {
        let state = self.state(&ranking).await?;
        let (mut answers, mut missing) = (Answers::default(), Vec::new());
        for view in views.iter().collect::<HashSet<_>>() {
            match state.stamp.clone().and_then(|stamp| self.cache.get(&(stamp, view.clone()))) {
                Some(page) => _ = answers.insert(view, Ok(page)),
                None => missing.push(view),
            }
        }
        count("cache", answers.len());

        while !missing.is_empty() {
            let some = &missing[..views_for_a_script(&missing)];
            let (views, excerpt, is_current) = match self.ask_redis(&state, some).await {
                Some((excerpt, is_current)) => (some, excerpt, is_current),
                None => (&missing[..], self.ask_postgres(&state, &missing).await?, true),
            };
            let excerpt = self.with_titles(&state, excerpt).await?;
            for &view in views {
                let page = excerpt.render(&state.heading, view);
                if let (Ok(page), Some(stamp), true) = (&page, &state.stamp, is_current) {
                    self.cache.insert((stamp.clone(), view.clone()), page.clone());
                }
                answers.insert(view, page);
            }
            missing.drain(..views.len());
        }
        Ok(views.iter().map(|view| answers[view].clone()).collect())
    }

    fn postgres(&self) -> Postgres {
        self.stores.postgres.class(Class::Reads)
    }

    async fn state(&self, Ranking { board, period, version, party }: &Ranking) -> Result<State> {
        let postgres = self.postgres();
        let row = postgres.row("SELECT * FROM weir.ranking_state($1, $2, $3)", &[board, period, version]).await?;
        if party.is_keyless() && !row.get::<_, bool>("public") {
            return Err(not_public());
        }
        if row.get::<_, Option<bool>>("unwanted") == Some(true) {
            postgres.execute("SELECT weir.want_day($1)", &[&row.get::<_, i32>("day_id")]).await?;
        }
        Ok(State::of(&row))
    }

    /// The rows, and whether Redis had every change that the state has.
    async fn ask_redis(&self, state: &State, views: &[&View]) -> Option<(Excerpt, bool)> {
        let (expected, newest) = state.redis.as_ref()?;
        let reply = timeout(REDIS_PATIENCE, expected.read(&self.stores.redis, views)).await;
        let reply = reply.map_err(Error::redis_unavailable).flatten();
        let reply = reply.inspect_err(|error| telemetry::report("reading a live day", error)).ok()?;
        let Some((version, excerpt)) = reply else {
            self.suspects.add(state.board);
            return None;
        };
        count("redis", views.len());
        Some((excerpt, version >= *newest))
    }

    async fn ask_postgres(&self, state: &State, views: &[&View]) -> Result<Excerpt> {
        let is_quick = match state.day {
            Some(day) => {
                self.postgres().value("SELECT weir.is_quick_to_rank($1, $2, $2)", &[&state.board, &day]).await?
            }
            None => true,
        };
        let postgres =
            if is_quick { self.postgres() } else { self.stores.postgres.class(Class::Slow).within(SCAN_WITHIN) };
        let (items, from, to): (Vec<_>, Vec<_>, Vec<_>) = views.iter().map(|view| view.span()).collect();
        let (sql, snapshot) = ("SELECT * FROM weir.ranking_excerpt($1, $2, $3, $4, $5, $6)", state.snapshot.unzip().0);
        let row = postgres.row(sql, &[&state.board, &state.day, &snapshot, &items, &from, &to]).await?;
        let (total, ranks, items, scores): (i64, Vec<i64>, Vec<String>, Vec<i64>) =
            (row.get(0), row.get(1), row.get(2), row.get(3));
        if state.snapshot.is_some_and(|(_, published)| total != i64::from(published)) {
            return Err(Error::unavailable("version_pruned", "that version was pruned while it was read"));
        }
        count("postgres", views.len());
        let rows = ranks.into_iter().zip(items).zip(scores).map(|((rank, item), score)| (rank, item, score));
        Ok(Excerpt::new(total, rows))
    }

    async fn with_titles(&self, state: &State, mut excerpt: Excerpt) -> Result<Excerpt> {
        if state.titled {
            let titles = "SELECT item, title FROM weir.item_titles($1, $2)";
            let rows = self.postgres().query(titles, &[&state.board, &excerpt.items()]).await?;
            excerpt.titles = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        }
        Ok(excerpt)
    }
}

/// How many of these views the next script reads. Any one view fits.
fn views_for_a_script(views: &[&View]) -> usize {
    let mut rows = 0;
    let fits = |&(_, from, to): &(_, i64, i64)| {
        rows += to - from + 1 + 10;
        rows <= ROWS_A_SCRIPT
    };
    views.iter().map(|view| view.span()).take_while(fits).count()
}

fn count(source: &'static str, views: usize) {
    VIEWS.get_or_create(&[("source", source)]).inc_by(views as u64);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_reads_fewer_views_the_larger_they_are() {
        let window = View::Item { item: Name::new("item", "a").unwrap(), around: 50 };
        assert_eq!(views_for_a_script(&[&View::Page { page: 7, size: 20 }; 200]), 50);
        assert_eq!(views_for_a_script(&[&View::Page { page: 7, size: 100 }; 200]), 13);
        assert_eq!(views_for_a_script(&[&window; 200]), 13);
        assert_eq!(views_for_a_script(&[&window]), 1);
    }
}

//! Live days in Redis: reading them, loading them in steps, and noticing when one is lost.

use std::{
    mem,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicI32, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashSet;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio_postgres::Row;

use super::{
    Recorder,
    page::{Excerpt, View},
};
use crate::{
    error::Result,
    outbox::relay::{Changes, Feed},
    store::{Listener, Postgres, Redis, Script, Stores},
    tasks::Tasks,
    telemetry,
};

const BOARDS_A_CHECK: usize = 100;

static APPLY: Script = Script::new("rankings/apply");
static READ: Script = Script::new("rankings/read");
static LOST: LazyLock<Counter> =
    LazyLock::new(|| telemetry::register("ranking_reloads", "Live days found lost from Redis", Counter::default()));

pub const FEED: Feed = Feed {
    lanes: "board:",
    claim: "SELECT * FROM weir.relay_days($1, $2)",
    changes,
    script: &APPLY,
    patience: std::time::Duration::MAX,
};

fn changes(claimed: &[tokio_postgres::Row]) -> Result<Changes> {
    let claimed = &claimed[0];
    Ok(Changes { entries: claimed.try_get("keys")?, args: vec![claimed.try_get::<_, &str>("changes")?.into()] })
}

pub fn lane(board: i32) -> String {
    format!("board:{board}")
}

pub fn day_entry(day: i32) -> String {
    format!("day:{day}")
}

/// What Redis must hold of a day to be trusted.
pub struct Expected {
    pub board: i32,
    pub day: i32,
    /// The lane's generation, then the day's build.
    pub build: String,
    pub oldest_version: i64,
}

impl Expected {
    /// The version that Redis holds and the rows of these views, or `None` if it can't be trusted.
    pub async fn read(&self, redis: &Redis, views: &[&View]) -> Result<Option<(i64, Excerpt)>> {
        let mut args = vec![self.build.clone(), self.oldest_version.to_string()];
        for (item, from, to) in views.iter().map(|view| view.span()) {
            args.extend([item.unwrap_or_default().to_owned(), from.to_string(), to.to_string()]);
        }
        let args: Vec<_> = args.iter().map(String::as_bytes).collect();
        let key = redis.lane_key(&lane(self.board), &day_entry(self.day));
        type Parts = Vec<(i64, Vec<(String, f64)>)>;
        let reply: Option<(i64, i64, Parts)> = redis.run(&READ, &[key], &args).await?;
        Ok(reply.map(|(version, total, parts)| {
            let rows = parts.into_iter().flat_map(|(first, rows)| (first..).zip(rows));
            (version, Excerpt::new(total, rows.map(|(rank, (item, negated))| (rank, item, -negated as i64))))
        }))
    }
}

/// The boards whose days are checked next: those in which readers have found a day lost, and then all in turn.
#[derive(Clone, Default)]
pub struct Suspects {
    reported: Arc<Mutex<HashSet<i32>>>,
    checked_through: Arc<AtomicI32>,
}

impl Suspects {
    pub fn add(&self, board: i32) {
        let mut reported = self.reported.lock();
        if reported.len() < BOARDS_A_CHECK {
            reported.insert(board);
        }
    }

    async fn next(&self, postgres: &Postgres) -> Result<Vec<i32>> {
        let after = self.checked_through.load(Relaxed);
        let next = "SELECT weir.live_boards($1, $2)";
        let mut boards: Vec<i32> = postgres.value(next, &[&after, &(BOARDS_A_CHECK as i32)]).await?;
        self.checked_through.store(boards.get(BOARDS_A_CHECK - 1).copied().unwrap_or(0), Relaxed);
        boards.extend(mem::take(&mut *self.reported.lock()));
        Ok(boards)
    }
}

/// The background work that keeps counts and live days current. Any number of processes may do it at once.
#[derive(Clone)]
pub struct Keeper {
    pub stores: Stores,
    pub listener: Listener,
    pub recorder: Recorder,
    pub suspects: Suspects,
}

impl Keeper {
    pub fn start(self, tasks: &Tasks) {
        LazyLock::force(&LOST);
        let (folder, tender, often) = (self.clone(), self.clone(), Duration::from_millis(200));
        tasks.every("folding events", often, move || folder.clone().fold());
        tasks.every("loading live days", often, move || tender.clone().tend());
        tasks.every("checking live days", Duration::from_secs(1), move || self.clone().check());
    }

    async fn fold(self) -> Result<bool> {
        let mut more = false;
        for row in self.stores.postgres.query("SELECT weir.boards_to_fold()", &[]).await? {
            more |= past_failure("folding events", self.recorder.fold(row.get(0)).await);
        }
        Ok(more)
    }

    /// Does each day's next chore. It also wakes the relay for the changes that psql and imports have made.
    async fn tend(self) -> Result<bool> {
        let (postgres, mut more) = (&self.stores.postgres, false);
        let days =
            "SELECT * FROM weir.live_days_of(weir.boards_to_tend()) WHERE chore IS NOT NULL OR waiting IS NOT NULL";
        for row in postgres.query(days, &[]).await? {
            if let Some(chore) = row.get::<_, Option<&str>>("chore") {
                let (board, day, build): (i32, i32, Option<&str>) =
                    (row.get("board"), row.get("day"), row.get("build"));
                let done =
                    postgres.execute("SELECT weir.tend_day($1, $2, $3, $4)", &[&board, &day, &build, &chore]).await;
                more |= past_failure("loading live days", done.map(|()| true));
            }
            self.listener.wake("outbox", Some(row.get("lane")));
        }
        Ok(more)
    }

    /// Loads again those of some boards' days of which Redis has less than the relay has committed.
    async fn check(self) -> Result<bool> {
        let boards = self.suspects.next(&self.stores.postgres).await?;
        let days = "SELECT * FROM weir.live_days_of($1) WHERE build IS NOT NULL AND applied > 0";
        let rows = self.stores.postgres.query(days, &[&boards]).await?;
        let checks = stream::iter(rows).map(|row| self.clone().keep_if_lost(row)).buffer_unordered(32);
        for row in checks.try_collect::<Vec<_>>().await?.into_iter().flatten() {
            LOST.inc();
            let reloaded = reload(&self.stores, row.get("board"), row.get("day"), row.get("build")).await;
            past_failure("checking live days", reloaded.map(|()| true));
        }
        Ok(false)
    }

    async fn keep_if_lost(self, row: Row) -> Result<Option<Row>> {
        let build = [row.get::<_, &str>("generation"), row.get("build")].concat();
        let expected =
            Expected { board: row.get("board"), day: row.get("day"), build, oldest_version: row.get("applied") };
        Ok(expected.read(&self.stores.redis, &[]).await?.is_none().then_some(row))
    }
}

pub async fn reload(stores: &Stores, board: i32, day: i32, build: &str) -> Result<()> {
    stores.postgres.execute("SELECT weir.reload_day($1, $2, $3)", &[&board, &day, &build]).await
}

/// One board's failure must not keep the others waiting.
fn past_failure(work: &str, more: Result<bool>) -> bool {
    more.inspect_err(|error| telemetry::report(work, error)).unwrap_or(false)
}

//! What a batch of requests is decided against: the state of its lanes in Postgres, and its pools.

use std::{
    sync::{LazyLock, atomic::Ordering::Relaxed},
    time::Instant,
};

use foldhash::{HashMap, HashSet};
use futures_util::future::join_all;
use jiff::tz::TimeZone;
use prometheus_client::metrics::counter::Counter;
use tokio_postgres::Row;

use super::{
    Engine, Item,
    cache::Reading,
    ledger::{Entry, select_entries},
    load::{self, LOAD_SQL},
    pool::Pool,
    router::{LaneNumber, ROUTES_SQL, Route},
    rules::{Ask, SwitchesOff},
};
use crate::{
    error::{Error, Result},
    store::{Connection, Statement, zones},
    telemetry::register,
    value::{Day, Time},
};

const STATE_SQL: &str = "SELECT * FROM weir.metering_state($1, $2, $3)";
const STORED_SQL: &str = select_entries!(" FROM weir.ledger_rows($1, $2) l");

static LOADED: LazyLock<Counter> =
    LazyLock::new(|| register("pools_loaded", "Lines and families loaded from Postgres", Counter::default()));

/// The lanes, pools and ids that a batch names, by its cached routes.
pub struct Subjects<'a> {
    /// In the order of their names, which is the order of locking. Each has its pools.
    pub lanes: Vec<(LaneNumber, Vec<i32>)>,
    pub lane_names: Vec<String>,
    pools: Vec<i32>,
    lines: Vec<i32>,
    ids: Vec<&'a str>,
    lock_wait: Option<&'static str>,
}

impl<'a> Subjects<'a> {
    /// With `lock_wait`, reading the state locks the lanes first.
    pub fn of(items: &'a [Item], lock_wait: Option<&'static str>) -> Self {
        let mut pools = Vec::with_capacity(2 * items.len());
        for Item { route, .. } in items {
            pools.extend([Some(route.line), route.family].into_iter().flatten().map(|pool| (route.lane, pool)));
        }
        pools.sort_unstable();
        pools.dedup();
        let lane = |run: &[(LaneNumber, i32)]| (run[0].0, Vec::from_iter(run.iter().map(|(_, pool)| *pool)));
        let mut lanes: Vec<_> = pools.chunk_by(|a, b| a.0 == b.0).map(lane).collect();
        lanes.sort_by_cached_key(|(lane, _)| lane.name());

        let mut ids: Vec<_> =
            items.iter().filter_map(|item| Some((item.route.line, &**item.request.id.as_ref()?))).collect();
        // Look-ups in the order of the index meet the same pages one after another.
        ids.sort_unstable_by_key(|(line, _)| *line);
        let (lines, ids) = ids.into_iter().unzip();
        let lane_names = lanes.iter().map(|(lane, _)| lane.name()).collect();
        Self { lanes, lane_names, pools: pools.into_iter().map(|(_, pool)| pool).collect(), lines, ids, lock_wait }
    }

    /// The parameters of [`Self::statements`].
    pub fn params(&self) -> [&(dyn postgres_types::ToSql + Sync); 5] {
        [&self.lane_names, &self.pools, &self.lock_wait, &self.lines, &self.ids]
    }

    /// What [`State::read`] takes the results of.
    pub fn statements<'p>(params: &'p [&'p (dyn postgres_types::ToSql + Sync); 5]) -> [Statement<'p>; 2] {
        [(STATE_SQL, &params[..3]), (STORED_SQL, &params[3..])]
    }

    pub async fn read_redis(&self, engine: &Engine) -> Vec<Option<Reading>> {
        join_all(self.lanes.iter().map(|(lane, pools)| engine.cache.read(*lane, pools))).await
    }
}

pub struct State {
    /// In the order of the subjects' lanes.
    pub heads: Vec<String>,
    /// The turn's own seq must be past this.
    pub last_seq: i64,
    pub now: Time,
    pub zone: TimeZone,
    /// Earlier days are in closed months.
    pub open_from: Option<Day>,
    /// Earlier days are past retention.
    pub kept_from: Option<Day>,
    /// The ledger's rows for the batch's ids.
    pub stored: Vec<Entry>,
    /// Each item's route as of now, or `None` if its line has left the lane.
    pub routes: Vec<Option<Route>>,
    off: SwitchesOff,
    /// Pools that have a change which Redis may not have.
    unrelayed: HashSet<i32>,
}

impl State {
    pub async fn read(
        engine: &Engine,
        connection: &Connection,
        subjects: &Subjects<'_>,
        items: &[Item],
        results: &[Vec<Row>],
    ) -> Result<Self> {
        let [state, stored, ..] = results else { return Err(Error::internal("metering's state is missing")) };
        let state = state.first().ok_or_else(|| Error::internal("metering's state is empty"))?;
        let (now, epochs): (Time, Vec<i64>) = (state.try_get("now")?, state.try_get("epochs")?);
        let epochs: HashMap<_, _> = subjects.lanes.iter().map(|(lane, _)| *lane).zip(epochs).collect();
        let is_current = |route: &Route| epochs.get(&route.lane) == Some(&route.epoch);

        let stale: Vec<_> =
            items.iter().filter(|item| !is_current(&item.route)).map(|item| &item.request.line).collect();
        let rows = if stale.is_empty() { Vec::new() } else { connection.query(ROUTES_SQL, &[&stale]).await? };
        let mut fresh = engine.router.learn(&stale, &rows).into_iter();
        let route = |Item { route: old, .. }: &Item| match is_current(old) {
            true => Some(*old),
            false => {
                fresh.next().flatten().filter(|new| is_current(new) && (new.lane, new.line) == (old.lane, old.line))
            }
        };
        Ok(Self {
            routes: items.iter().map(route).collect(),
            heads: state.try_get("heads")?,
            last_seq: state.try_get("last_seq")?,
            now,
            zone: zones::agreeing(connection, state.try_get("time_zone")?, now, state.try_get("local_now")?).await?,
            open_from: state.try_get("open_from")?,
            kept_from: state.try_get("kept_from")?,
            stored: stored.iter().map(Entry::read).collect::<Result<_>>()?,
            off: SwitchesOff::named(&state.try_get::<_, Vec<_>>("switches_off")?),
            unrelayed: state.try_get::<_, Vec<i32>>("unrelayed")?.into_iter().collect(),
        })
    }
}

/// What a request needs of its pools.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub route: Route,
    pub ask: Ask<'a>,
}

impl Need<'_> {
    fn pools(&self) -> impl Iterator<Item = i32> + use<> {
        [Some(self.route.line), self.route.family].into_iter().flatten()
    }
}

pub struct Held {
    pub pool: Pool,
    pub lane: LaneNumber,
    /// Whether it came from Postgres, and whether it has been charged since.
    pub loaded: bool,
    pub charged: bool,
}

/// Some pools and the switches, all as of one moment.
#[derive(Default)]
pub struct Pools {
    pub held: HashMap<i32, Held>,
    pub off: SwitchesOff,
}

impl Pools {
    /// Those of Redis's entries that are current, and that are needed in the lane they were read from.
    pub fn cached(state: &State, subjects: &Subjects, readings: &[Option<Reading>], needs: &[Need]) -> Self {
        let lane_of: HashMap<_, _> =
            needs.iter().flat_map(|need| need.pools().map(|pool| (pool, need.route.lane))).collect();
        let mut held = HashMap::with_capacity_and_hasher(lane_of.len(), Default::default());
        for (((lane, ids), reading), head) in subjects.lanes.iter().zip(readings).zip(&state.heads) {
            let pools = reading.as_ref().and_then(|reading| reading.under(head)).into_iter().flatten();
            for (id, pool) in ids.iter().zip(pools) {
                if let Some(pool) = pool.filter(|_| lane_of.get(id) == Some(lane) && !state.unrelayed.contains(id)) {
                    held.insert(*id, Held { pool, lane: *lane, loaded: false, charged: false });
                }
            }
        }
        Self { held, off: state.off }
    }

    /// The pools that a request needs and these don't have, or don't know enough of.
    pub fn lacking(&self, need: &Need) -> impl Iterator<Item = i32> {
        let Ask { app, at, .. } = need.ask;
        need.pools().filter(move |id| !self.held.get(id).is_some_and(|held| held.pool.knows(at.month, at.day, app)))
    }

    /// Loads whatever is lacking. Any of the others that has changed meanwhile is loaded with it.
    pub async fn complete(&mut self, engine: &Engine, connection: &Connection, needs: &[Need<'_>]) -> Result<()> {
        let wanted: Vec<_> = needs.iter().flat_map(|need| self.lacking(need)).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let started = Instant::now();
        let mut days: Vec<_> = needs.iter().map(|need| (need.route.line, need.ask.at.day)).collect();
        days.sort_unstable();
        days.dedup();
        let ((lines, days), others): ((Vec<_>, Vec<_>), Vec<_>) =
            (days.into_iter().unzip(), self.held.keys().copied().collect());
        let rows = connection.query(LOAD_SQL, &[&wanted, &others, &lines, &days]).await?;
        let (mut loaded, off) = load::pools(&rows, &lines, &days)?;
        LOADED.inc_by(loaded.len() as u64);
        engine.loading_us.fetch_add(started.elapsed().as_micros() as u64, Relaxed);

        self.off = off;
        for need in needs {
            for (id, pool) in need.pools().filter_map(|id| loaded.remove_entry(&id)) {
                self.held.insert(id, Held { pool, lane: need.route.lane, loaded: true, charged: false });
            }
        }
        Ok(())
    }
}

pub fn register_metrics() {
    LazyLock::force(&LOADED);
}

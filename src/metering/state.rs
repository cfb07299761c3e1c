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
    ledger::{Entry, select_entries},
    load::{self, LOAD_SQL},
    pool::Pool,
    recent::Shelf,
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
    /// In the order of their names, which is the order of locking.
    pub lanes: Vec<LaneNumber>,
    pub lane_names: Vec<String>,
    pools: Vec<i32>,
    lines: Vec<i32>,
    ids: Vec<&'a str>,
    lock_wait: Option<&'static str>,
}

impl<'a> Subjects<'a> {
    /// With `lock_wait`, reading the state locks the lanes first.
    pub fn of(items: &'a [Item], lock_wait: Option<&'static str>) -> Self {
        let pools = items.iter().flat_map(|item| item.route.pools()).collect();
        let mut lanes: Vec<_> = items.iter().map(|item| item.route.lane).collect::<HashSet<_>>().into_iter().collect();
        lanes.sort_by_cached_key(|lane| lane.name());

        let mut ids: Vec<_> =
            items.iter().filter_map(|item| Some((item.route.line, &**item.request.id.as_ref()?))).collect();
        // Look-ups in the order of the index meet the same pages one after another.
        ids.sort_unstable_by_key(|(line, _)| *line);
        let (lines, ids) = ids.into_iter().unzip();
        let lane_names = lanes.iter().map(|lane| lane.name()).collect();
        Self { lanes, lane_names, pools, lines, ids, lock_wait }
    }

    /// The parameters of [`Self::statements`].
    pub fn params(&self) -> [&(dyn postgres_types::ToSql + Sync); 5] {
        [&self.lane_names, &self.pools, &self.lock_wait, &self.lines, &self.ids]
    }

    /// What [`State::read`] takes the results of.
    pub fn statements<'p>(params: &'p [&'p (dyn postgres_types::ToSql + Sync); 5]) -> [Statement<'p>; 2] {
        [(STATE_SQL, &params[..3]), (STORED_SQL, &params[3..])]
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
    /// Pools that may have a change which Redis lacks.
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
        let epochs: HashMap<_, _> = subjects.lanes.iter().copied().zip(epochs).collect();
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
        let routes: Vec<_> = items.iter().map(route).collect();
        let mut unrelayed: HashSet<_> = state.try_get::<_, Vec<i32>>("unrelayed")?.into_iter().collect();
        // Postgres was asked about the families of the cached routes, and so has not vouched for one that a line has joined since.
        let joined =
            |(item, route): (&Item, &Option<Route>)| (*route)?.family.filter(|&new| Some(new) != item.route.family);
        unrelayed.extend(items.iter().zip(&routes).filter_map(joined));
        Ok(Self {
            routes,
            heads: state.try_get("heads")?,
            last_seq: state.try_get("last_seq")?,
            now,
            zone: zones::agreeing(connection, state.try_get("time_zone")?, now, state.try_get("local_now")?).await?,
            open_from: state.try_get("open_from")?,
            kept_from: state.try_get("kept_from")?,
            stored: stored.iter().map(Entry::read).collect::<Result<_>>()?,
            off: SwitchesOff::named(&state.try_get::<_, Vec<_>>("switches_off")?),
            unrelayed,
        })
    }
}

/// What a request needs of its pools.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub route: Route,
    pub ask: Ask<'a>,
}

pub struct Held {
    pub pool: Box<Pool>,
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
    /// Takes each needed pool from its lane's shelf, or else from Redis, if it is current there. A check passes no shelves.
    pub async fn cached(
        engine: &Engine,
        state: &State,
        subjects: &Subjects<'_>,
        needs: &[Need<'_>],
        shelves: &mut [Shelf],
    ) -> Self {
        let mut wanted: Vec<_> =
            needs.iter().flat_map(|need| need.route.pools().map(|id| (need.route.lane, id))).collect();
        wanted.retain(|(_, id)| !state.unrelayed.contains(id));
        wanted.sort_unstable();
        wanted.dedup();

        let mut held = HashMap::with_capacity_and_hasher(wanted.len(), Default::default());
        let mut hold = |lane, id, pool| held.insert(id, Held { pool, lane, loaded: false, charged: false });
        let mut reads = Vec::new();
        for (place, (&lane, head)) in subjects.lanes.iter().zip(&state.heads).enumerate() {
            let mut unshelved = Vec::new();
            for &(_, id) in wanted.iter().filter(|(of, _)| *of == lane) {
                match shelves.get_mut(place).and_then(|shelf| shelf.take(id)) {
                    Some(pool) => _ = hold(lane, id, pool),
                    None => unshelved.push(id),
                }
            }
            if !unshelved.is_empty() {
                reads.push(async move { (engine.cache.read(lane, &unshelved).await, lane, head, unshelved) });
            }
        }
        for (reading, lane, head, ids) in join_all(reads).await {
            let pools = reading.as_ref().and_then(|reading| reading.under(head)).into_iter().flatten();
            ids.into_iter().zip(pools).for_each(|(id, pool)| _ = pool.map(|pool| hold(lane, id, pool.into())));
        }
        Self { held, off: state.off }
    }

    /// The pools that a request needs and these don't have, or don't know enough of.
    pub fn lacking(&self, need: &Need) -> impl Iterator<Item = i32> {
        let Ask { app, at, .. } = need.ask;
        need.route
            .pools()
            .filter(move |id| !self.held.get(id).is_some_and(|held| held.pool.knows(at.month, at.day, app)))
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
            for (id, pool) in need.route.pools().filter_map(|id| loaded.remove_entry(&id)) {
                self.held.insert(id, Held { pool: pool.into(), lane: need.route.lane, loaded: true, charged: false });
            }
        }
        Ok(())
    }
}

pub fn register_metrics() {
    LazyLock::force(&LOADED);
}

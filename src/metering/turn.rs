//! A metering turn: lock the lanes, read their pools, decide, write to both stores at once, and commit.

use std::sync::LazyLock;

use futures_util::future::try_join_all;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};
use tokio::time::timeout_at;

use super::{
    Engine, Item, Outcome,
    book::Book,
    ledger::Entry,
    recent::Shelf,
    sharing::CONTENDED_ITEMS,
    state::{Pools, State, Subjects},
};
use crate::{
    error::{Error, Result, code},
    lane::{Head, Locked},
    telemetry::register,
};

static DECISIONS: LazyLock<Family<[(&str, &str); 2], Counter>> =
    LazyLock::new(|| register("decisions", "Decisions recorded, by outcome and reason", Family::default()));
static BATCH_SIZE: LazyLock<Histogram> = LazyLock::new(|| {
    register("batch_size", "Requests in a metering turn", Histogram::new(exponential_buckets(1.0, 2.0, 12)))
});

const SHARED_WAIT: &str = "50ms";

/// Begins a shared turn's transaction, and returns once other processes' shared turns are out of its way.
pub async fn wait_to_share(engine: &Engine) -> Result<Locked> {
    Ok(Locked::begin(&engine.turns, &[("SELECT weir.wait_to_share($1)", &[&SHARED_WAIT])], 1).await?.0)
}

/// A turn that is `shared` between lanes fails with `locked`, having changed nothing, rather than wait long for one of them.
pub async fn run(engine: &Engine, items: &[Item], shared: bool, begun: Option<Locked>) -> Result<Vec<Outcome>> {
    BATCH_SIZE.observe(items.len() as f64);
    match attempt(engine, items, shared, begun).await {
        Err(error) if error.is(code::DEADLOCK) => attempt(engine, items, shared, None).await,
        outcomes => outcomes,
    }
}

async fn attempt(engine: &Engine, items: &[Item], shared: bool, begun: Option<Locked>) -> Result<Vec<Outcome>> {
    let (wait, tries) = if shared { (SHARED_WAIT, 1) } else { ("1s", Locked::TRIES) };
    let subjects = Subjects::of(items, Some(wait));
    let params = subjects.params();
    let opening = Subjects::statements(&params);
    let (locked, results) = match begun {
        None => Locked::begin(&engine.turns, &opening, tries).await?,
        Some(locked) => {
            let results = timeout_at(locked.deadline, locked.connection.pipeline(&opening)).await??;
            (locked, results)
        }
    };

    timeout_at(locked.deadline, async {
        let state = State::read(engine, &locked.connection, &subjects, items, &results).await?;
        let mut shelves = engine.recent.borrow(&subjects.lanes, &state.heads);
        if shared && items.len() >= CONTENDED_ITEMS && shelves.iter().any(|shelf| shelf.was_voided) {
            engine.sharing.set_contended();
        }
        let mut book = Book::new(&state);
        let routed = || items.iter().zip(&state.routes).map(|(item, route)| Some((&item.request, (*route)?)));
        let needs: Vec<_> = routed().flatten().filter_map(|(request, route)| book.need(request, route)).collect();
        let mut pools = Pools::cached(engine, &state, &subjects, &needs, &mut shelves).await;
        pools.complete(engine, &locked.connection, &needs).await?;
        let outcomes =
            routed().map(|item| item.map(|(request, route)| book.answer(&mut pools, request, route))).collect();
        if shared && !book.records.former_families.is_empty() {
            return Err(Error::unavailable(code::LOCKED, "a refund must wait for another lane"));
        }

        let deadline = locked.deadline;
        let stored = async {
            let head = |(lane, held): (&String, &String)| Head::new(&engine.cache.redis, lane, held, deadline);
            let mut heads: Vec<_> = subjects.lane_names.iter().zip(&state.heads).map(head).collect();
            store(engine, &subjects, &mut heads, &mut pools).await?;
            shelve(engine, &subjects, &heads, shelves, pools);
            Ok(heads)
        };
        book.records.commit(locked, &state, stored).await?;
        count(&book.records.entries);
        Ok(outcomes)
    })
    .await?
}

/// Gives Redis the pools that were loaded or charged, and so gives their lanes new heads.
async fn store(engine: &Engine, subjects: &Subjects<'_>, heads: &mut [Head], pools: &mut Pools) -> Result<()> {
    pools.held.values_mut().for_each(|held| held.pool.shorten());
    let pools = &*pools;
    let store = async |(lane, head): (&_, &mut Head)| {
        let changed = pools.held.iter().filter(|(_, held)| held.lane == *lane && (held.loaded || held.charged));
        let changed: Vec<_> = changed.map(|(&id, held)| (id, &*held.pool, held.loaded)).collect();
        if changed.is_empty() { Ok(()) } else { engine.cache.write(*lane, head, &changed).await }
    };
    try_join_all(subjects.lanes.iter().zip(heads).map(store).collect::<Vec<_>>()).await.map(drop)
}

/// A lane that was reset is left with nothing, so that its pools are loaded and Redis has them again.
fn shelve(engine: &Engine, subjects: &Subjects, heads: &[Head], shelves: Vec<Shelf>, mut pools: Pools) {
    for ((&lane, head), mut shelf) in subjects.lanes.iter().zip(heads).zip(shelves) {
        if !head.was_reset {
            pools.held.extract_if(|_, held| held.lane == lane).for_each(|(id, held)| shelf.put(id, held.pool));
            engine.recent.leave(lane, head.token(), shelf);
        }
    }
}

fn count(entries: &[Entry]) {
    let kind = |entry: &Entry| (entry.settled.is_none(), entry.facts.outcome(), entry.facts.reason);
    for run in entries.chunk_by(|a, b| kind(a) == kind(b)) {
        if let (true, outcome, reason) = kind(&run[0]) {
            let labels = [("outcome", outcome.into()), ("reason", reason.map_or("none", Into::into))];
            DECISIONS.get_or_create(&labels).inc_by(run.len() as u64);
        }
    }
}

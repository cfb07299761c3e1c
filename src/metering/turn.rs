//! A metering turn: a batch of one lane's requests, decided by a script and recorded in one commit.

use std::sync::LazyLock;

use foldhash::HashMap;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    histogram::{Histogram, exponential_buckets},
};

use super::{
    answer::{Answered, Facts},
    calendar::Calendar,
    ledger::{Entry, NewEntry, Records, select_entries},
    plan::{Ask, Kind, Plan, Planner, same_usage},
    request::{Action, Request},
    router::{LaneNumber, ROUTES_SQL, Route, Router},
    script::{Decided, Packed, Results, Settings, twins},
};
use crate::{
    error::{Error, Result, code},
    lane::Turn,
    store::Stores,
    telemetry::register,
    value::Time,
};

/// A larger turn goes in parts, so that Redis decides one while Postgres records the one before.
const MAX_PART_ASKS: usize = 400;

const BEGIN_SQL: &str = "SELECT * FROM weir.begin_metering_turn($1, $2, $3, $4)";
const STORED_SQL: &str = select_entries!(" FROM weir.stored_usage($1, $2) l");

static DECISIONS: LazyLock<Family<[(&str, &str); 2], Counter>> =
    LazyLock::new(|| register("decisions", "Decisions recorded, by outcome and reason", Family::default()));
static BATCH_SIZE: LazyLock<Histogram> = LazyLock::new(|| {
    register("batch_size", "Requests in a metering turn", Histogram::new(exponential_buckets(1.0, 2.0, 12)))
});

pub struct Item {
    pub request: Request,
    pub route: Route,
}

pub enum Verdict {
    Final(Result<Answered>),
    /// The line is not in this lane any more.
    Stray(Request),
}

/// An item's facts and whether they were replayed, or `None` for a stray.
type Outcome = Option<Result<(Facts, bool)>>;

pub async fn run(stores: Stores, router: Router, lane: LaneNumber, items: Vec<Item>) -> Result<Vec<Verdict>> {
    BATCH_SIZE.observe(items.len() as f64);
    let outcomes = match attempt(&stores, &router, lane, &items).await {
        Err(error) if error.is(code::DEADLOCK) => attempt(&stores, &router, lane, &items).await,
        outcomes => outcomes,
    };
    let verdict = |(Item { request, .. }, outcome): (Item, Outcome)| match outcome {
        Some(answer) => Verdict::Final(answer.map(|(facts, replayed)| Answered { request, facts, replayed })),
        None => Verdict::Stray(request),
    };
    Ok(items.into_iter().zip(outcomes?).map(verdict).collect())
}

async fn attempt(stores: &Stores, router: &Router, lane: LaneNumber, items: &[Item]) -> Result<Vec<Outcome>> {
    let name = lane.name();
    let pools: Vec<i32> = items.iter().flat_map(|item| [Some(item.route.line), item.route.family]).flatten().collect();
    let (lines, ids): (Vec<i32>, Vec<&str>) =
        items.iter().filter_map(|item| Some((item.route.line, &**item.request.id.as_ref()?))).unzip();
    let (turn, state) = Turn::begin_with(stores, &name, (BEGIN_SQL, &[&name, &pools, &lines, &ids])).await?;
    let stored = if state.try_get("any_stored")? { turn.query(STORED_SQL, &[&lines, &ids]).await? } else { Vec::new() };
    let stored = stored.iter().map(Entry::read).collect::<Result<Vec<_>>>()?;

    let (routes, rerouted) = check_routes(&turn, router, lane, state.try_get("epoch")?, items).await?;
    let now = Time::from_ms(state.try_get("now_ms")?);
    let mut planner = Planner {
        now,
        calendar: Calendar::new(state.try_get("time_zone")?)?,
        open_from: state.try_get("open_from")?,
        kept_from: state.try_get("kept_from")?,
        stored: stored.iter().map(|entry| ((entry.line, &*entry.id, entry.settled.is_some()), entry)).collect(),
    };

    let mut outcomes: Vec<Outcome> = vec![None; items.len()];
    let (mut asks, mut places) = (Vec::with_capacity(items.len()), Vec::with_capacity(items.len()));
    let mut refused_places = Vec::new();
    for (place, (item, route)) in items.iter().zip(routes).enumerate() {
        let Some(route) = route else { continue };
        match planner.plan(&item.request, route) {
            Err(error) => {
                outcomes[place] = Some(Err(error));
                refused_places.push(place);
            }
            Ok(Plan::Replay(facts)) => outcomes[place] = Some(Ok((facts, true))),
            Ok(Plan::Ask(ask)) => {
                asks.push(ask);
                places.push(place);
            }
        }
    }

    // The state was read for the families that the old routes named.
    let any_unrelayed = rerouted || state.try_get("any_unrelayed")?;
    let settings = Settings { switches_off: state.try_get("switches_off")?, any_unrelayed };
    let decided = decide_and_commit(turn, &name, now, settings, &asks).await?;
    for ((ask, decided), &place) in asks.iter().zip(decided).zip(&places) {
        outcomes[place] = match decided {
            Decided::Repeat(first) => match ask.repeat_of(&asks[first]) {
                Ok(()) => replay(&outcomes[places[first]]),
                Err(conflict) => Some(Err(conflict)),
            },
            _ => Some(
                facts(ask, &decided, now)
                    .map(|facts| (facts, false))
                    .ok_or_else(|| refused(&decided, &items[place].request)),
            ),
        };
    }
    if !refused_places.is_empty() {
        meet_earlier_rows(items, &asks, &places, &refused_places, &mut outcomes);
    }
    Ok(outcomes)
}

async fn decide_and_commit(
    mut turn: Turn,
    lane: &str,
    now: Time,
    mut settings: Settings,
    asks: &[Ask<'_>],
) -> Result<Vec<Decided>> {
    // The script finds a repeated id only within one part, and each part would load an unrelayed pool again.
    let twins = twins(asks);
    let whole = settings.any_unrelayed || twins.iter().any(Option::is_some);
    let parts = if whole { 1 } else { asks.len().div_ceil(MAX_PART_ASKS).max(1) };
    let size = asks.len().div_ceil(parts).max(1);

    let (mut all, mut entries) = (Vec::with_capacity(asks.len()), Vec::with_capacity(asks.len()));
    let mut unwritten: Option<Records> = None;
    for (asks, twins) in asks.chunks(size).zip(twins.chunks(size)) {
        let (packed, earlier) = (Packed::new(asks, twins)?, unwritten.map_or_else(Vec::new, Records::into_writes));
        let Results { decided, cursors, dips } = packed.decide(&mut turn, asks, &mut settings, &earlier).await?;
        let first = entries.len();
        entries.extend(asks.iter().zip(&decided).filter_map(|(ask, decided)| entry(ask, facts(ask, decided, now)?)));
        let former_families = asks.iter().filter(|ask| ask.left_family).filter_map(|ask| ask.family).collect();
        unwritten = Some(Records::new(lane, now, (packed.pools, former_families), &entries[first..], cursors, dips));
        all.extend(decided);
    }
    match unwritten {
        Some(records) => records.commit(turn).await?,
        None => drop(turn.commit(&[]).await?),
    }
    count(&entries);
    Ok(all)
}

/// Each item's route as of this turn, or `None` for a stray, and whether any had to be looked up again.
async fn check_routes(
    turn: &Turn,
    router: &Router,
    lane: LaneNumber,
    epoch: i64,
    items: &[Item],
) -> Result<(Vec<Option<Route>>, bool)> {
    let stale: Vec<_> = items.iter().filter(|item| item.route.epoch != epoch).map(|item| &item.request.line).collect();
    let rows = if stale.is_empty() { Vec::new() } else { turn.query(ROUTES_SQL, &[&stale]).await? };
    let mut fresh = router.learn(&stale, &rows).into_iter();
    let route = |item: &Item| match item.route.epoch == epoch {
        true => Some(item.route),
        false => fresh.next().flatten().filter(|route| route.lane == lane && route.line == item.route.line),
    };
    Ok((items.iter().map(route).collect(), !stale.is_empty()))
}

/// Sent alone, usage that the planner refused would first have met any row that an earlier ask has now written for its id.
fn meet_earlier_rows(items: &[Item], asks: &[Ask], places: &[usize], refused: &[usize], outcomes: &mut [Outcome]) {
    let written = asks
        .iter()
        .zip(places)
        .filter(|&(ask, &place)| matches!((ask.kind, &outcomes[place]), (Kind::Use, Some(Ok((_, false))))));
    let written: HashMap<_, _> = written.map(|(ask, &place)| ((ask.line, ask.id), (ask.sent, place))).collect();
    for &place in refused {
        let Item { request: Request { id, action, .. }, route } = &items[place];
        if let (Action::Use { sent, .. }, Some(&(first_sent, first))) =
            (action, written.get(&(route.line, id.as_ref())))
            && first < place
        {
            outcomes[place] = match same_usage(id.as_ref(), first_sent, sent) {
                Ok(()) => replay(&outcomes[first]),
                Err(conflict) => Some(Err(conflict)),
            };
        }
    }
}

fn replay(first: &Outcome) -> Outcome {
    first.clone().map(|answer| answer.map(|(facts, _)| (facts, true)))
}

fn facts(ask: &Ask, decided: &Decided, now: Time) -> Option<Facts> {
    let &Decided::Answer { sources, reason, wait_ms, remaining } = decided else { return None };
    let hold_seconds = ask.sent.hold_seconds.filter(|_| !matches!(ask.kind, Kind::Check));
    let (amount, occurred_at) = (ask.amount, ask.moment.time);
    Some(Facts { amount, sources, reason, remaining, wait_ms, occurred_at, recorded_at: now, hold_seconds })
}

fn entry<'a>(ask: &Ask<'a>, facts: Facts) -> Option<NewEntry<'a>> {
    let id = ask.id.filter(|_| !matches!(ask.kind, Kind::Check))?;
    Some(NewEntry {
        line: ask.line,
        family: ask.family,
        id,
        sent: ask.sent,
        settled: ask.settled(),
        day: ask.moment.day,
        facts,
    })
}

fn refused(refusal: &Decided, Request { line, .. }: &Request) -> Error {
    match refusal {
        Decided::Closed => {
            Error::new(409, "line_closed", format!("line \"{line}\" is closed; PUT it to open it again"))
        }
        Decided::BeforeSince => {
            let detail = format!("occurred_at is before the first month of line \"{line}\"; set its since earlier");
            Error::new(422, "before_since", detail)
        }
        _ => Error::new(422, "counter_overflow", "this amount would take the month's usage past 2^53 - 1"),
    }
}

fn count(entries: &[NewEntry]) {
    let kind = |entry: &NewEntry| (entry.settled.is_none(), entry.facts.outcome(), entry.facts.reason);
    for run in entries.chunk_by(|a, b| kind(a) == kind(b)) {
        if let (true, outcome, reason) = kind(&run[0]) {
            let labels = [("outcome", outcome.into()), ("reason", reason.map_or("none", Into::into))];
            DECISIONS.get_or_create(&labels).inc_by(run.len() as u64);
        }
    }
}

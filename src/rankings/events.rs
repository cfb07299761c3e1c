//! Records events, from any interface. A board's concurrent batches share one commit, and then one fold.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use jiff::civil::Date;
use postgres_types::Json;
use prometheus_client::metrics::counter::Counter;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::live;
use crate::{
    error::{Error, Result, code},
    json::MAX_BATCH_ITEMS,
    lane::Batcher,
    store::{Caller, Class, Database, Listener, Postgres},
    stream::Intake,
    telemetry,
    value::{Bounded, Name, Time},
};

/// How long a batch looks for the events whose ids are held by an open transaction. The board's next batch waits.
const SEARCH_FOR: Duration = Duration::from_millis(300);
/// How long, and how often, such an event is then tried again.
const RETRY_FOR: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Events that a process may have answered and not folded, and how long an answer waits to be one of them.
const MAX_UNFOLDED: usize = 8000;
const FOLD_WAIT: Duration = Duration::from_millis(1500);

static RECORDED: LazyLock<Counter> =
    LazyLock::new(|| telemetry::register("ranking_events", "Events recorded, without repeats", Counter::default()));

type Count = Bounded<-1_000_000_000_000_000, 1_000_000_000_000_000>;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Event {
    /// Unique within the board. Repeating it returns the first answer.
    id: Name,
    item: Name,
    /// One of the board's weights.
    metric: Name,
    /// 1 if left out. Negative for a return or an unlike.
    count: Option<Count>,
    /// Now if left out.
    occurred_at: Option<Time>,
    /// Stands in for a missing `occurred_at`; without it, now does.
    #[serde(skip)]
    default_time: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StreamEvent {
    board: Name,
    id: Name,
    item: Name,
    metric: Name,
    count: Option<Count>,
    occurred_at: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
pub struct Recorded {
    id: Name,
    /// The day that it counts in, in the board's zone.
    #[schemars(with = "String")]
    day: Date,
    pub replayed: bool,
    #[serde(skip)]
    board: i32,
}

/// An event's answer so far. The event comes back with it if another transaction kept it from being stored.
type Attempt = (Result<Recorded>, Option<Box<Event>>);

#[derive(Clone)]
pub struct Recorder {
    postgres: Postgres,
    /// Each party has batches of its own, so one that floods many boards delays no other's events.
    commits: Batcher<(Caller, Name), Event, Attempt>,
    /// Held events wait here, apart from everyone else's.
    retries: Batcher<(Caller, Name), Event, Attempt>,
    /// An item stands for one event, and a batch is a step of `weir.fold_board`.
    folds: Batcher<i32, (), bool>,
    unfolded: Arc<Semaphore>,
}

impl Recorder {
    pub fn new(database: &Database, listener: &Listener) -> Self {
        LazyLock::force(&RECORDED);
        let postgres = database.class(Class::Answers);
        let [commits, retries] = [postgres.clone(), postgres.clone()].map(|postgres| {
            Batcher::new(MAX_BATCH_ITEMS, move |(party, board), events| {
                commit(postgres.for_caller(party), board, events)
            })
        });
        let for_folds = database.class(Class::Upkeep).for_caller(Caller::Work("folding events"));
        let listener = listener.clone();
        let folds = Batcher::new(MAX_BATCH_ITEMS, move |board: i32, events: Vec<()>| {
            let (postgres, listener) = (for_folds.clone(), listener.clone());
            async move {
                let more = postgres.value("SELECT weir.fold_board($1)", &[&board]).await?;
                listener.wake("outbox", Some(&live::lane(board)));
                Ok(vec![more; events.len()])
            }
        });
        Self { postgres, commits, retries, folds, unfolded: Arc::new(Semaphore::new(MAX_UNFOLDED)) }
    }

    /// Gives the answers that the events would get one by one, in order. One whose id stays held gets a 503.
    pub(super) async fn record_each(&self, board: &Name, events: Vec<Event>) -> Result<Vec<Result<Recorded>>> {
        if events.is_empty() {
            return self.postgres.execute("SELECT FROM weir.find_board($1)", &[board]).await.map(|()| Vec::new());
        }
        let batch = (Caller::current().party(), board.clone());
        let mut attempts = self.commits.submit(&batch, events).await?;
        self.retry_held(&batch, &mut attempts).await;
        let answers: Vec<_> = attempts.into_iter().map(|(answer, _)| answer).collect();
        let mut fresh = answers.iter().flatten().filter(|recorded| !recorded.replayed);
        if let Some(first) = fresh.next() {
            self.fold_soon(first.board, 1 + fresh.count()).await;
        }
        Ok(answers)
    }

    /// The same for a caller that retries whole batches: any event's 503 is the batch's.
    pub async fn record(&self, board: &Name, events: Vec<Event>) -> Result<Vec<Result<Recorded>>> {
        let answers = self.record_each(board, events).await?;
        match answers.iter().find_map(|answer| answer.as_ref().err().filter(|error| error.is_transient())) {
            Some(error) => Err(error.clone()),
            None => Ok(answers),
        }
    }

    async fn retry_held(&self, batch: &(Caller, Name), attempts: &mut [Attempt]) {
        let started = Instant::now();
        while started.elapsed() < RETRY_FOR {
            let held = attempts.iter_mut().filter_map(|attempt| attempt.1.take().map(|event| (attempt, *event)));
            let (held, events): (Vec<_>, Vec<_>) = held.unzip();
            if held.is_empty() {
                return;
            }
            sleep(RETRY_PAUSE).await;
            // After a failure they keep their 503, which is still the right answer.
            let Ok(again) = self.retries.submit(batch, events).await else { return };
            held.into_iter().zip(again).for_each(|(attempt, again)| *attempt = again);
        }
    }

    /// Waits only while too many events are unfolded, so that the next commit overlaps this fold but can't outrun it.
    /// The events are safe by now, and whatever this leaves is folded in the background.
    async fn fold_soon(&self, board: i32, events: usize) {
        let room = timeout(FOLD_WAIT, self.unfolded.clone().acquire_many_owned(events as u32)).await;
        let (Ok(room), folds) = (room, self.folds.clone()) else { return };
        tokio::spawn(async move {
            if let Err(error) = folds.submit(&board, vec![(); events]).await {
                telemetry::report("folding events", &error);
            }
            drop(room);
        });
    }

    /// Folds a step's worth of a board's events, and returns whether there are more.
    pub(super) async fn fold(&self, board: i32) -> Result<bool> {
        self.folds.submit_one(&board, ()).await
    }

    pub(super) fn intake(self) -> Intake {
        Intake::new("events", move |entries| self.clone().record_entries(entries))
    }

    async fn record_entries(self, entries: Vec<(StreamEvent, Time)>) -> Result<Vec<Result<()>>> {
        let mut outcomes = vec![Ok(()); entries.len()];
        let mut by_board = BTreeMap::<Name, (Vec<usize>, Vec<Event>)>::new();
        for (place, (entry, time)) in entries.into_iter().enumerate() {
            let StreamEvent { board, id, item, metric, count, occurred_at } = entry;
            let event = Event { id, item, metric, count, occurred_at, default_time: Some(time) };
            by_board.entry(board).or_default().extend([(place, event)]);
        }
        for (board, (places, events)) in by_board {
            match self.record_each(&board, events).await {
                Ok(answers) => places.iter().zip(answers).for_each(|(&at, answer)| outcomes[at] = answer.map(drop)),
                Err(error) if error.is("unknown_board") => {
                    places.iter().for_each(|&at| outcomes[at] = Err(error.clone()));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(outcomes)
    }
}

/// An event whose id is in someone's open transaction must wait for it. The batch is halved until that event is alone,
/// so that other callers' events need not.
async fn commit(postgres: Postgres, board: Name, events: Vec<Event>) -> Result<Vec<Attempt>> {
    let (started, mut answers, mut parts) = (Instant::now(), Vec::with_capacity(events.len()), vec![&events[..]]);
    while let Some(part) = parts.pop() {
        match store(&postgres, &board, part).await {
            Ok(stored) => answers.extend(stored.into_iter().map(|answer| (answer, None))),
            Err(error) if !error.is(code::LOCKED) && !error.is(code::DEADLOCK) => return Err(error),
            Err(_) if part.len() > 1 && started.elapsed() < SEARCH_FOR => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
            Err(error) => answers.extend(part.iter().map(|event| (Err(error.clone()), Some(Box::new(event.clone()))))),
        }
    }
    Ok(answers)
}

async fn store(postgres: &Postgres, board: &Name, events: &[Event]) -> Result<Vec<Result<Recorded>>> {
    fn column<'a, T>(events: &'a [Event], field: impl Fn(&'a Event) -> T) -> Vec<T> {
        events.iter().map(field).collect()
    }
    let (ids, items) = (column(events, |event| &event.id), column(events, |event| &event.item));
    let (metrics, counts) = (column(events, |event| &event.metric), column(events, |event| event.count));
    let (times, defaults) = (column(events, |event| event.occurred_at), column(events, |event| event.default_time));
    let sql = "SELECT * FROM weir.store_batch($1, $2, $3, $4, $5, $6, $7)";
    let row = postgres.row(sql, &[board, &ids, &items, &metrics, &counts, &times, &defaults]).await?;

    let (board, days, replayed): (i32, Vec<Date>, Vec<bool>) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
    let answer =
        |((event, day), replayed): ((&Event, _), _)| Ok(Recorded { id: event.id.clone(), day, replayed, board });
    let replayed = replayed.into_iter().chain(std::iter::repeat(false));
    let mut answers: Vec<_> = events.iter().zip(days).zip(replayed).map(answer).collect();
    for (place, status, code, detail) in row.try_get::<_, Json<Vec<(usize, u16, String, String)>>>(3)?.0 {
        answers[place - 1] = Err(Error::new(status, code, detail));
    }
    RECORDED.inc_by(answers.iter().flatten().filter(|recorded| !recorded.replayed).count() as u64);
    Ok(answers)
}

//! Metering: quota decisions for lines and families, and the credit that they spend.
//!
//! A request is routed to its line's lane ([`router`]), batched with its neighbours ([`sharing`]), and answered by a
//! [`turn`]. That gets the pools from its last turns ([`recent`]), Redis ([`cache`]) or Postgres ([`load`]), puts each
//! request to the [`rules`] ([`book`]), and records the answers ([`ledger`]). Settings and credit are changed by stored
//! functions, and reach Redis through the outbox.

mod answer;
mod audit;
mod book;
mod cache;
mod check;
mod ledger;
mod load;
pub mod pool;
mod recent;
mod request;
mod router;
mod routes;
pub mod rules;
mod sharing;
mod state;
mod turn;
mod upkeep;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
};

use self::{
    answer::Facts,
    cache::Cache,
    recent::Recent,
    request::Action,
    router::{LaneNumber, Route, Router},
    sharing::Sharing,
};
pub use self::{
    answer::{Answered, Decision, Reason, Sources},
    request::{Mode, Request, Usage},
};
use crate::{
    error::{Error, Result, code},
    lane::{Batcher, Latecomers},
    store::{Caller, Class, Database, Postgres, Stores},
    wiring::Wiring,
};

/// Must stay below the step of weir.ledger_seq.
const MAX_TURN_ITEMS: usize = 2000;
/// A request is sent again if its line moves while it waits, or if its shared turn can't get a lock.
const ROUTING_ROUNDS: usize = 5;

pub fn install(wiring: &mut Wiring) -> Metering {
    let metering = Metering::new(&wiring.stores);
    metering.routes(&mut wiring.api);
    metering.start(&wiring.tasks);
    wiring.feeds.push(cache::FEED);
    wiring.checks.push(metering.audit());
    wiring.intakes.push(metering.intake());
    metering
}

#[derive(Clone)]
pub struct Metering(Arc<Shared>);

struct Shared {
    stores: Stores<Database>,
    engine: Arc<Engine>,
    queues: Batcher<Queue, Item, Verdict>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Queue {
    Shared,
    Lane(LaneNumber),
    Checks,
}

/// What turns and checks work with.
struct Engine {
    turns: Postgres,
    checks: Postgres,
    cache: Cache,
    recent: Recent,
    router: Router,
    sharing: Sharing,
    /// The time spent loading pools since the ledger was last folded.
    loading_us: AtomicU64,
}

struct Item {
    request: Request,
    route: Route,
}

/// An item's facts and whether they were replayed, or `None` if it must be routed again.
type Outcome = Option<Result<(Facts, bool)>>;

enum Verdict {
    Final(Result<Answered>),
    Stray(Request),
}

impl Engine {
    async fn work(
        self: Arc<Self>,
        queue: Queue,
        mut items: Vec<Item>,
        latecomers: Latecomers<Item>,
    ) -> Result<Vec<Verdict>> {
        let outcomes = match queue {
            Queue::Checks => check::run(&self, &items).await?,
            Queue::Shared => self.take_turn(&mut items, Some(latecomers)).await?,
            Queue::Lane(_) => self.take_turn(&mut items, None).await?,
        };
        let verdict = |(Item { request, .. }, outcome): (Item, Outcome)| match outcome {
            Some(answer) => Verdict::Final(answer.map(|(facts, replayed)| Answered { request, facts, replayed })),
            None => Verdict::Stray(request),
        };
        Ok(items.into_iter().zip(outcomes).map(verdict).collect())
    }

    /// Only a turn that is shared between lanes has `latecomers`.
    async fn take_turn(&self, items: &mut Vec<Item>, latecomers: Option<Latecomers<Item>>) -> Result<Vec<Outcome>> {
        let shared = latecomers.is_some();
        let outcomes = async {
            let mut begun = None;
            if let Some(latecomers) = latecomers.filter(|_| self.sharing.is_contended()) {
                begun = Some(turn::wait_to_share(self).await?);
                items.extend(latecomers());
            }
            turn::run(self, items, shared, begun).await
        };
        let outcomes = outcomes.await;
        if outcomes.is_err() || items.len() >= sharing::BUSY_ITEMS {
            self.sharing.set_apart(items.iter().map(|item| item.route.lane));
        }
        match outcomes {
            Err(error) if shared && error.is(code::LOCKED) => Ok(vec![None; items.len()]),
            outcomes => outcomes,
        }
    }
}

impl Metering {
    pub fn new(stores: &Stores<Database>) -> Self {
        state::register_metrics();
        let answers = stores.postgres.class(Class::Answers);
        let engine = Arc::new(Engine {
            turns: answers.for_caller(Caller::Work("deciding")),
            checks: answers.for_caller(Caller::Work("checking")),
            cache: Cache::new(&stores.redis),
            recent: Recent::default(),
            router: Router::new(&answers),
            sharing: Sharing::default(),
            loading_us: AtomicU64::default(),
        });
        let worker = engine.clone();
        let queues =
            Batcher::with_latecomers(MAX_TURN_ITEMS, move |queue, items, late| worker.clone().work(queue, items, late));
        Self(Shared { stores: stores.clone(), engine, queues }.into())
    }

    pub async fn answer(&self, mut request: Request) -> Result<Answered> {
        let Shared { engine, queues, .. } = &*self.0;
        for round in 0..ROUTING_ROUNDS {
            let route = engine.router.route(&request.line).await?;
            let queue = match request.action {
                Action::Check(_) => Queue::Checks,
                _ if round > 0 || engine.sharing.is_apart(route.lane) => Queue::Lane(route.lane),
                _ => Queue::Shared,
            };
            match queues.submit_one(&queue, Item { request, route }).await? {
                Verdict::Final(answered) => return answered,
                Verdict::Stray(stray) => request = stray,
            }
        }
        Err(keeps_moving())
    }

    /// Gives the answers that the requests would get one by one, in order. Lanes share nothing, so they run side by side.
    pub async fn answer_all(&self, requests: Vec<Request>) -> Result<Vec<Result<Answered>>> {
        // Routing takes a query, which a refusal shouldn't.
        let full = self.0.queues.full();
        let is_full = |request: &Request| {
            self.0.engine.router.cached(&request.line).is_some_and(|route| full.contains(&Queue::Lane(route.lane)))
        };
        if !full.is_empty() && requests.iter().any(is_full) {
            return Err(Error::overloaded());
        }
        let mut answers: Vec<Option<Result<Answered>>> = requests.iter().map(|_| None).collect();
        let mut waiting: Vec<(usize, Request)> = requests.into_iter().enumerate().collect();
        for _ in 0..ROUTING_ROUNDS {
            if waiting.is_empty() {
                break;
            }
            let routes =
                self.0.engine.router.routes(waiting.iter().map(|(_, request)| &request.line).collect()).await?;
            let mut by_lane = BTreeMap::<LaneNumber, (Vec<usize>, Vec<Item>)>::new();
            for ((place, request), route) in waiting.drain(..).zip(routes) {
                match route {
                    Some(route @ Route { lane, .. }) => {
                        by_lane.entry(lane).or_default().extend([(place, Item { request, route })])
                    }
                    None => answers[place] = Some(Err(router::unknown_line(&request.line))),
                }
            }
            let (places, jobs): (Vec<_>, _) =
                by_lane.into_iter().map(|(lane, (places, items))| (places, (Queue::Lane(lane), items))).unzip();
            let verdicts = self.0.queues.submit_all(jobs).await?;
            for (place, verdict) in places.into_iter().flatten().zip(verdicts.into_iter().flatten()) {
                match verdict {
                    Verdict::Final(answered) => answers[place] = Some(answered),
                    Verdict::Stray(request) => waiting.push((place, request)),
                }
            }
            waiting.sort_by_key(|(place, _)| *place);
        }
        answers.into_iter().collect::<Option<_>>().ok_or_else(keeps_moving)
    }
}

fn keeps_moving() -> Error {
    Error::unavailable("line_moving", "a line keeps moving between families")
}

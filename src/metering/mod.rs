//! Metering: quota decisions for lines and families, and the credit that they spend.
//!
//! A request is routed to its line's lane ([`router`]), batched with its neighbours, and answered by a [`turn`], in
//! which Lua decides ([`script`]) and SQL records ([`ledger`]). Settings and credit are changed by stored functions,
//! and reach Redis through the outbox.

mod answer;
mod audit;
mod calendar;
mod ledger;
mod plan;
mod request;
mod router;
mod routes;
mod script;
mod turn;
mod upkeep;

use std::collections::BTreeMap;

pub use self::{
    answer::{Answered, Decision, Outcome, Reason},
    request::{Request, Usage},
};
use self::{
    router::{LaneNumber, Route, Router},
    turn::{Item, Verdict},
};
use crate::{
    error::{Error, Result},
    lane::Batcher,
    store::{Caller, Class, Database, Stores},
    wiring::Wiring,
};

/// Must stay below the step of weir.ledger_seq.
const MAX_TURN_ITEMS: usize = 2000;
/// A request is sent on to another lane if its line moves while it waits.
const ROUTING_ROUNDS: usize = 4;

pub fn install(wiring: &mut Wiring) -> Metering {
    let metering = Metering::new(&wiring.stores);
    metering.routes(&mut wiring.api);
    metering.start(&wiring.tasks);
    wiring.feeds.push(upkeep::FEED);
    wiring.checks.push(metering.audit());
    wiring.intakes.push(metering.intake());
    metering
}

#[derive(Clone)]
pub struct Metering(std::sync::Arc<Shared>);

struct Shared {
    stores: Stores<Database>,
    router: Router,
    lanes: Batcher<LaneNumber, Item, Verdict>,
}

impl Metering {
    pub fn new(stores: &Stores<Database>) -> Self {
        let router = Router::new(&stores.postgres.class(Class::Answers));
        let turn_stores = stores.class(Class::Answers).for_caller(Caller::Work("deciding"));
        let turn_router = router.clone();
        let lanes = Batcher::new(MAX_TURN_ITEMS, move |lane, items| {
            turn::run(turn_stores.clone(), turn_router.clone(), lane, items)
        });
        Self(Shared { stores: stores.clone(), router, lanes }.into())
    }

    pub async fn answer(&self, mut request: Request) -> Result<Answered> {
        for _ in 0..ROUTING_ROUNDS {
            let route = self.0.router.route(&request.line).await?;
            match self.0.lanes.submit_one(&route.lane, Item { request, route }).await? {
                Verdict::Final(answered) => return answered,
                Verdict::Stray(stray) => request = stray,
            }
        }
        Err(keeps_moving())
    }

    /// Gives the answers that the requests would get one by one, in order. Lanes share nothing, so they run side by side.
    pub async fn answer_all(&self, requests: Vec<Request>) -> Result<Vec<Result<Answered>>> {
        // Routing takes a query, which a refusal shouldn't.
        let full = self.0.lanes.full();
        let is_full =
            |request: &Request| self.0.router.cached(&request.line).is_some_and(|route| full.contains(&route.lane));
        if !full.is_empty() && requests.iter().any(is_full) {
            return Err(Error::overloaded());
        }
        let mut answers: Vec<Option<Result<Answered>>> = requests.iter().map(|_| None).collect();
        let mut waiting: Vec<(usize, Request)> = requests.into_iter().enumerate().collect();
        for _ in 0..ROUTING_ROUNDS {
            if waiting.is_empty() {
                break;
            }
            let routes = self.0.router.routes(waiting.iter().map(|(_, request)| &request.line).collect()).await?;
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
                by_lane.into_iter().map(|(lane, (places, items))| (places, (lane, items))).unzip();
            let verdicts = self.0.lanes.submit_all(jobs).await?;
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

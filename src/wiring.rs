//! The sockets that a feature plugs into when a process starts.

use crate::{
    http::Api,
    limits::Limits,
    outbox::{audit::Check, relay::Feed},
    store::{Database, Listener, Stores},
    stream::Intake,
    tasks::Tasks,
};

pub struct Wiring {
    pub stores: Stores<Database>,
    pub limits: Limits,
    pub tasks: Tasks,
    pub listener: Listener,
    pub api: Api,
    pub feeds: Vec<Feed>,
    pub checks: Vec<Check>,
    pub intakes: Vec<Intake>,
    /// Queries that `/metrics` runs. Each row is a gauge: `name` (without `weir_`), `help`, `labels` (a jsonb object
    /// of strings) and `value` (double precision).
    pub gauges: Vec<&'static str>,
}

impl Wiring {
    pub fn new(stores: &Stores<Database>, limits: Limits, tasks: &Tasks, listener: &Listener, api: Api) -> Self {
        let (stores, tasks, listener) = (stores.clone(), tasks.clone(), listener.clone());
        Self { stores, limits, tasks, listener, api, feeds: vec![], checks: vec![], intakes: vec![], gauges: vec![] }
    }
}

//! Finds each line's lane. Routes are cached, and a turn checks each against its lane's epoch before using it.

use std::sync::Arc;

use foldhash::HashMap;
use quick_cache::sync::Cache;
use tokio_postgres::Row;

use crate::{
    error::{Error, Result},
    lane::Batcher,
    store::{Caller, Postgres},
    value::Name,
};

const CACHED_ROUTES: usize = 200_000;
pub const ROUTES_SQL: &str = "SELECT name, line, family, lane, epoch FROM weir.routes($1)";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneNumber(u16);

impl LaneNumber {
    pub fn parse(name: &str) -> Option<Self> {
        name.strip_prefix("metering:")?.parse().ok().map(Self)
    }

    pub fn name(self) -> String {
        format!("metering:{}", self.0)
    }
}

#[derive(Clone, Copy)]
pub struct Route {
    pub line: i32,
    pub family: Option<i32>,
    pub lane: LaneNumber,
    pub epoch: i64,
}

impl Route {
    pub fn pools(self) -> impl Iterator<Item = i32> {
        [self.line].into_iter().chain(self.family)
    }
}

#[derive(Clone)]
pub struct Router {
    postgres: Postgres,
    cache: Arc<Cache<Name, Route>>,
    lookups: Batcher<(), Name, Option<Route>>,
}

impl Router {
    pub fn new(postgres: &Postgres) -> Self {
        let cache = Arc::new(Cache::new(CACHED_ROUTES));
        let (lookup_postgres, lookup_cache) = (postgres.for_caller(Caller::Work("routing")), cache.clone());
        let lookups = Batcher::new(5000, move |(), names: Vec<Name>| {
            let (postgres, cache) = (lookup_postgres.clone(), lookup_cache.clone());
            async move {
                Ok(learn(&cache, &names.iter().collect::<Vec<_>>(), &postgres.query(ROUTES_SQL, &[&names]).await?))
            }
        });
        Self { postgres: postgres.clone(), cache, lookups }
    }

    pub fn cached(&self, line: &Name) -> Option<Route> {
        self.cache.get(line)
    }

    pub async fn route(&self, line: &Name) -> Result<Route> {
        match self.cached(line) {
            Some(route) => Ok(route),
            None => self.lookups.submit_one(&(), line.clone()).await?.ok_or_else(|| unknown_line(line)),
        }
    }

    /// Routes that are current as of now. A stale one would be put right by its turn, but too late to keep a batch's order.
    pub async fn routes(&self, lines: Vec<&Name>) -> Result<Vec<Option<Route>>> {
        let epochs = "SELECT lane, weir.route_epoch(epoch) FROM weir.lanes WHERE lane LIKE 'metering:%'";
        let epochs = self.postgres.query(epochs, &[]).await?;
        let epochs: HashMap<_, i64> =
            epochs.iter().filter_map(|row| Some((LaneNumber::parse(row.get(0))?, row.get(1)))).collect();

        let current = |route: &Route| epochs.get(&route.lane) == Some(&route.epoch);
        let mut routes: Vec<_> = lines.iter().map(|&line| self.cache.get(line).filter(current)).collect();
        let missing: Vec<_> =
            lines.iter().zip(&routes).filter(|(_, route)| route.is_none()).map(|(&line, _)| line).collect();
        if !missing.is_empty() {
            let found = self.learn(&missing, &self.postgres.query(ROUTES_SQL, &[&missing]).await?);
            routes.iter_mut().filter(|route| route.is_none()).zip(found).for_each(|(route, found)| *route = found);
        }
        Ok(routes)
    }

    /// Takes in the rows of [`ROUTES_SQL`] for some lines, and returns each line's route.
    pub fn learn(&self, lines: &[&Name], rows: &[Row]) -> Vec<Option<Route>> {
        learn(&self.cache, lines, rows)
    }
}

fn learn(cache: &Cache<Name, Route>, lines: &[&Name], rows: &[Row]) -> Vec<Option<Route>> {
    let route = |row: &Row| {
        Some(Route { line: row.get(1), family: row.get(2), lane: LaneNumber::parse(row.get(3))?, epoch: row.get(4) })
    };
    let found: HashMap<&str, Route> = rows.iter().filter_map(|row| Some((row.get(0), route(row)?))).collect();
    let learn_one = |&line: &&Name| {
        let route = found.get(&**line).copied();
        match route {
            Some(route) => cache.insert(line.clone(), route),
            None => drop(cache.remove(line)),
        }
        route
    };
    lines.iter().map(learn_one).collect()
}

pub fn unknown_line(line: &Name) -> Error {
    Error::new(404, "unknown_line", format!("there is no line named \"{line}\"; create it first"))
}

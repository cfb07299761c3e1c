//! Compares every pool that Redis holds with Postgres, a page to a turn, so that decisions go on in between.

use futures_util::FutureExt;

use super::{Metering, script::LOAD_SQL};
use crate::{
    error::{Error, Result},
    lane::Turn,
    outbox::audit::Check,
    store::{Class, Script, Stores},
};

/// Ids looked at in a turn. Only those of its lane, and of them only those in Redis, cost anything.
const PAGE_POOLS: i32 = 2000;

static SURVEY: Script = Script::new("metering/survey");
static AUDIT: Script = Script::new("metering/audit");

impl Metering {
    pub fn audit(&self) -> Check {
        let stores = self.0.stores.class(Class::Slow).patiently();
        Box::new(move |audit| audit_lanes(stores.clone(), audit).boxed())
    }
}

async fn audit_lanes(stores: Stores, audit: i64) -> Result<()> {
    let lanes = "SELECT lane FROM weir.lanes WHERE lane LIKE 'metering:%' ORDER BY lane";
    for row in stores.postgres.query(lanes, &[]).await? {
        let mut next = Some(0);
        while let Some(after) = next {
            next = audit_page(&stores, audit, row.get(0), after).await?;
        }
    }
    Ok(())
}

/// Returns the id to go on after, if there is one.
async fn audit_page(stores: &Stores, audit: i64, lane: &str, after: i32) -> Result<Option<i32>> {
    let page = "SELECT pools, last FROM weir.audit_page($1, $2, $3)";
    let (mut turn, [page]) = Turn::begin(stores, lane, [(page, &[&lane, &after, &PAGE_POOLS])]).await?;
    let page = page.first().ok_or_else(|| Error::internal("an audit has no page"))?;
    let keys: Vec<_> = page.get::<_, Vec<i32>>(0).iter().map(|pool| turn.key(&format!("pool:{pool}"))).collect();

    let mut held: Vec<(i32, i32)> = turn.run(&SURVEY, &keys, &[]).await?;
    held.sort_unstable();
    held.dedup();
    let (pools, days): (Vec<_>, Vec<_>) = held.into_iter().unzip();
    let truth = turn.row(LOAD_SQL, &[&pools, &days, &pools]).await?;
    let differences: String = turn.run(&AUDIT, &keys, &[truth.get::<_, &str>("projections").as_bytes()]).await?;
    turn.commit(&[("SELECT weir.record_pool_drift($1, $2)", &[&audit, &differences])]).await?;
    Ok(page.get(1))
}

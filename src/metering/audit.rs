//! Compares every pool that Redis holds with Postgres, a page to a turn, so that decisions go on in between.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::FutureExt;
use postgres_types::Json;
use serde_json::{Value, json};

use super::{
    Metering,
    cache::Cache,
    load::{self, LOAD_SQL},
    pool::Pool,
    router::LaneNumber,
};
use crate::{
    error::{Error, Result},
    lane::Turn,
    outbox::audit::Check,
    store::{Class, Stores},
    value::Day,
};

/// Ids looked at in a turn. Only those of its lane, and of them only those in Redis, cost anything.
const PAGE_POOLS: i32 = 2000;

impl Metering {
    pub fn audit(&self) -> Check {
        let (stores, cache) = (self.0.stores.class(Class::Slow).patiently(), self.0.engine.cache.clone());
        Box::new(move |audit| audit_lanes(stores.clone(), cache.clone(), audit).boxed())
    }
}

async fn audit_lanes(stores: Stores, cache: Cache, audit: i64) -> Result<()> {
    let rows =
        stores.postgres.query("SELECT lane FROM weir.lanes WHERE lane LIKE 'metering:%' ORDER BY lane", &[]).await?;
    for lane in Vec::from_iter(rows.iter().filter_map(|row| LaneNumber::parse(row.get(0)))) {
        let mut next = Some(0);
        while let Some(after) = next {
            next = audit_page(&stores, &cache, audit, lane, after).await?;
        }
    }
    Ok(())
}

/// Returns the id to go on after, if there is one.
async fn audit_page(stores: &Stores, cache: &Cache, audit: i64, lane: LaneNumber, after: i32) -> Result<Option<i32>> {
    let page = "SELECT pools, last, weir.today(), weir.keep_to_indexes() FROM weir.audit_page($1, $2, $3)";
    let name = lane.name();
    let (mut turn, [page]) = Turn::begin(stores, &name, [(page, &[&name, &after, &PAGE_POOLS])]).await?;
    let page = page.first().ok_or_else(|| Error::internal("an audit has no page"))?;
    let (ids, today): (Vec<i32>, Day) = (page.try_get(0)?, page.try_get(2)?);

    turn.check().await?;
    let reading = cache.try_read(lane, &ids).await?;
    let pools = reading.under(&turn.head.token()).map(Vec::from_iter).unwrap_or_default();
    let held: BTreeMap<_, _> = ids.into_iter().zip(pools).filter_map(|(id, pool)| Some((id, pool?))).collect();
    let (lines, days): (Vec<_>, Vec<_>) =
        held.iter().flat_map(|(&id, pool)| days_of(pool, today).into_iter().map(move |day| (id, day))).unzip();
    let truth = turn.query(LOAD_SQL, &[&Vec::from_iter(held.keys()), &Vec::<i32>::new(), &lines, &days]).await?;

    let (mut differences, mut wrong) = (Vec::new(), Vec::new());
    for (id, truth) in load::pools(&truth, &lines, &days)?.0 {
        let Some(held) = held.get(&id) else { continue };
        let [redis, postgres] = [held, &truth].map(|side| fields(side, held, &truth, today));
        for field in BTreeSet::from_iter(redis.keys().chain(postgres.keys())) {
            if redis.get(field) != postgres.get(field) {
                differences.push(
                    json!({"id": id, "field": field, "redis": redis.get(field), "postgres": postgres.get(field)}),
                );
                wrong.push(id);
            }
        }
    }
    // Even with nothing to forget this moves the head on, so that processes drop the pools that they remember.
    cache.forget(lane, &mut turn.head, &wrong).await?;
    turn.commit(&[("SELECT weir.record_pool_drift($1, $2)", &[&audit, &Json(differences)])]).await?;
    Ok(page.get(1))
}

/// The days that an entry claims to know, as far as they can be listed.
fn days_of(pool: &Pool, today: Day) -> BTreeSet<Day> {
    let days = &pool.counters.days;
    days.listed.iter().map(|(day, _)| *day).chain(days.knows(today).then_some(today)).collect()
}

/// One side's value for each thing that the entry claims to know and Postgres has loaded, by a name such as `2027-01.taken`.
fn fields(side: &Pool, held: &Pool, truth: &Pool, today: Day) -> BTreeMap<String, Value> {
    let mut fields = BTreeMap::new();
    flatten("terms".into(), json!(side.terms), &mut fields);
    flatten("lasting_spent".into(), json!(side.counters.lasting_spent), &mut fields);
    flatten("cursors".into(), json!(side.counters.cursors), &mut fields);
    for &(month, _) in held.counters.months.listed.iter().chain(&truth.counters.months.listed) {
        if held.counters.months.knows(month) {
            flatten(month.date().strftime("%Y-%m").to_string(), json!(side.used_in(month)), &mut fields);
        }
    }
    for day in days_of(held, today) {
        fields.insert(format!("{}.total", day.date()), side.used_on(day, "").0.into());
        let apps = truth.counters.days.get(day).into_iter().flat_map(|used| used.apps.keys());
        for app in apps.filter(|&app| held.counters.days.get(day).is_none_or(|used| used.apps.contains_key(app))) {
            fields.insert(format!("{}.apps.{app}", day.date()), side.used_on(day, app).1.into());
        }
    }
    fields
}

fn flatten(name: String, value: Value, fields: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(parts) => {
            parts.into_iter().for_each(|(key, part)| flatten(format!("{name}.{key}"), part, fields))
        }
        Value::Array(parts) => (0..).zip(parts).for_each(|(n, part)| flatten(format!("{name}.{n}"), part, fields)),
        value => _ = fields.insert(name, value),
    }
}

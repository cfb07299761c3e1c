//! Builds pools from Postgres.

use foldhash::HashMap;
use postgres_types::{FromSql, Json, ToSql};
use tokio_postgres::Row;

use super::{
    pool::{Cursor, Policy, Pool, Terms},
    rules::SwitchesOff,
};
use crate::{error::Result, value::Day};

/// Takes the pools that are wanted, the others in use, and pairs of a line and a day.
/// Each array comes as a column, because Postgres takes a kilobyte for every field that it sends until the row is done.
pub const LOAD_SQL: &str = "SELECT unnest(terms) AS terms, unnest(allowances) AS allowances, unnest(credits) AS credits,
    unnest(tallies) AS tallies, unnest(cursors) AS cursors, unnest(switches_off) AS switches_off FROM weir.load_pools($1, $2, $3, $4)";

#[derive(FromSql)]
#[postgres(name = "terms")]
struct SettingsRow {
    pool: i32,
    version: i64,
    since: Day,
    qos_rate: i64,
    closed: bool,
    alert_percents: Vec<i32>,
    rules: Json<Policy>,
}

#[derive(FromSql)]
#[postgres(name = "allowances")]
struct AllowanceRow {
    pool: i32,
    month: Day,
    amount: Option<i64>,
}

#[derive(FromSql)]
#[postgres(name = "credit_totals")]
struct CreditRow {
    pool: i32,
    month: Day,
    monthly: i64,
    lasting: i64,
}

/// What some answers added to a pool's usage.
#[derive(Debug, Default, FromSql, ToSql)]
#[postgres(name = "tally")]
pub struct Tally<App> {
    pub pool: i32,
    pub month: Option<Day>,
    pub day: Option<Day>,
    pub app: Option<App>,
    /// From the pool itself.
    pub taken: i64,
    /// The part of that which was credit that never expires.
    pub lasting: i64,
    pub shared: i64,
    pub qos: i64,
    pub overage: i64,
}

#[derive(Debug, FromSql, ToSql)]
#[postgres(name = "cursors")]
pub struct CursorRow<App> {
    pub line: i32,
    pub month: Day,
    pub rate: i64,
    pub at_ms: i64,
    pub app: App,
}

/// A column's values, which end at its first null.
pub fn column<'r, T: FromSql<'r>>(rows: &'r [Row], name: &str) -> Result<Vec<T>> {
    let place = rows.first().and_then(|row| row.columns().iter().position(|column| column.name() == name));
    Ok(rows.iter().map_while(|row| row.try_get(place?).transpose()).collect::<Result<_, _>>()?)
}

/// The pools in rows that have the columns of `weir.load_terms`, with nothing counted.
pub fn terms(rows: &[Row]) -> Result<HashMap<i32, Pool>> {
    let pool = |SettingsRow { pool, version, since, qos_rate, closed, alert_percents, rules }| {
        let terms = Terms { version, since, qos_rate, closed, alert_percents, policy: rules.0, ..Terms::default() };
        (pool, Pool { terms, ..Pool::default() })
    };
    let mut pools: HashMap<_, _> = column(rows, "terms")?.into_iter().map(pool).collect();
    for AllowanceRow { pool, month, amount } in column(rows, "allowances")? {
        pools.entry(pool).and_modify(|pool| pool.terms.allowances.push((month, amount)));
    }
    for CreditRow { pool, month, monthly, lasting } in column(rows, "credits")? {
        pools.entry(pool).and_modify(|Pool { terms, .. }| {
            terms.month_credit.extend((monthly != 0).then_some((month, monthly)));
            terms.lasting_credit += lasting;
        });
    }
    Ok(pools)
}

/// The pools in the rows of [`LOAD_SQL`]. They know every month, and the days that it was given.
pub fn pools(rows: &[Row], lines: &[i32], days: &[Day]) -> Result<(HashMap<i32, Pool>, SwitchesOff)> {
    let mut pools = terms(rows)?;
    for (&line, &day) in lines.iter().zip(days) {
        pools.entry(line).and_modify(|line| line.count_day(day, "", 0));
    }
    for Tally { pool, month, day, app, taken, lasting, shared, qos, overage } in column::<Tally<&str>>(rows, "tallies")?
    {
        let (Some(pool), total) = (pools.get_mut(&pool), taken + shared + qos + overage) else { continue };
        if let Some(month) = month {
            pool.count_month(month, taken, lasting, shared, total);
        }
        if let Some(day) = day {
            // Of the days up to one that has usage, only those that were asked for are known.
            pool.counters.days.forget(day);
            pool.count_day(day, app.unwrap_or_default(), total);
        }
    }
    for CursorRow { line, month, rate, at_ms, app } in column::<CursorRow<&str>>(rows, "cursors")? {
        pools
            .entry(line)
            .and_modify(|line| _ = line.counters.cursors.insert(app.into(), Cursor { month, rate, at_ms }));
    }
    for Pool { counters, .. } in pools.values_mut() {
        counters.months.listed.sort_by_key(|(month, _)| *month);
    }
    Ok((pools, SwitchesOff::named(&column(rows, "switches_off")?)))
}

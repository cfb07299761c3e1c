//! Every spending rule. It has no I/O and no clock. The steps are those of `docs/metering.md`.
//!
//! [`decide`] and [`settle`] say what a request gets, and change nothing. [`charge`] then adds that to the counters.

use super::{
    answer::{Reason, Sources},
    pool::{Cursor, Pool, QOS_CURSOR},
    request::Mode,
};
use crate::value::Day;

/// Beyond this, a reader of JSON loses units.
const MAX_COUNT: i64 = (1 << 53) - 1;
/// A grant must finish within this time of its request.
const HORIZON_MS: i64 = 5000;
const WEEK_MINUTES: i32 = 7 * 24 * 60;

/// A request, as the rules see it.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub app: &'a str,
    pub amount: i64,
    pub mode: Mode,
    pub at: Moment,
}

/// A time, and where it falls in the local calendar.
#[derive(Clone, Copy)]
pub struct Moment {
    pub ms: i64,
    pub day: Day,
    pub month: Day,
    /// On the wall clock, from Monday 00:00.
    pub minute_of_week: i32,
}

/// The rules that are turned off for every line.
#[derive(Clone, Copy, Default)]
pub struct SwitchesOff {
    pub blocked: bool,
    pub block_window: bool,
    pub daily_limit: bool,
    pub app_daily_limit: bool,
    pub shared_limit: bool,
    pub app_rate: bool,
    pub exempt: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Grant {
    pub sources: Sources,
    /// Why it is less than was asked.
    pub reason: Option<Reason>,
    /// Until it finishes or, after `speed_limit`, until it would fit. `None` is never.
    pub wait_ms: Option<i64>,
    /// Where the app's cursor and the QoS cursor move to, if they pace it.
    app_cursor: Option<Cursor>,
    qos_cursor: Option<Cursor>,
}

/// A request that gets an error, and no answer.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    Closed,
    BeforeSince,
    Overflow,
}

/// The alerts that a charge took a pool past, from high to low.
pub struct Crossing {
    pub percents: Vec<i32>,
    pub remaining: i64,
    pub total: i64,
}

impl SwitchesOff {
    pub fn named(names: &[&str]) -> Self {
        let off = |name| names.contains(&name);
        Self {
            blocked: off("blocked"),
            block_window: off("block_window"),
            daily_limit: off("daily_limit"),
            app_daily_limit: off("app_daily_limit"),
            shared_limit: off("shared_limit"),
            app_rate: off("app_rate"),
            exempt: off("exempt"),
        }
    }

    /// An exempt app is one for which every rule is off.
    fn for_app(self, line: &Pool, app: &str) -> Self {
        if self.exempt || !line.terms.policy.app(app).exempt {
            return self;
        }
        Self {
            blocked: true,
            block_window: true,
            daily_limit: true,
            app_daily_limit: true,
            shared_limit: true,
            app_rate: true,
            exempt: false,
        }
    }
}

impl Grant {
    fn denied(reason: Reason) -> Self {
        Self { reason: Some(reason), ..Self::default() }
    }

    /// The cursors that it moves, by name.
    pub fn cursors<'a>(&self, app: &'a str) -> impl Iterator<Item = (&'a str, Cursor)> + use<'a> {
        [(app, self.app_cursor), (QOS_CURSOR, self.qos_cursor)].into_iter().filter_map(|(name, to)| Some((name, to?)))
    }
}

/// Decides a request for usage. The pools must [know](Pool::knows) what it needs.
pub fn decide(line: &Pool, family: Option<&Pool>, off: SwitchesOff, ask: &Ask) -> Result<Grant, Refusal> {
    if line.terms.closed {
        return Err(Refusal::Closed);
    }
    if ask.at.month < line.terms.since {
        return Err(Refusal::BeforeSince);
    }
    spend(line, family, off, ask)
}

/// Settles usage that took `taken`. The amount is the difference: a rise is charged as in `record` mode, and a fall goes
/// back to the sources, last taken first. Only a rise needs the family.
pub fn settle(
    line: &Pool,
    family: Option<&Pool>,
    off: SwitchesOff,
    ask: &Ask,
    taken: Sources,
) -> Result<Grant, Refusal> {
    if ask.amount >= 0 {
        return spend(line, family, off, &Ask { mode: Mode::Record, ..*ask });
    }
    let mut rest = -ask.amount;
    let [overage, qos, shared, individual] = [taken.overage, taken.qos, taken.shared, taken.individual].map(|taken| {
        let back = rest.min(taken);
        rest -= back;
        -back
    });
    // Within a pool, lasting credit was taken last.
    let (individual_lasting, shared_lasting) =
        (individual.max(-taken.individual_lasting), shared.max(-taken.shared_lasting));
    let sources = Sources { individual, individual_lasting, shared, shared_lasting, qos, overage };
    Ok(Grant { sources, ..Grant::default() })
}

fn spend(line: &Pool, family: Option<&Pool>, off: SwitchesOff, ask: &Ask) -> Result<Grant, Refusal> {
    if ask.amount == 0 {
        return Ok(Grant::default());
    }
    let (policy, month) = (&line.terms.policy, ask.at.month);
    let (off, recording) = (off.for_app(line, ask.app), ask.mode == Mode::Record);
    let mut reason = Reason::NoBalance;
    let mut trim = |amount: i64, limit: Option<i64>, used: i64, rule: Reason| match limit {
        Some(limit) if (limit - used).max(0) < amount => {
            reason = rule;
            (limit - used).max(0)
        }
        _ => amount,
    };

    // Step 1: blocks.
    if let Some(block) = block(line, off, ask.at).filter(|_| !recording) {
        return Ok(Grant::denied(block));
    }

    // Step 2: daily limits.
    let mut allowed = ask.amount;
    if !recording {
        let (by_all, by_app) = line.used_on(ask.at.day, ask.app);
        allowed = trim(allowed, policy.daily_limit.filter(|_| !off.daily_limit), by_all, Reason::DailyLimit);
        let app_limit = policy.app(ask.app).daily_limit.filter(|_| !off.app_daily_limit);
        allowed = trim(allowed, app_limit, by_app, Reason::AppDailyLimit);
    }

    // Step 3: the line's own pool.
    let mut sources = Sources::default();
    (sources.individual, sources.individual_lasting) = offer(line, month, allowed);

    // Step 4: the family's pool.
    if let Some(family) = family {
        let limit = policy.shared_limit.filter(|_| !off.shared_limit);
        let wanted = trim(allowed - sources.individual, limit, line.used_in(month).shared, Reason::SharedLimit);
        (sources.shared, sources.shared_lasting) = offer(family, month, wanted);
    }

    // Step 5: what the pools didn't cover.
    let rest = allowed - sources.individual - sources.shared;
    if line.terms.qos_rate > 0 {
        sources.qos = rest;
    } else if recording {
        sources.overage = rest;
    }

    // Step 6: nothing, or not enough.
    let granted = sources.total();
    if granted == 0 || ask.mode == Mode::All && granted < ask.amount {
        return Ok(Grant::denied(reason));
    }
    let mut grant = Grant { sources, reason: (granted < ask.amount).then_some(reason), ..Grant::default() };

    // Step 7: pacing.
    if !recording {
        grant = pace(line, off, ask, grant);
    }

    let overflows = |pool: &Pool, more: i64| pool.used_in(month).total + more > MAX_COUNT;
    if overflows(line, grant.sources.total()) || family.is_some_and(|family| overflows(family, grant.sources.shared)) {
        return Err(Refusal::Overflow);
    }
    Ok(grant)
}

fn block(line: &Pool, off: SwitchesOff, at: Moment) -> Option<Reason> {
    let policy = &line.terms.policy;
    let in_block =
        policy.blocked_from.is_some_and(|from| from <= at.ms) && policy.blocked_until.is_none_or(|until| at.ms < until);
    let in_window = |&(start, minutes): &(i32, i32)| (at.minute_of_week - start).rem_euclid(WEEK_MINUTES) < minutes;
    if in_block && !off.blocked {
        Some(Reason::Blocked)
    } else if !off.block_window && policy.windows.iter().any(in_window) {
        Some(Reason::BlockWindow)
    } else {
        None
    }
}

/// What a pool has left of its month, unless that is unlimited, and of credit that never expires.
fn left(pool: &Pool, month: Day) -> (Option<i64>, i64) {
    let of_month = pool.terms.credit_for(month).map(|credit| (credit - pool.used_in(month).of_month).max(0));
    (of_month, (pool.terms.lasting_credit - pool.counters.lasting_spent).max(0))
}

/// All that a pool can give in a month. `None` is unlimited.
pub fn remaining(pool: &Pool, month: Day) -> Option<i64> {
    let (of_month, lasting) = left(pool, month);
    Some(of_month? + lasting)
}

/// How much of an amount a pool can give, and how much of that is lasting credit, which is spent last.
fn offer(pool: &Pool, month: Day, amount: i64) -> (i64, i64) {
    let (of_month, lasting) = left(pool, month);
    let of_month = of_month.map_or(amount, |left| left.min(amount));
    let lasting = lasting.min(amount - of_month);
    (of_month + lasting, lasting)
}

/// The app's rate paces the whole grant, and the line's `qos_rate` its QoS part, each behind its own cursor.
fn pace(line: &Pool, off: SwitchesOff, ask: &Ask, mut grant: Grant) -> Grant {
    let Moment { ms, month, .. } = ask.at;
    let app_rate = line.terms.policy.app(ask.app).rate.filter(|_| !off.app_rate);
    let qos_rate = (grant.sources.qos > 0).then_some(line.terms.qos_rate);
    let mut wait_ms = 0;
    for (name, rate, amount, moved) in [
        (ask.app, app_rate, grant.sources.total(), &mut grant.app_cursor),
        (QOS_CURSOR, qos_rate, grant.sources.qos, &mut grant.qos_cursor),
    ] {
        let Some(rate) = rate else { continue };
        if amount * 1000 > rate * HORIZON_MS {
            return Grant::denied(Reason::SpeedLimit);
        }
        let cursor = line.counters.cursors.get(name).filter(|cursor| (cursor.month, cursor.rate) == (month, rate));
        let at_ms = cursor.map_or(ms, |cursor| cursor.at_ms.max(ms)) + (amount * 1000 + rate - 1) / rate;
        *moved = Some(Cursor { month, rate, at_ms });
        wait_ms = wait_ms.max(at_ms - ms);
    }
    if wait_ms > HORIZON_MS {
        return Grant { wait_ms: Some(wait_ms - HORIZON_MS), ..Grant::denied(Reason::SpeedLimit) };
    }
    Grant { wait_ms: Some(wait_ms), ..grant }
}

/// Adds a grant, or a refund, to every counter that it belongs to. Returns the line's alerts, and the family's.
pub fn charge(line: &mut Pool, family: Option<&mut Pool>, ask: &Ask, grant: &Grant) -> [Option<Crossing>; 2] {
    let (sources, Moment { day, month, .. }) = (grant.sources, ask.at);
    line.count_month(month, sources.individual, sources.individual_lasting, sources.shared, sources.total());
    line.count_day(day, ask.app, sources.total());
    line.counters.cursors.extend(grant.cursors(ask.app).map(|(name, cursor)| (name.to_owned(), cursor)));
    let of_family = family.filter(|_| sources.shared != 0).and_then(|family| {
        family.count_month(month, sources.shared, sources.shared_lasting, 0, sources.shared);
        crossing(family, month, sources.shared)
    });
    [crossing(line, month, sources.individual), of_family]
}

/// The alerts that a pool was above before it gave an amount, and is now at or below.
fn crossing(pool: &Pool, month: Day, given: i64) -> Option<Crossing> {
    if given <= 0 || pool.terms.alert_percents.is_empty() {
        return None;
    }
    let remaining = remaining(pool, month)?;
    let total = remaining + pool.used_in(month).taken;
    let crossed = |&percent: &i32| (remaining * 100..(remaining + given) * 100).contains(&(i64::from(percent) * total));
    let percents: Vec<_> = pool.terms.alert_percents.iter().copied().filter(crossed).collect();
    (!percents.is_empty()).then_some(Crossing { percents, remaining, total })
}

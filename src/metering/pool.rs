//! A line or a family as the [rules](super::rules) see it: its terms, and counters of what it has used.
//!
//! Redis holds both in these shapes, so a change to one needs a new key in [`super::cache`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::value::Day;

/// No app has this name.
pub const QOS_CURSOR: &str = "";
/// Of months, and of days. Usage in any other earlier one has its pool loaded again.
const KEPT_PERIODS: usize = 3;

#[derive(Default)]
pub struct Pool {
    pub terms: Terms,
    pub counters: Counters,
}

/// Settings and credit, for all months.
#[derive(Default, Serialize, Deserialize)]
pub struct Terms {
    /// Raised by every change.
    pub version: i64,
    pub since: Day,
    pub closed: bool,
    pub qos_rate: i64,
    /// From high to low.
    pub alert_percents: Vec<i32>,
    pub policy: Policy,
    /// In order. Each holds from its month until the next one's. `None` is unlimited.
    pub allowances: Vec<(Day, Option<i64>)>,
    /// The other credit that expires with a month.
    pub month_credit: Vec<(Day, i64)>,
    pub lasting_credit: i64,
}

/// As `weir.compile_policy` writes it. Times are in milliseconds from 1970.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub daily_limit: Option<i64>,
    pub shared_limit: Option<i64>,
    pub blocked_from: Option<i64>,
    pub blocked_until: Option<i64>,
    /// Each one's start and length, in minutes from Monday 00:00.
    pub windows: Vec<(i32, i32)>,
    pub apps: BTreeMap<String, AppPolicy>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AppPolicy {
    pub daily_limit: Option<i64>,
    pub rate: Option<i64>,
    pub exempt: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Counters {
    /// In all months.
    pub lasting_spent: i64,
    pub months: Periods<MonthUsed>,
    /// A family has none.
    pub days: Periods<DayUsed>,
    /// By app.
    pub cursors: BTreeMap<String, Cursor>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct MonthUsed {
    /// From this pool.
    pub taken: i64,
    /// The part of that which came from the month's own credit.
    pub of_month: i64,
    /// By a line, from families.
    pub shared: i64,
    /// From every source.
    pub total: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct DayUsed {
    pub total: i64,
    /// The apps that had a daily limit when the day was first counted or loaded.
    pub apps: BTreeMap<String, i64>,
}

/// When what was last paced at this rate finishes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cursor {
    pub month: Day,
    pub rate: i64,
    pub at_ms: i64,
}

/// Counters for some months or days. One that is not listed is unused if it is after `unknown_through`, and otherwise unknown.
#[derive(Default, Serialize, Deserialize)]
pub struct Periods<T> {
    pub unknown_through: Option<Day>,
    /// The one that was counted last is at the end.
    pub listed: Vec<(Day, T)>,
}

impl<T> Periods<T> {
    pub fn knows(&self, period: Day) -> bool {
        Some(period) > self.unknown_through || self.get(period).is_some()
    }

    pub fn get(&self, period: Day) -> Option<&T> {
        self.listed.iter().rfind(|(listed, _)| *listed == period).map(|(_, used)| used)
    }

    /// A period's counters to add to, unless they are unknown.
    fn open(&mut self, period: Day, unused: impl FnOnce() -> T) -> Option<&mut T> {
        match self.listed.iter().rposition(|(listed, _)| *listed == period) {
            Some(place) => self.listed[place..].rotate_left(1),
            None if self.knows(period) => self.listed.push((period, unused())),
            None => return None,
        }
        self.listed.last_mut().map(|(_, used)| used)
    }

    pub fn forget(&mut self, period: Day) {
        self.unknown_through = self.unknown_through.max(Some(period));
    }

    fn shorten(&mut self) {
        let dropped = self.listed.drain(..self.listed.len().saturating_sub(KEPT_PERIODS));
        self.unknown_through = self.unknown_through.max(dropped.map(|(period, _)| period).max());
    }
}

impl Policy {
    pub fn app(&self, app: &str) -> AppPolicy {
        self.apps.get(app).copied().unwrap_or_default()
    }

    fn unused_day(&self) -> DayUsed {
        let limited = self.apps.iter().filter(|(_, policy)| policy.daily_limit.is_some());
        DayUsed { total: 0, apps: limited.map(|(app, _)| (app.clone(), 0)).collect() }
    }
}

impl Terms {
    /// The allowance and the other credit of a month. `None` is unlimited.
    pub fn credit_for(&self, month: Day) -> Option<i64> {
        let allowance = self.allowances.iter().rfind(|(from, _)| *from <= month).map_or(Some(0), |(_, amount)| *amount);
        Some(allowance? + self.month_credit.iter().rfind(|(of, _)| *of == month).map_or(0, |(_, amount)| *amount))
    }
}

impl Pool {
    /// Whether it has every counter that the rules read for an app on a day of a month.
    pub fn knows(&self, month: Day, day: Day, app: &str) -> bool {
        let (policy, Counters { months, days, .. }) = (&self.terms.policy, &self.counters);
        let knows_app = || days.knows(day) && days.get(day).is_none_or(|used| used.apps.contains_key(app));
        months.knows(month)
            && (policy.daily_limit.is_none() || days.knows(day))
            && (policy.app(app).daily_limit.is_none() || knows_app())
    }

    pub fn used_in(&self, month: Day) -> MonthUsed {
        self.counters.months.get(month).copied().unwrap_or_default()
    }

    /// By all apps, and by this one if it has a daily limit.
    pub fn used_on(&self, day: Day, app: &str) -> (i64, i64) {
        self.counters.days.get(day).map_or((0, 0), |used| (used.total, used.apps.get(app).copied().unwrap_or(0)))
    }

    /// `lasting` is the part of `taken` that was credit which never expires.
    pub fn count_month(&mut self, month: Day, taken: i64, lasting: i64, shared: i64, total: i64) {
        self.counters.lasting_spent += lasting;
        if let Some(used) = self.counters.months.open(month, MonthUsed::default) {
            used.taken += taken;
            used.of_month += taken - lasting;
            used.shared += shared;
            used.total += total;
        }
    }

    pub fn count_day(&mut self, day: Day, app: &str, amount: i64) {
        if let Some(used) = self.counters.days.open(day, || self.terms.policy.unused_day()) {
            used.total += amount;
            used.apps.get_mut(app).into_iter().for_each(|by_app| *by_app += amount);
        }
    }

    /// At least what it takes in memory, with its place in a map.
    pub fn rough_bytes(&self) -> usize {
        let Self { terms, counters } = self;
        let listed = terms.allowances.len() + terms.month_credit.len() + terms.policy.windows.len();
        let named = terms.policy.apps.len() * (1 + KEPT_PERIODS) + counters.cursors.len();
        1024 + 32 * listed + 512 * named
    }

    /// Forgets all but the periods that were counted last, so that an entry stays small.
    pub fn shorten(&mut self) {
        self.counters.months.shorten();
        self.counters.days.shorten();
    }
}

//! Metering as a plain sequential program, written from the manual and sharing no code with weir.
//!
//! Operations take the JSON of their HTTP route, and give the fields that its answer must have, or an error's status.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use serde_json::{Value, json};

pub type Expected = Result<Value, u16>;

const MAX_COUNT: i64 = (1 << 53) - 1;
const UNLIMITED: i64 = i64::MAX / 4;

#[derive(Clone, Default)]
struct Pool {
    /// From each month on.
    allowances: BTreeMap<Date, i64>,
    month_credit: BTreeMap<Date, i64>,
    month_spent: BTreeMap<Date, i64>,
    /// Of both kinds of credit.
    given: BTreeMap<Date, i64>,
    lasting_left: i64,
}

impl Pool {
    fn month_left(&self, month: Date) -> i64 {
        let allowance = *self.allowances.range(..=month).next_back().unwrap().1;
        (allowance + self.month_credit.get(&month).unwrap_or(&0) - self.month_spent.get(&month).unwrap_or(&0)).max(0)
    }

    fn remaining(&self, month: Date) -> Option<i64> {
        Some(self.month_left(month) + self.lasting_left).filter(|&left| left < UNLIMITED / 2)
    }

    /// From the month, and then from lasting credit.
    fn offer(&self, month: Date, amount: i64) -> (i64, i64) {
        let from_month = amount.min(self.month_left(month));
        (from_month, (amount - from_month).min(self.lasting_left))
    }
}

#[derive(Default)]
struct Line {
    family: Option<String>,
    qos_rate: i64,
    since: Date,
    closed: bool,
    policy: Value,
    /// By app, with `None` for QoS: month, rate, time.
    cursors: BTreeMap<Option<String>, (Date, i64, i64)>,
    /// What each day and app took from each of the six sources.
    used: BTreeMap<(Date, String), Taken>,
}

/// In the order of taking: own month, own lasting, family's month, family's lasting, QoS, overage.
pub type Taken = [i64; 6];

/// A request for usage, with its defaults filled in.
pub struct Ask<'a> {
    pub line: &'a str,
    pub app: &'a str,
    pub amount: i64,
    pub mode: &'a str,
    pub time: i64,
}

#[derive(Debug, PartialEq)]
pub struct Spent {
    pub taken: Taken,
    pub reason: Option<&'static str>,
    /// Until it finishes or, after `speed_limit`, until it would fit, if ever.
    pub wait_ms: Option<i64>,
    pub remaining: Option<i64>,
}

struct Usage {
    request: Value,
    answer: Value,
    day: Date,
    family: Option<String>,
    taken: Taken,
    expires_ms: Option<i64>,
    settlement: Option<Value>,
}

pub struct Model {
    zone: TimeZone,
    pub now_ms: i64,
    /// Lines and families must have different names.
    pools: BTreeMap<String, Pool>,
    lines: BTreeMap<String, Line>,
    off: BTreeSet<String>,
    usage: BTreeMap<(String, String), Usage>,
    /// By kind and id: the request, its answer and its month.
    credits: BTreeMap<(&'static str, String), (Value, Value, Date)>,
    closed_through: Date,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

pub fn ms(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<Timestamp>().unwrap().as_millisecond())
}

pub fn rfc3339(ms: i64) -> String {
    Timestamp::from_millisecond(ms).unwrap().to_string()
}

fn replay(answer: &Value) -> Expected {
    let mut answer = answer.clone();
    answer["replayed"] = true.into();
    Ok(answer)
}

fn sources(taken: Taken) -> Value {
    json!({"individual": taken[0] + taken[1], "shared": taken[2] + taken[3], "qos": taken[4], "overage": taken[5]})
}

fn merged(mut one: Value, other: Value) -> Value {
    one.as_object_mut().unwrap().extend(other.as_object().unwrap().clone());
    one
}

impl Model {
    pub fn new(zone: &str, now_ms: i64) -> Self {
        let (pools, lines, off, usage, credits) = Default::default();
        Self {
            zone: TimeZone::get(zone).unwrap(),
            now_ms,
            pools,
            lines,
            off,
            usage,
            credits,
            closed_through: Date::MIN,
        }
    }

    pub fn day_of(&self, ms: i64) -> Date {
        self.zone.to_datetime(Timestamp::from_millisecond(ms).unwrap()).date()
    }

    pub fn this_month(&self) -> Date {
        self.day_of(self.now_ms).first_of_month()
    }

    pub fn put_family(&mut self, name: &str, settings: &Value) {
        let month = if self.pools.contains_key(name) { self.this_month() } else { Date::MIN };
        self.pools
            .entry(name.into())
            .or_default()
            .allowances
            .insert(month, settings["allowance"].as_i64().unwrap_or(UNLIMITED));
    }

    pub fn put_line(&mut self, name: &str, settings: &Value) {
        self.put_family(name, settings);
        let since =
            settings["since"].as_str().map_or(self.this_month(), |month| format!("{month}-01").parse().unwrap());
        let line = self.lines.entry(name.into()).or_insert_with(|| Line { since, ..Line::default() });
        (line.family, line.qos_rate) =
            (settings["family"].as_str().map(Into::into), settings["qos_rate"].as_i64().unwrap_or(0));
        line.closed = false;
    }

    pub fn close_line(&mut self, name: &str) {
        self.lines.get_mut(name).unwrap().closed = true;
    }

    pub fn put_policy(&mut self, name: &str, policy: &Value) {
        self.lines.get_mut(name).unwrap().policy = policy.clone();
    }

    pub fn set_switch(&mut self, name: &str, enabled: bool) {
        if enabled {
            self.off.remove(name)
        } else {
            self.off.insert(name.into())
        };
    }

    pub fn decide(&mut self, request: &Value, check: bool) -> Expected {
        let (name, id) = (text(&request["line"]), request["id"].as_str().unwrap_or_default().to_owned());
        let line = self.lines.get(&name).ok_or(404u16)?;
        if let Some(first) = self.usage.get(&(name.clone(), id.clone())) {
            return if first.request == *request { replay(&first.answer) } else { Err(409) };
        }
        let sent_ms = ms(&request["occurred_at"]).unwrap_or(self.now_ms);
        let (time, family) = (sent_ms.min(self.now_ms), line.family.clone());
        if sent_ms > self.now_ms + 300_000 {
            return Err(422);
        }
        let (app, amount) = (request["app"].as_str().unwrap_or("default"), request["amount"].as_i64().unwrap());
        let mode = request["mode"].as_str().unwrap_or("partial");
        let Spent { taken, reason, wait_ms, remaining } =
            self.spend(&Ask { line: &name, app, amount, mode, time }, check)?;

        let granted = taken.iter().sum::<i64>();
        let outcome = if granted == amount {
            "granted"
        } else if granted > 0 {
            "partial"
        } else {
            "denied"
        };
        let finished_at = (outcome != "denied").then(|| rfc3339(time + wait_ms.unwrap()));
        let mut answer = merged(
            sources(taken),
            json!({
                "line": name, "outcome": outcome, "reason": reason, "denied": amount - granted,
                "remaining": remaining, "finished_at": finished_at, "replayed": false,
            }),
        );
        if reason == Some("speed_limit") {
            answer["retry_after_ms"] = wait_ms.into();
        }
        if !check {
            let expires_ms = request["hold_seconds"]
                .as_i64()
                .filter(|_| outcome != "denied")
                .map(|seconds| self.now_ms + seconds * 1000);
            let (request, day) = (request.clone(), self.day_of(time));
            let usage = Usage { request, answer: answer.clone(), day, family, taken, expires_ms, settlement: None };
            self.usage.insert((name, id), usage);
        }
        Ok(answer)
    }

    /// The seven steps. It knows nothing of ids.
    pub fn spend(&mut self, &Ask { line: name, app, amount, mode, time }: &Ask, check: bool) -> Result<Spent, u16> {
        let (line, day) = (&self.lines[name], self.day_of(time));
        let month = day.first_of_month();
        if month <= self.closed_through {
            return Err(422);
        } else if line.closed {
            return Err(409);
        } else if month < line.since {
            return Err(422);
        }

        let (mut taken, mut reason) = match self.block(line, app, time).filter(|_| mode != "record") {
            Some(block) => ([0; 6], block),
            None => self.share(name, app, day, amount, mode == "record"),
        };
        if mode == "all" && taken.iter().sum::<i64>() < amount {
            taken = [0; 6];
        }

        let paces = if mode == "record" { vec![] } else { self.paces(line, app, time, taken) };
        let finish = paces.iter().map(|pace| pace.3).max().unwrap_or(time);
        let mut wait_ms = Some(finish - time);
        if finish - time > 5000 {
            (taken, reason) = ([0; 6], "speed_limit");
            wait_ms = paces.iter().all(|pace| pace.2 <= 5000).then_some(finish - time - 5000);
        }
        let (granted, family) = (taken.iter().sum::<i64>(), line.family.clone());
        self.require_countable(name, family.as_ref(), month, taken)?;

        let remaining = self.pools[name].remaining(month).map(|left| left - taken[0] - taken[1]);
        if !check {
            self.charge(name, family.as_ref(), app, day, taken);
            for (cursor, rate, _, finish) in paces.into_iter().filter(|_| granted > 0) {
                self.lines.get_mut(name).unwrap().cursors.insert(cursor, (month, rate, finish));
            }
        }
        Ok(Spent { taken, reason: (granted < amount).then_some(reason), wait_ms, remaining })
    }

    /// Whether a rule that exempt apps skip applies.
    fn applies(&self, line: &Line, app: &str, switch: &str) -> bool {
        let exempt = line.policy["apps"][app]["exempt"] == true && !self.off.contains("exempt");
        !exempt && !self.off.contains(switch)
    }

    fn block(&self, line: &Line, app: &str, time: i64) -> Option<&'static str> {
        let (from, until) = (ms(&line.policy["blocked_from"]), ms(&line.policy["blocked_until"]));
        if self.applies(line, app, "blocked")
            && from.is_some_and(|from| from <= time)
            && until.is_none_or(|until| time < until)
        {
            return Some("blocked");
        }
        let local = self.zone.to_datetime(Timestamp::from_millisecond(time).unwrap());
        let covers = |window: &Value, day: Date| {
            let [from, to] = ["from", "to"].map(|end| text(&window[end]).parse::<jiff::civil::Time>().unwrap());
            let ends_on = if to <= from { day + 1.day() } else { day };
            window["days"].as_array().unwrap().contains(&day.strftime("%a").to_string().to_lowercase().into())
                && (day.to_datetime(from)..ends_on.to_datetime(to)).contains(&local)
        };
        let mut windows = line.policy["block_windows"].as_array().into_iter().flatten();
        let inside = windows.any(|window| covers(window, local.date()) || covers(window, local.date() - 1.day()));
        (inside && self.applies(line, app, "block_window")).then_some("block_window")
    }

    /// Steps 2 to 5.
    fn share(&self, name: &str, app: &str, day: Date, amount: i64, recording: bool) -> (Taken, &'static str) {
        let (line, month) = (&self.lines[name], day.first_of_month());
        let mut reason = "no_balance";
        let mut trim = |wanted: i64, rule: &'static str, limit: &Value, used: i64| match limit.as_i64() {
            Some(limit) if self.applies(line, app, rule) && wanted > (limit - used).max(0) => {
                reason = rule;
                (limit - used).max(0)
            }
            _ => wanted,
        };
        let mut allowed = amount;
        if !recording {
            let used = |only: Option<&str>| {
                self.used(name, |on, by| on == day && only.is_none_or(|app| app == by)).iter().sum()
            };
            allowed = trim(allowed, "daily_limit", &line.policy["daily_limit"], used(None));
            allowed = trim(allowed, "app_daily_limit", &line.policy["apps"][app]["daily_limit"], used(Some(app)));
        }
        let own = self.pools[name].offer(month, allowed);
        let mut shared = (0, 0);
        if let Some(family) = &line.family {
            let used = self.used(name, |on, _| on.first_of_month() == month);
            let wanted = trim(allowed - own.0 - own.1, "shared_limit", &line.policy["shared_limit"], used[2] + used[3]);
            shared = self.pools[family].offer(month, wanted);
        }
        let rest = allowed - own.0 - own.1 - shared.0 - shared.1;
        let qos = if line.qos_rate > 0 { rest } else { 0 };
        ([own.0, own.1, shared.0, shared.1, qos, if recording { rest - qos } else { 0 }], reason)
    }

    /// Step 7: each cursor that paces a grant, with its rate, the grant's duration on it and its finish.
    fn paces(&self, line: &Line, app: &str, time: i64, taken: Taken) -> Vec<(Option<String>, i64, i64, i64)> {
        let app_rate = line.policy["apps"][app]["rate"].as_i64().filter(|_| self.applies(line, app, "app_rate"));
        let paced = [(Some(app.to_owned()), app_rate, taken.iter().sum()), (None, Some(line.qos_rate), taken[4])];
        let pace = |(name, rate, amount): (Option<String>, Option<i64>, i64)| {
            let rate = rate.filter(|_| amount > 0)?;
            let duration = if rate == 0 { UNLIMITED } else { (amount as u128 * 1000).div_ceil(rate as u128) as i64 };
            let cursor = line
                .cursors
                .get(&name)
                .filter(|cursor| (cursor.0, cursor.1) == (self.day_of(time).first_of_month(), rate));
            Some((name, rate, duration, cursor.map_or(time, |cursor| cursor.2.max(time)) + duration))
        };
        paced.into_iter().filter_map(pace).collect()
    }

    fn used(&self, line: &str, counts: impl Fn(Date, &str) -> bool) -> Taken {
        let rows = self.lines[line].used.iter().filter(|((day, app), _)| counts(*day, app));
        rows.fold([0; 6], |sum, (_, taken)| std::array::from_fn(|source| sum[source] + taken[source]))
    }

    fn require_countable(&self, line: &str, family: Option<&String>, month: Date, more: Taken) -> Result<(), u16> {
        let by_line: i64 = self.used(line, |day, _| day.first_of_month() == month).iter().chain(&more).sum();
        let of_family =
            family.and_then(|family| self.pools[family].given.get(&month)).unwrap_or(&0) + more[2] + more[3];
        if by_line.max(of_family) > MAX_COUNT { Err(422) } else { Ok(()) }
    }

    fn charge(&mut self, line: &str, family: Option<&String>, app: &str, day: Date, taken: Taken) {
        for (pool, taken) in [(Some(line), &taken[..2]), (family.map(String::as_str), &taken[2..4])] {
            if let Some(pool) = pool.and_then(|pool| self.pools.get_mut(pool)) {
                *pool.month_spent.entry(day.first_of_month()).or_default() += taken[0];
                *pool.given.entry(day.first_of_month()).or_default() += taken[0] + taken[1];
                pool.lasting_left -= taken[1];
            }
        }
        let used = self.lines.get_mut(line).unwrap().used.entry((day, app.into())).or_default();
        *used = std::array::from_fn(|source| used[source] + taken[source]);
    }

    pub fn settle(&mut self, line: &str, id: &str, amount: i64) -> Expected {
        let key = (line.to_owned(), id.to_owned());
        let usage = self.usage.get(&key).ok_or(404u16)?;
        if let Some(first) = &usage.settlement {
            return if first["amount"] == amount { replay(first) } else { Err(409) };
        }
        let (day, month, app) =
            (usage.day, usage.day.first_of_month(), usage.request["app"].as_str().unwrap_or("default").to_owned());
        if month <= self.closed_through {
            return Err(422);
        }
        let difference = amount - usage.taken.iter().sum::<i64>();
        let Spent { taken, remaining, .. } =
            self.correct(line, usage.family.clone(), &app, day, usage.taken, difference)?;
        let answer = merged(sources(taken), json!({"amount": amount, "remaining": remaining, "replayed": false}));
        self.usage.get_mut(&key).unwrap().settlement = Some(answer.clone());
        Ok(answer)
    }

    /// Charges or refunds a difference from what some usage took while its line was in that family.
    pub fn correct(
        &mut self,
        line: &str,
        mut family: Option<String>,
        app: &str,
        day: Date,
        taken: Taken,
        difference: i64,
    ) -> Result<Spent, u16> {
        let (mut change, month) = ([0; 6], day.first_of_month());
        if difference > 0 {
            (change, family) = (self.share(line, app, day, difference, true).0, self.lines[line].family.clone());
            self.require_countable(line, family.as_ref(), month, change)?;
        }
        for source in (0..6).rev().filter(|_| difference < 0) {
            change[source] = (difference - change.iter().sum::<i64>()).max(-taken[source]);
        }
        self.charge(line, family.as_ref(), app, day, change);
        Ok(Spent { taken: change, reason: None, wait_ms: Some(0), remaining: self.pools[line].remaining(month) })
    }

    fn open_holds(&self) -> impl Iterator<Item = (&(String, String), &Usage)> {
        self.usage.iter().filter(|(_, usage)| usage.expires_ms.is_some() && usage.settlement.is_none())
    }

    /// Settles expired holds at 0, and returns how many. Their order is not promised, so `remaining` is forgotten.
    pub fn release_holds(&mut self) -> usize {
        let expired: Vec<_> = self
            .open_holds()
            .filter(|(_, usage)| usage.expires_ms <= Some(self.now_ms))
            .map(|(key, _)| key.clone())
            .collect();
        for key in &expired {
            self.settle(&key.0, &key.1, 0).unwrap();
            self.usage.get_mut(key).unwrap().settlement.as_mut().unwrap().as_object_mut().unwrap().remove("remaining");
        }
        expired.len()
    }

    /// Replays or refuses a repeated id, and otherwise runs `apply` and keeps its answer.
    fn once(&mut self, kind: &'static str, request: &Value, apply: impl FnOnce(&mut Self) -> Expected) -> Expected {
        let key = (kind, text(&request["id"]));
        if let Some((first, answer, _)) = self.credits.get(&key) {
            return if first == request { replay(answer) } else { Err(409) };
        }
        let answer = merged(apply(self)?, json!({"replayed": false}));
        self.credits.insert(key, (request.clone(), answer.clone(), self.this_month()));
        Ok(answer)
    }

    pub fn credit(&mut self, pool: &str, month: Option<Date>, amount: i64) {
        let pool = self.pools.get_mut(pool).unwrap();
        *month.map_or(&mut pool.lasting_left, |month| pool.month_credit.entry(month).or_default()) += amount;
    }

    pub fn refill(&mut self, request: &Value) -> Expected {
        self.once("refill", request, |model| {
            let pool = request["line"].as_str().or(request["family"].as_str()).unwrap();
            if model.lines.get(pool).is_some_and(|line| line.closed) {
                return Err(409);
            }
            model.credit(
                pool,
                (request["expires"] == "month").then(|| model.this_month()),
                request["amount"].as_i64().unwrap(),
            );
            Ok(json!({"amount": request["amount"]}))
        })
    }

    pub fn revert(&mut self, id: &str) -> Expected {
        let (refill, _, month) = self.credits.get(&("refill", id.into())).ok_or(404u16)?.clone();
        self.once("revert", &json!({"id": id}), |model| {
            let (pool, month) = (
                refill["line"].as_str().or(refill["family"].as_str()).unwrap(),
                (refill["expires"] == "month").then_some(month),
            );
            if month.is_some_and(|month| month <= model.closed_through) {
                return Err(422);
            }
            let unspent = month.map_or(model.pools[pool].lasting_left, |month| model.pools[pool].month_left(month));
            let reverted = refill["amount"].as_i64().unwrap().min(unspent);
            model.credit(pool, month, -reverted);
            Ok(json!({"reverted": reverted}))
        })
    }

    pub fn contribute(&mut self, request: &Value) -> Expected {
        self.once("contribution", request, |model| {
            let (name, amount, month) =
                (text(&request["line"]), request["amount"].as_i64().unwrap(), model.this_month());
            let line = &model.lines[&name];
            let family = line
                .family
                .clone()
                .filter(|_| !line.closed && model.pools[&name].month_left(month) >= amount)
                .ok_or(409u16)?;
            model.credit(&name, Some(month), -amount);
            model.credit(&family, Some(month), amount);
            Ok(json!({"family": family, "amount": amount}))
        })
    }

    pub fn close_month(&mut self, month: Date) -> Expected {
        if month >= self.this_month() || self.open_holds().any(|(_, usage)| usage.day.first_of_month() <= month) {
            return Err(409);
        }
        self.closed_through = self.closed_through.max(month);
        Ok(json!({}))
    }

    /// What `GET` says of a line or a family this month.
    pub fn balance(&self, name: &str) -> Value {
        let month = self.this_month();
        let mut balance =
            json!({"remaining": self.pools[name].remaining(month), "remaining_lasting": self.pools[name].lasting_left});
        if self.lines.contains_key(name) {
            balance["used"] = sources(self.used(name, |day, _| day.first_of_month() == month));
        }
        balance
    }
}

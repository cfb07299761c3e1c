//! The spending rules alone, with no servers, against the sequential model over a million requests.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;
use weir::{
    metering::{
        Mode, Reason, Sources,
        pool::{AppPolicy, Policy, Pool},
        rules::{self, Ask, Moment, Refusal, SwitchesOff},
    },
    value::Day,
};

use super::model::{self, Model, Spent, Taken, rfc3339};

const WORLDS: u64 = 10_000;
const REQUESTS_A_WORLD: usize = 100;
const ZONE: &str = "America/New_York";
const HOUR_MS: i64 = 3_600_000;
/// Two lines and their family.
const POOLS: [&str; 3] = ["l0", "l1", "f"];
const FAMILY: usize = 2;
const APPS: [&str; 3] = ["a", "b", "c"];
const SWITCHES: [&str; 7] =
    ["blocked", "block_window", "daily_limit", "app_daily_limit", "shared_limit", "app_rate", "exempt"];

/// The same settings and credit, given to the model as callers would and to the rules as a load would.
struct World {
    rng: StdRng,
    zone: TimeZone,
    /// Amounts are multiples of about this.
    unit: i64,
    model: Model,
    pools: [Pool; 3],
    in_family: [bool; 2],
    off: SwitchesOff,
    /// The latest usage, with its line, if it is not settled yet.
    unsettled: Option<(usize, Ask<'static>, Sources)>,
}

fn taken(s: Sources) -> Taken {
    let (own, shared) = (s.individual_lasting, s.shared_lasting);
    [s.individual - own, own, s.shared - shared, shared, s.qos, s.overage]
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        // A month ends, and then the clocks go back.
        let now = "2026-10-31T23:59:50-04:00".parse::<Timestamp>().unwrap().as_millisecond();
        let (unit, in_family) = (*[1, 10, 60_000_000_000_001].choose(&mut rng).unwrap(), rng.random());
        let (zone, model, (pools, off, unsettled)) =
            (TimeZone::get(ZONE).unwrap(), Model::new(ZONE, now), Default::default());
        let mut world = Self { rng, zone, unit, model, pools, in_family, off, unsettled };
        [FAMILY, 0, 1].into_iter().for_each(|pool| world.put(pool));
        [0, 1].into_iter().for_each(|line| world.put_policy(line));
        let off = Vec::from_iter(SWITCHES.into_iter().filter(|_| world.rng.random_ratio(1, 8)));
        off.iter().for_each(|switch| world.model.set_switch(switch, false));
        world.off = SwitchesOff::named(&off);
        world
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    /// Often a round number, so that limits are met exactly.
    fn amount(&mut self, most: i64) -> i64 {
        let rough = if self.rng.random_ratio(3, 4) { 0 } else { self.rng.random_range(0..self.unit) };
        (self.rng.random_range(0..=most) * self.unit + rough).min(1_000_000_000_000_000)
    }

    fn sometimes(&mut self, most: i64) -> Option<i64> {
        self.rng.random_ratio(1, 3).then(|| self.amount(most))
    }

    fn put(&mut self, pool: usize) {
        let allowance = self.rng.random_ratio(9, 10).then(|| self.amount(120));
        let (qos_rate, terms) = (self.pick(&[0, 0, 1, 3]) * self.unit, &mut self.pools[pool].terms);
        let from = Day::of(if terms.allowances.is_empty() { Date::MIN } else { self.model.this_month() });
        terms.allowances.push((from, allowance));
        if pool == FAMILY {
            return self.model.put_family(POOLS[pool], &json!({"allowance": allowance}));
        }
        (terms.qos_rate, terms.since, terms.closed) = (qos_rate, Day::of(Date::constant(2026, 10, 1)), false);
        let family = self.in_family[pool].then_some(POOLS[FAMILY]);
        self.model.put_line(POOLS[pool], &json!({"allowance": allowance, "family": family, "qos_rate": qos_rate}));
    }

    fn put_policy(&mut self, line: usize) {
        let mut policy =
            Policy { daily_limit: self.sometimes(150), shared_limit: self.sometimes(60), ..Policy::default() };
        let mut sent = json!({"daily_limit": policy.daily_limit, "shared_limit": policy.shared_limit});
        if self.rng.random_ratio(1, 8) {
            let from = self.model.now_ms + self.pick(&[-HOUR_MS, 0, 5000]);
            (policy.blocked_from, policy.blocked_until) = (Some(from), self.pick(&[None, Some(from + 10_000)]));
            (sent["blocked_from"], sent["blocked_until"]) =
                (rfc3339(from).into(), policy.blocked_until.map(rfc3339).into());
        }
        if self.rng.random_ratio(1, 10) {
            let ((weekday, day), from, to) =
                (self.pick(&[(5, "sat"), (6, "sun")]), self.pick(&[0, 1, 23]), self.pick(&[0, 2, 23]));
            policy.windows = vec![((weekday * 24 + from) * 60, (to - from + if to <= from { 24 } else { 0 }) * 60)];
            sent["block_windows"] =
                json!([{"days": [day], "from": format!("{from:02}:00"), "to": format!("{to:02}:00")}]);
        }
        for app in &APPS[..2] {
            let rate = self.pick(&[None, None, None, Some(0), Some(2), Some(7)]).map(|rate| rate * self.unit);
            let rules = AppPolicy { daily_limit: self.sometimes(50), rate, exempt: self.rng.random_ratio(1, 6) };
            sent["apps"][app] = json!(rules);
            policy.apps.insert(app.to_string(), rules);
        }
        self.pools[line].terms.policy = policy;
        self.model.put_policy(POOLS[line], &sent);
    }

    fn refill(&mut self, pool: usize) {
        let (amount, month) = (self.amount(30), self.rng.random::<bool>().then(|| self.model.this_month()));
        self.model.credit(POOLS[pool], month, amount);
        let terms = &mut self.pools[pool].terms;
        match (month.map(Day::of), terms.month_credit.last_mut()) {
            (None, _) => terms.lasting_credit += amount,
            (Some(month), Some((last, sum))) if *last == month => *sum += amount,
            (Some(month), _) => terms.month_credit.push((month, amount)),
        }
    }

    fn change_something(&mut self) {
        let pool = self.rng.random_range(0..3);
        match self.rng.random_range(0..300) {
            0..3 => self.put(pool),
            3..15 => self.refill(pool),
            15 if pool != FAMILY => {
                self.model.close_line(POOLS[pool]);
                self.pools[pool].terms.closed = true;
            }
            16..90 => self.model.now_ms += self.pick(&[1, 999, 1000, 1000, 2500, 5000, HOUR_MS, 11 * HOUR_MS]),
            _ => {}
        }
    }

    fn moment(&self, ms: i64) -> Moment {
        let local = self.zone.to_datetime(Timestamp::from_millisecond(ms).unwrap());
        let hours = i32::from(local.weekday().to_monday_zero_offset()) * 24 + i32::from(local.hour());
        let (day, month) = (Day::of(local.date()), Day::of(local.date().first_of_month()));
        Moment { ms, day, month, minute_of_week: hours * 60 + i32::from(local.minute()) }
    }

    /// Puts a request to the rules, as a settlement if it says what its usage took, and charges it unless it is a check.
    fn apply(
        &mut self,
        line: usize,
        ask: &Ask,
        settles: Option<Sources>,
        check: bool,
    ) -> Result<(Spent, Sources), u16> {
        let [pool, family] = self.pools.get_disjoint_mut([line, FAMILY]).unwrap();
        let family = self.in_family[line].then_some(family);
        let grant = match settles {
            Some(taken) => rules::settle(pool, family.as_deref(), self.off, ask, taken),
            None => rules::decide(pool, family.as_deref(), self.off, ask),
        };
        let grant = grant.map_err(|refusal| if matches!(refusal, Refusal::Closed) { 409u16 } else { 422 })?;
        let mut remaining = rules::remaining(pool, ask.at.month).map(|left| left - grant.sources.individual);
        if !check {
            rules::charge(pool, family, ask, &grant);
            remaining = rules::remaining(pool, ask.at.month);
        }
        let wait_ms = if grant.reason == Some(Reason::SpeedLimit) { grant.wait_ms } else { grant.wait_ms.or(Some(0)) };
        Ok((
            Spent { taken: taken(grant.sources), reason: grant.reason.map(Into::into), wait_ms, remaining },
            grant.sources,
        ))
    }

    /// What the rules answer to a random request, and what the model does.
    fn request(&mut self) -> [Result<Spent, u16>; 2] {
        let amount = self.amount(16);
        if let Some((line, usage, sources)) = self.unsettled.take().filter(|_| self.rng.random_ratio(1, 6)) {
            let ask = Ask { amount: amount - sources.total(), ..usage };
            let family = self.in_family[line].then(|| POOLS[FAMILY].to_owned());
            let expected =
                self.model.correct(POOLS[line], family, ask.app, ask.at.day.date(), taken(sources), ask.amount);
            return [self.apply(line, &ask, Some(sources), false).map(|(spent, _)| spent), expected];
        }
        let (line, app, check) = (self.rng.random_range(0..2), self.pick(&APPS), self.rng.random_ratio(1, 10));
        let (mode, mode_name) = self.pick(&[
            (Mode::Partial, "partial"),
            (Mode::Partial, "partial"),
            (Mode::All, "all"),
            (Mode::Record, "record"),
        ]);
        let late_ms =
            if self.rng.random_ratio(1, 6) { self.pick(&[1, 4000, HOUR_MS, 25 * HOUR_MS, 800 * HOUR_MS]) } else { 0 };
        let ask = Ask { app, amount, mode, at: self.moment(self.model.now_ms - late_ms) };
        let expected =
            self.model.spend(&model::Ask { line: POOLS[line], app, amount, mode: mode_name, time: ask.at.ms }, check);
        let actual = self.apply(line, &ask, None, check);
        self.unsettled = actual.as_ref().ok().filter(|_| !check).map(|&(_, sources)| (line, ask, sources));
        [actual.map(|(spent, _)| spent), expected]
    }
}

#[test]
fn the_rules_match_the_model_over_a_million_requests() {
    let run = |first: u64| {
        let (mut reasons, mut sources, mut errors) = (Vec::new(), [[false; 6]; 2], Vec::new());
        for seed in (first..WORLDS).step_by(2) {
            let mut world = World::new(seed);
            for step in 0..REQUESTS_A_WORLD {
                world.change_something();
                let [actual, expected] = world.request();
                assert_eq!(actual, expected, "request {step} of seed {seed}");
                match actual {
                    Err(status) if !errors.contains(&status) => errors.push(status),
                    Err(_) => {}
                    Ok(Spent { reason, taken, .. }) => {
                        reasons.extend(reason.filter(|reason| !reasons.contains(reason)));
                        (0..6).filter(|&n| taken[n] != 0).for_each(|n| sources[usize::from(taken[n] < 0)][n] = true);
                    }
                }
            }
        }
        // Every reason and error came up, and every source both gave and was given back to.
        assert_eq!((reasons.len(), errors.len(), sources), (7, 2, [[true; 6]; 2]));
    };
    std::thread::scope(|threads| [0, 1].into_iter().for_each(|first| _ = threads.spawn(move || run(first))));
}

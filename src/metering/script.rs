//! Puts a turn's requests to `lua/metering/decide.lua`, loading whatever Redis lacks, and unpacks its results.

use std::mem::take;

use bytes::{Buf, BufMut};
use foldhash::HashMap;
use redis::Value;

use super::{
    answer::{Reason, Sources},
    plan::{Ask, Kind},
    request::Mode,
};
use crate::{
    error::{Error, Result, code},
    lane::{Turn, Write},
    store::Script,
};

static DECIDE: Script = Script::new("metering/decide");
static DECIDE_WHEN_FULL: Script = Script::allowing_oom("metering/decide");

pub const LOAD_SQL: &str = "SELECT switches_off, projections FROM weir.load_pools($1, $2, $3)";

pub enum Decided {
    Answer {
        sources: Sources,
        reason: Option<Reason>,
        wait_ms: Option<i64>,
        remaining: Option<i64>,
    },
    /// The id was taken by the ask at this place.
    Repeat(usize),
    Closed,
    BeforeSince,
    Overflow,
}

/// The pacing cursors that moved, as the columns that `weir.record_cursors` takes.
#[derive(Default)]
pub struct Cursors {
    pub line: Vec<i32>,
    pub app: Vec<String>,
    pub month: Vec<i32>,
    pub rate: Vec<i64>,
    pub at_ms: Vec<i64>,
}

/// The decisions that may have crossed an alert, as the columns that `weir.raise_alerts` takes.
#[derive(Default)]
pub struct Dips {
    pub pool: Vec<i32>,
    pub month: Vec<i32>,
    pub before: Vec<i64>,
    pub after: Vec<i64>,
    pub taken: Vec<i64>,
}

pub struct Results {
    pub decided: Vec<Decided>,
    pub cursors: Cursors,
    pub dips: Dips,
}

/// What a turn knows of the settings, as of its latest reading of them.
pub struct Settings {
    pub switches_off: String,
    /// Whether Redis may be behind on some pool.
    pub any_unrelayed: bool,
}

/// For each ask, the latest before it with the same id.
pub fn twins<'a>(asks: &[Ask<'a>]) -> Vec<Option<usize>> {
    let mut latest = HashMap::with_capacity_and_hasher(asks.len(), Default::default());
    let twin = |(place, ask): (usize, &Ask<'a>)| match ask.kind {
        Kind::Check => None,
        _ => latest.insert((ask.line, ask.id, ask.settled().is_some()), place),
    };
    asks.iter().enumerate().map(twin).collect()
}

/// A batch in the script's terms. Pools, apps and asks are numbered from 1, and 0 is none.
#[derive(Default)]
pub struct Packed {
    pub pools: Vec<i32>,
    requests: Vec<u8>,
    apps: Vec<u8>,
    twins: Vec<Option<usize>>,
}

impl Packed {
    pub fn new(asks: &[Ask], twins: &[Option<usize>]) -> Result<Self> {
        let mut packed =
            Self { requests: Vec::with_capacity(asks.len() * 36), twins: twins.to_vec(), ..Self::default() };
        let sized = || HashMap::with_capacity_and_hasher(asks.len() * 2, Default::default());
        let (mut pool_numbers, mut app_numbers, mut apps) = (sized(), HashMap::default(), Vec::new());

        for (ask, twin) in asks.iter().zip(twins) {
            let line = number(&mut pool_numbers, &mut packed.pools, ask.line);
            let family = ask.family.map_or(0, |family| number(&mut pool_numbers, &mut packed.pools, family));
            let mode = match ask.sent.mode.unwrap_or_default() {
                Mode::Partial => b'p',
                Mode::All => b'a',
                Mode::Record => b'r',
            };

            let out = &mut packed.requests;
            out.put_slice(&match ask.kind {
                Kind::Use => [b'u', mode],
                Kind::Check => [b'c', mode],
                Kind::Settle { .. } if ask.amount < 0 => *b"rr",
                Kind::Settle { .. } => *b"sr",
            });
            let app = number(&mut app_numbers, &mut apps, ask.sent.app());
            for number in [line, family, app, twin.map_or(0, |twin| twin as u16 + 1), ask.moment.minute_of_week] {
                out.put_u16_le(number);
            }
            out.put_i32_le(ask.moment.day);
            out.put_i32_le(ask.moment.month);
            out.put_f64_le(ask.amount.abs() as f64);
            out.put_f64_le(ask.moment.time.ms() as f64);
            if let (Kind::Settle { usage, .. }, true) = (ask.kind, ask.amount < 0) {
                let Sources { individual, individual_lasting, shared, shared_lasting, qos, overage } =
                    usage.facts.sources;
                for amount in [individual, individual_lasting, shared, shared_lasting, qos, overage] {
                    out.put_f64_le(amount as f64);
                }
            }
        }
        packed.apps = serde_json::to_vec(&apps).map_err(Error::internal)?;
        Ok(packed)
    }

    /// `earlier` records the turn's asks before these. It runs beside the script, but ahead of any load, which must see it.
    /// Each load takes in the pools of the one before, and the switches, so that everything fresh comes from one snapshot.
    pub async fn decide(
        &self,
        turn: &mut Turn,
        asks: &[Ask<'_>],
        settings: &mut Settings,
        mut earlier: &[Write<'_>],
    ) -> Result<Results> {
        let prefix = turn.key("pool:");
        let keys: Vec<_> =
            self.pools.iter().map(|&pool| [prefix.as_str(), itoa::Buffer::new().format(pool)].concat()).collect();
        let (mut wanted, mut loaded) = (Vec::new(), "[]".to_owned());
        let mut full = false;
        for round in 0..3 {
            if round > 0 || settings.any_unrelayed {
                turn.write(take(&mut earlier)).await?;
                let (pools, days) = periods(asks);
                let row = turn.row(LOAD_SQL, &[&pools, &days, &wanted]).await?;
                // The turn's other pools may be behind this newer snapshot.
                (*settings, loaded) =
                    (Settings { switches_off: row.try_get(0)?, any_unrelayed: true }, row.try_get(1)?);
            }
            let reply: Vec<Value> = loop {
                let (script, room) = if full { (&DECIDE_WHEN_FULL, b"drop") } else { (&DECIDE, b"keep") };
                let args = [settings.switches_off.as_bytes(), loaded.as_bytes(), &self.requests, &self.apps, room];
                match turn.run_beside(take(&mut earlier), script, &keys, &args).await {
                    Err(error) if error.is(code::REDIS_FULL) && !full => full = true,
                    reply => break reply?,
                }
            };
            match &reply[..] {
                [_decided, Value::BulkString(results), Value::BulkString(cursors), Value::BulkString(dips)] => {
                    return self
                        .unpack(results, cursors, dips)
                        .ok_or_else(|| Error::internal("the script's results are garbled"));
                }
                [_absent, Value::Array(numbers)] if round == 0 && !turn.was_reset() => {
                    let pool = |number: &Value| {
                        self.pools.get(redis::from_redis_value_ref::<usize>(number).ok()?.checked_sub(1)?)
                    };
                    wanted = numbers.iter().filter_map(pool).copied().collect();
                }
                _ => wanted = self.pools.clone(),
            }
        }
        Err(Error::internal("the script lacks pools that it was given"))
    }

    fn unpack(&self, mut results: &[u8], mut moved: &[u8], mut dipped: &[u8]) -> Option<Results> {
        let mut decided = Vec::with_capacity(self.twins.len());
        for &twin in &self.twins {
            let tag = take_text(&mut results)?;
            let [individual, individual_lasting, shared, shared_lasting, qos, overage, wait_ms, remaining] =
                take_numbers(&mut results)?;
            let sources = Sources {
                individual: individual?,
                individual_lasting: individual_lasting?,
                shared: shared?,
                shared_lasting: shared_lasting?,
                qos: qos?,
                overage: overage?,
            };
            decided.push(match tag {
                "granted" => Decided::Answer { sources, reason: None, wait_ms, remaining },
                "repeat" => match decided.get(twin?)? {
                    &Decided::Repeat(first) => Decided::Repeat(first),
                    _ => Decided::Repeat(twin?),
                },
                "closed" => Decided::Closed,
                "before_since" => Decided::BeforeSince,
                "overflow" => Decided::Overflow,
                reason => Decided::Answer { sources, reason: Some(reason.parse().ok()?), wait_ms, remaining },
            });
        }

        let mut cursors = Cursors::default();
        while !moved.is_empty() {
            cursors.line.push(self.take_pool(&mut moved)?);
            cursors.app.push(take_text(&mut moved)?.to_owned());
            let [month, rate, at_ms] = take_numbers(&mut moved)?;
            cursors.month.push(month?.try_into().ok()?);
            cursors.rate.push(rate?);
            cursors.at_ms.push(at_ms?);
        }
        let mut dips = Dips::default();
        while !dipped.is_empty() {
            dips.pool.push(self.take_pool(&mut dipped)?);
            let [month, before, after, taken] = take_numbers(&mut dipped)?;
            dips.month.push(month?.try_into().ok()?);
            dips.before.push(before?);
            dips.after.push(after?);
            dips.taken.push(taken?);
        }
        Some(Results { decided, cursors, dips })
    }

    fn take_pool(&self, bytes: &mut &[u8]) -> Option<i32> {
        self.pools.get(usize::from(bytes.try_get_u16_le().ok()?).checked_sub(1)?).copied()
    }
}

fn number<T: Copy + Eq + std::hash::Hash>(numbers: &mut HashMap<T, u16>, list: &mut Vec<T>, item: T) -> u16 {
    *numbers.entry(item).or_insert_with(|| {
        list.push(item);
        list.len() as u16
    })
}

/// Each pool with each day that the batch needs of it. A family keeps no days, so its month's first stands for them.
fn periods(asks: &[Ask]) -> (Vec<i32>, Vec<i32>) {
    let of_ask = |ask: &Ask| [Some((ask.line, ask.moment.day)), ask.family.map(|family| (family, ask.moment.month))];
    let mut pairs: Vec<_> = asks.iter().flat_map(of_ask).flatten().collect();
    pairs.sort_unstable();
    pairs.dedup();
    pairs.into_iter().unzip()
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?;
    bytes.advance(text.len() + 1);
    Some(text)
}

/// Infinity, which is how the script says "unlimited" and "never", becomes `None`.
fn take_numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[Option<i64>; N]> {
    let whole = |number: f64| number.is_finite().then_some(number as i64);
    (bytes.len() >= N * 8).then(|| std::array::from_fn(|_| whole(bytes.get_f64_le())))
}

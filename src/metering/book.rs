//! Answers a batch's requests one after another, and keeps what must be recorded. It has no I/O.
//!
//! A request is replayed if its id is in the book, whether from the ledger or from earlier in the batch.

use foldhash::HashMap;

use super::{
    answer::Facts,
    ledger::{CrossingRow, Entry, Records},
    request::{Action, Request, Sent},
    router::Route,
    rules::{self, Ask, Moment, Refusal},
    state::{Need, Pools, State},
};
use crate::{
    error::{Error, Result},
    value::{Day, Name, Time},
};

const MAX_AHEAD_MS: i64 = 5 * 60 * 1000;

pub struct Book<'a> {
    state: &'a State,
    /// By line, id, and whether it is the settlement: what was sent, and where its row is.
    ids: HashMap<(i32, &'a str, bool), (&'a Sent, Place)>,
    now: Moment,
    pub records: Records<'a>,
}

#[derive(Clone, Copy)]
enum Place {
    Stored(usize),
    New(usize),
}

/// What becomes of a request before the rules see it.
enum Plan<'a> {
    Replay(Facts),
    Decide(&'a Sent, Ask<'a>),
    /// With the place of its usage.
    Settle(&'a Sent, Ask<'a>, Place),
}

impl<'a> Book<'a> {
    pub fn new(state: &'a State) -> Self {
        let mut ids = HashMap::with_capacity_and_hasher(state.stored.len() + state.routes.len(), Default::default());
        for (place, entry) in state.stored.iter().enumerate() {
            ids.insert((entry.line, &*entry.id, entry.settled.is_some()), (&entry.sent, Place::Stored(place)));
        }
        Self { state, ids, now: moment(state, state.now), records: Records::with_capacity(state.routes.len()) }
    }

    /// `None` if it will be answered without its pools, or with those of an earlier request in the batch.
    pub fn need(&self, request: &'a Request, route: Route) -> Option<Need<'a>> {
        match self.plan(request, route.line).ok()? {
            Plan::Replay(_) => None,
            Plan::Decide(_, ask) | Plan::Settle(_, ask, _) => Some(Need { route, ask }),
        }
    }

    /// The answer, and whether it is a replay. The pools must have what every request up to this one needs.
    pub fn answer(&mut self, pools: &mut Pools, request: &'a Request, route: Route) -> Result<(Facts, bool)> {
        let (sent, ask, usage) = match self.plan(request, route.line)? {
            Plan::Replay(facts) => return Ok((facts, true)),
            Plan::Decide(sent, ask) => (sent, ask, None),
            Plan::Settle(sent, ask, usage) => (sent, ask, Some(self.entry(usage))),
        };
        // A refund goes to the family that gave it, which the line may have left. A former family need not be
        // loaded: an outbox row has its own lane load it again.
        let family_id = usage.filter(|_| ask.amount < 0).map_or(route.family, |usage| usage.family);
        let (off, has_left) = (pools.off, family_id != route.family);
        let [line, family] = match &family_id {
            Some(family) => pools.held.get_disjoint_mut([&route.line, family]),
            None => [pools.held.get_mut(&route.line), None],
        };
        let (Some(line), true) = (line, family.is_some() || family_id.is_none() || has_left) else {
            return Err(Error::internal("a pool was not loaded"));
        };

        let family_pool = family.as_ref().map(|family| &*family.pool);
        let grant = match usage {
            Some(usage) => rules::settle(&line.pool, family_pool, off, &ask, usage.facts.sources),
            None => rules::decide(&line.pool, family_pool, off, &ask),
        };
        let grant = grant.map_err(|refusal| refused(refusal, &request.line))?;
        let mut facts = Facts {
            amount: ask.amount,
            sources: grant.sources,
            reason: grant.reason,
            remaining: rules::remaining(&line.pool, ask.at.month).map(|left| left - grant.sources.individual),
            wait_ms: grant.wait_ms,
            occurred_at: Time::from_ms(ask.at.ms),
            recorded_at: self.state.now,
            hold_seconds: None,
        };
        let (id, settled) = match (&request.id, &request.action) {
            (Some(id), Action::Use { .. }) => (id, None),
            (Some(id), Action::Settle(amount)) => (id, Some(amount.get())),
            _ => return Ok((facts, false)),
        };

        line.charged = true;
        let family = family.filter(|_| grant.sources.shared != 0).map(|family| {
            family.charged = true;
            &mut *family.pool
        });
        let crossings = rules::charge(&mut line.pool, family, &ask, &grant);
        // If the allowance was lowered below what was spent, a refund raises the remainder by less than its amount.
        facts.remaining = rules::remaining(&line.pool, ask.at.month);
        facts.hold_seconds = sent.hold_seconds;

        let (records, Moment { day, month, .. }) = (&mut self.records, ask.at);
        for (pool, crossing) in [Some(route.line), family_id].into_iter().zip(crossings) {
            if let (Some(pool), Some(rules::Crossing { percents, remaining, total })) = (pool, crossing) {
                records.crossings.push(CrossingRow { pool, month, percents, remaining, total });
            }
        }
        records.cursors.extend(grant.cursors(ask.app).map(|(name, cursor)| ((route.line, name), cursor)));
        records.former_families.extend(family_id.filter(|_| has_left && grant.sources.shared != 0));
        self.ids.insert((route.line, id, settled.is_some()), (sent, Place::New(records.entries.len())));
        let (line, family) = (route.line, family_id);
        records.entries.push(Entry { line, family, id: id.clone(), sent: sent.clone(), settled, day, month, facts });
        Ok((facts, false))
    }

    fn entry(&self, place: Place) -> &Entry {
        match place {
            Place::Stored(place) => &self.state.stored[place],
            Place::New(place) => &self.records.entries[place],
        }
    }

    fn plan(&self, request: &'a Request, line: i32) -> Result<Plan<'a>> {
        let id = request.id.as_deref().unwrap_or_default();
        let (sent, default_time) = match &request.action {
            Action::Use { sent, default_time } => (sent, *default_time),
            Action::Check(sent) => (sent, None),
            Action::Settle(amount) => return self.plan_settlement(line, id, amount.get()),
        };
        if let Some(&(first, place)) = self.ids.get(&(line, id, false)) {
            return require_same(id, first, sent).map(|()| Plan::Replay(self.entry(place).facts));
        }
        let now = self.state.now;
        if sent.occurred_at.is_some_and(|time| time.ms() > now.ms() + MAX_AHEAD_MS) {
            return Err(Error::invalid(format!("occurred_at is more than 5 minutes ahead; it is now {now}")));
        }
        let time = sent.occurred_at.or(default_time).filter(|&time| time < now);
        let at = time.map_or(self.now, |time| moment(self.state, time));
        self.require_open(at)?;
        Ok(Plan::Decide(sent, Ask { app: sent.app(), amount: sent.amount, mode: sent.mode.unwrap_or_default(), at }))
    }

    fn plan_settlement(&self, line: i32, id: &'a str, settled: i64) -> Result<Plan<'a>> {
        let &(sent, place) = self.ids.get(&(line, id, false)).ok_or_else(|| unknown_usage(id))?;
        if let Some(first) = self.ids.get(&(line, id, true)).map(|&(_, place)| self.entry(place)) {
            let first_amount = first.settled.unwrap_or_default();
            if first_amount == settled {
                return Ok(Plan::Replay(first.facts));
            }
            let or_expired =
                if sent.hold_seconds.is_some() && first_amount == 0 { ", or its hold expired" } else { "" };
            let detail =
                format!("usage \"{id}\" was settled at an amount of {first_amount}{or_expired}; it settles only once");
            return Err(Error::new(409, "already_settled", detail));
        }
        let &Entry { day, month, facts, .. } = self.entry(place);
        // A settlement meets no window, so it needs no minute.
        let at = Moment { ms: facts.occurred_at.ms(), day, month, minute_of_week: 0 };
        self.require_open(at)?;
        if let Some(expiry) = facts.hold_expires_at().filter(|&expiry| expiry <= self.state.now && settled != 0) {
            let detail = format!("this hold expired at {expiry}, which settles it at 0");
            return Err(Error::new(409, "already_settled", detail));
        }
        let ask = Ask { app: sent.app(), amount: settled - facts.sources.total(), mode: super::Mode::Record, at };
        Ok(Plan::Settle(sent, ask, place))
    }

    fn require_open(&self, at: Moment) -> Result<()> {
        if let Some(open_from) = self.state.open_from.filter(|&open_from| at.month < open_from) {
            let detail = format!("occurred_at is in a closed month; the first open day is {}", open_from.date());
            return Err(Error::new(422, "month_closed", detail));
        }
        if let Some(kept_from) = self.state.kept_from.filter(|&kept_from| at.day < kept_from) {
            let detail = format!("occurred_at is before {}, where retention_days has cut the ledger", kept_from.date());
            return Err(Error::new(422, "before_retention", detail));
        }
        Ok(())
    }
}

/// Places a time in the deployment's calendar.
fn moment(state: &State, time: Time) -> Moment {
    let local = state.zone.to_datetime(time.timestamp());
    let hours = i32::from(local.weekday().to_monday_zero_offset()) * 24 + i32::from(local.hour());
    Moment {
        ms: time.ms(),
        day: Day::of(local.date()),
        month: Day::of(local.date().first_of_month()),
        minute_of_week: hours * 60 + i32::from(local.minute()),
    }
}

pub fn unknown_usage(id: &str) -> Error {
    Error::new(404, "unknown_usage", format!("this line has no usage with id \"{id}\""))
}

fn require_same(id: &str, first: &Sent, again: &Sent) -> Result<()> {
    let fields = [
        ("amount", first.amount == again.amount),
        ("app", first.app == again.app),
        ("occurred_at", first.occurred_at == again.occurred_at),
        ("mode", first.mode == again.mode),
        ("hold_seconds", first.hold_seconds == again.hold_seconds),
    ];
    let Some((field, _)) = fields.iter().find(|(_, same)| !same) else { return Ok(()) };
    let detail = format!("id \"{id}\" was used on this line with another {field}; new usage needs a new id");
    Err(Error::new(409, "id_conflict", detail))
}

fn refused(refusal: Refusal, line: &Name) -> Error {
    match refusal {
        Refusal::Closed => {
            Error::new(409, "line_closed", format!("line \"{line}\" is closed; PUT it to open it again"))
        }
        Refusal::BeforeSince => {
            let detail = format!("occurred_at is before the first month of line \"{line}\"; set its since earlier");
            Error::new(422, "before_since", detail)
        }
        Refusal::Overflow => {
            Error::new(422, "counter_overflow", "this amount would take the month's usage past 2^53 - 1")
        }
    }
}

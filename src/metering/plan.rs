//! What becomes of each request before any script runs: it is replayed, refused, or put to the script as an [`Ask`].

use foldhash::HashMap;

use super::{
    answer::Facts,
    calendar::{Calendar, Moment},
    ledger::Entry,
    request::{Action, Request, Sent},
    router::Route,
};
use crate::{
    error::{Error, Result},
    value::{Name, Time, date_of},
};

const MAX_AHEAD_MS: i64 = 5 * 60 * 1000;

pub enum Plan<'a> {
    Replay(Facts),
    Ask(Ask<'a>),
}

pub struct Ask<'a> {
    pub kind: Kind<'a>,
    pub line: i32,
    /// For a refund, the family that the usage took from, which the line may have left.
    pub family: Option<i32>,
    pub left_family: bool,
    pub id: Option<&'a Name>,
    /// For a settlement, its usage's.
    pub sent: &'a Sent,
    /// For a settlement, the difference from what was granted.
    pub amount: i64,
    pub moment: Moment,
}

#[derive(Clone, Copy)]
pub enum Kind<'a> {
    Use,
    Check,
    Settle { usage: &'a Entry, settled: i64 },
}

impl Ask<'_> {
    pub fn settled(&self) -> Option<i64> {
        if let Kind::Settle { settled, .. } = self.kind { Some(settled) } else { None }
    }

    /// What to answer if an earlier request of the same turn took this one's id.
    pub fn repeat_of(&self, first: &Self) -> Result<()> {
        match first.settled() {
            Some(settled) => same_settlement(self.id, first.sent, settled, self.settled()),
            None => same_usage(self.id, first.sent, self.sent),
        }
    }
}

pub struct Planner<'a> {
    pub now: Time,
    pub calendar: Calendar,
    /// Earlier days are in closed months.
    pub open_from: Option<i32>,
    /// Earlier days are past retention.
    pub kept_from: Option<i32>,
    /// By line, id, and whether it is the settlement.
    pub stored: HashMap<(i32, &'a str, bool), &'a Entry>,
}

impl<'a> Planner<'a> {
    pub fn plan(&mut self, request: &'a Request, route: Route) -> Result<Plan<'a>> {
        let id = request.id.as_ref();
        let stored = |settlement| self.stored.get(&(route.line, &**id?, settlement)).copied();
        let (kind, sent, default_time) = match &request.action {
            Action::Use { sent, default_time } => (Kind::Use, sent, *default_time),
            Action::Check(sent) => (Kind::Check, sent, None),
            Action::Settle(amount) => {
                return self.plan_settlement(id, route, stored(false), stored(true), amount.get());
            }
        };
        if let Some(first) = stored(false) {
            return same_usage(id, &first.sent, sent).map(|()| Plan::Replay(first.facts));
        }

        if sent.occurred_at.is_some_and(|time| time.ms() > self.now.ms() + MAX_AHEAD_MS) {
            return Err(Error::invalid(format!("occurred_at is more than 5 minutes ahead; it is now {}", self.now)));
        }
        let moment =
            self.calendar.moment(sent.occurred_at.or(default_time).map_or(self.now, |time| time.min(self.now)));
        self.require_open(moment.day)?;
        Ok(Plan::Ask(Ask {
            kind,
            line: route.line,
            family: route.family,
            left_family: false,
            id,
            sent,
            amount: sent.amount,
            moment,
        }))
    }

    fn plan_settlement(
        &self,
        id: Option<&'a Name>,
        route: Route,
        usage: Option<&'a Entry>,
        first: Option<&'a Entry>,
        settled: i64,
    ) -> Result<Plan<'a>> {
        let usage = usage.ok_or_else(|| unknown_usage(id))?;
        if let Some(first) = first {
            let first_settled = first.settled.unwrap_or_default();
            return same_settlement(id, &usage.sent, first_settled, Some(settled)).map(|()| Plan::Replay(first.facts));
        }
        self.require_open(usage.day)?;
        if let Some(expiry) = usage.facts.hold_expires_at().filter(|&expiry| expiry <= self.now && settled != 0) {
            return Err(Error::new(
                409,
                "already_settled",
                format!("this hold expired at {expiry}, which settles it at 0"),
            ));
        }
        let amount = settled - usage.facts.sources.total();
        let family = if amount < 0 { usage.family } else { route.family };
        let (kind, moment) = (Kind::Settle { usage, settled }, Moment::on_day(usage.facts.occurred_at, usage.day));
        let left_family = family != route.family;
        Ok(Plan::Ask(Ask { kind, line: route.line, family, left_family, id, sent: &usage.sent, amount, moment }))
    }

    fn require_open(&self, day: i32) -> Result<()> {
        if let Some(open_from) = self.open_from.filter(|&open_from| day < open_from) {
            let detail = format!("occurred_at is in a closed month; the first open day is {}", date_of(open_from));
            return Err(Error::new(422, "month_closed", detail));
        }
        if let Some(kept_from) = self.kept_from.filter(|&kept_from| day < kept_from) {
            let detail =
                format!("occurred_at is before {}, where retention_days has cut the ledger", date_of(kept_from));
            return Err(Error::new(422, "before_retention", detail));
        }
        Ok(())
    }
}

fn shown(id: Option<&Name>) -> &str {
    id.map_or("", |id| id)
}

pub fn unknown_usage(id: Option<&Name>) -> Error {
    Error::new(404, "unknown_usage", format!("this line has no usage with id \"{}\"", shown(id)))
}

pub fn same_usage(id: Option<&Name>, first: &Sent, again: &Sent) -> Result<()> {
    let fields = [
        ("amount", first.amount == again.amount),
        ("app", first.app == again.app),
        ("occurred_at", first.occurred_at == again.occurred_at),
        ("mode", first.mode == again.mode),
        ("hold_seconds", first.hold_seconds == again.hold_seconds),
    ];
    let Some((field, _)) = fields.iter().find(|(_, same)| !same) else { return Ok(()) };
    let detail = format!("id \"{}\" was used on this line with another {field}; new usage needs a new id", shown(id));
    Err(Error::new(409, "id_conflict", detail))
}

fn same_settlement(id: Option<&Name>, usage: &Sent, first: i64, again: Option<i64>) -> Result<()> {
    if again == Some(first) {
        return Ok(());
    }
    let or_expired = if usage.hold_seconds.is_some() && first == 0 { ", or its hold expired" } else { "" };
    let detail =
        format!("usage \"{}\" was settled at an amount of {first}{or_expired}; it settles only once", shown(id));
    Err(Error::new(409, "already_settled", detail))
}

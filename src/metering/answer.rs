//! What a lane answers, and how callers see it.

use postgres_types::{FromSql, ToSql};
use schemars::JsonSchema;
use serde::Serialize;

use super::request::{Action, Request};
use crate::value::{Name, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, ToSql, FromSql, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[postgres(name = "reason", rename_all = "snake_case")]
pub enum Reason {
    Blocked,
    BlockWindow,
    DailyLimit,
    AppDailyLimit,
    SharedLimit,
    NoBalance,
    SpeedLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Granted,
    Partial,
    Denied,
}

/// Where an amount came from. In a settlement these are signed differences.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sources {
    pub individual: i64,
    /// How much of `individual` was credit that never expires.
    pub individual_lasting: i64,
    pub shared: i64,
    pub shared_lasting: i64,
    pub qos: i64,
    pub overage: i64,
}

impl Sources {
    pub fn total(&self) -> i64 {
        self.individual + self.shared + self.qos + self.overage
    }
}

/// An answer as the ledger keeps it.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// What was asked for; in a settlement, the difference from what was granted.
    pub amount: i64,
    pub sources: Sources,
    pub reason: Option<Reason>,
    pub remaining: Option<i64>,
    /// Until the amount finishes or, after `speed_limit`, until it would fit. `None` is never.
    pub wait_ms: Option<i64>,
    pub occurred_at: Time,
    pub recorded_at: Time,
    pub hold_seconds: Option<i32>,
}

impl Facts {
    pub fn outcome(&self) -> Outcome {
        match self.reason {
            None => Outcome::Granted,
            Some(_) if self.sources.total() > 0 => Outcome::Partial,
            Some(_) => Outcome::Denied,
        }
    }

    /// A denial holds nothing.
    pub fn hold_expires_at(&self) -> Option<Time> {
        self.hold_seconds
            .filter(|_| self.outcome() != Outcome::Denied)
            .map(|seconds| Time::from_ms(self.recorded_at.ms() + i64::from(seconds) * 1000))
    }
}

pub struct Answered {
    pub request: Request,
    pub facts: Facts,
    pub replayed: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Decision {
    /// Null only in a check that had none.
    pub id: Option<Name>,
    pub line: Name,
    pub outcome: Outcome,
    /// Null when granted.
    pub reason: Option<Reason>,
    pub individual: i64,
    pub shared: i64,
    pub qos: i64,
    pub overage: i64,
    pub denied: i64,
    /// The line's own pool afterwards. Null if it is unlimited.
    pub remaining: Option<i64>,
    /// When the grant finishes at its paced rate. Null when denied.
    pub finished_at: Option<Time>,
    /// Only after `speed_limit`: when the same amount would fit, or null if it never would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<Option<i64>>,
    /// Only for a hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_expires_at: Option<Time>,
    pub replayed: bool,
}

impl Decision {
    pub fn new(line: Name, id: Option<Name>, facts: &Facts, replayed: bool) -> Self {
        let Sources { individual, shared, qos, overage, .. } = facts.sources;
        let outcome = facts.outcome();
        let finished_at = Time::from_ms(facts.occurred_at.ms() + facts.wait_ms.unwrap_or(0));
        Self {
            id,
            line,
            outcome,
            reason: facts.reason,
            individual,
            shared,
            qos,
            overage,
            denied: facts.amount - facts.sources.total(),
            remaining: facts.remaining,
            finished_at: (outcome != Outcome::Denied).then_some(finished_at),
            retry_after_ms: (facts.reason == Some(Reason::SpeedLimit)).then_some(facts.wait_ms),
            hold_expires_at: facts.hold_expires_at(),
            replayed,
        }
    }
}

impl From<Answered> for Decision {
    fn from(Answered { request, facts, replayed }: Answered) -> Self {
        Self::new(request.line, request.id, &facts, replayed)
    }
}

/// The four sources are what the settlement added to its usage, so a refund is negative.
#[derive(Serialize, JsonSchema)]
pub struct Settlement {
    pub id: Option<Name>,
    pub line: Name,
    /// What the usage came to in the end.
    pub amount: i64,
    pub individual: i64,
    pub shared: i64,
    pub qos: i64,
    pub overage: i64,
    /// The line's own pool afterwards, in the usage's month. Null if it is unlimited.
    pub remaining: Option<i64>,
    pub replayed: bool,
}

impl Settlement {
    pub fn new(line: Name, id: Option<Name>, amount: i64, facts: &Facts, replayed: bool) -> Self {
        let Sources { individual, shared, qos, overage, .. } = facts.sources;
        Self { id, line, amount, individual, shared, qos, overage, remaining: facts.remaining, replayed }
    }
}

impl From<Answered> for Settlement {
    fn from(Answered { request, facts, replayed }: Answered) -> Self {
        let amount = match request.action {
            Action::Settle(amount) => amount.get(),
            Action::Use { sent, .. } | Action::Check(sent) => sent.amount,
        };
        Self::new(request.line, request.id, amount, &facts, replayed)
    }
}

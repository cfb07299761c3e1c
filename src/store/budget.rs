//! The one budget for Postgres. Every use names its class of work, and takes a permit here before it takes a connection.
//!
//! Each class has connections of its own, and the rest are common to all. A [party](Caller::party) that already holds
//! one in a class is never given the last that the class could have. Parties that wait take turns, and so do the
//! callers within one. So a flood waits behind itself, and others wait for at most one of its statements.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};

use super::Caller;
use crate::error::{Error, Result};

/// A caller that somebody is waiting for is refused at once while its oldest request has waited this long.
const MAX_BACKLOG: Duration = Duration::from_secs(1);
/// And so is one with so many waiting, or whose party has twice as many. Each takes memory, even after its caller has gone.
const MAX_WAITING: usize = 1000;
const MAX_WAIT: Duration = Duration::from_secs(3);
const MAX_PATIENT_WAIT: Duration = Duration::from_secs(60);

/// In the order in which classes get a common connection that comes free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    /// Turns and their routing, joins, polls, the gate, events and notifications.
    Answers,
    /// The relay, admissions, sweeps, folding, webhooks and pruning.
    Upkeep,
    /// Settings and credit.
    Changes,
    /// Balances, history, inboxes, ranking pages and the dashboard.
    Reads,
    /// Whatever takes time in proportion to the data: publishing, ranking a large day, exports and audits.
    Slow,
}

impl Class {
    pub const ALL: [Self; 5] = [Self::Answers, Self::Upkeep, Self::Changes, Self::Reads, Self::Slow];

    /// How many of the budget's connections are this class's alone, and the most that it may hold.
    fn share(self, connections: usize) -> (usize, usize) {
        let (own, most) = match self {
            Self::Answers => ((connections + 1) / 4, connections),
            Self::Upkeep => (connections / 6, connections / 2),
            Self::Changes | Self::Reads => (connections / 12, connections / 3),
            Self::Slow => (connections / 12, connections / 4),
        };
        // With fewer connections than classes, the last three have only the common ones.
        let least = usize::from(connections >= Self::ALL.len() || matches!(self, Self::Answers | Self::Upkeep));
        (own.max(least), most.max(2))
    }

    /// How long one statement may run, unless its user says otherwise.
    pub(super) fn time_limit(self) -> Duration {
        if self == Self::Slow { Duration::from_secs(600) } else { Duration::from_millis(4400) }
    }
}

#[derive(Clone)]
pub struct Budget(Arc<Mutex<State>>);

struct State {
    common: usize,
    accounts: [Account; Class::ALL.len()],
}

#[derive(Default)]
struct Account {
    own: usize,
    most: usize,
    held: usize,
    held_by: HashMap<Caller, usize>,
    /// The next to be served is at the front.
    queues: VecDeque<Queue>,
}

/// One party's waiting requests.
struct Queue {
    party: Caller,
    turns: VecDeque<Caller>,
    /// Includes those that have given up, until they are passed over.
    length: usize,
    waiters: HashMap<Caller, VecDeque<Waiter>>,
}

struct Waiter {
    since: Instant,
    grant: oneshot::Sender<Permit>,
}

/// The right to one connection, until it is dropped.
pub struct Permit {
    budget: Budget,
    class: Class,
    party: Caller,
}

/// How much of the budget a class is using.
pub struct Usage {
    pub class: Class,
    pub held: usize,
    pub waiting: usize,
}

impl Budget {
    pub fn new(connections: usize) -> Self {
        let accounts = Class::ALL.map(|class| {
            let (own, most) = class.share(connections);
            Account { own, most, ..Account::default() }
        });
        let common = connections - accounts.iter().map(|account| account.own).sum::<usize>();
        Self(Arc::new(Mutex::new(State { common, accounts })))
    }

    /// Waits for a permit, or fails with `overloaded`. Work that is `patient` has nobody to refuse, and waits longer.
    pub async fn permit(&self, class: Class, caller: Caller, patient: bool) -> Result<Permit> {
        let (party, (grant, granted)) = (caller.party(), oneshot::channel());
        {
            let mut state = self.0.lock();
            // Whoever could have this connection was given it when it came free, so nobody is overtaken.
            if state.may_take(class, party) {
                state.accounts[class as usize].hold(party);
                return Ok(Permit { budget: self.clone(), class, party });
            }
            let queue = state.accounts[class as usize].queue_of(party);
            if !patient && queue.is_full_for(caller) {
                return Err(Error::overloaded());
            }
            queue.push(caller, Waiter { since: Instant::now(), grant });
        }
        let waited = timeout(if patient { MAX_PATIENT_WAIT } else { MAX_WAIT }, granted).await;
        waited.ok().and_then(Result::ok).ok_or_else(Error::overloaded)
    }

    pub fn usage(&self) -> [Usage; Class::ALL.len()] {
        let state = self.0.lock();
        Class::ALL.map(|class| {
            let account = &state.accounts[class as usize];
            let waiters = account.queues.iter().flat_map(|queue| queue.waiters.values().flatten());
            Usage { class, held: account.held, waiting: waiters.filter(|waiter| !waiter.grant.is_closed()).count() }
        })
    }
}

impl State {
    fn may_take(&self, class: Class, party: Caller) -> bool {
        let borrowed: usize = self.accounts.iter().map(|account| account.held.saturating_sub(account.own)).sum();
        let Account { own, most, held, held_by, .. } = &self.accounts[class as usize];
        let free = (own.saturating_sub(*held) + self.common - borrowed).min(most - held);
        free > usize::from(held_by.contains_key(&party))
    }

    /// Gives a connection to the next party of a class that may have one.
    fn serve(&mut self, class: Class) -> Option<(Caller, Waiter)> {
        loop {
            let queues = &self.accounts[class as usize].queues;
            let place = queues.iter().position(|queue| self.may_take(class, queue.party))?;
            let account = &mut self.accounts[class as usize];
            let mut queue = account.queues.remove(place)?;
            if let Some(waiter) = queue.next() {
                let party = queue.party;
                account.hold(party);
                account.queues.push_back(queue);
                return Some((party, waiter));
            }
        }
    }
}

impl Account {
    fn hold(&mut self, party: Caller) {
        self.held += 1;
        *self.held_by.entry(party).or_default() += 1;
    }

    fn release(&mut self, party: Caller) {
        self.held -= 1;
        match self.held_by.get_mut(&party) {
            Some(held) if *held > 1 => *held -= 1,
            _ => _ = self.held_by.remove(&party),
        }
    }

    fn queue_of(&mut self, party: Caller) -> &mut Queue {
        let place = self.queues.iter().position(|queue| queue.party == party).unwrap_or_else(|| {
            self.queues.push_back(Queue { party, turns: VecDeque::new(), length: 0, waiters: HashMap::default() });
            self.queues.len() - 1
        });
        &mut self.queues[place]
    }
}

impl Queue {
    fn is_full_for(&mut self, caller: Caller) -> bool {
        let Some(waiters) = self.waiters.get_mut(&caller) else { return self.length >= 2 * MAX_WAITING };
        while waiters.pop_front_if(|oldest| oldest.grant.is_closed()).is_some() {
            self.length -= 1;
        }
        let is_behind = |oldest: &Waiter| oldest.since.elapsed() > MAX_BACKLOG;
        waiters.len() >= MAX_WAITING || self.length >= 2 * MAX_WAITING || waiters.front().is_some_and(is_behind)
    }

    fn push(&mut self, caller: Caller, waiter: Waiter) {
        if !self.waiters.contains_key(&caller) {
            self.turns.push_back(caller);
        }
        self.waiters.entry(caller).or_default().push_back(waiter);
        self.length += 1;
    }

    /// The oldest request of the caller whose turn it is. Requests that have given up are passed over.
    fn next(&mut self) -> Option<Waiter> {
        loop {
            let caller = self.turns.pop_front()?;
            let waiters = self.waiters.get_mut(&caller)?;
            let mut taken = std::iter::from_fn(|| waiters.pop_front()).inspect(|_| self.length -= 1);
            let waiter = taken.find(|waiter| !waiter.grant.is_closed());
            if waiters.is_empty() {
                self.waiters.remove(&caller);
            } else {
                self.turns.push_back(caller);
            }
            if waiter.is_some() {
                return waiter;
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (mut state, mut served) = (self.budget.0.lock(), Vec::new());
        state.accounts[self.class as usize].release(self.party);
        for class in Class::ALL {
            served.extend(std::iter::from_fn(|| state.serve(class)).map(|(party, waiter)| (class, party, waiter)));
        }
        // A permit that its waiter no longer wants is dropped in turn, which takes the lock.
        drop(state);
        for (class, party, waiter) in served {
            let _ = waiter.grant.send(Permit { budget: self.budget.clone(), class, party });
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};

    use super::*;

    /// Takes permits for as long as they are given at once.
    fn grab(budget: &Budget, class: Class, mut callers: impl Iterator<Item = Caller>) -> Vec<Permit> {
        std::iter::from_fn(|| budget.permit(class, callers.next()?, false).now_or_never()?.ok()).collect()
    }

    #[tokio::test]
    async fn every_class_keeps_a_connection_whatever_the_others_take_and_the_total_is_never_passed() {
        for (connections, last) in (5..100).flat_map(|connections| Class::ALL.map(|last| (connections, last))) {
            let budget = Budget::new(connections);
            let others = Class::ALL.into_iter().filter(|&class| class != last);
            let taken: Vec<_> = others.flat_map(|class| grab(&budget, class, (0..).map(Caller::Key))).collect();
            let left = grab(&budget, last, (0..).map(Caller::Key));
            assert!(!left.is_empty() && taken.len() + left.len() <= connections, "{last:?} of {connections}");
        }
    }

    #[tokio::test]
    async fn neither_one_key_nor_all_keyless_callers_together_can_take_a_whole_class() {
        for class in Class::ALL {
            let budget = Budget::new(13);
            let flood = grab(&budget, class, std::iter::repeat(Caller::Key(1)));
            assert_eq!(grab(&budget, class, std::iter::repeat(Caller::Key(2))).len(), 1);
            drop(flood);
            let _crowd = grab(&budget, class, (0..).map(Caller::Keyless));
            assert_eq!(grab(&budget, class, std::iter::repeat(Caller::Key(2))).len(), 1);
        }
    }

    #[tokio::test]
    async fn a_keyless_caller_waits_for_one_of_a_floods_requests_and_not_for_all() {
        let budget = Budget::new(13);
        let mut held = grab(&budget, Class::Reads, std::iter::repeat(Caller::Keyless(1)));
        let ask = |caller| Box::pin(budget.permit(Class::Reads, Caller::Keyless(caller), false));
        let mut waiting: Vec<_> = [1, 1, 1, 1, 2].map(ask).into();
        for request in &mut waiting {
            assert!(poll!(request).is_pending());
        }
        held.truncate(held.len() - 2);
        let served: Vec<_> = waiting.iter_mut().map(FutureExt::now_or_never).collect();
        assert_eq!(served.iter().map(Option::is_some).collect::<Vec<_>>(), [true, false, false, false, true]);
        drop((waiting, served, held));
        assert!(budget.usage().iter().all(|usage| usage.held + usage.waiting == 0));
    }
}

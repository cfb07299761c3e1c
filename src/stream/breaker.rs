//! A circuit breaker. When half of the last 10 calls have failed it opens for 10 s, and then one probe decides.

use std::time::{Duration, Instant};

const WINDOW_CALLS: u32 = 10;
const OPEN_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Closed,
    /// Make no call until then.
    Open(Instant),
    /// Make one call.
    Probing,
}

#[derive(Default)]
pub struct Breaker {
    /// One bit for each recent call, set if it failed.
    failures: u16,
    open_until: Option<Instant>,
}

impl Breaker {
    pub fn state(&self, now: Instant) -> State {
        match self.open_until {
            None => State::Closed,
            Some(until) if now < until => State::Open(until),
            Some(_) => State::Probing,
        }
    }

    /// A call that ends while the breaker is open began before it opened, and doesn't count.
    pub fn record(&mut self, succeeded: bool, now: Instant) {
        match self.state(now) {
            State::Open(_) => {}
            State::Probing if succeeded => *self = Self::default(),
            State::Probing => self.open_until = Some(now + OPEN_FOR),
            State::Closed => {
                self.failures = (self.failures << 1 | u16::from(!succeeded)) & ((1 << WINDOW_CALLS) - 1);
                if self.failures.count_ones() * 2 >= WINDOW_CALLS {
                    self.open_until = Some(now + OPEN_FOR);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_at_half_of_ten_calls_and_closes_after_one_good_probe() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        for call in 0..30 {
            breaker.record(call % 3 != 0, start);
        }
        breaker.record(false, start);
        breaker.record(false, start);
        assert_eq!(breaker.state(start), State::Closed);
        breaker.record(false, start);
        assert_eq!(breaker.state(start), State::Open(start + OPEN_FOR));

        let later = start + OPEN_FOR;
        assert_eq!(breaker.state(later), State::Probing);
        breaker.record(false, later);
        assert_eq!(breaker.state(later), State::Open(later + OPEN_FOR));
        breaker.record(true, later + OPEN_FOR);
        assert_eq!(breaker.state(later + OPEN_FOR), State::Closed);
    }
}

//! When entries that keep failing are next tried. A try may fail the other requests in its batch, so the pause doubles.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub struct Backoff {
    due_at: Instant,
    pause: Duration,
}

impl Backoff {
    pub fn new() -> Self {
        Self { due_at: Instant::now(), pause: FIRST_PAUSE }
    }

    pub fn is_due(&self) -> bool {
        self.due_at <= Instant::now()
    }

    pub fn record(&mut self, succeeded: bool) {
        *self = match succeeded {
            true => Self::new(),
            false => Self { due_at: Instant::now() + self.pause, pause: (2 * self.pause).min(MAX_PAUSE) },
        };
    }
}

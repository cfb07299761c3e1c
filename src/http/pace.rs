//! Keeps a flood out of the scheduler's queue. A turn takes a dozen steps, and each would wait behind all of it.
//!
//! While the queue is long, new connections are held back. So are refusals and keyless answers, and with them their
//! callers' next requests.

use std::time::Duration;

use tokio::{runtime::Handle, sync::Semaphore, time::sleep};

/// Tasks that are ready to run, beyond the 256 that each thread keeps to itself.
const LONG_QUEUE_TASKS: usize = 128;
/// So many answers at once wait for the queue to shorten, each for up to so many milliseconds. The rest wait behind them.
const WAITING_ANSWERS: usize = 32;
const MAX_WAIT_MS: u32 = 5;

pub struct Pace {
    runtime: Handle,
    places: Semaphore,
}

impl Pace {
    pub fn new() -> Self {
        Self { runtime: Handle::current(), places: Semaphore::new(WAITING_ANSWERS) }
    }

    pub async fn wait(&self) {
        let _place = self.places.acquire().await;
        for _ in 0..MAX_WAIT_MS {
            if self.runtime.metrics().global_queue_depth() <= LONG_QUEUE_TASKS {
                break;
            }
            sleep(Duration::from_millis(1)).await;
        }
    }
}

//! Which lanes share turns. Single requests of all lanes wait in one queue, so that light traffic shares one commit.
//!
//! A lane goes apart, to a queue and turns of its own, while it is busy, held elsewhere, or failing.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::router::LaneNumber;

/// A turn of so many gains little from sharing a commit, and more from running beside others.
pub const BUSY_ITEMS: usize = 300;
const APART_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sharing(Mutex<HashMap<LaneNumber, Instant>>);

impl Sharing {
    pub fn is_apart(&self, lane: LaneNumber) -> bool {
        self.0.lock().get(&lane).is_some_and(|since| since.elapsed() < APART_FOR)
    }

    pub fn set_apart(&self, lanes: impl Iterator<Item = LaneNumber>) {
        let now = Instant::now();
        self.0.lock().extend(lanes.map(|lane| (lane, now)));
    }
}

//! Which lanes share turns. Single requests of all lanes wait in one queue, so that light traffic shares one commit.
//!
//! A lane goes apart, to a queue and turns of its own, while it is busy, held elsewhere, or failing. While busy processes compete
//! for the lanes, each waits for the others first and gathers its requests afterwards, which doubles what a turn does.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::router::LaneNumber;

/// A turn of so many gains little from sharing a commit, and more from running beside others.
pub const BUSY_ITEMS: usize = 300;
/// With fewer in a turn, the round trip that waiting first takes is not worth it.
pub const CONTENDED_ITEMS: usize = 16;
/// For how long a lane stays apart, and the lanes count as contended.
const LASTS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sharing {
    apart_since: Mutex<HashMap<LaneNumber, Instant>>,
    contended_since: Mutex<Option<Instant>>,
}

impl Sharing {
    pub fn is_apart(&self, lane: LaneNumber) -> bool {
        self.apart_since.lock().get(&lane).is_some_and(|since| since.elapsed() < LASTS)
    }

    pub fn set_apart(&self, lanes: impl Iterator<Item = LaneNumber>) {
        let now = Instant::now();
        self.apart_since.lock().extend(lanes.map(|lane| (lane, now)));
    }

    pub fn is_contended(&self) -> bool {
        self.contended_since.lock().is_some_and(|since| since.elapsed() < LASTS)
    }

    pub fn set_contended(&self) {
        *self.contended_since.lock() = Some(Instant::now());
    }
}

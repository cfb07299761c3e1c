//! The pools that this process's latest turns used. They save reading Redis until anything else has a turn on their lane.
//!
//! They count on the same terms as Redis's entries do: only if the head that they were left under is the lane's.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{pool::Pool, router::LaneNumber};

/// For all lanes together, as [`Pool::rough_bytes`] counts.
const MAX_BYTES: usize = 32 << 20;
/// A shelf is emptied this often, to make room, and so that pools which Redis has lost are stored there again.
const KEEP_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Recent(Mutex<HashMap<LaneNumber, Option<(String, Shelf)>>>);

/// One lane's pools, which a turn borrows whole.
pub struct Shelf {
    pools: HashMap<i32, Box<Pool>>,
    bytes: usize,
    max_bytes: usize,
    since: Instant,
    /// Whether it is empty because something else has had a turn on the lane.
    pub was_voided: bool,
}

impl Recent {
    /// A shelf for each lane, which is empty unless it was left under that lane's head.
    pub fn borrow(&self, wanted: &[LaneNumber], heads: &[String]) -> Vec<Shelf> {
        let mut lanes = self.0.lock();
        for &lane in wanted {
            lanes.entry(lane).or_default();
        }
        let (max_bytes, now) = (MAX_BYTES / lanes.len().max(1), Instant::now());
        for left in lanes.values_mut() {
            left.take_if(|(_, shelf)| now - shelf.since > KEEP_FOR || shelf.bytes > max_bytes);
        }
        let shelf = |(lane, head): (&LaneNumber, &String)| match lanes.get_mut(lane).and_then(Option::take) {
            Some((left_under, shelf)) if left_under == *head => Shelf { max_bytes, was_voided: false, ..shelf },
            left => Shelf { pools: HashMap::default(), bytes: 0, max_bytes, since: now, was_voided: left.is_some() },
        };
        wanted.iter().zip(heads).map(shelf).collect()
    }

    /// `head` is the one that the turn is about to commit. If it never does, the shelf never counts.
    pub fn leave(&self, lane: LaneNumber, head: String, shelf: Shelf) {
        self.0.lock().insert(lane, Some((head, shelf)));
    }
}

impl Shelf {
    pub fn take(&mut self, id: i32) -> Option<Box<Pool>> {
        self.pools.remove(&id).inspect(|pool| self.bytes -= pool.rough_bytes())
    }

    /// Replaces any earlier copy, even if there is no room for this one.
    pub fn put(&mut self, id: i32, pool: Box<Pool>) {
        self.take(id);
        if self.bytes + pool.rough_bytes() <= self.max_bytes {
            self.bytes += pool.rough_bytes();
            self.pools.insert(id, pool);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_that_fill_one_after_another_keep_to_the_limit_together() {
        let recent = Recent::default();
        for lane in ["metering:0", "metering:1", "metering:2"].map(|name| LaneNumber::parse(name).unwrap()) {
            let mut shelf = recent.borrow(&[lane], &[String::new()]).remove(0);
            (0..50_000).for_each(|id| shelf.put(id, Box::default()));
            recent.leave(lane, String::new(), shelf);
            let bytes: usize = recent.0.lock().values().flatten().map(|(_, shelf)| shelf.bytes).sum();
            assert!((1..=MAX_BYTES).contains(&bytes));
        }
    }
}

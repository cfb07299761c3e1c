//! The budget for connections. Each has a seat: among the keyed, among the keyless, or as a newcomer.
//!
//! A connection is a newcomer until it has sent a request and found a place in a share. Keyed and keyless connections each have a share that the
//! others can't take, and newcomers have the rest. When there is no seat left, the oldest newcomer is sent away. So
//! connections that idle or dribble displace only each other, and a caller who sends its request at once gets in.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::telemetry::register;

/// A head up to this size fits the buffer that every connection has.
const SMALL_HEAD_BYTES: usize = 8 << 10;
/// All the larger heads of keyed connections at once, and as much again for the rest.
const LARGE_HEADS_BYTES: usize = 12 << 20;

static OPEN: LazyLock<Gauge> =
    LazyLock::new(|| register("http_connections", "Open connections, without WebSockets", Gauge::default()));
static REFUSED: LazyLock<Counter> = LazyLock::new(|| {
    register(
        "http_connections_refused",
        "Connections sent away for want of a seat or of room for a head",
        Counter::default(),
    )
});

static HEAD_REFUSED: AtomicBool = AtomicBool::new(false);

/// Whether a request has been refused for its large head since the last call. Nobody knows what it was for.
pub fn take_head_refusal() -> bool {
    HEAD_REFUSED.swap(false, Relaxed)
}

pub struct Seats {
    all: Arc<Semaphore>,
    keyed: Arc<Semaphore>,
    keyless: Arc<Semaphore>,
    keyed_heads: Arc<Semaphore>,
    other_heads: Arc<Semaphore>,
    /// By order of arrival.
    newcomers: Mutex<BTreeMap<u64, CancellationToken>>,
}

pub struct Seat {
    seats: Arc<Seats>,
    arrival: u64,
    /// Cancelled when the connection is to be closed with a 503.
    pub sent_away: CancellationToken,
    /// Whether the bytes that arrive are a head's.
    awaits_head: AtomicBool,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    seat: Option<OwnedSemaphorePermit>,
    /// Its place in a share, and whether that is the keyed one. A newcomer has none.
    share: Option<(OwnedSemaphorePermit, bool)>,
    head_bytes: usize,
    /// Room for a large head. It is kept until the connection closes, and so is the buffer that has grown to hold it.
    head_room: Vec<OwnedSemaphorePermit>,
}

impl Seats {
    pub fn new(connections: usize) -> Arc<Self> {
        LazyLock::force(&REFUSED);
        let permits = |count| Arc::new(Semaphore::new(count));
        Arc::new(Self {
            all: permits(connections),
            keyed: permits(connections * 2 / 5),
            keyless: permits(connections * 2 / 5),
            keyed_heads: permits(LARGE_HEADS_BYTES),
            other_heads: permits(LARGE_HEADS_BYTES),
            newcomers: Mutex::default(),
        })
    }

    /// Seats a connection. If there is no seat, it waits until the oldest newcomer has left its own.
    pub async fn seat(self: &Arc<Self>, arrival: u64) -> Arc<Seat> {
        if self.all.available_permits() == 0
            && let Some((_, oldest)) = self.newcomers.lock().pop_first()
        {
            REFUSED.inc();
            oldest.cancel();
        }
        let (seat, sent_away) = (self.all.clone().acquire_owned().await.ok(), CancellationToken::new());
        self.newcomers.lock().insert(arrival, sent_away.clone());
        OPEN.inc();
        let held = Mutex::new(Held { seat, ..Held::default() });
        Arc::new(Seat { seats: self.clone(), arrival, sent_away, awaits_head: true.into(), held })
    }
}

impl Seat {
    /// Counts bytes that have arrived. Returns false, and sends the connection away, if there is no room for them.
    pub fn receive(&self, bytes: usize) -> bool {
        if !self.awaits_head.load(Relaxed) {
            return true;
        }
        let mut held = self.held.lock();
        held.head_bytes += bytes;
        // Room is taken in steps, so that a head which dribbles in holds few permits.
        while held.head_bytes > SMALL_HEAD_BYTES * (1 + held.head_room.len()) {
            let heads = if held.is_keyed() { &self.seats.keyed_heads } else { &self.seats.other_heads };
            let Ok(room) = heads.clone().try_acquire_many_owned(SMALL_HEAD_BYTES as u32) else {
                REFUSED.inc();
                HEAD_REFUSED.store(true, Relaxed);
                self.sent_away.cancel();
                return false;
            };
            held.head_room.push(room);
        }
        true
    }

    /// A head has arrived. Until its key is checked, the request counts as keyless.
    pub fn begin_request(&self) {
        self.awaits_head.store(false, Relaxed);
        self.settle(&mut self.held.lock(), false);
    }

    pub fn show_key(&self) {
        self.settle(&mut self.held.lock(), true);
    }

    /// Returns whether the connection may stay open for another request.
    pub fn end_request(&self, keyed: bool) -> bool {
        self.awaits_head.store(true, Relaxed);
        let mut held = self.held.lock();
        held.head_bytes = 0;
        self.settle(&mut held, keyed);
        held.share.is_some() && held.head_room.is_empty()
    }

    /// The connection has become a WebSocket, and those have a limit of their own.
    pub fn leave(&self) {
        self.awaits_head.store(false, Relaxed);
        self.seats.newcomers.lock().remove(&self.arrival);
        if std::mem::take(&mut *self.held.lock()).seat.is_some() {
            OPEN.dec();
        }
    }

    fn settle(&self, held: &mut Held, keyed: bool) {
        if held.share.is_none() || keyed && !held.is_keyed() {
            let share = if keyed { &self.seats.keyed } else { &self.seats.keyless };
            if let Ok(place) = share.clone().try_acquire_owned() {
                held.share = Some((place, keyed));
                self.seats.newcomers.lock().remove(&self.arrival);
            }
        }
    }
}

impl Held {
    fn is_keyed(&self) -> bool {
        self.share.as_ref().is_some_and(|(_, keyed)| *keyed)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}

//! Bounds the large answers that a process holds for callers who have not read them yet.

use std::{io, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::body::Body;
use parking_lot::Mutex;
use poem::Response;

use crate::{
    error::{Error, Result},
    store::Caller,
};

/// An answer up to this size is bounded by its connection alone, so that large ones can't shut it out.
const SMALL_BYTES: u64 = 16 << 10;

pub struct Unsent {
    keyed: Arc<Share>,
    keyless: Arc<Share>,
}

struct Share {
    max_bytes: u64,
    max_bytes_of_one: u64,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    bytes: u64,
    by_caller: HashMap<Caller, u64>,
}

/// Room for one answer, until it is dropped.
struct Room {
    share: Arc<Share>,
    caller: Caller,
    bytes: u64,
}

/// An answer's bytes, which keep their room until the last has been written.
struct Counted {
    bytes: Bytes,
    _room: Room,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Unsent {
    pub fn new() -> Self {
        let share =
            |max_bytes, max_bytes_of_one| Arc::new(Share { max_bytes, max_bytes_of_one, held: Mutex::default() });
        Self { keyed: share(64 << 20, 24 << 20), keyless: share(32 << 20, 4 << 20) }
    }

    /// Takes room for an answer, or fails with `overloaded`. One that is streamed is made only as fast as it is read.
    pub async fn count(&self, response: &mut Response) -> Result<()> {
        let body: BoxBody<Bytes, io::Error> = response.take_body().into();
        let Some(length) = body.size_hint().exact().filter(|&length| length > SMALL_BYTES) else {
            response.set_body(body);
            return Ok(());
        };
        let caller = Caller::current();
        let _room = if caller.is_keyless() { &self.keyless } else { &self.keyed }.take(caller, length)?;
        let bytes = body.collect().await.map_err(Error::internal)?.to_bytes();
        response.set_body(Bytes::from_owner(Counted { bytes, _room }));
        Ok(())
    }
}

impl Share {
    /// The answer that fills a limit may pass it, so none is too large ever to be sent.
    fn take(self: &Arc<Self>, caller: Caller, bytes: u64) -> Result<Room> {
        let mut held = self.held.lock();
        if held.bytes >= self.max_bytes || held.by_caller.get(&caller) >= Some(&self.max_bytes_of_one) {
            return Err(Error::overloaded());
        }
        held.bytes += bytes;
        *held.by_caller.entry(caller).or_default() += bytes;
        Ok(Room { share: self.clone(), caller, bytes })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut held = self.share.held.lock();
        held.bytes -= self.bytes;
        match held.by_caller.get_mut(&self.caller) {
            Some(bytes) if *bytes > self.bytes => *bytes -= self.bytes,
            _ => _ = held.by_caller.remove(&self.caller),
        }
    }
}

//! Bounds the request bodies in a process. Overload is refused here, before parsing, where a refusal costs next to nothing.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use poem::{Request, http::header};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::error::{Error, Result};

const MAX_BODY_BYTES: usize = 4 << 20;
/// A body up to this size is bounded by its connection alone, so that large ones can't shut it out.
const SMALL_BYTES: usize = 4 << 10;
/// All the larger bodies that a process holds at once, whole or still arriving.
const MAX_HELD_BYTES: usize = 24 << 20;
/// One queue's, which leaves room for the others.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// Those of them that are parsed, which takes several times their size. It is enough to keep every lane busy.
const MAX_PARSED_BYTES: usize = 1 << 20;
/// A request that takes longer is waiting for one lane or board, and must not keep out requests for the others.
const MAX_TURN: Duration = Duration::from_millis(500);
/// A request that has waited longer might be worked on and still miss its deadline.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Where large bodies wait to be parsed, in order.
pub struct Queue {
    in_process: Arc<Semaphore>,
    queued: Semaphore,
    parsed: Semaphore,
}

/// What a body takes up until its request is answered.
pub struct Admitted<'a> {
    _room: Room<'a>,
    turn: Option<SemaphorePermit<'a>>,
}

type Room<'a> = Vec<SemaphorePermit<'a>>;

impl Admitted<'_> {
    pub async fn during<T>(mut self, mut work: impl Future<Output = T> + Unpin) -> T {
        if let Some(_turn) = self.turn.take()
            && let Ok(done) = timeout(MAX_TURN, &mut work).await
        {
            return done;
        }
        work.await
    }
}

impl Queue {
    pub fn first() -> Self {
        Self::within(Arc::new(Semaphore::new(MAX_HELD_BYTES)))
    }

    /// Another queue of the same process.
    pub fn another(&self) -> Self {
        Self::within(self.in_process.clone())
    }

    fn within(in_process: Arc<Semaphore>) -> Self {
        Self { in_process, queued: Semaphore::new(MAX_QUEUED_BYTES), parsed: Semaphore::new(MAX_PARSED_BYTES) }
    }

    /// Reads a request's body, and returns it once it may be parsed.
    pub async fn admit(&self, request: &mut Request) -> Result<(Vec<u8>, Admitted<'_>)> {
        let ((bytes, room), mut turn) = (self.read(request).await?, None);
        if bytes.len() > SMALL_BYTES {
            // Two of any size may overlap, so that one is parsed while the other is in the stores.
            let waiting = self.parsed.acquire_many(bytes.len().min(MAX_PARSED_BYTES / 2) as u32);
            turn = timeout(MAX_WAIT, waiting).await.map_err(|_| Error::overloaded())?.ok();
        }
        Ok((bytes, Admitted { _room: room, turn }))
    }

    /// Room is taken as bytes arrive, so a client that announces a body and sends none holds nothing. A body that finds
    /// no room is read to its end and dropped, which keeps its connection.
    async fn read(&self, request: &mut Request) -> Result<(Vec<u8>, Room<'_>)> {
        let too_large = || Error::new(413, "body_too_large", "a body is at most 4 MiB; split it");
        let announced = request.header(header::CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
        if announced.is_some_and(|length| length > MAX_BODY_BYTES) {
            return Err(too_large());
        }
        let body = request.take_body();
        if body.is_empty() {
            return Ok(Default::default());
        }
        let (mut chunks, mut length) = (std::pin::pin!(body.into_bytes_stream()), 0);
        let mut kept = Some((Vec::new(), Room::new()));
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.map_err(|error| Error::new(400, "malformed_body", format!("the body broke off: {error}")))?;
            length += chunk.len();
            if length > MAX_BODY_BYTES {
                return Err(too_large());
            }
            kept = kept.and_then(|(mut bytes, mut room)| {
                self.make_room(&mut room, length)?;
                bytes.extend_from_slice(&chunk);
                Some((bytes, room))
            });
        }
        kept.ok_or_else(Error::overloaded)
    }

    fn make_room<'a>(&'a self, room: &mut Room<'a>, length: usize) -> Option<()> {
        if length <= SMALL_BYTES {
            return Some(());
        }
        for (place, budget) in [&self.queued, &*self.in_process].into_iter().enumerate() {
            let held = room.get(place).map_or(0, SemaphorePermit::num_permits);
            let more = budget.try_acquire_many((length - held) as u32).ok()?;
            match room.get_mut(place) {
                Some(held) => held.merge(more),
                None => room.push(more),
            }
        }
        Some(())
    }
}

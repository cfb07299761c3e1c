//! Bounds the request bodies in a process. Overload is refused here, before parsing, where a refusal costs next to nothing.

use futures_util::StreamExt;
use poem::{Request, http::header};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Error, Result};

const MAX_BODY_BYTES: usize = 4 << 20;
/// All the bodies that a process holds at once, whole or still arriving.
const MAX_HELD_BYTES: usize = 16 << 20;
/// One route's, which leaves room for the others.
const MAX_ROUTE_BYTES: usize = 8 << 20;
/// Those of them that are parsed, which takes several times their size. It is enough to keep every lane busy, and too
/// little to fill a lane's queue, which would refuse part of a batch after the rest had been worked on.
const MAX_PARSED_BYTES: usize = 1 << 20;

pub struct Bodies(Semaphore);

impl Default for Bodies {
    fn default() -> Self {
        Self(Semaphore::new(MAX_HELD_BYTES))
    }
}

impl Bodies {
    /// Room is taken as bytes arrive, so a client that announces a body and sends none holds nothing.
    pub async fn read(&self, request: &mut Request) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>)> {
        let too_large = || Error::new(413, "body_too_large", "a body is at most 4 MiB; split it");
        let announced = request.header(header::CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok());
        if announced.is_some_and(|length| length > MAX_BODY_BYTES) {
            return Err(too_large());
        }
        let (mut bytes, mut held) = (Vec::new(), None::<SemaphorePermit>);
        let body = request.take_body();
        if body.is_empty() {
            return Ok((bytes, held));
        }
        let mut chunks = std::pin::pin!(body.into_bytes_stream());
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.map_err(|error| Error::new(400, "malformed_body", format!("the body broke off: {error}")))?;
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            let more = self.0.try_acquire_many(chunk.len() as u32).map_err(|_| Error::overloaded())?;
            match &mut held {
                Some(held) => held.merge(more),
                None => held = Some(more),
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, held))
    }
}

/// Where one route's bodies wait to be parsed, in order.
pub struct Queue {
    held: Semaphore,
    parsed: Semaphore,
}

impl Default for Queue {
    fn default() -> Self {
        Self { held: Semaphore::new(MAX_ROUTE_BYTES), parsed: Semaphore::new(MAX_PARSED_BYTES) }
    }
}

impl Queue {
    /// Refuses at once if the route holds too much. The permits are kept until the request is answered.
    pub async fn admit(&self, bytes: usize) -> Result<Option<[SemaphorePermit<'_>; 2]>> {
        if bytes == 0 {
            return Ok(None);
        }
        let held = self.held.try_acquire_many(bytes as u32).map_err(|_| Error::overloaded())?;
        // Two of any size may overlap, so that one is parsed while the other is in the stores.
        let parsed = self.parsed.acquire_many(bytes.min(MAX_PARSED_BYTES / 2) as u32).await.map_err(Error::internal)?;
        Ok(Some([held, parsed]))
    }
}

//! Bounds the large answers that a process holds for callers who have not read them yet.

use std::{io, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper::body::Body;
use poem::Response;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    error::{Error, Result},
    store::Caller,
};

/// An answer up to this size is bounded by its connection alone, so that large ones can't shut it out.
const SMALL_BYTES: u64 = 16 << 10;
const KEYED_BYTES: usize = 64 << 20;
const KEYLESS_BYTES: usize = 32 << 20;

pub struct Unsent {
    keyed: Arc<Semaphore>,
    keyless: Arc<Semaphore>,
}

/// An answer's bytes, which keep their room until the last has been written.
struct Counted {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Unsent {
    pub fn new() -> Self {
        Self { keyed: Semaphore::new(KEYED_BYTES).into(), keyless: Semaphore::new(KEYLESS_BYTES).into() }
    }

    /// Takes room for an answer, or fails with `overloaded`. One that is streamed is made only as fast as it is read.
    pub async fn count(&self, response: &mut Response) -> Result<()> {
        let body: BoxBody<Bytes, io::Error> = response.take_body().into();
        let Some(length) = body.size_hint().exact().filter(|&length| length > SMALL_BYTES) else {
            response.set_body(body);
            return Ok(());
        };
        let share = if Caller::current().is_keyless() { &self.keyless } else { &self.keyed };
        let room = share.clone().try_acquire_many_owned(length.min(KEYLESS_BYTES as u64) as u32);
        let (_room, body) = (room.map_err(|_| Error::overloaded())?, body.collect().await.map_err(Error::internal)?);
        response.set_body(Bytes::from_owner(Counted { bytes: body.to_bytes(), _room }));
        Ok(())
    }
}

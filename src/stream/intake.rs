//! What a feature plugs into a stream, and how a batch of entries is put through it.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;

use crate::{
    error::{Error, Result},
    json,
    value::Time,
};

pub const MAX_PAYLOAD_BYTES: usize = 64 * 1024;

pub struct Entry {
    pub id: String,
    /// `None` if the entry's fields are anything but one `payload`.
    pub payload: Option<Vec<u8>>,
    /// In that case, its fields as they were, for the dead letter.
    pub other_fields: Vec<u8>,
}

impl Entry {
    pub fn content(&self) -> &[u8] {
        self.payload.as_ref().unwrap_or(&self.other_fields)
    }

    /// An entry's id starts with the time at which Redis took it.
    fn time(&self) -> Time {
        Time::from_ms(self.id.split('-').next().and_then(|ms| ms.parse().ok()).unwrap_or(i64::MAX))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<(T, Time)> {
        match &self.payload {
            None => Err(Error::new(400, "malformed_entry", "an entry must have one field, named payload")),
            Some(payload) if payload.len() > MAX_PAYLOAD_BYTES => {
                Err(Error::new(413, "payload_too_large", "a payload is at most 64 KiB"))
            }
            Some(payload) => Ok((json::object(payload)?, self.time())),
        }
    }
}

type Outcomes = Result<Vec<Result<()>>>;
type Apply = dyn Fn(&[Entry]) -> BoxFuture<'static, Outcomes> + Send + Sync;

#[derive(Clone)]
pub struct Intake {
    pub name: &'static str,
    apply: Arc<Apply>,
}

impl Intake {
    /// `commit` gets each item with its entry's time, and answers each in order. An item that is refused, with a
    /// status below 500, becomes a dead letter. After any other error it is tried again.
    pub fn new<T, O, F>(name: &'static str, commit: impl Fn(Vec<(T, Time)>) -> F + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + Send + 'static,
        O: Send + 'static,
        F: Future<Output = Result<Vec<Result<O>>>> + Send + 'static,
    {
        let apply = move |entries: &[Entry]| {
            let (items, refusals) = json::sift(entries.iter().map(Entry::parse));
            let committed = commit(items);
            async move { Ok(refusals.merge(committed.await?).into_iter().map(|item| item.map(drop)).collect()) }.boxed()
        };
        Self { name, apply: Arc::new(apply) }
    }

    /// Each entry's outcome. A batch that is refused as a whole is halved until the entry at fault is alone. One that
    /// fails with a 500 is halved up to `searches` times, so that the entries which can succeed do.
    pub(super) async fn apply(&self, entries: &[Entry], mut searches: usize) -> Vec<Result<()>> {
        let (mut outcomes, mut parts) = (Vec::with_capacity(entries.len()), vec![entries]);
        while let Some(part) = parts.pop() {
            match (self.apply)(part).await {
                Ok(answers) => outcomes.extend(answers),
                Err(error) if error.is_transient() => {
                    outcomes.resize(entries.len(), Err(error));
                    break;
                }
                Err(error) if part.len() > 1 && (!error.is_weirs_fault() || searches > 0) => {
                    searches -= usize::from(error.is_weirs_fault());
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                Err(error) => outcomes.extend(part.iter().map(|_| Err(error.clone()))),
            }
        }
        outcomes
    }
}

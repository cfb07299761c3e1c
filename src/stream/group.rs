//! One consumer's commands on a stream's consumer group.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use redis::Value;

use super::intake::Entry;
use crate::{
    error::Result,
    store::{Redis, Script},
    value::random_hex,
};

const GROUP: &str = "weir";
const MAX_ENTRIES: usize = 4000;
const READ_BYTES: usize = 2 << 20;
const FIRST_ENTRIES: usize = 16;
const BLOCK_FOR: Duration = Duration::from_millis(500);
const RECLAIM_AFTER_MS: u64 = 15_000;

static JOIN: Script = Script::new("stream/join");
static FINISH: Script = Script::new("stream/finish");
static SURVEY: Script = Script::new("stream/survey");

/// Entries as Redis lists them. One that was deleted while pending has no fields.
type Listed = Vec<(String, Option<Vec<Vec<u8>>>)>;

pub struct Survey {
    pub length: i64,
    pub pending: i64,
    pub newly_lost: u64,
}

pub struct Group {
    redis: Redis,
    /// The stream, and its counts, whose hash tag puts them in the stream's slot.
    keys: [String; 2],
    consumer: String,
    /// Redis can only bound a read by its count, so this follows the size of the entries read last.
    read_entries: AtomicUsize,
}

impl Group {
    pub fn new(redis: &Redis, name: &str) -> Self {
        let stream = redis.key(&format!("stream:{name}"));
        let counts = redis.lane_key(&stream, "counts");
        Self {
            redis: redis.dedicated(BLOCK_FOR),
            keys: [stream, counts],
            consumer: random_hex::<8>(),
            read_entries: FIRST_ENTRIES.into(),
        }
    }

    pub async fn join(&self) -> Result<()> {
        self.redis.run(&JOIN, &self.keys, &[GROUP.as_bytes()]).await
    }

    /// Entries that nobody has read yet. Waits a little if there are none.
    pub async fn read_new(&self) -> Result<Vec<Entry>> {
        self.read(">", Some(BLOCK_FOR)).await
    }

    /// The same without waiting.
    pub async fn read_ahead(&self) -> Result<Vec<Entry>> {
        self.read(">", None).await
    }

    /// Entries that this consumer has read and not finished.
    pub async fn read_unfinished(&self) -> Result<Vec<Entry>> {
        self.read("0", None).await
    }

    async fn read(&self, from: &str, wait: Option<Duration>) -> Result<Vec<Entry>> {
        let (mut read, count) = (redis::cmd("XREADGROUP"), self.begin_read());
        read.arg(("GROUP", GROUP, &self.consumer, "COUNT", count));
        read.arg(wait.map(|wait| ("BLOCK", wait.as_millis() as u64)));
        let streams: Option<Vec<(String, Listed)>> =
            self.redis.command(read.arg(("STREAMS", &self.keys[0], from))).await?;
        Ok(self.end_read(count, streams.into_iter().flatten().flat_map(|(_, listed)| entries(listed)).collect()))
    }

    /// Takes over entries that another consumer has sat on for too long.
    pub async fn reclaim(&self) -> Result<Vec<Entry>> {
        let (mut claim, count) = (redis::cmd("XAUTOCLAIM"), self.begin_read());
        claim.arg((&self.keys[0], GROUP, &self.consumer, RECLAIM_AFTER_MS, "0", "COUNT", count));
        let (_next, listed, _deleted): (Value, Listed, Value) = self.redis.command(&claim).await?;
        Ok(self.end_read(count, entries(listed).collect()))
    }

    /// If this read fails, perhaps for its size, the next takes one entry.
    fn begin_read(&self) -> usize {
        self.read_entries.swap(1, Relaxed)
    }

    fn end_read(&self, count: usize, entries: Vec<Entry>) -> Vec<Entry> {
        let bytes: usize = entries.iter().map(|entry| entry.content().len()).sum();
        let fitting =
            (READ_BYTES * entries.len()).checked_div(bytes).map_or(count, |fitting| fitting.min(entries.len() * 8));
        self.read_entries.store(fitting.clamp(1, MAX_ENTRIES), Relaxed);
        entries
    }

    pub async fn finish(&self, entries: &[Entry]) -> Result<()> {
        let args: Vec<_> =
            [GROUP].into_iter().chain(entries.iter().map(|entry| &*entry.id)).map(str::as_bytes).collect();
        self.redis.run(&FINISH, &self.keys, &args).await
    }

    pub async fn survey(&self) -> Result<Survey> {
        let (length, pending, newly_lost) = self.redis.run(&SURVEY, &self.keys, &[GROUP.as_bytes()]).await?;
        Ok(Survey { length, pending, newly_lost })
    }
}

fn entries(listed: Listed) -> impl Iterator<Item = Entry> {
    listed.into_iter().filter_map(|(id, fields)| {
        Some(match <[Vec<u8>; 2]>::try_from(fields?) {
            Ok([name, payload]) if name == b"payload" => Entry { id, payload: Some(payload), other_fields: Vec::new() },
            Ok(fields) => Entry { id, payload: None, other_fields: fields.join(&b' ') },
            Err(fields) => Entry { id, payload: None, other_fields: fields.join(&b' ') },
        })
    })
}

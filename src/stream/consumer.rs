//! The loop that feeds one stream to one feature.

use std::{
    mem,
    sync::LazyLock,
    time::{Duration, Instant},
};

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use tokio::time::sleep;

use super::{
    backoff::Backoff,
    breaker::{Breaker, State},
    group::Group,
    intake::{Entry, Intake, MAX_PAYLOAD_BYTES},
};
use crate::{
    error::{Error, Result, code},
    store::{Postgres, Redis},
    telemetry::{self, register},
};

/// Entries that fail with a 500 hold back those behind them for this long. Then they are singled out, in so many
/// halvings at a time, and set aside to be tried again, so that the stream can go on.
const KEEP_ORDER_FOR: Duration = Duration::from_secs(10);
const MAX_SEARCHES: usize = 32;
const MAX_SET_ASIDE: usize = 100;
/// A batch of so many suggests a backlog, so the next one is read while it is committed.
const BACKLOG_ENTRIES: usize = 500;

type ByStream<M> = Family<[(&'static str, &'static str); 1], M>;

struct Metrics {
    applied: ByStream<Counter>,
    trimmed: ByStream<Counter>,
    failed_acks: ByStream<Counter>,
    length: ByStream<Gauge>,
    pending: ByStream<Gauge>,
    breaker_open: ByStream<Gauge>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    applied: register("stream_entries", "Stream entries committed or dead-lettered", Family::default()),
    trimmed: register("stream_trimmed", "Stream entries trimmed before they were read", Family::default()),
    failed_acks: register("stream_failed_acks", "Batches whose XACK and XDEL failed", Family::default()),
    length: register("stream_length", "Entries in the stream", Family::default()),
    pending: register("stream_pending", "Entries read and not yet acknowledged", Family::default()),
    breaker_open: register("stream_breaker_open", "1 while failures of Postgres stop reading", Family::default()),
});

pub struct Consumer {
    postgres: Postgres,
    group: Group,
    intake: Intake,
    breaker: Breaker,
    /// Read and not yet finished. Keeping them means that trimming can't take an entry that was read.
    held: Vec<Entry>,
    held_since: Instant,
    /// How many of them are tried at once. A timeout halves it, so that those before a slow entry get done with.
    step_entries: usize,
    /// The next entries to be held, which were read ahead.
    ahead: Vec<Entry>,
    /// Committed, and to be acknowledged before the next read or beside the next commit.
    done: Vec<Entry>,
    /// Failing, and kept out of the way of new entries.
    set_aside: Vec<Entry>,
    set_aside_retries: Backoff,
    replays: Backoff,
    /// After a failure the group may be gone, and a reply with entries in it may have been lost.
    recovering: bool,
    tended_at: Option<Instant>,
    /// Entries found trimmed, of which Postgres has not been told yet.
    lost: u64,
}

impl Consumer {
    pub fn new(postgres: &Postgres, redis: &Redis, intake: Intake) -> Self {
        let (postgres, group, breaker) = (postgres.clone(), Group::new(redis, intake.name), Breaker::default());
        let consumer = Self {
            postgres,
            group,
            intake,
            breaker,
            held: Vec::new(),
            held_since: Instant::now(),
            ahead: Vec::new(),
            done: Vec::new(),
            set_aside: Vec::new(),
            set_aside_retries: Backoff::new(),
            replays: Backoff::new(),
            step_entries: usize::MAX,
            recovering: true,
            tended_at: None,
            lost: 0,
        };
        // An alert on an increase needs the counter to exist beforehand.
        METRICS.trimmed.get_or_create_owned(&consumer.label());
        METRICS.failed_acks.get_or_create_owned(&consumer.label());
        consumer
    }

    fn label(&self) -> [(&'static str, &'static str); 1] {
        [("stream", self.intake.name)]
    }

    pub async fn run(mut self) {
        let breaker_open = METRICS.breaker_open.get_or_create_owned(&self.label());
        loop {
            let state = self.breaker.state(Instant::now());
            if breaker_open.set((state != State::Closed).into()) == 0 && state != State::Closed {
                tracing::warn!(stream = self.intake.name, "stopped reading until Postgres answers");
            }
            if let State::Open(until) = state {
                tokio::time::sleep_until(until.into()).await;
            }
            if let Err(error) = self.step().await {
                // A flush takes the group with it, which is no news.
                if self.recovering || !error.is(code::REDIS_REJECTED) {
                    telemetry::report("reading a stream", &error);
                    sleep(Duration::from_millis(250)).await;
                }
                self.recovering = true;
            }
        }
    }

    async fn step(&mut self) -> Result<()> {
        if self.recovering {
            self.group.join().await?;
        }
        if !self.set_aside.is_empty() && self.set_aside_retries.is_due() {
            self.finish_done().await?;
            let entries = mem::take(&mut self.set_aside);
            let (waiting, outcome) = self.settle(entries, MAX_SEARCHES).await;
            self.set_aside_retries.record(waiting.is_empty());
            self.set_aside = waiting;
            outcome.unwrap_or_else(|error| telemetry::report("reading a stream", &error));
        }
        if self.held.is_empty() {
            self.held = if self.ahead.is_empty() { self.read().await? } else { mem::take(&mut self.ahead) };
            // Redis hands those out again, as it does any entry that is pending for long.
            self.held.retain(|entry| self.set_aside.iter().all(|aside| aside.id != entry.id));
            self.recovering &= !self.held.is_empty();
            self.held_since = Instant::now();
        }
        if self.held.is_empty() {
            return Ok(());
        }

        let entries: Vec<_> = self.held.drain(..self.step_entries.min(self.held.len())).collect();
        let (tried, is_stuck) = (entries.len(), self.held_since.elapsed() > KEEP_ORDER_FOR);
        let (waiting, outcome) = self.settle(entries, if is_stuck { MAX_SEARCHES } else { 0 }).await;
        self.step_entries = match &outcome {
            Err(error) if error.is(code::TIMEOUT) => (tried / 2).max(1),
            Err(_) => self.step_entries,
            Ok(()) => self.step_entries.saturating_mul(2),
        };
        let failed_alone = is_stuck && outcome.as_ref().is_err_and(|error| !error.is_transient());
        if failed_alone && self.set_aside.len() + waiting.len() <= MAX_SET_ASIDE {
            self.set_aside.extend(waiting);
        } else {
            self.held.splice(..0, waiting);
        }
        outcome
    }

    /// Commits entries. Returns those that must be tried again, and what went wrong.
    async fn settle(&mut self, entries: Vec<Entry>, searches: usize) -> (Vec<Entry>, Result<()>) {
        let done_before = mem::take(&mut self.done);
        let reads_ahead =
            entries.len() >= BACKLOG_ENTRIES && self.ahead.is_empty() && !self.recovering && self.is_tended();
        let meanwhile = async {
            self.finish(&done_before).await?;
            if reads_ahead { self.group.read_ahead().await } else { Ok(Vec::new()) }
        };
        let (outcomes, ahead) = tokio::join!(self.commit(&entries, searches), meanwhile);
        let must_wait = |outcome: &Result<()>| outcome.as_ref().is_err_and(Error::is_weirs_fault);
        let committed = outcomes.iter().rfind(|outcome| must_wait(outcome)).cloned().unwrap_or(Ok(()));
        self.count(&committed);

        let mut waiting = Vec::new();
        for (entry, outcome) in entries.into_iter().zip(&outcomes) {
            if must_wait(outcome) { &mut waiting } else { &mut self.done }.push(entry);
        }
        (waiting, committed.and(ahead.map(|ahead| self.ahead.extend(ahead))))
    }

    /// Has Redis forget entries. If that fails they are read again, and found to be repeats.
    async fn finish(&self, done: &[Entry]) -> Result<()> {
        if done.is_empty() {
            return Ok(());
        }
        let finished = self.group.finish(done).await;
        let counter = if finished.is_ok() { &METRICS.applied } else { &METRICS.failed_acks };
        counter.get_or_create(&self.label()).inc_by(if finished.is_ok() { done.len() as u64 } else { 1 });
        finished
    }

    async fn finish_done(&mut self) -> Result<()> {
        let done = mem::take(&mut self.done);
        self.finish(&done).await
    }

    fn is_tended(&self) -> bool {
        self.tended_at.is_some_and(|at| at.elapsed() < Duration::from_secs(1))
    }

    async fn read(&mut self) -> Result<Vec<Entry>> {
        self.finish_done().await?;
        if self.recovering {
            return self.group.read_unfinished().await;
        }
        if self.is_tended() {
            return self.group.read_new().await;
        }
        self.survey().await?;
        if self.replays.is_due() {
            let replayed = self.record_loss().await.and(self.replay().await);
            self.count(&replayed);
            // New entries don't wait for old ones. An outage is left to the breaker.
            self.replays.record(replayed.as_ref().err().is_none_or(Error::is_transient));
            replayed.unwrap_or_else(|error| telemetry::report("replaying dead letters", &error));
        }
        let reclaimed = self.group.reclaim().await?;
        self.tended_at = reclaimed.is_empty().then(Instant::now);
        Ok(reclaimed)
    }

    /// Tells the breaker how Postgres did. Other failures say nothing of it.
    fn count<T>(&mut self, result: &Result<T>) {
        match result {
            Ok(_) => self.breaker.record(true, Instant::now()),
            Err(error) if error.is(code::POSTGRES_UNAVAILABLE) || error.is(code::TIMEOUT) => {
                self.breaker.record(false, Instant::now());
            }
            Err(_) => {}
        }
    }

    /// Applies entries, and stores those that are refused as dead letters. Returns each one's outcome.
    async fn commit(&self, entries: &[Entry], searches: usize) -> Vec<Result<()>> {
        let mut outcomes = self.intake.apply(entries, searches).await;
        if let Err(error) = self.bury(entries, &outcomes).await {
            let unburied = if error.is_weirs_fault() { error } else { Error::internal(error) };
            outcomes.iter_mut().filter(|outcome| outcome.is_err()).for_each(|outcome| *outcome = Err(unburied.clone()));
        }
        outcomes
    }

    async fn bury(&self, entries: &[Entry], outcomes: &[Result<()>]) -> Result<()> {
        let failed = entries.iter().zip(outcomes).filter_map(|(entry, item)| Some((entry, item.as_ref().err()?)));
        let dead: Vec<_> = failed.filter(|(_, error)| !error.is_weirs_fault()).collect();
        for dead in dead.chunks(100) {
            let (ids, payloads, codes, reasons): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = (dead.iter())
                .map(|(entry, error)| {
                    let kept = entry.content().len().min(MAX_PAYLOAD_BYTES + 1);
                    (&entry.id, &entry.content()[..kept], error.code(), error.to_string())
                })
                .collect();
            let bury = "SELECT weir.bury($1, $2, $3, $4, $5)";
            self.postgres.execute(bury, &[&self.intake.name, &ids, &payloads, &codes, &reasons]).await?;
        }
        Ok(())
    }

    /// A loss is a dead letter without a payload, so that it stays in view until an operator has dealt with it.
    async fn record_loss(&mut self) -> Result<()> {
        if self.lost > 0 {
            self.postgres.execute("SELECT weir.bury_loss($1, $2)", &[&self.intake.name, &(self.lost as i64)]).await?;
            self.lost = 0;
        }
        Ok(())
    }

    /// Tries again the dead letters that an operator has asked for.
    async fn replay(&self) -> Result<()> {
        let asked = "SELECT id, entry, payload, code = 'malformed_entry' AS fieldless FROM weir.dead_entries
                     WHERE stream = $1 AND replay_asked_at IS NOT NULL ORDER BY id LIMIT 200";
        let rows = self.postgres.query(asked, &[&self.intake.name]).await?;
        if rows.is_empty() {
            return Ok(());
        }
        let entry = |row: &tokio_postgres::Row| match row.get("fieldless") {
            true => Entry { id: row.get("entry"), payload: None, other_fields: row.get("payload") },
            false => Entry { id: row.get("entry"), payload: row.get("payload"), other_fields: Vec::new() },
        };
        let outcomes = self.commit(&rows.iter().map(entry).collect::<Vec<_>>(), MAX_SEARCHES).await;
        let applied = rows.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok());
        let ids: Vec<i64> = applied.map(|(row, _)| row.get("id")).collect();
        self.postgres.execute("SELECT weir.discard_dead_letters($1)", &[&ids]).await?;
        outcomes.into_iter().filter_map(Result::err).find(Error::is_weirs_fault).map_or(Ok(()), Err)
    }

    async fn survey(&mut self) -> Result<()> {
        let survey = self.group.survey().await?;
        METRICS.length.get_or_create(&self.label()).set(survey.length);
        METRICS.pending.get_or_create(&self.label()).set(survey.pending);
        if survey.newly_lost > 0 {
            self.lost += survey.newly_lost;
            METRICS.trimmed.get_or_create(&self.label()).inc_by(survey.newly_lost);
            tracing::error!(stream = self.intake.name, entries = survey.newly_lost, "entries were trimmed unread");
        }
        Ok(())
    }
}

//! Applies outbox rows, a lane's worth at a time, each batch in a turn. It wakes on NOTIFY and polls each second.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_postgres::Row;

use crate::{
    error::{Error, Result, code},
    lane::Turn,
    store::{Script, Stores, Wakeups},
    telemetry,
};

const MAX_ROWS: i32 = 1000;
/// Each holds its lane's rows in memory.
const MAX_LANES_AT_ONCE: usize = 3;

/// How one feature's rows reach Redis.
#[derive(Clone)]
pub struct Feed {
    /// What its lanes' names start with, such as `metering:`.
    pub lanes: &'static str,
    /// Given a lane and a limit, returns rows, of which the first has `ids` from `weir.due_outbox`. It may add outbox rows of its
    /// own, such as the next step of a rebuild.
    pub claim: &'static str,
    /// Turns those rows into a call of the script.
    pub changes: fn(&[Row]) -> Result<Changes>,
    pub script: &'static Script,
    /// How long the script may keep its lane locked, if that is less than a turn may.
    pub patience: Duration,
}

pub struct Changes {
    /// The script's keys, as names within the lane.
    pub entries: Vec<String>,
    pub args: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub struct Relay {
    pub stores: Stores,
    pub feeds: Vec<Feed>,
}

impl Relay {
    pub async fn run(self, wakeups: Arc<Wakeups>) {
        let mut poll = interval(Duration::from_secs(1));
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Lanes with work, in the order they came. A lane that is being worked on is true if it was woken meanwhile.
        let mut waiting = std::collections::VecDeque::<String>::new();
        let mut known = HashMap::<String, bool>::default();
        let (mut working, mut looking) = (FuturesUnordered::new(), FuturesUnordered::new());
        // After a failure, wake-ups are left to the next poll, so that an outage isn't retried once per change.
        let mut resting = false;
        loop {
            let woken: Vec<String> = tokio::select! {
                _ = poll.tick(), if looking.is_empty() => {
                    looking.push(self.lanes_with_work());
                    continue;
                }
                woken = wakeups.wait(), if !resting => {
                    if woken.everything {
                        poll.reset_immediately();
                    }
                    woken.subjects.into_iter().collect()
                }
                Some(found) = looking.next() => {
                    resting = found.is_err();
                    found.inspect_err(|error| telemetry::report("relaying", error)).unwrap_or_default()
                }
                Some((lane, more)) = working.next() => {
                    let more: Result<bool> = more;
                    let woken_meanwhile = known.remove(&lane) == Some(true);
                    match more {
                        Ok(more) => Vec::from_iter((more || woken_meanwhile).then_some(lane)),
                        Err(error) => {
                            telemetry::report("relaying", &error);
                            resting = !error.is(code::LOCKED);
                            Vec::new()
                        }
                    }
                }
            };
            for lane in woken {
                if known.insert(lane.clone(), true).is_none() {
                    waiting.push_back(lane);
                }
            }
            while let Some(lane) = waiting.pop_front_if(|_| working.len() < MAX_LANES_AT_ONCE) {
                known.insert(lane.clone(), false);
                working.push(async {
                    let more = self.relay(&lane).await;
                    (lane, more)
                });
            }
        }
    }

    /// Lanes that have due rows. It fails while Redis doesn't answer, so that no lane is locked in vain.
    async fn lanes_with_work(&self) -> Result<Vec<String>> {
        let rows = self.stores.postgres.query("SELECT lane FROM weir.lanes_to_relay()", &[]).await?;
        self.stores.redis.ping().await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// Applies one batch of a lane's rows, and returns whether there may be more.
    async fn relay(&self, lane: &str) -> Result<bool> {
        // Another version of weir may have lanes that this one doesn't know.
        let Some(feed) = self.feeds.iter().find(|feed| lane.starts_with(feed.lanes)) else { return Ok(false) };
        let mut limit = MAX_ROWS;
        loop {
            match self.apply(feed, lane, limit).await? {
                Applied::Rows { more } => return Ok(more),
                // Halve the batch until the row at fault is alone.
                Applied::Rejected { ids, .. } if ids.len() > 1 => limit = ids.len() as i32 / 2,
                Applied::Rejected { ids, error } => {
                    self.blame(feed, lane, ids[0], &error).await?;
                    return Ok(true);
                }
            }
        }
    }

    async fn apply(&self, feed: &Feed, lane: &str, limit: i32) -> Result<Applied> {
        let (mut turn, [claimed]) = match Turn::begin(&self.stores, lane, [(feed.claim, &[&lane, &limit])]).await {
            Err(error) if error.is("unknown_lane") => return Ok(Applied::Rows { more: false }),
            begun => begun?,
        };
        let ids: Vec<i64> = claimed.first().ok_or_else(|| Error::internal("a feed claimed nothing"))?.try_get("ids")?;
        if ids.is_empty() {
            timeout(feed.patience, turn.check()).await.map_err(Error::redis_unavailable)??;
        } else {
            match feed.apply(&mut turn, &claimed).await {
                Err(error) if error.is(code::REDIS_REJECTED) || error.is(code::INTERNAL) => {
                    return Ok(Applied::Rejected { ids, error });
                }
                applied => applied?,
            };
            telemetry::report_recovery(code::REDIS_FULL, "Redis has room again");
        }
        let was_reset = turn.head.was_reset;
        let finished = turn.commit(&[("SELECT weir.finish_outbox($1, $2)", &[&lane, &ids])]).await?;
        Ok(Applied::Rows { more: was_reset || finished.iter().flatten().any(|row| row.get(0)) })
    }

    /// Counts an attempt against a row, unless Redis rejects the script even with no rows.
    async fn blame(&self, feed: &Feed, lane: &str, id: i64, error: &Error) -> Result<()> {
        let (mut turn, [nothing]) = Turn::begin(&self.stores, lane, [(feed.claim, &[&lane, &0])]).await?;
        feed.apply(&mut turn, &nothing).await?;
        turn.commit(&[("SELECT weir.fail_outbox($1, $2)", &[&id, &error.to_string()])]).await?;
        telemetry::report("relaying a row", error);
        Ok(())
    }
}

impl Feed {
    async fn apply(&self, turn: &mut Turn, claimed: &[Row]) -> Result<()> {
        let Changes { entries, args } = (self.changes)(claimed)?;
        let keys: Vec<_> = entries.iter().map(|name| turn.key(name)).collect();
        let args = Vec::from_iter(args.iter().map(Vec::as_slice));
        let applied = timeout(self.patience, turn.run::<redis::Value>(self.script, &keys, &args)).await;
        applied.map_err(Error::redis_unavailable)?.map(drop)
    }
}

enum Applied {
    Rows { more: bool },
    Rejected { ids: Vec<i64>, error: Error },
}

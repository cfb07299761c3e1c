//! Polls, claims and leaving. A batch of polls is one Postgres read and, beside it, one script for the heartbeats.
//!
//! The read begins after every request in the batch arrived, so no answer is older than one given before it, by any
//! process. That is why a position never grows.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use postgres_types::Json;
use serde::Deserialize;
use tokio::time::{Instant, timeout};

use super::{
    Rooms,
    heartbeats::{self, Heartbeats},
    queue::Queue,
    status::{Outlook, Reason, Stage, Standing},
    ticket::{RoomId, Ticket, unknown_ticket},
};
use crate::{
    error::{Error, Result},
    lane::Batcher,
    store::{Caller, Postgres},
    value::Time,
};

const MAX_BATCH_CHANGES: usize = 1000;
const KEEP_UNUSED_QUEUE: Duration = Duration::from_secs(120);
/// Ahead of the request's deadline, which would drop a poll without noting that it was turned away.
pub const VISIT_DEADLINE: Duration = Duration::from_secs(4);

pub struct Polls {
    reads: Batcher<RoomId, Read, Option<Standing>>,
    changes: Batcher<RoomId, Change, ()>,
    queues: Queues,
}

/// Each with when it was last used. A batch takes its room's out while it runs.
type Queues = Arc<Mutex<HashMap<RoomId, (Queue, Instant)>>>;

#[derive(Clone, Copy)]
struct Read {
    ticket: Ticket,
    heartbeat: bool,
    /// Reads the ticket's own row even if the bitmap could answer, which checks its salt.
    stored: bool,
}

enum Change {
    Claim(i64),
    Leave(i64),
}

#[derive(Deserialize)]
struct Stored {
    serial: i64,
    salt: i32,
    number: Option<i64>,
    member: String,
    reason: Option<Reason>,
    claimed: bool,
    expires_ms: Option<i64>,
}

impl Polls {
    pub fn new(postgres: &Postgres, heartbeats: &Heartbeats) -> Self {
        let queues = Queues::default();
        let reader = Reader { postgres: postgres.clone(), heartbeats: heartbeats.clone(), queues: queues.clone() };
        let postgres = postgres.clone();
        Self {
            reads: Batcher::new(heartbeats::MAX_AT_ONCE, move |room, reads| reader.clone().answer(room, reads)),
            changes: Batcher::new(MAX_BATCH_CHANGES, move |room, changes| change(postgres.clone(), room, changes)),
            queues,
        }
    }

    pub fn forget_unused(&self) {
        self.queues.lock().retain(|_, (_, used_at)| used_at.elapsed() < KEEP_UNUSED_QUEUE);
    }

    async fn read(&self, read: Read) -> Result<Standing> {
        self.reads.submit_one(&read.ticket.room, read).await?.ok_or_else(unknown_ticket)
    }
}

impl Rooms {
    /// Records a heartbeat, and claims an admission.
    pub async fn poll(&self, ticket: Ticket) -> Result<Standing> {
        self.visit(Read { ticket, heartbeat: true, stored: false }).await
    }

    /// Claims an admission, but does nothing for a waiter.
    pub async fn present(&self, ticket: Ticket) -> Result<Standing> {
        self.visit(Read { ticket, heartbeat: false, stored: false }).await
    }

    async fn visit(&self, read: Read) -> Result<Standing> {
        let (polls, Ticket { room, serial, .. }) = (&self.0.polls, read.ticket);
        let visit = async {
            let standing = polls.read(read).await?;
            let Stage::Admitted { claimed: false, .. } = standing.stage else { return Ok(standing) };
            polls.changes.submit_one(&room, Change::Claim(serial)).await?;
            polls.read(read).await
        };
        timeout(VISIT_DEADLINE, visit).await.map_err(Error::from).flatten().inspect_err(|error| {
            if error.is_weirs_fault() {
                self.0.heartbeats.turned_away(room);
            }
        })
    }

    /// A ticket that has ended keeps its reason.
    pub async fn leave(&self, ticket: Ticket) -> Result<Standing> {
        let (polls, read) = (&self.0.polls, Read { ticket, heartbeat: false, stored: true });
        let standing = polls.read(read).await?;
        if let Stage::Ended { .. } = standing.stage {
            return Ok(standing);
        }
        polls.changes.submit_one(&ticket.room, Change::Leave(ticket.serial)).await?;
        polls.read(read).await
    }
}

async fn change(postgres: Postgres, room: RoomId, changes: Vec<Change>) -> Result<Vec<()>> {
    let (mut claims, mut leaves) = (Vec::new(), Vec::new());
    for change in &changes {
        match change {
            Change::Claim(serial) => claims.push(*serial),
            Change::Leave(serial) => leaves.push(*serial),
        }
    }
    postgres
        .for_caller(Caller::keyless(room))
        .execute("SELECT weir.claim_or_leave($1, $2, $3)", &[&room, &claims, &leaves])
        .await?;
    Ok(vec![(); changes.len()])
}

#[derive(Clone)]
struct Reader {
    postgres: Postgres,
    heartbeats: Heartbeats,
    queues: Queues,
}

impl Reader {
    async fn answer(self, room: RoomId, reads: Vec<Read>) -> Result<Vec<Option<Standing>>> {
        let serials: Vec<_> = reads.iter().filter(|read| read.heartbeat).map(|read| read.ticket.serial).collect();
        let mut queue = self.queues.lock().remove(&room).map(|(queue, _)| queue).unwrap_or_default();
        let (heard, standings) =
            tokio::join!(self.heartbeats.record(room, &serials), self.stand(room, &mut queue, &reads));
        self.queues.lock().insert(room, (queue, Instant::now()));
        heard.and(standings)
    }

    /// A ticket that left the queue since the last batch isn't known to need its row until the bitmap has been
    /// updated, so it takes a second read.
    async fn stand(&self, id: RoomId, queue: &mut Queue, reads: &[Read]) -> Result<Vec<Option<Standing>>> {
        let mut standings = vec![None; reads.len()];
        let needs_row = |read: &Read| read.stored || queue.find(&read.ticket).is_none();
        let mut open: Vec<(usize, bool)> = reads.iter().map(needs_row).enumerate().collect();
        while !open.is_empty() {
            let serials: Vec<_> = open.iter().filter(|(_, row)| *row).map(|(at, _)| reads[*at].ticket.serial).collect();
            let Some((room, rows)) = self.read(id, queue, &serials).await? else { break };
            open.retain_mut(|(at, has_row)| {
                let ticket = &reads[*at].ticket;
                let stage = if *has_row {
                    rows.get(&ticket.serial).filter(|row| row.salt == ticket.salt).map(|row| {
                        if let Some(number) = row.number.filter(|_| ticket.early && row.reason.is_none()) {
                            queue.remember(ticket.serial, number);
                        }
                        row.stage(&room, queue)
                    })
                } else if let Some((number, rank)) = queue.find(ticket).filter(|_| !room.closed) {
                    Some(Stage::Waiting { position: Some(room.position(number, rank)) })
                } else {
                    *has_row = true;
                    return true;
                };
                standings[*at] = stage.map(|stage| Standing { room: room.clone(), stage });
                false
            });
        }
        Ok(standings)
    }

    async fn read(
        &self,
        room: RoomId,
        queue: &mut Queue,
        serials: &[i64],
    ) -> Result<Option<(Arc<Outlook>, HashMap<i64, Stored>)>> {
        let read = "SELECT outlook, epoch, version, blocks, bits, tickets FROM weir.read_room($1, $2, $3, $4)";
        let rows = self
            .postgres
            .for_caller(Caller::keyless(room))
            .query(read, &[&room, &queue.epoch, &queue.version, &serials])
            .await?;
        let Some(row) = rows.first() else { return Ok(None) };

        let (blocks, bits): (Option<Vec<i64>>, Option<Vec<&[u8]>>) = (row.try_get(3)?, row.try_get(4)?);
        queue.update(row.try_get(1)?, row.try_get(2)?, blocks.into_iter().flatten().zip(bits.into_iter().flatten()));
        let stored = row.try_get::<_, Option<Json<Vec<Stored>>>>(5)?.map(|stored| stored.0).unwrap_or_default();
        let outlook = row.try_get::<_, Json<Outlook>>(0)?.0;
        Ok(Some((Arc::new(outlook), stored.into_iter().map(|ticket| (ticket.serial, ticket)).collect())))
    }
}

impl Stored {
    fn stage(&self, room: &Outlook, queue: &Queue) -> Stage {
        match (self.reason, self.expires_ms) {
            (Some(reason), _) => Stage::Ended { member: self.member.clone(), reason },
            (None, Some(ms)) => {
                Stage::Admitted { member: self.member.clone(), expires_at: Time::from_ms(ms), claimed: self.claimed }
            }
            (None, None) => Stage::Waiting {
                position: self.number.and_then(|number| Some(room.position(number, queue.rank(number)?))),
            },
        }
    }
}

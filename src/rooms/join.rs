//! Joins. Those that arrive together share one stored-function call and one commit, and need no Redis.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use postgres_types::Json;

use super::{
    Rooms,
    status::{Outlook, Stage, Standing},
    ticket::Ticket,
};
use crate::{
    error::{Error, Result},
    lane::Batcher,
    store::{Caller, Postgres},
    value::Name,
};

const MAX_BATCH_JOINS: usize = 1000;

/// Each party has batches of its own, so one that floods many rooms delays no other's joins.
pub struct Joins(Batcher<(Caller, Name), Name, Option<Joined>>);

/// A member who already had the ticket gets no standing with it.
type Joined = (Ticket, Option<Standing>);

impl Joins {
    pub fn new(postgres: &Postgres) -> Self {
        let postgres = postgres.clone();
        Self(Batcher::new(MAX_BATCH_JOINS, move |(party, room), members| {
            join_all(postgres.for_caller(party), room, members)
        }))
    }
}

impl Rooms {
    /// Joining again counts as a poll.
    pub async fn join(&self, room: &Name, member: Name) -> Result<(Ticket, Standing)> {
        match self.0.joins.0.submit_one(&(Caller::current().party(), room.clone()), member).await? {
            Some((ticket, Some(standing))) => Ok((ticket, standing)),
            Some((ticket, None)) => Ok((ticket, self.poll(ticket).await?)),
            None => Err(Error::new(429, "room_full", "the room has max_waiting waiters; try later").retry_after(10)),
        }
    }
}

async fn join_all(postgres: Postgres, room: Name, members: Vec<Name>) -> Result<Vec<Option<Joined>>> {
    let mut seen = HashSet::default();
    let distinct: Vec<&Name> = members.iter().filter(|member| seen.insert(*member)).collect();
    let join =
        "SELECT outlook, member, serial, salt, early, returned, fresh, place, expires_at FROM weir.join_room($1, $2)";
    let rows = postgres.query(join, &[&room, &distinct]).await?;
    let (first, rows) = rows.split_first().ok_or_else(|| Error::internal("a join has no outlook"))?;
    let room = Arc::new(first.try_get::<_, Json<Outlook>>(0)?.0);

    let by_member: HashMap<&str, _> = rows.iter().map(|row| (row.get(1), row)).collect();
    let joined = |member: &Name| {
        let row = by_member.get(&**member)?;
        let ticket =
            Ticket { room: room.id, serial: row.get(2), salt: row.get(3), early: row.get(4), returning: row.get(5) };
        let stage = match row.get(8) {
            Some(expires_at) => Stage::Admitted { member: member.to_string(), expires_at, claimed: false },
            None => Stage::Waiting { position: row.get(7) },
        };
        Some((ticket, row.get::<_, bool>(6).then(|| Standing { room: room.clone(), stage })))
    };
    Ok(members.iter().map(joined).collect())
}

//! Time zones, built from Postgres's zone data. The host's may be older or newer, and would then disagree with SQL.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bytes::BufMut;
use jiff::{civil::DateTime, tz::TimeZone};
use parking_lot::Mutex;

use super::Connection;
use crate::{
    error::{Error, Result},
    value::Time,
};

/// Postgres's data may be updated while weir runs.
const KEEP_FOR: Duration = Duration::from_secs(600);

static KNOWN: Mutex<BTreeMap<String, (TimeZone, Instant)>> = Mutex::new(BTreeMap::new());

/// A zone in which `now` is `local_now`, as Postgres has just said. It is read again if the one that was kept disagrees.
pub async fn agreeing(connection: &Connection, name: &str, now: Time, local_now: DateTime) -> Result<TimeZone> {
    let kept = KNOWN.lock().get(name).filter(|(_, read_at)| read_at.elapsed() < KEEP_FOR).map(|(zone, _)| zone.clone());
    if let Some(zone) = kept.filter(|zone| zone.to_datetime(now.timestamp()) == local_now) {
        return Ok(zone);
    }
    let zone = read(connection, name).await?;
    KNOWN.lock().insert(name.to_owned(), (zone.clone(), Instant::now()));
    Ok(zone)
}

/// The name must be one of `pg_timezone_names`.
pub async fn read(connection: &Connection, name: &str) -> Result<TimeZone> {
    let rows = connection.query("SELECT start, seconds FROM weir.zone_offsets($1)", &[&name]).await?;
    let offsets = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<Result<Vec<_>>>()?;
    TimeZone::tzif(name, &tzif(&offsets)).map_err(Error::internal)
}

/// Offsets and their starts as a file of RFC 8536, which is the only form in which jiff takes a zone.
fn tzif(offsets: &[(i64, i32)]) -> Vec<u8> {
    let mut kinds: Vec<i32> = Vec::new();
    let mut kind_of = |seconds: i32| {
        kinds.iter().position(|&kind| kind == seconds).unwrap_or_else(|| {
            kinds.push(seconds);
            kinds.len() - 1
        }) as u8
    };
    let changes: Vec<_> = offsets.iter().map(|&(start, seconds)| (start, kind_of(seconds))).collect();

    let mut file = Vec::new();
    // The first block is for 32-bit readers, and is left without changes.
    for changes in [&[][..], &changes] {
        file.put_slice(b"TZif2");
        // Reserved bytes, and three counts of things that it has none of.
        file.put_bytes(0, 15 + 3 * 4);
        [changes.len(), kinds.len(), 1].into_iter().for_each(|count| file.put_u32(count as u32));
        changes.iter().for_each(|&(start, _)| file.put_i64(start));
        changes.iter().for_each(|&(_, kind)| file.put_u8(kind));
        for &seconds in &kinds {
            file.put_i32(seconds);
            // It is not marked as summer time, and its abbreviation is the empty one that follows.
            file.put_bytes(0, 2);
        }
        file.put_u8(0);
    }
    file.put_slice(b"\n\n");
    file
}

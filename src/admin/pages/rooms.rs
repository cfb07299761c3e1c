//! The waiting rooms, and one room's queue and sweep.

use askama::Template;
use poem::Response;
use serde::Deserialize;

use super::PAGE_ROWS;
use crate::{
    admin::{
        chart::{Chart, Range, Shape},
        reader::{Reader, cut},
        show::{Count, Meter, Seconds, short},
        visit::Visit,
    },
    error::Result,
    value::Time,
};

#[derive(Deserialize)]
struct Room {
    room: String,
    state: String,
    capacity: Count,
    admit_per_second: Option<f64>,
    opens_at: Option<Time>,
    session_seconds: Seconds,
    absent_seconds: Seconds,
    grace_seconds: Seconds,
    max_waiting: Count,
    waiting: Count,
    active: Count,
    in_grace: Count,
    wait_seconds: Option<Seconds>,
    sweep_ran_at: Option<Time>,
    last_swept_at: Option<Time>,
    swept: Count,
    sweep_postponed: Option<String>,
    sweep_resumes_at: Option<Time>,
}

impl Room {
    /// Its badge's class and text.
    fn state(&self) -> (&str, &str) {
        match &*self.state {
            "open" => ("good", "Open"),
            "paused" => ("warn", "Paused"),
            _ => ("", "Closed"),
        }
    }

    fn meter(&self) -> Meter {
        Meter { used: self.active.0, total: self.capacity.0 }
    }
}

pub fn why_postponed(cause: &str) -> String {
    let what = match cause {
        "redis_full" => "Redis was out of memory",
        "redis_unavailable" => "Redis did not answer",
        "redis_rejected" => "Redis rejected a write",
        "redis_reset" => "Redis restarted or lost its data",
        "not_running" => "No process has swept for 5 s",
        "gap" => "No process was listening for a while",
        "polls_refused" => "Some polls were answered with 503",
        "settings_changed" => "A time limit was lowered",
        other => other,
    };
    format!("{what}, so a silent visitor may still be there. Nobody loses a place meanwhile.")
}

#[derive(Deserialize)]
struct Point {
    at: Time,
    waiting: Option<f64>,
    active: Option<f64>,
    in_grace: Option<f64>,
}

/// One room's counts over time, or the sum of all. Where a process reported and a room has no sample, it was empty.
async fn chart(visit: &Visit, reader: &Reader, range: Range, room: Option<&str>) -> Result<Chart> {
    let points = "
        SELECT t.at, r.* FROM weir.sample_times($1) t LEFT JOIN weir.system_samples s ON s.step_seconds = $1 AND s.at = t.at
        LEFT JOIN LATERAL (
            SELECT coalesce(sum(waiting), 0) AS waiting, coalesce(sum(active), 0) AS active, coalesce(sum(in_grace), 0) AS in_grace
            FROM weir.room_samples WHERE step_seconds = $1 AND at = t.at AND (room = $2 OR $2 IS NULL)) r ON NOT s.postgres_down
        ORDER BY t.at";
    let points: Vec<Point> = reader.rows(points, &[&range.step_seconds, &room]).await?;
    let labels = range.labels(visit, points.iter().map(|point| point.at));
    Ok(Chart::new(
        if room.is_some() { "Visitors" } else { "Visitors in all rooms" },
        Shape::Lines,
        &labels,
        short,
        10.0,
    )
    .series("Waiting", "c0", points.iter().map(|point| point.waiting))
    .series("Active", "good", points.iter().map(|point| point.active))
    .series("In grace", "warn", points.iter().map(|point| point.in_grace)))
}

#[derive(Template)]
#[template(path = "admin/rooms.html")]
struct Rooms<'a> {
    v: &'a Visit,
    range: Range,
    rooms: Vec<Room>,
    next: Option<String>,
    chart: Chart,
}

pub async fn list(visit: Visit) -> Result<Response> {
    let (range, reader) = (Range::of(&visit)?, visit.read().await?);
    let rooms = "SELECT * FROM weir.room_status WHERE room > $1 ORDER BY room LIMIT $2";
    let mut rooms: Vec<Room> = reader.rows(rooms, &[&visit.query.text("after"), &(PAGE_ROWS + 1)]).await?;
    let next = cut(&mut rooms, PAGE_ROWS).map(|last| last.room.clone());
    visit.page("Rooms", &Rooms { v: &visit, range, rooms, next, chart: chart(&visit, &reader, range, None).await? })
}

#[derive(Deserialize)]
struct Waiter {
    position: Count,
    member: String,
    joined_at: Time,
    returning: bool,
}

#[derive(Template)]
#[template(path = "admin/room.html")]
struct Page<'a> {
    v: &'a Visit,
    range: Range,
    room: Room,
    queue: Vec<Waiter>,
    chart: Chart,
}

pub async fn show(visit: Visit) -> Result<Response> {
    let (name, range, reader) = (visit.name()?, Range::of(&visit)?, visit.read().await?);
    reader.value::<i32>("weir.room_id($1)", &[&name]).await?;
    let page = Page {
        v: &visit,
        range,
        room: reader.row("SELECT * FROM weir.room_status WHERE room = $1", &[&name]).await?,
        queue: reader.rows("SELECT * FROM weir.room_queue($1, 12)", &[&name]).await?,
        chart: chart(&visit, &reader, range, Some(&name)).await?,
    };
    visit.page(&name, &page)
}

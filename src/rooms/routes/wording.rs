//! What the hosted page says in each situation.

use super::settings::{Room, RoomState};
use crate::{
    error::Error,
    rooms::status::{Outlook, Reason},
    text::grouped,
    value::Time,
};

#[derive(Default)]
pub struct View {
    /// The page's script updates a view in place while this stays the same, and otherwise reloads.
    pub kind: &'static str,
    pub heading: &'static str,
    pub message: &'static str,
    /// Labels and values.
    pub facts: Vec<(&'static str, String)>,
    pub note: &'static str,
    /// The label of the button that joins.
    pub join: Option<&'static str>,
    pub can_leave: bool,
    pub refresh_ms: Option<i64>,
}

pub fn welcome(room: &Room, now: Time) -> View {
    if room.state == RoomState::Closed {
        return closed();
    }
    let (message, facts) = match room.opens_at.filter(|at| *at > now) {
        Some(at) => (
            "Everyone who joins before the opening gets a random place, so there is no need to rush.",
            vec![("Opens in", duration((at.ms() - now.ms()) / 1000))],
        ),
        None => (
            "Visitors are let in a few at a time, in the order they join.",
            Vec::from_iter((room.waiting > 0).then(|| ("Waiting now", grouped(room.waiting)))),
        ),
    };
    View {
        kind: "welcome",
        heading: "There is a queue for this site",
        message,
        facts,
        join: Some("Join the queue"),
        ..View::default()
    }
}

pub fn waiting(room: &Room, outlook: &Outlook, position: Option<i64>, returning: bool) -> View {
    let (message, facts) = match position {
        None => (
            "Places are drawn at random at the opening. Yours will appear here.",
            vec![("Opens in", duration(outlook.seconds_to_opening() as i64))],
        ),
        Some(place) => {
            let wait = outlook.eta_seconds(position).map_or("Not known yet".into(), duration);
            let message = match room.state {
                RoomState::Paused => "The queue is paused for now. Your place is kept.",
                _ if returning => "Welcome back. You will be taken to the site when it is your turn.",
                _ => "You will be taken to the site when it is your turn.",
            };
            (message, vec![("Your place", grouped(place)), ("Expected wait", wait)])
        }
    };
    View {
        kind: "waiting",
        heading: "You are in the queue",
        message,
        facts,
        note: "Keep this page open to keep your place. It updates by itself, and reloading is safe.",
        can_leave: true,
        refresh_ms: Some(outlook.poll_after_ms(position)),
        ..View::default()
    }
}

pub fn admitted() -> View {
    View {
        kind: "admitted",
        heading: "It is your turn",
        message: "You can go back to the site now.",
        ..View::default()
    }
}

pub fn ended(outlook: &Outlook, reason: Reason) -> View {
    let (heading, message) = match reason {
        _ if outlook.closed => return closed(),
        Reason::Left => ("You have left the queue", "You can join again at the end."),
        Reason::Absent => {
            ("Your place has lapsed", "This page was closed or offline for too long. You can join again at the end.")
        }
        Reason::Unclaimed => {
            ("You missed your turn", "This page was closed or offline when it came. You can join again at the end.")
        }
        Reason::Expired => ("Your time is up", "Join the queue again for another visit."),
        Reason::Revoked => ("Your place was withdrawn", "The site ended your ticket. You can join again at the end."),
        Reason::Closed => ("The queue has reopened", "It was closed while you waited. You can join again."),
    };
    View { kind: "ended", heading, message, join: Some("Join again"), ..View::default() }
}

fn closed() -> View {
    View {
        kind: "closed",
        heading: "The queue is closed",
        message: "No more visitors are being let in.",
        ..View::default()
    }
}

pub fn refused(error: &Error) -> View {
    let (heading, message, refresh_ms) = match error.status() {
        429 if error.is("room_full") => ("The queue is full", "Please try again in a few minutes.", Some(30_000)),
        429 => ("Too many requests", "Please wait a moment. This page will try again.", Some(5000)),
        500.. => {
            ("One moment, please", "If you are in the queue, your place is kept. This page will try again.", Some(3000))
        }
        _ => ("There is no queue here", "Please check the address.", None),
    };
    View { kind: "refused", heading, message, refresh_ms, ..View::default() }
}

/// Rounded, since it is an estimate, and so that a screen reader isn't told of a change at every poll.
fn duration(seconds: i64) -> String {
    let rounded = |unit: i64| (seconds + unit / 2) / unit;
    match seconds {
        ..60 => "Under a minute".into(),
        60..90 => "About a minute".into(),
        90..5400 => format!("About {} minutes", rounded(60)),
        5400..172_800 => format!("About {} hours", rounded(3600)),
        _ => format!("About {} days", grouped(rounded(86_400))),
    }
}

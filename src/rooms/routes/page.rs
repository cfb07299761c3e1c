//! The hosted page. A GET shows where the visitor stands and is the heartbeat; only the form's POST joins.

use std::{sync::Arc, time::Duration};

use askama::Template;
use foldhash::{HashMap, HashSet};
use poem::{
    Response, ResponseBuilder,
    http::{StatusCode, header},
};
use postgres_types::Json;
use serde::Deserialize;
use tokio::time::timeout;

use super::{
    AnyQuery, cookie,
    settings::Room,
    wording::{self, View},
};
use crate::{
    error::{Error, Result},
    http::{Access, AddressLimit, Api, Call, Form, refusing},
    lane::Batcher,
    rooms::{
        Rooms,
        poll::VISIT_DEADLINE,
        status::{Reason, Stage, Standing},
        ticket::Ticket,
    },
    store::{Caller, Postgres},
    telemetry,
    text::encoded,
    value::{Name, Time, random_hex},
};

const MAX_BATCH_VISITS: usize = 2000;
/// After a poll's, and ahead of the request's, whose answer is not a page and would never refresh.
const DEADLINE: Duration = VISIT_DEADLINE.saturating_add(Duration::from_millis(200));
/// Members that the page made up start with this.
const VISITOR: &str = "visitor-";

#[derive(Clone)]
struct Host {
    rooms: Rooms,
    /// Visitors who land at once share one read of their rooms, whatever names they ask for. With each room comes
    /// Postgres's time.
    settings: Batcher<(), Name, Option<Arc<(Room, Time)>>>,
    joins: Arc<AddressLimit>,
}

pub fn routes(api: &mut Api, rooms: &Rooms, postgres: &Postgres, joins_per_minute: u32) {
    let postgres = postgres.for_caller(Caller::keyless("the waiting page"));
    let settings = Batcher::new(MAX_BATCH_VISITS, move |(), names| public_rooms(postgres.clone(), names));
    let joins = Arc::new(AddressLimit::new(joins_per_minute, joins_per_minute));
    let host = Host { rooms: rooms.clone(), settings, joins };
    api.route("GET /wait/{room}", Access::Open, &host, show, "Show a public room's waiting page");
    api.route("POST /wait/{room}", Access::Open, &host, submit, "Join or leave from the waiting page's form");
}

async fn public_rooms(postgres: Postgres, names: Vec<Name>) -> Result<Vec<Option<Arc<(Room, Time)>>>> {
    let distinct = Vec::from_iter(names.iter().collect::<HashSet<_>>());
    let rows = postgres.query("SELECT name, room, weir.now() FROM weir.public_rooms($1)", &[&distinct]).await?;
    let mut found = HashMap::<&str, _>::default();
    for row in &rows {
        found.insert(row.try_get(0)?, Arc::new((row.try_get::<_, Json<_>>(1)?.0, row.try_get(2)?)));
    }
    Ok(names.iter().map(|name| found.get(&**name).cloned()).collect())
}

#[derive(Deserialize)]
struct Submitted {
    leave: Option<String>,
}

#[derive(Template)]
#[template(path = "wait/page.html")]
struct Page<'a> {
    view: &'a View,
    nonce: &'a str,
}

async fn show(host: Host, call: Call<(), AnyQuery>) -> Result<Response> {
    always_a_page(host.show(&call)).await
}

async fn submit(host: Host, call: Call<Form<Submitted>, AnyQuery>) -> Result<Response> {
    always_a_page(host.submit(&call)).await
}

async fn always_a_page(answer: impl Future<Output = Result<Response>>) -> Result<Response> {
    timeout(DEADLINE, answer).await.map_err(Error::from).flatten().or_else(|error| refusal(&error))
}

impl Host {
    async fn show(&self, call: &Call<(), AnyQuery>) -> Result<Response> {
        let name = call.path("room")?;
        // The poll is the heartbeat, so it is made even if the room can't be read.
        let (found, held) = tokio::join!(self.public_room(&name), self.held(call, &name));
        let (room, now) = &*found?;
        let view = match held? {
            None => wording::welcome(room, *now),
            Some((ticket, Standing { room: outlook, stage })) => match (stage, &room.target_url) {
                (Stage::Waiting { position }, _) => wording::waiting(room, &outlook, position, ticket.returning),
                (Stage::Admitted { .. }, Some(target)) => return Ok(redirect(target).finish()),
                (Stage::Admitted { .. }, None) => wording::admitted(),
                (Stage::Ended { reason, .. }, _) => wording::ended(&outlook, reason),
            },
        };
        render(&view)
    }

    async fn submit(&self, call: &Call<Form<Submitted>, AnyQuery>) -> Result<Response> {
        let name = call.path("room")?;
        self.public_room(&name).await?;
        let back = redirect(&format!("/wait/{}", encoded(&name)));
        // Another site's form comes without the cookie, and the answer would replace it with the back of the queue.
        if call.header("sec-fetch-site") == Some("cross-site") {
            return Ok(back.finish());
        }
        let held = self.held(call, &name).await?;
        if call.body.0.leave.is_some() {
            if let Some((ticket, _)) = held {
                self.rooms.leave(ticket).await?;
            }
            return Ok(back.finish());
        }
        let member = match held.map(|(_, standing)| standing.stage) {
            Some(Stage::Waiting { .. } | Stage::Admitted { .. }) => return Ok(back.finish()),
            // An ended ticket must not lead to the next one of a member that the site named.
            Some(Stage::Ended { member, reason: Reason::Absent | Reason::Unclaimed })
                if member.starts_with(VISITOR) =>
            {
                member
            }
            _ => format!("{VISITOR}{}", random_hex::<16>()),
        };
        self.joins.check(call.address())?;
        let (ticket, _) = match self.rooms.join(&name, Name::new("member", member)?).await {
            Err(error) if error.is("room_closed") => return Ok(back.finish()),
            joined => joined?,
        };
        let cookie = cookie::set(&call.request, &name, &self.rooms.0.tokens.write(ticket));
        Ok(back.header(header::SET_COOKIE, cookie).finish())
    }

    async fn public_room(&self, name: &Name) -> Result<Arc<(Room, Time)>> {
        let found = self.settings.submit_one(&(), name.clone()).await?;
        found.ok_or_else(|| Error::new(404, "unknown_room", "there is no public room of this name"))
    }

    /// Polls the ticket in the cookie, if it is one of this room's.
    async fn held<B, Q>(&self, call: &Call<B, Q>, room: &str) -> Result<Option<(Ticket, Standing)>> {
        let token = cookie::token(&call.request, room);
        let Some(ticket) = token.and_then(|token| self.rooms.0.tokens.read(token).ok()) else { return Ok(None) };
        self.rooms.0.limit.check(ticket)?;
        match self.rooms.poll(ticket).await {
            Err(error) if error.status() == 404 => Ok(None),
            polled => Ok(Some((ticket, polled?)).filter(|(_, standing)| standing.room.name == room)),
        }
    }
}

fn redirect(location: &str) -> ResponseBuilder {
    let response = Response::builder().status(StatusCode::SEE_OTHER).header(header::LOCATION, location);
    response.header(header::CACHE_CONTROL, "no-store")
}

/// A visitor gets a page, not a problem. One that tries again by itself keeps the visitor's place through an outage.
fn refusal(error: &Error) -> Result<Response> {
    if error.is_weirs_fault() {
        telemetry::report("serving the waiting page", error);
    }
    Ok(refusing(render(&wording::refused(error))?, error))
}

fn render(view: &View) -> Result<Response> {
    let nonce = &random_hex::<16>();
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; frame-ancestors 'none'"
    );
    Ok(Response::builder()
        .content_type("text/html; charset=utf-8")
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::CONTENT_SECURITY_POLICY, policy)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(Page { view, nonce }.render().map_err(Error::internal)?))
}

//! What a visitor does with a ticket: get one, poll it, show it at the gate, and give it up.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use poem::{
    Response,
    http::{HeaderValue, StatusCode, header},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::Value;

use super::{AnyQuery, cookie};
use crate::{
    error::{Error, Result},
    http::{Access, Answer, Api, Call, Json, Raw},
    rooms::{
        Rooms,
        status::{Stage, Standing, Status},
        ticket::Ticket,
    },
    value::Name,
};

/// What a header would lose or mangle. Bytes beyond ASCII are always encoded.
const UNSAFE_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub fn routes(api: &mut Api, rooms: &Rooms) {
    api.route("POST /v1/rooms/{room}/join", Access::USAGE, rooms, join, "Give a member a ticket, or the one it has");
    api.route(
        "GET /v1/tickets/{ticket}",
        Access::CrossOrigin,
        rooms,
        poll,
        "Read a ticket's status; this is its heartbeat",
    );
    api.route("DELETE /v1/tickets/{ticket}", Access::CrossOrigin, rooms, leave, "Leave the queue, or free the slot");
    api.route(
        "GET /v1/rooms/{room}/gate",
        Access::Open,
        rooms,
        gate,
        "Answer 204 if the cookie or Weir-Ticket holds a live admission, else 401",
    );
    api.route(
        "GET /.well-known/jwks.json",
        Access::CrossOrigin,
        rooms,
        keys,
        "List the keys that passes are signed with",
    );
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RoomJoin")]
struct Join {
    member: Name,
}

/// An answer with its `Cache-Control`.
struct Cached<A>(A, &'static str);

impl<A: Answer> Answer for Cached<A> {
    fn into_response(self) -> Response {
        let mut response = self.0.into_response();
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static(self.1));
        response
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        A::schema(generator)
    }
}

async fn join(rooms: Rooms, call: Call<Json<Join>>) -> Result<Json<Status>> {
    let (ticket, standing) = rooms.join(&call.path("room")?, call.body.0.member).await?;
    rooms.status(ticket, rooms.0.tokens.write(ticket), standing).map(Json)
}

/// A poll that a cache answered would be no heartbeat.
async fn poll(rooms: Rooms, call: Call<(), AnyQuery>) -> Result<Cached<Json<Status>>> {
    let (ticket, token) = in_path(&rooms, &call)?;
    rooms.0.limit.check(ticket)?;
    Ok(Cached(Json(rooms.status(ticket, token, rooms.poll(ticket).await?)?), "no-store"))
}

async fn leave(rooms: Rooms, call: Call) -> Result<Json<Status>> {
    let (ticket, token) = in_path(&rooms, &call)?;
    rooms.0.limit.check(ticket)?;
    rooms.status(ticket, token, rooms.leave(ticket).await?).map(Json)
}

fn in_path<Q>(rooms: &Rooms, call: &Call<(), Q>) -> Result<(Ticket, String)> {
    let token = call.path_text("ticket").unwrap_or_default();
    Ok((rooms.0.tokens.read(token)?, token.to_owned()))
}

/// It is not limited, because one page of the site may ask it a hundred times.
async fn gate(rooms: Rooms, call: Call<(), AnyQuery>) -> Result<Cached<Response>> {
    let room = call.path("room")?;
    let tokens = [call.header("weir-ticket"), cookie::token(&call.request, &room)];
    for ticket in tokens.map(|token| rooms.0.tokens.read(token?).ok()).into_iter().flatten() {
        match rooms.present(ticket).await {
            Ok(Standing { room: found, stage: Stage::Admitted { member, .. } }) if found.name == *room => {
                let member = utf8_percent_encode(&member, UNSAFE_IN_HEADER).to_string();
                let admitted = Response::builder().status(StatusCode::NO_CONTENT).header("weir-member", member);
                return Ok(Cached(admitted.finish(), "no-store"));
            }
            Err(error) if error.status() != 404 => return Err(error),
            _ => {}
        }
    }
    Err(Error::new(401, "not_admitted", "neither the cookie nor Weir-Ticket holds a live admission to this room"))
}

async fn keys(rooms: Rooms, _: Call<(), AnyQuery>) -> Result<Cached<Raw<Value>>> {
    Ok(Cached(Raw::new(rooms.0.passes.jwks.clone()), "public, max-age=300"))
}

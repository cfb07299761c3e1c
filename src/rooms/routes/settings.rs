//! A room's settings and counts, and revoking. Settings pass through as JSON, which SQL checks.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    error::Result,
    http::{Access, Api, Call, Json},
    rooms::status::Reason,
    store::Postgres,
    value::{Name, Time},
};

pub fn routes(api: &mut Api, changes: &Postgres, reads: &Postgres) {
    api.route("GET /v1/rooms/{room}", Access::READ_OR_MANAGE, reads, get, "Read a room's settings and live counts");
    api.route("PUT /v1/rooms/{room}", Access::MANAGE, changes, put, "Create a room, or replace its settings");
    api.route("PATCH /v1/rooms/{room}", Access::MANAGE, changes, patch, "Change the named settings of a room");
    api.route("DELETE /v1/rooms/{room}/members/{member}", Access::MANAGE, changes, revoke, "Revoke a member's ticket");
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
struct Settings(BTreeMap<String, Value>);

impl JsonSchema for Settings {
    fn schema_name() -> Cow<'static, str> {
        "RoomSettings".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let whole = |low: i64, high: i64, default: i64| json_schema!({"type": ["integer", "null"], "minimum": low, "maximum": high, "default": default});
        json_schema!({
            "description": "PUT requires capacity. Null is a field's default.",
            "type": "object", "additionalProperties": false,
            "properties": {
                "capacity": {"type": "integer", "minimum": 0, "maximum": 10_000_000},
                "admit_per_second": {"type": ["number", "null"], "minimum": 0.0001, "maximum": 1_000_000},
                "state": {"enum": ["open", "paused", "closed", null], "default": "open"},
                "opens_at": generator.subschema_for::<Option<Time>>(),
                "session_seconds": whole(1, 604_800, 600), "claim_seconds": whole(1, 86_400, 90),
                "absent_seconds": whole(1, 86_400, 120), "grace_seconds": whole(0, 604_800, 300),
                "max_waiting": whole(0, 10_000_000, 1_000_000),
                "public": {"type": ["boolean", "null"], "default": false},
                "target_url": {"type": ["string", "null"], "maxLength": 2000},
            },
        })
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Room {
    room: Name,
    capacity: i64,
    admit_per_second: Option<serde_json::Number>,
    pub state: RoomState,
    pub opens_at: Option<Time>,
    session_seconds: i64,
    claim_seconds: i64,
    absent_seconds: i64,
    grace_seconds: i64,
    max_waiting: i64,
    public: bool,
    pub target_url: Option<String>,
    pub waiting: i64,
    active: i64,
    in_grace: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RoomState {
    Open,
    Paused,
    Closed,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RevokedTicket")]
struct Revoked {
    member: Name,
    state: &'static str,
    reason: Reason,
}

async fn get(postgres: Postgres, call: Call) -> Result<Json<Room>> {
    postgres.json("SELECT weir.describe_room($1)", &[&call.path("room")?]).await.map(Json)
}

async fn put(postgres: Postgres, call: Call<Json<Settings>>) -> Result<Json<Room>> {
    postgres
        .json("SELECT weir.set_room($1, $2)", &[&call.path("room")?, &postgres_types::Json(&call.body.0)])
        .await
        .map(Json)
}

async fn patch(postgres: Postgres, call: Call<Json<Settings>>) -> Result<Json<Room>> {
    postgres
        .json("SELECT weir.patch_room($1, $2)", &[&call.path("room")?, &postgres_types::Json(&call.body.0)])
        .await
        .map(Json)
}

async fn revoke(postgres: Postgres, call: Call) -> Result<Json<Revoked>> {
    let member = call.path("member")?;
    postgres.execute("SELECT weir.revoke_ticket($1, $2)", &[&call.path("room")?, &member]).await?;
    Ok(Json(Revoked { member, state: "ended", reason: Reason::Revoked }))
}

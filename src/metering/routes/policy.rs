//! A line's policy. It passes through as JSON, which SQL checks.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_postgres::Row;

use crate::{
    error::Result,
    http::{Access, Api, Call, Json, Tagged},
    store::Postgres,
    value::{Amount, Time},
};

pub fn routes(api: &mut Api, changes: &Postgres, reads: &Postgres) {
    api.route("GET /v1/lines/{line}/policy", Access::READ_OR_MANAGE, reads, get, "Read a line's policy and its ETag");
    api.route("PUT /v1/lines/{line}/policy", Access::MANAGE, changes, put, "Replace a line's policy; honours If-Match");
    api.route(
        "PATCH /v1/lines/{line}/policy",
        Access::MANAGE,
        changes,
        patch,
        "Merge a patch into a line's policy; honours If-Match",
    );
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Policy(BTreeMap<String, Value>);

impl JsonSchema for Policy {
    fn schema_name() -> Cow<'static, str> {
        "Policy".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (amount, time) = (generator.subschema_for::<Option<Amount>>(), generator.subschema_for::<Option<Time>>());
        let clock = json_schema!({"type": "string", "pattern": "^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$"});
        let day = json_schema!({"enum": ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]});
        json_schema!({
            "description": "Every key is optional, and null is the same as absent.",
            "type": "object", "additionalProperties": false,
            "properties": {
                "daily_limit": amount, "shared_limit": amount, "blocked_from": time, "blocked_until": time,
                "block_windows": {"type": ["array", "null"], "maxItems": 64, "items": {
                    "type": "object", "additionalProperties": false, "required": ["from", "to"],
                    "properties": {
                        "days": {"type": ["array", "null"], "minItems": 1, "maxItems": 7, "items": day},
                        "from": clock, "to": clock,
                    },
                }},
                "apps": {"type": ["object", "null"], "maxProperties": 256, "additionalProperties": {
                    "type": ["object", "null"], "additionalProperties": false,
                    "properties": {"daily_limit": amount, "rate": amount, "exempt": {"type": ["boolean", "null"]}},
                }},
            },
        })
    }
}

type Answer = Result<Tagged<Json<Policy>>>;

async fn get(postgres: Postgres, call: Call) -> Answer {
    let read = "SELECT policy, weir.policy_etag(policy) FROM weir.pools WHERE id = (SELECT weir.pool_id('line', $1))";
    tagged(&postgres.row(read, &[&call.path("line")?]).await?)
}

async fn put(postgres: Postgres, call: Call<Json<Policy>>) -> Answer {
    change(&postgres, "SELECT policy, weir.policy_etag(policy) FROM weir.put_policy($1, $2, $3) policy", call).await
}

async fn patch(postgres: Postgres, call: Call<Json<Policy>>) -> Answer {
    change(&postgres, "SELECT policy, weir.policy_etag(policy) FROM weir.patch_policy($1, $2, $3) policy", call).await
}

async fn change(postgres: &Postgres, sql: &str, call: Call<Json<Policy>>) -> Answer {
    let header = call.request.headers().get("if-match").map(|tags| tags.to_str().unwrap_or_default());
    let if_match: Option<Vec<_>> = header.map(|tags| tags.split(',').map(str::trim).collect());
    tagged(&postgres.row(sql, &[&call.path("line")?, &postgres_types::Json(&call.body.0), &if_match]).await?)
}

fn tagged(row: &Row) -> Answer {
    Ok(Tagged(Json(row.try_get::<_, postgres_types::Json<_>>(0)?.0), row.try_get(1)?))
}

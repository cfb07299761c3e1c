//! Lines, families and switches. The stored functions do the checking.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::balances::{FamilyBalance, LineBalance, describe};
use crate::{
    error::Result,
    http::{Access, Api, Call, Json},
    store::Postgres,
    value::{Amount, Bounded, Name},
};

pub fn routes(api: &mut Api, changes: &Postgres, reads: &Postgres) {
    let manage = Access::MANAGE;
    api.route("PUT /v1/families/{family}", manage, changes, put_family, "Create a family or replace its settings");
    api.route("PUT /v1/lines/{line}", manage, changes, put_line, "Create a line or replace its settings");
    api.route("DELETE /v1/lines/{line}", manage, changes, close_line, "Close a line, and keep its history");
    api.route("PUT /v1/switches/{name}", manage, changes, put_switch, "Turn a rule on or off for every line");
    api.route("GET /v1/switches", Access::READ_OR_MANAGE, reads, switches, "List the switches");
}

type Percents = Vec<Bounded<0, 99>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FamilySettings {
    /// The shared pool of each month. Required unless `unlimited`.
    allowance: Option<Amount>,
    #[serde(default)]
    unlimited: bool,
    /// 50, 30, 10 and 0 by default.
    alert_percents: Option<Percents>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LineSettings {
    /// The line's own pool of each month. Required unless `unlimited`.
    allowance: Option<Amount>,
    #[serde(default)]
    unlimited: bool,
    family: Option<Name>,
    /// Units a second once both pools are empty. 0, the default, is none.
    qos_rate: Option<Amount>,
    /// The line's first month, such as 2015-05. By default it is kept, or is this month for a new line.
    since: Option<String>,
    /// None by default.
    alert_percents: Option<Percents>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Enabled {
    enabled: bool,
}

#[derive(Serialize, JsonSchema)]
struct Switch {
    name: Name,
    enabled: bool,
}

async fn put_family(postgres: Postgres, call: Call<Json<FamilySettings>>) -> Result<Json<FamilyBalance>> {
    let (family, FamilySettings { allowance, unlimited, alert_percents }) = (call.path("family")?, call.body.0);
    let put = "SELECT weir.put_family($1, $2::bigint, $3::bigint[]::integer[], $4)";
    postgres.execute(put, &[&family, &allowance, &alert_percents, &unlimited]).await?;
    describe(&postgres, "family", &family, None, None).await
}

async fn put_line(postgres: Postgres, call: Call<Json<LineSettings>>) -> Result<Json<LineBalance>> {
    let (line, s) = (call.path("line")?, call.body.0);
    let put = "SELECT weir.put_line($1, $2::bigint, $3, $4::bigint, $5, $6::bigint[]::integer[], $7)";
    postgres
        .execute(put, &[&line, &s.allowance, &s.family, &s.qos_rate, &s.since, &s.alert_percents, &s.unlimited])
        .await?;
    describe(&postgres, "line", &line, None, None).await
}

async fn close_line(postgres: Postgres, call: Call) -> Result<Json<LineBalance>> {
    let line = call.path("line")?;
    postgres.execute("SELECT weir.close_line($1)", &[&line]).await?;
    describe(&postgres, "line", &line, None, None).await
}

async fn put_switch(postgres: Postgres, call: Call<Json<Enabled>>) -> Result<Json<Switch>> {
    let switch = Switch { name: call.path("name")?, enabled: call.body.0.enabled };
    postgres.execute("SELECT weir.set_switch($1, $2)", &[&switch.name, &switch.enabled]).await?;
    Ok(Json(switch))
}

async fn switches(postgres: Postgres, _: Call) -> Result<Json<BTreeMap<String, bool>>> {
    postgres.json("SELECT json_object_agg(name, enabled) FROM weir.switches", &[]).await.map(Json)
}

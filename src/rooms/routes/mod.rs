//! The rooms' HTTP interface.

mod cookie;
mod page;
mod settings;
mod tickets;
mod wording;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Rooms;
use crate::{
    http::Api,
    store::{Class, Database},
};

pub fn install(api: &mut Api, rooms: &Rooms, database: &Database, public_joins_per_minute: u32) {
    settings::routes(api, &database.class(Class::Changes), &database.class(Class::Reads));
    tickets::routes(api, rooms);
    page::routes(api, rooms, &database.class(Class::Answers), public_joins_per_minute);
}

/// Links and proxies add parameters of their own, which must not turn a visitor away.
#[derive(Deserialize, JsonSchema)]
struct AnyQuery {}

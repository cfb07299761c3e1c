//! The pages. Each reads what it shows into structs, and hands them to the template of the same name.

pub mod activity;
mod attention;
mod decisions;
pub mod export;
pub mod lines;
pub mod notifications;
pub mod outbox;
pub mod overview;
mod policy;
pub mod pool;
pub mod rankings;
pub mod rooms;
mod usage;

use poem::Response;

use super::visit::Visit;
use crate::error::{Error, Result};

/// Rows on a page of a list.
const PAGE_ROWS: i64 = 25;
/// Things that may run to millions are counted no further.
const COUNT_LIMIT: i64 = 10_000;

pub async fn unknown(_: Visit) -> Result<Response> {
    Err(Error::new(404, "unknown_route", "there is no such page"))
}

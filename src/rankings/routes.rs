//! Events, pages and publishing over HTTP.

use std::sync::Arc;

use poem::http::StatusCode;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    events::{Event, Recorded, Recorder},
    page::{RankingPage, Standing, View},
    publish::{Published, Publisher, Run},
    reads::{Ranking, Reader},
};
use crate::{
    error::Result,
    http::{Access, AddressLimit, Api, Batch, Call, Json, Keys, Raw, Scope, Tagged},
    store::Caller,
    value::Bounded,
};

pub fn routes(api: &mut Api, reader: Reader, keyless: AddressLimit, recorder: &Recorder, publisher: &Publisher) {
    let (pages, open) = (Arc::new(Pages { reader, keys: api.keys(), keyless }), Access::CrossOrigin);
    api.route("POST /v1/boards/{board}/events", Access::USAGE, recorder, record, "Record events, each once");
    api.route(
        "GET /v1/boards/{board}/rankings/{period}",
        open,
        &pages,
        page,
        "Read a page of a ranking; needs a read key unless the board is public",
    );
    api.route(
        "GET /v1/boards/{board}/rankings/{period}/items/{item}",
        open,
        &pages,
        standing,
        "Read an item's rank and its neighbours; needs a read key unless the board is public",
    );
    api.route(
        "POST /v1/boards/{board}/rankings/{period}/publish",
        Access::MANAGE,
        publisher,
        publish,
        "Publish a week or month now",
    );
    api.also_answers("POST /v1/boards/{board}/rankings/{period}/publish", 202, "Publishing goes on in the background.");
}

struct Pages {
    reader: Reader,
    keys: Keys,
    keyless: AddressLimit,
}

type Version = Bounded<1, 1_000_000_000>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RankingQuery {
    /// From 1.
    page: Option<Bounded<1, 1_000_000_000>>,
    /// 20 by default.
    size: Option<Bounded<1, 100>>,
    /// One of a week's or month's last 10 versions. The latest by default.
    version: Option<Version>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StandingQuery {
    /// How many items to show on each side. None by default.
    around: Option<Bounded<0, 50>>,
    version: Option<Version>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PublishOptions {
    /// Lets an empty result replace one that is not.
    force: Option<bool>,
}

async fn record(recorder: Recorder, call: Call<Batch<Event>>) -> Result<Batch<Recorded>> {
    let board = call.path("board")?;
    call.body.answer(|events| recorder.record_each(&board, events)).await
}

async fn page(pages: Arc<Pages>, call: Call<(), RankingQuery>) -> Result<Tagged<Raw<RankingPage<'static>>>> {
    let RankingQuery { page, size, version } = call.query;
    let view = View::Page { page: page.map_or(1, Bounded::get), size: size.map_or(20, Bounded::get) };
    pages.read(call, version, view).await
}

async fn standing(pages: Arc<Pages>, call: Call<(), StandingQuery>) -> Result<Tagged<Raw<Standing<'static>>>> {
    let StandingQuery { around, version } = call.query;
    let view = View::Item { item: call.path("item")?, around: around.map_or(0, Bounded::get) };
    pages.read(call, version, view).await
}

impl Pages {
    /// A caller whose key is not good for reading is treated as having none, and is told why if that is not enough.
    async fn read<Q, T>(&self, call: Call<(), Q>, version: Option<Version>, view: View) -> Result<Tagged<Raw<T>>> {
        let refusal = match self.keys.authorize(call.request.header("authorization"), &[Scope::Read]).await {
            Ok(_) => None,
            Err(error) if matches!(error.status(), 401 | 403) => {
                self.keyless.check(call.address()).map(|()| Some(error))?
            }
            Err(error) => return Err(error),
        };
        let (board, period, version) = (call.path("board")?, call.path("period")?, version.map(Bounded::get));
        let ranking = Ranking { board, period, version, party: Caller::current().party() };
        match self.reader.read(&ranking, view).await {
            Ok(page) => Ok(Tagged(Raw::new(page.json), page.tag.as_ref().to_owned())),
            Err(error) => Err(refusal.filter(|_| error.status() == 401).unwrap_or(error)),
        }
    }
}

async fn publish(
    publisher: Publisher,
    call: Call<Option<Json<PublishOptions>>>,
) -> Result<(StatusCode, Json<Published>)> {
    let (board, period) = (call.path("board")?, call.path("period")?);
    let force = call.body.and_then(|options| options.0.force).unwrap_or(false);
    let published = publisher.publish(Run { board, period, force, scheduled: false }).await?;
    Ok((if published.version.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(published)))
}

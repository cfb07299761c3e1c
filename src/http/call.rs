//! A request as a handler sees it, with its body and query already parsed.

use std::{net::IpAddr, str::FromStr};

use poem::Request;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, de::DeserializeOwned};

use super::{api::Shared, paths::Parameters};
use crate::{
    error::{Error, Result},
    json,
    value::{Bounded, Name},
};

pub struct Call<B = (), Q = NoQuery> {
    pub body: B,
    pub query: Q,
    pub request: Box<Request>,
    pub(super) parameters: Parameters,
    pub(super) shared: std::sync::Arc<Shared>,
}

impl<B, Q> Call<B, Q> {
    /// A path parameter, which is always a name.
    pub fn path(&self, name: &str) -> Result<Name> {
        match self.path_text(name) {
            Some(value) => Name::new(name, value),
            None => Err(Error::invalid(format!("{name} must be percent-encoded UTF-8"))),
        }
    }

    /// A path parameter, decoded but not checked.
    pub fn path_text(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(known, _)| *known == name).map(|(_, value)| &**value)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.request.header(name)
    }

    /// Who is calling, as far as trusted proxies can say.
    pub fn address(&self) -> IpAddr {
        super::address::client_address(&self.request, &self.shared.trusted_proxies)
    }
}

/// A kind of request body.
pub trait Body: Sized + Send + 'static {
    const REQUIRED: bool = true;

    fn parse(bytes: &[u8]) -> Result<Self>;

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema>;
}

/// No body, or an empty object.
impl Body for () {
    fn parse(bytes: &[u8]) -> Result<Self> {
        Option::<Json<NoQuery>>::parse(bytes).map(drop)
    }

    fn schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}

/// A body that may be left out.
impl<B: Body> Body for Option<B> {
    const REQUIRED: bool = false;

    fn parse(bytes: &[u8]) -> Result<Self> {
        (!bytes.is_empty()).then(|| B::parse(bytes)).transpose()
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        B::schema(generator)
    }
}

/// One JSON object, in a request or an answer.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Body for Json<T> {
    fn parse(bytes: &[u8]) -> Result<Self> {
        json::object(bytes).map(Self)
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<T>())
    }
}

/// An array of objects, each of which may have failed alone, in a request or an answer.
pub struct Batch<T>(pub Vec<Result<T>>);

impl<T> Batch<T> {
    /// Has the good items worked on together, and answers every item in its place.
    pub async fn answer<O, F>(self, work: impl FnOnce(Vec<T>) -> F) -> Result<Batch<O>>
    where
        F: Future<Output = Result<Vec<Result<O>>>>,
    {
        let (items, refusals) = json::sift(self.0);
        Ok(Batch(refusals.merge(work(items).await?)))
    }
}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Body for Batch<T> {
    fn parse(bytes: &[u8]) -> Result<Self> {
        json::batch(bytes).map(Self)
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(
            json_schema!({"type": "array", "maxItems": json::MAX_BATCH_ITEMS, "items": generator.subschema_for::<T>()}),
        )
    }
}

/// An HTML form's fields.
pub struct Form<T>(pub T);

impl<T: DeserializeOwned + Send + 'static> Body for Form<T> {
    fn parse(bytes: &[u8]) -> Result<Self> {
        urlencoded(bytes).map(Self)
    }

    fn schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}

pub(super) fn urlencoded<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let fields = serde_urlencoded::Deserializer::new(form_urlencoded::parse(bytes));
    serde_path_to_error::deserialize(fields).map_err(|error| {
        let path = Some(error.path().to_string()).filter(|path| path != ".");
        json::invalid_field(path, &error.inner().to_string())
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoQuery {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Items on a page, 100 by default.
    pub limit: Option<Bounded<1, 1000>>,
}

impl PageQuery {
    pub fn limit(&self) -> i64 {
        self.limit.map_or(100, Bounded::get)
    }
}

/// Reads a cursor that names a position with one value.
pub fn cursor<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::invalid("cursor must be the next of an earlier page"))
}

/// Reads a cursor that names a position with two values, as `first/second`.
pub fn cursor_pair<A: FromStr, B: FromStr>(text: &str) -> Result<(A, B)> {
    let (first, second) = text.split_once('/').unwrap_or_default();
    Ok((cursor(first)?, cursor(second)?))
}

//! What handlers return, and how errors become problems.

use std::marker::PhantomData;

use bytes::Bytes;
use poem::{
    Response,
    http::{HeaderValue, StatusCode, header},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};

use super::{Batch, Json};
use crate::error::{Error, Problem};

pub trait Answer: Send + 'static {
    fn into_response(self) -> Response;

    /// The JSON of a success, if it is JSON.
    fn schema(generator: &mut SchemaGenerator) -> Option<Schema>;
}

fn json_response(body: impl Into<poem::Body>) -> Response {
    Response::builder().header(header::CONTENT_TYPE, HeaderValue::from_static("application/json")).body(body)
}

fn serialized(value: &impl Serialize, capacity_bytes: usize) -> Response {
    let mut body = Vec::with_capacity(capacity_bytes);
    match serde_json::to_writer(&mut body, value) {
        Ok(()) => json_response(body),
        Err(error) => problem_response(&Error::internal(error)),
    }
}

impl<T: Serialize + JsonSchema + Send + 'static> Answer for Json<T> {
    fn into_response(self) -> Response {
        serialized(&self.0, 320)
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<T>())
    }
}

/// Takes the place of a batch's item that failed.
#[derive(Serialize, JsonSchema)]
struct FailedItem<'a> {
    error: Problem<'a>,
}

impl<T: Serialize> Serialize for Batch<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Item<'a, T> {
            Answered(&'a T),
            Failed(FailedItem<'a>),
        }
        serializer.collect_seq(self.0.iter().map(|item| match item {
            Ok(answer) => Item::Answered(answer),
            Err(error) => Item::Failed(FailedItem { error: error.problem() }),
        }))
    }
}

impl<T: Serialize + JsonSchema + Send + 'static> Answer for Batch<T> {
    fn into_response(self) -> Response {
        serialized(&self, self.0.len() * 288)
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        let either = [generator.subschema_for::<T>(), generator.subschema_for::<FailedItem>()];
        Some(json_schema!({"type": "array", "items": {"anyOf": either}}))
    }
}

/// JSON of type `T` that is already written.
pub struct Raw<T>(Bytes, PhantomData<fn() -> T>);

impl<T> Raw<T> {
    pub fn new(json: impl Into<Bytes>) -> Self {
        Self(json.into(), PhantomData)
    }
}

impl<T: JsonSchema + 'static> Answer for Raw<T> {
    fn into_response(self) -> Response {
        json_response(self.0)
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(generator.subschema_for::<T>())
    }
}

/// An answer with an `ETag`, given with its quotes. A GET whose `If-None-Match` has that tag gets 304.
pub struct Tagged<A>(pub A, pub String);

impl<A: Answer> Answer for Tagged<A> {
    fn into_response(self) -> Response {
        let mut response = self.0.into_response();
        response.headers_mut().extend(HeaderValue::try_from(self.1).map(|tag| (header::ETAG, tag)));
        response
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        A::schema(generator)
    }
}

/// An answer with a status other than 200.
impl<A: Answer> Answer for (StatusCode, A) {
    fn into_response(self) -> Response {
        let mut response = self.1.into_response();
        response.set_status(self.0);
        response
    }

    fn schema(generator: &mut SchemaGenerator) -> Option<Schema> {
        A::schema(generator)
    }
}

/// Anything else, such as a page.
impl Answer for Response {
    fn into_response(self) -> Response {
        self
    }

    fn schema(_: &mut SchemaGenerator) -> Option<Schema> {
        None
    }
}

/// One page of a list.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PageOf{T}")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// Makes a page of up to `limit + 1` items with their cursors. The extra one shows that there is more.
    pub fn new(mut items: Vec<(String, T)>, limit: i64) -> Self {
        let more = items.len() as i64 > limit;
        items.truncate(limit as usize);
        let next = items.last().filter(|_| more).map(|(cursor, _)| cursor.clone());
        Self { items: items.into_iter().map(|(_, item)| item).collect(), next }
    }
}

/// Gives an answer, such as a page, an error's status and its `Retry-After`.
pub fn refusing(mut response: Response, error: &Error) -> Response {
    response.set_status(StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR));
    response.headers_mut().extend(error.retry_after_seconds().map(|seconds| (header::RETRY_AFTER, seconds.into())));
    response
}

pub fn problem_response(error: &Error) -> Response {
    let mut response = Response::builder().content_type("application/problem+json");
    if error.status() == 401 {
        response = response.header(header::WWW_AUTHENTICATE, "Bearer");
    }
    refusing(response.body(serde_json::to_vec(&error.problem()).unwrap_or_default()), error)
}

//! HTTP without any feature in it: a registry of typed routes, keys and scopes, limits, and the server.
//!
//! A handler is `async fn(state, Call<Body, Query>) -> Result<impl Answer>`. Its types say how the request is parsed
//! and how the route appears in the OpenAPI document.

mod address;
mod admission;
mod answer;
mod api;
mod call;
pub mod headers;
mod keys;
mod observe;
mod openapi;
mod pace;
mod paths;
mod reference;
mod seats;
mod server;
mod unsent;
mod watched;

pub use address::AddressLimit;
pub use answer::{Answer, Page, Raw, Tagged, problem_response, refusing};
pub use api::{Access, Api, Operation};
pub use call::{Batch, Body, Call, Form, Json, NoQuery, PageQuery, cursor, cursor_pair};
pub use keys::{Key, Keys, Scope, digest_of};
pub use seats::take_head_refusal;
pub use server::{bind, serve};

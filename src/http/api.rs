//! The registry of routes, and what every request goes through: its key, its limits, parsing and a deadline.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use ipnet::IpNet;
use poem::{
    Response,
    http::{HeaderValue, Method, StatusCode, header},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{
    Answer, Body, Call, Key, Keys, Scope,
    address::{client_address, network_of},
    admission::Queue,
    call::urlencoded,
    observe::{Observer, REQUEST_ID, request_id},
    paths::{Paths, Routed, Tree},
    problem_response,
    unsent::Unsent,
};
use crate::{
    error::{Error, Result},
    store::Caller,
};

const DEADLINE: Duration = Duration::from_millis(4700);

/// Who may call a route.
#[derive(Clone, Copy)]
pub enum Access {
    /// A key with any of these scopes.
    Key(&'static [Scope]),
    /// Anyone. The handler checks whatever stands in for a key.
    Open,
    /// Anyone, from any origin's pages too.
    CrossOrigin,
}

impl Access {
    pub const USAGE: Self = Self::Key(&[Scope::Usage]);
    pub const MANAGE: Self = Self::Key(&[Scope::Manage]);
    pub const READ: Self = Self::Key(&[Scope::Read]);
    /// For settings, which whoever may change them must be able to see.
    pub const READ_OR_MANAGE: Self = Self::Key(&[Scope::Read, Scope::Manage]);
}

type Describe = fn(&mut SchemaGenerator) -> Option<Schema>;

/// What the OpenAPI document says of a route.
pub struct Operation {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    pub summary: &'static str,
    pub query: fn(&mut SchemaGenerator) -> Schema,
    pub body: Describe,
    pub body_required: bool,
    pub answer: Describe,
    /// Statuses besides 200 that come with the same answer, each with its meaning.
    pub other_statuses: Vec<(u16, &'static str)>,
}

pub(super) struct Shared {
    keys: Keys,
    unsent: Unsent,
    pub trusted_proxies: Vec<IpNet>,
}

/// What all requests to one route share.
struct Route {
    shared: Arc<Shared>,
    access: Access,
    queue: Arc<Queue>,
    observer: &'static Observer,
}

pub struct Api {
    shared: Arc<Shared>,
    paths: Paths,
    /// Routes that need no key share one queue, so that strangers can't take all the room for bodies.
    keyless: Arc<Queue>,
    pub operations: Vec<Operation>,
}

impl Api {
    pub fn new(keys: Keys, trusted_proxies: Vec<IpNet>) -> Self {
        let shared = Arc::new(Shared { keys, unsent: Unsent::new(), trusted_proxies });
        Self { shared, paths: Paths::default(), keyless: Queue::first().into(), operations: Vec::new() }
    }

    pub fn keys(&self) -> Keys {
        self.shared.keys.clone()
    }

    /// Adds a route such as `"GET /v1/lines/{line}"`. One with an empty summary is left out of the OpenAPI document.
    pub fn route<S, B, Q, A, F>(
        &mut self,
        route: &'static str,
        access: Access,
        state: &S,
        handler: fn(S, Call<B, Q>) -> F,
        summary: &'static str,
    ) where
        S: Clone + Send + Sync + 'static,
        B: Body,
        Q: DeserializeOwned + JsonSchema + Send + 'static,
        A: Answer,
        F: Future<Output = Result<A>> + Send + 'static,
    {
        let (method, path) = route.split_once(' ').expect("a route is a method and a path");
        let method: Method = method.parse().expect("a route starts with a method");
        let manages = method != Method::GET && matches!(access, Access::Key(scopes) if scopes.contains(&Scope::Manage));
        let (observer, state) = (Observer::new(route, manages), state.clone());
        let queue = if matches!(access, Access::Key(_)) { self.keyless.another().into() } else { self.keyless.clone() };
        let route = Arc::new(Route { shared: self.shared.clone(), access, queue, observer });
        self.paths.add(path, method.clone(), move |routed| route.clone().serve(routed, state.clone(), handler).boxed());
        if matches!(access, Access::CrossOrigin) {
            self.paths.add(path, Method::OPTIONS, |_| async { preflight() }.boxed());
        }
        if !summary.is_empty() {
            self.operations.push(Operation {
                method,
                path,
                access,
                summary,
                query: Q::json_schema,
                body: B::schema,
                body_required: B::REQUIRED,
                answer: A::schema,
                other_statuses: Vec::new(),
            });
        }
    }

    /// Has the OpenAPI document say that a route gives its usual answer under another status too.
    pub fn also_answers(&mut self, route: &str, status: u16, meaning: &'static str) {
        let named =
            |operation: &&mut Operation| route.split_once(' ') == Some((operation.method.as_str(), operation.path));
        self.operations.iter_mut().filter(named).for_each(|operation| operation.other_statuses.push((status, meaning)));
    }

    pub(super) fn into_routes(self) -> Tree {
        self.paths.into_tree()
    }
}

impl Route {
    async fn serve<S, B: Body, Q: DeserializeOwned, A: Answer, F: Future<Output = Result<A>>>(
        self: Arc<Self>,
        routed: Routed,
        state: S,
        handler: fn(S, Call<B, Q>) -> F,
    ) -> Response {
        let (started, id, mut key) = (Instant::now(), request_id(routed.request.headers().get(REQUEST_ID)), None);
        let answered = timeout(DEADLINE, pin!(self.answer(routed, &mut key, |call| handler(state, call)))).await;
        let (mut response, error) = match answered.map_err(Error::from).flatten() {
            Ok(response) => (response, None),
            Err(error) => (problem_response(&error), Some(error)),
        };
        self.observer.observe(&id, key.as_deref(), response.status(), error.as_ref(), started.elapsed());
        response.headers_mut().insert(REQUEST_ID, id);
        if matches!(self.access, Access::CrossOrigin) {
            response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        }
        response
    }

    async fn answer<B: Body, Q: DeserializeOwned, A: Answer, F: Future<Output = Result<A>>>(
        &self,
        Routed { mut request, parameters }: Routed,
        key: &mut Option<Arc<Key>>,
        handler: impl FnOnce(Call<B, Q>) -> F,
    ) -> Result<Response> {
        let shared = &self.shared;
        if let Access::Key(scopes) = self.access {
            *key = Some(shared.keys.authorize(request.header(header::AUTHORIZATION), scopes).await?);
        } else {
            Caller::keyless(network_of(client_address(&request, &shared.trusted_proxies))).adopt();
        }
        let query = urlencoded(request.uri().query().unwrap_or_default().as_bytes())?;
        let (bytes, admitted) = self.queue.admit(&mut request).await?;
        let body = B::parse(&bytes)?;
        drop(bytes);

        let reads = request.method() == Method::GET;
        let cached_tags = request.headers().get(header::IF_NONE_MATCH).filter(|_| reads).cloned();
        let call = Call { body, query, request, parameters, shared: shared.clone() };
        let mut response = admitted.during(pin!(handler(call))).await?.into_response();
        if let Some(cached) = cached_tags.as_ref().and_then(|tags| tags.to_str().ok())
            && let Some(tag) = response.header(header::ETAG)
            && cached.split(',').any(|cached| cached.trim().trim_start_matches("W/") == tag)
        {
            response.set_status(StatusCode::NOT_MODIFIED);
            response.set_body(());
        }
        shared.unsent.count(&mut response).await?;
        Ok(response)
    }
}

fn preflight() -> Response {
    Response::builder()
        .status(StatusCode::NO_CONTENT)
        .header(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")
        .header(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")
        .header(header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, if-none-match, x-request-id")
        .header(header::ACCESS_CONTROL_MAX_AGE, 86400)
        .finish()
}

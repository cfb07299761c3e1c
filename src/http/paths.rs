//! Finds the route that takes a request. poem's own router allocates several times for each.

use std::collections::BTreeMap;

use futures_util::{FutureExt, future::BoxFuture};
use percent_encoding::percent_decode_str;
use poem::{
    Request, Response,
    http::{Method, header},
};

use super::{
    observe::{REQUEST_ID, request_id},
    problem_response,
};
use crate::error::Error;

/// A path's parameters by name, decoded. One that is not UTF-8 is left out.
pub type Parameters = Vec<(&'static str, String)>;

pub struct Routed {
    pub request: Box<Request>,
    pub parameters: Parameters,
}

type Handler = Box<dyn Fn(Routed) -> BoxFuture<'static, Response> + Send + Sync>;
type Methods = Vec<(Method, Handler)>;

#[derive(Default)]
pub struct Paths(BTreeMap<&'static str, Methods>);

impl Paths {
    /// Of two handlers for one method and path, the first is kept.
    pub fn add(
        &mut self,
        path: &'static str,
        method: Method,
        handler: impl Fn(Routed) -> BoxFuture<'static, Response> + Send + Sync + 'static,
    ) {
        let methods = self.0.entry(path).or_default();
        if methods.iter().all(|(taken, _)| *taken != method) {
            methods.push((method, Box::new(handler)));
        }
    }

    pub fn into_tree(self) -> Tree {
        let mut tree = matchit::Router::new();
        for (path, methods) in self.0 {
            tree.insert(path, methods).expect("no two paths differ only in their parameters' names");
        }
        Tree(Box::leak(Box::new(tree)))
    }
}

pub struct Tree(&'static matchit::Router<Methods>);

impl Tree {
    pub fn answer(&self, mut request: Box<Request>) -> BoxFuture<'static, Response> {
        if request.method() == Method::HEAD {
            request.set_method(Method::GET);
            return self
                .answer(request)
                .map(|response| Response::from_parts(response.into_parts().0, ().into()))
                .boxed();
        }
        let Ok(found) = self.0.at(request.uri().path()) else {
            let error = Error::new(404, "unknown_route", "there is no such route; /openapi.json lists them");
            return refusal(&request, &error, None);
        };
        let Some((_, handler)) = found.value.iter().find(|(method, _)| method == request.method()) else {
            let allowed = found.value.iter().map(|(method, _)| method.as_str()).collect::<Vec<_>>().join(", ");
            let error = Error::new(405, "wrong_method", format!("this path takes another method: {allowed}"));
            return refusal(&request, &error, Some(&allowed));
        };
        let decoded = |(name, value)| Some((name, percent_decode_str(value).decode_utf8().ok()?.into_owned()));
        let parameters = found.params.iter().filter_map(decoded).collect();
        handler(Routed { request, parameters })
    }
}

fn refusal(request: &Request, error: &Error, allowed: Option<&str>) -> BoxFuture<'static, Response> {
    let mut response = problem_response(error);
    response.headers_mut().insert(REQUEST_ID, request_id(request.headers().get(REQUEST_ID)));
    response.headers_mut().extend(allowed.and_then(|allowed| Some((header::ALLOW, allowed.parse().ok()?))));
    Box::pin(std::future::ready(response))
}

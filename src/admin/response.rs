//! What the dashboard sends: pages under a strict policy, redirects, cookies, failures and its assets.

use std::sync::LazyLock;

use askama::Template;
use poem::{
    Response, ResponseBuilder,
    http::{HeaderValue, Method, StatusCode, header},
};
use sha2::{Digest, Sha256};

use super::{Admin, Request, sampler::Vitals, session::LIFETIME, visit::Visit};
use crate::{
    error::{Error, Result, code},
    http::{headers, refusing},
};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

const STYLE: &str = concat!(
    include_str!("../../templates/admin/assets/frame.css"),
    include_str!("../../templates/admin/assets/parts.css")
);
const ASSETS: [(&str, &str, &str); 3] = [
    ("admin.css", "text/css; charset=utf-8", STYLE),
    ("admin.js", "text/javascript; charset=utf-8", include_str!("../../templates/admin/assets/admin.js")),
    ("icon.svg", "image/svg+xml", include_str!("../../templates/admin/assets/icon.svg")),
];

/// Part of every asset's URL, so that browsers may keep them for good.
pub fn assets_version() -> &'static str {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        hex::encode(&ASSETS.iter().fold(Sha256::new(), |digest, asset| digest.chain_update(asset.2)).finalize()[..6])
    });
    &VERSION
}

pub async fn asset((): (), request: Request) -> Result<Response> {
    let file = request.path("file")?;
    let Some((_, kind, text)) = ASSETS.iter().find(|asset| asset.0 == &*file) else {
        return Err(Error::new(404, "unknown_asset", "there is no such asset"));
    };
    // During a deploy, an old process may be asked for a new version.
    let current = request.query.get("v").is_some_and(|version| version == assets_version());
    Ok(Response::builder()
        .content_type(kind)
        .header(header::CACHE_CONTROL, if current { "public, max-age=31536000, immutable" } else { "no-cache" })
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(*text))
}

/// An answer that is not to be kept, framed or read by another origin.
pub fn private() -> ResponseBuilder {
    Response::builder()
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::REFERRER_POLICY, "same-origin")
        .header("cross-origin-resource-policy", "same-origin")
}

pub fn html(status: StatusCode, page: &impl Template) -> Result<Response> {
    Ok(private().status(status).content_type("text/html; charset=utf-8").body(page.render().map_err(Error::internal)?))
}

pub fn redirect(path: &str) -> Response {
    private().status(StatusCode::SEE_OTHER).header(header::LOCATION, path).finish()
}

/// A path that a form or a link asked to go on to, if it is one of the dashboard's, and otherwise the overview.
pub fn own_page(path: &str) -> &str {
    let inside = path.strip_prefix("/admin").is_some_and(|rest| rest.starts_with(['/', '?']));
    if inside && path.bytes().all(|byte| byte.is_ascii_graphic()) { path } else { "/admin" }
}

/// An error's detail as a sentence, with advice for a person where the API's is for a program.
pub fn explain(error: &Error) -> String {
    let detail = match (error.status(), error.retry_after_seconds()) {
        (412, _) => "someone changed the policy after you opened it; save again to replace their change".to_owned(),
        (429, Some(seconds)) => format!("too many attempts; try again in {seconds} s"),
        _ => error.detail().trim_end_matches("; send the same request again").to_owned(),
    };
    let mut letters = detail.chars();
    let names_a_field = detail.split(' ').next().is_some_and(|word| word == "weir" || word.contains(['_', '.', '[']));
    match letters.next() {
        Some(first) if !names_a_field => format!("{}{}.", first.to_uppercase(), letters.as_str()),
        _ => detail + ".",
    }
}

#[derive(Template)]
#[template(path = "admin/failure.html")]
struct Failure<'a> {
    title: &'a str,
    explanation: String,
    /// Shown when a store is the cause. It says no more than `/readyz` tells anyone.
    vitals: Option<Vitals>,
}

#[derive(Template)]
#[template(path = "admin/alone.html")]
struct Alone<'a> {
    failure: Failure<'a>,
    reloads: bool,
}

pub fn failure(admin: &Admin, request: &Request, visit: Option<&Visit>, error: &Error) -> Result<Response> {
    let title = match error.status() {
        404 => "Not found",
        403 => "Refused",
        503 if error.is(code::POSTGRES_UNAVAILABLE) => "Postgres is down",
        503 => "No answer in time",
        500.. => "Something failed",
        _ => "That can’t be done",
    };
    let failure =
        Failure { title, explanation: explain(error), vitals: error.is_transient().then(|| admin.sampler.vitals()) };
    let page = match visit {
        Some(visit) => visit.page(title, &failure),
        None => html(
            StatusCode::OK,
            &Alone { failure, reloads: error.is_transient() && request.request.method() == Method::GET },
        ),
    };
    Ok(refusing(page?, error))
}

pub struct Cookie {
    name: &'static str,
    seconds: u64,
}

impl Cookie {
    pub const SESSION: Self = Self { name: "weir-admin", seconds: LIFETIME.as_secs() };
    /// Ties the sign-in form to a browser.
    pub const BROWSER: Self = Self { name: "weir-admin-browser", seconds: LIFETIME.as_secs() };
    /// Carries an action's result across its redirect.
    pub const NOTICE: Self = Self { name: "weir-admin-notice", seconds: 60 };

    pub fn read<'a>(&self, request: &'a Request) -> Option<&'a str> {
        headers::cookie(&request.request, self.name)
    }

    pub fn set(&self, mut response: Response, value: &str, secure: bool) -> Response {
        let (name, seconds, secure) = (self.name, self.seconds, if secure { "; Secure" } else { "" });
        let cookie = format!("{name}={value}; Path=/admin; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        if let Ok(cookie) = HeaderValue::try_from(cookie) {
            response.headers_mut().append(header::SET_COOKIE, cookie);
        }
        response
    }

    pub fn clear(&self, response: Response) -> Response {
        Self { seconds: 0, ..*self }.set(response, "", false)
    }
}

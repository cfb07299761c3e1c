//! Signing in, with an `admin` key or a link made from one, and signing out.

use askama::Template;
use poem::{Response, http::StatusCode};

use super::{
    Admin, Request,
    fields::Fields,
    response::{self, Cookie, own_page},
    seal::{Purpose, Seal},
    session::{self, Pass},
    visit::Visit,
};
use crate::{
    error::{Error, Result},
    http::{Scope, digest_of, headers::is_https, refusing},
    store::{Class, Postgres},
    value::random_hex,
};

#[derive(Template)]
#[template(path = "admin/sign_in.html")]
struct SignIn<'a> {
    token: String,
    next: &'a str,
    refusal: Option<String>,
}

/// A path that signs one browser in as this key, once, within 12 hours. The key can't be recovered from it.
pub async fn sign_in_link(postgres: &Postgres, key: &str) -> Result<String> {
    let pass = Pass::issue(postgres, digest_of(key)).await?;
    Ok(format!("/admin/login?link={}", Seal::load(postgres).await?.close(Purpose::Link, &pass)?))
}

pub async fn form(admin: Admin, request: Request) -> Result<Response> {
    let next = own_page(request.query.get("next").map_or("", String::as_str));
    let entered = async {
        session::require_own_origin(&request)?;
        if session::admit(&admin, &request).await?.is_some() {
            return Ok(Some(response::redirect(next)));
        }
        let Some(link) = request.query.get("link") else { return Ok(None) };
        admin.sign_ins.check(request.address())?;
        match admin.seal.open::<Pass>(Purpose::Link, link) {
            Some(pass) if pass.spend(&admin.database.class(Class::Changes)).await? => {
                enter(&admin, &request, pass.digest, next).await.map(Some)
            }
            _ => Err(Error::new(401, "unauthorized", "this link has been used or has expired; sign in with the key")),
        }
    };
    match entered.await {
        Ok(Some(response)) => Ok(response),
        refused => ask(&admin, &request, next, refused.err()),
    }
}

pub async fn submit(admin: Admin, request: Request) -> Result<Response> {
    let form = Fields::new(request.body.0.iter().cloned());
    let next = own_page(form.text("next"));
    let entered = async {
        session::require_own_origin(&request)?;
        admin.sign_ins.check(request.address())?;
        session::require_token(&admin, &form, Cookie::BROWSER.read(&request).unwrap_or_default())?;
        enter(&admin, &request, digest_of(form.text("key").trim()), next).await
    };
    entered.await.or_else(|error| ask(&admin, &request, next, Some(error)))
}

pub async fn sign_out(visit: Visit) -> Result<Response> {
    visit.pass.spend(&visit.postgres(Class::Changes)).await?;
    Ok(Cookie::SESSION.clear(response::redirect("/admin/login")))
}

async fn enter(admin: &Admin, request: &Request, digest: [u8; 32], next: &str) -> Result<Response> {
    let Some(key) = admin.keys.find(&digest).await? else {
        return Err(Error::new(401, "unauthorized", "this key is unknown or revoked"));
    };
    if !key.allows(Scope::Admin) {
        return Err(Error::new(403, "forbidden", "the dashboard needs a key with the scope admin"));
    }
    let postgres = admin.database.class(Class::Changes);
    let session = admin.seal.close(Purpose::Session, &Pass::issue(&postgres, digest).await?)?;
    let log = "SELECT weir.log_action($1, $2, 'sign-in', 'Sign in', true, NULL)";
    postgres.execute(log, &[&key.name, &request.address()]).await?;
    Ok(Cookie::SESSION.set(response::redirect(next), &session, is_https(&request.request)))
}

/// The form's token is tied to a cookie, so that no other site can sign a browser in with a key of its choosing.
fn ask(admin: &Admin, request: &Request, next: &str, refusal: Option<Error>) -> Result<Response> {
    let known = Cookie::BROWSER.read(request).filter(|id| id.len() == 32 && hex::decode(id).is_ok());
    let browser = known.map_or_else(random_hex::<16>, str::to_owned);
    let token = admin.seal.close(Purpose::Form, &browser)?;
    let page =
        response::html(StatusCode::OK, &SignIn { token, next, refusal: refusal.as_ref().map(response::explain) })?;
    let page = Cookie::BROWSER.set(page, &browser, is_https(&request.request));
    Ok(refusal.iter().fold(page, refusing))
}

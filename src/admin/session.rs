//! Who may see a page or post a form: a live session of a live `admin` key, from the dashboard's own origin.

use std::time::Duration;

use poem::{Response, http::Method};
use serde::{Deserialize, Serialize};

use super::{
    Admin, Request,
    fields::Fields,
    response::{self, Cookie},
    seal::Purpose,
    show::Link,
    visit::{Seen, Visit},
};
use crate::{
    error::{Error, Result},
    http::{Scope, headers::is_https},
    store::{Caller, Class, Postgres, zones},
    telemetry,
    value::{Time, random_hex},
};

pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// Just inside the deadline of every route, whose own answer would be JSON.
const DEADLINE: Duration = Duration::from_millis(4500);

/// What a session's cookie or a sign-in link holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pass {
    pub id: String,
    pub digest: [u8; 32],
    pub expires_at: Time,
}

impl Pass {
    pub async fn issue(postgres: &Postgres, digest: [u8; 32]) -> Result<Self> {
        let now: Time = postgres.value("SELECT weir.now()", &[]).await?;
        Ok(Self { id: random_hex::<16>(), digest, expires_at: Time::from_ms(now.ms() + LIFETIME.as_millis() as i64) })
    }

    /// Returns whether it was still good.
    pub async fn spend(&self, postgres: &Postgres) -> Result<bool> {
        postgres.value("SELECT weir.spend_admin_pass($1, $2)", &[&self.id, &self.expires_at]).await
    }
}

pub async fn guard<F: Future<Output = Result<Response>>>(
    (admin, handler): (Admin, fn(Visit) -> F),
    request: Request,
) -> Result<Response> {
    let mut signed_in = None;
    let answer = async {
        require_own_origin(&request)?;
        let Some(visit) = admit(&admin, &request).await? else {
            let page = (request.request.method() == Method::GET).then(|| request.request.uri().to_string());
            let next = page.filter(|page| page != "/admin").unwrap_or_default();
            return Ok(response::redirect(&Link::to("/admin/login").with("next", next).to_string()));
        };
        signed_in = Some(visit.clone());
        visit.query.check()?;
        visit.form.check()?;
        if request.request.method() == Method::POST {
            require_token(&admin, &visit.form, &visit.pass.id)?;
        }
        handler(visit).await
    };
    let answered = tokio::time::timeout(DEADLINE, answer).await.map_err(Error::from).flatten();
    answered.or_else(|error| {
        if error.is_weirs_fault() {
            telemetry::report("serving the dashboard", &error);
        }
        response::failure(&admin, &request, signed_in.as_ref(), &error)
    })
}

/// The visit, if the request has a session that is still good.
pub async fn admit(admin: &Admin, request: &Request) -> Result<Option<Visit>> {
    let pass = Cookie::SESSION.read(request).and_then(|cookie| admin.seal.open::<Pass>(Purpose::Session, cookie));
    let Some(pass) = pass else { return Ok(None) };
    let Some(key) = admin.keys.find(&pass.digest).await?.filter(|key| key.allows(Scope::Admin)) else {
        return Ok(None);
    };
    Caller::key(&key.digest).adopt();
    let state = "SELECT weir.now(), time_zone, weir.now() AT TIME ZONE time_zone,
        EXISTS (SELECT FROM weir.admin_spent_passes WHERE id = $1) FROM weir.settings";
    let mut connection = admin.database.class(Class::Reads).connection().await?;
    let row = connection.row(state, &[&pass.id]).await?;
    let (now, spent): (Time, bool) = (row.try_get(0)?, row.try_get(3)?);
    let zone = zones::agreeing(&connection, row.try_get(1)?, now, row.try_get(2)?).await?;
    connection.mark_idle();
    drop(connection);
    if spent || now >= pass.expires_at {
        return Ok(None);
    }

    // A refresh may come from another tab, so it leaves the notice for the page that it is meant for.
    let notice = Cookie::NOTICE.read(request).filter(|_| request.header("weir-refresh").is_none());
    let query = Fields::new(request.query.clone());
    // Browsers drop the path segments `.` and `..`, so links give those two names in the query.
    let name = request
        .path_text("name")
        .filter(|&name| name != "-" || !query.has("name"))
        .or(query.optional("name"))
        .unwrap_or_default()
        .to_owned();
    Ok(Some(Visit::new(Seen {
        admin: admin.clone(),
        key: key.name.clone(),
        address: request.address(),
        secure: is_https(&request.request),
        token: admin.seal.close(Purpose::Form, &pass.id)?,
        notice: notice.and_then(|cookie| admin.seal.open(Purpose::Notice, cookie)),
        here: request.request.uri().to_string(),
        form: Fields::new(request.body.0.iter().cloned()),
        zone,
        vitals: admin.sampler.vitals(),
        pass,
        now,
        name,
        query,
    })))
}

/// A form's token must have been made for this session, or before sign-in for this browser.
pub fn require_token(admin: &Admin, form: &Fields, holder: &str) -> Result<()> {
    match admin.seal.open::<String>(Purpose::Form, form.text("csrf")) {
        Some(made_for) if made_for == holder => Ok(()),
        _ => Err(Error::new(403, "stale_form", "this form belongs to another session; reload its page and try again")),
    }
}

/// Another origin may link to a page, and do nothing else.
pub fn require_own_origin(request: &Request) -> Result<()> {
    let own = match (request.header("sec-fetch-site"), request.header("origin")) {
        (Some("same-origin" | "none"), _) | (None, None) => true,
        (Some(_), _) => request.request.method() == Method::GET && request.header("sec-fetch-dest") == Some("document"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| {
            [request.header("host"), request.header("x-forwarded-host")].contains(&Some(host))
        }),
    };
    if own { Ok(()) } else { Err(Error::new(403, "cross_origin", "the dashboard answers only its own pages")) }
}

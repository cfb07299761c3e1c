//! A signed-in request, as handlers and templates see it.

use std::{fmt::Display, net::IpAddr, ops::Deref, sync::Arc};

use askama::{
    Template,
    filters::{HtmlSafe, Safe},
};
use jiff::tz::TimeZone;
use poem::{Response, http::StatusCode};
use serde::{Deserialize, Serialize};

use super::{
    Admin,
    fields::Fields,
    reader::Reader,
    response::{self, Cookie},
    sampler::Vitals,
    seal::Purpose,
    session::Pass,
    show::{self, Link},
};
use crate::{
    error::{Error, Result},
    store::{Caller, Class, Postgres},
    value::{Name, Time},
};

/// Each section's path, title and icon.
const SECTIONS: [(&str, &str, &str); 7] = [
    ("/admin", "Overview", "M2 10h3.5l2.5-6 4 12 2.5-6H18"),
    ("/admin/lines", "Lines", "M3 5h14M3 10h9M3 15h12"),
    ("/admin/rankings", "Rankings", "M4 17v-6M10 17V3M16 17V8"),
    ("/admin/rooms", "Rooms", "M5 17V3h10v14M2 17h16M12 10v.5"),
    ("/admin/outbox", "Outbox", "M3 12v5h14v-5M10 13V3M6 7l4-4 4 4"),
    ("/admin/notifications", "Notifications", "M3.5 14h13L15 12V8A5 5 0 0 0 5 8v4zM8.5 17h3"),
    ("/admin/activity", "Activity", "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 6.5V10l2.5 1.5"),
];

pub struct Seen {
    pub admin: Admin,
    pub pass: Pass,
    /// The name of the key that signed in.
    pub key: String,
    pub address: IpAddr,
    pub secure: bool,
    /// What this session's forms must send back.
    pub token: String,
    pub notice: Option<Notice>,
    /// The path and query that were asked for.
    pub here: String,
    /// The thing that the path names, unchecked.
    pub name: String,
    pub query: Fields,
    pub form: Fields,
    pub now: Time,
    pub zone: TimeZone,
    pub vitals: Vitals,
}

/// What the page after an action says of it.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub good: bool,
    pub text: String,
}

#[derive(Clone)]
pub struct Visit(Arc<Seen>);

impl Deref for Visit {
    type Target = Seen;

    fn deref(&self) -> &Seen {
        &self.0
    }
}

#[derive(Template)]
#[template(path = "admin/layout.html")]
struct Layout<'a> {
    v: &'a Visit,
    title: &'a str,
    section: &'a str,
    content: String,
}

impl Visit {
    pub fn new(seen: Seen) -> Self {
        Self(seen.into())
    }

    pub fn name(&self) -> Result<Name> {
        Name::new("the name", &self.name)
    }

    /// Postgres out of the share of this session's key, also for work that outlives the request.
    pub fn postgres(&self, class: Class) -> Postgres {
        self.admin.database.class(class).for_caller(Caller::key(&self.pass.digest))
    }

    pub async fn read(&self) -> Result<Reader> {
        Reader::begin(&self.postgres(Class::Reads)).await
    }

    pub fn page(&self, title: &str, content: &impl Template) -> Result<Response> {
        let page = self.form.optional("back").unwrap_or(&self.here).replace("/admin/families", "/admin/lines");
        let section = SECTIONS.iter().map(|section| section.0).rfind(|path| page.starts_with(path)).unwrap_or_default();
        let layout = Layout { v: self, title, section, content: content.render().map_err(Error::internal)? };
        let page = response::html(StatusCode::OK, &layout)?;
        Ok(if self.notice.is_some() { Cookie::NOTICE.clear(page) } else { page })
    }

    /// Goes to a page, which shows the notice once.
    pub fn announce(&self, page: &str, good: bool, text: &str) -> Result<Response> {
        // A cookie holds 4 KiB.
        let notice = Notice { good, text: text.chars().take(600).collect() };
        let sealed = self.admin.seal.close(Purpose::Notice, &notice)?;
        Ok(Cookie::NOTICE.set(response::redirect(page), &sealed, self.secure))
    }

    pub fn link(&self, section: &str, name: &str) -> Link {
        Link::of(section, name)
    }

    /// This page with one field of its query changed, from the top of any list that it pages through.
    pub fn here_with(&self, field: &str, value: impl Display) -> Link {
        let kept = self.query.iter().filter(|(name, _)| ![field, "before", "page"].contains(name));
        let path = self.here.split('?').next().unwrap_or_default();
        kept.fold(Link::to(path), |link, (name, value)| link.with(name, value)).with(field, value)
    }

    pub fn seconds_since(&self, time: &Time) -> f64 {
        (self.now.ms() - time.ms()) as f64 / 1000.0
    }

    /// A time relative to now, with the exact one as its tooltip.
    pub fn when(&self, time: &Time) -> Safe<String> {
        let (exact, relative) = (self.local(time, "%Y-%m-%d %H:%M:%S"), show::relative(self.seconds_since(time)));
        Safe(format!(r#"<time datetime="{time}" title="{exact} {}">{relative}</time>"#, self.zone_name()))
    }

    pub fn local(&self, time: &Time, format: &str) -> String {
        self.zone.to_datetime(time.timestamp()).strftime(format).to_string()
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub fn button(&self, action: &'static str, label: &'static str) -> Button<'_> {
        Button { v: self, action, label, style: "", fields: Vec::new() }
    }
}

/// A form that is one button.
#[derive(Template)]
#[template(path = "admin/parts/button.html")]
pub struct Button<'a> {
    v: &'a Visit,
    action: &'static str,
    label: &'static str,
    style: &'static str,
    fields: Vec<(&'static str, String)>,
}

impl Button<'_> {
    pub fn with(mut self, field: &'static str, value: impl Display) -> Self {
        self.fields.push((field, value.to_string()));
        self
    }

    pub fn style(self, style: &'static str) -> Self {
        Self { style, ..self }
    }
}

impl HtmlSafe for Button<'_> {}

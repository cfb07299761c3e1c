//! The dashboard at `/admin`: pages rendered from `templates/admin`, and the actions that their forms post.
//!
//! Every route but sign-in and the assets goes through [`session`], which hands the handler a [`Visit`]. A page reads
//! one snapshot of Postgres ([`reader`]), in time that doesn't grow with the data, and never waits for Redis, whose
//! state the [`sampler`] keeps at hand. An [`action`] is one stored function, logged in the same commit.

mod action;
mod actions;
mod chart;
mod fields;
mod pages;
mod reader;
mod response;
mod sampler;
mod seal;
mod session;
mod show;
mod sign_in;
mod visit;

use std::{collections::BTreeMap, sync::Arc};

use poem::Response;

pub use self::sign_in::sign_in_link;
use self::{sampler::Sampler, seal::Seal, visit::Visit};
use crate::{
    error::Result,
    http::{Access, AddressLimit, Api, Call, Form, Keys},
    store::{Class, Database},
    tasks::Tasks,
    wiring::Wiring,
};

const SIGN_INS_A_MINUTE: u32 = 10;

/// Fields are checked by the pages, which answer a mistake in HTML.
type Request = Call<Form<Vec<(String, String)>>, BTreeMap<String, String>>;
type Admin = Arc<Shared>;

struct Shared {
    database: Database,
    tasks: Tasks,
    keys: Keys,
    seal: Seal,
    sampler: Sampler,
    sign_ins: AddressLimit,
}

pub async fn install(wiring: &mut Wiring) -> anyhow::Result<()> {
    let database = wiring.stores.postgres.clone();
    let admin = Arc::new(Shared {
        seal: Seal::load(&database.class(Class::Changes)).await?,
        database,
        tasks: wiring.tasks.clone(),
        keys: wiring.api.keys(),
        sampler: Sampler::start(wiring),
        sign_ins: AddressLimit::new(SIGN_INS_A_MINUTE, SIGN_INS_A_MINUTE),
    });

    let api = &mut wiring.api;
    api.route("GET /admin/assets/{file}", Access::Open, &(), response::asset, "");
    api.route("GET /admin/login", Access::Open, &admin, sign_in::form, "");
    api.route("POST /admin/login", Access::Open, &admin, sign_in::submit, "");

    let mut routes = Guarded { api, admin };
    routes.add("POST /admin/logout", sign_in::sign_out);
    routes.add("POST /admin/actions/{name}", action::perform);
    routes.add("GET /admin", pages::overview::show);
    routes.add("GET /admin/", pages::overview::show);
    routes.add("GET /admin/lines", pages::lines::list);
    routes.add("GET /admin/lines/{name}", pages::pool::line);
    routes.add("POST /admin/lines/{name}", pages::pool::save_policy);
    routes.add("GET /admin/lines/{name}/usage.csv", pages::export::line);
    routes.add("GET /admin/families/{name}", pages::pool::family);
    routes.add("GET /admin/families/{name}/usage.csv", pages::export::family);
    routes.add("GET /admin/rankings", pages::rankings::list);
    routes.add("GET /admin/rankings/{name}", pages::rankings::show);
    routes.add("GET /admin/rooms", pages::rooms::list);
    routes.add("GET /admin/rooms/{name}", pages::rooms::show);
    routes.add("GET /admin/outbox", pages::outbox::show);
    routes.add("GET /admin/notifications", pages::notifications::list);
    routes.add("GET /admin/notifications/{name}", pages::notifications::show);
    routes.add("GET /admin/activity", pages::activity::list);
    routes.add("GET /admin/{*rest}", pages::unknown);
    Ok(())
}

/// Adds routes that need a session.
struct Guarded<'a> {
    api: &'a mut Api,
    admin: Admin,
}

impl Guarded<'_> {
    fn add<F: Future<Output = Result<Response>> + Send + 'static>(
        &mut self,
        route: &'static str,
        handler: fn(Visit) -> F,
    ) {
        self.api.route(route, Access::Open, &(self.admin.clone(), handler), session::guard, "");
    }
}

//! Metering's HTTP routes.

mod balances;
mod credit;
mod history;
mod policy;
mod settings;
mod usage;

use super::Metering;
use crate::{http::Api, store::Class};

impl Metering {
    pub fn routes(&self, api: &mut Api) {
        let [changes, reads] = &[Class::Changes, Class::Reads].map(|class| self.0.stores.postgres.class(class));
        usage::routes(api, self);
        settings::routes(api, changes, reads);
        policy::routes(api, changes, reads);
        balances::routes(api, reads);
        history::routes(api, reads);
        credit::routes(api, changes, reads);
    }
}

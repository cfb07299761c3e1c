//! `weir dev`: weir with a private Postgres and Redis, kept in one folder. The tests and benchmarks use its servers too.

mod demo;
mod folder;
mod postgres;
mod process;
mod redis;

use std::path::Path;

use anyhow::Result;

pub use self::{
    folder::{Folder, Secrets},
    postgres::{PrivatePostgres, program as postgres_program},
    process::free_port,
    redis::PrivateRedis,
};
use crate::{
    admin,
    app::{App, stop_signal},
    config::{self, ServeConfig},
    http,
    store::{Class, Stores, migrate},
    value::random_hex,
};

pub async fn run(dir: &Path, demo: bool) -> Result<()> {
    let stop = stop_signal()?;
    let mut config = ServeConfig::from_env()?;
    let folder = Folder::claim(dir)?;
    let secrets = folder.secrets()?;
    let _postgres =
        PrivatePostgres::start(&folder.path.join("postgres"), secrets.postgres_port, &secrets.password, &[])?;
    let _redis = PrivateRedis::start(&folder.path.join("redis"), secrets.redis_port, &secrets.password, &[])?;

    let store_config = secrets.store_config()?;
    let stores = Stores::new(&store_config)?;
    migrate::run(&stores.postgres).await?;
    folder.announce();

    let listener = match http::bind(Some("127.0.0.1"), config.port).await {
        Err(_) if config::variable("PORT").is_none() => http::bind(Some("127.0.0.1"), 0).await,
        bound => bound,
    }?;
    let url = format!("http://{}", listener.local_addr()?);
    let key = config.root_key.get_or_insert(secrets.key).clone();
    if demo {
        config.webhook_allow.push(demo::RECEIVER.into());
        demo::prepare(&stores).await?;
    }
    let link = admin::sign_in_link(&stores.postgres.class(Class::Changes), &key).await?;
    let app = App::start(stores, &config).await?;
    if demo {
        demo::start(&app);
    }

    let curl = format!("curl -H 'Authorization: Bearer {key}' -d");
    println!("weir is running, with its data in {}. Ctrl-C stops it.\n", folder.path.display());
    println!("URL  {url}\nKey  {key}\n");
    println!("Open the dashboard (this link signs you in, once):\n{url}{link}\n");
    println!("Look inside:\npsql {}\nredis-cli -u {}\n", store_config.database_url, store_config.redis_url);
    if demo {
        let usage =
            format!(r#"{{"id": "try-{}", "line": "phone-1", "app": "video", "amount": 5000000}}"#, random_hex::<4>());
        println!("Ask for a decision:\n{curl} '{usage}' {url}/v1/usage");
    } else {
        println!("Create a line:\n{curl} '{{\"allowance\": 1000}}' -X PUT {url}/v1/lines/phone-1");
    }
    app.serve(listener, stop).await
}

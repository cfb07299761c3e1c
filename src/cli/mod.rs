//! The command line.

mod doctor;
mod key;

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode, thread::available_parallelism};

use anyhow::Result;
use clap::Parser;
use tokio::runtime::{Builder, Runtime};

use crate::{
    app::{App, stop_signal},
    config::{ServeConfig, StoreConfig, parsed, required, variable},
    dev::{self, Folder},
    http, import,
    store::{Database, Stores, migrate},
    telemetry,
};

/// Exactly-once quota metering on Postgres and Redis.
#[derive(Parser)]
#[command(
    name = "weir",
    version,
    after_help = "DATABASE_URL and REDIS_URL name the stores. \
    Without them, commands other than `serve` use the running `weir dev`."
)]
enum Command {
    /// Serve on loopback, with a private Postgres and Redis
    Dev {
        /// Where the data is kept
        #[arg(long, env = "WEIR_DIR", default_value = ".weir")]
        dir: PathBuf,
        /// Add sample data and live traffic
        #[arg(long)]
        demo: bool,
    },
    /// Bring the database's schema up to date
    Migrate,
    /// Serve HTTP and run all background work
    Serve,
    /// Check the stores and the settings, and say how to fix what is wrong
    Doctor,
    /// Import a CSV or JSON Lines file
    #[command(subcommand)]
    Import(import::Command),
    /// Create, list and revoke API keys
    #[command(subcommand)]
    Key(key::Command),
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    let serves = matches!(command, Command::Serve);
    let run = || {
        telemetry::start_logging(serves, parsed("RUST_LOG")?);
        let runtime = runtime()?;
        let ended = runtime.block_on(run(command));
        // An import that has failed may still be blocked on standard input.
        runtime.shutdown_background();
        ended
    };
    run().unwrap_or_else(|error| {
        if serves && tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{error:#}");
        } else {
            eprintln!("weir: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn runtime() -> Result<Runtime> {
    // The stores do most of the work, often on the same cores, and an idle thread that is woken costs more than it does.
    // But with only one, every step of a batch waits behind callers.
    let cores = available_parallelism()?.get();
    let threads = parsed("TOKIO_WORKER_THREADS")?.map_or(cores.div_ceil(2).max(2).min(cores), NonZeroUsize::get);
    // A store's reply holds up a whole batch, so sockets are polled more often than by default.
    Ok(Builder::new_multi_thread().worker_threads(threads).event_interval(15).enable_all().build()?)
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Dev { dir, demo } => dev::run(&dir, demo).await?,
        Command::Serve => serve().await?,
        Command::Migrate => {
            let done = migrate::run(&Database::new(&store_config()?)?).await?;
            done.iter().for_each(|step| println!("{step}"));
            println!("the schema is up to date");
        }
        Command::Doctor => return doctor::run(&store_config()?, &ServeConfig::from_env()?).await,
        Command::Import(command) => return import::run(command, &store_config()?).await,
        Command::Key(command) => key::run(command, &Database::new(&store_config()?)?).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The stores of a command other than `serve`. Some need no Redis, so its URL may be empty.
fn store_config() -> Result<StoreConfig> {
    match variable("DATABASE_URL") {
        Some(database_url) => StoreConfig::from_env(database_url, variable("REDIS_URL").unwrap_or_default()),
        None => Folder::running(),
    }
}

async fn serve() -> Result<()> {
    let (stop, config) = (stop_signal()?, ServeConfig::from_env()?);
    let stores = Stores::new(&StoreConfig::from_env(required("DATABASE_URL")?, required("REDIS_URL")?)?)?;
    let app = App::start(stores, &config).await?;
    let listener = http::bind(config.host.as_deref(), config.port).await?;
    tracing::info!(address = %listener.local_addr()?, "serving");
    app.serve(listener, stop).await
}

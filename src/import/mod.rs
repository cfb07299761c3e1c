//! `weir import`: CSV and JSON Lines, read as a stream and put through the same code as the HTTP routes.
//!
//! [`records`] splits the file, [`rows`] turns each record into the JSON that a route takes, and a module for each kind
//! of file commits them in batches, in order.

mod cell;
mod events;
mod lines;
mod records;
mod rows;
mod summary;
mod usage;

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use self::{
    cell::{DateOrder, Decimal, Spelling},
    rows::{Field, Rows},
    summary::Summary,
};
use crate::{
    config::StoreConfig,
    error::Result,
    json,
    store::{Class, Database, Postgres, Stores, migrate, zones},
    telemetry,
};

/// How long a batch is tried again for while a store is unavailable.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create or replace lines: line, allowance, and optionally family, family_allowance, qos_rate, since, alert_percents
    Lines(Options),
    /// Decide usage in file order: id, line, amount, and optionally app, occurred_at, mode, hold_seconds
    Usage(Options),
    /// Record a board's events: id, item, metric, and optionally count, occurred_at
    Events {
        /// The board, which must exist
        #[arg(long)]
        board: String,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Clone, clap::Args)]
pub struct Options {
    /// A CSV or JSON Lines file, or - for standard input
    file: PathBuf,
    /// Read a field from a column with another name, as in amount=Bytes
    #[arg(long, value_name = "FIELD=COLUMN", value_parser = pair)]
    map: Vec<(String, String)>,
    /// Give a field the same value in every row, as in mode=record
    #[arg(long, value_name = "FIELD=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Make ids from each row's content and its count among identical rows
    #[arg(long)]
    derive_ids: bool,
    /// Which comes first in dates such as 01/05/2011
    #[arg(long)]
    date_order: Option<DateOrder>,
    /// The decimal mark, which settles numbers such as 1.234
    #[arg(long)]
    decimal: Option<Decimal>,
    /// The zone of times that have no offset [default: the deployment's, or for events the board's]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(field, value)| (field.to_owned(), value.to_owned())).ok_or("write it as FIELD=VALUE")
}

pub async fn run(command: Command, config: &StoreConfig) -> anyhow::Result<ExitCode> {
    let database = Database::new(config)?;
    migrate::require_current(&database).await?;
    let postgres = database.class(Class::Changes);
    let zone: String = postgres.value("SELECT time_zone FROM weir.settings", &[]).await?;
    let stores = || {
        ensure!(!config.redis_url.is_empty(), "REDIS_URL is not set, and this import needs Redis");
        Stores::new(config)
    };
    match command {
        Command::Lines(options) => {
            lines::import(Import::open(options, lines::FIELDS, &postgres, &zone).await?, &postgres).await
        }
        Command::Usage(options) => {
            usage::import(Import::open(options, usage::FIELDS, &postgres, &zone).await?, &stores()?).await
        }
        Command::Events { board, options } => events::import(&board, options, &database).await,
    }
}

/// Rows with their line numbers.
type Numbered<T> = Vec<(u64, Result<T>)>;

/// An import in progress. A thread reads the next batch while this one is committed.
struct Import<T> {
    batches: mpsc::Receiver<io::Result<Numbered<T>>>,
    progress: ProgressBar,
    summary: Summary,
    as_json: bool,
}

impl<T: DeserializeOwned + Clone + Send + 'static> Import<T> {
    /// `zone` is for times that have no offset, unless the options name another.
    async fn open(options: Options, fields: &'static [Field], postgres: &Postgres, zone: &str) -> anyhow::Result<Self> {
        let mut connection = postgres.connection().await?;
        if let Some(zone) = &options.time_zone {
            let known =
                connection.query("SELECT FROM pg_timezone_names WHERE lower(name) = lower($1)", &[zone]).await?;
            ensure!(!known.is_empty(), "{zone} is not a time zone; write one such as Asia/Seoul");
        }
        let zone = zones::read(&connection, options.time_zone.as_deref().unwrap_or(zone)).await?;
        connection.mark_idle();
        let (input, progress) = open_input(&options)?;
        let spelling = Spelling::new(zone, options.date_order, options.decimal);
        let mut rows = Rows::open(progress.wrap_read(input), fields, &options, spelling)?;
        let summary = Summary::new(rows.ignored_columns());

        let (sender, batches) = mpsc::channel(1);
        std::thread::spawn(move || {
            loop {
                let batch: io::Result<Vec<_>> =
                    std::iter::from_fn(|| rows.next().transpose()).take(json::MAX_BATCH_ITEMS).collect();
                if batch.as_ref().is_ok_and(Vec::is_empty) || sender.blocking_send(batch).is_err() {
                    return;
                }
            }
        });
        Ok(Self { batches, progress, summary, as_json: options.json })
    }

    /// Puts every good row through `commit`, which must be safe to repeat, and each answer through `count`.
    async fn run<O>(
        mut self,
        mut commit: impl AsyncFnMut(Vec<T>) -> Result<Vec<Result<O>>>,
        count: impl Fn(&mut Summary, O),
    ) -> anyhow::Result<ExitCode> {
        while let Some(batch) = self.batches.recv().await {
            let (numbers, rows): (Vec<_>, Vec<_>) = batch.context("can't read the file")?.into_iter().unzip();
            let (items, refusals) = json::sift(rows);
            let started = Instant::now();
            let answers = loop {
                match commit(items.clone()).await {
                    Err(error) if error.is_transient() && started.elapsed() < PATIENCE => {
                        self.progress.suspend(|| telemetry::report("importing", &error));
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                    answers => break answers,
                }
            };
            let stopped =
                || format!("stopped near line {}; run the same import again, which repeats nothing", numbers[0]);
            for (&line, answer) in numbers.iter().zip(refusals.merge(answers.with_context(stopped)?)) {
                match answer {
                    Ok(answer) => count(self.summary.imported(), answer),
                    Err(error) => {
                        self.progress.suspend(|| eprintln!("line {line}: {error}"));
                        self.summary.failed(line, &error);
                    }
                }
            }
        }
        self.progress.finish_and_clear();
        self.summary.print(self.as_json)
    }
}

fn open_input(options: &Options) -> anyhow::Result<(Box<dyn Read + Send>, ProgressBar)> {
    if options.file.as_os_str() == "-" {
        let style = ProgressStyle::with_template("{spinner} {bytes} read")?;
        return Ok((Box::new(io::stdin()), ProgressBar::new_spinner().with_style(style)));
    }
    let file = File::open(&options.file).with_context(|| format!("can't open {}", options.file.display()))?;
    let style = ProgressStyle::with_template("{wide_bar} {percent}%, {eta} left")?;
    let progress = ProgressBar::new(file.metadata()?.len()).with_style(style);
    Ok((Box::new(file), progress))
}

//! Brings the schema up to date: refinery runs `sql/migrations`, then the functions and views are installed.
//!
//! Functions and views are edited in place, so `sql/revision` numbers their versions. A binary never replaces those
//! of a later revision, which lets an older release run its own `migrate` after a rollback, as far back as the format is the same.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use include_dir::{Dir, DirEntry, File, include_dir};
use refinery::{Migration, Report, Runner};
use sha2::{Digest, Sha256};
use tokio_postgres::{Client, error::SqlState};

use super::Database;
use crate::error::Error;

static SQL: Dir = include_dir!("$CARGO_MANIFEST_DIR/sql");

/// The newest form of stored data that this binary can work with. A migration records it in `weir.installed`.
const FORMAT: i32 = 2;

/// Returns a line for each thing that it did.
pub async fn run(postgres: &Database) -> Result<Vec<String>> {
    let mut client = connect(postgres).await?;
    let encoding: String = client.query_one("SHOW server_encoding", &[]).await?.get(0);
    ensure!(encoding == "UTF8", "the database's encoding is {encoding}; create it with ENCODING 'UTF8'");

    // The session, and so the lock, ends with the client. Even IF NOT EXISTS needs the right to create.
    client
        .batch_execute(
            "SET client_min_messages = warning; SET statement_timeout = 0; SET lock_timeout = 0;
             SET default_transaction_isolation = 'read committed';
             SELECT pg_advisory_lock(hashtext('weir'), hashtext('migrate'));
             DO $$ BEGIN IF to_regnamespace('weir') IS NULL THEN CREATE SCHEMA weir; END IF; END $$",
        )
        .await
        .map_err(explained)?;

    require_known_format(&client).await?;
    let mut runner = Runner::new(&migrations()?).set_abort_missing(false);
    runner.set_migration_table_name("weir.migrations");
    let mut done = apply(&runner, &mut client).await?;

    if routines_are_behind(&client).await? {
        install_routines(&mut client).await?;
        done.push(format!("installed functions and views, revision {}", revision()));
    } else {
        // A dump that was restored without its privileges leaves every function open to PUBLIC.
        client.batch_execute("SELECT weir.apply_access()").await.map_err(explained)?;
    }
    client.batch_execute("SELECT weir.move_sequences_on()").await.map_err(explained)?;
    Ok(done)
}

/// Traffic queues behind a migration that waits for a table, as one does during a dump. So it gives way, and tries again.
async fn apply(runner: &Runner, client: &mut Client) -> Result<Vec<String>> {
    let describe =
        |report: &Report| Vec::from_iter(report.applied_migrations().iter().map(|one| format!("applied {one}")));
    let mut done = Vec::new();
    client.batch_execute("SET lock_timeout = '300ms'").await?;
    loop {
        let error = match runner.run_async(client).await {
            Ok(report) => break done.extend(describe(&report)),
            Err(error) => error,
        };
        done.extend(error.report().into_iter().flat_map(describe));
        let error = anyhow::Error::from(error);
        let state = error.chain().find_map(|cause| cause.downcast_ref::<tokio_postgres::Error>()?.code());
        if !matches!(state, Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED)) {
            return Err(error.context("a migration failed; `weir doctor` may say why"));
        }
        tracing::warn!("a migration is waiting for another transaction, such as a dump, to end");
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    client.batch_execute("SET lock_timeout = 0").await?;
    Ok(done)
}

/// Fails unless the schema has everything that this binary needs.
pub async fn require_current(postgres: &Database) -> Result<()> {
    let client = connect(postgres).await?;
    require_known_format(&client).await?;
    let applied = match client.query_one("SELECT count(*) FROM weir.migrations", &[]).await {
        Ok(row) => row.get::<_, i64>(0),
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => 0,
        Err(error) => return Err(explained(error)),
    };
    if applied < migrations()?.len() as i64 || routines_are_behind(&client).await? {
        bail!("the database's schema is behind this version of weir, or lacks a part; run `weir migrate`");
    }
    Ok(())
}

async fn require_known_format(client: &Client) -> Result<()> {
    // Format 1 has no such column.
    let format = match client
        .query_one("SELECT coalesce((to_jsonb(i) -> 'format')::integer, 1) FROM weir.installed i", &[])
        .await
    {
        Ok(row) => row.get(0),
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => 0,
        Err(error) => return Err(explained(error)),
    };
    ensure!(
        format <= FORMAT,
        "the database has format {format}, and this version of weir knows formats up to {FORMAT}; run a newer weir, or restore a backup"
    );
    Ok(())
}

fn explained(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error().filter(|error| *error.code() == SqlState::INSUFFICIENT_PRIVILEGE) {
        Some(error) => anyhow!("{}; weir's role must own the schema weir, or be allowed to create it", error.message()),
        None => Error::from(error).into(),
    }
}

async fn connect(postgres: &Database) -> Result<Client> {
    let (client, connection) = postgres.session().await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn routines_are_behind(client: &Client) -> Result<bool> {
    let row = client.query_one("SELECT revision, digest FROM weir.installed", &[]).await?;
    let installed: i32 = row.get(0);
    if installed != revision() {
        return Ok(installed < revision());
    }
    let missing = "SELECT EXISTS (
        SELECT unnest($1::text[]) EXCEPT SELECT proname::text FROM pg_proc WHERE pronamespace = 'weir'::regnamespace
        EXCEPT SELECT relname::text FROM pg_class WHERE relnamespace = 'weir'::regnamespace)";
    Ok(row.get::<_, &str>(1) != digest()
        || client.query_one(missing, &[&Vec::from_iter(routines().flat_map(names_in))]).await?.get(0))
}

/// The names of a file's functions, procedures and views.
fn names_in(file: &'static File<'static>) -> impl Iterator<Item = &'static str> {
    let definitions = text(file).lines().filter(|line| line.starts_with("CREATE OR REPLACE"));
    definitions.filter_map(|line| line.split_once("weir.")?.1.split(['(', ' ']).next())
}

/// Installs every file, and drops the functions that no file has replaced.
async fn install_routines(client: &mut Client) -> Result<()> {
    let mut transaction = client.transaction().await?;
    transaction.batch_execute("SET LOCAL check_function_bodies = off").await?;
    transaction
        .batch_execute(include_str!("../../sql/functions/common/retire_functions.sql"))
        .await
        .map_err(explained)?;
    let names = Vec::from_iter(routines().flat_map(names_in));
    transaction.execute("SELECT weir.mark_functions_old($1)", &[&names]).await.map_err(explained)?;
    for file in routines() {
        let attempt = transaction.transaction().await?;
        let installed = match attempt.batch_execute(text(file)).await {
            // A function's result or parameter names have changed. Views may use the old one until they are replaced.
            Err(error) if error.code() == Some(&SqlState::INVALID_FUNCTION_DEFINITION) => {
                attempt.rollback().await?;
                transaction.execute("SELECT weir.set_functions_aside($1)", &[&Vec::from_iter(names_in(file))]).await?;
                transaction.batch_execute(text(file)).await
            }
            Err(error) => Err(error),
            Ok(()) => attempt.commit().await,
        };
        installed.map_err(Error::from).with_context(|| format!("can't install sql/{}", file.path().display()))?;
    }
    let retired = transaction.batch_execute("SELECT weir.drop_old_functions()").await;
    retired.map_err(Error::from).context("can't drop a function that weir no longer has")?;
    transaction.batch_execute("SELECT weir.apply_access()").await.map_err(Error::from).context("can't grant access")?;
    transaction.execute("UPDATE weir.installed SET revision = $1, digest = $2", &[&revision(), &digest()]).await?;
    Ok(transaction.commit().await?)
}

fn migrations() -> Result<Vec<Migration>> {
    let migration = |file: &'static File<'static>| {
        Migration::unapplied(&file.path().file_stem().unwrap_or_default().to_string_lossy(), text(file))
    };
    Ok(files("migrations").into_iter().map(migration).collect::<Result<_, _>>()?)
}

/// Functions, which may name each other in any order, and then views, which name only tables and functions.
fn routines() -> impl Iterator<Item = &'static File<'static>> {
    files("functions").into_iter().chain(files("views"))
}

pub fn revision() -> i32 {
    let number = SQL.get_file("revision").and_then(|file| text(file).split(' ').next()?.parse().ok());
    number.expect("sql/revision starts with a number")
}

/// Identifies the text of all the functions and views.
pub fn digest() -> String {
    hex::encode(&routines().fold(Sha256::new(), |digest, file| digest.chain_update(file.contents())).finalize()[..8])
}

fn files(folder: &str) -> Vec<&'static File<'static>> {
    let entries = SQL.get_dir(folder).map_or(&[][..], Dir::entries);
    let mut found: Vec<_> = entries
        .iter()
        .flat_map(|entry| match entry {
            DirEntry::Dir(dir) => files(&dir.path().to_string_lossy()),
            DirEntry::File(file) => vec![file],
        })
        .filter(|file| file.path().extension().is_some_and(|extension| extension == "sql"))
        .collect();
    found.sort_by_key(|file| file.path());
    found
}

fn text(file: &'static File<'static>) -> &'static str {
    file.contents_utf8().expect("SQL files are UTF-8")
}

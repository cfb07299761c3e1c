//! `weir key`.

use anyhow::Result;

use crate::{
    http::{Scope, digest_of},
    store::{Class, Database, migrate},
    value::{Time, random_hex},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a key and print it. Only its hash is stored, so it is shown this once
    Create {
        /// What to list and revoke it by [default: a generated name]
        name: Option<String>,
        /// The same, as an option
        #[arg(long = "name", value_name = "NAME", conflicts_with = "name", hide = true)]
        named: Option<String>,
        /// What it may do; separate several with commas
        #[arg(long = "scope", alias = "scopes", required = true, value_delimiter = ',')]
        scopes: Vec<Scope>,
        /// Most requests a second, in each process [default: no limit]
        #[arg(long)]
        rate: Option<i32>,
    },
    /// List the keys that are not revoked
    List,
    /// Revoke a key, in every process
    Revoke { name: String },
}

pub async fn run(command: Command, database: &Database) -> Result<()> {
    migrate::require_current(database).await?;
    let postgres = database.class(Class::Changes);
    match command {
        Command::Create { name, named, scopes, rate } => {
            let secret = format!("weir_{}", random_hex::<20>());
            let scopes: Vec<&str> = scopes.iter().map(Into::into).collect();
            let create = "SELECT weir.create_key($1, $2, $3, $4)";
            let name: String =
                postgres.value(create, &[&name.or(named), &&digest_of(&secret)[..], &scopes, &rate]).await?;
            eprintln!("Created the key {name}. It is not shown again.");
            println!("{secret}");
        }
        Command::List => {
            let live = "SELECT name, array_to_string(scopes, ','), coalesce(rate || '/s', 'none'), created_at
                        FROM weir.keys WHERE revoked_at IS NULL ORDER BY name";
            println!("{:24} {:24} {:10} CREATED", "NAME", "SCOPES", "RATE");
            for row in postgres.query(live, &[]).await? {
                let text = |column| row.get::<_, &str>(column);
                println!("{:24} {:24} {:10} {}", text(0), text(1), text(2), row.get::<_, Time>(3));
            }
        }
        Command::Revoke { name } => {
            postgres.execute("SELECT weir.revoke_key($1)", &[&name]).await?;
            println!("Revoked the key {name}.");
        }
    }
    Ok(())
}

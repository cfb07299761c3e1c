//! The doctor's checks of a schema in use: for what a process can't mend by itself, or only once one runs.

use serde::Deserialize;
use tokio_postgres::Client;

use super::{Report, postgres::ask};

#[derive(Deserialize)]
struct Finding {
    grave: bool,
    check: String,
    finding: String,
    fix: String,
}

pub async fn check(report: &mut Report, session: &Client) {
    match ask::<Vec<Finding>>(session, "SELECT coalesce(json_agg(f), '[]') FROM weir.diagnose() f").await {
        Ok(findings) if findings.is_empty() => report.ok("Upkeep", "nothing is stuck, behind or running out"),
        Ok(findings) => {
            for Finding { grave, check, finding, fix } in findings {
                if grave { report.fail(&check, finding, fix) } else { report.warn(&check, finding, fix) }
            }
        }
        Err(error) => {
            report.fail("Upkeep", error, "look in pg_stat_activity for a transaction that has locked weir's tables")
        }
    }
}

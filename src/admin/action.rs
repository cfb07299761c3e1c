//! How an action is carried out: asked about if it is destructive, then done and logged in one commit.

use std::time::{Duration, Instant};

use askama::Template;
use poem::Response;
use serde_json::Value;
use tokio::{sync::oneshot, time::timeout};

use super::{
    actions,
    response::{explain, own_page},
    visit::Visit,
};
use crate::{
    error::{Error, Result},
    http::refusing,
    store::{Caller, Class},
    telemetry,
};

const QUICK: Duration = Duration::from_millis(3500);

pub struct Action {
    /// What it does, as an order: the words of its confirmation, its notice and its row in the log.
    pub summary: String,
    /// A call of a stored function, which takes its arguments from the JSON object `$1`.
    pub call: &'static str,
    pub arguments: Value,
    /// An expression for what to tell of the call's `result`.
    pub report: &'static str,
    /// What the operator must agree to first.
    pub warning: Option<String>,
    /// Set for a call that may outlast its request: a statement that records its failure, from the arguments, the
    /// seconds that it ran, and the error's code and text.
    pub long: Option<&'static str>,
}

impl Action {
    pub fn new(summary: String, call: &'static str, arguments: Value) -> Self {
        Self { summary, call, arguments, report: "NULL", warning: None, long: None }
    }

    pub fn reporting(self, report: &'static str) -> Self {
        Self { report, ..self }
    }

    pub fn warning(self, warning: impl Into<String>) -> Self {
        Self { warning: Some(warning.into()), ..self }
    }

    /// Returns the notice to show. The work is its own task, so it is logged even if the browser leaves.
    pub async fn run(self, visit: &Visit, name: &str) -> Result<String> {
        let (summary, long) = (self.summary.clone(), self.long.is_some());
        let (work, (reply, answer)) = (self.execute(visit.clone(), name.to_owned()), oneshot::channel());
        tokio::spawn(async move {
            // Once the request has gone, nothing else can log the cause.
            if let Err(Err(error)) = reply.send(work.await)
                && error.is_weirs_fault()
            {
                telemetry::report("finishing an action", &error);
            }
        });
        match timeout(QUICK + Duration::from_millis(500), answer).await {
            Ok(done) => Ok(match done.map_err(Error::internal)?? {
                Some(result) => format!("Done: {summary}. {result}"),
                None => format!("Done: {summary}."),
            }),
            Err(_) if long => Ok(format!("Still running: {summary}. Activity will show how it ended.")),
            Err(elapsed) => Err(elapsed.into()),
        }
    }

    async fn execute(self, visit: Visit, name: String) -> Result<Option<String>> {
        let Self { summary, call, arguments, report, long, .. } = &self;
        let (postgres, started) = (visit.postgres(Class::Changes), Instant::now());
        let statement = format!(
            "WITH arguments AS (SELECT $1::jsonb), done AS MATERIALIZED (SELECT {call} AS result)
             SELECT weir.log_action($2, $3, $4, $5, true, {report}) FROM done"
        );
        let caller = Caller::key(&visit.pass.digest);
        let acting = if long.is_some() {
            visit.postgres(Class::Slow).for_caller(caller.among("publishing"))
        } else {
            postgres.within(QUICK)
        };
        let done = acting.value(&statement, &[arguments, &visit.key, &visit.address, &name, summary]).await;

        if let Err(error) = &done {
            let record = async {
                let log = "SELECT weir.log_action($1, $2, $3, $4, false, $5)";
                postgres.execute(log, &[&visit.key, &visit.address, &name, summary, &explain(error)]).await?;
                let Some(record) = long else { return Ok(()) };
                postgres
                    .execute(record, &[arguments, &started.elapsed().as_secs_f64(), &error.code(), &error.to_string()])
                    .await
            };
            record.await.unwrap_or_else(|error| telemetry::report("logging an action", &error));
        }
        done
    }
}

/// Posts the same fields again.
#[derive(Template)]
#[template(path = "admin/confirm.html")]
struct Confirm<'a> {
    v: &'a Visit,
    summary: &'a str,
    warning: &'a str,
    button: &'a str,
    back: &'a str,
}

pub async fn perform(visit: Visit) -> Result<Response> {
    let (v, back) = (&visit, own_page(visit.form.text("back")));
    let action = match actions::named(&v.name, &v.form) {
        Err(error) if error.status() == 422 => return v.announce(back, false, &explain(&error)),
        action => action?,
    };
    let summary = &action.summary.clone();
    if let Some(warning) = action.warning.as_ref().filter(|_| !v.form.has("confirmed")) {
        let button = summary.split(' ').next().unwrap_or_default();
        return v.page(
            "Confirm",
            &Confirm { v, summary, warning, button: &format!("Yes, {}", button.to_lowercase()), back },
        );
    }
    match action.run(v, &v.name).await {
        Ok(notice) => v.announce(back, true, &notice),
        // The same fields carry the same id, so trying again can't do it twice.
        Err(error) if error.is_transient() => {
            telemetry::report("serving the dashboard", &error);
            let warning = &format!("{} It may or may not have been done. Trying again is safe.", explain(&error));
            Ok(refusing(v.page("Try again", &Confirm { v, summary, warning, button: "Try again", back })?, &error))
        }
        Err(error) if error.is_weirs_fault() => Err(error),
        Err(error) => v.announce(back, false, &format!("Not done: {summary}. {}", explain(&error))),
    }
}

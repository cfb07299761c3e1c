//! Gets notifications into inboxes: batches from HTTP and the stream, and those that SQL has left unnumbered.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use postgres_types::Json as Jsonb;
use prometheus_client::metrics::counter::Counter;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::{sync::Notify, time::sleep};

use super::{TOPIC, request::Notification};
use crate::{
    error::{Error, Result, code},
    http::{Access, Api, Batch, Call, Json},
    json,
    lane::Batcher,
    store::{Caller, Class, Listener, Postgres},
    stream::Intake,
    telemetry::{self, register},
    value::{Name, Time},
    wiring::Wiring,
};

const MAX_BATCH_ITEMS: usize = 2000;
/// Raising a notification in SQL sends no NOTIFY, which would serialize the commits of turns and of applications.
/// So processes poll: closely for a while after they have found one.
const POLL_BUSY: Duration = Duration::from_millis(5);
const POLL_IDLE: Duration = Duration::from_millis(50);
const BUSY_FOR: Duration = Duration::from_secs(1);
/// A step that was too slow once would be again, and every notification waits behind it. So its next try gets longer.
const SLOW_STEP_WITHIN: Duration = Duration::from_secs(30);
/// Commits within this time share one NOTIFY.
const ANNOUNCE_GAP: Duration = Duration::from_millis(5);

static STORED: LazyLock<Counter> = LazyLock::new(|| {
    register("notifications_stored", "New notifications from HTTP and the stream", Counter::default())
});

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "NotificationReceipt")]
struct Receipt {
    id: Name,
    recipient: Name,
    /// Whether this id had been stored before.
    replayed: bool,
}

#[derive(Clone)]
pub struct Store(Batcher<(), Notification, Result<Receipt>>);

#[derive(Clone)]
struct Writer {
    postgres: Postgres,
    listener: Listener,
    unannounced: Arc<Notify>,
}

impl Store {
    pub fn start(wiring: &Wiring) -> Self {
        LazyLock::force(&STORED);
        let (database, listener) = (&wiring.stores.postgres, wiring.listener.clone());
        let upkeep = Writer { postgres: database.class(Class::Upkeep), listener, unannounced: Arc::default() };
        let (numberer, announcer) = (upkeep.clone(), upkeep.clone());
        wiring.tasks.supervise("numbering notifications", move || numberer.clone().keep_numbering());
        wiring.tasks.supervise("announcing notifications", move || announcer.clone().keep_announcing());
        let postgres = database.class(Class::Answers).for_caller(Caller::Work("storing notifications"));
        let writer = Writer { postgres, ..upkeep };
        Self(Batcher::new(MAX_BATCH_ITEMS, move |(), batch| writer.clone().store(batch)))
    }

    pub fn routes(&self, api: &mut Api) {
        api.route("POST /v1/notifications", Access::USAGE, self, send, "Store a notification, once per id");
        api.route("POST /v1/notifications/batch", Access::USAGE, self, send_batch, "Store notifications, in order");
    }

    pub fn intake(self) -> Intake {
        Intake::new("notifications", move |entries: Vec<(Notification, Time)>| {
            self.clone().store_all(entries.into_iter().map(|(notification, _)| notification).collect())
        })
    }

    async fn store_all(self, notifications: Vec<Notification>) -> Result<Vec<Result<Receipt>>> {
        let (good, refusals) = json::sift(notifications.into_iter().map(Notification::checked));
        Ok(refusals.merge(self.0.submit(&(), good).await?))
    }
}

async fn send(store: Store, call: Call<Json<Notification>>) -> Result<Json<Receipt>> {
    store.0.submit_one(&(), call.body.0.checked()?).await?.map(Json)
}

async fn send_batch(store: Store, call: Call<Batch<Notification>>) -> Result<Batch<Receipt>> {
    call.body.answer(|notifications| store.store_all(notifications)).await
}

impl Writer {
    async fn store(self, batch: Vec<Notification>) -> Result<Vec<Result<Receipt>>> {
        let column = |field: fn(&Notification) -> Option<&str>| batch.iter().map(field).collect::<Vec<_>>();
        let (ids, recipients) = (column(|sent| Some(&sent.id)), column(|sent| Some(&sent.recipient)));
        let (kinds, titles) = (column(|sent| Some(&sent.kind)), column(|sent| Some(&sent.title)));
        let bodies = column(|sent| sent.body.as_deref());
        let data: Vec<_> = batch.iter().map(|sent| sent.data.as_ref().map(Jsonb)).collect();
        let sql = "SELECT weir.store_notifications($1, $2, $3, $4, $5, $6)";
        let row = self.postgres.row(sql, &[&ids, &recipients, &kinds, &titles, &bodies, &data]).await?;
        self.announce();

        let outcomes: Vec<&str> = row.try_get(0)?;
        STORED.inc_by(outcomes.iter().filter(|&&outcome| outcome == "stored").count() as u64);
        let answer = |(Notification { id, recipient, .. }, outcome)| match outcome {
            "conflict" => {
                let detail = format!("id \"{id}\" was used for a different notification; a new one needs a new id");
                Err(Error::new(409, "id_conflict", detail))
            }
            outcome => Ok(Receipt { id, recipient, replayed: outcome == "replayed" }),
        };
        Ok(batch.into_iter().zip(outcomes).map(answer).collect())
    }

    async fn keep_numbering(self) {
        let (mut busy_until, patient) = (Instant::now(), self.postgres.within(SLOW_STEP_WITHIN));
        let step = "SELECT weir.number_notifications()";
        loop {
            let numbered = match self.postgres.value::<i32>(step, &[]).await {
                Err(error) if error.is(code::TIMEOUT) => patient.value(step, &[]).await,
                numbered => numbered,
            };
            match numbered {
                Ok(0) => {}
                Ok(_) => {
                    self.announce();
                    busy_until = Instant::now() + BUSY_FOR;
                }
                Err(error) => telemetry::report("numbering notifications", &error),
            }
            sleep(if Instant::now() < busy_until { POLL_BUSY } else { POLL_IDLE }).await;
        }
    }

    /// Wakes this process now, and the others shortly. They poll too, so a lost wake-up is only a delay.
    fn announce(&self) {
        self.listener.wake(TOPIC, None);
        self.unannounced.notify_one();
    }

    async fn keep_announcing(self) {
        loop {
            self.unannounced.notified().await;
            if let Err(error) = self.postgres.execute("SELECT pg_notify('weir', $1)", &[&TOPIC]).await {
                telemetry::report("announcing notifications", &error);
            }
            sleep(ANNOUNCE_GAP).await;
        }
    }
}

//! Managing webhooks, and their log of deliveries.

use postgres_types::Json as Jsonb;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use super::guard::Guard;
use crate::{
    error::Result,
    http::{Access, Api, Call, Json, Page, cursor},
    store::Postgres,
    value::{Bounded, Name, Time},
};

pub fn routes(api: &mut Api, changes: &Postgres, reads: &Postgres, guard: &Guard) {
    // A URL is often a credential, so even reading one needs `manage`.
    let (manage, guarded) = (Access::MANAGE, (changes.clone(), guard.clone()));
    api.route("GET /v1/webhooks", manage, reads, list, "List the webhooks, without their secrets");
    api.route("PUT /v1/webhooks/{name}", manage, &guarded, put, "Create, replace or enable a webhook");
    api.route("GET /v1/webhooks/{name}", manage, reads, get, "Read a webhook");
    api.route("DELETE /v1/webhooks/{name}", manage, changes, delete, "Delete a webhook and its deliveries");
    api.route("POST /v1/webhooks/{name}/rotate", manage, changes, rotate, "Give a webhook a new secret");
    api.route("POST /v1/webhooks/{name}/replay", manage, changes, replay, "Send dead deliveries again");
    let summary = "List a webhook's deliveries and their attempts, newest first";
    api.route("GET /v1/webhooks/{name}/deliveries", Access::READ_OR_MANAGE, reads, deliveries, summary);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WebhookSettings {
    url: String,
    /// The kinds of notification to send. Every kind if left out.
    kinds: Option<Vec<Name>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum BreakerState {
    Closed,
    Open,
    Probing,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Webhook {
    name: Name,
    url: String,
    kinds: Option<Vec<Name>>,
    /// Whether it has answered 410 since it was last PUT.
    disabled: bool,
    breaker: BreakerState,
    /// `whsec_…`, for a Standard Webhooks library. Left out of the list.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

async fn list(postgres: Postgres, _: Call) -> Result<Json<Page<Webhook>>> {
    let all = "SELECT coalesce(json_agg(w ORDER BY name), '[]')
        FROM (SELECT name, url, kinds, disabled, breaker FROM weir.webhooks) w";
    Ok(Json(Page { items: postgres.json(all, &[]).await?, next: None }))
}

async fn put((postgres, guard): (Postgres, Guard), call: Call<Json<WebhookSettings>>) -> Result<Json<Webhook>> {
    let (name, WebhookSettings { url, kinds }) = (call.path("name")?, call.body.0);
    guard.check(&url).await?;
    postgres.json("SELECT weir.put_webhook($1, $2, $3)", &[&name, &url, &kinds]).await.map(Json)
}

async fn get(postgres: Postgres, call: Call) -> Result<Json<Webhook>> {
    postgres.json("SELECT weir.describe_webhook($1)", &[&call.path("name")?]).await.map(Json)
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct DeletedWebhook {
    name: Name,
    deleted: bool,
}

async fn delete(postgres: Postgres, call: Call) -> Result<Json<DeletedWebhook>> {
    postgres.json("SELECT weir.delete_webhook($1)", &[&call.path("name")?]).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SecretRotation {
    /// How long earlier secrets go on signing too: a day by default, and at most 30 days.
    overlap_seconds: Option<Bounded<0, 2_592_000>>,
}

async fn rotate(postgres: Postgres, call: Call<Option<Json<SecretRotation>>>) -> Result<Json<Webhook>> {
    let (name, overlap_seconds) = (call.path("name")?, call.body.and_then(|body| body.0.overlap_seconds));
    postgres.json("SELECT weir.rotate_webhook_secret($1, $2::bigint)", &[&name, &overlap_seconds]).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeliveryReplay {
    /// One delivery's `id`.
    id: Option<Bounded<1, { (1 << 53) - 1 }>>,
    /// Or every dead delivery of a notification created at or after this time.
    since: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct RequeuedDeliveries {
    requeued: i64,
    /// One call takes 20,000. If there were more, call again.
    more: bool,
}

async fn replay(postgres: Postgres, call: Call<Json<DeliveryReplay>>) -> Result<Json<RequeuedDeliveries>> {
    let (name, DeliveryReplay { id, since }) = (call.path("name")?, call.body.0);
    postgres.json("SELECT weir.replay_deliveries($1, $2, $3)", &[&name, &id, &since]).await.map(Json)
}

#[derive(Clone, Copy, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum DeliveryStatus {
    Pending,
    Succeeded,
    /// It will be tried again.
    Failed,
    Dead,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DeliveryQuery {
    /// Only deliveries with this status.
    status: Option<DeliveryStatus>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// Items on a page, 100 by default.
    limit: Option<Bounded<1, 1000>>,
}

#[derive(Serialize, JsonSchema)]
struct Delivery {
    id: i64,
    /// The `webhook-id` header of each attempt.
    webhook_id: String,
    /// The notification's id.
    notification: String,
    recipient: String,
    kind: String,
    #[schemars(with = "DeliveryStatus")]
    status: String,
    /// Since it was made or replayed.
    attempts: i32,
    created_at: Time,
    next_attempt_at: Option<Time>,
    history: Vec<DeliveryAttempt>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct DeliveryAttempt {
    at: Time,
    /// The HTTP status, if there was an answer.
    status: Option<u16>,
    error: Option<String>,
    duration_ms: Option<u64>,
}

impl Delivery {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            webhook_id: row.try_get("webhook_id")?,
            notification: row.try_get("notification")?,
            recipient: row.try_get("recipient")?,
            kind: row.try_get("kind")?,
            status: row.try_get("status")?,
            attempts: row.try_get("attempts")?,
            created_at: row.try_get("created_at")?,
            next_attempt_at: row.try_get("next_attempt_at")?,
            history: row.try_get::<_, Jsonb<_>>("history")?.0,
        })
    }
}

async fn deliveries(postgres: Postgres, call: Call<(), DeliveryQuery>) -> Result<Json<Page<Delivery>>> {
    let (name, query) = (call.path("name")?, call.query);
    let (status, limit) = (query.status.map(<&str>::from), query.limit.map_or(100, Bounded::get));
    let before: Option<i64> = query.cursor.as_deref().map(cursor).transpose()?;
    let page = "SELECT * FROM weir.list_deliveries($1, $2, $3, $4)";
    let rows = postgres.query(page, &[&name, &status, &before, &(limit + 1)]).await?;
    let item = |row| Delivery::read(row).map(|delivery| (delivery.id.to_string(), delivery));
    Ok(Json(Page::new(rows.iter().map(item).collect::<Result<_>>()?, limit)))
}

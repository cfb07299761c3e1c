//! Sample data and live traffic for `weir dev --demo`. Its webhooks go to a receiver of its own, on loopback.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use poem::{Request as Call, Server, endpoint::make_sync, http::StatusCode, listener::TcpAcceptor};
use serde_json::{Value, json};

use crate::{
    app::App,
    error::{Error, Result},
    metering::{Metering, Request},
    store::{Class, Database, Postgres, Stores},
    value::random_hex,
};

const APPS: [(&str, u64); 5] =
    [("video", 4_000_000), ("music", 800_000), ("web", 500_000), ("maps", 200_000), ("chat", 40_000)];
/// Where the demo's webhooks go, which must be allowed.
pub const RECEIVER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// What happens each second besides usage. `$1` is how busy it is, from 0 to 1.
const HAPPENINGS: [&str; 5] = [
    "SELECT weir.join_room(room, ARRAY(
        SELECT DISTINCT 'visitor-' || (random() * 4000)::integer FROM generate_series(0, (most * $1::float8)::integer)))
     FROM (VALUES ('phone-launch', 18), ('support-chat', 1)) busy (room, most) JOIN weir.room_status USING (room) WHERE state <> 'closed'",
    "SELECT weir.record_event('accessories', gen_random_uuid()::text, 'sku-' || 1 + floor(random() ^ 1.5 * 14),
        (ARRAY['view', 'view', 'like', 'sale'])[1 + floor(random() * 4)]) FROM generate_series(0, (8 * $1::float8)::integer)",
    "SELECT weir.record_event('apps', gen_random_uuid()::text, app, 'open')
     FROM unnest('{video,music,web,maps,chat}'::text[]) app WHERE random() < $1",
    "SELECT weir.refill('top-up-' || left(gen_random_uuid()::text, 8), 1e8, line => 'phone-' || 2 + floor(random() * 49), expires => 'month')
     WHERE random() < $1::float8 / 3",
    "SELECT weir.notify(gen_random_uuid()::text, 'phone-' || 2 + floor(random() * 49), kind, title)
     FROM (VALUES ('invoice.ready', 'Your invoice is ready'), ('order.shipped', 'Your order is on its way')) n (kind, title)
     WHERE random() < $1::float8 / 2",
];

/// Runs before weir starts, so that the past is not charted as traffic, and no delivery goes to an earlier run's port.
pub async fn prepare(stores: &Stores<Database>) -> anyhow::Result<()> {
    let postgres = &stores.postgres.class(Class::Slow);
    let transaction = postgres.transaction().await?;
    transaction.script(include_str!("demo.sql")).await?;
    transaction.commit().await?;
    if postgres.value("SELECT NOT EXISTS (SELECT FROM weir.daily_usage WHERE line = 'phone-2')", &[]).await? {
        Metering::new(stores).answer_all(past_usage()?).await?;
        // A mistyped line and a mistyped amount, which become dead letters.
        send(stores, &json!({"id": "typo-1", "line": "phone-404", "amount": 1000})).await?;
        send(stores, &json!({"id": "typo-2", "line": "phone-2", "amount": "12 MB"})).await?;
    }
    start_receiver(postgres).await
}

async fn start_receiver(postgres: &Postgres) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind((RECEIVER, 0)).await?;
    let webhooks = "
        SELECT weir.put_webhook(name, $1::text || name, kinds::text[])
        FROM (VALUES ('demo-billing', '{invoice.ready,pool.threshold}'), ('demo-warehouse', '{order.shipped}')) w (name, kinds)";
    postgres.execute(webhooks, &[&format!("http://{}/", listener.local_addr()?)]).await?;
    // The warehouse is down for one minute in three, which opens its breaker.
    let receiver = make_sync(|call: Call| {
        let down = call.uri().path() == "/demo-warehouse" && Timestamp::now().as_second() % 180 < 60;
        if down { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::NO_CONTENT }
    });
    tokio::spawn(Server::new_with_acceptor(TcpAcceptor::from_tokio(listener)?).run(receiver));
    Ok(())
}

pub fn start(app: &App) {
    let (metering, stores) = (app.metering.clone(), app.stores.clone());
    app.tasks.every("the demo's usage", Duration::from_millis(250), move || use_data(metering.clone()));
    app.tasks.every("the demo", Duration::from_secs(1), move || happen(stores.clone()));
}

/// Rises and falls over a few minutes, between 0 and 1.
fn bustle() -> f64 {
    let seconds = Timestamp::now().as_second() as f64;
    0.55 + 0.3 * (seconds / 25.0).sin() + 0.15 * (seconds / 7.0).sin()
}

/// phone-1 is left alone, for the printed `curl` line.
fn usage() -> Value {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let (app, most) = APPS[COUNT.fetch_add(1, Relaxed) as usize % APPS.len()];
    let (line, amount) = (format!("phone-{}", rand::random_range(2..=50)), rand::random_range(1..most));
    json!({"id": random_hex::<8>(), "line": line, "app": app, "amount": amount})
}

fn request(usage: Value) -> Result<Request> {
    Ok(Request::usage(serde_json::from_value(usage).map_err(Error::internal)?, None))
}

/// A month of days for the charts, a few records to each.
fn past_usage() -> Result<Vec<Request>> {
    let record = |n: i64| {
        let mut usage = usage();
        usage["mode"] = json!("record");
        usage["amount"] = json!(usage["amount"].as_u64().map(|amount| amount * 15 + 4_000_000));
        usage["occurred_at"] = json!(Timestamp::now() - SignedDuration::from_mins(n * 4));
        request(usage)
    };
    (1..=31 * 360).rev().map(record).collect()
}

async fn use_data(metering: Metering) -> Result<bool> {
    let requests = (0..(bustle() * 12.0) as usize + rand::random_range(0..4)).map(|_| request(usage()));
    metering.answer_all(requests.collect::<Result<_>>()?).await?;
    Ok(false)
}

async fn happen(stores: Stores<Database>) -> Result<bool> {
    for sql in HAPPENINGS {
        match stores.postgres.class(Class::Changes).execute(sql, &[&bustle()]).await {
            // Whoever is trying weir may have closed a line or changed a board.
            Err(error) if !error.is_weirs_fault() => {}
            done => done?,
        }
    }
    send(&stores, &usage()).await.map(|()| false)
}

async fn send(stores: &Stores<Database>, usage: &Value) -> Result<()> {
    let mut add = redis::cmd("XADD");
    add.arg((stores.redis.key("stream:usage"), "MAXLEN", "~", 10_000, "*", "payload", usage.to_string()));
    stores.redis.command(&add).await
}

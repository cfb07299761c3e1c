//! Wires the features to the mechanisms, and runs a serving process.

use std::time::Duration;

use poem::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    admin,
    config::ServeConfig,
    error::Result,
    http::{self, Access, Api, Call, Json, Keys},
    metering::{self, Metering},
    metrics::Metrics,
    notifications,
    outbox::{audit::Auditor, relay::Relay},
    rankings, rooms,
    store::{Health, Listener, Status, Stores, migrate},
    stream::Consumer,
    tasks::Tasks,
    wiring::Wiring,
};

/// With the 10 s that requests get, these keep a stop well within the 30 s after which platforms kill a process.
const TURNS_END_WITHIN: Duration = Duration::from_secs(4);
const SOCKETS_CLOSE_WITHIN: Duration = Duration::from_secs(3);

pub struct App {
    pub stores: Stores,
    pub tasks: Tasks,
    pub metering: Metering,
    api: Api,
}

impl App {
    /// Checks the schema and starts the background work. Redis may be down.
    pub async fn start(stores: Stores, config: &ServeConfig) -> anyhow::Result<Self> {
        let postgres = &stores.postgres;
        migrate::require_current(postgres).await?;
        let (tasks, listener) = (Tasks::default(), Listener::default());
        let keys = Keys::new(postgres, config.root_key.as_deref());
        let mut wiring =
            Wiring::new(&stores, &tasks, &listener, Api::new(keys.clone(), config.trusted_proxies.clone()));
        let metering = metering::install(&mut wiring);
        rankings::install(&mut wiring, config);
        rooms::install(&mut wiring, config).await?;
        notifications::install(&mut wiring, config).await?;
        admin::install(&mut wiring).await?;

        let Wiring { mut api, feeds, checks, intakes, gauges, .. } = wiring;
        api.route("GET /healthz", Access::Open, &(), alive, "Say that the process is up");
        api.route(
            "GET /readyz",
            Access::Open,
            &stores,
            ready,
            "Say whether each store answers; 503 if Postgres doesn't",
        );
        api.also_answers("GET /readyz", 503, "Postgres doesn't answer.");
        let stream_redis = stores.stream_redis(config)?;
        Metrics::new(&stores, stream_redis.clone(), gauges).route(&mut api);
        api.document()?;

        let stream_redis = stream_redis.unwrap_or_else(|| stores.redis.clone());
        intakes.into_iter().for_each(|intake| tasks.spawn(Consumer::new(postgres, &stream_redis, intake).run()));
        tasks.spawn(Relay { stores: stores.clone(), feeds }.run(listener.subscribe("outbox")));
        tasks.spawn(Auditor { postgres: postgres.clone(), checks }.run(listener.subscribe("audit")));
        tasks.spawn(keys.keep_fresh(listener.subscribe("keys")));
        tasks.spawn(listener.run(postgres.clone()));
        tasks.every_sql(postgres, Duration::from_secs(10), "SELECT weir.prune_outbox()");
        Ok(Self { stores, tasks, metering, api })
    }

    /// Serves until `stop` is ready. Then it finishes the requests in progress and the open turns, and closes sockets.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let stop = async {
            stop.await;
            tracing::info!("stopping");
        };
        let sockets = http::serve(listener, self.api, stop).await?;
        // Cutting a turn short would be safe, but would make its lane reset.
        let _ = timeout(TURNS_END_WITHIN, self.stores.postgres.finish_turns()).await;
        let _ = timeout(SOCKETS_CLOSE_WITHIN, async { tokio::join!(self.tasks.stop(), sockets.wait()) }).await;
        tracing::info!("stopped");
        Ok(())
    }
}

/// Ready at SIGTERM or SIGINT. From this call on, neither signal kills the process, however often it comes.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[derive(Serialize, JsonSchema)]
struct Alive {
    status: Status,
}

async fn alive((): (), _: Call) -> Result<Json<Alive>> {
    Ok(Json(Alive { status: Status::Ok }))
}

async fn ready(stores: Stores, _: Call) -> Result<(StatusCode, Json<Health>)> {
    let health = stores.health().await;
    Ok((if health.postgres == Status::Ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health)))
}

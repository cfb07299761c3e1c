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
    limits::Limits,
    metering::{self, Metering},
    metrics::Metrics,
    notifications,
    outbox::{audit::Auditor, relay::Relay},
    rankings, rooms,
    store::{Class, Database, Health, Listener, Status, Stores, migrate},
    stream::Consumer,
    tasks::Tasks,
    watchdog,
    wiring::Wiring,
};

/// With the 10 s that requests get, these keep a stop well within the 30 s after which platforms kill a process.
const TURNS_END_WITHIN: Duration = Duration::from_secs(4);
const SOCKETS_CLOSE_WITHIN: Duration = Duration::from_secs(3);

pub struct App {
    pub stores: Stores<Database>,
    pub tasks: Tasks,
    pub metering: Metering,
    api: Api,
    limits: Limits,
}

impl App {
    /// Checks the schema and starts the background work. Redis may be down.
    pub async fn start(stores: Stores<Database>, config: &ServeConfig) -> anyhow::Result<Self> {
        let postgres = &stores.postgres;
        migrate::require_current(postgres).await?;
        let (tasks, listener) = (Tasks::default(), Listener::default());
        let limits = Limits::claim(config, postgres.most_connections())?;
        let keys = Keys::new(postgres, config.root_key.as_deref());
        let mut wiring =
            Wiring::new(&stores, limits, &tasks, &listener, Api::new(keys.clone(), config.trusted_proxies.clone()));
        let metering = metering::install(&mut wiring);
        rankings::install(&mut wiring, config);
        rooms::install(&mut wiring, config).await?;
        notifications::install(&mut wiring, config).await?;
        admin::install(&mut wiring).await?;

        let Wiring { mut api, feeds, checks, intakes, gauges, .. } = wiring;
        api.route(
            "GET /healthz",
            Access::Open,
            &tasks,
            alive,
            "Say that the process is up, and which of its tasks keep failing",
        );
        api.route(
            "GET /readyz",
            Access::Open,
            &stores,
            ready,
            "Say whether each store answers; 503 if Postgres doesn't, or is read-only",
        );
        api.also_answers("GET /readyz", 503, "Postgres doesn't answer, or is read-only.");
        let stream_redis = stores.stream_redis(config)?;
        Metrics::new(&stores, stream_redis.clone(), gauges).route(&mut api);
        api.document()?;

        let stream_redis = stream_redis.unwrap_or_else(|| stores.redis.clone());
        for intake in intakes {
            let (upkeep, redis) = (postgres.class(Class::Upkeep), stream_redis.clone());
            tasks.supervise("reading a stream", move || Consumer::new(&upkeep, &redis, intake.clone()).run());
        }
        let (relay, wakeups) = (Relay { stores: stores.class(Class::Upkeep), feeds }, listener.subscribe("outbox"));
        tasks.supervise("relaying", move || relay.clone().run(wakeups.clone()));
        let auditor = Auditor { postgres: postgres.class(Class::Upkeep), checks: checks.into() };
        let wakeups = listener.subscribe("audit");
        tasks.supervise("auditing", move || auditor.clone().run(wakeups.clone()));
        let wakeups = listener.subscribe("keys");
        tasks.supervise("refreshing keys", move || keys.clone().keep_fresh(wakeups.clone()));
        let database = postgres.clone();
        tasks.supervise("listening", move || listener.clone().run(database.clone()));
        for redis in [stores.redis.clone(), stream_redis] {
            tasks.every("finding Redis's nodes", Duration::from_secs(10), move || {
                let redis = redis.clone();
                async move { redis.discover().await.map(|()| false) }
            });
        }
        tasks.chore("pruning the outbox", postgres, Duration::from_secs(10), "SELECT weir.prune_outbox()");
        watchdog::start(postgres, &tasks);
        Ok(Self { stores, tasks, metering, api, limits })
    }

    /// Serves until `stop` is ready. Then it finishes the requests in progress and the open turns, and closes sockets.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let stop = async {
            stop.await;
            tracing::info!("stopping");
        };
        let sockets = http::serve(listener, self.api, self.limits.connections, stop).await?;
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
    /// `ok`, or `degraded` if there are failing tasks.
    status: &'static str,
    /// Background tasks that have panicked in the last five minutes. Each was started again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failing_tasks: Vec<&'static str>,
}

/// A degraded process still answers 200. Restarting it would stop its answers too, and the task would fail again.
async fn alive(tasks: Tasks, _: Call) -> Result<Json<Alive>> {
    let failing_tasks = tasks.failing();
    Ok(Json(Alive { status: if failing_tasks.is_empty() { "ok" } else { "degraded" }, failing_tasks }))
}

async fn ready(stores: Stores<Database>, _: Call) -> Result<(StatusCode, Json<Health>)> {
    let health = stores.health().await;
    Ok((if health.postgres == Status::Ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health)))
}

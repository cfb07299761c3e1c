//! R: the usual design that promises nothing. A minimal server makes one Redis script call a request, and keeps no ledger.

use std::sync::LazyLock;

use poem::{
    EndpointExt, Route, Server, handler,
    listener::TcpListener,
    post,
    web::{Data, Json},
};
use redis::{Script, aio::MultiplexedConnection};
use serde::{Deserialize, Serialize};

use crate::{
    bench::Bench,
    metering::{LINES, SINGLE},
    support::Client,
};

static SPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("reference.lua")));

#[derive(Deserialize)]
struct Usage {
    line: String,
    amount: i64,
}

#[derive(Serialize)]
struct Decision {
    individual: i64,
    shared: i64,
    remaining: i64,
}

#[handler]
async fn decide(Json(usage): Json<Usage>, Data(redis): Data<&MultiplexedConnection>) -> Json<Decision> {
    let day = jiff::Timestamp::now().as_second() / 86_400;
    let (individual, shared, remaining) =
        SPEND.key(usage.line).arg(day).arg(usage.amount).invoke_async(&mut redis.clone()).await.unwrap();
    Json(Decision { individual, shared, remaining })
}

/// Measures it under the standard load of single requests.
pub async fn measure(bench: &Bench) -> f64 {
    const PLENTY: i64 = 1_000_000_000_000_000;
    let mut redis = redis::Client::open(bench.redis_url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    let mut fill = redis::pipe();
    for n in 0..LINES {
        let (family, left) = (format!("family-{}", n / 4), if n % 4 == 0 { 0 } else { PLENTY });
        fill.set(&family, PLENTY);
        fill.cmd("HSET").arg((format!("line-{n}"), "left", left, "daily_limit", PLENTY / 10, "family", family));
    }
    fill.exec_async(&mut redis).await.unwrap();

    let address = format!("127.0.0.1:{}", weir::dev::free_port().unwrap());
    let client = Client::new(&format!("http://{address}"), "none");
    let routes = Route::new().at("/v1/usage", post(decide)).data(redis);
    let server = tokio::spawn(Server::new(TcpListener::bind(address)).run(routes));
    let first = client.post("/v1/usage", serde_json::json!({"line": "line-0", "amount": 5})).await.ok();
    assert_eq!(first["shared"], 5);
    let load = bench.wrk(&client, "usage", SINGLE.connections, &["1", &LINES.to_string()]).await;
    server.abort();
    bench.rate("R: Redis alone, single", load.per_second(), &load.latency());
    load.per_second()
}

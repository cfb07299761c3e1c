mod alerts;
mod credit;
mod deciding;
mod faults;
mod lanes;
mod ledger;
pub mod model;
mod property;
mod retention;
mod rules;

use serde_json::{Value, json};
use weir::metering::pool::Terms;

use crate::support::{Client, Stack};

/// Marks the script call that stores a turn's pools.
pub const STORING: &str = "\r\nadd\r\n";

/// The answer to a request for usage.
pub async fn spend(client: &Client, line: &str, id: &str, amount: i64) -> Value {
    client.post("/v1/usage", json!({"id": id, "line": line, "amount": amount})).await.ok()
}

/// Changes a line's entry in place, which only an audit can notice.
pub async fn edit_allowance_in_redis(stack: &Stack, line: &str, allowance: i64) {
    let route = &stack.rows(&format!("SELECT line, lane FROM weir.routes('{{{line}}}')")).await[0];
    let (key, field) = (format!("weir:{{{}}}:pools:1", route["lane"].as_str().unwrap()), format!("t{}", route["line"]));
    let entry: Vec<u8> = stack.redis(&["HGET", &key, &field]);
    let (version, terms) = entry.split_at(entry.iter().position(|&byte| byte == b':').unwrap() + 1);
    let mut terms: Terms = postcard::from_bytes(terms).unwrap();
    terms.allowances[0].1 = Some(allowance);
    let edited = [version, &postcard::to_vec(&terms).unwrap()].concat();
    redis::cmd("HSET").arg((key, field, edited)).exec(&mut stack.redis_connection()).unwrap();
}

/// The line of the process's metrics that counts the pools which it has loaded from Postgres.
async fn pools_loaded(weir: &Client) -> String {
    weir.get("/metrics").await.text.lines().find(|line| line.starts_with("weir_pools_loaded_total")).unwrap().into()
}

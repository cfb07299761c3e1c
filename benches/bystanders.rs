//! The calls that must go on whatever else happens, made at a steady rate and timed.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::{task::JoinSet, time::interval};
use weir::value::random_hex;

use crate::{
    bench::Bench,
    support::{Client, Process},
};

const KINDS: [&str; 4] = ["decisions", "joins", "polls", "refills"];
/// Of each kind. A call is sent on time whether or not the last was answered, so a stall counts for every call that it delays.
const EVERY: Duration = Duration::from_millis(20);

pub struct Bystanders {
    client: Client,
    tickets: Vec<String>,
}

impl Bystanders {
    /// Prints the heading of the table that `during` adds to.
    pub async fn new(bench: &Bench, process: &Process) -> Self {
        bench.sql("SELECT weir.put_line('bystander' || n, 1e12) FROM generate_series(0, 99) n").await;
        process.put("/v1/rooms/bystanders", json!({"capacity": 0, "absent_seconds": 3600})).await.ok();
        let mut tickets = Vec::new();
        for n in 0..50 {
            let joined = process.post("/v1/rooms/bystanders/join", json!({"member": format!("m{n}")})).await.ok();
            tickets.push(format!("/v1/tickets/{}", joined["ticket"].as_str().unwrap()));
        }
        bench.figure(
            "p99 in ms, meanwhile",
            format_args!("{}  failed", KINDS.map(|kind| format!("{kind:>10}")).concat()),
        );
        Self { client: Client::clone(process), tickets }
    }

    fn call(&self, kind: usize, n: usize) -> (&'static str, String, Option<Value>) {
        let usage = json!({"id": random_hex::<8>(), "line": format!("bystander{}", n % 100), "amount": 1});
        match KINDS[kind] {
            "decisions" => ("POST", "/v1/usage".into(), Some(usage)),
            "joins" => ("POST", "/v1/rooms/bystanders/join".into(), Some(json!({"member": usage["id"]}))),
            "polls" => ("GET", self.tickets[n % self.tickets.len()].clone(), None),
            _ => ("POST", "/v1/refills".into(), Some(usage)),
        }
    }

    /// Makes the calls for as long as `trouble` runs, and prints their p99s with what it returns.
    pub async fn during(&self, bench: &Bench, what: &str, trouble: impl Future<Output = String>) {
        let (mut calls, mut ticks) = (JoinSet::new(), interval(EVERY));
        let calling = async {
            for n in 0..=usize::MAX {
                ticks.tick().await;
                for kind in 0..KINDS.len() {
                    let (client, (method, path, body), sent) =
                        (self.client.clone(), self.call(kind, n), Instant::now());
                    calls.spawn(async move {
                        let reply = client.try_send(method, &path, body.as_ref()).await;
                        let failure = match reply {
                            Some(reply) => {
                                (reply.status != 200).then(|| format!("{} {}", reply.status, reply.json["code"]))
                            }
                            None => Some("unanswered".into()),
                        };
                        (kind, sent.elapsed(), failure)
                    });
                }
            }
        };
        let note = tokio::select! {
            note = trouble => note,
            () = calling => unreachable!(),
        };
        let calls = calls.join_all().await;
        let p99 = |kind| {
            let mut times: Vec<_> = calls.iter().filter(|call| call.0 == kind).map(|call| call.1).collect();
            times.sort();
            format!("{:10.0}", times[times.len() * 99 / 100].as_secs_f64() * 1e3)
        };
        let mut failures = BTreeMap::<_, usize>::new();
        for (kind, _, failure) in &calls {
            if let Some(failure) = failure {
                *failures.entry(format!("{} {failure}", KINDS[*kind])).or_default() += 1;
            }
        }
        let failed: usize = failures.values().sum();
        bench.figure(what, format_args!("{}  {failed:6}  {note}", (0..KINDS.len()).map(p99).collect::<String>()));
        failures.iter().for_each(|(failure, count)| bench.figure("", format_args!("{count} {failure}")));
    }
}

//! Metering under faults. Each household alternates one change of settings or credit with a burst of concurrent usage
//! and settlements. Afterwards every burst is replayed through the sequential model in the ledger's order.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use futures_util::future::join_all;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::{Run, now_ms};
use crate::{
    metering::{
        model::{Expected, Model, ms, rfc3339},
        spend,
    },
    support::{Client, has},
};

const HOUSEHOLDS: usize = 4;

pub const LEFT_OPEN: &str = "SELECT weir.contribute('left-open', 'h0-l0', 0)";

enum Step {
    Line(String, Value),
    Family(String, Value),
    Policy(String, Value),
    /// Each with its request, and the answer or `{"error": problem}`.
    Refill(Value, Value),
    Revert(String, Value),
    Contribution(Value, Value),
    Burst(Vec<(Value, Value)>),
}

pub struct Workload {
    /// For each household, which is two families and four lines that move between them.
    histories: Vec<RefCell<Vec<Step>>>,
}

pub async fn set_up(run: &Run) -> Workload {
    run.rows("SELECT weir.put_line('probe', unlimited => true)").await;
    let mut histories = Vec::new();
    for household in 0..HOUSEHOLDS {
        let (mut rng, mut history) = (run.rng(&format!("set up {household}")), Vec::new());
        for n in 0..2 {
            history.push(put_family(run, format!("h{household}-f{n}"), 200).await);
        }
        for n in 0..4 {
            history.push(put_line(run, &mut rng, household, format!("h{household}-l{n}"), 100).await);
        }
        histories.push(RefCell::new(history));
    }
    Workload { histories }
}

// Settings go straight to Postgres. They have no id, so over HTTP a delayed attempt could rightly undo a later change.
async fn put_family(run: &Run, family: String, allowance: i64) -> Step {
    run.rows(&format!("SELECT weir.put_family('{family}', {allowance})")).await;
    Step::Family(family, json!({"allowance": allowance}))
}

async fn put_line(run: &Run, rng: &mut StdRng, household: usize, line: String, allowance: i64) -> Step {
    let (family, qos_rate) = (format!("h{household}-f{}", rng.random_range(0..2)), *[0, 0, 20].choose(rng).unwrap());
    run.rows(&format!("SELECT weir.put_line('{line}', {allowance}, '{family}', {qos_rate})")).await;
    Step::Line(line, json!({"allowance": allowance, "family": family, "qos_rate": qos_rate}))
}

async fn post(run: &Run, path: &str, request: &Value) -> Value {
    let reply = run.send("POST", path, Some(request)).await;
    if reply.status == 200 { reply.json } else { json!({"error": reply.json}) }
}

impl Workload {
    pub async fn work(&self, run: &Run) {
        join_all((0..HOUSEHOLDS).map(async |household| {
            let (mut rng, mut unsettled, mut round) = (run.rng(&format!("household {household}")), Vec::new(), 0);
            while !run.is_over() {
                round += 1;
                let change = change(run, &mut rng, household, round).await;
                let burst = burst(run, &mut rng, household, round, &mut unsettled).await;
                self.histories[household].borrow_mut().extend([change, burst]);
                tokio::time::sleep(std::time::Duration::from_millis(40)).await;
            }
        }))
        .await;
    }

    /// Returns once the process has decided something.
    pub async fn probe(&self, client: &Client, name: &str) {
        spend(client, "probe", name, 1).await;
    }

    pub async fn probe_stream(&self, run: &Run) {
        run.probe_stream("usage", "usage", json!({"line": "probe", "amount": 1})).await;
    }

    pub async fn check(&self, run: &Run) {
        let mut answers = 0;
        for (household, history) in self.histories.iter().enumerate() {
            let rows = run.rows(&format!("SELECT * FROM weir.usage WHERE line LIKE 'h{household}-%'")).await;
            let key = |row: &Value| (row["id"].as_str().unwrap().to_owned(), row["kind"] == "settlement");
            let mut ledger: BTreeMap<_, _> = rows.iter().map(|row| (key(row), row)).collect();
            run.require(ledger.len() == rows.len(), || format!("household {household} has an id in the ledger twice"));
            answers += rows.len();

            let now = run.rows("SELECT weir.rfc3339(min(created_at)) AS at FROM weir.pools").await;
            let mut model = Model::new("UTC", ms(&now[0]["at"]).unwrap());
            let replayed = history.borrow().iter().try_fold(Vec::new(), |mut shown, step| {
                replay(&mut model, step, &mut ledger, &mut shown)
                    .map(|()| shown.split_off(shown.len().saturating_sub(30)))
            });
            run.require(replayed.is_ok(), || replayed.clone().unwrap_err());
            run.require(replayed.is_err() || ledger.is_empty(), || {
                format!("rows that were never answered: {ledger:?}")
            });

            let open = run.rows(&format!("SELECT id FROM weir.open_holds WHERE line LIKE 'h{household}-%'")).await;
            let open: BTreeSet<_> = open.iter().map(|row| row["id"].to_string()).collect();
            let held = open_holds(&history.borrow());
            run.require(open == held, || format!("household {household} holds {open:?}, and should hold {held:?}"));

            for (kind, pool) in [
                ("lines", "l0"),
                ("lines", "l1"),
                ("lines", "l2"),
                ("lines", "l3"),
                ("families", "f0"),
                ("families", "f1"),
            ] {
                let name = format!("h{household}-{pool}");
                let (actual, expected) =
                    (run.send("GET", &format!("/v1/{kind}/{name}"), None).await.json, model.balance(&name));
                run.require(replayed.is_err() || has(&actual, &expected), || {
                    format!("{name} has {actual}, and should have {expected}")
                });
            }
        }
        println!("metering: {answers} answers checked");
    }
}

async fn change(run: &Run, rng: &mut StdRng, household: usize, round: i64) -> Step {
    let (line, family) =
        (format!("h{household}-l{}", rng.random_range(0..4)), format!("h{household}-f{}", rng.random_range(0..2)));
    let (id, amount) = (format!("h{household}-{round}"), rng.random_range(0..400));
    match rng.random_range(0..12) {
        0 => put_family(run, family, round * 15 + amount).await,
        1 => put_line(run, rng, household, line, round * 8 + amount).await,
        2 | 3 => {
            let policy = json!({"shared_limit": round * 20 + amount, "apps": {"a": {"daily_limit": round * 12 + amount}, "b": {"rate": amount}}});
            run.rows(&format!("SELECT weir.put_policy('{line}', '{policy}')")).await;
            Step::Policy(line, policy)
        }
        4..8 => {
            let (kind, pool) = if rng.random() { ("line", line) } else { ("family", family) };
            let refill = json!({"id": id, kind: pool, "amount": amount, "expires": if rng.random() { "month" } else { "never" }});
            Step::Refill(refill.clone(), post(run, "/v1/refills", &refill).await)
        }
        8 | 9 => {
            let id = format!("h{household}-{}", round - rng.random_range(1..3));
            Step::Revert(id.clone(), post(run, &format!("/v1/refills/{id}/revert"), &json!({})).await)
        }
        _ => {
            let answer = run.try_sql(&format!("SELECT weir.contribute('{id}', '{line}', {})", amount / 10)).await;
            let answer = answer.map_or_else(|error| json!({"error": error.problem()}), |rows| rows[0].get(0));
            Step::Contribution(json!({"id": id, "line": line, "amount": amount / 10}), answer)
        }
    }
}

/// Some requests are sent twice at once, some in a batch, and one by stream before it is asked about over HTTP.
/// Two are holds, which the next burst settles long before they expire. A settlement is told from usage by having no app.
async fn burst(run: &Run, rng: &mut StdRng, household: usize, round: i64, unsettled: &mut Vec<Value>) -> Step {
    let settle = |usage: Value| json!({"line": usage["line"], "id": usage["id"], "amount": usage["amount"].as_i64().unwrap() * 7 % 31});
    let settlements: Vec<_> = unsettled.drain(..).map(settle).collect();
    let mut usage: Vec<_> = (0..11)
        .map(|n| {
            let (line, app) = (format!("h{household}-l{}", rng.random_range(0..4)), ["a", "b", "c"].choose(rng));
            let mode = if rng.random() { "partial" } else { "all" };
            json!({"id": format!("{round}-{n}"), "line": line, "app": app, "amount": rng.random_range(0..30), "mode": mode})
        })
        .collect();
    // The model can't know an entry's own time.
    let mut streamed = usage.pop().unwrap();
    streamed["occurred_at"] = rfc3339(now_ms()).into();
    for held in [4, 9] {
        usage[held]["hold_seconds"] = 86_400.into();
    }
    unsettled.extend([0, 4, 9].map(|place| usage[place].clone()));

    let singles = join_all(
        usage[..5].iter().chain(&usage[4..6]).map(async |usage| (usage.clone(), post(run, "/v1/usage", usage).await)),
    );
    let batch = async |path, items: &[Value]| {
        let answers = post(run, path, &items.into()).await;
        items.iter().enumerate().map(|(place, item)| (item.clone(), answers[place].clone())).collect::<Vec<_>>()
    };
    let (singles, batched, settled, resettled, _) = tokio::join!(
        singles,
        batch("/v1/usage/batch", &usage[5..]),
        batch("/v1/settlements/batch", &settlements),
        batch("/v1/settlements/batch", &settlements[..settlements.len().min(2)]),
        run.try_stream("usage", &streamed)
    );
    let answer = post(run, "/v1/usage", &streamed).await;
    Step::Burst([singles, batched, settled, resettled, vec![(streamed, answer)]].concat())
}

/// The ids of the holds that were neither denied nor settled.
fn open_holds(history: &[Step]) -> BTreeSet<String> {
    let mut open = BTreeSet::new();
    for step in history {
        let Step::Burst(answered) = step else { continue };
        for (request, answer) in answered {
            if request["app"].is_null() {
                open.remove(&request["id"].to_string());
            } else if !request["hold_seconds"].is_null() && answer["outcome"] != "denied" {
                open.insert(request["id"].to_string());
            }
        }
    }
    open
}

/// Applies a step to the model, and takes its rows out of `ledger`. An error shows the steps that led to it.
fn replay(
    model: &mut Model,
    step: &Step,
    ledger: &mut BTreeMap<(String, bool), &Value>,
    shown: &mut Vec<String>,
) -> Result<(), String> {
    let mut compare = |request: &Value, actual: &Value, expected: Expected| {
        shown.push(format!("{request} -> {actual}"));
        let mut expected = expected.unwrap_or_else(|status| json!({"error": {"status": status}}));
        // An id's first answer may be the replay of one that was lost. Every other must be a replay.
        if expected["replayed"] == false && actual["replayed"] == true {
            expected["replayed"] = true.into();
        }
        if has(actual, &expected) {
            Ok(())
        } else {
            Err(format!("{}\nThe last should have been {expected}", shown.join("\n")))
        }
    };
    match step {
        Step::Line(line, settings) => model.put_line(line, settings),
        Step::Family(family, settings) => model.put_family(family, settings),
        Step::Policy(line, policy) => model.put_policy(line, policy),
        Step::Refill(request, answer) => compare(request, answer, model.refill(request))?,
        Step::Revert(id, answer) => compare(&json!({"revert": id}), answer, model.revert(id))?,
        Step::Contribution(request, answer) => compare(request, answer, model.contribute(request))?,
        Step::Burst(answered) => {
            let key = |request: &Value| (request["id"].as_str().unwrap().to_owned(), request["app"].is_null());
            let mut ordered = Vec::new();
            for (request, answer) in answered {
                let row =
                    ledger.get(&key(request)).ok_or_else(|| format!("{request} -> {answer} is not in the ledger"))?;
                ordered.push((row["seq"].as_i64(), *row, request, answer));
            }
            ordered.sort_by_key(|(seq, _, _, answer)| (*seq, answer["replayed"] == true));
            for (_, row, request, answer) in ordered {
                model.now_ms = ms(&row["recorded_at"]).unwrap();
                let expected = match key(request) {
                    (id, true) => {
                        model.settle(request["line"].as_str().unwrap(), &id, request["amount"].as_i64().unwrap())
                    }
                    (_, false) => model.decide(request, false),
                };
                compare(request, answer, expected)?;
                let stored =
                    ["individual", "shared", "qos", "overage"].map(|source| (source.to_owned(), row[source].clone()));
                compare(&json!("its ledger row"), answer, Ok(Value::Object(stored.into_iter().collect())))?;
                ledger.remove(&key(request));
            }
        }
    }
    if let Step::Line(name, settings) | Step::Family(name, settings) | Step::Policy(name, settings) = step {
        shown.push(format!("{name} is set to {settings}"));
    }
    Ok(())
}

//! Notifications under faults. Producers send each one by several routes at once, and a socket follows each inbox from
//! process to process. Afterwards the inboxes, the sockets and the webhook must all have exactly what was answered.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::future::join_all;
use rand::{RngExt, seq::IndexedRandom};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Run;
use crate::{
    notifications::{
        receiver::{Answer, Receiver},
        socket::{Socket, token},
    },
    support::{Client, eventually},
};

const INBOXES: usize = 3;
const PRODUCERS: usize = 2;
const KIND: &str = "chaos";

/// Its recipient has no part in the workload, whether this is committed or not.
pub const LEFT_OPEN: &str = "SELECT weir.notify('left-open', 'left-open', 'left-open', 'Left open')";

pub struct Workload {
    receiver: Receiver,
    /// Behind the endpoints that probes make.
    probed: Receiver,
    inboxes: Vec<Inbox>,
}

struct Inbox {
    recipient: String,
    token: String,
    answered: RefCell<BTreeSet<String>>,
    /// What its sockets have been sent, in order.
    pushed: RefCell<Vec<Value>>,
}

pub async fn set_up(run: &Run) -> Workload {
    let receiver = Receiver::start(Answer::Status(200)).await;
    run.send("PUT", "/v1/webhooks/chaos", Some(&json!({"url": receiver.url, "kinds": [KIND]}))).await.ok();
    let inboxes = join_all((0..INBOXES).map(async |n| {
        let recipient = format!("inbox-{n}");
        let token = token(&run.clients[0], &recipient).await;
        Inbox { recipient, token, answered: RefCell::default(), pushed: RefCell::default() }
    }));
    Workload { receiver, probed: Receiver::start(Answer::Status(200)).await, inboxes: inboxes.await }
}

impl Workload {
    pub async fn work(&self, run: &Run) {
        let follow = async |inbox: &Inbox| {
            let mut rng = run.rng(&inbox.recipient);
            while !run.is_over() {
                let client = run.clients.choose(&mut rng).unwrap();
                let _ =
                    timeout(Duration::from_millis(rng.random_range(100..2000)), inbox.follow(client, usize::MAX)).await;
                sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::join!(join_all((0..PRODUCERS).map(|n| self.produce(run, n))), join_all(self.inboxes.iter().map(follow)));
    }

    async fn produce(&self, run: &Run, producer: usize) {
        let (mut rng, mut round) = (run.rng(&format!("notifications {producer}")), 0);
        while !run.is_over() {
            round += 1;
            let (inbox, id) = (self.inboxes.choose(&mut rng).unwrap(), format!("note-{producer}-{round}"));
            let note = json!({"id": id, "recipient": inbox.recipient, "kind": KIND, "title": id});
            let notify = |id: &str| format!("weir.notify('{id}', '{}', '{KIND}', '{id}')", inbox.recipient);
            let by = async |route: u8| match route {
                0 => run.send("POST", "/v1/notifications", Some(&note)).await.json,
                1 => run.send("POST", "/v1/notifications/batch", Some(&json!([note, note]))).await.json[1].take(),
                _ => run.rows(&format!("SELECT {}", notify(&id))).await[0]["notify"].take(),
            };
            // An entry may be lost with Redis, so the stream only repeats what is also sent another way.
            let streamed = run.try_stream("notifications", &note);
            let ghost = format!("DO $$ BEGIN PERFORM {}; RAISE 'rolled back'; END $$", notify(&format!("ghost-{id}")));
            let (first, second, ..) =
                tokio::join!(by(rng.random_range(0..3)), by(rng.random_range(0..3)), streamed, run.try_sql(&ghost));
            run.require(first["id"] == id && second["id"] == id, || format!("{note} -> {first} and {second}"));
            inbox.answered.borrow_mut().insert(id);
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Returns once the process has stored a notification and pushed it, and a webhook has been called with it.
    /// The endpoint is new, so no lapsed claim or open breaker holds it back.
    pub async fn probe(&self, client: &Client, name: &str) {
        client.put(&format!("/v1/webhooks/{name}"), json!({"url": self.probed.url, "kinds": [name]})).await.ok();
        client
            .post("/v1/notifications", json!({"id": name, "recipient": name, "kind": name, "title": "Probe"}))
            .await
            .ok();
        Socket::open(client, &token(client, name).await, 0).await.unwrap().item().await.unwrap();
        let called = async || self.probed.calls(0).await.iter().any(|call| call.json()["data"]["id"] == name);
        eventually("a new webhook is called", called).await;
    }

    pub async fn probe_stream(&self, run: &Run) {
        let note = json!({"recipient": "probe", "kind": "probe", "title": "Probe"});
        run.probe_stream("notifications", "notifications", note).await;
    }

    pub async fn check(&self, run: &Run) {
        // A delivery that a dead process had claimed waits for its claim to lapse.
        let idle = "SELECT FROM weir.notification_backlog b, weir.webhooks w
                    WHERE w.name = 'chaos' AND b.rows + w.pending + w.failed = 0";
        eventually("every delivery has ended", async || !run.rows(idle).await.is_empty()).await;
        let mut delivered = BTreeMap::new();
        for call in self.receiver.calls(0).await {
            let (data, id) = (call.json()["data"].take(), call.headers["webhook-id"].clone());
            let first = delivered.entry(data["id"].to_string()).or_insert((id.clone(), data.clone()));
            run.require(*first == (id.clone(), data.clone()), || format!("{first:?} was sent again as {id:?}, {data}"));
        }

        let mut total = 0;
        for inbox @ Inbox { recipient, answered, pushed, .. } in &self.inboxes {
            let sql = format!("SELECT seq, id FROM weir.notifications WHERE recipient = '{recipient}' ORDER BY seq");
            let stored = run.rows(&sql).await;
            total += stored.len();
            let ids: BTreeSet<_> = stored.iter().map(|row| row["id"].as_str().unwrap().to_owned()).collect();
            let odd: Vec<_> = ids.symmetric_difference(&answered.borrow()).cloned().collect();
            run.require(odd.is_empty() && ids.len() == stored.len(), || {
                format!("{recipient} lost, repeated or made up {odd:?}")
            });

            inbox.follow(&run.clients[0], stored.len()).await;
            let pushed = pushed.borrow();
            run.require(pushed.len() == stored.len(), || format!("{recipient} was pushed {} items", pushed.len()));
            for (n, (row, pushed)) in stored.iter().zip(pushed.iter()).enumerate() {
                let hooked = delivered.remove(&row["id"].to_string()).map_or(Value::Null, |(_, data)| data);
                let agree = [row, pushed, &hooked].iter().all(|item| item["seq"] == n + 1 && item["id"] == row["id"]);
                run.require(agree, || {
                    format!("item {} of {recipient} is {row}, pushed {pushed}, delivered {hooked}", n + 1)
                });
            }
        }
        run.require(delivered.is_empty(), || format!("delivered and never stored: {delivered:?}"));
        let mismatches = run.rows("SELECT * FROM weir.reconcile_notifications()").await;
        run.require(mismatches.is_empty(), || format!("inboxes don't reconcile: {mismatches:?}"));
        println!("notifications: {total} checked, in {} webhook calls", self.receiver.count());
    }
}

impl Inbox {
    /// Reads one socket until it closes, or there have been so many items in all.
    async fn follow(&self, client: &Client, until: usize) -> Option<()> {
        let after = self.pushed.borrow().last().map_or(0, |item| item["seq"].as_i64().unwrap());
        let mut socket = Socket::open(client, &self.token, after).await.ok()?;
        while self.pushed.borrow().len() < until {
            let item = socket.item().await?;
            self.pushed.borrow_mut().push(item);
        }
        Some(())
    }
}

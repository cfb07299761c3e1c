//! Waiting rooms. Every scene has two processes.

mod admission;
mod opening;
mod outages;
mod page;
mod settings;
mod sweep;
mod tickets;

use std::{
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{task::JoinHandle, time::sleep};

use crate::support::{Client, Pair, Reply, eventually};

const ROOM: &str = "/v1/rooms/shop";
const HEARTBEATS: &str = "weir:{rooms:1}:heartbeats:1";

/// The room `shop`, and two processes, the first of them behind proxies.
struct Scene(Pair);

impl Deref for Scene {
    type Target = Pair;

    fn deref(&self) -> &Pair {
        &self.0
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Pair {
        &mut self.0
    }
}

impl Scene {
    async fn start(settings: Value) -> Self {
        let pair = Pair::start().await;
        pair.second.put(ROOM, settings).await.ok();
        Self(pair)
    }

    fn either(&self, n: usize) -> &Client {
        if n.is_multiple_of(2) { &self.first } else { &self.second }
    }

    async fn change(&self, patch: Value) -> Value {
        self.second.patch(ROOM, patch).await.ok()
    }

    async fn room(&self) -> Value {
        self.second.get(ROOM).await.ok()
    }

    /// Joins members `{prefix}0`, `{prefix}1` and so on, one after another, and returns their statuses.
    async fn join_many(&self, prefix: &str, count: usize) -> Vec<Value> {
        let mut joined = Vec::new();
        for n in 0..count {
            joined.push(join(self.either(n), &format!("{prefix}{n}")).await);
        }
        joined
    }

    /// Adds members who never poll, in one commit.
    async fn add_absentees(&self, prefix: &str, count: usize) {
        let members = format!("ARRAY(SELECT '{prefix}' || n FROM generate_series(1, {count}) n)");
        self.stack.sql(&format!("SELECT count(*) FROM weir.join_room('shop', {members})")).await;
    }

    async fn count(&self, condition: &str) -> i64 {
        self.stack.value(&format!("SELECT count(*) FROM weir.tickets WHERE {condition}")).await
    }

    async fn until_count(&self, condition: &str, count: usize) {
        self.stack.until(&format!("SELECT count(*) = {count} FROM weir.tickets WHERE {condition}")).await;
    }

    /// Polls a ticket through both processes in turn, in the background.
    fn keep_polling(&self, status: &Value) -> Poller {
        let (clients, path) = ([self.either(0).clone(), self.either(1).clone()], path_of(status));
        let (stop, answers) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
        let (stopped, counted, mut history) = (stop.clone(), answers.clone(), vec![status.clone()]);
        let task = tokio::spawn(async move {
            for client in clients.iter().cycle().take_while(|_| !stopped.load(SeqCst)) {
                if let Some(reply) = client.try_send("GET", &path, None).await.filter(|reply| reply.status != 503) {
                    history.push(reply.ok());
                    counted.fetch_add(1, SeqCst);
                }
                sleep(Duration::from_millis(100)).await;
            }
            history
        });
        Poller { stop, answers, task }
    }

    /// Asserts that the counts and the bitmap match the tickets, and that nobody was admitted out of turn.
    async fn assert_sound(&self) {
        assert_eq!(self.stack.rows("SELECT * FROM weir.reconcile_rooms()").await, json!([]));
        let overtaken = "SELECT member FROM (
                SELECT *, max(coalesce(admitted_at, ended_at, 'infinity')) OVER (PARTITION BY room ORDER BY number) AS cleared_at
                FROM weir.tickets WHERE number IS NOT NULL) t
            WHERE admitted_at < cleared_at";
        assert_eq!(self.stack.rows(overtaken).await, json!([]));
        for process in [&self.first, &self.second] {
            assert!(!process.log().contains("\"ERROR\""), "{}", process.log());
        }
    }
}

struct Poller {
    stop: Arc<AtomicBool>,
    answers: Arc<AtomicU64>,
    task: JoinHandle<Vec<Value>>,
}

impl Poller {
    /// Waits for an answer from each process to a poll sent after this call.
    async fn answered(&self) {
        let before = self.answers.load(SeqCst);
        eventually("polls are answered", async || self.answers.load(SeqCst) >= before + 3).await;
    }

    /// Asserts that the position never grew, and returns the last status.
    async fn finish(self) -> Value {
        self.answered().await;
        self.stop.store(true, SeqCst);
        let mut history = self.task.await.unwrap();
        let positions: Vec<_> = history.iter().filter_map(|status| status["position"].as_i64()).collect();
        assert!(positions.is_sorted_by(|earlier, later| earlier >= later), "a position grew: {positions:?}");
        history.pop().unwrap()
    }
}

async fn join(client: &Client, member: &str) -> Value {
    client.post(&format!("{ROOM}/join"), json!({"member": member})).await.ok()
}

fn token_of(status: &Value) -> &str {
    status["ticket"].as_str().unwrap()
}

fn path_of(status: &Value) -> String {
    format!("/v1/tickets/{}", token_of(status))
}

async fn poll(client: &Client, status: &Value) -> Value {
    client.with_key("").get(&path_of(status)).await.ok()
}

async fn page(client: &Client, method: &str, path: &str, headers: &[(&str, &str)]) -> Reply {
    let request = client.with_key("").request(method, path);
    Reply::of(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await.unwrap()
}

async fn leave(client: &Client, status: &Value) -> Value {
    client.with_key("").delete(&path_of(status)).await.ok()
}

//! Rankings under faults. Each board alternates a change with a burst of events, sent more than once and by every
//! interface, and then compares a page with a naive sum. One board is large enough for its day to lag.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use super::Run;
use crate::{
    rankings::model::{Event, Model, Ranked, rows_of},
    support::Client,
};

pub const LEFT_OPEN: &str = "SELECT weir.record_event('left-open', gen_random_uuid()::text, 'item', 'view')";

/// Each board's number of items.
const BOARDS: [usize; 3] = [12, 60, 2600];
const PERIODS: [&str; 3] = ["2026-04-08", "2026-W15", "2026-04"];

pub struct Workload {
    boards: RefCell<Vec<Board>>,
}

struct Board {
    name: String,
    items: usize,
    model: Model,
    rng: StdRng,
    /// Rankings of the day that a page may still show, each with the time by which the next had been committed.
    earlier: Vec<(Instant, Vec<Ranked>)>,
    pages: usize,
}

pub async fn set_up(run: &Run) -> Workload {
    run.rows("SELECT weir.put_board('left-open') AS a, weir.put_board('probe') AS b").await;
    let mut boards = Vec::new();
    for items in BOARDS {
        let name = format!("board-{items}");
        run.rows(&format!("SELECT weir.put_board('{name}')")).await;
        let (model, rng) = (Model::new("UTC"), run.rng(&name));
        let mut board = Board { name, items, model, rng, earlier: Vec::new(), pages: 0 };
        let first: Vec<_> = (0..items).map(|item| board.event(item)).collect();
        board.post(run, &first).await;
        boards.push(board);
    }
    Workload { boards: boards.into() }
}

impl Workload {
    pub async fn work(&self, run: &Run) {
        let boards = join_all(self.boards.take().into_iter().map(async |mut board| {
            while !run.is_over() {
                board.round(run).await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            board
        }));
        self.boards.replace(boards.await);
    }

    /// Returns once the process has taken an event and ranks its item.
    pub async fn probe(&self, client: &Client, item: &str) {
        let event = json!([{"id": item, "item": item, "metric": "view", "occurred_at": "2026-04-08T00:00:00Z"}]);
        client.post("/v1/boards/probe/events", event).await.ok();
        client.get(&format!("/v1/boards/probe/rankings/2026-04-08/items/{item}")).await.ok();
    }

    pub async fn probe_stream(&self, run: &Run) {
        run.probe_stream("events", "board_events", json!({"board": "probe", "item": "item", "metric": "view"})).await;
    }

    pub async fn check(&self, run: &Run) {
        let (mut events, mut pages) = (0, 0);
        for mut board in self.boards.take() {
            let (name, sent) = (board.name.clone(), board.model.events.len());
            let stored = run.rows(&format!("SELECT count(*) FROM weir.board_events WHERE board = '{name}'")).await;
            run.require(stored[0]["count"] == sent, || format!("{name} was sent {sent} events, and has {stored:?}"));
            board.check_day(run).await;
            board.check_snapshot(run, PERIODS[1]).await;
            board.check_snapshot(run, PERIODS[2]).await;
            (events, pages) = (events + sent, pages + board.pages);
        }
        let mismatches = run.rows("SELECT * FROM weir.reconcile_rankings()").await;
        run.require(mismatches.is_empty(), || format!("counts differ from the events: {mismatches:?}"));
        println!("rankings: {events} events and {pages} pages checked");
    }
}

impl Board {
    async fn round(&mut self, run: &Run) {
        let mut passed = vec![self.model.ranking(PERIODS[0])];
        match self.rng.random_range(0..20) {
            0 => self.change_weights(run).await,
            1 | 2 => self.hide_or_show(run).await,
            3..6 => self.record_in_sql(run).await,
            _ => passed.push(self.burst(run).await),
        }
        if self.items > 2000 {
            self.earlier.extend(passed.into_iter().map(|ranking| (Instant::now(), ranking)));
        }
        self.check_day(run).await;
        if let Some(period) = PERIODS[1..].get(self.rng.random_range(0..12)) {
            self.check_snapshot(run, period).await;
        }
    }

    fn event(&mut self, item: usize) -> Value {
        let (id, metric) =
            (self.model.events.len().to_string(), *["view", "like", "sale"].choose(&mut self.rng).unwrap());
        let (count, at) = (self.rng.random_range(-2..9), "2026-04-08T10:00:00Z".parse().unwrap());
        self.model.events.push_mut(Event { id, item: format!("item-{item}"), metric, count, at }).json()
    }

    fn any_event(&mut self) -> Value {
        let item = self.rng.random_range(0..self.items);
        self.event(item)
    }

    // Settings go straight to Postgres. They have no id, so over HTTP a delayed attempt could rightly undo a later change.
    async fn change_weights(&mut self, run: &Run) {
        let view = self.rng.random_range(0..900);
        self.model.weights.insert("view", view);
        let weights = json!({"view": view as f64 / 1e3, "like": 0.2, "sale": 0.6});
        run.rows(&format!("SELECT weir.put_board('{}', '{weights}')", self.name)).await;
    }

    async fn hide_or_show(&mut self, run: &Run) {
        let item = format!("item-{}", self.rng.random_range(0..6));
        let hidden = !self.model.hidden.remove(&item) && self.model.hidden.insert(item.clone());
        run.rows(&format!("SELECT weir.put_item('{}', '{item}', hidden => {hidden})", self.name)).await;
    }

    async fn record_in_sql(&mut self, run: &Run) {
        self.any_event();
        let (board, Event { id, item, metric, count, at }) = (&self.name, self.model.events.last().unwrap());
        run.rows(&format!("SELECT weir.record_event('{board}', '{id}', '{item}', '{metric}', {count}, '{at}')")).await;
    }

    /// The stream's copy may be lost with Redis, or come at any later time. Returns the ranking that there is for a
    /// moment if it comes first.
    async fn burst(&mut self, run: &Run) -> Vec<Ranked> {
        let mut events = vec![self.any_event()];
        let with_the_first = self.model.ranking(PERIODS[0]);
        events.extend((1..8).map(|_| self.any_event()));
        let mut entry = events[0].clone();
        entry["board"] = json!(self.name);
        tokio::join!(run.try_stream("events", &entry), self.post(run, &events), self.post(run, &events));
        with_the_first
    }

    async fn post(&self, run: &Run, events: &[Value]) {
        let reply = loop {
            let reply = run.send("POST", &format!("/v1/boards/{}/events", self.name), Some(&events.into())).await;
            // A frozen process may hold an id for a while.
            if !reply.json.as_array().into_iter().flatten().any(|answer| answer["error"]["status"] == 503) {
                break reply;
            }
        };
        let taken =
            reply.json.as_array().is_some_and(|answers| answers.iter().all(|answer| answer["day"] == PERIODS[0]));
        run.require(taken, || format!("{} answered {events:?} with {}", self.name, reply.text));
    }

    async fn check_day(&mut self, run: &Run) {
        self.earlier.retain(|(replaced_at, _)| replaced_at.elapsed() < Duration::from_secs(1));
        let mut allowed: Vec<_> = self.earlier.iter().map(|(_, ranking)| ranking.clone()).collect();
        allowed.push(self.model.ranking(PERIODS[0]));
        self.check_page(run, PERIODS[0], &allowed).await;
    }

    async fn check_snapshot(&mut self, run: &Run, period: &str) {
        let (publish, force) = (format!("/v1/boards/{}/rankings/{period}/publish", self.name), json!({"force": true}));
        loop {
            let reply = run.send("POST", &publish, Some(&force)).await;
            if reply.status != 202 && reply.json["code"] != "publish_running" {
                run.require(reply.status == 200, || format!("{publish} answered {}", reply.text));
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let mut expected = self.model.ranking(period);
        expected.truncate(100);
        self.check_page(run, period, &[expected]).await;
    }

    /// A random page must be that page of one of the rankings.
    async fn check_page(&mut self, run: &Run, period: &str, rankings: &[Vec<Ranked>]) {
        let size = self.rng.random_range(5..=100);
        let page = self.rng.random_range(0..=rankings[0].len() / size);
        let path = format!("/v1/boards/{}/rankings/{period}?size={size}&page={}", self.name, page + 1);
        let reply = run.send("GET", &path, None).await;
        let pages: Vec<_> =
            rankings.iter().map(|rows| (rows.len(), rows.chunks(size).nth(page).unwrap_or_default())).collect();
        let right = reply.status == 200
            && pages.iter().any(|(total, rows)| reply.json["total"] == *total && rows_of(&reply.json) == *rows);
        run.require(right, || format!("{path} answered {}\nand should have had {:?}", reply.text, pages.last()));
        self.pages += 1;
    }
}

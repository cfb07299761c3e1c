//! No fault of Redis makes a page empty or wrong, and Redis is rebuilt unaided.

use serde_json::json;

use super::{
    model::{Event, Model, rows_of},
    path, record, shop,
};
use crate::support::{
    Process, Stack, assert_has, eventually,
    proxy::{Fault, Proxy},
};

const TODAY: &str = "2026-04-08";

struct Scene {
    weir: Process,
    stack: Stack,
    model: Model,
    items: usize,
    /// Each check asks for another size, so that no page comes from the process's cache.
    size: usize,
}

impl Scene {
    async fn start(items: usize) -> Self {
        let (weir, stack) = shop().await;
        let mut scene = Self { weir, stack, model: Model::new("UTC"), items, size: 100 };
        scene.sell(items).await;
        scene.rebuilt().await;
        scene
    }

    async fn sell(&mut self, events: usize) {
        let (known, at) = (self.model.events.len(), "2026-04-08T10:00:00Z".parse().unwrap());
        let event = |n: usize| {
            let (item, count) = (format!("item-{}", n * 7919 % self.items), (n % 13) as i64 - 2);
            Event { id: n.to_string(), item, metric: "sale", count, at }
        };
        let events: Vec<_> = (known..known + events).map(event).collect();
        for batch in events.chunks(5000) {
            record(&self.weir, batch.iter().map(Event::json)).await;
        }
        self.model.events.extend(events);
        self.stack.until("NOT EXISTS (SELECT FROM weir.unfolded_events)").await;
    }

    async fn assert_right(&mut self) {
        self.size -= 1;
        let expected = self.model.ranking(TODAY);
        for (page, rows) in (1..).zip(expected.chunks(self.size)).step_by(20) {
            let page = self.weir.get(&path(&format!("rankings/today?page={page}&size={}", self.size))).await.ok();
            assert_eq!((rows_of(&page), &page["total"]), (rows.to_vec(), &json!(expected.len())));
        }
    }

    fn key(&self, name: &str) -> String {
        format!("weir:{{board:1}}:{name}")
    }

    /// Waits, without reading a page, until Redis holds the ranking under the lane's generation.
    async fn rebuilt(&mut self) {
        let expected: Vec<_> = self.model.ranking(TODAY).into_iter().map(|(_, item, score)| (item, -score)).collect();
        eventually("Redis holds the day", async || {
            let range = redis::cmd("ZRANGE").arg(self.key("day:1")).arg(&["0", "-1", "WITHSCORES"]).clone();
            let held: Vec<(String, f64)> = range.query(&mut self.stack.redis_connection()).unwrap_or_default();
            let settled = "SELECT coalesce((SELECT generation || build || ':' || applied FROM weir.live_days_of(weir.live_boards(0, NULL))
                WHERE waiting IS NULL AND chore IS NULL), 'unsettled')";
            let marker: String = self.stack.value(settled).await;
            held.first().is_some_and(|first| first.0.ends_with(&marker))
                && held[1..].iter().map(|(item, score)| (item.clone(), *score as i64)).eq(expected.iter().cloned())
        })
        .await;
        self.assert_right().await;
    }
}

#[tokio::test]
async fn a_flush_or_one_lost_key_is_rebuilt_in_steps() {
    let mut scene = Scene::start(6000).await;
    let (day, head) = (scene.key("day:1"), scene.key("head"));
    for damage in [&["FLUSHALL"][..], &["DEL", &day], &["SET", &day, "text"], &["DEL", &head], &["SCRIPT", "FLUSH"]] {
        scene.stack.redis::<()>(damage);
        scene.assert_right().await;
        scene.rebuilt().await;
    }
    // A change that arrives first must not make a day of its own.
    scene.stack.redis::<()>(&["DEL", &day]);
    scene.sell(10).await;
    scene.stack.until("SELECT behind_since IS NULL FROM weir.ranking_days").await;
    scene.assert_right().await;
    scene.rebuilt().await;
    scene.stack.assert_consistent().await;
}

#[tokio::test]
async fn a_rollback_is_never_served() {
    let mut scene = Scene::start(300).await;
    let day = scene.key("day:1");
    scene.stack.redis::<()>(&["COPY", &day, "old"]);
    scene.stack.redis::<()>(&["SAVE"]);
    scene.sell(200).await;
    scene.rebuilt().await;

    scene.stack.redis::<()>(&["RENAME", "old", &day]);
    scene.assert_right().await;
    scene.rebuilt().await;

    scene.stack.redis.kill();
    scene.stack.redis.resume().unwrap();
    scene.assert_right().await;
    scene.rebuilt().await;
}

#[tokio::test]
async fn events_and_pages_go_on_while_redis_is_down_or_full() {
    let mut scene = Scene::start(300).await;
    scene.stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    scene.sell(100).await;
    scene.assert_right().await;
    scene.stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    scene.rebuilt().await;

    scene.stack.redis.kill();
    scene.assert_right().await;
    scene.sell(100).await;
    scene.assert_right().await;
    scene.stack.redis.resume().unwrap();
    scene.rebuilt().await;
    assert_eq!(scene.stack.value::<i32>("SELECT max(attempts) FROM weir.outbox").await, 0);
}

#[tokio::test]
async fn a_large_day_is_never_served_more_than_a_second_behind() {
    let mut scene = Scene::start(3000).await;
    scene.stack.stop_relay().await;
    scene.sell(100).await;
    scene.stack.until("SELECT behind_since < now() - interval '1 s' FROM weir.ranking_days").await;
    scene.assert_right().await;
    scene.stack.start_relay().await;
    scene.rebuilt().await;
}

#[tokio::test]
async fn a_lost_or_repeated_script_call_changes_nothing() {
    let mut scene = Scene::start(300).await;
    let proxy = Proxy::redis(&scene.stack).await;
    scene.weir = scene.stack.serve_with(&[("REDIS_URL", &scene.stack.redis_url_at(proxy.port))]).await;
    let late = std::time::Duration::from_millis(300);
    for fault in [Fault::LoseReply, Fault::RepeatBefore, Fault::DeliverLate(late), Fault::RepeatAfter(late)] {
        let fired = proxy.on(1, "\"scores\"", fault);
        scene.sell(50).await;
        fired.await.unwrap();
        scene.sell(50).await;
        scene.assert_right().await;
        scene.rebuilt().await;
    }
}

#[tokio::test]
async fn the_audit_finds_and_repairs_a_changed_score_and_a_stray_item() {
    let mut scene = Scene::start(3000).await;
    let day = scene.key("day:1");
    for (item, field) in [("item-999", "2026-04-08 score of item-999"), ("stray", "2026-04-08 total")] {
        scene.stack.redis::<()>(&["ZADD", &day, "-999000", item]);
        let around = scene.weir.get(&path(&format!("rankings/today/items/{item}"))).await.ok();
        assert_eq!(around["score"], 999, "pages come from Redis");
        scene.stack.sql("CALL weir.audit()").await;
        let drift = scene.stack.rows(&format!("SELECT kind, name FROM weir.drift WHERE field = '{field}'")).await;
        assert_has(&drift, json!([{"kind": "board", "name": "shop"}]));
        scene.rebuilt().await;
        let again = scene.weir.get(&path(&format!("rankings/today/items/{item}"))).await;
        assert_ne!(again.json["score"], 999, "no process keeps the wrong page");
    }
}

#[tokio::test]
async fn the_audit_counts_a_day_without_holding_its_lane() {
    let scene = Scene::start(300).await;
    let counting = include_str!("../../sql/functions/rankings/audit_day.sql");
    scene.stack.sql(&counting.replace("RETURN ranked;", "PERFORM pg_advisory_xact_lock(7); RETURN ranked;")).await;
    let holder = scene.stack.connect().await;
    holder.batch_execute("SELECT pg_advisory_lock(7)").await.unwrap();
    let meanwhile = async {
        scene.stack.until("EXISTS (SELECT FROM pg_locks WHERE objid = 7 AND NOT granted)").await;
        holder.batch_execute("SELECT FROM weir.lanes FOR UPDATE; SELECT pg_advisory_unlock(7)").await.unwrap();
    };
    tokio::join!(scene.stack.sql("CALL weir.audit()"), meanwhile);
    assert_eq!(scene.stack.rows("SELECT * FROM weir.drift").await, json!([]));
}

#[tokio::test]
async fn a_day_that_nobody_reads_leaves_redis() {
    let mut scene = Scene::start(300).await;
    scene.stack.sql("UPDATE weir.board_days SET wanted_at = now() - interval '2 hours'").await;
    eventually("the day leaves", async || !scene.stack.redis::<bool>(&["EXISTS", &scene.key("day:1")])).await;
    scene.assert_right().await;
    scene.rebuilt().await;
}

#[tokio::test]
async fn reading_many_past_days_leaves_today_in_redis() {
    let (weir, stack) = shop().await;
    let each_day = "SELECT weir.record_event('shop', 'now', 'a', 'sale');
        SELECT weir.record_event('shop', n::text, 'a', 'sale', 1, make_timestamptz(2026, 3, n, 12, 0, 0, 'UTC'))
        FROM generate_series(10, 21) n";
    stack.sql(each_day).await;
    let today_is_live = format!("EXISTS (SELECT FROM weir.ranking_days WHERE day = '{TODAY}' AND redis = 'live')");
    stack.until(&today_is_live).await;
    for day in 10..=21 {
        weir.get(&path(&format!("rankings/2026-03-{day}"))).await.ok();
    }
    stack
        .until("(SELECT count(*) = 10 AND bool_and(chore IS NULL) FROM weir.live_days_of(weir.live_boards(0, NULL)))")
        .await;
    assert!(stack.value::<bool>(&format!("SELECT {today_is_live}")).await);
}

#[tokio::test]
async fn one_script_is_given_a_thousand_items_or_a_hundred_changes() {
    let mut scene = Scene::start(3000).await;
    scene.stack.stop_relay().await;
    scene.sell(3000).await;
    assert_eq!(scene.stack.value::<i32>("SELECT max(size) FROM weir.day_changes").await, 1000);
    scene.stack.start_relay().await;
    scene.rebuilt().await;

    let session = scene.stack.connect().await;
    let small_changes = "BEGIN; SELECT weir.lock_board(1);
        SELECT weir.change_day(1, now(), '{}', '{}') FROM generate_series(1, 500)";
    session.batch_execute(small_changes).await.unwrap();
    let claimed = session.query_one("SELECT cardinality(keys) FROM weir.relay_days('board:1', 1000)", &[]).await;
    assert_eq!(claimed.unwrap().get::<_, i32>(0), 100);
}

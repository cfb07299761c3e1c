//! No outage loses a place, and nobody is swept for weir's own silence.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{HEARTBEATS, Poller, ROOM, Scene, join, leave, page, path_of, poll, token_of};
use crate::support::{Pair, assert_has, eventually, proxy::Fault};

/// Longer than the room's `absent_seconds` and `claim_seconds`.
const OUTAGE: Duration = Duration::from_secs(5);

/// One visitor inside, four who keep polling, and one at the back who stops once the outage has begun.
struct Queue {
    scene: Scene,
    inside: Value,
    pollers: Vec<Poller>,
    gone: Poller,
}

impl Queue {
    async fn start() -> Self {
        let scene = Scene::start(json!({"capacity": 1, "absent_seconds": 4, "claim_seconds": 4})).await;
        let inside = poll(&scene.first, &join(&scene.first, "inside").await).await;
        let pollers = scene.join_many("here", 4).await.iter().map(|status| scene.keep_polling(status)).collect();
        let gone = scene.keep_polling(&join(&scene.second, "gone").await);
        scene.stack.until("SELECT enrolled_through = 6 FROM weir.room_watches").await;
        Self { scene, inside, pollers, gone }
    }

    async fn suffers(&self) {
        self.gone.task.abort();
        sleep(OUTAGE).await;
    }

    /// Joins, polls and admissions all work, whatever state Redis is in.
    async fn moves(&mut self) {
        let newcomer = join(&self.scene.first, "newcomer").await;
        self.pollers.push(self.scene.keep_polling(&newcomer));
        leave(&self.scene.second, &self.inside).await;
        join_all(self.pollers.iter().map(Poller::answered)).await;
        assert_eq!(self.scene.count("member = 'here0' AND claimed_at IS NOT NULL").await, 1);
    }

    async fn now(&self) -> String {
        self.scene.stack.value("SELECT now()::text").await
    }

    /// The absentee goes, but only a full `absent_seconds` after the recovery, and nobody else does.
    async fn recovers(self, recovered_at: &str) {
        self.scene.until_count("member = 'gone' AND reason = 'absent'", 1).await;
        let early = format!("member = 'gone' AND ended_at < timestamptz '{recovered_at}' + interval '4 s'");
        assert_eq!(self.scene.count(&early).await, 0, "the absentee was swept early");
        let lasts = join_all(self.pollers.into_iter().map(Poller::finish)).await;
        assert_has(
            &json!(lasts),
            json!([{"state": "admitted"}, {"position": 1}, {"position": 2}, {"position": 3}, {"position": 4}]),
        );
        self.scene.assert_sound().await;
    }
}

#[tokio::test]
async fn with_redis_full_the_queue_moves_and_no_poller_is_swept() {
    let mut queue = Queue::start().await;
    queue.scene.stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    queue.suffers().await;
    queue.moves().await;
    queue.scene.stack.until("SELECT sweep_postponed = 'redis_full' FROM weir.room_status").await;
    let recovered_at = queue.now().await;
    queue.scene.stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    queue.recovers(&recovered_at).await;
}

#[tokio::test]
async fn with_redis_down_the_queue_moves_and_no_poller_is_swept() {
    let mut queue = Queue::start().await;
    queue.scene.stack.redis::<()>(&["SAVE"]);
    queue.scene.stack.redis.kill();
    queue.suffers().await;
    queue.moves().await;
    let recovered_at = queue.now().await;
    queue.scene.stack.redis.resume().unwrap();
    queue.recovers(&recovered_at).await;
}

/// Does something to Redis again and again, for longer than `absent_seconds`.
async fn survives(damage: impl Fn(&Queue, &[u8])) {
    let mut queue = Queue::start().await;
    let dump: Vec<u8> = queue.scene.stack.redis(&["DUMP", HEARTBEATS]);
    let taken: i64 = queue.scene.stack.value("SELECT max(round) FROM weir.sweep_shards").await;
    queue.scene.stack.until(&format!("SELECT max(round) > {taken} + 1 FROM weir.sweep_shards")).await;
    let damaging = async {
        loop {
            damage(&queue, &dump);
            sleep(OUTAGE / 50).await;
        }
    };
    tokio::select! {
        biased;
        _ = damaging => {}
        () = queue.suffers() => {}
    }
    queue.moves().await;
    let recovered_at = queue.now().await;
    damage(&queue, &dump);
    queue.recovers(&recovered_at).await;
}

#[tokio::test]
async fn flushing_redis_loses_no_place_and_absentees_still_go_afterwards() {
    survives(|queue, _| queue.scene.stack.redis(&["FLUSHALL"])).await;
}

#[tokio::test]
async fn rolling_back_only_the_heartbeats_sweeps_no_poller() {
    survives(|queue, dump| {
        let mut redis = queue.scene.stack.redis_connection();
        redis::cmd("RESTORE").arg(HEARTBEATS).arg(0).arg(dump).arg("REPLACE").exec(&mut redis).unwrap();
    })
    .await;
}

#[tokio::test]
async fn overwriting_the_heartbeats_with_another_type_sweeps_no_poller() {
    survives(|queue, _| queue.scene.stack.redis(&["SET", HEARTBEATS, "junk"])).await;
}

#[tokio::test]
async fn time_with_no_process_running_counts_against_no_waiter_and_no_claim() {
    let mut queue = Queue::start().await;
    queue.scene.first.kill();
    queue.scene.second.kill();
    queue.scene.stack.sql("SELECT weir.revoke_ticket('shop', 'inside')").await;
    queue.suffers().await;
    let recovered_at = queue.now().await;
    queue.scene.first.restart().await;
    queue.scene.second.restart().await;
    queue.moves().await;
    queue.recovers(&recovered_at).await;
}

#[tokio::test]
async fn a_process_that_alone_cannot_reach_redis_holds_back_the_other_ones_sweep() {
    let scene = Scene::start(json!({"capacity": 0, "absent_seconds": 3})).await;
    let nowhere = scene.stack.redis_url_at(scene.redis.port);
    let Scene(Pair { second, redis, stack, .. }) = scene;
    for _ in 0..1000 {
        drop(redis.on(1, "heartbeats", Fault::Silence));
    }
    let cut_off = stack.serve_with(&[("REDIS_URL", &nowhere)]).await;
    let waiter = join(&second, "waiter").await;
    let started = std::time::Instant::now();
    while started.elapsed() < OUTAGE {
        assert_has(&poll(&cut_off, &waiter).await, json!({"position": 1}));
        sleep(Duration::from_millis(100)).await;
    }
    assert!(redis.fired() > 0);
}

#[tokio::test]
async fn a_process_that_alone_cannot_reach_postgres_costs_its_visitors_neither_place_nor_turn() {
    let Scene(Pair { stack, redis: _redis, postgres, first, second }) =
        Scene::start(json!({"capacity": 1, "public": true})).await;
    let (admitted, waiter) = (join(&second, "admitted").await, join(&second, "waiter").await);
    drop(postgres);
    let cookie = format!("weir_shop={}", token_of(&waiter));

    // The page alone is enough to tell the other process.
    eventually("the sweep is postponed", async || {
        sleep(Duration::from_millis(100)).await;
        page(&first, "GET", "/wait/shop", &[("cookie", &cookie)]).await;
        stack.value("SELECT sweep_postponed IS NOT DISTINCT FROM 'polls_refused' FROM weir.room_status").await
    })
    .await;
    stack.sql("UPDATE weir.rooms SET absent_seconds = 4, claim_seconds = 4").await;
    let started = std::time::Instant::now();
    while started.elapsed() < OUTAGE {
        assert_eq!(first.try_send("GET", &path_of(&admitted), None).await.unwrap().status, 503);
        sleep(Duration::from_millis(200)).await;
    }
    assert_has(&poll(&second, &admitted).await, json!({"state": "admitted"}));
    assert_has(&poll(&second, &waiter).await, json!({"position": 1}));
}

#[tokio::test]
async fn polls_that_run_out_of_time_get_a_page_that_retries_and_postpone_the_sweep() {
    let scene = Scene::start(json!({"capacity": 0, "public": true})).await;
    let cookie = format!("weir_shop={}", token_of(&join(&scene.first, "waiter").await));
    scene.stack.until("SELECT enrolled_through = 1 FROM weir.room_watches").await;
    let hang = "BEGIN PERFORM pg_sleep(60); RETURN NULL; END";
    scene
        .stack
        .sql(&format!(
            "CREATE OR REPLACE FUNCTION weir.rfc3339(at timestamptz) RETURNS text LANGUAGE plpgsql STABLE AS '{hang}'"
        ))
        .await;

    // The second waits behind the first one's batch, so no statement's deadline ends it in time.
    let visit = async |after_ms| {
        sleep(Duration::from_millis(after_ms)).await;
        page(&scene.second, "GET", "/wait/shop", &[("cookie", &cookie)]).await
    };
    for reply in join_all([0, 300].map(visit)).await {
        assert!(reply.status == 503 && reply.text.contains(r#"http-equiv="refresh""#), "{reply:?}");
    }
    scene.stack.until("SELECT cause = 'polls_refused' FROM weir.room_watches").await;
}

#[tokio::test]
async fn a_jump_of_the_clock_in_redis_sweeps_nobody() {
    let mut scene = Scene::start(json!({"capacity": 0})).await;
    let waiter = join(&scene.first, "waiter").await;
    scene.stack.until("SELECT enrolled_through = 1 FROM weir.room_watches").await;
    scene.first.kill();
    scene.second.kill();
    let clock = |token: i64| (token >> 32) % (1 << 20);
    let (token, (now, _)): (i64, (i64, i64)) =
        (scene.stack.value("SELECT token FROM weir.sweep_shards WHERE shard = 1").await, scene.stack.redis(&["TIME"]));
    assert!((now - clock(token)).rem_euclid(1 << 20) < 600, "{token} was not minted near {now}");

    // A round that follows an hour of listening, and finds the waiter silent.
    let sweeps_after = async |seconds: i64| {
        let listened = "listening_since = now() - interval '1 h', heard_at = now() + interval '1 h'";
        let unbroken = "round_began_at = now(), gap_ended_at = DEFAULT";
        scene.stack.sql(&format!("UPDATE weir.sweep_shards SET {listened}, {unbroken}")).await;
        let round = format!("weir.record_round(1, round, true, token + {}, redis_run, false, '[]')", seconds << 32);
        let began_at: String =
            scene.stack.value(&format!("SELECT {round}::text FROM weir.sweep_shards WHERE shard = 1")).await;
        scene.stack.value::<bool>(&format!("SELECT weir.sweep_room(1, '{began_at}', 120, '{{1}}')")).await
    };
    assert!(!sweeps_after(300).await && !sweeps_after(-300).await);
    assert!(sweeps_after(1).await, "{waiter} is kept with no jump");
}

#[tokio::test]
async fn an_answered_ticket_outlives_every_store_and_process_crashing() {
    let mut scene = Scene::start(json!({"capacity": 1})).await;
    scene.stack.sql("ALTER SYSTEM SET synchronous_commit = off").await;
    scene.stack.sql("SELECT pg_reload_conf()").await;
    scene.stack.redis.kill();
    let joined = scene.join_many("m", 30).await;
    scene.stack.postgres.crash();
    scene.first.kill();
    scene.stack.postgres.resume().unwrap();
    scene.stack.redis.resume().unwrap();
    scene.first.restart().await;
    for (at, status) in joined.iter().enumerate().skip(1) {
        assert_has(&poll(scene.either(at + 1), status).await, json!({"position": at}));
    }
}

#[tokio::test]
async fn a_join_whose_reply_is_lost_keeps_its_place_when_sent_again() {
    let scene = Scene::start(json!({"capacity": 0})).await;
    join(&scene.first, "before").await;
    drop(scene.postgres.on(1, "unsure", Fault::LoseReply));
    let lost = scene.first.try_send("POST", &format!("{ROOM}/join"), Some(&json!({"member": "unsure"}))).await;
    assert_eq!(lost.unwrap().status, 503);
    eventually("it is committed", async || scene.count("member = 'unsure'").await == 1).await;
    assert_has(&join(&scene.second, "after").await, json!({"position": 3}));
    assert_has(&join(&scene.first, "unsure").await, json!({"position": 2}));
}

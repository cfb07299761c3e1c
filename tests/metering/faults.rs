//! No fault of Redis, of a connection or of a process gives a wrong answer, an overspend or a double charge.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::{STORING, pools_loaded, spend};
use crate::support::{Pair, assert_has, eventually, proxy::Fault};

/// Two processes, the first behind proxies, and a line that has spent 30 of its own 50 and has 100 in its family.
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
    async fn start() -> Self {
        let pair = Pair::start().await;
        pair.stack.sql("SELECT weir.put_family('home', 100), weir.put_line('one', 50, family => 'home')").await;
        pair.stack.outbox_drained().await;
        assert_has(&spend(&pair.first, "one", "start", 30).await, json!({"individual": 30, "remaining": 20}));
        Self(pair)
    }

    async fn try_once(&self, id: &str, amount: i64) -> Option<u16> {
        let usage = json!({"id": id, "line": "one", "amount": amount});
        self.first.try_send("POST", "/v1/usage", Some(&usage)).await.map(|reply| reply.status)
    }

    /// Asserts that, beyond the first 30, exactly `spent` has been charged, in exactly so many ledger rows.
    async fn assert_spent(&self, spent: i64, rows: i64) {
        let rest = spend(&self.second, "one", "rest", 1000).await;
        assert_has(&rest, json!({"individual": (20 - spent).max(0), "shared": (120 - spent).min(100), "remaining": 0}));
        let ledger =
            self.stack.rows("SELECT count(*) AS rows, sum(individual + shared) AS total FROM weir.usage").await;
        assert_eq!(ledger, json!([{"rows": rows + 2, "total": 150}]));
        self.stack.assert_consistent().await;
    }

    /// Returns once the first process reads pools from Redis, which it stops doing for a while after a fault.
    async fn uses_redis(&self) {
        let (mut read, usage) =
            (self.redis.on(1, "\r\nc2\r\n", Fault::Delay(Duration::ZERO)), json!({"line": "one", "amount": 0}));
        eventually("Redis is read", async || {
            self.first.post("/v1/usage/check", usage.clone()).await.ok();
            read.try_recv().is_ok()
        })
        .await;
    }

    fn pool_keys(&self) -> Vec<String> {
        self.stack.redis(&["KEYS", "weir:*:pools:*"])
    }
}

#[tokio::test]
async fn a_flush_hands_out_nothing_free() {
    let scene = Scene::start().await;
    spend(&scene.second, "one", "a", 40).await;
    scene.stack.redis::<()>(&["FLUSHALL"]);
    scene.stack.redis::<()>(&["SCRIPT", "FLUSH"]);
    assert_has(&spend(&scene.first, "one", "a", 40).await, json!({"individual": 20, "shared": 20, "replayed": true}));
    scene.assert_spent(40, 1).await;
}

#[tokio::test]
async fn a_restart_from_an_old_dump_undoes_nothing() {
    let mut scene = Scene::start().await;
    scene.stack.redis::<()>(&["SAVE"]);
    spend(&scene.first, "one", "a", 45).await;
    scene.stack.redis.kill();
    assert_eq!(scene.try_once("b", 5).await, Some(200));
    scene.stack.redis.resume().unwrap();
    assert!(!scene.pool_keys().is_empty(), "the dump was loaded");
    scene.assert_spent(50, 2).await;
}

#[tokio::test]
async fn any_one_key_may_be_evicted_or_overwritten() {
    let scene = Scene::start().await;
    spend(&scene.first, "one", "a", 25).await;
    let pools = scene.pool_keys();
    let head = format!("{}head", pools[0].split_once("pools:").unwrap().0);
    let mut spent = 25;
    for key in pools.iter().chain([&head]) {
        for damage in [
            &["DEL", key][..],
            &["LPUSH", key, "x"],
            &["HSET", key, "f", "1"],
            &["SET", key, ""],
            &["SET", key, &"9".repeat(200)],
        ] {
            scene.stack.redis::<()>(&["DEL", key]);
            // The relay may put a head back first.
            let _ = redis::cmd(damage[0]).arg(&damage[1..]).exec(&mut scene.stack.redis_connection());
            let process = if spent % 2 == 0 { &scene.first } else { &scene.second };
            assert_has(&spend(process, "one", &format!("at-{spent}"), 1).await, json!({"individual": 0, "shared": 1}));
            spent += 1;
        }
    }
    scene.assert_spent(spent, spent - 24).await;
}

#[tokio::test]
async fn a_kill_between_script_and_commit_charges_nothing() {
    let mut scene = Scene::start().await;
    let committing = scene.postgres.on_commit_of("doomed", Fault::Silence);
    tokio::select! {
        status = scene.try_once("doomed", 15) => panic!("answered {status:?}"),
        _ = committing => {}
    }
    scene.first.kill();
    assert_has(&spend(&scene.second, "one", "other", 10).await, json!({"individual": 10, "remaining": 10}));
    assert_has(
        &spend(&scene.second, "one", "doomed", 15).await,
        json!({"individual": 10, "shared": 5, "replayed": false}),
    );
    scene.assert_spent(25, 2).await;
}

#[tokio::test]
async fn a_retry_after_a_lost_commit_reply_charges_once() {
    let scene = Scene::start().await;
    drop(scene.postgres.on_commit_of("unsure", Fault::LoseReply));
    assert_eq!(scene.try_once("unsure", 15).await, Some(503));
    scene.stack.until("EXISTS (SELECT FROM weir.usage WHERE id = 'unsure')").await;
    assert_has(
        &spend(&scene.second, "one", "unsure", 15).await,
        json!({"individual": 15, "remaining": 5, "replayed": true}),
    );
    scene.assert_spent(15, 1).await;
}

#[tokio::test]
async fn a_script_that_is_repeated_late_or_unanswered_charges_once() {
    let scene = Scene::start().await;
    let soon = Duration::from_millis(100);
    let faults = [
        Fault::RepeatBefore,
        Fault::RepeatAfter(soon),
        Fault::LoseReply,
        Fault::DeliverLate(soon),
        Fault::LoseRequest,
        Fault::Silence,
    ];
    for (n, fault) in (1..).zip(faults) {
        scene.uses_redis().await;
        let fired = scene.redis.on(1, STORING, fault);
        assert_has(
            &spend(&scene.first, "one", &format!("{fault:?}"), 3).await,
            json!({"individual": 3, "remaining": 20 - 3 * n}),
        );
        fired.await.unwrap();
        tokio::time::sleep(2 * soon).await;
    }
    scene.uses_redis().await;
    scene.assert_spent(18, 6).await;
}

#[tokio::test]
async fn a_process_frozen_in_mid_turn_loses_its_lane() {
    let scene = Scene::start().await;
    let deciding = scene.redis.on(1, STORING, Fault::Delay(Duration::from_millis(200)));
    let meanwhile = async {
        deciding.await.unwrap();
        scene.first.signal(Signal::SIGSTOP);
        let other = spend(&scene.second, "one", "other", 15).await;
        scene.first.signal(Signal::SIGCONT);
        other
    };
    let (frozen, other) = tokio::join!(spend(&scene.first, "one", "frozen", 15), meanwhile);
    assert_has(&other, json!({"individual": 15, "remaining": 5}));
    assert_has(&frozen, json!({"individual": 5, "shared": 10}));
    scene.assert_spent(30, 2).await;
}

#[tokio::test]
async fn a_turn_that_is_never_idle_is_ended_by_a_waiter() {
    let scene = Scene::start().await;
    let stuck = scene.stack.connect().await;
    stuck.batch_execute("BEGIN; SELECT weir.begin_turn(lane) FROM weir.lanes").await.unwrap();
    let (ended, _) = tokio::join!(stuck.batch_execute("SELECT pg_sleep(600)"), spend(&scene.second, "one", "a", 5));
    assert!(ended.is_err());
    scene.assert_spent(5, 1).await;
}

#[tokio::test]
async fn a_full_redis_still_gives_right_answers() {
    let scene = Scene::start().await;
    scene.stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_has(&spend(&scene.first, "one", "a", 15).await, json!({"remaining": 5}));
    assert_has(&spend(&scene.second, "one", "b", 15).await, json!({"individual": 5, "shared": 10}));
    scene.stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    scene.assert_spent(30, 2).await;
}

#[tokio::test]
async fn decisions_go_on_while_redis_is_frozen_or_read_only_and_what_it_held_is_void_afterwards() {
    let scene = Scene::start().await;
    let (pid, port) = (scene.stack.redis_pid(), scene.stack.redis.port.to_string());
    kill(pid, Signal::SIGSTOP).unwrap();
    assert_has(&spend(&scene.first, "one", "frozen", 15).await, json!({"remaining": 5}));
    assert_has(&spend(&scene.second, "one", "still frozen", 15).await, json!({"individual": 5, "shared": 10}));
    kill(pid, Signal::SIGCONT).unwrap();
    scene.uses_redis().await;
    spend(&scene.first, "one", "thawed", 10).await;

    // Its own port is a primary that it will never sync with.
    scene.stack.redis::<()>(&["REPLICAOF", "127.0.0.1", &port]);
    for id in ["read-only", "still read-only"] {
        assert_has(&spend(&scene.first, "one", id, 10).await, json!({"shared": 10}));
    }
    scene.stack.redis::<()>(&["REPLICAOF", "NO", "ONE"]);
    scene.uses_redis().await;
    scene.assert_spent(60, 5).await;
}

#[tokio::test]
async fn what_a_process_remembers_counts_only_until_anything_else_happens_to_the_lane() {
    let mut scene = Scene::start().await;
    scene.stack.redis.kill();
    spend(&scene.first, "one", "a", 1).await;
    let loaded = pools_loaded(&scene.first).await;
    assert_has(&spend(&scene.first, "one", "b", 1).await, json!({"remaining": 18}));
    assert_eq!(pools_loaded(&scene.first).await, loaded);

    spend(&scene.second, "one", "c", 1).await;
    assert_has(&spend(&scene.first, "one", "d", 1).await, json!({"remaining": 16}));

    // With Redis down this is never relayed, so the head stays as the first process left it.
    scene.stack.sql("SELECT weir.put_line('one', 60, family => 'home')").await;
    assert_has(&spend(&scene.first, "one", "e", 1).await, json!({"remaining": 25}));
    scene.stack.sql("SELECT weir.put_line('one', 50, family => 'home')").await;
    scene.stack.redis.resume().unwrap();
    scene.stack.outbox_drained().await;
    assert_has(&spend(&scene.first, "one", "f", 1).await, json!({"remaining": 14}));

    // This turn fails only at its commit, when the process has already put its pools away.
    let fail = "CREATE FUNCTION public.fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON weir.ledger INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.id = 'doomed') EXECUTE FUNCTION public.fail()";
    scene.stack.sql(fail).await;
    spend(&scene.first, "one", "g", 1).await;
    assert!(scene.try_once("doomed", 10).await >= Some(500));
    assert_has(&spend(&scene.first, "one", "h", 1).await, json!({"remaining": 12}));
    scene.assert_spent(8, 8).await;
}

#[tokio::test]
async fn a_postgres_crash_loses_no_answer() {
    let mut scene = Scene::start().await;
    spend(&scene.first, "one", "a", 25).await;
    scene.stack.postgres.crash();
    assert_eq!(scene.try_once("b", 5).await, Some(503));
    let ready = scene.second.try_send("GET", "/readyz", None).await.unwrap();
    assert_eq!((ready.status, ready.json), (503, json!({"postgres": "down", "redis": "ok"})));
    scene.stack.postgres.resume().unwrap();
    spend(&scene.first, "one", "b", 5).await;
    scene.assert_spent(30, 2).await;
}

#[tokio::test]
async fn racing_duplicates_over_two_processes_are_charged_once_through_flushes() {
    let scene = Scene::start().await;
    let race = |n: usize| {
        let scene = &scene;
        async move {
            let id = format!("race-{n}");
            tokio::time::sleep(Duration::from_millis(n as u64)).await;
            if n.is_multiple_of(25) {
                scene.stack.redis::<()>(&["FLUSHALL"]);
            }
            let (mut one, mut other) =
                tokio::join!(spend(&scene.first, "one", &id, 1), spend(&scene.second, "one", &id, 1));
            assert!(one["replayed"].take() == true || other["replayed"] == true);
            other["replayed"].take();
            assert_eq!(one, other);
            i64::from(one["outcome"] == "granted")
        }
    };
    assert_eq!(join_all((0..200).map(race)).await.into_iter().sum::<i64>(), 120);
    scene.assert_spent(120, 200).await;
}

#[tokio::test]
async fn a_fault_in_a_long_turn_changes_no_answer() {
    let Pair { stack, first, redis, postgres, .. } = &Pair::start().await;
    stack.set_clock("2026-05-20T12:00:00Z").await;
    let late = Duration::from_millis(1);
    let cases = [
        Some((redis, STORING, Fault::LoseRequest)),
        Some((redis, STORING, Fault::LoseReply)),
        Some((redis, STORING, Fault::RepeatBefore)),
        Some((redis, STORING, Fault::RepeatAfter(late))),
        Some((postgres, "id-500", Fault::LoseReply)),
        // Redis is full.
        None,
    ];
    for (case, cue) in cases.into_iter().enumerate() {
        let line = format!("line-{case}");
        stack
            .sql(&format!(
                r#"SELECT weir.put_family('{line}', 1000), weir.put_line('{line}', 0, '{line}');
                   SELECT weir.put_policy('{line}', '{{"apps": {{"default": {{"rate": 1000}}}}}}')"#
            ))
            .await;
        stack.outbox_drained().await;
        spend(first, &line, "warm", 1).await;
        let fired = cue.map(|(proxy, needle, fault)| match needle {
            STORING => proxy.on(1, needle, fault),
            id => proxy.on_commit_of(id, fault),
        });
        if fired.is_none() {
            stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        }

        let batch = (2..=1200).map(|n| json!({"id": format!("id-{n}"), "line": line, "amount": 1})).collect();
        let answers = first.post("/v1/usage/batch", batch).await.ok();
        assert!(fired.is_none_or(|mut fired| fired.try_recv().is_ok()), "case {case} met its fault");
        for (n, answer) in (2..).zip(answers.as_array().unwrap()) {
            let finished_at = answer["finished_at"].as_str().map(|time| time.parse::<jiff::Timestamp>().unwrap());
            let paced_ms = finished_at.map(|time| time.as_millisecond() % 60_000);
            assert_eq!(
                (&answer["shared"], paced_ms),
                (&json!(u8::from(n <= 1000)), (n <= 1000).then_some(n)),
                "case {case}"
            );
        }
    }
    stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    stack.until("SELECT count(*) >= 6 * 4 FROM weir.notifications").await;
    assert_eq!(
        stack.rows("SELECT DISTINCT count(*) FROM weir.notifications GROUP BY recipient").await,
        json!([{"count": 4}])
    );
    assert_eq!(stack.rows("SELECT DISTINCT used FROM weir.family_balances").await, json!([{"used": 1000}]));
    stack.assert_consistent().await;
}

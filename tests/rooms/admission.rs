//! Visitors are let in in order, within the capacity and the rate.

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use super::{ROOM, Scene, join, leave, path_of, poll};
use crate::support::{assert_has, eventually};

#[tokio::test]
async fn positions_and_admissions_match_a_plain_list() {
    let scene = Scene::start(json!({"capacity": 3})).await;
    let (mut random, mut live) = (StdRng::seed_from_u64(6), Vec::<Value>::new());
    let expected = |at: usize| if at < 3 { json!({"state": "admitted"}) } else { json!({"position": at - 2}) };
    for step in 0..400 {
        let (client, at) = (scene.either(random.random_range(0..2)), random.random_range(0..live.len().max(1)));
        match random.random_range(0..10) {
            roll if roll < 4 || live.is_empty() => {
                live.push(join(client, &format!("m{step}")).await);
                assert_has(&live[live.len() - 1], expected(live.len() - 1));
            }
            4 => assert_has(&leave(client, &live.remove(at)).await, json!({"state": "ended", "reason": "left"})),
            // The slot is refilled in the commit that frees it, so the next step already sees that.
            5 => assert_has(&leave(client, &live.remove(0)).await, json!({"reason": "left"})),
            _ => assert_has(&poll(client, &live[at]).await, expected(at)),
        }
    }
    assert_has(&scene.room().await, json!({"active": 3, "waiting": live.len() - 3}));
    scene.assert_sound().await;
}

#[tokio::test]
async fn a_crowd_on_two_processes_never_exceeds_the_capacity_or_the_rate() {
    let scene = &Scene::start(json!({"capacity": 7, "admit_per_second": 20, "session_seconds": 1})).await;
    let visit = async |n: usize| {
        let mut status = join(scene.either(n), &format!("m{n}")).await;
        let mut polls = n;
        while status["state"] == "waiting" {
            tokio::time::sleep(std::time::Duration::from_millis(60)).await;
            polls += 1;
            let next = poll(scene.either(polls), &status).await;
            assert!(next["position"].as_i64() <= status["position"].as_i64(), "{status} became {next}");
            status = next;
        }
        if !n.is_multiple_of(5) {
            leave(scene.either(n + 1), &status).await;
        }
    };
    join_all((0..80).map(visit)).await;
    scene.until_count("state = 'ended' AND admitted_at IS NOT NULL", 80).await;
    let most = |others: &str| {
        format!(
            "SELECT max((SELECT count(*) FROM weir.tickets o WHERE o.admitted_at <= t.admitted_at AND {others})) FROM weir.tickets t"
        )
    };
    let at_once: i64 = scene.stack.value(&most("coalesce(o.ended_at, o.expires_at) > t.admitted_at")).await;
    let in_a_second: i64 = scene.stack.value(&most("o.admitted_at > t.admitted_at - interval '1 s'")).await;
    assert!(at_once <= 7 && in_a_second <= 20, "{at_once} at once, {in_a_second} in a second");
    scene.assert_sound().await;
}

#[tokio::test]
async fn a_rate_below_one_spaces_admissions_and_saves_nothing_up() {
    let scene = Scene::start(json!({"capacity": 100, "admit_per_second": 0.8})).await;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_has(&scene.join_many("m", 3).await[0], json!({"state": "admitted"}));
    scene.until_count("state = 'admitted'", 3).await;
    let gaps = "SELECT admitted_at - lag(admitted_at) OVER (ORDER BY number) AS gap FROM weir.tickets";
    assert!(scene.stack.value::<bool>(&format!("SELECT min(gap) >= interval '1.25 s' FROM ({gaps}) g")).await);
}

#[tokio::test]
async fn a_member_who_joins_many_times_at_once_gets_one_ticket() {
    let scene = Scene::start(json!({"capacity": 2})).await;
    let members: Vec<_> = (0..120).map(|n| format!("m{}", n / 12)).collect();
    let joined = join_all(members.iter().enumerate().map(|(n, member)| join(scene.either(n), member))).await;
    assert!(joined.chunks(12).all(|same| same.iter().all(|status| status["ticket"] == same[0]["ticket"])));
    assert_has(&scene.room().await, json!({"active": 2, "waiting": 8}));
    scene.assert_sound().await;
}

#[tokio::test]
async fn pausing_revoking_and_expiry_move_the_queue_as_they_should() {
    let scene = Scene::start(json!({"capacity": 1, "state": "paused"})).await;
    let joined = scene.join_many("m", 4).await;
    assert_has(&joined[0], json!({"state": "waiting", "position": 1, "eta_seconds": null, "returning": false}));
    assert_has(&scene.change(json!({"state": "open", "capacity": 2})).await, json!({"active": 2, "waiting": 2}));

    // A lower capacity turns nobody out, and lets nobody in until there is room.
    scene.change(json!({"capacity": 1, "session_seconds": 1})).await;
    scene.first.delete(&format!("{ROOM}/members/m0")).await.ok();
    scene.first.delete(&format!("{ROOM}/members/m0")).await.refused(404, "unknown_member", "m0");
    assert_has(&leave(&scene.second, &joined[0]).await, json!({"state": "ended", "reason": "revoked"}));
    assert_has(&poll(&scene.second, &joined[2]).await, json!({"position": 1}));

    leave(&scene.first, &joined[1]).await;
    scene.until_count("reason = 'expired' AND ended_at IS NOT NULL", 2).await;
    assert_has(&poll(&scene.first, &joined[3]).await, json!({"state": "ended", "reason": "expired"}));
    assert_ne!(join(&scene.first, "m3").await["ticket"], joined[3]["ticket"]);
    scene.assert_sound().await;
}

#[tokio::test]
async fn ten_absentees_at_the_head_do_not_stall_the_room_and_their_late_claims_are_refused() {
    let scene = Scene::start(json!({"capacity": 10, "state": "paused", "claim_seconds": 3})).await;
    let absentees = scene.join_many("gone", 10).await;
    let pollers: Vec<_> = scene.join_many("here", 10).await.iter().map(|status| scene.keep_polling(status)).collect();
    scene.change(json!({"state": "open"})).await;
    eventually("nobody waits", async || scene.room().await["waiting"] == 0).await;

    for last in join_all(pollers.into_iter().map(|poller| poller.finish())).await {
        assert_has(&last, json!({"state": "admitted"}));
    }
    for absentee in &absentees {
        assert_has(&scene.first.get(&path_of(absentee)).await.ok(), json!({"state": "ended", "reason": "unclaimed"}));
    }
    assert_has(&scene.room().await, json!({"waiting": 0, "active": 10, "in_grace": 10}));
    scene.assert_sound().await;
}

#[tokio::test]
async fn a_late_claim_is_refused_even_if_nothing_has_ended_it_yet() {
    let scene = Scene::start(json!({"capacity": 1, "claim_seconds": 2})).await;
    let due_rooms = include_str!("../../sql/functions/rooms/due_rooms.sql");
    scene.stack.sql(&due_rooms.replace("WHERE queued", "WHERE false AND queued")).await;
    let late = join(&scene.first, "late").await;
    // A slow round of the sweep would rightly give the claim more time, so no round has a say.
    let has_listened = "weir.has_listened(_r weir.rooms, _at timestamptz, _seconds integer) RETURNS boolean";
    scene.stack.sql(&format!("CREATE OR REPLACE FUNCTION {has_listened} LANGUAGE sql AS 'SELECT true'")).await;
    eventually("the claim is late", async || {
        let overdue =
            "SELECT coalesce(t.admitted_at < weir.claim_cutoff(r, now()), false) FROM weir.rooms r, weir.tickets t";
        scene.stack.value(overdue).await
    })
    .await;
    assert_eq!(scene.count("state = 'admitted'").await, 1);
    assert_has(&poll(&scene.second, &late).await, json!({"state": "ended", "reason": "unclaimed"}));
}

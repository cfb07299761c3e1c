//! A room's settings, over HTTP and in SQL.

use serde_json::json;

use super::{ROOM, Scene, join, poll};
use crate::support::assert_has;

#[tokio::test]
async fn put_replaces_and_patch_changes_only_what_it_names() {
    let scene = Scene::start(json!({"capacity": 5})).await;
    let defaults = json!({
        "room": "shop", "capacity": 5, "admit_per_second": null, "state": "open", "opens_at": null, "session_seconds": 600,
        "claim_seconds": 90, "absent_seconds": 120, "grace_seconds": 300, "max_waiting": 1_000_000, "public": false,
        "target_url": null, "waiting": 0, "active": 0, "in_grace": 0,
    });
    assert_eq!(scene.room().await, defaults);
    scene.change(json!({"admit_per_second": 0.5, "opens_at": "2031-01-01T09:00:00.25+09:00", "target_url": "/"})).await;
    scene.stack.sql(r#"SELECT weir.patch_room('shop', '{"state": "paused", "target_url": null}')"#).await;
    assert_has(
        &scene.room().await,
        json!({"capacity": 5, "admit_per_second": 0.5, "opens_at": "2031-01-01T00:00:00.25Z", "state": "paused", "target_url": null}),
    );
    assert_eq!(scene.first.put(ROOM, json!({"capacity": 5})).await.ok(), defaults);

    scene.stack.sql("SELECT weir.put_room('가/게', 2, opens_at => '2031-01-01 09:00+09', public => true)").await;
    let other = scene.first.get("/v1/rooms/%EA%B0%80%2F%EA%B2%8C").await.ok();
    assert_has(&other, json!({"room": "가/게", "capacity": 2, "opens_at": "2031-01-01T00:00:00Z", "public": true}));
}

#[tokio::test]
async fn bad_input_is_refused_by_name_and_changes_nothing() {
    let scene = Scene::start(json!({"capacity": 5})).await;
    let before = scene.room().await;
    let bad = json!({
        "capacity": [null, -1, 1.5, "5", 1e300, [1]], "admit_per_second": [0, -1, "1", 1e300, true], "state": ["shut", 1],
        "opens_at": ["tomorrow", 5, "0001-01-01T00:00:00Z"], "session_seconds": [0], "claim_seconds": [0, {}],
        "absent_seconds": [0, 1e9], "grace_seconds": [-1], "max_waiting": [1e9], "public": ["yes", 1], "capcity": [1, null],
        "target_url": ["javascript:alert(1)", "//elsewhere.example", "/\\elsewhere.example", "shop", "/a b", "/a\r\nb", "/a\n", "https://", 1],
    });
    for (field, values) in bad.as_object().unwrap() {
        for value in values.as_array().unwrap() {
            scene.first.patch(ROOM, json!({field: value})).await.refused(422, "invalid_value", field);
        }
    }
    scene.first.put(ROOM, json!({})).await.refused(422, "invalid_value", "capacity");
    assert_eq!(scene.first.patch(ROOM, json!({"target_url": "/\u{0}"})).await.status, 422);
    assert_eq!(scene.stack.refusal("SELECT weir.put_room('', 1)").await.status(), 422);
    assert_eq!(scene.stack.refusal("SELECT weir.put_room('shop', 1, 'NaN')").await.status(), 422);
    assert_eq!(scene.room().await, before);

    let (path, keyless) = (format!("{ROOM}/join"), scene.first.with_key(""));
    for body in [json!({}), json!({"member": ""}), json!({"member": "a\u{0}"}), json!({"member": "x".repeat(129)})] {
        scene.first.post(&path, body).await.refused(422, "invalid_value", "member");
    }
    scene.first.post("/v1/rooms/none/join", json!({"member": "a"})).await.refused(404, "unknown_room", "none");
    scene.first.patch("/v1/rooms/none", json!({})).await.refused(404, "unknown_room", "none");
    assert_eq!(keyless.post(&path, json!({"member": "a"})).await.status, 401);
    assert_eq!(keyless.delete(&format!("{ROOM}/members/a")).await.status, 401);
    assert_eq!(keyless.patch(ROOM, json!({})).await.status, 401);
}

#[tokio::test]
async fn a_full_room_refuses_newcomers_but_not_its_members() {
    let scene = Scene::start(json!({"capacity": 1, "max_waiting": 2})).await;
    let joined = scene.join_many("m", 3).await;
    let refused = scene.first.post(&format!("{ROOM}/join"), json!({"member": "late"})).await;
    refused.refused(429, "room_full", "max_waiting");
    assert_eq!(refused.header("retry-after"), "10");
    assert_has(&join(&scene.first, "m2").await, json!({"ticket": joined[2]["ticket"], "position": 2}));
}

#[tokio::test]
async fn closing_ends_every_waiter_at_once_and_keeps_the_admitted() {
    let mut scene = Scene::start(json!({"capacity": 1})).await;
    let inside = join(&scene.first, "inside").await;
    scene.add_absentees("m", 12_000).await;
    let last = join(&scene.first, "last").await;
    assert_has(&poll(&scene.second, &last).await, json!({"position": 12_001}));

    // With no process to finish the work, the tickets still show as ended.
    scene.first.kill();
    scene.second.kill();
    scene.stack.sql(r#"SELECT weir.patch_room('shop', '{"state": "closed"}')"#).await;
    assert_eq!(scene.count("reason = 'closed' AND state = 'ended'").await, 12_001);
    assert_eq!(scene.stack.refusal("SELECT weir.put_room('shop', 1)").await.code(), "room_busy");
    scene.second.restart().await;
    assert_has(&poll(&scene.second, &last).await, json!({"state": "ended", "reason": "closed"}));
    assert_has(&poll(&scene.second, &inside).await, json!({"state": "admitted"}));
    scene.second.post(&format!("{ROOM}/join"), json!({"member": "a"})).await.refused(409, "room_closed", "shop");

    assert_has(&scene.change(json!({"state": "open"})).await, json!({"waiting": 0, "active": 1}));
    assert_has(&join(&scene.second, "last").await, json!({"position": 1, "returning": false}));
    assert_has(&poll(&scene.second, &last).await, json!({"reason": "closed"}));
    scene.assert_sound().await;
}

#[tokio::test]
async fn operators_see_the_room_and_ended_tickets_go_after_a_week() {
    let scene = Scene::start(json!({"capacity": 1, "session_seconds": 100})).await;
    let joined = scene.join_many("m", 4).await;
    assert_has(&joined[3], json!({"position": 3, "eta_seconds": 300}));
    let status = scene.stack.rows("SELECT * FROM weir.room_status").await;
    assert_has(
        &status,
        json!([{"room": "shop", "waiting": 3, "active": 1, "wait_seconds": 400, "sweep_postponed": null}]),
    );
    let head = scene.stack.rows("SELECT position, member FROM weir.room_queue('shop', 2)").await;
    assert_eq!(head, json!([{"position": 1, "member": "m1"}, {"position": 2, "member": "m2"}]));

    scene.stack.sql("SELECT weir.revoke_ticket('shop', 'm2'), weir.revoke_ticket('shop', 'm3')").await;
    scene
        .stack
        .sql("UPDATE weir.room_tickets SET ended_at = ended_at - interval '169 hours' WHERE member = 'm3'")
        .await;
    scene.stack.sql("SELECT weir.prune_rooms()").await;
    scene.until_count("true", 3).await;
    scene.first.get(&super::path_of(&joined[3])).await.refused(404, "unknown_ticket", "ticket");
    scene.assert_sound().await;

    scene.stack.sql("UPDATE weir.rooms SET in_grace = 7; UPDATE weir.room_blocks SET bits = bits >> 1").await;
    let found = scene.stack.rows("SELECT total, field FROM weir.reconcile_rooms() ORDER BY 1").await;
    assert_eq!(found, json!([{"total": "counts", "field": "in_grace"}, {"total": "queue", "field": "waiting"}]));
}

#[tokio::test]
async fn the_expected_wait_of_a_paced_room_is_what_its_next_visitor_is_told() {
    let scene = Scene::start(json!({"capacity": 100, "admit_per_second": 0.001, "session_seconds": 100})).await;
    let expected = async || scene.stack.value::<f64>("SELECT wait_seconds FROM weir.room_status").await;
    assert_eq!(expected().await, 0.0);
    assert_has(&join(&scene.second, "first").await, json!({"state": "admitted"}));
    for (member, seconds) in [("second", 1000), ("third", 2000)] {
        assert_eq!(expected().await, f64::from(seconds));
        assert_has(&join(&scene.second, member).await, json!({"eta_seconds": seconds}));
    }
}

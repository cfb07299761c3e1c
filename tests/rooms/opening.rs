//! The shuffle at `opens_at`.

use futures_util::future::join_all;
use serde_json::json;

use super::{Scene, join, leave, poll};
use crate::support::assert_has;

const LATER: &str = "2099-01-01T00:00:00Z";

#[tokio::test]
async fn early_joiners_are_shuffled_once_ahead_of_later_arrivals() {
    let scene = Scene::start(json!({"capacity": 0, "opens_at": LATER})).await;
    let mut early = scene.join_many("m", 41).await;
    assert_has(&early[0], json!({"state": "waiting", "position": null, "eta_seconds": null}));
    assert_has(&poll(&scene.second, &early[0]).await, json!({"state": "waiting", "position": null}));
    leave(&scene.first, &early.pop().unwrap()).await;

    scene
        .stack
        .sql("SELECT weir.patch_room('shop', jsonb_build_object('opens_at', weir.rfc3339(now() + interval '1 s')))")
        .await;
    scene.until_count("number IS NOT NULL", 40).await;
    assert_has(&join(&scene.first, "late").await, json!({"position": 41}));
    let positions = async |process: usize| {
        let polled = join_all(early.iter().map(|status| poll(scene.either(process), status))).await;
        polled.iter().map(|status| status["position"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    let drawn = positions(0).await;
    let mut sorted = drawn.clone();
    sorted.sort();
    assert!(sorted == Vec::from_iter(1..=40) && drawn != sorted, "{drawn:?}");

    // Neither a second opening nor the loss of Redis draws them again.
    scene.change(json!({"opens_at": LATER, "capacity": 5})).await;
    let second_wave = join(&scene.first, "second wave").await;
    scene.stack.redis::<()>(&["FLUSHALL"]);
    assert_eq!((positions(0).await, positions(1).await), (drawn.clone(), drawn.clone()));
    assert_has(&scene.change(json!({"opens_at": null})).await, json!({"active": 5}));
    assert_has(&poll(&scene.first, &second_wave).await, json!({"position": 37}));
    for (status, place) in early.iter().zip(drawn) {
        let expected = if place <= 5 { json!({"state": "admitted"}) } else { json!({"position": place - 5}) };
        assert_has(&poll(&scene.first, status).await, expected);
    }
    scene.assert_sound().await;
}

#[tokio::test]
async fn a_large_shuffle_goes_in_steps_and_no_late_arrival_slips_ahead() {
    let scene = Scene::start(json!({"capacity": 0, "opens_at": LATER})).await;
    let due_rooms = include_str!("../../sql/functions/rooms/due_rooms.sql");
    scene.stack.sql(&due_rooms.replace("WHERE queued", "WHERE false AND queued")).await;
    scene.add_absentees("m", 9000).await;
    scene.change(json!({"opens_at": null})).await;
    let late = join(&scene.first, "late").await;
    assert_has(&late, json!({"position": 9001}));
    assert_has(&poll(&scene.second, &late).await, json!({"position": 9001}));
    let postponed = scene.stack.refusal(&format!("SELECT weir.put_room('shop', 0, opens_at => '{LATER}')")).await;
    assert_eq!(postponed.code(), "room_busy");

    let poller = scene.keep_polling(&late);
    scene.change(json!({"capacity": 8999})).await;
    scene.stack.sql(due_rooms).await;
    scene.until_count("state = 'admitted'", 8999).await;
    assert_has(&poller.finish().await, json!({"position": 2}));
    scene.assert_sound().await;
}

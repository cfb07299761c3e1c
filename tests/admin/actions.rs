//! Each action of rankings, rooms, the outbox and webhooks, done in a browser and checked through the API.

use serde_json::json;

use super::{add_dead_outbox_row, press, press_beside, signed_in, spend, start};
use crate::{
    metering::edit_allowance_in_redis,
    notifications::receiver::{Answer, Receiver},
    support::{assert_has, eventually},
};

#[tokio::test]
async fn a_board_shows_movement_and_is_published_or_forced() {
    let (weir, stack) = start().await;
    stack.set_clock("2027-03-10T12:00:00Z").await;
    weir.put("/v1/boards/shop", json!({"weights": {"sale": 1}})).await.ok();
    let sale = |item: &str, count: i64, day: &str| {
        let id = format!("{item} {count} {day}");
        json!({"id": id, "item": item, "metric": "sale", "count": count, "occurred_at": format!("2027-03-{day}T09:00:00Z")})
    };
    let sales = [
        sale("mug", 9, "09"),
        sale("pot", 1, "09"),
        sale("pot", 7000, "10"),
        sale("mug", 2, "10"),
        sale("jug", 1, "10"),
    ];
    weir.post("/v1/boards/shop/events", json!(sales)).await.ok();

    let browser = signed_in(&weir, false).await;
    browser.click("//a[.='Rankings']").await;
    browser.click("//a[.='shop']").await;
    for row in ["pot\t▲ 1", "7,000", "mug\t▼ 1", "jug\tNew"] {
        browser.wait_for_text(row).await;
    }
    browser.click("//a[.='Week']").await;
    browser.wait_for_text("Not published yet").await;
    browser.click("#ranking button").await;
    browser.wait_for_text("Version 1 is served").await;
    assert_has(&weir.get("/v1/boards/shop/rankings/this-week").await.ok(), json!({"version": 1, "total": 3}));

    weir.post("/v1/boards/shop/events", json!(["mug", "pot", "jug"].map(|item| sale(item, -9000, "10")))).await.ok();
    browser.click("#ranking button").await;
    browser.wait_for_text("Not done").await;
    assert_has(&weir.get("/v1/boards/shop/rankings/this-week").await.ok(), json!({"version": 1}));
    press_beside(&browser, "nothing ranks", "Force").await;
    press(&browser, "Yes, publish").await;
    browser.wait_for_text("Version 2 is served").await;
    assert_has(&weir.get("/v1/boards/shop/rankings/this-week").await.ok(), json!({"version": 2, "total": 0}));
}

#[tokio::test]
async fn a_room_is_paused_resized_opened_and_closed_and_a_ticket_revoked() {
    let (weir, _stack) = start().await;
    weir.put("/v1/rooms/shop", json!({"capacity": 1})).await.ok();
    let mut tickets = Vec::new();
    for member in ["one", "two", "three", "four"] {
        let joined = weir.post("/v1/rooms/shop/join", json!({"member": member})).await.ok();
        tickets.push(format!("/v1/tickets/{}", joined["ticket"].as_str().unwrap()));
    }
    let ticket = async |n: usize| weir.get(&tickets[n]).await.ok();
    let room = async || weir.get("/v1/rooms/shop").await.ok();
    let browser = signed_in(&weir, true).await;
    browser.visit(&format!("{}/admin/rooms/shop", weir.url)).await;

    press(&browser, "Pause").await;
    browser.wait_for_text("Done: Pause").await;
    browser.fill("[name=capacity]", "2").await;
    press(&browser, "Set").await;
    browser.wait_for_text("Done: Set the capacity").await;
    assert_has(&room().await, json!({"state": "paused", "capacity": 2, "waiting": 3}));

    press_beside(&browser, "two", "Revoke").await;
    press(&browser, "Yes, revoke").await;
    browser.wait_for_text("Done: Revoke").await;
    assert_has(&ticket(1).await, json!({"state": "ended", "reason": "revoked"}));
    press(&browser, "Open").await;
    browser.wait_for_text("Done: Open").await;
    eventually("the next waiter is admitted", async || ticket(2).await["state"] == "admitted").await;

    press(&browser, "Close").await;
    browser.click("//a[.='Cancel']").await;
    browser.wait_for_text("Head of the queue").await;
    assert_has(&room().await, json!({"state": "open", "waiting": 1}));
    press(&browser, "Close").await;
    press(&browser, "Yes, close").await;
    browser.wait_for_text("Done: Close").await;
    assert_has(&ticket(3).await, json!({"state": "ended", "reason": "closed"}));

    browser.fill("#revoke [name=member]", "one").await;
    browser.click("#revoke button").await;
    press(&browser, "Yes, revoke").await;
    browser.wait_for_text("Done: Revoke").await;
    assert_has(&ticket(0).await, json!({"reason": "revoked"}));
    assert_eq!(browser.errors().await, [""; 0]);
}

#[tokio::test]
async fn outbox_rows_are_retried_dead_letters_replayed_or_discarded_and_drift_found() {
    let (weir, stack) = start().await;
    weir.put("/v1/lines/ana", json!({"allowance": 123_456})).await.ok();
    spend(&weir, "ana", "first", 6).await;
    add_dead_outbox_row(&stack, "ana").await;
    stack.add_to_stream("usage", json!({"id": "early", "line": "late-line", "amount": 7}));
    stack.add_to_stream("usage", json!({"id": "hopeless"}));
    stack.until("SELECT count(*) = 2 FROM weir.dead_letters").await;

    let browser = signed_in(&weir, true).await;
    browser.wait_for_text("2 dead letters").await;
    browser.click("//a[contains(., 'Redis rejected 1 outbox row')]").await;
    press_beside(&browser, "WRONGTYPE", "Retry").await;
    browser.wait_for_text("Done: Retry").await;
    stack.outbox_drained().await;

    weir.put("/v1/lines/late-line", json!({"allowance": 10})).await.ok();
    press_beside(&browser, "late-line", "Replay").await;
    eventually("the entry is applied", async || weir.get("/v1/lines/late-line").await.ok()["remaining"] == 3).await;
    browser.wait_for_text("Done: Replay").await;
    stack.until("SELECT count(*) = 1 FROM weir.dead_letters").await;
    browser.visit(&format!("{}/admin/outbox", weir.url)).await;
    press_beside(&browser, "hopeless", "Discard").await;
    press(&browser, "Yes, discard").await;
    browser.wait_for_text("Done: Discard").await;
    assert_eq!(stack.rows("SELECT * FROM weir.dead_letters").await, json!([]));

    spend(&weir, "ana", "second", 0).await;
    edit_allowance_in_redis(&stack, "ana", 777_777).await;
    press(&browser, "Run an audit").await;
    browser.wait_for_text("Differences repaired: 1").await;
    browser.wait_for_text("777777").await;
    browser.screenshot("admin-drift").await;
    assert_has(&spend(&weir, "ana", "third", 0).await, json!({"remaining": 123_450}));
}

#[tokio::test]
async fn a_webhook_is_enabled_and_its_dead_deliveries_replayed() {
    let (weir, stack) = start().await;
    let receiver = Receiver::start(Answer::Status(410)).await;
    let secret =
        weir.put("/v1/webhooks/billing", json!({"url": receiver.url, "kinds": ["note"]})).await.ok()["secret"].take();
    let note = |id| json!({"id": id, "recipient": "ana", "kind": "note", "title": "Hello"});
    weir.post("/v1/notifications/batch", json!(["note-1", "note-2", "note-3"].map(note))).await.ok();
    stack.until("SELECT disabled FROM weir.webhooks").await;
    // However many went out before the first 410, all three are dead from here on.
    stack.sql("UPDATE weir.endpoint_deliveries SET status = 'dead', due_at = NULL, claimed_at = NULL").await;
    let delivered = async || {
        let deliveries = weir.get("/v1/webhooks/billing/deliveries").await.ok();
        deliveries["items"].as_array().unwrap().iter().filter(|delivery| delivery["status"] == "succeeded").count()
    };

    let browser = signed_in(&weir, false).await;
    browser.click("//a[contains(., 'is disabled')]").await;
    browser.wait_for_text("HTTP 410").await;
    receiver.answer(Answer::Status(200));
    press(&browser, "Enable").await;
    browser.wait_for_text("Done: Enable").await;
    assert_has(&weir.get("/v1/webhooks/billing").await.ok(), json!({"disabled": false, "kinds": ["note"]}));
    browser.screenshot("admin-dead-deliveries").await;

    press_beside(&browser, "note-2", "Replay").await;
    browser.wait_for_text("1 queued").await;
    eventually("one is delivered", async || delivered().await == 1).await;
    press(&browser, "Replay all dead").await;
    press(&browser, "Yes, replay").await;
    browser.wait_for_text("2 queued").await;
    eventually("all are delivered", async || delivered().await == 3).await;
    assert!(!stack.rows("SELECT * FROM weir.admin_log").await.to_string().contains(secret.as_str().unwrap()));
}

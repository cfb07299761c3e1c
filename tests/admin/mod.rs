//! The dashboard: in a real browser, and over plain HTTP for what a browser would not send.

mod access;
mod actions;
mod charts;
mod demo;
mod lines;
mod looks;
mod names;
pub mod operator;

use serde_json::{Value, json};

use self::operator::Operator;
use crate::support::{Client, Process, Stack, browser::Browser};

async fn start() -> (Process, Stack) {
    let stack = Stack::start().await;
    (stack.serve_with(&[("WEIR_WEBHOOK_ALLOW", "127.0.0.1/32")]).await, stack)
}

/// A browser that has signed in through the form.
async fn signed_in(weir: &Client, javascript: bool) -> Browser {
    let browser = Browser::start(javascript).await;
    browser.visit(&format!("{}/admin", weir.url)).await;
    browser.fill("[name=key]", &weir.key).await;
    press(&browser, "Sign in").await;
    browser.wait_for_text("Overview").await;
    browser
}

async fn press(browser: &Browser, label: &str) {
    browser.click(&format!("//button[normalize-space()='{label}']")).await;
}

/// Presses a button in the table row that has some text.
async fn press_beside(browser: &Browser, text: &str, label: &str) {
    browser.click(&format!("//tr[contains(., '{text}')]//button[normalize-space()='{label}']")).await;
}

async fn spend(weir: &Client, line: &str, id: &str, amount: i64) -> Value {
    weir.post("/v1/usage", json!({"id": id, "line": line, "app": "video", "amount": amount})).await.ok()
}

async fn create_key(stack: &Stack, name: &str, scopes: &str) -> String {
    stack.run(&["key", "create", name, "--scope", scopes]).await.ok().stdout.trim().to_owned()
}

/// An outbox row as it is after Redis has rejected it ten times.
async fn add_dead_outbox_row(stack: &Stack, line: &str) {
    stack
        .sql(&format!(
            "INSERT INTO weir.outbox (lane, kind, entity, status, attempts, last_error)
             SELECT lane, 'policy', line, 'dead', 10, 'WRONGTYPE for {line}' FROM weir.routes(ARRAY['{line}'])"
        ))
        .await;
}

/// A page of each kind, for things that all have this name.
fn pages(name: &str) -> Vec<(&'static str, String)> {
    let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
    vec![
        ("overview", "/admin".into()),
        ("lines", "/admin/lines".into()),
        ("line", format!("/admin/lines/{name}")),
        ("family", format!("/admin/families/{name}")),
        ("rankings", "/admin/rankings".into()),
        ("board", format!("/admin/rankings/{name}")),
        ("rooms", "/admin/rooms".into()),
        ("room", format!("/admin/rooms/{name}")),
        ("outbox", "/admin/outbox".into()),
        ("notifications", "/admin/notifications".into()),
        ("webhook", format!("/admin/notifications/{name}")),
        ("activity", "/admin/activity".into()),
    ]
}

/// Makes one of everything, with nothing in it.
async fn create_all(stack: &Stack, name: &str, webhook_url: &str) {
    stack
        .sql(&format!(
            "SELECT weir.put_family('{name}', 100), weir.put_line('{name}', 1000, family => '{name}'), weir.put_board('{name}'),
                weir.put_room('{name}', 1, absent_seconds => 3600, claim_seconds => 3600), weir.put_webhook('{name}', '{webhook_url}')"
        ))
        .await;
}

/// Gives each of those some history, in which the name is also every app, id, item, member and title.
async fn use_all(weir: &Client, stack: &Stack, name: &str) {
    for (id, amount) in [(name, 700), ("second", 2000), ("third", 5)] {
        weir.post("/v1/usage", json!({"id": id, "line": name, "app": name, "amount": amount})).await.ok();
    }
    stack
        .sql(&format!(
            "SELECT weir.refill('{name}', 50, line => '{name}'), weir.put_policy('{name}', '{{\"apps\": {{\"{name}\": {{\"daily_limit\": 5000}}}}}}');
             SELECT weir.record_event('{name}', '{name}', '{name}', 'sale', 12345), weir.publish_ranking('{name}', 'this-week');
             SELECT weir.join_room('{name}', ARRAY['first', '{name}']), weir.notify('{name}', '{name}', '{name}', '{name}')"
        ))
        .await;
    add_dead_outbox_row(stack, name).await;
    stack.add_to_stream("usage", json!({"id": name, "line": name, "amount": name}));
    stack.until(&format!("EXISTS (SELECT FROM weir.dead_letters WHERE strpos(payload, '{name}') > 0)")).await;
    stack
        .until(&format!(
            "EXISTS (SELECT FROM weir.deliveries WHERE webhook = '{name}' AND notification = '{name}' AND attempts > 0)"
        ))
        .await;
    let operator = Operator::sign_in(weir).await;
    operator.act("room-capacity", &[("room", name), ("capacity", "1")]).await;
}

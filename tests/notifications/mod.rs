//! Notifications: storing them, inboxes, sockets and webhooks.

mod inbox;
mod live;
pub mod receiver;
pub mod socket;
mod storing;
mod stream;
mod webhook_faults;
mod webhooks;

use serde_json::{Value, json};

use crate::support::{Client, Process, Stack};

fn note(id: &str, recipient: &str) -> Value {
    json!({"id": id, "recipient": recipient, "kind": "note", "title": "Hello"})
}

async fn send(client: &Client, id: &str, recipient: &str) -> Value {
    client.post("/v1/notifications", note(id, recipient)).await.ok()
}

/// Sends `{prefix}1` and so on.
async fn send_many(client: &Client, prefix: &str, count: usize, recipient: &str) {
    let batch = (1..=count).map(|n| note(&format!("{prefix}{n}"), recipient)).collect();
    assert!(!client.post("/v1/notifications/batch", batch).await.text.contains("error"));
}

/// One field of each object in an array.
fn each(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Waits until nothing is unnumbered, and returns an inbox's ids in order.
async fn stored_ids(stack: &Stack, recipient: &str) -> Value {
    stack.until("SELECT rows = 0 FROM weir.notification_backlog").await;
    assert_eq!(stack.rows("SELECT * FROM weir.reconcile_notifications()").await, json!([]));
    let sql = format!("SELECT id FROM weir.notifications WHERE recipient = '{recipient}' ORDER BY seq");
    each(&stack.rows(&sql).await, "id")
}

/// A process that may call receivers on loopback.
async fn serve_webhooks(stack: &Stack) -> Process {
    stack.serve_with(&[("WEIR_WEBHOOK_ALLOW", "127.0.0.1/32")]).await
}

/// Registers a webhook, and returns its secret.
async fn hook(client: &Client, name: &str, url: &str) -> String {
    let webhook = client.put(&format!("/v1/webhooks/{name}"), json!({"url": url})).await.ok();
    webhook["secret"].as_str().unwrap().to_owned()
}

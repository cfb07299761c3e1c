//! Trouble in one place stays there: no caller, entry, task or crowd takes down what others need.

mod classes;
mod connections;
mod locks;
mod streams;
mod upkeep;

use serde_json::{Value, json};

use crate::support::{Client, Stack};

/// A line, a room with a waiter, and the calls to them that must go on whatever else happens.
struct Bystander {
    client: Client,
    ticket: String,
}

impl Bystander {
    async fn new(stack: &Stack, client: &Client) -> Self {
        stack.sql("SELECT weir.put_line('bystander', unlimited => true), weir.put_room('bystanders', 0)").await;
        let joined = client.post("/v1/rooms/bystanders/join", json!({"member": "first"})).await.ok();
        Self { client: client.clone(), ticket: format!("/v1/tickets/{}", joined["ticket"].as_str().unwrap()) }
    }

    /// Each call is made once, so a 503 fails the test.
    async fn assert_served(&self) {
        let id = weir::value::random_hex::<8>();
        let usage = json!({"id": id, "line": "bystander", "amount": 1});
        for (method, path, body) in [
            ("POST", "/v1/usage/batch", Some(json!([usage]))),
            ("POST", "/v1/rooms/bystanders/join", Some(json!({"member": id}))),
            ("GET", &self.ticket, None),
            ("POST", "/v1/refills", Some(usage)),
            ("GET", "/v1/lines/bystander", None),
        ] {
            once(&self.client, method, path, body.as_ref()).await;
        }
    }
}

async fn once(client: &Client, method: &str, path: &str, body: Option<&Value>) -> Value {
    let reply = client.try_send(method, path, body).await.unwrap_or_else(|| panic!("{method} {path} got no answer"));
    assert_eq!(reply.status, 200, "{method} {path}: {}", reply.text);
    reply.json
}

/// The token of an inbox that has so many items, each with a body of so many bytes.
async fn inbox_of(stack: &Stack, client: &Client, recipient: &str, items: u32, body_bytes: u32) -> Client {
    stack
        .sql(&format!(
            "INSERT INTO weir.inboxes (recipient, last_seq) VALUES ('{recipient}', {items});
             INSERT INTO weir.inbox_items (seq, created_at, id, scope, recipient, kind, title, body)
             SELECT n, now(), '{recipient}' || n, '', '{recipient}', 'news', 'News', repeat('x', {body_bytes})
             FROM generate_series(1, {items}) n"
        ))
        .await;
    let issued = client.post(&format!("/v1/recipients/{recipient}/tokens"), json!({})).await.ok();
    client.with_key(issued["token"].as_str().unwrap())
}

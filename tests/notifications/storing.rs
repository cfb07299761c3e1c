//! A notification is stored with the commit that causes it, once, and holds nobody up.

use serde_json::{Value, json};

use super::{
    each, hook, note,
    receiver::{Answer, Receiver},
    send, send_many, serve_webhooks,
    socket::{Socket, token},
    stored_ids,
};
use crate::support::{Reply, Stack, assert_has, eventually};

#[tokio::test]
async fn a_rollback_notifies_nobody_and_a_repeat_by_any_route_is_stored_and_pushed_once() {
    let (stack, receiver) = (Stack::start().await, Receiver::start(Answer::Status(200)).await);
    let (first, second) = (serve_webhooks(&stack).await, serve_webhooks(&stack).await);
    hook(&first, "all", &receiver.url).await;
    let mut socket = Socket::open(&second, &token(&first, "ann").await, 0).await.unwrap();
    stack.sql("BEGIN; SELECT weir.notify('ghost', 'ann', 'note', 'Hello'); ROLLBACK").await;

    for n in 1..=30 {
        let id = format!("n{n}");
        let sql = format!("SELECT weir.notify('{id}', 'ann', 'note', 'Hello')");
        stack.add_to_stream("notifications", note(&id, "ann"));
        tokio::join!(stack.sql(&sql), stack.sql(&sql), send(&first, &id, "ann"), send(&second, &id, "ann"));
        let replayed = json!({"id": id, "recipient": "ann", "replayed": true});
        assert_eq!((&send(&first, &id, "ann").await, &stack.value::<Value>(&sql).await), (&replayed, &replayed));
    }
    eventually("the stream drains", async || stack.redis::<i64>(&["XLEN", "weir:stream:notifications"]) == 0).await;
    assert_eq!(stored_ids(&stack, "ann").await.as_array().unwrap().len(), 30);

    assert_has(&send(&first, "n31", "ann").await, json!({"replayed": false}));
    for n in 1..=31 {
        assert_has(&socket.item().await.unwrap(), json!({"seq": n, "id": format!("n{n}")}));
    }
    stack.until("SELECT count(*) = 31 AND bool_and(status = 'succeeded') FROM weir.deliveries").await;
    assert_eq!(receiver.count(), 31);
    assert_eq!(stack.rows("SELECT * FROM weir.dead_letters").await, json!([]));
}

#[tokio::test]
async fn an_open_transaction_blocks_neither_decisions_nor_other_notifications() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('ann', 100)").await;
    let application = stack.connect().await;
    let open = "BEGIN; SELECT weir.notify(id, 'ann', 'note', 'Hello') FROM unnest('{same,own,taken,late}'::text[]) id";
    application.batch_execute(open).await.unwrap();

    weir.post("/v1/usage", json!({"id": "u", "line": "ann", "amount": 5})).await.ok();
    let batch = json!([note("other", "ann"), note("same", "ann"), note("taken", "bob")]);
    assert_eq!(each(&weir.post("/v1/notifications/batch", batch).await.ok(), "replayed"), json!([false, false, false]));
    stack.sql("SELECT weir.notify('sql', 'ann', 'note', 'Hello'), weir.notify('same', 'ann', 'note', 'Hello')").await;
    stack
        .sql("SELECT weir.raise_notifications('{own}', '{ann}', '{pool.threshold}', '{Low}', ARRAY['{}'::jsonb])")
        .await;
    assert_eq!(stored_ids(&stack, "ann").await, json!(["other", "same", "sql", "own"]));

    application.batch_execute("COMMIT").await.unwrap();
    assert_eq!(stored_ids(&stack, "ann").await, json!(["other", "same", "sql", "own", "own", "late"]));
    let lost = stack.rows("SELECT stream, code, payload::jsonb FROM weir.dead_letters").await;
    assert_has(&lost, json!([{"stream": "notifications", "code": "id_conflict", "payload": note("taken", "ann")}]));
}

#[tokio::test]
async fn weirs_own_notifications_never_fail_and_are_unique_for_each_recipient() {
    let stack = Stack::start().await;
    let _weir = stack.serve().await;
    stack
        .sql(
            "SELECT weir.raise_notifications(NULL, NULL, NULL, NULL, NULL), weir.raise_notifications('{}', '{}', '{}', '{}', '{}');
             SELECT weir.raise_notifications('{a,a,a,b}', '{ann,bob,ann,NULL}', '{k,k,other}', '{T}', NULL);
             SELECT weir.raise_notifications(ARRAY[long, NULL], ARRAY[long, 'cy'], ARRAY[long], ARRAY[long], ARRAY[to_jsonb(long)])
             FROM (SELECT string_agg(md5(n::text), '') AS long FROM generate_series(1, 2000) n) l",
        )
        .await;
    assert_eq!((stored_ids(&stack, "ann").await, stored_ids(&stack, "bob").await), (json!(["a"]), json!(["a"])));
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.notifications").await, 4);
    assert_eq!(stack.rows("SELECT * FROM weir.dead_letters").await, json!([]));
}

#[tokio::test]
async fn an_id_with_other_content_is_a_conflict_even_behind_a_backlog() {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.notify('n' || n, 'ann', 'note', 'Hello') FROM generate_series(1, 5000) n").await;
    assert_eq!(stack.refusal("SELECT weir.notify('n1', 'bob', 'note', 'Hello')").await.code(), "id_conflict");
    let store =
        "SELECT weir.store_notifications('{n4999,n5000}', '{ann,bob}', '{note,note}', '{Hello,Hello}', NULL, NULL)";
    assert_eq!(stack.value::<Vec<String>>(store).await, ["replayed", "conflict"]);

    let weir = stack.serve().await;
    weir.post("/v1/notifications", note("n1", "bob")).await.refused(409, "id_conflict", "n1");
    let with = |data| json!({"id": "x", "recipient": "bob", "kind": "note", "title": "Hello", "data": data});
    let answers = weir.post("/v1/notifications/batch", json!([with(1), with(1), with(2), note("y", "bob")])).await.ok();
    let conflict = json!({"error": {"code": "id_conflict"}});
    assert_has(&answers, json!([{"replayed": false}, {"replayed": true}, conflict, {"replayed": false}]));
    assert_eq!(stored_ids(&stack, "bob").await, json!(["x", "y"]));
    assert_eq!(stored_ids(&stack, "ann").await.as_array().unwrap().len(), 5000);
}

#[tokio::test]
async fn a_bad_notification_is_refused_by_name_and_spoils_nothing_else() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let post = async |path, body: String| Reply::of(weir.request("POST", path).body(body)).await.unwrap();
    let with = |rest: &str| format!(r#"{{"id": "a", "recipient": "b", "kind": "c", {rest}}}"#);
    let data = |data: &str| with(&format!(r#""title": "d", "data": {data}"#));
    let body = |bytes| with(&format!(r#""title": "d", "body": "{}""#, "x".repeat(bytes)));
    let bad = [
        (with(r#""body": "x""#), 422, "title"),
        (with(r#""title": """#), 422, "title"),
        (with(r#""title": "\u0000""#), 422, "title"),
        (with(r#""title": "d", "body": "\u0000""#), 422, "body"),
        (with(r#""title": "d", "colour": 1"#), 422, "colour"),
        (data(r#"{"\u0000": 1}"#), 422, "NUL"),
        (data(r#"["\ud800"]"#), 422, "surrogate"),
        (data(&("[".repeat(5000) + &"]".repeat(5000))), 422, "deep"),
        (data("1e999999"), 413, "16 KiB"),
        (data("[0e-20000]"), 413, "16 KiB"),
        (body(16_381), 413, "16 KiB"),
    ];
    for (sent, status, mentions) in &bad {
        let code = if *status == 413 { "notification_too_large" } else { "invalid_value" };
        post("/v1/notifications", sent.clone()).await.refused(*status, code, mentions);
    }
    let exact = data(
        r#"{"big": 123456789012345678901234567890.10, "text": "\\u0000 한글 \ud83d\ude00 ]", "e": [-1E+2, true]}"#,
    );
    let batch = bad.iter().map(|(sent, ..)| &**sent).chain([&*exact]).collect::<Vec<_>>().join(",");
    let answers = post("/v1/notifications/batch", format!("[{batch}]")).await.ok();
    assert_eq!(answers.to_string().matches("\"error\"").count(), bad.len());
    let inbox = weir.with_key(&token(&weir, "b").await).get("/v1/inbox").await;
    assert!(inbox.text.contains("123456789012345678901234567890.10"), "{}", inbox.text);
    assert_has(&inbox.json["items"], json!([{"data": {"text": "\\u0000 한글 😀 ]", "e": [-100, true]}}]));
    post("/v1/notifications", body(16_380).replace("\"a\"", "\"z\"")).await.ok();

    for (arguments, status) in
        [("NULL, 'b', 'c', 'd'", 422), ("'q', E'\\n', 'c', 'd'", 422), ("'q', 'b', 'c', ''", 422)]
            .into_iter()
            .chain([("'q', 'b', 'c', 'd', repeat('x', 16381)", 413)])
    {
        assert_eq!(stack.refusal(&format!("SELECT weir.notify({arguments})")).await.status(), status);
    }
}

#[tokio::test]
async fn notifications_are_kept_180_days_and_seq_goes_on_afterwards() {
    let (stack, receiver) = (Stack::start().await, Receiver::start(Answer::Status(200)).await);
    stack.set_clock("2027-01-01Z").await;
    let weir = serve_webhooks(&stack).await;
    hook(&weir, "all", &receiver.url).await;
    let inbox = weir.with_key(&token(&weir, "ann").await);
    send_many(&weir, "old", 3, "ann").await;
    send(&weir, "only", "bob").await;
    stack.set_clock("2027-01-03Z").await;
    send_many(&weir, "new", 2, "ann").await;
    inbox.post("/v1/inbox/read", json!({"ids": ["old2", "new1"]})).await.ok();

    stack.set_clock("2027-06-30Z").await;
    assert!(!stack.value::<bool>("SELECT weir.prune_notifications()").await);
    stack.set_clock("2027-07-01Z").await;
    stack.until("NOT weir.prune_notifications()").await;
    assert_eq!(stored_ids(&stack, "ann").await, json!(["new1", "new2"]));
    assert_has(
        &inbox.get("/v1/inbox").await.ok(),
        json!({"unread": 1, "items": [{"seq": 5}, {"seq": 4, "read": true}]}),
    );
    let left = "SELECT ARRAY[(SELECT count(*) FROM weir.endpoint_deliveries), (SELECT count(*) FROM weir.read_marks)]";
    assert_eq!(stack.value::<Vec<i64>>(left).await, [2, 1]);
    send(&weir, "again", "bob").await;
    assert_eq!(stack.value::<i64>("SELECT seq FROM weir.notifications WHERE recipient = 'bob'").await, 2);

    stack.sql("DELETE FROM weir.inbox_items WHERE id = 'new1'; UPDATE weir.inboxes SET last_seq = 9 WHERE recipient = 'bob'").await;
    let found = stack.rows("SELECT name, field FROM weir.reconcile_notifications() ORDER BY name").await;
    assert_eq!(found, json!([{"name": "ann", "field": "items"}, {"name": "bob", "field": "last_seq"}]));
}

#[tokio::test]
async fn sql_and_http_have_the_same_limits_on_data() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    // The other fields take 4 bytes, which leaves 16,380.
    let cases = [
        (json!(vec![1; 8189]), 200),
        (json!(vec![1; 8190]), 413),
        (json!({"a b": "\" \\\u{1}".repeat(4092) + "é"}), 200),
        (json!({"a b": "\" \\\u{1}".repeat(4092) + "é "}), 413),
        ((0..64).fold(json!(1), |inner, _| json!([inner])), 200),
        ((0..64).fold(json!([]), |inner, _| json!({"a": inner})), 422),
    ];
    for (id, (data, status)) in cases.into_iter().enumerate() {
        let sql = format!("SELECT weir.notify('{id}', 'r', 'k', 't', data => '{data}')");
        let sent = json!({"id": id.to_string(), "recipient": "r", "kind": "k", "title": "t", "data": data});
        let reply = weir.post("/v1/notifications", sent).await;
        if status == 200 {
            reply.ok();
            assert_has(&stack.value::<Value>(&sql).await, json!({"replayed": true}));
        } else {
            let refusal = stack.refusal(&sql).await;
            assert_eq!(refusal.status(), status, "case {id}");
            reply.refused(status, refusal.code(), "at most");
        }
    }
}

#[tokio::test]
async fn a_backlog_drains_even_if_a_step_takes_longer_than_a_request_may() {
    let stack = Stack::start().await;
    stack
        .sql(
            "CREATE FUNCTION public.dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(5); RETURN NULL; END';
             CREATE TRIGGER dawdle AFTER INSERT ON weir.inbox_items EXECUTE FUNCTION public.dawdle();
             SELECT weir.notify('slow', 'ann', 'note', 'Hello')",
        )
        .await;
    let _weir = stack.serve().await;
    assert_eq!(stored_ids(&stack, "ann").await, json!(["slow"]));
}

//! What weir answers for is on disk, even on a server that commits asynchronously.

use crate::support::Stack;

/// Each is a transaction of its own, and may rest on those before it.
const WRITES: &[&str] = &[
    "configure(retention_days => 400)",
    "close_month('2020-01')",
    "put_family('home', 10)",
    "put_line('one', 10, family => 'home')",
    "put_line('one', 20, family => 'home')",
    r#"put_policy('one', '{"daily_limit": 5}')"#,
    r#"patch_policy('one', '{"daily_limit": 6}')"#,
    "set_switch('blocked', false)",
    "refill('r', 5, 'one')",
    "revert_refill('r')",
    "contribute('c', 'one', 1)",
    "close_line('one')",
    "put_board('shop')",
    "put_item('shop', 'a', 'A')",
    "record_event('shop', '1', 'a', 'sale')",
    "store_batch('shop', '{2}', '{a}', '{sale}', '{1}', '{}', '{}')",
    "publish_ranking('shop', 'this-week')",
    "try_publish_ranking('shop', 'this-month')",
    "fail_publish('shop', 'this-week', false, 0, 'timeout', 'too slow')",
    "put_room('door', 1)",
    "join_room('door', '{ann}')",
    "revoke_ticket('door', 'ann')",
    "put_webhook('hook', 'https://receiver.example')",
    "rotate_webhook_secret('hook')",
    "replay_deliveries('hook', since => '-infinity')",
    "delete_webhook('hook')",
    "notify('n1', 'ann', 'note', 'Hello')",
    "number_notifications()",
    "store_notifications('{n2}', '{ann}', '{note}', '{Hello}', '{NULL}', '{NULL}')",
    "mark_read('ann', NULL, 1)",
    "create_key('ci', sha256('secret'), '{read}', NULL)",
    "revoke_key('ci')",
    "grant_access('reader', 'read')",
    "revoke_access('reader')",
    "bury('usage', '{1-0}', '{x}', '{invalid_value}', '{bad}')",
    "bury_loss('usage', 1)",
    "replay_dead_letter(1)",
    "discard_dead_letters('{1}')",
    "retry_outbox(id) FROM weir.outbox WHERE status = 'dead'",
    "adopt_admin_secret(sha256('secret'))",
    "spend_admin_pass('pass', now() + interval '1 h')",
    "log_action('root', '127.0.0.1', 'sign-in', 'Sign in', true, NULL)",
];

#[tokio::test]
async fn every_answered_write_commits_synchronously_where_that_is_turned_off() {
    let stack = Stack::start_with(&["shared_buffers=32MB", "synchronous_commit=off"]).await;
    stack.sql("INSERT INTO weir.outbox (entity, lane, kind, status) VALUES (0, 'none', 'none', 'dead')").await;
    stack.sql("CREATE ROLE reader").await;
    let session = stack.connect().await;
    let setting = async || session.query_one("SHOW synchronous_commit", &[]).await.unwrap().get::<_, String>(0);
    for write in WRITES {
        let begun = session.batch_execute(&format!("BEGIN; SELECT weir.{write}")).await;
        begun.unwrap_or_else(|error| panic!("{write}: {error:?}"));
        assert_eq!(setting().await, "on", "{write}");
        session.batch_execute("COMMIT").await.unwrap();
        assert_eq!(setting().await, "off", "after {write}");
    }
}

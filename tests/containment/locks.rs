//! A transaction that has locked what traffic needs can't keep it, however busy it stays.

use serde_json::json;
use tokio_postgres::NoTls;

use crate::{
    deploy::{assert_mentions, create_owner, create_role, run_with, url_of},
    support::Stack,
};

const SET_UP: &str = "SELECT weir.put_family('home', 0), weir.put_line('phone', 100, 'home'), weir.put_room('shop', 1)";
const CONTRIBUTE: &str = "weir.contribute('gift', 'phone', 60)";

#[tokio::test]
async fn a_statement_that_keeps_running_with_a_lane_or_a_room_is_ended() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql(SET_UP).await;
    let usage = json!({"id": "a", "line": "phone", "amount": 1});
    for (statements, path, body) in [
        (format!("SELECT {CONTRIBUTE}, pg_sleep(600)"), "/v1/usage", &usage),
        (format!("BEGIN; SAVEPOINT a; SELECT {CONTRIBUTE}; RELEASE a; SELECT pg_sleep(600)"), "/v1/usage", &usage),
        ("SELECT weir.patch_room('shop', '{}'), pg_sleep(600)".into(), "/v1/rooms/shop/join", &json!({"member": "m"})),
    ] {
        let session = stack.connect().await;
        let call = async {
            stack.until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')").await;
            weir.post(path, body.clone()).await.ok();
        };
        assert!(tokio::join!(session.batch_execute(&statements), call).0.is_err());
    }
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.credits WHERE id = 'gift'").await, 0);
    assert_mentions(&weir.log(), &["ended a transaction that had kept a lock"]);
}

#[tokio::test]
async fn a_long_change_that_keeps_nobody_waiting_is_left_alone() {
    let stack = Stack::start().await;
    let _weir = stack.serve().await;
    stack.sql("SELECT weir.put_room('new', 1), weir.put_board('new'); SELECT pg_sleep(5)").await;
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.room_status").await, 1);
}

#[tokio::test]
async fn another_roles_transaction_is_limited_and_the_doctor_gives_the_grant_that_lets_weir_end_it() {
    let stack = Stack::start().await;
    let owner_url = create_owner(&stack, "owner").await;
    create_role(&stack, "billing").await;
    let env = [("DATABASE_URL", &*owner_url)];
    run_with(&stack, "migrate", &env).await.ok();
    let connect = async |role| {
        let (session, connection) = tokio_postgres::connect(&url_of(&stack, role, "owner"), NoTls).await.unwrap();
        tokio::spawn(connection);
        session
    };
    connect("owner").await.batch_execute(&format!("{SET_UP}, weir.grant_access('billing', 'manage')")).await.unwrap();
    let weir = stack.serve_with(&env).await;
    let outlasts = async |statements: &[&str]| {
        let billing = connect("billing").await;
        let change = async {
            for statement in statements {
                billing.batch_execute(statement).await?;
            }
            Ok::<_, tokio_postgres::Error>(())
        };
        let decide = async {
            stack.until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')").await;
            weir.post("/v1/usage", json!({"id": "a", "line": "phone", "amount": 1})).await.ok();
        };
        assert!(tokio::join!(change, decide).0.is_err());
    };
    let set_up = "BEGIN; SELECT weir.put_room('new', 1), weir.put_board('new'); SELECT pg_sleep(4.5); COMMIT";
    connect("billing").await.batch_execute(set_up).await.unwrap();
    outlasts(&["BEGIN", &format!("SELECT {CONTRIBUTE}"), "SELECT pg_sleep(600)"]).await;

    // From Postgres 17 on, the server ends the transaction by itself.
    if stack.value("SELECT current_setting('transaction_timeout', true) IS NULL").await {
        let grant = "GRANT pg_signal_backend TO owner;";
        assert_mentions(&run_with(&stack, "doctor", &env).await.stdout, &["warn  Locks", "billing", grant]);
        stack.sql(grant).await;
    }
    outlasts(&[&format!("SELECT {CONTRIBUTE}, pg_sleep(600)")]).await;
    assert!(!run_with(&stack, "doctor", &env).await.stdout.contains("Locks"));
}

//! Postgres's primary moves, and weir follows it.

use serde_json::json;
use tokio::net::TcpListener;
use weir::dev::free_port;

use super::{assert_mentions, run_with};
use crate::{
    metering::spend,
    support::{Stack, eventually, proxy::Proxy, standby::Standby},
};

#[tokio::test]
async fn an_address_that_leads_to_a_standby_for_a_while_shows_in_readyz_and_is_got_over() {
    let stack = Stack::start().await;
    let (standby, address) = (Standby::start(&stack, free_port().unwrap()).await, Proxy::postgres(&stack).await);
    stack.sql("SELECT weir.put_line('phone', 100)").await;
    let weir = stack.serve_with(&[("DATABASE_URL", &stack.database_url_at(address.port))]).await;
    spend(&weir, "phone", "before", 1).await;

    address.lead_to(standby.server.port);
    stack
        .sql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name LIKE 'weir%'")
        .await;
    for n in 0..20 {
        let usage = json!({"id": format!("during{n}"), "line": "phone", "amount": 1});
        assert_eq!(weir.try_send("POST", "/v1/usage", Some(&usage)).await.unwrap().status, 503);
        assert_eq!(weir.try_send("GET", "/readyz", None).await.unwrap().status, 503);
    }
    let doctor = run_with(&stack, "doctor", &[("DATABASE_URL", &stack.database_url_at(address.port))]).await;
    assert_mentions(&doctor.stdout, &["FAIL  Postgres", "read-only"]);

    address.lead_to(stack.postgres.port);
    assert_eq!(spend(&weir, "phone", "after", 1).await["remaining"], 98);
    weir.get("/readyz").await.ok();
}

#[tokio::test]
async fn an_old_primary_that_stays_up_read_only_is_left_for_the_new_one() {
    let mut stack = Stack::start().await;
    let standby = Standby::start(&stack, free_port().unwrap()).await;
    stack.sql("SELECT weir.put_line('phone', 100)").await;
    let url = stack.database_url_among([stack.postgres.port, standby.server.port]);
    let (writer, reader) =
        (stack.serve_with(&[("DATABASE_URL", &url)]).await, stack.serve_with(&[("DATABASE_URL", &url)]).await);
    spend(&writer, "phone", "before", 1).await;

    let _old_primary = standby.take_over(&mut stack).await;
    assert_eq!(spend(&writer, "phone", "after", 1).await["remaining"], 98);
    eventually("reads come from the new primary", async || reader.get("/v1/lines/phone").await.ok()["remaining"] == 98)
        .await;
    stack.until("SELECT count(*) = 2 FROM pg_stat_activity WHERE application_name = 'weir listener'").await;
}

#[tokio::test]
async fn a_repeat_is_not_confirmed_while_the_standby_lacks_the_first() {
    let stack = Stack::start().await;
    let mut standby = Standby::start(&stack, free_port().unwrap()).await;
    stack.sql("SELECT weir.put_board('shop')").await;
    standby.server.stop();
    assert_mentions(&run_with(&stack, "doctor", &[]).await.stdout, &["FAIL  Standbys"]);
    for call in
        ["SELECT weir.record_event('shop', 'e', 'mug', 'view')", "SELECT weir.notify('n', 'ann', 'news', 'News')"]
    {
        // Once its wait for the standby is cancelled, the first is committed here alone. The repeat must wait too.
        for _ in 0..2 {
            let session = stack.connect().await;
            let cancel = async {
                stack
                    .until("SELECT bool_or(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
                    .await;
            };
            tokio::join!(session.batch_execute(call), cancel).0.unwrap();
        }
    }
}

#[tokio::test]
async fn a_host_that_is_silent_does_not_hide_the_next() {
    let stack = Stack::start().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = stack.database_url_among([silent.local_addr().unwrap().port(), stack.postgres.port]);
    run_with(&stack, "migrate", &[("DATABASE_URL", &url)]).await.ok();
    let weir = stack.serve_with(&[("DATABASE_URL", &url)]).await;
    weir.put("/v1/lines/phone", json!({"allowance": 10})).await.ok();
    assert_eq!(spend(&weir, "phone", "a", 1).await["remaining"], 9);
}

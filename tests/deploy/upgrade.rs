//! What an earlier release stored opens whole in this one.

use refinery::{Migration, Runner};
use serde_json::json;

use super::project_file;
use crate::{
    metering::spend,
    support::{Stack, assert_has},
};

const FORMAT_1: [&str; 6] = ["V1__core", "V2__metering", "V3__rankings", "V4__rooms", "V5__notifications", "V6__admin"];

#[tokio::test]
async fn format_1_is_migrated_without_holding_up_traffic_and_its_upkeep_goes_on() {
    let stack = Stack::unmigrated(&["shared_buffers=32MB"]);
    let mut session = stack.connect().await;
    let migration = |name| Migration::unapplied(name, &project_file(&format!("sql/migrations/{name}.sql"))).unwrap();
    session.batch_execute("CREATE SCHEMA weir").await.unwrap();
    let mut runner = Runner::new(&FORMAT_1.map(migration));
    runner.set_migration_table_name("weir.migrations").run_async(&mut session).await.unwrap();
    session.batch_execute(include_str!("formats/1.sql")).await.unwrap();

    for name in ["begin_metering_turn", "relay_pools", "bury_entries"] {
        session.batch_execute(&format!("CREATE FUNCTION weir.{name}() RETURNS integer RETURN 1")).await.unwrap();
    }

    // A dump is reading the ledger. Others can use it although the migration has asked for it.
    session.batch_execute("BEGIN; SELECT FROM weir.ledger").await.unwrap();
    let meanwhile = async {
        stack.until("EXISTS (SELECT FROM pg_locks WHERE NOT granted)").await;
        stack.sql("SET LOCAL lock_timeout = '60s'; SELECT FROM weir.ledger").await;
        session.batch_execute("COMMIT").await.unwrap();
    };
    assert!(tokio::join!(stack.run(&["migrate"]), meanwhile).0.ok().stdout.contains("applied V7"));
    assert_eq!(stack.rows("SELECT * FROM weir.lagging_sequences()").await, json!([]));

    // A process of format 1 decides, relays and makes dead letters only through these.
    let old = "SELECT proname FROM pg_proc WHERE proname IN ('begin_metering_turn', 'relay_pools', 'bury_entries')";
    assert_eq!(stack.rows(old).await, json!([]));

    let weir = stack.serve().await;
    assert_has(&weir.get("/v1/lines/phone?month=2027-01").await.ok(), json!({"used": {"individual": 500}}));
    assert_has(&spend(&weir, "phone", "unfolded", 200).await, json!({"replayed": true, "remaining": 1000}));
    assert_has(&spend(&weir, "phone", "new", 1).await, json!({"replayed": false, "individual": 1}));
    let history = json!({"items": [{"id": "new"}, {"id": "unfolded", "month": "2027-01"}, {"amount": 300}]});
    assert_has(&weir.get("/v1/lines/phone/usage").await.ok(), history);
    stack.until("SELECT count(*) = 2 FROM weir.tickets WHERE reason = 'absent'").await;
    stack.until("SELECT count(*) = 2 FROM weir.ranking_versions").await;
    stack.assert_consistent().await;
}

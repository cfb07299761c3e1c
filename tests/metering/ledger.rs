//! The ledger's tail, its folding, and each line's history.

use serde_json::{Value, json};

use super::spend;
use crate::support::{Process, Stack, assert_has};

const FOLD: &str = "SELECT pg_advisory_xact_lock(hashtext('weir'), hashtext('fold')); SELECT weir.fold_totals()";

async fn ids_by_page(weir: &Process, line: &str, limit: usize) -> Vec<Value> {
    let (mut ids, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = weir.get(&format!("/v1/lines/{line}/usage?limit={limit}{cursor}")).await.ok();
        ids.extend(page["items"].as_array().unwrap().iter().map(|row| row["id"].clone()));
        let Some(next) = page["next"].as_str() else { return ids };
        cursor = format!("&cursor={next}");
    }
}

#[tokio::test]
async fn pages_list_every_row_once_and_in_order_wherever_folding_has_got_to() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    // Their ids are 64 apart, so they share a bucket.
    stack.sql("SELECT weir.put_line('l' || n, unlimited => true) FROM generate_series(0, 64) n").await;
    let folder = stack.connect().await;
    folder.batch_execute("SELECT pg_advisory_lock(hashtext('weir'), hashtext('fold'))").await.unwrap();
    let mut sent = Vec::new();
    for (size, folded) in [(1, true), (30, true), (30, true), (250, true), (3, false), (120, false)] {
        let ids = Vec::from_iter((sent.len()..sent.len() + size).map(|n| json!(format!("u{n}"))));
        let both = ids.iter().flat_map(|id| ["l0", "l64"].map(|line| json!({"id": id, "line": line, "amount": 1})));
        weir.post("/v1/usage/batch", both.collect()).await.ok();
        sent.splice(..0, ids.into_iter().rev());
        if folded {
            folder.batch_execute(FOLD).await.unwrap();
        }
        assert_eq!(ids_by_page(&weir, "l0", 17).await, sent);
    }
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.history").await, 2 * 4, "short lists are joined");
    assert_eq!(stack.rows("SELECT * FROM weir.reconcile()").await, json!([]));
    let misplaced = "SELECT count(*) FROM weir.unfolded, unnest(pools) pool WHERE bucket <> weir.bucket_of(pool)";
    assert_eq!(stack.value::<i64>(misplaced).await, 0);
}

#[tokio::test]
async fn a_turn_that_commits_after_a_later_one_was_folded_is_counted() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('l' || n, 100) FROM generate_series(1, 16) n").await;
    let apart = stack.rows("SELECT DISTINCT ON (lane) name FROM weir.routes(ARRAY(SELECT name FROM weir.pools))").await;
    let [slow, quick] = [0, 1].map(|n| apart[n]["name"].as_str().unwrap());
    stack
        .sql(
            "CREATE FUNCTION public.pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
                 AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN new; END';
             CREATE TRIGGER pause BEFORE INSERT ON weir.ledger FOR EACH ROW WHEN (new.id = 'slow') EXECUTE FUNCTION public.pause()",
        )
        .await;
    let gate = stack.connect().await;
    gate.batch_execute("SELECT pg_advisory_lock(7)").await.unwrap();
    let batch = async |line: &str, id: &str| {
        weir.post("/v1/usage/batch", json!([{"id": id, "line": line, "amount": 40}])).await.ok()
    };
    let meanwhile = async {
        stack.until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 7 AND NOT granted)").await;
        batch(quick, "quick").await;
        stack.sql(FOLD).await;
        gate.batch_execute("SELECT pg_advisory_unlock(7)").await.unwrap();
    };
    tokio::join!(batch(slow, "slow"), meanwhile);
    stack.redis::<()>(&["FLUSHALL"]);
    assert_has(&spend(&weir, slow, "rest", 100).await, json!({"individual": 60}));
    stack.assert_consistent().await;
    stack.sql(FOLD).await;
    assert!(stack.value::<bool>("SELECT through > 0 FROM weir.folded").await);
}

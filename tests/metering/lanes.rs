//! What checks, moves and a lane that is held elsewhere leave alone.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{pools_loaded, spend};
use crate::support::{Pair, Process, Stack, assert_has, eventually, proxy::Fault};

const HEADS: &str = "SELECT lane, head, resets FROM weir.lanes ORDER BY lane";

/// Sixteen families, each with a line of its name that has only the family's 100. Returns two that are in different lanes.
async fn families_apart(stack: &Stack, weir: &Process) -> [String; 2] {
    stack
        .sql(
            "SELECT weir.put_family('f' || n, 100), weir.put_line('f' || n, 0, 'f' || n) FROM generate_series(1, 16) n",
        )
        .await;
    stack.outbox_drained().await;
    for n in 1..=16 {
        spend(weir, &format!("f{n}"), "warm", 0).await;
    }
    let apart = stack.rows("SELECT DISTINCT ON (lane) name FROM weir.routes(ARRAY(SELECT name FROM weir.pools))").await;
    [0, 1].map(|n| apart[n]["name"].as_str().unwrap().to_owned())
}

#[tokio::test]
async fn a_line_that_returns_to_a_lane_is_not_decided_by_what_it_left_there_and_no_lane_resets() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let [home, away] = &families_apart(&stack, &weir).await;
    let resets = "SELECT sum(resets) FROM weir.lanes";
    let before = stack.rows(resets).await;
    let mut left = 1000;
    for relayed in [true, false] {
        if !relayed {
            stack.stop_relay().await;
        }
        for family in [home, away, home, away] {
            stack.sql(&format!("SELECT weir.put_line('mover', 1000, '{family}')")).await;
            if relayed {
                stack.outbox_drained().await;
            }
            left -= 10;
            assert_has(&spend(&weir, "mover", &left.to_string(), 10).await, json!({"remaining": left}));
        }
    }
    stack.start_relay().await;
    stack.outbox_drained().await;
    stack.assert_consistent().await;

    let loaded = pools_loaded(&weir).await;
    for line in [home, away] {
        spend(&weir, line, "after", 1).await;
    }
    assert_eq!((stack.rows(resets).await, pools_loaded(&weir).await), (before, loaded));
}

#[tokio::test]
async fn an_unrelayed_change_to_a_family_governs_a_process_that_has_yet_to_learn_who_joined_it() {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.configure(lanes => 1), weir.put_family('old', 100), weir.put_family('new', 100)").await;
    stack.sql("SELECT weir.put_line('mover', 0, 'old')").await;
    let (checking, deciding, informed) = tokio::join!(stack.serve(), stack.serve(), stack.serve());
    spend(&checking, "mover", "a", 1).await;
    spend(&deciding, "mover", "b", 1).await;
    stack.sql("SELECT weir.put_line('mover', 0, 'new')").await;
    stack.outbox_drained().await;
    spend(&informed, "mover", "c", 1).await;

    stack.stop_relay().await;
    stack.sql("SELECT weir.put_family('new', 10)").await;
    assert_eq!(checking.post("/v1/usage/check", json!({"line": "mover", "amount": 50})).await.ok()["shared"], 9);
    assert_eq!(spend(&deciding, "mover", "d", 50).await["shared"], 9);
}

#[tokio::test]
async fn a_corrected_total_governs_after_an_audit_even_if_redis_lacks_its_pool() {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.put_line('one', 100)").await;
    let weir = stack.serve().await;
    stack.outbox_drained().await;
    for id in ["a", "b"] {
        spend(&weir, "one", id, 10).await;
    }
    stack.until("SELECT coalesce(sum(taken), 0) = 20 FROM weir.monthly_totals").await;
    for hash in stack.redis::<Vec<String>>(&["KEYS", "weir:*:pools:*"]) {
        stack.redis::<()>(&["DEL", &hash]);
    }
    stack.sql("UPDATE weir.monthly_totals SET taken = 50").await;
    stack.sql("CALL weir.audit()").await;
    assert_has(&spend(&weir, "one", "c", 10).await, json!({"remaining": 40}));
}

#[tokio::test]
async fn a_refund_reaches_the_counters_of_a_former_family_in_another_lane() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    let [home, away] = &families_apart(&stack, &weir).await;
    stack.sql(&format!("SELECT weir.put_line('mover', 0, '{home}')")).await;
    for id in ["a", "b"] {
        spend(&weir, "mover", id, 50).await;
    }
    stack.sql(&format!("SELECT weir.put_line('mover', 0, '{away}')")).await;
    for (id, relayed) in [("a", true), ("b", false)] {
        if !relayed {
            stack.stop_relay().await;
        }
        weir.post(&format!("/v1/lines/mover/usage/{id}/settle"), json!({"amount": 20})).await.ok();
        if relayed {
            stack.outbox_drained().await;
        }
        assert_has(&spend(&weir, home, id, 100).await, json!({"shared": 30}));
    }
}

#[tokio::test]
async fn a_lane_that_is_held_elsewhere_does_not_hold_up_the_others() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    families_apart(&stack, &weir).await;
    // Nothing ends this holder, which has not gone through weir's functions.
    let holder = stack.connect().await;
    holder.batch_execute("BEGIN; SELECT FROM weir.lanes WHERE lane = 'metering:0' FOR UPDATE").await.unwrap();
    let lines = stack
        .rows("SELECT name, lane = 'metering:0' AS held FROM weir.routes(ARRAY(SELECT name FROM weir.pools))")
        .await;
    let ask = |held: bool| {
        let lines = lines.as_array().unwrap().iter().filter(move |line| line["held"] == held);
        join_all(lines.map(|line| spend(&weir, line["name"].as_str().unwrap(), "a", 1)))
    };
    let others = async {
        let answers = ask(false).await;
        holder.batch_execute("COMMIT").await.unwrap();
        answers
    };
    let (held, others) = tokio::join!(ask(true), others);
    assert!(!held.is_empty() && held.len() + others.len() == 16);
}

#[tokio::test]
async fn busy_processes_queue_for_shared_turns_and_go_on_if_the_one_ahead_never_ends() {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.put_line('one', 1000000)").await;
    let processes = join_all([stack.serve(), stack.serve()]).await;
    let ahead = stack.connect().await;
    ahead.batch_execute("SELECT pg_advisory_lock(hashtext('weir'), hashtext('shared turn'))").await.unwrap();
    let (is_over, remainders) = (Cell::new(false), RefCell::new(Vec::new()));
    let callers = join_all((0..128).map(async |caller| {
        for id in (0..).map(|n| format!("{caller}-{n}")).take_while(|_| !is_over.get()) {
            let answer = spend(&processes[caller % 2], "one", &id, 1).await;
            assert_eq!(answer["id"], id);
            remainders.borrow_mut().push(answer["remaining"].as_i64().unwrap());
        }
    }));
    let more_answers = async || {
        let answered = remainders.borrow().len();
        eventually("callers are answered", async || remainders.borrow().len() > answered + 1000).await;
    };
    let watch = async {
        let queued = "SELECT EXISTS (SELECT FROM pg_locks WHERE objid = hashtext('shared turn')::oid AND";
        eventually("a process queues", async || stack.value(&format!("{queued} NOT granted)")).await).await;
        more_answers().await;
        ahead.batch_execute("SELECT pg_advisory_unlock_all()").await.unwrap();
        eventually("a process is first in the queue", async || stack.value(&format!("{queued} granted)")).await).await;
        more_answers().await;
        is_over.set(true);
    };
    tokio::join!(callers, watch);

    let mut remainders = remainders.take();
    remainders.sort_unstable();
    assert_eq!(remainders, Vec::from_iter(1_000_000 - remainders.len() as i64..1_000_000));
}

#[tokio::test]
async fn a_check_writes_to_neither_store_and_does_not_see_a_turn_in_flight() {
    let mut pair = Pair::start().await;
    pair.stack.sql("SELECT weir.put_line('one', 100), weir.put_line('unused', 7)").await;
    pair.stack.outbox_drained().await;
    spend(&pair.first, "one", "a", 30).await;
    let check = async |pair: &Pair, line: &str| -> Value {
        pair.second.post("/v1/usage/check", json!({"line": line, "amount": 1000})).await.ok()["individual"].take()
    };
    let written = async |pair: &Pair| {
        let hashes: Vec<String> = pair.stack.redis(&["KEYS", "weir:*:pools:*"]);
        let sizes = Vec::from_iter(hashes.iter().map(|key| pair.stack.redis::<i64>(&["HLEN", key])));
        (pair.stack.rows(HEADS).await, sizes.iter().sum::<i64>())
    };
    let before = written(&pair).await;
    assert_eq!([check(&pair, "one").await, check(&pair, "unused").await], [70, 7]);
    assert_eq!(written(&pair).await, before);

    // Redis has this usage, and Postgres never commits it.
    let (committing, doomed) =
        (pair.postgres.on_commit_of("doomed", Fault::Silence), json!({"id": "doomed", "line": "one", "amount": 60}));
    tokio::select! {
        reply = pair.first.try_send("POST", "/v1/usage", Some(&doomed)) => panic!("answered {reply:?}"),
        _ = committing => {}
    }
    assert_eq!(check(&pair, "one").await, 70);
    pair.first.kill();
}

//! Credit is never created or destroyed by a retry, a race or an outage.

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use super::spend;
use crate::support::{Stack, assert_has};

#[tokio::test]
async fn concurrent_changes_with_flushes_conserve_every_unit() {
    let stack = Stack::start().await;
    stack.set_clock("2026-06-10T12:00:00Z").await;
    let processes = [stack.serve().await, stack.serve().await];
    stack.sql("SELECT weir.put_family('home', 300); SELECT weir.put_line('l' || n, 500, family => 'home') FROM generate_series(0, 3) n").await;

    // Each worker counts what its answers say went into the pools, less what came out.
    let worker = async |seed: u64| {
        let (mut rng, mut net) = (StdRng::seed_from_u64(seed), 0);
        for step in 0..80 {
            let (id, line, amount) =
                (format!("{seed}-{step}"), format!("l{}", rng.random_range(0..4)), rng.random_range(1..60));
            let weir = &processes[rng.random_range(0..2)];
            let taken = |answer: &serde_json::Value| {
                answer["individual"].as_i64().unwrap() + answer["shared"].as_i64().unwrap()
            };
            match rng.random_range(0..20) {
                0..11 => {
                    net -= taken(&spend(weir, &line, &id, amount).await);
                    if rng.random() {
                        let path = format!("/v1/lines/{line}/usage/{id}/settle");
                        net -= taken(&weir.post(&path, json!({"amount": rng.random_range(0..70)})).await.ok());
                    }
                }
                11..16 => {
                    let (kind, pool) = if rng.random() { ("line", &*line) } else { ("family", "home") };
                    let expires = if rng.random() { "never" } else { "month" };
                    weir.post("/v1/refills", json!({"id": id, kind: pool, "amount": amount * 2, "expires": expires}))
                        .await
                        .ok();
                    net += amount * 2;
                    if rng.random() {
                        net -= weir.post(&format!("/v1/refills/{id}/revert"), json!({})).await.ok()["reverted"]
                            .as_i64()
                            .unwrap();
                    }
                }
                16..19 => {
                    let status = weir
                        .post("/v1/contributions", json!({"id": id, "line": line, "amount": amount / 4}))
                        .await
                        .status;
                    assert!([200, 409].contains(&status));
                }
                _ => stack.redis(&["FLUSHALL"]),
            }
        }
        net
    };
    let net: i64 = join_all((0..12).map(worker)).await.into_iter().sum();

    let pools = "SELECT remaining,
            (SELECT sum(amount) FROM weir.credits WHERE coalesce(line, family) = pool)
            - (SELECT sum(CASE WHEN line = pool THEN individual WHEN family = pool THEN shared END) FROM weir.usage) AS explained
        FROM (SELECT line AS pool, remaining FROM weir.line_balances UNION ALL SELECT family, remaining FROM weir.family_balances) p";
    assert_eq!(stack.rows(&format!("SELECT * FROM ({pools}) p WHERE remaining <> explained")).await, json!([]));
    assert_eq!(stack.value::<i64>(&format!("SELECT sum(remaining)::bigint FROM ({pools}) p")).await, 2300 + net);
    stack.assert_consistent().await;
}

#[tokio::test]
async fn a_refill_credits_once_with_redis_down_or_when_relayed_twice() {
    let mut stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 10)").await;
    spend(&weir, "one", "a", 10).await;
    stack.redis.kill();
    for replayed in [false, true, true] {
        assert_has(
            &weir.post("/v1/refills", json!({"id": "r1", "line": "one", "amount": 100})).await.ok(),
            json!({"replayed": replayed}),
        );
    }
    weir.post("/v1/refills", json!({"id": "r1", "line": "one", "amount": 101})).await.refused(409, "id_conflict", "r1");
    stack.redis.resume().unwrap();
    assert_has(&spend(&weir, "one", "b", 1).await, json!({"remaining": 99}));

    stack.sql("SELECT weir.refill('r2', 50, line => 'one')").await;
    for left in [148, 147] {
        stack.outbox_drained().await;
        assert_has(&spend(&weir, "one", &left.to_string(), 1).await, json!({"remaining": left}));
        stack.sql("UPDATE weir.outbox SET status = 'pending'").await;
    }
    stack.assert_consistent().await;
}

#[tokio::test]
async fn reverts_racing_each_other_and_usage_take_back_only_unspent_units_once() {
    let stack = Stack::start().await;
    let processes = [stack.serve().await, stack.serve().await];
    for round in 0..10 {
        let line = format!("l{round}");
        stack.sql(&format!("SELECT weir.put_line('{line}', 0), weir.refill('{line}', 100, line => '{line}')")).await;
        let spent = join_all((0..2).map(async |process| {
            let mut spent = 0;
            for n in 0..8 {
                spent += spend(&processes[process], &line, &format!("{process}-{n}"), 7).await["individual"]
                    .as_i64()
                    .unwrap();
            }
            spent
        }));
        let reverts = join_all((0..4).map(async |n| {
            tokio::time::sleep(std::time::Duration::from_millis(round * 3)).await;
            processes[n % 2].post(&format!("/v1/refills/{line}/revert"), json!({})).await.ok()
        }));
        let (spent, reverts) = tokio::join!(spent, reverts);
        assert!(reverts.iter().all(|revert| revert["reverted"] == 100 - spent[0] - spent[1]), "{spent:?} {reverts:?}");
        assert!(reverts.iter().filter(|revert| revert["replayed"] == false).count() <= 1);
    }
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.credits WHERE kind = 'revert'").await, 10);
}

#[tokio::test]
async fn an_expired_hold_is_released_once_through_a_race_and_a_restart() {
    let stack = Stack::start().await;
    stack.set_clock("2026-06-10T12:00:00Z").await;
    let mut processes = [stack.serve().await, stack.serve().await];
    stack.sql("SELECT weir.put_line('one', 10000)").await;
    let hold = |n: usize| json!({"id": n.to_string(), "line": "one", "amount": 10, "hold_seconds": if n < 100 { 60 } else { 120 }});
    let held = processes[0].post("/v1/usage/batch", (0..110).map(hold).collect()).await.ok();
    assert_has(&held[109], json!({"remaining": 8900, "hold_expires_at": "2026-06-10T12:02:00Z"}));

    let mut settled = 0;
    for n in 0..100 {
        let path = format!("/v1/lines/one/usage/{n}/settle");
        let settle = processes[n % 2].post(&path, json!({"amount": 3}));
        let (reply, ()) =
            tokio::join!(settle, stack.set_clock(if n < 50 { "2026-06-10T12:00:59Z" } else { "2026-06-10T12:01:00Z" }));
        match reply.status {
            200 => settled += 1,
            _ => reply.refused(409, "already_settled", "expired"),
        }
    }
    assert!((50..=51).contains(&settled));
    stack.until("SELECT count(*) = 10 FROM weir.open_holds").await;

    processes.iter_mut().for_each(|process| process.kill());
    stack.set_clock("2026-06-10T12:02:00Z").await;
    stack.redis::<()>(&["FLUSHALL"]);
    let [first, second] = &mut processes;
    tokio::join!(first.restart(), second.restart());
    stack.until("NOT EXISTS (SELECT FROM weir.open_holds)").await;
    assert_eq!(stack.value::<i64>("SELECT count(*) FROM weir.usage WHERE kind = 'settlement'").await, 110);
    assert_has(&spend(&processes[0], "one", "after", 0).await, json!({"remaining": 10000 - 3 * settled}));
    let late = processes[1].post("/v1/lines/one/usage/105/settle", json!({"amount": 0})).await.ok();
    assert_has(&late, json!({"individual": -10, "replayed": true}));
}

#[tokio::test]
async fn a_forgotten_transaction_loses_its_lane_and_its_contribution() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_family('home', 0), weir.put_line('one', 100, family => 'home')").await;
    let forgotten = stack.connect().await;
    forgotten.batch_execute("BEGIN; SELECT weir.contribute('c', 'one', 60)").await.unwrap();
    assert_has(&spend(&weir, "one", "a", 100).await, json!({"individual": 100}));
    assert!(forgotten.batch_execute("COMMIT").await.is_err());

    let stale = stack.refusal("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT weir.contribute('c', 'one', 1)").await;
    assert_eq!(stale.code(), "wrong_isolation");
}

#[tokio::test]
async fn a_refund_goes_to_the_family_that_paid() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_family('old', 100), weir.put_line('stays', 0, family => 'old')").await;
    // Enough new families that some are in the old one's lane and some are not.
    for n in 0..8 {
        stack.sql(&format!("SELECT weir.put_family('new{n}', 5), weir.put_line('l{n}', 0, family => 'old')")).await;
        spend(&weir, &format!("l{n}"), "a", 50).await;
        stack.sql(&format!("SELECT weir.put_line('l{n}', 0, family => 'new{n}')")).await;
        spend(&weir, "stays", &n.to_string(), 1).await;
        weir.post(&format!("/v1/lines/l{n}/usage/a/settle"), json!({"amount": 0})).await.ok();
        assert_has(
            &weir.post("/v1/usage/check", json!({"line": "stays", "amount": 100})).await.ok(),
            json!({"shared": 99 - n}),
        );
        assert_has(&spend(&weir, &format!("l{n}"), "b", 50).await, json!({"shared": 5}));
    }
    stack.assert_consistent().await;
}

#[tokio::test]
async fn lasting_credit_crosses_month_ends_and_a_closed_month_never_changes() {
    let stack = Stack::start().await;
    stack.set_clock("2026-05-20T12:00:00Z").await;
    let weir = stack.serve().await;
    stack
        .sql("SELECT weir.put_family('home', 7), weir.put_line('one', 10, family => 'home'), weir.refill('lasting', 100, line => 'one'),
              weir.refill('may', 5, line => 'one', expires => 'month')")
        .await;
    assert_has(&spend(&weir, "one", "a", 35).await, json!({"remaining": 80}));
    stack.set_clock("2026-06-01T00:00:00Z").await;
    assert_has(&spend(&weir, "one", "b", 4).await, json!({"remaining": 86}));
    let late = |id: &str| json!({"id": id, "line": "one", "amount": 30, "occurred_at": "2026-05-31T23:59:59Z", "hold_seconds": 60});
    assert_has(&weir.post("/v1/usage", late("late")).await.ok(), json!({"remaining": 50}));
    assert_has(&weir.get("/v1/lines/one").await.ok(), json!({"remaining": 56, "remaining_lasting": 50}));

    weir.post("/v1/months/2026-06/close", json!({})).await.refused(409, "month_not_ended", "2026-06");
    weir.post("/v1/months/2026-05/close", json!({})).await.refused(409, "holds_open", "1 open");
    weir.post("/v1/lines/one/usage/late/settle", json!({"amount": 30})).await.ok();
    weir.post("/v1/months/2026-05/close", json!({})).await.ok();
    let may = async || {
        let of = |view: &str, columns: &str| {
            format!("SELECT to_json(r)::text FROM (SELECT {columns} FROM weir.{view} WHERE month < '2026-06-01') r")
        };
        let views = [
            of("line_balances", "allowance, used, remaining"),
            of("family_balances", "allowance, used, remaining"),
            of("credits", "*"),
            of("usage", "*"),
        ];
        stack.rows(&format!("{} ORDER BY 1", views.join(" UNION ALL "))).await
    };
    let closed = may().await;

    weir.post("/v1/usage", late("later")).await.refused(422, "month_closed", "2026-06-01");
    weir.post("/v1/lines/one/usage/a/settle", json!({"amount": 0})).await.refused(422, "month_closed", "");
    weir.post("/v1/refills/may/revert", json!({})).await.refused(422, "month_closed", "2026-05");
    for (line, since) in [("one", "2026-04"), ("one", "2026-06"), ("new", "2026-05")] {
        weir.put(&format!("/v1/lines/{line}"), json!({"allowance": 1, "since": since})).await.refused(
            422,
            "month_closed",
            "",
        );
    }
    assert_has(&weir.post("/v1/usage", late("late")).await.ok(), json!({"replayed": true}));
    spend(&weir, "one", "c", 20).await;
    assert_has(&weir.post("/v1/refills/lasting/revert", json!({})).await.ok(), json!({"reverted": 36}));
    stack
        .sql("SELECT weir.put_line('one', 99, family => 'home'), weir.put_family('home', 1), weir.contribute('c', 'one', 5),
              weir.refill('june', 9, family => 'home'), weir.close_month('2026-04'), weir.fold_totals()")
        .await;
    assert_eq!(may().await, closed);

    let credits = weir.get("/v1/lines/one/credits?limit=3").await.ok();
    assert_has(
        &credits["items"],
        json!([{"kind": "contribution", "amount": -5}, {"kind": "revert", "amount": -36}, {"kind": "allowance", "amount": 99}]),
    );
    let older = weir.get(&format!("/v1/lines/one/credits?cursor={}", credits["next"].as_str().unwrap())).await.ok();
    assert_has(
        &older["items"],
        json!([{"id": "may", "expires": "month"}, {"id": "lasting"}, {"month": "2026-05", "amount": 10}]),
    );
}

#[tokio::test]
async fn a_function_that_holds_a_lane_does_not_wait_for_a_forgotten_refill() {
    let stack = Stack::start().await;
    stack
        .sql("SELECT weir.put_family('home', 0), weir.put_line('one', 100, 'home'), weir.refill('r', 1, line => 'one')")
        .await;
    let forgotten = stack.connect().await;
    forgotten.batch_execute("BEGIN; SELECT weir.refill('open', 5, line => 'one')").await.unwrap();
    for call in ["contribute('c', 'one', 1)", "revert_refill('r')", "put_line('one', 100)"] {
        assert_eq!(stack.refusal(&format!("SELECT weir.{call}")).await.code(), "locked");
    }
}

#[tokio::test]
async fn a_line_has_nothing_before_its_first_month_but_a_refill_can_be_taken_back() {
    let stack = Stack::start().await;
    stack.set_clock("2026-06-10T12:00:00Z").await;
    stack
        .sql("SELECT weir.put_family('home', 0), weir.put_line('one', 100, family => 'home', since => '2026-07')")
        .await;
    stack.sql("SELECT weir.refill('kept', 5, 'one'), weir.refill('mistake', 30, 'one')").await;

    let nothing = json!({"allowance": 0, "unlimited": false, "remaining": 0, "remaining_lasting": 0});
    assert_has(&stack.rows("SELECT * FROM weir.line_balances").await[0], nothing.clone());
    assert_has(&stack.value("SELECT weir.describe_pool('line', 'one')").await, nothing);
    assert_eq!(stack.refusal("SELECT weir.contribute('c', 'one', 1)").await.code(), "insufficient_balance");
    assert_has(&stack.value("SELECT weir.revert_refill('mistake')").await, json!({"reverted": 30}));

    stack.set_clock("2026-07-01T12:00:00Z").await;
    let july = stack.rows("SELECT allowance, remaining FROM weir.line_balances WHERE month = '2026-07-01'").await;
    assert_eq!(july, json!([{"allowance": 100, "remaining": 105}]));
}

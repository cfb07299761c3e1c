//! Events, pages, rebuilds and publishing on a board of a million items.

use std::{
    fmt::Write,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    bench::{Bench, percentiles, timed},
    support::{Process, eventually},
};

const ITEMS: i64 = 1_000_000;
const TODAY: &str = "/v1/boards/shop/rankings/today";
const SETTLED: &str = "NOT EXISTS (SELECT FROM weir.unfolded_events UNION ALL SELECT FROM weir.day_changes)
    AND (SELECT bool_and(redis = 'live') FROM weir.ranking_days WHERE board = 'shop')";

pub async fn run(bench: &Bench) {
    bench.sql("SELECT weir.put_board('shop', top => 10000)").await;
    seed(bench).await;
    let process = bench.serve().await;
    process.get(TODAY).await.ok();
    bench.until(SETTLED).await;
    // Publishing is timed by itself, below.
    bench.sql("CREATE OR REPLACE FUNCTION weir.stale_periods() RETURNS TABLE (board integer, kind text, period text, since timestamptz, due boolean)
        LANGUAGE sql AS 'SELECT 0, text ''week'', text ''none'', now(), false WHERE false'").await;

    events(bench, &process, "batched events", 8, 500).await;
    events(bench, &process, "single events", 256, 1).await;
    let rate = bench.pgbench("record_event.pgbench", 8).await;
    bench.rate("weir.record_event", rate, "pgbench");
    bench.until(SETTLED).await;
    pages(bench, &process).await;
    rebuild(bench, &process).await;
    stream(bench).await;
    import(bench).await;
    bench.memory(&process);
}

/// Publishes a month of 10 million events, spread evenly over a million items and 30 days.
pub async fn month(bench: &Bench) {
    bench.sql("SELECT weir.put_board('shop', top => 10000)").await;
    // Straight into the tables, as recording and folding would leave them, because that is quicker.
    for day in 0..30 {
        bench
            .sql(&format!(
                "SET LOCAL work_mem = '256MB';
                 WITH day AS (INSERT INTO weir.board_days (board, day, peak) VALUES (1, date '2026-04-01' + {day}, 9000) RETURNING id),
                 events AS (
                     INSERT INTO weir.ranking_events (recorded_at, count, board, day, slot, id, item)
                     SELECT now(), 1 + n % 997, 1, date '2026-04-01' + {day}, 1 + n % 3, lpad(n::text, 9, '0'),
                         'item-' || 1 + abs(hashint4(n) % {ITEMS})
                     FROM generate_series({day} * 10000000 / 30 + 1, ({day} + 1) * 10000000 / 30) n RETURNING item, slot, count)
                 INSERT INTO weir.day_counts
                 SELECT (SELECT id FROM day), item,
                     ARRAY[sum(count * (slot = 1)::integer), sum(count * (slot = 2)::integer), sum(count * (slot = 3)::integer)]
                 FROM events GROUP BY item ORDER BY item"
            ))
            .await;
    }
    bench.sql("VACUUM ANALYZE weir.day_counts, weir.board_days").await;
    bench.figure("events in the month", recorded(bench).await);

    let process = bench.serve().await;
    bench.memory(&process);
    for period in ["2026-04", "2026-W15"] {
        process.post(&format!("/v1/boards/shop/rankings/{period}/publish"), json!({})).await;
        let run = format!("FROM weir.ranking_runs WHERE period = '{period}' AND total = 10000");
        bench.until(&format!("SELECT true {run}")).await;
        let seconds: f64 =
            bench.value(&format!("SELECT extract(epoch FROM finished_at - started_at)::float8 {run}")).await;
        bench.figure(&format!("publishing {period}, top 10,000"), format!("{seconds:.1} s"));
    }
    bench.memory(&process);
}

/// Gives each item one event today.
async fn seed(bench: &Bench) {
    for first in (1..=ITEMS).step_by(5000) {
        bench
            .sql(&format!(
                "SELECT weir.fold_board((weir.store_events('shop', array_agg(gen_random_uuid()::text), array_agg('item-' || n),
                     array_agg(('{{view,like,sale}}'::text[])[1 + n % 3]), array_agg(1 + n * 7919 % 997), '{{}}', '{{}}')).board_id)
                 FROM generate_series({first}::bigint, {first} + 4999) n"
            ))
            .await;
    }
    bench.sql("VACUUM ANALYZE").await;
    bench.sql("CHECKPOINT").await;
}

async fn recorded(bench: &Bench) -> u64 {
    bench.value::<i64>("SELECT count(*) FROM weir.ranking_events").await as u64
}

/// The clock runs until Redis has every event, and Postgres must have a row for every answer.
async fn events(bench: &Bench, process: &Process, what: &str, connections: u32, size: u64) {
    let before = recorded(bench).await;
    let load = bench.wrk(process, "events", connections, &["shop", &size.to_string(), &ITEMS.to_string()]).await;
    let ((), drained) = timed(bench.until(SETTLED)).await;
    let (answers, rows) = ((load.answers - load.errors) * size, recorded(bench).await - before);
    assert!(rows >= answers, "{answers} answers, but {rows} events");
    let note = format!("{}; in Redis {:.0} ms after the last", load.latency(), drained * 1e3);
    bench.rate(what, answers as f64 / (load.seconds + drained), &note);
}

async fn pages(bench: &Bench, process: &Process) {
    bench.sql("SELECT count(weir.put_item('shop', 'item-' || n, 'Title of item ' || n)) FROM generate_series(1, 1000000, 20) n").await;
    bench.sql("SELECT weir.publish_ranking('shop', 'this-month')").await;
    bench.until(SETTLED).await;
    let get = async |what: &str, path: &str, highest: i64| {
        let load = bench.wrk(process, "get", 256, &[path, "1", &highest.to_string()]).await;
        bench.rate(what, load.per_second(), &load.latency());
    };
    let live = format!("{TODAY}?page=%d");
    get("live pages, the first 50", &live, 50).await;
    get("published pages, all 500", "/v1/boards/shop/rankings/this-month?page=%d", 500).await;
    get("live pages, any of 50,000", &live, ITEMS / 20).await;
    get("an item's own rank, any item", &format!("{TODAY}/items/item-%d?around=2"), ITEMS).await;

    // An event has shown once its item leads the first page.
    let mut delays = Vec::new();
    let write = async {
        for n in 1..=u32::MAX {
            let (item, started) = (format!("leader-{n}"), Instant::now());
            let event = json!([{"id": item, "item": item, "metric": "sale", "count": 10_000 + n}]);
            process.post("/v1/boards/shop/events", event).await.ok();
            while process.get(TODAY).await.ok()["items"][0]["item"] != item {}
            delays.push(started.elapsed());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = get("live pages, the first 50, while the day changes", &live, 50) => {}
        () = write => {}
    }
    bench.figure(&format!("from event to page meanwhile, {} events", delays.len()), percentiles(delays));
}

async fn rebuild(bench: &Bench, process: &Process) {
    bench.until(SETTLED).await;
    let total = process.get(TODAY).await.ok()["total"].as_i64().unwrap();
    bench.redis::<()>(&["FLUSHALL", "ASYNC"]);
    bench.redis::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "1000", "slowlog-max-len", "10000"]);
    bench.redis::<()>(&["SLOWLOG", "RESET"]);
    let started = Instant::now();
    let (page, seconds) = timed(process.get(&format!("{TODAY}?size=21"))).await;
    assert_eq!(page.ok()["total"], total);
    bench.figure("a first page from Postgres after a flush", format!("{:.0} ms", seconds * 1e3));
    let whole = async || bench.redis::<i64>(&["ZCARD", "weir:{board:1}:day:1"]) == total + 1;
    eventually("the day is rebuilt", whole).await;
    let slow: Vec<(i64, i64, i64, redis::Value, String, String)> = bench.redis(&["SLOWLOG", "GET", "-1"]);
    let longest = slow.iter().map(|entry| entry.2).max().unwrap_or(0) / 1000;
    bench
        .figure("rebuilding the day", format!("{:.1} s; longest script {longest} ms", started.elapsed().as_secs_f64()));
}

async fn stream(bench: &Bench) {
    const ENTRIES: i64 = 100_000;
    let mut adds = redis::pipe();
    for n in 0..ENTRIES {
        let (id, item) = (weir::value::random_hex::<16>(), format!("item-{}", 1 + n * 7919 % ITEMS));
        let event = json!({"board": "shop", "id": id, "item": item, "metric": "view"});
        adds.cmd("XADD").arg(&["weir:stream:events", "*", "payload", &event.to_string()]).ignore();
    }
    let started = Instant::now();
    adds.exec(&mut bench.redis_connection()).unwrap();
    eventually("the stream drains", async || bench.redis::<i64>(&["XLEN", "weir:stream:events"]) == 0).await;
    bench.until(SETTLED).await;
    bench.rate("events from the stream", ENTRIES as f64 / started.elapsed().as_secs_f64(), "");
}

async fn import(bench: &Bench) {
    const ROWS: i64 = 200_000;
    let mut file = String::from("item,metric,count\n");
    (0..ROWS).for_each(|n| writeln!(file, "item-{},sale,{}", 1 + n * 7919 % ITEMS, 1 + n % 5).unwrap());
    std::fs::write(bench.path("events.csv"), file).unwrap();
    let (ran, seconds) = timed(bench.run(&["import", "events", "--board", "shop", "--derive-ids", "events.csv"])).await;
    ran.ok();
    bench.rate("weir import events", ROWS as f64 / seconds, "");
}

//! Floods each expensive route in turn, on large data, and times the calls that must not notice.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, future::join_all};
use serde_json::json;

use crate::{
    bench::Bench,
    bystanders::Bystanders,
    metering::{LINES, create_lines, warm},
    overload::CAP,
    support::Process,
};

/// An inbox of 1 million unread items, a line with 1 million ledger rows, and six days of 1 million items each.
const FILL: &str = "
    SET LOCAL work_mem = '256MB';
    INSERT INTO weir.inboxes (recipient, last_seq) VALUES ('hog', 1000000);
    INSERT INTO weir.inbox_items (seq, created_at, id, scope, recipient, kind, title)
    SELECT n, now(), 'n' || n, '', 'hog', 'news', 'News' FROM generate_series(1, 1000000) n;

    SELECT weir.put_line('long', unlimited => true);
    INSERT INTO weir.ledger (seq, recorded_at, amount, individual, line, day, month, id)
    SELECT n, now(), 1, 1, (SELECT weir.pool_id('line', 'long')), (SELECT weir.today()), (SELECT weir.this_month()), 'u' || n
    FROM generate_series(1, 1000000) n;
    SELECT setval('weir.ledger_seq', 1000000);

    SELECT weir.put_board('shop', public => true);
    INSERT INTO weir.board_days (board, day, items, peak)
    SELECT 1, make_date(2026, month, 1), 1000000, 997 FROM generate_series(1, 6) month;
    INSERT INTO weir.day_counts
    SELECT d.id, 'item-' || lpad(n::text, 7, '0'), ARRAY[1 + (n * 7919::bigint + d.id) % 997, 0, 0]
    FROM weir.board_days d, generate_series(1, 1000000) n ORDER BY 1, 2";

/// What wrk sends: `%d` in the path is from 1 to `highest`.
struct Flood<'a> {
    connections: u32,
    request: &'a str,
    highest: u32,
    header: &'a str,
    body: &'a str,
}

impl Flood<'_> {
    async fn run(self, bench: &Bench, process: &Process) -> String {
        let ((method, path), highest) = (self.request.split_once(' ').unwrap(), self.highest.to_string());
        let load =
            bench.wrk(process, "flood", self.connections, &[method, path, &highest, self.header, self.body]).await;
        format!("{} connections: {} answers, {} refusals", self.connections, load.answers, load.errors)
    }
}

pub async fn run(bench: &Bench) {
    create_lines(bench, LINES).await;
    bench.sql(FILL).await;
    bench.sql(include_str!("history.sql")).await;
    bench.sql("VACUUM ANALYZE").await;
    bench.sql("CHECKPOINT").await;
    let process = &bench.serve_limited(CAP, &[("WEIR_TRUSTED_PROXIES", "127.0.0.1")]).await;
    warm(process, LINES, "warm").await;

    // The bystanders use the root key too, except where the flood is of their own routes.
    let root = &format!("Authorization: Bearer {}", process.key);
    let other = bench.run(&["key", "create", "--scope", "usage"]).await.ok().stdout;
    let other = &format!("Authorization: Bearer {}", other.trim());
    let token = process.post("/v1/recipients/hog/tokens", json!({})).await.ok();
    let token = &format!("Authorization: Bearer {}", token["token"].as_str().unwrap());
    let session = &format!("Cookie: {}", crate::operator::Operator::sign_in(process).await.cookie);

    let bystanders = Bystanders::new(bench, process).await;
    let quiet = tokio::time::sleep(Duration::from_secs(bench.seconds));
    bystanders.during(bench, "nothing", quiet.map(|()| String::new())).await;
    let flood = |connections, request, highest, header| Flood { connections, request, highest, header, body: "" };
    let posts = |request, body| Flood { body, ..flood(4000, request, 1_000_000_000, other) };
    for (what, flood) in [
        ("an inbox's read items", flood(256, "GET /v1/inbox?unread=false", 1, token)),
        ("an inbox's pages", flood(256, "GET /v1/inbox?limit=200&before=%d", 1_000_000, token)),
        ("a line's history", flood(256, "GET /v1/lines/long/usage?limit=1000&cursor=%d", 1_000_000, root)),
        ("exports", flood(32, "GET /admin/lines/long/usage.csv", 1, session)),
        ("dashboard pages", flood(256, "GET /admin/lines/long", 1, session)),
        ("publishes", flood(32, "POST /v1/boards/shop/rankings/2026-0%d/publish", 6, root)),
        ("pages of cold days, keyless", flood(256, "GET /v1/boards/shop/rankings/2026-0%d-01?page=40000", 6, "")),
        ("any page of a day, keyless", flood(256, "GET /v1/boards/shop/rankings/2026-01-01?page=%d", 50_000, "")),
        ("made-up boards, keyless", flood(8000, "GET /v1/boards/b%d/rankings/today", 1_000_000_000, "")),
        (
            "made-up versions, keyless",
            flood(8000, "GET /v1/boards/shop/rankings/2026-01?version=%d", 1_000_000_000, ""),
        ),
        ("made-up waiting pages", flood(8000, "GET /wait/r%d", 1_000_000_000, "")),
        ("made-up tickets", flood(8000, "GET /v1/tickets/t%d", 1_000_000_000, "")),
        ("a made-up key", flood(8000, "GET /v1/lines/l%d", 1_000_000_000, "Authorization: Bearer made-up")),
        ("made-up lines to read", flood(4000, "GET /v1/lines/l%d", 1_000_000_000, root)),
        ("made-up rooms to join", posts("POST /v1/rooms/r%d/join", r#"{"member":"m"}"#)),
        (
            "made-up boards for events",
            posts("POST /v1/boards/b%d/events", r#"[{"id":"e","item":"i","metric":"view"}]"#),
        ),
    ] {
        let flooding = async {
            let note = flood.run(bench, process).await;
            // Loading the days that were read is part of the flood.
            while bench.value("SELECT EXISTS (SELECT FROM weir.ranking_days WHERE redis = 'loading')").await {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            note
        };
        bystanders.during(bench, what, flooding).await;
    }
    // An audit reads every day that is in Redis, and one is enough.
    bench
        .sql("UPDATE weir.board_days SET wanted_at = now() - interval '2 h' WHERE wanted_at IS NOT NULL AND id > 1")
        .await;
    bystanders.during(bench, "audits", audits(bench)).await;
    bench.memory(process);
}

/// Four sessions that each ask for one audit after another.
async fn audits(bench: &Bench) -> String {
    let started = Instant::now();
    let ask = async |_| {
        let mut audits = 0;
        while started.elapsed().as_secs() < bench.seconds {
            bench.sql("CALL weir.audit()").await;
            audits += 1;
        }
        audits
    };
    let audits: u32 = join_all((0..4).map(ask)).await.into_iter().sum();
    format!("{audits} audits in {:.0} s", started.elapsed().as_secs_f64())
}

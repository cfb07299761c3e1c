//! Seeded mutations of valid input, put to every parser that weir has of its own. None may panic or answer 500.
//!
//! `FUZZ_ROUNDS` makes a longer run.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::json;

use crate::support::{Reply, Stack, stack::Ran};

/// Apart at each `~`. Among them are an empty one, byte order marks, and bytes that are not UTF-8.
const SPLICES: &[u8] =
    b"~0~9~99999999999999999999~-~+~.~,~;~|~\t~:~/~ ~\"~\\~\0~\n~\r~%~W~T~e~=~\xc3\xa9~\xed\x95\x9c~\xe2\x80\xaf~\
      \xef\xbb\xbf~\xff\xfe~\xfe\xff~\xe9~\x80~\xed\xa0\x80";

/// What follows `import`, a file's first line, and rows. A row's `#` is replaced by its number, to make ids distinct.
const FILES: [(&str, &str, &[&str]); 5] = [
    (
        "usage",
        "id,line,amount,occurred_at,mode,hold_seconds",
        &[
            "#,one,\"1,234,000.00\",2011-01-05 08:26:00 +0900,record,",
            "#,one,1.6021E+04,25/01/11 8:26 PM,all,60",
            "#,one,(12),\"January 25, 2011\",,",
            "#,one,1 000,9999-12-31T23:59:59.999999999Z,,",
            "#,one,7,2012-02-29T23:59:59.999-12:00,,",
        ],
    ),
    (
        "usage",
        r#"{"id": "first", "line": "one", "amount": 1}"#,
        &[
            r#"{"id": #, "line": "one", "amount": 1.0, "occurred_at": "-009999-01-02 00:00"}"#,
            r#"{"id": "j#", "line": "one", "amount": 5, "occurred_at": "2016-12-31T23:59:60Z"}"#,
        ],
    ),
    (
        "lines",
        "line,allowance,since,alert_percents,family,family_allowance",
        &["a#,unlimited,May 2015,\"50, 10%\",f#,1 000", "a#,1,05/2015,[1],,", "a#,1,2015-05,,nowhere,"],
    ),
    (
        "events --board shop",
        "id,item,metric,count,occurred_at",
        &["#,hat,view,-2,2026-04-08T10:00:00+09:00", "#,hat,sale,1 000,25/01/11 8:26 PM", "#,cap,like,,0001-01-01"],
    ),
    (
        "events --board shop",
        r#"{"id": "first", "item": "hat", "metric": "view"}"#,
        &[r#"{"id": "j#", "item": 7, "metric": "view", "count": 3, "occurred_at": "2021-01-03 00:00"}"#],
    ),
];

fn rounds(usual: usize) -> usize {
    std::env::var("FUZZ_ROUNDS").map_or(usual, |rounds| usual * rounds.parse::<usize>().unwrap())
}

fn mutate(rng: &mut StdRng, valid: &[u8]) -> Vec<u8> {
    let (mut bytes, splices) = (valid.to_vec(), Vec::from_iter(SPLICES.split(|&byte| byte == b'~')));
    for _ in 0..rng.random_range(1..4) {
        let start = rng.random_range(0..=bytes.len());
        let end = (start + rng.random_range(0..3)).min(bytes.len());
        let splice = match rng.random_range(0..4) {
            0 => bytes[rng.random_range(0..=start)..start].to_vec(),
            1 => vec![rng.random_range(b'0'..=b'9')],
            _ => splices.choose(rng).unwrap().to_vec(),
        };
        bytes.splice(start..end, splice);
    }
    bytes
}

/// Has the line and the board that `FILES` name, so that a row which parses goes on to the calendar and to SQL.
async fn stack_for_imports() -> Stack {
    let stack = Stack::start().await;
    stack.sql("SELECT weir.put_line('one', 1000000, since => '2000-01'), weir.put_board('shop')").await;
    stack
}

/// Imports a file, which may be refused but must not make weir fail.
async fn import(stack: &Stack, kind: &str, file: &[u8]) -> Ran {
    std::fs::write(stack.path("input"), file).unwrap();
    let ran = stack.run(&Vec::from_iter(format!("import {kind} input --json").split(' '))).await;
    let start = file[..file.len().min(400)].escape_ascii();
    for failure in ["panicked", "failed unexpectedly"] {
        let report = ran.stderr.find(failure).map(|at| Vec::from_iter(ran.stderr[at..].lines().take(3)));
        assert_eq!(report, None, "import {kind} of {start}");
    }
    assert!(matches!(ran.code, Some(0 | 1)), "import {kind} of {start} ended with {:?}", ran.code);
    ran
}

#[tokio::test]
async fn no_mutated_row_makes_an_import_fail() {
    let (stack, mut rng) = (stack_for_imports().await, StdRng::seed_from_u64(1));
    for (kind, first, rows) in FILES {
        let count = rounds(if kind == "lines" { 1000 } else { 10_000 });
        let mut lines = vec![first.as_bytes().to_vec()];
        lines
            .extend((0..count).map(|n| mutate(&mut rng, rows[n % rows.len()].replace('#', &n.to_string()).as_bytes())));
        let summary = import(&stack, kind, &lines.join(&b'\n')).await.json();
        let [read, imported] = ["rows", "imported"].map(|total| summary[total].as_u64().unwrap() as usize);
        assert!(read > count / 2 && imported > count / 100, "{first}: {read} rows read, and {imported} imported");
    }
}

#[tokio::test]
async fn no_mutated_header_delimiter_or_encoding_makes_an_import_fail() {
    let (stack, mut rng) = (stack_for_imports().await, StdRng::seed_from_u64(3));
    let (count, mut read) = (rounds(120), 0);
    for (n, (kind, first, rows)) in FILES.into_iter().cycle().take(count).enumerate() {
        let delimiter = if first.starts_with('{') { "," } else { [",", ";", "\t", "|"].choose(&mut rng).unwrap() };
        let (ending, encoding) = (*["\n", "\r\n", "\r"].choose(&mut rng).unwrap(), rng.random_range(0..4));
        let encode = |text: &str| -> Vec<u8> {
            let text = text.replace(',', delimiter).replace('\n', ending);
            match encoding {
                0 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                1 => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
                _ => text.into_bytes(),
            }
        };
        let rows = rows.join("\n").replace('#', &n.to_string());
        let mut parts = [if encoding < 3 { "\u{feff}" } else { "" }, first, &format!("\n{rows}\n")].map(encode);
        let part = rng.random_range(0..parts.len());
        parts[part] = mutate(&mut rng, &parts[part]);
        read += usize::from(!import(&stack, kind, &parts.concat()).await.stdout.is_empty());
    }
    assert!((count / 10..count).contains(&read), "{read} of {count} files were read to their end");
}

#[tokio::test]
async fn no_mutated_period_window_ticket_or_token_is_a_500() {
    let stack = Stack::start().await;
    let weir = stack.serve().await;
    stack.sql("SELECT weir.put_line('one', 1), weir.put_board('shop'), weir.put_room('sale', 1)").await;
    let ticket = weir.post("/v1/rooms/sale/join", json!({"member": "m"})).await.ok()["ticket"].take();
    let token = weir.post("/v1/recipients/one/tokens", json!({})).await.ok()["token"].take();
    let (ticket, token) = (ticket.as_str().unwrap(), token.as_str().unwrap());

    // What is mutated goes in place of the *, in the path or the body.
    let period = "GET /v1/boards/shop/rankings/*";
    let targets = [
        (period, "", "2026-W53"),
        (period, "", "20260408"),
        (period, "", "2026-04"),
        ("GET /v1/lines/one?month=*", "", "2027-01"),
        ("GET /v1/lines/one/daily?from=*", "", "2027-01-01"),
        ("GET /v1/lines/one/credits?cursor=*", "", "2027-01-01/5"),
        ("GET /v1/tickets/*", "", ticket),
        ("GET /v1/inbox/live?token=*", "", token),
        ("GET /v1/inbox", "Bearer", token),
        (
            "PUT /v1/lines/one/policy",
            r#"{"block_windows": [*]}"#,
            r#"{"days": ["sun"], "from": "22:00", "to": "07:00"}"#,
        ),
        ("PUT /v1/lines/one/policy", r#"{"blocked_until": "*"}"#, "2027-01-03T09:00:00.123+09:00"),
    ];
    let send = async |route: &str, body: &str, text: &[u8]| {
        let (method, path) = route.split_once(' ').unwrap();
        let encoded = percent_encoding::percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string();
        let request = match body {
            "Bearer" => {
                let text = text.iter().map(|&byte| if byte.is_ascii_control() { b'?' } else { byte });
                let header = Vec::from_iter("Bearer ".bytes().chain(text));
                weir.with_key("").request(method, path).header("authorization", header)
            }
            _ => {
                let body = Vec::from_iter(body.split('*').map(str::as_bytes)).join(text);
                weir.request(method, &path.replace('*', &encoded)).body(body)
            }
        };
        let reply = Reply::of(request).await;
        let reply = reply.unwrap_or_else(|| panic!("{route} with {} got no answer", text.escape_ascii()));
        assert_ne!(reply.status, 500, "{route} with {}", text.escape_ascii());
        reply
    };
    // The socket's route gets as far as asking for a WebSocket only once it has accepted the token.
    let accepted = |reply: &Reply| reply.status < 400 || reply.json["code"] == "not_a_websocket";
    let is_secret = |valid: &str| valid == ticket || valid == token;
    for (route, body, valid) in targets.into_iter().filter(|(.., valid)| is_secret(valid)) {
        let reply = send(route, body, valid.as_bytes()).await;
        assert!(accepted(&reply), "{route}: {}", reply.text);
    }

    let mut rng = StdRng::seed_from_u64(2);
    for (route, body, valid) in targets.into_iter().cycle().take(rounds(2200)) {
        let text = mutate(&mut rng, valid.as_bytes());
        let (reply, text) = (send(route, body, &text).await, String::from_utf8_lossy(&text));
        assert!(!is_secret(valid) || !accepted(&reply) || text.trim() == valid, "{route} took {text:?} for {valid:?}");
    }
}

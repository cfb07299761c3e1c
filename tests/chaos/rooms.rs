//! A waiting room under faults. Visitors join, poll, and then leave, fall silent or sit out their session. Afterwards
//! what they were told is checked against the tickets, and the tickets against the room's limits.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use rand::{RngExt, rngs::StdRng};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Run, now_ms};
use crate::support::{Client, eventually};

pub const LEFT_OPEN: &str = r#"SELECT weir.patch_room('busy', '{"state": "closed"}')"#;

const VISITORS: usize = 24;
const CAPACITY: i64 = 4;
const RATE: i64 = 6;
const ABSENT_MS: i64 = 2000;
/// A round of the sweep is recorded within this time of listing the silent, or not at all.
const ROUND_MS: i64 = ABSENT_MS / 2;

struct Answer {
    sent_ms: i64,
    received_ms: i64,
    status: Value,
}

/// One ticket's answers, starting with the join's.
struct Visit {
    member: String,
    answers: Vec<Answer>,
}

pub struct Workload {
    visits: RefCell<Vec<Visit>>,
}

pub async fn set_up(run: &Run) -> Workload {
    let limits = format!("absent_seconds => {0}, claim_seconds => {0}", ABSENT_MS / 1000);
    run.rows(&format!(
        "SELECT weir.put_room('busy', {CAPACITY}, {RATE}, session_seconds => 3, grace_seconds => 86400, {limits})"
    ))
    .await;
    Workload { visits: RefCell::default() }
}

impl Workload {
    pub async fn work(&self, run: &Run) {
        join_all((0..VISITORS).map(async |visitor| {
            let (mut rng, mut name) = (run.rng(&format!("visitor {visitor}")), 0);
            while !run.is_over() {
                // Sometimes the same member comes back.
                name += u32::from(rng.random_ratio(2, 3));
                let visit = visit(run, &mut rng, format!("v{visitor}-{name}")).await;
                self.visits.borrow_mut().push(visit);
            }
        }))
        .await;
    }

    /// Returns once the process has admitted one visitor at once, and told another of its admission from the queue.
    /// The rate keeps the second waiting after the first has left, so that it takes the background work to admit it.
    pub async fn probe(&self, client: &Client, room: &str) {
        client.put(&format!("/v1/rooms/{room}"), json!({"capacity": 1, "admit_per_second": 2})).await.ok();
        let join = async |member: &str, state: &str| {
            let joined = client.post(&format!("/v1/rooms/{room}/join"), json!({"member": member})).await.ok();
            let ticket = format!("/v1/tickets/{}", joined["ticket"].as_str().unwrap());
            assert_eq!(client.get(&ticket).await.ok()["state"], state);
            ticket
        };
        let (first, second) = (join("first", "admitted").await, join("second", "waiting").await);
        client.delete(&first).await.ok();
        eventually("a waiter is admitted", async || {
            // Within a ticket's limit on polls.
            sleep(Duration::from_millis(100)).await;
            client.get(&second).await.ok()["state"] == "admitted"
        })
        .await;
    }

    pub async fn check(&self, run: &Run) {
        let busy = "WITH busy AS MATERIALIZED (SELECT * FROM weir.tickets WHERE room = 'busy')";
        let too_many = |others: &str, limit: i64| {
            format!(
            "SELECT * FROM (
                 SELECT at, sum(change) OVER (ORDER BY at, change) AS count FROM busy,
                     LATERAL (VALUES (admitted_at, 1), ({others}, -1)) events (at, change) WHERE admitted_at IS NOT NULL) counts
             WHERE count > {limit}")
        };
        for (broken, offenders) in [
            ("counts differ from the tickets", "SELECT * FROM weir.reconcile_rooms()".into()),
            ("over capacity", too_many("least(ended_at, expires_at)", CAPACITY)),
            ("over the rate", too_many("admitted_at + interval '1 s'", RATE)),
            ("admitted out of turn",
             "SELECT * FROM (SELECT *, max(coalesce(admitted_at, ended_at, 'infinity')) OVER (ORDER BY number) AS cleared FROM busy) t
              WHERE admitted_at < cleared".into()),
            ("a number is missing", "SELECT max(number), count(*) FROM busy HAVING max(number) <> count(*)".into()),
            ("closed by a transaction that was never committed", "SELECT * FROM busy WHERE reason = 'closed'".into()),
            ("given up early or though claimed",
             format!("SELECT * FROM busy WHERE reason = 'unclaimed'
                      AND (claimed_at IS NOT NULL OR ended_at < admitted_at + interval '{ABSENT_MS} ms')")),
            ("returning is wrong",
             r#"SELECT * FROM (SELECT *, lag(reason) OVER (PARTITION BY member ORDER BY number) AS before FROM busy) t
                WHERE "returning" <> coalesce(before IN ('absent', 'unclaimed'), false)"#.into()),
        ] {
            let rows = run.rows(&format!("{busy} {offenders} LIMIT 5")).await;
            run.require(rows.is_empty(), || format!("rooms: {broken}: {}", json!(rows)));
        }

        let mut tickets = BTreeMap::<String, Vec<Value>>::new();
        let in_ms = |event| format!("(extract(epoch FROM {event}_at) * 1000)::bigint AS {event}_ms");
        let all = format!("{busy} SELECT *, {}, {} FROM busy", in_ms("joined"), in_ms("ended"));
        for row in run.rows(&all).await {
            tickets.entry(row["member"].as_str().unwrap().into()).or_default().push(row);
        }
        let outages = check_outages(run, tickets.values().flatten());
        let visits = self.visits.borrow();
        for visit in visits.iter() {
            // A join that was delivered late may have given the member a ticket that nobody was told of.
            let rows = tickets.get(&visit.member).map_or(&[][..], Vec::as_slice);
            let faults: Vec<_> = rows.iter().map(|row| visit.fault(row)).collect();
            run.require(faults.contains(&None), || {
                let shown = |answer: &Answer| format!("{}..{} {}\n", answer.sent_ms, answer.received_ms, answer.status);
                let history: String = visit.answers.iter().map(shown).collect();
                format!("rooms: no ticket of {} fits: {faults:?}\n{history}{}", visit.member, json!(rows))
            });
        }
        let answers: usize = visits.iter().map(|visit| visit.answers.len()).sum();
        let swept = tickets.values().flatten().filter(|row| row["reason"] == "absent").count();
        println!("rooms: {answers} answers checked, in {} visits; {swept} swept; {outages} long outages", visits.len());
    }
}

/// Nobody is given up until a full limit after Postgres has been down for longer than the gap allowed between rounds.
/// Failed polls would prove less: weir can't know of one that was sent to a dead process. Returns the outages checked.
fn check_outages<'a>(run: &Run, tickets: impl Iterator<Item = &'a Value>) -> usize {
    let mut outages = run.postgres_outages_ms.take();
    outages.retain(|outage| outage.end - outage.start >= ROUND_MS);
    for row in tickets.filter(|row| row["reason"] == "absent" || row["reason"] == "unclaimed") {
        let ended_ms = row["ended_ms"].as_i64().unwrap();
        let outage = outages.iter().find(|outage| (outage.end..outage.end + ABSENT_MS).contains(&ended_ms));
        run.require(outage.is_none(), || format!("rooms: given up too soon after the outage {outage:?}: {row}"));
    }
    outages.len()
}

async fn visit(run: &Run, rng: &mut StdRng, member: String) -> Visit {
    let sent_ms = now_ms();
    let status = run.send("POST", "/v1/rooms/busy/join", Some(&json!({"member": member}))).await.ok();
    let path = format!("/v1/tickets/{}", status["ticket"].as_str().unwrap());
    let mut answers = vec![Answer { sent_ms, received_ms: now_ms(), status }];
    let patience = if rng.random_ratio(1, 4) { rng.random_range(0..10) } else { usize::MAX };
    let (leaves, mut polls) = (rng.random_ratio(4, 5), 0);
    while polls < patience && !run.is_over() && answers[answers.len() - 1].status["state"] != "ended" {
        polls += 1;
        sleep(Duration::from_millis(rng.random_range(100..250))).await;
        let inside = answers[answers.len() - 1].status["state"] == "admitted";
        let (sent_ms, method) = (now_ms(), if inside && leaves { "DELETE" } else { "GET" });
        // A frozen process mustn't silence the visitor.
        if let Ok(Some(reply)) = timeout(Duration::from_millis(500), run.try_send(method, &path, None)).await {
            run.require(reply.status == 200, || format!("rooms: {member}'s ticket got {}", reply.text));
            answers.push(Answer { sent_ms, received_ms: now_ms(), status: reply.json });
        }
    }
    Visit { member, answers }
}

impl Visit {
    /// Why these can't be the answers about that ticket.
    fn fault(&self, row: &Value) -> Option<&'static str> {
        let progress = |answer: &Answer| match answer.status["state"].as_str() {
            Some("waiting") => answer.status["position"].as_i64().unwrap(),
            Some("admitted") => 0,
            _ => -1,
        };
        if !self.answers.is_sorted_by(|earlier, later| progress(earlier) >= progress(later)) {
            return Some("it went backwards");
        }
        // A ticket that had long ended when the member joined, or began after the answer, is another one.
        let (joined_ms, ended_ms) = (row["joined_ms"].as_i64().unwrap(), row["ended_ms"].as_i64().unwrap_or(i64::MAX));
        if joined_ms > self.answers[0].received_ms || ended_ms < self.answers[0].sent_ms - 5000 {
            return Some("it is of another time");
        }
        // A join that admits at once doesn't claim.
        let claimed = self.answers[1..].iter().any(|answer| answer.status["state"] == "admitted");
        if claimed && (row["claimed_at"].is_null() || row["reason"] == "unclaimed") {
            return Some("its claim is not recorded");
        }
        self.answers.iter().find_map(|Answer { sent_ms, received_ms, status }| match status["state"].as_str() {
            Some("waiting") if status["returning"] != row["returning"] => Some("returning differs"),
            Some("waiting")
                if row["reason"] == "absent"
                    && *sent_ms > ended_ms - ABSENT_MS
                    && *received_ms < ended_ms - ROUND_MS =>
            {
                Some("it was swept while it polled")
            }
            Some("admitted") if row["admitted_at"].is_null() => Some("its admission is not recorded"),
            Some("ended") if status["reason"] != row["reason"] => Some("its reason differs"),
            _ => None,
        })
    }
}

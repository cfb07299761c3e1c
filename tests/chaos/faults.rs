//! Breaks things at random. Several faults may be in force at once, and all are mended before `torment` returns.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::sleep;

use super::{Run, now_ms};
use crate::support::{
    Process, Stack,
    proxy::{Fault, Proxy},
};

pub struct Victims {
    pub processes: Vec<Process>,
    /// In front of Postgres, and of Redis.
    pub proxies: [Proxy; 2],
    pub stack: Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillProcess,
    FreezeProcess,
    CrashPostgres,
    DropPostgresConnections,
    KillRedis,
    FlushRedis,
    RollBackRedis,
    FillRedis,
    EvictKeys,
    FlushScripts,
    OpenTransaction,
    /// A request or its reply is delayed or dropped, or a Redis script is run twice.
    PostgresWire,
    RedisWire,
}

/// Faults that stop everything for a while are rare, so that there is traffic for the others to spoil.
const WEIGHTS: [(Kind, u32); 13] = [
    (Kind::KillProcess, 4),
    (Kind::FreezeProcess, 3),
    (Kind::CrashPostgres, 1),
    (Kind::DropPostgresConnections, 4),
    (Kind::KillRedis, 2),
    (Kind::FlushRedis, 5),
    (Kind::RollBackRedis, 4),
    (Kind::FillRedis, 3),
    (Kind::EvictKeys, 12),
    (Kind::FlushScripts, 4),
    (Kind::OpenTransaction, 2),
    (Kind::PostgresWire, 24),
    (Kind::RedisWire, 32),
];

/// What a psql prompt has run and then been left at. It is never committed.
const OPEN_TRANSACTIONS: [&str; 4] =
    [super::metering::LEFT_OPEN, super::rankings::LEFT_OPEN, super::rooms::LEFT_OPEN, super::notifications::LEFT_OPEN];

/// How a fault that lasts is ended.
#[derive(PartialEq)]
enum Mend {
    Restart(usize),
    Thaw(usize),
    ResumeRedis,
    MakeRoom,
}

impl Victims {
    /// Returns how many faults of each kind took effect.
    pub async fn torment(&mut self, run: &Run, duration: Duration) -> BTreeMap<Kind, u64> {
        let (started, mut seeds, mut counts) = (Instant::now(), run.rng("faults"), BTreeMap::new());
        let (mut mends, mut sessions) = (Vec::<(Instant, Mend)>::new(), Vec::new());
        while started.elapsed() < duration {
            // Timing decides whether a fault is skipped, and with it its draws. That mustn't shift the later faults.
            let mut rng = StdRng::seed_from_u64(seeds.random());
            // Now and then a calm spell, in which work that waits for health, such as a sweep, gets to run.
            let pause_ms = if rng.random_ratio(1, 50) { 6000 } else { rng.random_range(20..400) };
            let next = (Instant::now() + Duration::from_millis(pause_ms)).min(started + duration);
            while Instant::now() < next {
                sleep(Duration::from_millis(20)).await;
                for (_, mend) in mends.extract_if(.., |(due, _)| *due <= Instant::now()).collect::<Vec<_>>() {
                    self.mend(mend).await;
                }
            }
            sessions.retain(|(until, _)| Instant::now() < *until);

            let kind = WEIGHTS.choose_weighted(&mut rng, |(_, weight)| *weight).unwrap().0;
            let (process, lasts) = (
                rng.random_range(0..self.processes.len()),
                Duration::from_millis(*[50, 300, 1000, 4500].choose(&mut rng).unwrap()),
            );
            let waits_for = |mend: Mend| mends.iter().any(|(_, waiting)| *waiting == mend);
            let (redis_down, process_down) =
                (waits_for(Mend::ResumeRedis), waits_for(Mend::Restart(process)) || waits_for(Mend::Thaw(process)));
            let mut mend = None;
            match kind {
                Kind::KillProcess | Kind::FreezeProcess if process_down => continue,
                Kind::KillProcess => {
                    self.processes[process].assert_unharmed();
                    self.processes[process].kill();
                    mend = Some(Mend::Restart(process));
                }
                Kind::FreezeProcess => {
                    self.processes[process].signal(Signal::SIGSTOP);
                    mend = Some(Mend::Thaw(process));
                }
                Kind::CrashPostgres => {
                    self.stack.postgres.crash();
                    let down_ms = now_ms();
                    sleep(lasts).await;
                    run.postgres_outages_ms.borrow_mut().push(down_ms..now_ms());
                    self.stack.postgres.resume().unwrap();
                }
                Kind::DropPostgresConnections => {
                    let some = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                                WHERE application_name LIKE 'weir%' AND pid <> pg_backend_pid() AND random() < 0.3";
                    let _ = self.stack.try_sql(some).await;
                }
                Kind::OpenTransaction => {
                    let session = self.stack.connect().await;
                    let open = *OPEN_TRANSACTIONS.choose(&mut rng).unwrap();
                    let _ = tokio::time::timeout(
                        Duration::from_millis(300),
                        session.batch_execute(&format!("BEGIN; {open}")),
                    )
                    .await;
                    sessions.push((Instant::now() + lasts, session));
                }
                Kind::PostgresWire | Kind::RedisWire => {
                    self.break_wire(&mut rng, kind == Kind::RedisWire);
                    continue;
                }
                _ if redis_down => continue,
                Kind::KillRedis => {
                    self.stack.redis.kill();
                    mend = Some(Mend::ResumeRedis);
                }
                Kind::FlushRedis => self.stack.redis(&["FLUSHALL"]),
                Kind::FlushScripts => self.stack.redis(&["SCRIPT", "FLUSH"]),
                Kind::RollBackRedis => {
                    self.stack.redis::<()>(&["SAVE"]);
                    sleep(Duration::from_millis(rng.random_range(20..500))).await;
                    self.stack.redis.kill();
                    self.stack.redis.resume().unwrap();
                }
                Kind::FillRedis => {
                    self.stack.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
                    mend = Some(Mend::MakeRoom);
                }
                Kind::EvictKeys => {
                    let mut redis = self.stack.redis_connection();
                    for _ in 0..rng.random_range(1..6) {
                        if let Some(key) = redis::cmd("RANDOMKEY").query::<Option<String>>(&mut redis).unwrap() {
                            redis::cmd("DEL").arg(key).exec(&mut redis).unwrap();
                        }
                    }
                }
            }
            mends.extend(mend.map(|mend| (Instant::now() + lasts, mend)));
            *counts.entry(kind).or_default() += 1;
        }

        self.proxies.iter().for_each(Proxy::disarm);
        for (_, mend) in mends {
            self.mend(mend).await;
        }
        self.processes.iter_mut().for_each(Process::assert_unharmed);
        counts.extend([Kind::PostgresWire, Kind::RedisWire].into_iter().zip(self.proxies.iter().map(Proxy::fired)));
        counts
    }

    fn break_wire(&self, rng: &mut StdRng, redis: bool) {
        let delay = Duration::from_millis(*[5, 50, 400, 2000].choose(rng).unwrap());
        let faults = [
            Fault::LoseRequest,
            Fault::LoseReply,
            Fault::LoseReply,
            Fault::Delay(delay),
            Fault::DelayReply(delay),
            Fault::DeliverLate(delay),
            if rng.random_ratio(1, 4) { Fault::Silence } else { Fault::LoseReply },
            Fault::RepeatBefore,
            Fault::RepeatAfter(delay),
        ];
        let fault = *faults[..if redis { 9 } else { 7 }].choose(rng).unwrap();
        drop(self.proxies[usize::from(redis)].on(rng.random_range(1..20), if redis { "EVAL" } else { "" }, fault));
    }

    async fn mend(&mut self, mend: Mend) {
        match mend {
            Mend::Restart(process) => {
                // A process that can't check the schema at its start rightly ends.
                while !self.processes[process].try_restart().await {
                    let ended = self.processes[process].ended().unwrap();
                    assert_eq!(ended.code(), Some(1), "weir crashed as it started: {ended}");
                }
            }
            Mend::Thaw(process) => self.processes[process].signal(Signal::SIGCONT),
            Mend::ResumeRedis => self.stack.redis.resume().unwrap(),
            // A Redis that is down comes back without the limit.
            Mend::MakeRoom => {
                let connection = redis::Client::open(self.stack.redis_url()).unwrap().get_connection();
                let _ = connection
                    .and_then(|mut redis| redis::cmd("CONFIG").arg(&["SET", "maxmemory", "0"]).exec(&mut redis));
            }
        }
    }
}

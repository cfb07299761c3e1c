//! Breaks things at random. Several faults may be in force at once, and all are mended before `torment` returns.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::sleep;

use weir::{config::StoreConfig, dev::PrivatePostgres};

use super::{Run, now_ms, straight_to};
use crate::metering::spend;
use crate::support::{
    Process, Stack,
    proxy::{Fault, Proxy},
    standby::Standby,
};

pub struct Victims {
    pub processes: Vec<Process>,
    /// In front of the primary, and of the other server.
    pub postgres: [Proxy; 2],
    pub redis: Proxy,
    /// The other server is a synchronous standby, or for a while after a failover, the old primary.
    pub standby: Option<Standby>,
    pub old_primary: Option<PrivatePostgres>,
    pub stack: Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillProcess,
    FreezeProcess,
    CrashPostgres,
    /// The standby is promoted, and the old primary is left running, read-only.
    FailOver,
    /// A function that records is missing, or fails with an error that is no fault of its input.
    ServerError,
    DropPostgresConnections,
    KillRedis,
    FreezeRedis,
    MakeRedisReadOnly,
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
const WEIGHTS: [(Kind, u32); 17] = [
    (Kind::KillProcess, 4),
    (Kind::FreezeProcess, 3),
    (Kind::CrashPostgres, 1),
    (Kind::FailOver, 1),
    (Kind::ServerError, 4),
    (Kind::DropPostgresConnections, 4),
    (Kind::KillRedis, 2),
    (Kind::FreezeRedis, 1),
    (Kind::MakeRedisReadOnly, 1),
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

/// While `public.server_error` has a row, writing to its table raises its SQLSTATE.
pub const SERVER_ERRORS: &str = "
    CREATE TABLE public.server_error (target text, state text);
    CREATE FUNCTION public.fail() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE
        _state text := (SELECT state FROM public.server_error WHERE target = TG_TABLE_NAME);
    BEGIN
        IF _state IS NOT NULL THEN
            RAISE USING ERRCODE = _state;
        END IF;
        RETURN NULL;
    END $$;
    DO $$
    DECLARE
        _table text;
    BEGIN
        FOREACH _table IN ARRAY '{ledger,ranking_events,inbox_items,room_tickets,outbox}'::text[] LOOP
            EXECUTE format('CREATE TRIGGER fail AFTER INSERT OR UPDATE ON weir.%I EXECUTE FUNCTION public.fail()', _table);
        END LOOP;
    END $$";
const FAILING_TABLES: [&str; 5] = ["ledger", "ranking_events", "inbox_items", "room_tickets", "outbox"];
const MISSING_FUNCTIONS: [&str; 6] =
    ["record_usage", "store_batch", "store_notifications", "join_room", "read_room", "bury"];
/// A request that met a server error is answered within this time, even by a process that was frozen meanwhile.
const ANSWERED_WITHIN: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stopped {
    Dead,
    Frozen(Pid),
    ReadOnly,
}

/// How a fault that lasts is ended.
#[derive(PartialEq)]
enum Mend {
    Restart(usize),
    Thaw(usize),
    ResumeRedis(Stopped),
    MakeRoom,
    EndServerError,
    ReplaceOldPrimary,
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
                    self.mend(run, mend).await;
                }
            }
            sessions.retain(|(until, _)| Instant::now() < *until);

            let kind = WEIGHTS.choose_weighted(&mut rng, |(_, weight)| *weight).unwrap().0;
            let (process, lasts) = (
                rng.random_range(0..self.processes.len()),
                Duration::from_millis(*[50, 300, 1000, 4500].choose(&mut rng).unwrap()),
            );
            let waits_for = |mend: Mend| mends.iter().any(|(_, waiting)| *waiting == mend);
            let redis_down = mends.iter().any(|(_, waiting)| matches!(waiting, Mend::ResumeRedis(_)));
            let process_down = waits_for(Mend::Restart(process)) || waits_for(Mend::Thaw(process));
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
                Kind::FailOver if self.standby.is_none() => continue,
                Kind::FailOver => {
                    self.fail_over(run).await;
                    mend = Some(Mend::ReplaceOldPrimary);
                }
                Kind::ServerError if waits_for(Mend::EndServerError) => continue,
                Kind::ServerError => {
                    run.errors_expected_until.set(Instant::now() + Duration::from_secs(3600));
                    self.begin_server_error(&mut rng).await;
                    mend = Some(Mend::EndServerError);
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
                // Room can't be made in a Redis that is frozen.
                Kind::FreezeRedis if waits_for(Mend::MakeRoom) => continue,
                Kind::KillRedis | Kind::FreezeRedis | Kind::MakeRedisReadOnly => mend = Some(self.stop_redis(kind)),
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

        self.postgres.iter().chain([&self.redis]).for_each(Proxy::disarm);
        for (_, mend) in mends {
            self.mend(run, mend).await;
        }
        self.processes.iter_mut().for_each(Process::assert_unharmed);
        // Every process must decide while Redis stays out of action.
        for kind in [Kind::KillRedis, Kind::FreezeRedis, Kind::MakeRedisReadOnly] {
            let mend = self.stop_redis(kind);
            for process in &self.processes {
                spend(process, "probe", &format!("{kind:?} {}", process.port), 1).await;
            }
            self.mend(run, mend).await;
            *counts.entry(kind).or_default() += 1;
        }
        // Every run ends with a failover, so that the time to recover from one is always measured.
        self.fail_over(run).await;
        *counts.entry(Kind::FailOver).or_default() += 1;
        counts.insert(Kind::PostgresWire, self.postgres.iter().map(Proxy::fired).sum());
        counts.insert(Kind::RedisWire, self.redis.fired());
        counts
    }

    fn stop_redis(&mut self, kind: Kind) -> Mend {
        Mend::ResumeRedis(match kind {
            Kind::KillRedis => {
                self.stack.redis.kill();
                Stopped::Dead
            }
            Kind::FreezeRedis => {
                let pid = self.stack.redis_pid();
                kill(pid, Signal::SIGSTOP).unwrap();
                Stopped::Frozen(pid)
            }
            _ => {
                // Its own port is a primary that it will never sync with.
                self.stack.redis::<()>(&["REPLICAOF", "127.0.0.1", &self.stack.redis.port.to_string()]);
                Stopped::ReadOnly
            }
        })
    }

    async fn fail_over(&mut self, run: &Run) {
        self.old_primary = Some(self.standby.take().unwrap().take_over(&mut self.stack).await);
        self.postgres.swap(0, 1);
        run.postgres.replace(straight_to(&StoreConfig::new(self.stack.database_url(), String::new()).unwrap()));
        run.failed_over.notify_waiters();
    }

    async fn begin_server_error(&self, rng: &mut StdRng) {
        let (function, table) = (MISSING_FUNCTIONS.choose(rng).unwrap(), FAILING_TABLES.choose(rng).unwrap());
        self.insist(&match ["42883", "42501", "XX001", "53100"].choose(rng).unwrap() {
            &"42883" => format!("ALTER FUNCTION weir.{function} RENAME TO gone_{function}"),
            state => format!("INSERT INTO public.server_error VALUES ('{table}', '{state}')"),
        })
        .await;
    }

    async fn end_server_error(&self, run: &Run) {
        let rename = "DO $$ DECLARE _gone text := (SELECT proname FROM pg_proc WHERE starts_with(proname, 'gone_')); BEGIN
            IF _gone IS NOT NULL THEN EXECUTE format('ALTER FUNCTION weir.%I RENAME TO %I', _gone, substr(_gone, 6)); END IF; END $$";
        self.insist(&format!("{rename}; DELETE FROM public.server_error")).await;
        run.errors_expected_until.set(run.errors_expected_until.get().min(Instant::now() + ANSWERED_WITHIN));
    }

    /// On a session of its own, since those in the stack's pool may have gone with a crash.
    async fn insist(&self, sql: &str) {
        self.stack.connect().await.batch_execute(sql).await.unwrap();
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
        drop(if redis { &self.redis } else { &self.postgres[0] }.on(
            rng.random_range(1..20),
            if redis { "EVAL" } else { "" },
            fault,
        ));
    }

    async fn mend(&mut self, run: &Run, mend: Mend) {
        match mend {
            Mend::Restart(process) => {
                // A process that can't check the schema at its start, or finds a function missing, rightly ends.
                self.end_server_error(run).await;
                while !self.processes[process].try_restart().await {
                    let ended = self.processes[process].ended().unwrap();
                    assert_eq!(ended.code(), Some(1), "weir crashed as it started: {ended}");
                }
            }
            Mend::EndServerError => self.end_server_error(run).await,
            Mend::ReplaceOldPrimary => {
                let mut old_primary = self.old_primary.take().unwrap();
                old_primary.crash();
                self.standby = Some(Standby::start(&self.stack, old_primary.port).await);
            }
            Mend::Thaw(process) => self.processes[process].signal(Signal::SIGCONT),
            Mend::ResumeRedis(Stopped::Dead) => self.stack.redis.resume().unwrap(),
            Mend::ResumeRedis(Stopped::Frozen(pid)) => kill(pid, Signal::SIGCONT).unwrap(),
            Mend::ResumeRedis(Stopped::ReadOnly) => self.stack.redis(&["REPLICAOF", "NO", "ONE"]),
            // A Redis that is down comes back without the limit.
            Mend::MakeRoom => {
                let connection = redis::Client::open(self.stack.redis_url()).unwrap().get_connection();
                let _ = connection
                    .and_then(|mut redis| redis::cmd("CONFIG").arg(&["SET", "maxmemory", "0"]).exec(&mut redis));
            }
        }
    }
}

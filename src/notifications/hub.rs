//! Tells this process's sockets when their inboxes have grown, and reads for many of them at once.
//!
//! Nothing is queued for a socket. It keeps only the last `seq` that it sent and asks for what follows, so no lost or
//! repeated wake-up can make it skip or repeat an item.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{sync::watch, time::timeout};

use super::{TOPIC, item::Item};
use crate::{
    error::{Error, Result},
    lane::Batcher,
    store::{Caller, Class, Postgres, Wakeups},
    telemetry::{self, register},
    value::Name,
    wiring::Wiring,
};

const MAX_SOCKETS_OF_AN_INBOX: usize = 100;
const READS_AT_ONCE: usize = 250;
const POLL_EVERY: Duration = Duration::from_millis(500);

static SOCKETS: LazyLock<Gauge> = LazyLock::new(|| register("inbox_sockets", "Open inbox sockets", Gauge::default()));

#[derive(Clone)]
pub struct Hub(Arc<Shared>);

struct Shared {
    max_sockets: usize,
    watched: Mutex<HashMap<Name, watch::Sender<()>>>,
    reads: Batcher<(), (Name, i64), Page>,
}

/// The next items of an inbox.
#[derive(Default)]
pub struct Page {
    pub items: Vec<Item>,
    pub more: bool,
}

/// One socket's place in the hub.
pub struct Subscription {
    hub: Hub,
    recipient: Name,
    grown: watch::Receiver<()>,
}

impl Hub {
    pub fn start(wiring: &Wiring) -> Self {
        LazyLock::force(&SOCKETS);
        let postgres = wiring.stores.postgres.class(Class::Reads).for_caller(Caller::Work("following inboxes"));
        let reads = Batcher::new(READS_AT_ONCE, move |(), asked| read_pages(postgres.clone(), asked));
        let hub = Self(Arc::new(Shared { max_sockets: wiring.limits.sockets, watched: Mutex::default(), reads }));
        let (watcher, upkeep) = (hub.clone(), wiring.stores.postgres.class(Class::Upkeep));
        let wakeups = wiring.listener.subscribe(TOPIC);
        wiring.tasks.supervise("watching inboxes", move || watcher.clone().keep_watch(upkeep.clone(), wakeups.clone()));
        hub
    }

    pub fn subscribe(&self, recipient: Name) -> Result<Subscription> {
        let mut watched = self.0.watched.lock();
        if SOCKETS.get() as usize >= self.0.max_sockets {
            return Err(Error::unavailable("too_many_sockets", "this process has as many sockets open as it can"));
        }
        let inbox = watched.entry(recipient.clone()).or_default();
        if inbox.receiver_count() >= MAX_SOCKETS_OF_AN_INBOX {
            return Err(Error::new(429, "too_many_sockets", "an inbox has at most 100 sockets open; close one"));
        }
        SOCKETS.inc();
        Ok(Subscription { hub: self.clone(), recipient, grown: inbox.subscribe() })
    }

    async fn keep_watch(self, postgres: Postgres, wakeups: Arc<Wakeups>) {
        let mut seen = None;
        loop {
            let _ = timeout(POLL_EVERY, wakeups.wait()).await;
            if self.0.watched.lock().is_empty() {
                seen = None;
                continue;
            }
            match self.wake_since(&postgres, seen).await {
                Ok(latest) => seen = Some(latest),
                Err(error) => telemetry::report("watching inboxes", &error),
            }
        }
    }

    /// Wakes the sockets of inboxes that have grown since a place in the order of commits, and returns the latest.
    async fn wake_since(&self, postgres: &Postgres, seen: Option<i64>) -> Result<i64> {
        let row = postgres.row("SELECT * FROM weir.grown_inboxes($1)", &[&seen]).await?;
        let (recipients, watched) = (row.try_get::<_, Option<Vec<&str>>>("recipients")?, self.0.watched.lock());
        let wake = |inbox: &watch::Sender<()>| inbox.send_replace(());
        match recipients {
            Some(recipients) => recipients.into_iter().filter_map(|recipient| watched.get(recipient)).for_each(wake),
            None => watched.values().for_each(wake),
        }
        Ok(row.try_get("latest")?)
    }
}

impl Subscription {
    /// Ready once the inbox may have grown since the last read began.
    pub async fn grown(&mut self) {
        let _ = self.grown.changed().await;
    }

    pub async fn read(&mut self, after: i64) -> Result<Page> {
        self.grown.mark_unchanged();
        self.hub.0.reads.submit_one(&(), (self.recipient.clone(), after)).await
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut watched = self.hub.0.watched.lock();
        // The receiver goes while the lock is held, so that of two that leave together, one sees that it is the last.
        self.grown = watch::channel(()).1;
        if watched.get(&self.recipient).is_some_and(watch::Sender::is_closed) {
            watched.remove(&self.recipient);
        }
        SOCKETS.dec();
    }
}

async fn read_pages(postgres: Postgres, asked: Vec<(Name, i64)>) -> Result<Vec<Page>> {
    let (recipients, afters): (Vec<_>, Vec<_>) = asked.into_iter().unzip();
    let mut pages: Vec<_> = afters.iter().map(|_| Page::default()).collect();
    let sql = "SELECT * FROM weir.follow_inboxes($1, $2) ORDER BY socket, seq";
    for row in postgres.query(sql, &[&recipients, &afters]).await? {
        let (page, item) = (&mut pages[row.try_get::<_, i64>("socket")? as usize - 1], Item::read(&row)?);
        page.more = item.stored.seq < row.try_get("last_seq")?;
        page.items.push(item);
    }
    Ok(pages)
}

//! Turns NOTIFYs on channel `weir` into wake-ups. A payload is a topic, then optionally a space and a subject.
//!
//! A wake-up is only a hint to look now. The connection is pinged, because a half-open one is silent for hours, as is
//! one to a former primary. After each reconnect every subscriber is told to look at everything.

use std::{collections::HashSet, future::poll_fn, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_postgres::AsyncMessage;

use super::Database;
use crate::{
    error::{Error, Result},
    telemetry,
};

const PING_EVERY: Duration = Duration::from_secs(2);
const MAX_SUBJECTS: usize = 10_000;

#[derive(Clone, Default)]
pub struct Listener {
    subscribers: Arc<Mutex<Vec<Arc<Wakeups>>>>,
}

/// One subscriber's wake-ups, coalesced.
pub struct Wakeups {
    topic: &'static str,
    pending: Mutex<Woken>,
    notify: Notify,
}

#[derive(Default)]
pub struct Woken {
    pub subjects: HashSet<String>,
    /// Wake-ups may have been missed.
    pub everything: bool,
}

impl Wakeups {
    /// Returns what has happened since the last call, once something has. Safe to cancel.
    pub async fn wait(&self) -> Woken {
        self.notify.notified().await;
        mem::take(&mut self.pending.lock())
    }

    fn wake(&self, subject: Option<&str>) {
        let mut pending = self.pending.lock();
        match subject {
            Some(subject) if pending.subjects.len() < MAX_SUBJECTS => _ = pending.subjects.insert(subject.to_owned()),
            _ => pending.everything = true,
        }
        self.notify.notify_one();
    }
}

impl Listener {
    pub fn subscribe(&self, topic: &'static str) -> Arc<Wakeups> {
        let wakeups = Arc::new(Wakeups { topic, pending: Mutex::default(), notify: Notify::new() });
        self.subscribers.lock().push(wakeups.clone());
        wakeups
    }

    /// Wakes this process's subscribers, as a NOTIFY would.
    pub fn wake(&self, topic: &str, subject: Option<&str>) {
        self.subscribers
            .lock()
            .iter()
            .filter(|wakeups| wakeups.topic == topic)
            .for_each(|wakeups| wakeups.wake(subject));
    }

    pub async fn run(self, postgres: Database) {
        loop {
            if let Err(error) = self.listen(&postgres).await {
                telemetry::report("listening", &error);
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    async fn listen(&self, postgres: &Database) -> Result<()> {
        let (client, mut connection) = postgres.session().await?;
        let receive = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message? {
                    match notification.payload().split_once(' ') {
                        Some((topic, subject)) => self.wake(topic, Some(subject)),
                        None => self.wake(notification.payload(), None),
                    }
                }
            }
            Ok(())
        };
        let ping = async {
            let listen = client.batch_execute("SET application_name = 'weir listener'; LISTEN weir");
            timeout(PING_EVERY, listen).await.map_err(Error::postgres_unavailable)??;
            self.subscribers.lock().iter().for_each(|wakeups| wakeups.wake(None));
            loop {
                sleep(PING_EVERY).await;
                let read_only =
                    client.query_typed_one("SELECT current_setting('transaction_read_only') AS listener_ping", &[]);
                let read_only = timeout(PING_EVERY, read_only).await.map_err(Error::postgres_unavailable)??;
                if read_only.try_get::<_, &str>(0)? == "on" {
                    return Err(Error::postgres_unavailable("the server is read-only"));
                }
            }
        };
        tokio::select! {
            ended = receive => ended,
            failed = ping => failed,
        }
    }
}

//! Gathers concurrent requests into batches, one at a time for each key.
//!
//! A batch is whatever arrived while the last one ran, up to a limit. There is no timer, so a lone request never waits.

use std::{
    collections::VecDeque,
    hash::Hash,
    mem,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::{Error, Result, code};

const MAX_QUEUED_ITEMS: usize = 20_000;
/// New work is refused while the oldest in its queue has waited this long.
const MAX_BACKLOG: Duration = Duration::from_secs(1);

type Work<K, I, O> = dyn Fn(K, Vec<I>) -> BoxFuture<'static, Result<Vec<O>>> + Send + Sync;

pub struct Batcher<K, I, O>(Arc<Shared<K, I, O>>);

struct Shared<K, I, O> {
    work: Box<Work<K, I, O>>,
    max_items: usize,
    /// Halved by a timeout, so that slow batches can't feed an overload, and restored by successes.
    limit_items: AtomicUsize,
    /// A key has a queue exactly while a task is working through it.
    queues: Mutex<HashMap<K, Queue<I, O>>>,
}

struct Queue<I, O> {
    jobs: VecDeque<Job<I, O>>,
    items: usize,
}

struct Job<I, O> {
    items: Vec<I>,
    queued_at: Instant,
    reply: oneshot::Sender<Result<Vec<O>>>,
}

impl<K, I, O> Clone for Batcher<K, I, O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, I: Send + 'static, O: Send + 'static> Batcher<K, I, O> {
    /// `work` gets at most `max_items` items, and answers each, in order.
    pub fn new<F>(max_items: usize, work: impl Fn(K, Vec<I>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<O>>> + Send + 'static,
    {
        let work = Box::new(move |key, items| work(key, items).boxed());
        Self(Arc::new(Shared { work, max_items, limit_items: max_items.into(), queues: Mutex::default() }))
    }

    /// Has the items worked on in order. After an error, some of them may have been.
    pub async fn submit(&self, key: &K, items: Vec<I>) -> Result<Vec<O>> {
        let (reply, answer) = oneshot::channel();
        self.enqueue(key, Job { items, queued_at: Instant::now(), reply })?;
        answer.await.map_err(|_| Error::timeout())?
    }

    pub async fn submit_one(&self, key: &K, item: I) -> Result<O> {
        self.submit(key, vec![item]).await?.pop().ok_or_else(|| Error::internal("a batch lost an item"))
    }

    fn enqueue(&self, key: &K, job: Job<I, O>) -> Result<()> {
        let mut queues = self.0.queues.lock();
        let Some(queue) = queues.get_mut(key) else {
            queues.insert(key.clone(), Queue { items: job.items.len(), jobs: VecDeque::from([job]) });
            drop(queues);
            tokio::spawn(self.0.clone().drain(key.clone()));
            return Ok(());
        };
        let behind = queue.jobs.front().is_some_and(|oldest| job.queued_at - oldest.queued_at > MAX_BACKLOG);
        if behind || queue.items >= MAX_QUEUED_ITEMS {
            return Err(Error::overloaded());
        }
        queue.items += job.items.len();
        queue.jobs.push_back(job);
        Ok(())
    }
}

impl<K: Clone + Eq + Hash, I, O> Shared<K, I, O> {
    async fn drain(self: Arc<Self>, key: K) {
        while let Some(mut jobs) = self.next_jobs(&key) {
            let sizes: Vec<_> = jobs.iter().map(|job| job.items.len()).collect();
            let mut items = Vec::with_capacity(sizes.iter().sum());
            jobs.iter_mut().for_each(|job| items.append(&mut job.items));

            let mut answers = self.run(&key, items).await.map(Vec::into_iter);
            for (job, size) in jobs.into_iter().zip(sizes) {
                let answer = answers.as_mut().map(|answers| answers.take(size).collect());
                let _ = job.reply.send(answer.map_err(|error| error.clone()));
            }
            // Requests that are ready to be read join the next batch, not the one after it.
            tokio::task::yield_now().await;
        }
    }

    fn next_jobs(&self, key: &K) -> Option<Vec<Job<I, O>>> {
        let limit = self.limit_items.load(Relaxed);
        let mut queues = self.queues.lock();
        let queue = queues.get_mut(key)?;
        let (mut jobs, mut items) = (Vec::new(), 0);
        while let Some(job) = queue.jobs.pop_front_if(|job| items == 0 || items + job.items.len() <= limit) {
            queue.items -= job.items.len();
            if !job.reply.is_closed() {
                items += job.items.len();
                jobs.push(job);
            }
        }
        if jobs.is_empty() {
            queues.remove(key);
            return None;
        }
        Some(jobs)
    }

    /// Only a single job can be over the limit. It is worked on in parts.
    async fn run(&self, key: &K, mut items: Vec<I>) -> Result<Vec<O>> {
        let mut answers = Vec::new();
        while !items.is_empty() {
            let limit = self.limit_items.load(Relaxed);
            let rest = items.split_off(limit.min(items.len()));
            let size = items.len();
            let work = AssertUnwindSafe((self.work)(key.clone(), mem::replace(&mut items, rest))).catch_unwind();
            match work.await.unwrap_or_else(|_| Err(Error::internal("a batch panicked"))) {
                Ok(part) if answers.is_empty() => answers = part,
                Ok(part) => answers.extend(part),
                Err(error) => {
                    if error.is(code::TIMEOUT) {
                        self.limit_items.store((size / 2).max(self.max_items / 32).max(1), Relaxed);
                    }
                    return Err(error);
                }
            }
            self.limit_items.store((limit + limit / 4 + 1).min(self.max_items), Relaxed);
        }
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_queue_refuses_new_work_for_its_key_alone_and_then_recovers() {
        let batcher = Batcher::new(1000, |_: &str, items: Vec<usize>| async { Ok(items) });
        let mut filling = std::pin::pin!(batcher.submit(&"full", vec![0; MAX_QUEUED_ITEMS]));
        assert!(futures_util::poll!(&mut filling).is_pending());
        assert_eq!(batcher.submit_one(&"full", 1).await.unwrap_err().code(), "overloaded");
        assert_eq!(batcher.submit_one(&"other", 2).await.unwrap(), 2);
        assert_eq!(filling.await.unwrap().len(), MAX_QUEUED_ITEMS);
        assert_eq!(batcher.submit_one(&"full", 3).await.unwrap(), 3);
    }
}

//! Gathers concurrent requests into batches, one at a time for each key.
//!
//! A batch is whatever arrived while the last one ran, up to a limit. There is no timer, so a lone request never waits.

use std::{
    collections::VecDeque,
    hash::Hash,
    mem,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::{Error, Result, code};

const MAX_QUEUED_ITEMS: usize = 20_000;
/// New work is refused while the oldest in its queue has waited this long.
const MAX_BACKLOG: Duration = Duration::from_secs(1);
const REPLIES_AT_ONCE: usize = 16;
/// A batch's replies go out in about so many parts at most, because each part waits behind every task that is ready.
const MAX_REPLY_PARTS: usize = 8;
const KEEP_LIMIT: Duration = Duration::from_secs(600);

type Work<K, I, O> = dyn Fn(K, Vec<I>) -> BoxFuture<'static, Result<Vec<O>>> + Send + Sync;

pub struct Batcher<K, I, O>(Arc<Shared<K, I, O>>);

struct Shared<K, I, O> {
    work: Box<Work<K, I, O>>,
    max_items: usize,
    /// The keys whose batches are smaller than `max_items`, with when they last timed out. A timeout halves a key's
    /// limit, so that slow batches can't feed an overload, and only that key's successes restore it.
    limits: Mutex<HashMap<K, (usize, Instant)>>,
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
        Self(Arc::new(Shared { work, max_items, limits: Mutex::default(), queues: Mutex::default() }))
    }

    /// Has the items worked on in order. After an error, some of them may have been.
    pub async fn submit(&self, key: &K, items: Vec<I>) -> Result<Vec<O>> {
        let answer = {
            let mut queues = self.0.queues.lock();
            if queues.get(key).is_some_and(Queue::is_full) {
                return Err(Error::overloaded());
            }
            self.enqueue(&mut queues, key, items)
        };
        answer.await
    }

    pub async fn submit_one(&self, key: &K, item: I) -> Result<O> {
        self.submit(key, vec![item]).await?.pop().ok_or_else(|| Error::internal("a batch lost an item"))
    }

    /// The same for several keys. If one's queue is full none is worked on, since the caller must send them all again.
    pub async fn submit_all(&self, jobs: Vec<(K, Vec<I>)>) -> Result<Vec<Vec<O>>> {
        let answers: Vec<_> = {
            let mut queues = self.0.queues.lock();
            if jobs.iter().any(|(key, _)| queues.get(key).is_some_and(Queue::is_full)) {
                return Err(Error::overloaded());
            }
            jobs.into_iter().map(|(key, items)| self.enqueue(&mut queues, &key, items)).collect()
        };
        try_join_all(answers).await
    }

    /// The keys for which new work would be refused now.
    pub fn full(&self) -> Vec<K> {
        self.0.queues.lock().iter().filter(|(_, queue)| queue.is_full()).map(|(key, _)| key.clone()).collect()
    }

    fn enqueue(
        &self,
        queues: &mut HashMap<K, Queue<I, O>>,
        key: &K,
        items: Vec<I>,
    ) -> impl Future<Output = Result<Vec<O>>> + use<K, I, O> {
        let (reply, answer) = oneshot::channel();
        let job = Job { items, queued_at: Instant::now(), reply };
        match queues.get_mut(key) {
            Some(queue) => {
                queue.items += job.items.len();
                queue.jobs.push_back(job);
            }
            None => {
                queues.insert(key.clone(), Queue { items: job.items.len(), jobs: VecDeque::from([job]) });
                tokio::spawn(self.0.clone().drain(key.clone()));
            }
        }
        answer.map(|answer| answer.map_err(|_| Error::timeout())?)
    }
}

impl<I, O> Queue<I, O> {
    fn is_full(&self) -> bool {
        self.items >= MAX_QUEUED_ITEMS
            || self.jobs.front().is_some_and(|oldest| oldest.queued_at.elapsed() > MAX_BACKLOG)
    }
}

impl<K: Clone + Eq + Hash, I, O: Send + 'static> Shared<K, I, O> {
    async fn drain(self: Arc<Self>, key: K) {
        while let Some(mut jobs) = self.next_jobs(&key) {
            let sizes: Vec<_> = jobs.iter().map(|job| job.items.len()).collect();
            let mut items = Vec::with_capacity(sizes.iter().sum());
            jobs.iter_mut().for_each(|job| items.append(&mut job.items));

            let mut answers = self.run(&key, items).await.map(Vec::into_iter);
            let reply = |(job, size): (Job<I, O>, usize)| {
                let answer = answers.as_mut().map(|answers| answers.take(size).collect());
                (job.reply, answer.map_err(|error| error.clone()))
            };
            let replies: Vec<_> = jobs.into_iter().zip(sizes).map(reply).collect();
            if replies.len() > REPLIES_AT_ONCE {
                tokio::spawn(deliver(replies));
            } else {
                deliver(replies).await;
            }
        }
    }

    fn next_jobs(&self, key: &K) -> Option<Vec<Job<I, O>>> {
        let limit = self.limit(key);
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
            let limit = self.limit(key);
            let rest = items.split_off(limit.min(items.len()));
            let size = items.len();
            let work = AssertUnwindSafe((self.work)(key.clone(), mem::replace(&mut items, rest))).catch_unwind();
            match work.await.unwrap_or_else(|_| Err(Error::internal("a batch panicked"))) {
                Ok(part) if answers.is_empty() => answers = part,
                Ok(part) => answers.extend(part),
                Err(error) => {
                    if error.is(code::TIMEOUT) {
                        self.lower_limit(key, size);
                    }
                    return Err(error);
                }
            }
            if limit < self.max_items {
                self.raise_limit(key, limit);
            }
        }
        Ok(answers)
    }

    fn limit(&self, key: &K) -> usize {
        self.limits.lock().get(key).map_or(self.max_items, |&(limit, _)| limit)
    }

    fn lower_limit(&self, key: &K, timed_out_items: usize) {
        let mut limits = self.limits.lock();
        // Keys come from callers, so those that never succeed must be forgotten. Doing so before the map grows is cheap.
        if limits.len() == limits.capacity() {
            limits.retain(|_, (_, lowered_at)| lowered_at.elapsed() < KEEP_LIMIT);
        }
        limits.insert(key.clone(), ((timed_out_items / 2).max(1), Instant::now()));
    }

    fn raise_limit(&self, key: &K, limit: usize) {
        let (mut limits, raised) = (self.limits.lock(), limit + limit / 4 + 1);
        match limits.get_mut(key) {
            Some((limit, _)) if raised < self.max_items => *limit = raised,
            _ => _ = limits.remove(key),
        }
    }
}

/// Wakes callers a few at a time. All at once, they would stand between the next batch and the stores, and leave those idle.
/// Each part is followed by a yield, in which requests that are ready to be read join the queue.
async fn deliver<T>(replies: Vec<(oneshot::Sender<T>, T)>) {
    let (at_once, mut replies) = (REPLIES_AT_ONCE.max(replies.len() / MAX_REPLY_PARTS), replies.into_iter());
    while replies.len() > 0 {
        replies.by_ref().take(at_once).for_each(|(reply, answer)| _ = reply.send(answer));
        tokio::task::yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_key_that_times_out_gets_batches_down_to_one_item_whatever_other_keys_do() {
        let batcher = Batcher::new(1000, |key: &str, items: Vec<usize>| async move {
            if key == "slow" && items.len() > 1 { Err(Error::timeout()) } else { Ok(vec![items.len(); items.len()]) }
        });
        for _ in 0..9 {
            assert_eq!(batcher.submit(&"slow", vec![0; 1000]).await.unwrap_err().code(), "timeout");
            assert_eq!(batcher.submit(&"quick", vec![0; 1000]).await.unwrap(), [1000; 1000]);
        }
        assert_eq!(batcher.submit(&"slow", vec![0; 2]).await.unwrap(), [1, 1]);
    }

    #[tokio::test]
    async fn a_full_queue_refuses_new_work_for_its_key_alone_and_then_recovers() {
        let batcher = Batcher::new(1000, |_: &str, items: Vec<usize>| async { Ok(items) });
        let mut filling = std::pin::pin!(batcher.submit(&"full", vec![0; MAX_QUEUED_ITEMS]));
        assert!(futures_util::poll!(&mut filling).is_pending());
        assert_eq!(batcher.submit_one(&"full", 1).await.unwrap_err().code(), "overloaded");
        assert!(batcher.submit_all(vec![("other", vec![1]), ("full", vec![1])]).await.is_err());
        assert_eq!((batcher.full(), batcher.0.queues.lock().len()), (vec!["full"], 1));
        assert_eq!(batcher.submit_one(&"other", 2).await.unwrap(), 2);
        assert_eq!(filling.await.unwrap().len(), MAX_QUEUED_ITEMS);
        assert_eq!(batcher.submit_one(&"full", 3).await.unwrap(), 3);
    }
}

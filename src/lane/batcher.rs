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

/// Adds to a batch the items that have been queued since it began, as far as they fit, and returns them.
pub type Latecomers<I> = Box<dyn FnOnce() -> Vec<I> + Send>;
type Reply<O> = oneshot::Sender<Result<Vec<O>>>;
type Work<K, I, O> = dyn Fn(K, Vec<I>, Latecomers<I>) -> BoxFuture<'static, Result<Vec<O>>> + Send + Sync;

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
    /// The jobs of the batch in progress, each with its number of items.
    working: Vec<(Reply<O>, usize)>,
}

struct Job<I, O> {
    items: Vec<I>,
    queued_at: Instant,
    reply: Reply<O>,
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
        Self::with_latecomers(max_items, move |key, items, _| work(key, items))
    }

    /// The same for work that may have to wait before it can begin. If it takes latecomers, it answers them last.
    pub fn with_latecomers<F>(
        max_items: usize,
        work: impl Fn(K, Vec<I>, Latecomers<I>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<O>>> + Send + 'static,
    {
        let work = Box::new(move |key, items, latecomers| work(key, items, latecomers).boxed());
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
                queues.insert(
                    key.clone(),
                    Queue { items: job.items.len(), jobs: VecDeque::from([job]), working: Vec::new() },
                );
                tokio::spawn(self.0.clone().drain(key.clone()));
            }
        }
        answer.map(|answer| answer.map_err(|_| Error::timeout())?)
    }
}

impl<I, O> Queue<I, O> {
    /// Moves jobs into the batch in progress while there is room. Its first job may be of any size.
    fn gather(&mut self, room: usize) -> Vec<I> {
        let mut items = Vec::with_capacity(room.min(self.items));
        while let Some(mut job) =
            self.jobs.pop_front_if(|job| self.working.is_empty() || items.len() + job.items.len() <= room)
        {
            self.items -= job.items.len();
            if !job.reply.is_closed() {
                self.working.push((job.reply, job.items.len()));
                items.append(&mut job.items);
            }
        }
        items
    }

    fn is_full(&self) -> bool {
        self.items >= MAX_QUEUED_ITEMS
            || self.jobs.front().is_some_and(|oldest| oldest.queued_at.elapsed() > MAX_BACKLOG)
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, I: Send + 'static, O: Send + 'static> Shared<K, I, O> {
    async fn drain(self: Arc<Self>, key: K) {
        while let Some(items) = self.next_batch(&key) {
            let mut answers = self.run(&key, items).await.map(Vec::into_iter);
            let jobs = self.queues.lock().get_mut(&key).map(|queue| mem::take(&mut queue.working));
            let reply = |(reply, size): (Reply<O>, usize)| {
                (reply, answers.as_mut().map(|answers| answers.take(size).collect()).map_err(|error| error.clone()))
            };
            let replies: Vec<_> = jobs.into_iter().flatten().map(reply).collect();
            if replies.len() > REPLIES_AT_ONCE {
                tokio::spawn(deliver(replies));
            } else {
                deliver(replies).await;
            }
        }
    }

    fn next_batch(&self, key: &K) -> Option<Vec<I>> {
        let limit = self.limit(key);
        let mut queues = self.queues.lock();
        let queue = queues.get_mut(key)?;
        let items = queue.gather(limit);
        if queue.working.is_empty() {
            queues.remove(key);
            return None;
        }
        Some(items)
    }

    /// Only a single job can be over the limit. It is worked on in parts.
    async fn run(self: &Arc<Self>, key: &K, mut items: Vec<I>) -> Result<Vec<O>> {
        let mut answers = Vec::new();
        while !items.is_empty() {
            let limit = self.limit(key);
            let rest = items.split_off(limit.min(items.len()));
            let size = items.len();
            let (shared, own_key, room) = (self.clone(), key.clone(), if rest.is_empty() { limit - size } else { 0 });
            let latecomers =
                move || shared.queues.lock().get_mut(&own_key).map_or(Vec::new(), |queue| queue.gather(room));
            let work = (self.work)(key.clone(), mem::replace(&mut items, rest), Box::new(latecomers));
            let work = AssertUnwindSafe(work).catch_unwind();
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
    use tokio::sync::Notify;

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
    async fn latecomers_join_a_batch_as_far_as_they_fit_and_each_gets_its_own_answers() {
        let (began, go_on) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let signals = (began.clone(), go_on.clone());
        let batcher = Batcher::with_latecomers(4, move |(), mut items: Vec<u8>, latecomers: Latecomers<u8>| {
            let (began, go_on) = signals.clone();
            async move {
                if items == [1] {
                    began.notify_one();
                    go_on.notified().await;
                }
                items.extend(latecomers());
                Ok(items.iter().map(|&item| (item, items.len())).collect())
            }
        });
        let late = async {
            began.notified().await;
            tokio::join!(biased; batcher.submit(&(), vec![2, 3]), batcher.submit(&(), vec![4, 5]), async { go_on.notify_one() })
        };
        let (first, (second, third, ())) = tokio::join!(batcher.submit(&(), vec![1]), late);
        assert_eq!(
            [first, second, third].map(Result::unwrap),
            [vec![(1, 3)], vec![(2, 3), (3, 3)], vec![(4, 2), (5, 2)]]
        );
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

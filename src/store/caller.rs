//! Whom work is done for. The [budget](super::budget) shares connections out by this.

use std::{cell::Cell, hash::BuildHasher, sync::LazyLock};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    /// A background task, or a batch that serves many callers.
    Work(&'static str),
    /// An API key, by the start of its digest.
    Key(u64),
    /// An address, a token or a room's visitors, by a hash.
    Keyless(u64),
    /// One of those who take turns within the share of some [`Self::Work`], by a hash.
    Among(&'static str, u64),
}

static HASHER: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);

tokio::task_local! {
    static CURRENT: Cell<Caller>;
}

impl Caller {
    pub fn key(digest: &[u8; 32]) -> Self {
        Self::Key(u64::from_le_bytes(std::array::from_fn(|place| digest[place])))
    }

    pub fn keyless(identity: impl std::hash::Hash) -> Self {
        Self::Keyless(HASHER.hash_one(identity))
    }

    /// This caller, drawing on the share of some work and not on its own.
    pub fn among(self, work: &'static str) -> Self {
        Self::Among(work, HASHER.hash_one(self))
    }

    /// The caller of the request or the task that is running.
    pub fn current() -> Self {
        CURRENT.try_with(Cell::get).unwrap_or(Self::Work("other work"))
    }

    /// Runs work as this caller.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(Cell::new(self), work)
    }

    /// Makes this the caller for the rest of the request, which has just shown its key or token.
    pub fn adopt(self) {
        let _ = CURRENT.try_with(|current| current.set(self));
    }

    /// Who holds a share. Anybody can be many keyless callers, so they hold one between them.
    pub fn party(self) -> Self {
        match self {
            Self::Keyless(_) => Self::Keyless(0),
            Self::Among(work, _) => Self::Work(work),
            own => own,
        }
    }

    pub fn is_keyless(self) -> bool {
        matches!(self, Self::Keyless(_))
    }
}

//! Lanes: slices of state that each have one Postgres row and one Redis hash tag, and are changed one turn at a time.
//!
//! A [`Turn`] proves that Redis is current before anything in it is trusted. A [`Batcher`] lets concurrent requests
//! share one. `docs/architecture.md` has the protocol.

mod batcher;
mod head;
mod turn;

pub use batcher::{Batcher, Latecomers};
pub use head::Head;
pub use turn::{Locked, Turn};

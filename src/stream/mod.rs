//! Stream intake, for producers that don't need the answer.
//!
//! Each stream is `{prefix}:stream:{name}`, and each entry has one field, `payload`, with the JSON that the HTTP route
//! takes. Every process is a consumer in group `weir`. It reads a batch, has the feature commit it, and only then
//! acknowledges and deletes it. An entry may so be applied twice, which its id makes harmless. One that is refused
//! for a fault of its own goes to `weir.dead_letters`. After a fault of weir's or of a store's, it waits.

mod backoff;
mod breaker;
mod consumer;
mod group;
mod intake;

pub use consumer::Consumer;
pub use intake::Intake;

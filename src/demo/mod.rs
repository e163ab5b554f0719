//! The real broker with no network and a virtual clock, for lessons and for tests.

mod heard;
mod stage;

pub use heard::{Heard, Letter, Reply};
pub use stage::{Actor, ActorId, Stage};

//! The real broker with no network and a virtual clock, for lessons and for tests.

mod heard;
mod play;
mod scenes;
mod stage;

pub use heard::{Heard, Letter, Reply};
pub use scenes::{SCENES, Scene};
pub use stage::{Actor, ActorId, Stage};

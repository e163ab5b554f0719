//! The real broker with no network and a virtual clock, for lessons and for tests.
//!
//! `stage.rs` runs it. A scene is a text file: `words.rs` and `scene.rs` read it, and `play.rs`
//! carries it out.

mod built_in;
mod heard;
mod play;
mod scene;
mod stage;
mod transcript;
mod words;

pub use built_in::{BuiltIn, SCENES};
pub use heard::{Heard, Letter, Reply};
pub use play::{Line, play};
pub use scene::{LARGEST_SCENE, Mistake, Scene};
pub use stage::{Actor, ActorId, Stage};
pub use transcript::{Paragraph, Transcript};

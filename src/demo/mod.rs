//! The real broker with no network and a virtual clock, for lessons and for tests.
//!
//! `harness.rs` runs it. A scene is a text file: `words.rs` and `scene.rs` read it, and `play.rs`
//! carries it out.

mod built_in;
mod harness;
mod play;
mod received;
mod scene;
mod transcript;
mod words;

pub use built_in::{BuiltIn, SCENES};
pub use harness::{ClientId, Harness, SimulatedClient};
pub use play::{Line, play};
pub use received::{Received, ReceivedMessage, Reply};
pub use scene::{LARGEST_SCENE, Mistake, Scene};
pub use transcript::{Paragraph, Transcript};

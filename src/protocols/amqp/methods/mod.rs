//! What each method on an open channel does, in a file for each class of methods.

mod consume;
mod exchange;
mod frames;
mod handler;
mod publish;
mod queue;
mod settle;
mod transaction;

pub use consume::write_content;
pub use frames::Failure;
pub use handler::{ChannelHandler, Progress};

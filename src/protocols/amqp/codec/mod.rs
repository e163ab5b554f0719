//! The AMQP 0-9-1 wire format: frames and methods. Tables and properties are in `message`.
//!
//! Decoding borrows from the input and never allocates, so no declared size can claim memory.

mod exception;
pub mod frame;
pub mod method;
mod write;

pub use exception::{Exception, ReplyCode};
pub use frame::{ContentHeader, Frame};
pub use method::{Method, MethodId};
pub use write::Content;

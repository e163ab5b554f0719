//! The AMQP 0-9-1 wire format: frames, methods, field tables and message properties.
//!
//! Decoding borrows from the input and never allocates, so no declared size can claim memory.

mod buffer;
mod exception;
mod field;
pub mod frame;
pub mod method;
mod outbox;
mod properties;
mod table;

pub use buffer::Sink;
pub use exception::{Exception, ReplyCode};
pub use field::{Field, LongString, Malformed, Reader, Writer};
pub use frame::{ContentHeader, Frame};
pub use method::{Method, MethodId};
pub use outbox::{Content, Outbox};
pub use properties::Properties;
pub use table::{Array, ArrayBuf, Table, TableBuf, Value};

//! A message, its properties and its header tables, in the one form that all protocols share.
//!
//! Decoding borrows from the input and never allocates, so no declared size can claim memory.

mod field;
mod properties;
mod stored;
mod table;

pub use field::{Field, LongString, Malformed, Reader, Writer};
pub use properties::Properties;
pub use stored::{Draft, Envelope, LARGEST_PROPERTIES, Message};
pub use table::{Array, ArrayBuf, Table, TableBuf, Value};

//! A message's properties and header tables, and the fields that they are made of.
//!
//! Decoding borrows from the input and never allocates, so no declared size can claim memory.

mod field;
mod properties;
mod table;

pub use field::{Field, LongString, Malformed, Reader, Writer};
pub use properties::Properties;
pub use table::{Array, ArrayBuf, Table, TableBuf, Value};

//! AMQP 1.0 on the wire: typed values, the records that are made of them, and frames.
//!
//! Decoding borrows from the input and never allocates, so no declared size can claim memory.

mod encode;
mod field;
pub mod frame;
mod records;
mod value;

pub use encode::{Compound, write_binary_prefix, write_descriptor, write_symbols};
pub use field::{Binary, Field, Symbol};
pub use records::*;
pub use value::{Described, Descriptor, Items, MAX_NESTING, Malformed, Reader, Value};

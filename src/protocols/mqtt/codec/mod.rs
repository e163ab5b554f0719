//! The MQTT wire format, in all three versions and both directions.
//!
//! Decoding borrows from the input and never allocates, so no declared size can claim memory.
//! Whatever the specification calls malformed is refused here, so a [`Packet`] is always valid.

mod decode;
mod encode;
mod field;
mod kind;
mod packet;
mod properties;
mod reason;

pub use decode::Frame;
pub use field::{Reader, put_varint};
pub use packet::*;
pub use properties::{Properties, PropertiesBuf, Property, Value};
pub use reason::{Error, Reason};

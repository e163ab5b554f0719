//! Frames: `size u32 | data offset u8 | type u8 | channel u16 | performative | payload`.
//!
//! Only a `transfer` has a payload, which is a message or a part of one. A frame with no
//! performative only shows that the connection is alive.

use super::field::Field;
use super::records::Performative;
use super::value::{Malformed, Reader, Value};

/// What a client sends first: one header to log in, and the other once it has.
pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
pub const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";

/// Every peer must accept frames of this size.
pub const MIN_MAX_SIZE: u32 = 512;
pub const HEAD_SIZE: usize = 8;
pub const EMPTY: [u8; HEAD_SIZE] = [0, 0, 0, 8, 2, AMQP, 0, 0];

/// The types of frame.
pub const AMQP: u8 = 0;
pub const SASL: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    /// The performative and the payload.
    pub body: &'a [u8],
    /// How many bytes of the input the frame took.
    pub size: usize,
}

impl<'a> Frame<'a> {
    /// The frame at the front of `input`, or `None` if it has not all arrived.
    #[inline]
    pub fn split(input: &'a [u8], max_size: u32) -> Result<Option<Self>, Malformed> {
        let Some(&[size @ .., offset, kind, high, low]) = input.first_chunk::<HEAD_SIZE>() else {
            return Ok(None);
        };
        let (size, offset) = (u32::from_be_bytes(size) as usize, usize::from(offset) * 4);
        if size > max_size as usize {
            return Err(Malformed::Rule("the frame is larger than max-frame-size"));
        }
        if offset < HEAD_SIZE || offset > size {
            return Err(Malformed::Rule("the frame's data offset lies outside the frame"));
        }
        let channel = u16::from_be_bytes([high, low]);
        Ok(input.get(offset..size).map(|body| Self { kind, channel, body, size }))
    }

    /// The performative and the payload after it.
    #[inline]
    pub fn decode(self) -> Result<(Performative<'a>, &'a [u8]), Malformed> {
        let mut reader = Reader::new(self.body);
        let (descriptor, Value::List(fields)) = (reader.descriptor()?, reader.value()?) else {
            return Err(Malformed::Rule("a performative must be a list"));
        };
        Ok((Performative::from_fields(descriptor, fields)?, reader.rest()))
    }
}

/// Appends a frame without a payload.
pub fn write<'a>(out: &mut Vec<u8>, channel: u16, performative: impl Field<'a>) {
    write_start(out, AMQP, channel, performative, 0);
}

pub fn write_sasl<'a>(out: &mut Vec<u8>, performative: impl Field<'a>) {
    write_start(out, SASL, 0, performative, 0);
}

/// Appends a frame up to its payload. The caller appends those `payload_size` bytes.
#[inline]
pub fn write_start<'a>(
    out: &mut Vec<u8>,
    kind: u8,
    channel: u16,
    performative: impl Field<'a>,
    payload_size: usize,
) {
    let (start, [high, low]) = (out.len(), channel.to_be_bytes());
    out.extend_from_slice(&[0, 0, 0, 0, 2, kind, high, low]);
    performative.write(out);
    let size = (out.len() - start + payload_size) as u32;
    out[start..][..4].copy_from_slice(&size.to_be_bytes());
}

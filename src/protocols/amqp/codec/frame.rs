//! Frames: a type, a channel, a size, that many bytes, and an end marker.

use crate::message::{Malformed, Reader};

/// What a client sends before its first frame.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const END: u8 = 0xCE;

/// The bytes of a frame around its payload.
pub const OVERHEAD: usize = 8;

/// The least `frame_max` that the specification allows.
pub const MIN_FRAME_MAX: u32 = 4096;

/// The only class whose methods carry content.
pub const BASIC_CLASS: u16 = 60;

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the front of `input`, or `None` if it has not all arrived.
    ///
    /// Like RabbitMQ, it measures only the payload against `frame_max`.
    #[inline(always)]
    pub fn parse(input: &'a [u8], frame_max: u32) -> Result<Option<Self>, Malformed> {
        let Some((&[kind, high, low, ref size @ ..], rest)) = input.split_first_chunk::<7>() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes(*size);
        if size > frame_max {
            return Err(Malformed::FrameTooLarge { size, limit: frame_max });
        }
        let channel = u16::from_be_bytes([high, low]);
        match rest.get(size as usize) {
            None => Ok(None),
            Some(&END) => Ok(Some(Self { kind, channel, payload: &rest[..size as usize] })),
            Some(_) => Err(Malformed::BadFrameEnd),
        }
    }

    /// How many bytes of input the frame took.
    pub fn size(&self) -> usize {
        self.payload.len() + OVERHEAD
    }
}

/// The payload of the frame between a method and its body.
#[derive(Clone, Copy, Debug)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    /// Still encoded; see [`Properties`](super::Properties).
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(payload);
        let (class, _weight, body_size) = (reader.read()?, reader.read::<u16>()?, reader.read()?);
        Ok(Self { class, body_size, properties: reader.rest() })
    }
}

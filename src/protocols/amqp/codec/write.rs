//! Writing frames to an [`Outbox`].

use std::sync::Arc;

use super::frame::{self, BASIC_CLASS};
use super::method::Encode;
use crate::message::Writer;
use crate::outbox::Outbox;

/// What follows `basic.publish`, `basic.deliver`, `basic.get-ok` or `basic.return`.
#[derive(Clone, Copy)]
pub struct Content<'a> {
    /// Already encoded.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// An allocation that contains `body`, if the body is to go out by reference.
    pub shared: Option<&'a Arc<Vec<u8>>>,
}

impl Outbox {
    pub fn heartbeat(&mut self) {
        self.raw(&frame_header(frame::HEARTBEAT, 0, 0));
        self.raw(&[frame::END]);
    }

    #[inline(always)]
    pub fn method(&mut self, channel: u16, method: impl Encode) {
        write_method(self.buffer(), channel, method);
    }

    /// A content header, and the body in as many frames as `frame_max` requires.
    #[inline(always)]
    pub fn content(&mut self, channel: u16, content: Content, frame_max: u32) {
        let Content { properties, mut body, shared } = content;
        let mut start = [0; 19];
        start[..7].copy_from_slice(&frame_header(frame::HEADER, channel, 12 + properties.len()));
        start[7..9].copy_from_slice(&BASIC_CLASS.to_be_bytes());
        start[11..].copy_from_slice(&(body.len() as u64).to_be_bytes());
        self.raw(&start);
        self.raw(properties);
        while !body.is_empty() {
            let piece;
            (piece, body) = body.split_at(body.len().min(frame_max as usize - frame::OVERHEAD));
            let mut between = [frame::END; 8]; // It ends the frame before.
            between[1..].copy_from_slice(&frame_header(frame::BODY, channel, piece.len()));
            self.raw(&between);
            self.body(piece, shared);
        }
        self.raw(&[frame::END]);
    }
}

#[inline(always)]
fn write_method(buffer: &mut Vec<u8>, channel: u16, method: impl Encode) {
    let start = buffer.len();
    buffer.extend_from_slice(&[0; 7]);
    method.encode(&mut Writer::new(buffer));
    let header = frame_header(frame::METHOD, channel, buffer.len() - start - 7);
    buffer[start..start + 7].copy_from_slice(&header);
    buffer.push(frame::END);
}

/// What comes before a frame's payload.
#[inline]
fn frame_header(kind: u8, channel: u16, size: usize) -> [u8; 7] {
    let ([high, low], size) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    [kind, high, low, size[0], size[1], size[2], size[3]]
}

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
        let mut writer = Writer::new(self.buffer());
        writer.write(frame::METHOD).write(channel).sized(|writer| method.encode(writer));
        writer.write(frame::END);
    }

    /// A content header, and the body in as many frames as `frame_max` requires.
    #[inline(always)]
    pub fn content(&mut self, channel: u16, content: Content, frame_max: u32) {
        let Content { properties, body, shared } = content;
        self.raw(&frame_header(frame::HEADER, channel, 12 + properties.len()));
        let mut writer = Writer::new(self.buffer());
        writer.write(u32::from(BASIC_CLASS) << 16).write(body.len() as u64).bytes(properties);
        writer.write(frame::END);

        for piece in body.chunks(frame_max as usize - frame::OVERHEAD) {
            self.raw(&frame_header(frame::BODY, channel, piece.len()));
            self.body(piece, shared);
            self.raw(&[frame::END]);
        }
    }
}

/// What comes before a frame's payload.
#[inline]
fn frame_header(kind: u8, channel: u16, size: usize) -> [u8; 7] {
    let ([high, low], size) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    [kind, high, low, size[0], size[1], size[2], size[3]]
}

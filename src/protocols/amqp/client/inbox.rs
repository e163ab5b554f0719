//! Bytes from the broker, cut into methods and whole messages where they lie.
//!
//! Nothing is taken until all of it has arrived, so there is no half-built message to keep.

use std::io::{self, Read};
use std::ops::Range;

use super::event::Error;
use crate::message::Malformed;
use crate::protocols::amqp::codec::frame::{self, OVERHEAD};
use crate::protocols::amqp::codec::method::{
    BasicDeliver, BasicGetOk, BasicPublish, BasicReturn, Encode,
};
use crate::protocols::amqp::codec::{ContentHeader, Frame, MethodId};

/// The highest limit on a message that RabbitMQ can be given.
const MAX_BODY_SIZE: u64 = 512 << 20;
/// A content header cannot be split over frames. So brokers send it whole even if it exceeds
/// `frame_max`, as when dead-lettering has added to it or its publisher had larger frames.
const MAX_HEADER_SIZE: u32 = 16 << 20;
/// The bytes of a frame before its payload.
const HEAD: usize = OVERHEAD - 1;
const WITH_CONTENT: [MethodId; 4] =
    [BasicDeliver::ID, BasicGetOk::ID, BasicReturn::ID, BasicPublish::ID];

#[derive(Default)]
pub struct Inbox {
    bytes: crate::inbox::Inbox,
    /// Whether bytes have come since the client last looked.
    pub(super) grew: bool,
    /// A message with a larger body is not taken, nor is anything after it.
    pub body_limit: Option<usize>,
    /// The size of the body that is over the limit, if the next message has such a one.
    oversize: Option<usize>,
    skips_next_body: bool,
    /// The bytes of a skipped body that have yet to arrive.
    left_to_skip: usize,
}

/// A heartbeat has no method, and only a message has properties.
#[derive(Default)]
pub(super) struct Taken<'a> {
    pub channel: u16,
    pub method: &'a [u8],
    pub properties: &'a [u8],
    pub body: &'a [u8],
}

/// Where the parts of the next event lie, counted from its first byte.
enum Layout {
    Incomplete,
    Heartbeat,
    Whole(Parts),
    /// The body is over the limit. The parts end where it begins.
    Oversize(Parts),
    /// The first message goes on with `frame`, after other channels' frames that begin at `gap`.
    Interrupted {
        gap: usize,
        frame: Range<usize>,
    },
}

#[derive(Default)]
struct Parts {
    channel: u16,
    method: Range<usize>,
    /// Empty unless there is content.
    properties: Range<usize>,
    body_frames: Range<usize>,
    body_size: usize,
}

impl Inbox {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.grew |= !bytes.is_empty();
    }

    /// Reads once. Returns how many bytes came, and whether they took all the room there was.
    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<(usize, bool)> {
        self.bytes.read_from(source).inspect(|&(count, _)| self.grew |= count > 0)
    }

    /// The size of the next message's body, once, if the last look found it over `body_limit`.
    pub fn take_oversize(&mut self) -> Option<usize> {
        self.oversize.take()
    }

    /// Has the message that is over the limit come with an empty body. Its frames are discarded as
    /// they arrive, which works only on a connection with one channel.
    pub fn skip_body(&mut self) {
        self.skips_next_body = true;
    }

    /// Makes room for a body of `size` bytes and the heads of its frames.
    pub fn reserve(&mut self, size: usize) {
        self.bytes.reserve(size + size / 256);
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn shrink(&mut self, keep: usize) {
        self.bytes.shrink(keep);
    }

    /// Discards what has arrived of a skipped body. Returns whether that was the last of it.
    fn discard_skipped(&mut self, frame_max: u32) -> Result<bool, Error> {
        while self.left_to_skip > 0 {
            let input = self.bytes.unread();
            let Some(next) = Frame::parse(input, frame_max)? else { return Ok(false) };
            match next.kind {
                frame::HEARTBEAT => {}
                frame::BODY if next.payload.len() <= self.left_to_skip => {
                    self.left_to_skip -= next.payload.len();
                }
                _ => return Err(Error::Protocol("the frames of a message do not add up")),
            }
            let size = next.size();
            self.bytes.take(size);
        }
        Ok(true)
    }

    pub(super) fn take(&mut self, frame_max: u32) -> Result<Option<Taken<'_>>, Error> {
        if !self.discard_skipped(frame_max)? {
            return Ok(None);
        }
        let body_limit = if self.skips_next_body { Some(0) } else { self.body_limit };
        let input = self.bytes.unread();
        let parts = loop {
            match lay_out(input, frame_max, body_limit)? {
                Layout::Incomplete => return Ok(None),
                Layout::Heartbeat => {
                    self.bytes.take(OVERHEAD);
                    return Ok(Some(Taken::default()));
                }
                Layout::Whole(parts) => break parts,
                Layout::Oversize(parts) if self.skips_next_body => {
                    (self.skips_next_body, self.left_to_skip) = (false, parts.body_size);
                    break Parts { body_size: 0, ..parts };
                }
                Layout::Oversize(parts) => {
                    self.oversize = Some(parts.body_size);
                    return Ok(None);
                }
                // Channels are independent, so the others' frames may as well come later.
                Layout::Interrupted { gap, frame } => {
                    input[gap..frame.end].rotate_right(frame.len())
                }
            }
        };
        let input = self.bytes.take(parts.body_frames.end).expect("all that was laid out");
        let body = join_body(input, &parts, frame_max);
        let (method, properties) = (&input[parts.method], &input[parts.properties]);
        Ok(Some(Taken { channel: parts.channel, method, properties, body: &input[body] }))
    }
}

fn lay_out(input: &[u8], frame_max: u32, body_limit: Option<usize>) -> Result<Layout, Error> {
    let Some(first) = Frame::parse(input, frame_max)? else { return Ok(Layout::Incomplete) };
    let (channel, mut end) = (first.channel, first.size());
    let mut parts = Parts { channel, method: HEAD..end - 1, ..Parts::default() };
    let mut wants_header = match first.kind {
        frame::HEARTBEAT if first.payload.is_empty() => return Ok(Layout::Heartbeat),
        frame::METHOD if first.payload.is_empty() => return Err(Malformed::Truncated.into()),
        frame::METHOD => WITH_CONTENT.contains(&MethodId::of(first.payload)),
        _ => return Err(Error::Protocol("content came without a method")),
    };
    let (mut missing, mut gap) = (0, None);
    parts.body_frames.start = end;
    while wants_header || missing > 0 {
        let is_header = input.get(end) == Some(&frame::HEADER);
        let limit = if is_header { MAX_HEADER_SIZE } else { frame_max };
        let Some(next) = Frame::parse(&input[end..], limit)? else {
            return Ok(Layout::Incomplete);
        };
        end += next.size();
        if next.channel != channel {
            if end - *gap.get_or_insert(end - next.size()) > MAX_BODY_SIZE as usize {
                return Err(Error::Protocol("a message was left unfinished"));
            }
        } else if let Some(gap) = gap {
            return Ok(Layout::Interrupted { gap, frame: end - next.size()..end });
        } else if wants_header && next.kind == frame::HEADER {
            let header = ContentHeader::parse(next.payload)?;
            if header.body_size > MAX_BODY_SIZE || header.properties.is_empty() {
                return Err(Error::Protocol("a message is over 512 MiB, or has no property flags"));
            }
            parts.properties = end - 1 - header.properties.len()..end - 1;
            (parts.body_frames.start, parts.body_size) = (end, header.body_size as usize);
            (wants_header, missing) = (false, parts.body_size);
            if body_limit.is_some_and(|limit| parts.body_size > limit) {
                return Ok(Layout::Oversize(Parts { body_frames: end..end, ..parts }));
            }
        } else if next.kind == frame::BODY && (1..=missing).contains(&next.payload.len()) {
            missing -= next.payload.len();
        } else {
            return Err(Error::Protocol("the frames of a message do not add up"));
        }
    }
    parts.body_frames.end = end;
    Ok(Layout::Whole(parts))
}

/// Closes the gaps between a body's frames, and returns where the body then lies.
fn join_body(input: &mut [u8], parts: &Parts, frame_max: u32) -> Range<usize> {
    let start = parts.body_frames.start + HEAD.min(parts.body_frames.len());
    if parts.body_frames.len() > parts.body_size + OVERHEAD {
        let (mut from, mut to) = (parts.body_frames.start, start);
        while let Ok(Some(frame)) = Frame::parse(&input[from..parts.body_frames.end], frame_max) {
            let size = frame.payload.len();
            input.copy_within(from + HEAD..from + HEAD + size, to);
            (from, to) = (from + size + OVERHEAD, to + size);
        }
    }
    start..start + parts.body_size
}

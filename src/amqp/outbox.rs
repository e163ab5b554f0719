//! Frames on their way to a peer.
//!
//! Small things are copied into one buffer. A large body is only pointed at, and goes out between
//! the buffer's bytes in one vectored write.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::buffer::{Buffer, Sink};
use super::field::Writer;
use super::frame::{self, BASIC_CLASS};
use super::method::Encode;

/// What follows `basic.publish`, `basic.deliver`, `basic.get-ok` or `basic.return`.
#[derive(Clone, Copy)]
pub struct Content<'a> {
    /// Already encoded.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// An allocation that ends with `body`, if the body is to go out by reference.
    pub shared: Option<&'a Arc<Vec<u8>>>,
}

/// Part of a shared body, which belongs before `buffer[at]`.
struct Loan {
    at: usize,
    owner: Arc<Vec<u8>>,
    range: Range<usize>,
}

#[derive(Default)]
pub struct Outbox {
    buffer: Buffer,
    /// How much of `buffer` has been sent.
    sent: usize,
    loans: VecDeque<Loan>,
    /// The bytes of all `loans`.
    loaned: usize,
}

impl Outbox {
    /// The bytes still to be sent.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.buffer.len() - self.sent + self.loaned
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.buffer.add(|room| room.put(bytes));
    }

    pub fn heartbeat(&mut self) {
        self.raw(&head(frame::HEARTBEAT, 0, 0));
        self.raw(&[frame::END]);
    }

    #[inline]
    pub fn method(&mut self, channel: u16, method: impl Encode) {
        self.buffer.add(
            #[inline(always)]
            |room| {
                let mut writer = Writer::new(room);
                writer.write(frame::METHOD).write(channel);
                writer.sized(
                    #[inline(always)]
                    |writer| method.encode(writer),
                );
                writer.write(frame::END);
            },
        );
    }

    /// A content header, and the body in as many frames as `frame_max` requires.
    #[inline(always)]
    pub fn content(&mut self, channel: u16, content: Content, frame_max: u32) {
        let Content { properties, body, shared } = content;
        self.buffer.add(
            #[inline(always)]
            |room| {
                room.put(&head(frame::HEADER, channel, 12 + properties.len()));
                let mut writer = Writer::new(room);
                writer
                    .write(u32::from(BASIC_CLASS) << 16)
                    .write(body.len() as u64)
                    .bytes(properties);
                writer.write(frame::END);
            },
        );

        let mut rest = body;
        while !rest.is_empty() {
            let (piece, after) =
                rest.split_at(rest.len().min(frame_max as usize - frame::OVERHEAD));
            let head = head(frame::BODY, channel, piece.len());
            if let Some(owner) = shared {
                self.raw(&head);
                self.lend(owner.clone(), owner.len() - rest.len(), piece.len());
                self.raw(&[frame::END]);
            } else {
                self.buffer.add(
                    #[inline(always)]
                    |room| {
                        room.put(&head);
                        room.put(piece);
                        room.put(&[frame::END]);
                    },
                );
            }
            rest = after;
        }
    }

    /// Moves all of `other`, none of which has been sent, to the end of this one.
    pub fn append(&mut self, other: Outbox) {
        let shift = self.buffer.len();
        self.loans.extend(other.loans.into_iter().map(|loan| Loan { at: loan.at + shift, ..loan }));
        self.loaned += other.loaned;
        self.raw(&other.buffer);
    }

    /// What is still to be sent, in order.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let mut from = self.sent;
        let up_to_last_loan = self.loans.iter().flat_map(move |loan| {
            [
                &self.buffer[mem::replace(&mut from, loan.at)..loan.at],
                &loan.owner[loan.range.clone()],
            ]
        });
        let tail = &self.buffer[self.loans.back().map_or(self.sent, |loan| loan.at)..];
        up_to_last_loan.chain([tail]).filter(|slice| !slice.is_empty()).map(IoSlice::new)
    }

    /// Forgets the first `count` bytes, which have been sent.
    pub fn advance(&mut self, mut count: usize) {
        while let Some(loan) = self.loans.front_mut() {
            let of_buffer = count.min(loan.at - self.sent);
            let of_loan = (count - of_buffer).min(loan.range.len());
            self.sent += of_buffer;
            loan.range.start += of_loan;
            self.loaned -= of_loan;
            count -= of_buffer + of_loan;
            if !loan.range.is_empty() {
                break;
            }
            self.loans.pop_front();
        }
        self.sent += count;
        // Waiting for half keeps the cost of moving the rest in step with what was sent.
        if self.sent * 2 >= self.buffer.len() {
            self.buffer.remove_first(self.sent);
            self.loans.iter_mut().for_each(|loan| loan.at -= self.sent);
            self.sent = 0;
        }
    }

    /// Everything still to be sent, as one piece, for a peer in the same process.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len());
        self.slices().for_each(|slice| bytes.extend_from_slice(&slice));
        self.advance(bytes.len());
        bytes
    }

    /// The memory that it keeps for bytes to come.
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    #[inline(never)]
    fn lend(&mut self, owner: Arc<Vec<u8>>, start: usize, size: usize) {
        self.loans.push_back(Loan { at: self.buffer.len(), owner, range: start..start + size });
        self.loaned += size;
    }
}

/// What comes before a frame's payload.
#[inline(always)]
fn head(kind: u8, channel: u16, size: usize) -> [u8; 7] {
    let ([high, low], size) = (channel.to_be_bytes(), (size as u32).to_be_bytes());
    [kind, high, low, size[0], size[1], size[2], size[3]]
}

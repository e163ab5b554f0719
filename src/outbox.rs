//! Bytes on their way to a peer.
//!
//! Small things are copied into one buffer. A large body is only pointed at, and goes out between
//! the buffer's bytes in one vectored write.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use crate::time::Moment;

/// Part of a shared body, which belongs before `buffer[at]`.
struct SharedBytes {
    at: usize,
    owner: Arc<Vec<u8>>,
    range: Range<usize>,
    /// The memory account has it as part of the store.
    is_stored: bool,
}

#[derive(Default)]
pub struct Outbox {
    buffer: Vec<u8>,
    /// How much of `buffer` has been sent.
    sent: usize,
    shared: VecDeque<SharedBytes>,
    /// The bytes of all `shared`.
    shared_size: usize,
    delayed_until: Option<Moment>,
    /// The bytes that have been sent since `take_sent_count` was last called.
    sent_count: usize,
}

impl Outbox {
    /// Asks the loop to neither write nor close the socket before `moment`. This slows down a peer
    /// that waits for the answer, such as one that guesses passwords.
    pub fn delay_until(&mut self, moment: Option<Moment>) {
        self.delayed_until = self.delayed_until.max(moment);
    }

    pub fn take_delay(&mut self) -> Option<Moment> {
        self.delayed_until.take()
    }

    /// The bytes still to be sent.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() - self.sent + self.shared_size
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The end of the buffer, for an encoder to append to. It must not remove anything.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Appends part of a message. If `owner` is the allocation that contains those bytes, they go
    /// out by reference instead of being copied.
    #[inline(always)]
    pub fn body(&mut self, bytes: &[u8], owner: Option<&Arc<Vec<u8>>>) {
        let Some(owner) = owner else { return self.raw(bytes) };
        let start = bytes.as_ptr().addr() - owner.as_ptr().addr();
        let (owner, range) = (owner.clone(), start..start + bytes.len());
        self.shared.push_back(SharedBytes { at: self.buffer.len(), owner, range, is_stored: true });
        self.shared_size += bytes.len();
    }

    /// Says that the body just appended from `owner` is not the store's, so its memory is the outbox's.
    pub fn take_ownership(&mut self, owner: &Arc<Vec<u8>>) {
        let pieces = self.shared.iter_mut().rev().take_while(|it| Arc::ptr_eq(&it.owner, owner));
        pieces.for_each(|piece| piece.is_stored = false);
    }

    /// Moves all of `other`, none of which has been sent, to the end of this one.
    pub fn append(&mut self, other: Outbox) {
        let shift = self.buffer.len();
        self.shared.extend(
            other.shared.into_iter().map(|piece| SharedBytes { at: piece.at + shift, ..piece }),
        );
        self.shared_size += other.shared_size;
        self.raw(&other.buffer);
    }

    /// What is still to be sent, in order.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let mut from = self.sent;
        let up_to_last_piece = self.shared.iter().flat_map(move |piece| {
            [
                &self.buffer[mem::replace(&mut from, piece.at)..piece.at],
                &piece.owner[piece.range.clone()],
            ]
        });
        let tail = &self.buffer[self.shared.back().map_or(self.sent, |piece| piece.at)..];
        up_to_last_piece.chain([tail]).filter(|slice| !slice.is_empty()).map(IoSlice::new)
    }

    /// Forgets the first `count` bytes, which have been sent.
    pub fn advance(&mut self, mut count: usize) {
        self.sent_count = self.sent_count.wrapping_add(count);
        while let Some(piece) = self.shared.front_mut() {
            let of_buffer = count.min(piece.at - self.sent);
            let of_piece = (count - of_buffer).min(piece.range.len());
            self.sent += of_buffer;
            piece.range.start += of_piece;
            self.shared_size -= of_piece;
            count -= of_buffer + of_piece;
            if !piece.range.is_empty() {
                break;
            }
            self.shared.pop_front();
        }
        self.sent += count;
        // Waiting for half keeps the cost of moving the rest in step with what was sent.
        if self.sent * 2 >= self.buffer.len() {
            self.buffer.drain(..self.sent);
            self.shared.iter_mut().for_each(|piece| piece.at -= self.sent);
            self.sent = 0;
        }
    }

    /// How many bytes have been sent since this was last called.
    pub fn take_sent_count(&mut self) -> usize {
        mem::take(&mut self.sent_count)
    }

    /// Everything still to be sent, as one piece, for a peer in the same process.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len());
        self.slices().for_each(|slice| bytes.extend_from_slice(&slice));
        self.advance(bytes.len());
        bytes
    }

    /// The memory that it keeps alive: first its own and its share of smaller stored messages, and
    /// then the whole of each stored message that is larger than `large`.
    pub fn memory(&self, large: usize) -> (usize, usize) {
        let (mut own, mut whole, mut last) = (self.buffer.capacity(), 0, None);
        for SharedBytes { owner, range, is_stored, .. } in &self.shared {
            if owner.len() <= large {
                own += range.len();
            } else if last.replace(Arc::as_ptr(owner)) != Some(Arc::as_ptr(owner)) {
                *(if *is_stored { &mut whole } else { &mut own }) += owner.len();
            }
        }
        (own, whole)
    }

    /// The memory that it keeps for bytes to come.
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }
}

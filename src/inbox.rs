//! Bytes that a client has read from a broker and not yet handled.

use std::io::{self, Read};
use std::ops::Range;

const FIRST_READ_SIZE: usize = 4096;
const FULL_READ_SIZE: usize = 256 * 1024;

#[derive(Default)]
pub struct Inbox {
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// Doubles with each read that fills it, so a quiet connection stays small.
    read_size: usize,
}

impl Inbox {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.unread.end += bytes.len();
    }

    /// Reads once. Returns how many bytes came, and whether they took all the room there was.
    pub fn read_from(&mut self, source: &mut impl Read) -> io::Result<(usize, bool)> {
        let size = self.read_size.clamp(FIRST_READ_SIZE, FULL_READ_SIZE);
        let count = source.read(self.room(size))?;
        self.unread.end += count;
        if count == size {
            self.read_size = size * 2;
        }
        Ok((count, count == size))
    }

    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// Makes room for `size` bytes at once, since growing by doubling could take twice that.
    pub fn reserve(&mut self, size: usize) {
        self.buffer.reserve_exact((size + 2 * FULL_READ_SIZE).saturating_sub(self.buffer.len()));
    }

    /// Frees the unused part of a buffer that has grown past `keep` and is now mostly empty.
    pub fn shrink(&mut self, keep: usize) {
        if self.capacity() > keep.max(4 * self.unread.len()) {
            self.buffer = self.unread().to_vec();
            self.unread = 0..self.buffer.len();
        }
    }

    pub fn unread(&mut self) -> &mut [u8] {
        &mut self.buffer[self.unread.clone()]
    }

    /// Takes the next `count` bytes, if that many have arrived.
    pub fn take(&mut self, count: usize) -> Option<&mut [u8]> {
        let bytes = self.buffer[self.unread.clone()].get_mut(..count)?;
        self.unread.start += count;
        Some(bytes)
    }

    fn room(&mut self, size: usize) -> &mut [u8] {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let end = self.unread.end + size;
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        &mut self.buffer[self.unread.end..end]
    }
}

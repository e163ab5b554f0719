//! Where encoded bytes go.

use std::ops::{Deref, Range};

/// Bytes that can be added to.
pub trait Sink {
    fn put(&mut self, bytes: &[u8]);

    /// How many have been put.
    fn size(&self) -> usize;

    /// Bytes that were put before, unless they did not fit.
    fn rewrite(&mut self, range: Range<usize>) -> Option<&mut [u8]>;
}

impl Sink for Vec<u8> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.extend_from_slice(bytes);
        }
    }

    fn size(&self) -> usize {
        self.len()
    }

    fn rewrite(&mut self, range: Range<usize>) -> Option<&mut [u8]> {
        self.get_mut(range)
    }
}

/// Bytes that are added in many small pieces. Its spare room is kept initialised, so that adding a
/// number is one test and one store, where a `Vec` in a build for size would make two calls.
#[derive(Default)]
pub struct Buffer {
    room: Vec<u8>,
    used: usize,
}

impl Buffer {
    pub fn capacity(&self) -> usize {
        self.room.capacity()
    }

    pub fn remove_first(&mut self, count: usize) {
        self.room.copy_within(count..self.used, 0);
        self.used -= count;
    }

    /// Adds all that `fill` puts. If that did not fit, it is called again with room enough.
    #[inline(always)]
    pub fn add(&mut self, fill: impl Fn(&mut Room)) {
        loop {
            let mut room = Room { bytes: &mut self.room, end: self.used };
            fill(&mut room);
            let end = room.end;
            if end <= self.room.len() {
                return self.used = end;
            }
            self.grow(end);
        }
    }

    #[cold]
    fn grow(&mut self, end: usize) {
        self.room.resize(end + (self.used + 256).min(16 << 10), 0);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.room[..self.used]
    }
}

/// A [`Buffer`] that is being added to. What does not fit is only counted.
pub struct Room<'a> {
    bytes: &'a mut [u8],
    end: usize,
}

impl Sink for Room<'_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        let end = self.end + bytes.len();
        match (self.bytes.get_mut(self.end..end), bytes) {
            // No call for the default exchange's name, or for properties when there are none.
            (None, _) | (_, []) => {}
            (Some([first, second]), &[one, two]) => (*first, *second) = (one, two),
            (Some(room), _) => room.copy_from_slice(bytes),
        }
        self.end = end;
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.end
    }

    #[inline(always)]
    fn rewrite(&mut self, range: Range<usize>) -> Option<&mut [u8]> {
        self.bytes.get_mut(range)
    }
}

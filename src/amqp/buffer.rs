//! Where encoded bytes go.

use std::ops::{Deref, DerefMut};

/// Bytes that can be added to.
pub trait Sink: DerefMut<Target = [u8]> {
    fn put(&mut self, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.extend_from_slice(bytes);
        }
    }
}

/// A sink for many small pieces. It keeps its spare room initialised, so that adding a number is
/// one test and one store, where a `Vec` in a build for size would make two calls.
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

    #[inline(never)]
    fn grow_by(&mut self, bytes: &[u8]) {
        let size = self.used + bytes.len() + (self.used + 256).min(4096);
        self.room.truncate(self.used);
        self.room.reserve(size - self.used);
        self.room.extend_from_slice(bytes);
        self.room.resize(size, 0);
    }
}

impl Sink for Buffer {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        let end = self.used + bytes.len();
        match (self.room.get_mut(self.used..end), bytes) {
            (None, _) => self.grow_by(bytes),
            // No call for the default exchange's name, or for properties when there are none.
            (_, []) => {}
            (Some([first, second]), &[one, two]) => (*first, *second) = (one, two),
            (Some(room), _) => room.copy_from_slice(bytes),
        }
        self.used = end;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.room[..self.used]
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.room[..self.used]
    }
}

//! Giving the memory of a drained backlog back to the operating system.
//!
//! An allocator can shrink its heap only from the end, so one small allocation there keeps all the
//! freed buffers before it resident. The cache therefore discards a buffer's pages itself before it
//! frees the buffer. That makes the next use of those pages slower, so it is skipped while traffic
//! is steady, when the allocator is about to hand the same memory out again.

use super::LARGEST_PAGE;

const MOST_SPARE_PAGES: usize = 8;
/// How much freed memory is left resident for the allocator to use again.
const MOST_KEPT: usize = 4 << 20;
/// A smaller buffer has too few whole pages to be worth a system call.
const SMALLEST_DISCARDED: usize = 16 << 10;

#[derive(Default)]
pub struct Heap {
    /// Bytes that were freed and left resident, less those that were allocated since.
    kept: usize,
    /// Emptied buffers of full pages. Handed back to the allocator, they would often shrink its heap,
    /// only to be faulted in again: a tenth of the cost of a confirmed message of 1 KiB.
    spare_pages: Vec<Vec<u8>>,
}

impl Heap {
    pub fn note_allocated(&mut self, size: usize) {
        self.kept = self.kept.saturating_sub(size);
    }

    /// An empty buffer with exactly this capacity.
    pub fn allocate(&mut self, capacity: usize) -> Vec<u8> {
        let spare = self.spare_pages.pop_if(|_| capacity == LARGEST_PAGE);
        spare.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    pub fn free(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() == LARGEST_PAGE && self.spare_pages.len() < MOST_SPARE_PAGES {
            buffer.clear();
            self.spare_pages.push(buffer);
        } else if self.kept + buffer.capacity() <= MOST_KEPT {
            self.kept += buffer.capacity();
        } else if buffer.capacity() >= SMALLEST_DISCARDED {
            discard_pages(buffer);
        }
    }
}

/// Frees a buffer, and makes the pages that lie wholly inside it no longer resident.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn discard_pages(mut buffer: Vec<u8>) {
    let page_size = rustix::param::page_size();
    let skipped = buffer.as_ptr().align_offset(page_size);
    let length = buffer.capacity().saturating_sub(skipped) / page_size * page_size;
    let start = buffer.as_mut_ptr().wrapping_add(skipped);
    // SAFETY: the range lies within an allocation that this function owns and never reads again.
    // If the call fails, the pages merely stay resident.
    _ = unsafe { rustix::mm::madvise(start.cast(), length, rustix::mm::Advice::LinuxDontNeed) };
}

#[cfg(not(target_os = "linux"))]
fn discard_pages(_buffer: Vec<u8>) {}

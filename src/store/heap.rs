//! Giving the memory of a drained backlog back to the operating system.
//!
//! An allocator can shrink its heap only from the end, so one small allocation there keeps all the
//! freed buffers before it resident. The cache therefore discards a buffer's pages itself before it
//! frees the buffer. That makes the next use of those pages slower, so it is skipped while traffic
//! is steady, when the allocator is about to hand the same memory out again.

/// How much freed memory is left resident for the allocator to use again.
const MOST_KEPT: usize = 4 << 20;
/// A smaller buffer has too few whole pages to be worth a system call.
const SMALLEST_DISCARDED: usize = 16 << 10;

#[derive(Default)]
pub struct Heap {
    /// Bytes that were freed and left resident, less those that were allocated since.
    kept: usize,
}

impl Heap {
    pub fn note_allocated(&mut self, size: usize) {
        self.kept = self.kept.saturating_sub(size);
    }

    pub fn free(&mut self, buffer: Vec<u8>) {
        if self.kept + buffer.capacity() <= MOST_KEPT {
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

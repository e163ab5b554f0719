//! Decides when freed memory goes back to the system: after a burst, so that the process stays near
//! its limit, but not during steady traffic.
//!
//! glibc keeps the gaps in its heap resident, and they would come on top of whatever is allocated
//! next. Only the binary does this: an embedded broker leaves its host's allocator alone.

use crate::broker::memory::MemoryAccount;

pub struct HeapTrimmer {
    /// The least that the account has had free since the last trim.
    least_free: usize,
}

impl HeapTrimmer {
    pub fn new(account: &MemoryAccount) -> Self {
        keep_freed_memory();
        Self { least_free: account.free() }
    }

    /// Trims once a sixteenth of the limit has been freed. Steady traffic never gets there.
    pub fn after_turn(&mut self, account: &MemoryAccount) {
        self.least_free = self.least_free.min(account.free());
        if account.free() - self.least_free > account.limit() / 16 {
            self.least_free = account.free();
            trim();
        }
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn trim() {
    // SAFETY: it has no preconditions, and touches only memory that is free.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim() {}

/// Left alone, glibc shrinks its heap whenever 128 KiB are free at the end, and the next messages
/// fault that memory in again. That made messages of 100 kB four times slower.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn keep_freed_memory() {
    for setting in [libc::M_TRIM_THRESHOLD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: it only sets a parameter of the allocator, and no other thread is running.
        unsafe { libc::mallopt(setting, 4 << 20) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn keep_freed_memory() {}

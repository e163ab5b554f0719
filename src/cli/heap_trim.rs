//! Returns freed memory to the system after a burst, so that the process stays near its limit.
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

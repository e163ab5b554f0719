//! Limits how much work is done at a time, so that no client or queue keeps the others waiting.
//!
//! Work is counted in steps, not in time, so a test gives the same result on every machine. One
//! step is roughly the cost of passing one small message along.

/// The steps that one client or one queue may use before the next has its turn.
pub const SLICE: u64 = 8 << 10;

/// The steps of each phase of a turn. They take about a millisecond.
pub const PHASE: u64 = 24 << 10;

/// The steps of an operation: anything that costs much more than passing a message along, such as
/// a declaration, a timer, a system call or rewriting a message's headers.
const OPERATION: usize = 64;

#[derive(Default)]
pub struct Budget {
    spent: u64,
    /// The current slice of work ends when `spent` reaches this.
    slice_end: u64,
}

impl Budget {
    pub fn begin_slice(&mut self, steps: u64) {
        self.slice_end = self.spent + steps;
    }

    /// Makes whoever is working stop at its next check.
    pub fn end_slice(&mut self) {
        self.begin_slice(0);
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.spent >= self.slice_end
    }

    /// All steps since the broker started.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    #[inline]
    pub fn spend(&mut self, steps: usize) {
        self.spent += steps as u64;
    }

    /// Charges for copying a message of this size.
    #[inline]
    pub fn spend_on_message(&mut self, size: usize) {
        self.spend(1 + size / 512);
    }

    pub fn spend_on_operation(&mut self) {
        self.spend(OPERATION);
    }

    /// Charges for an operation that is about to be done. Returns false if the slice is used up.
    pub fn try_spend_on_operation(&mut self) -> bool {
        let is_allowed = !self.is_spent();
        self.spend(if is_allowed { OPERATION } else { 0 });
        is_allowed
    }
}

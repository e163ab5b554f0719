//! Pauses between attempts, which double until something succeeds.

use std::time::Duration;

/// Where the doubling ends, unless the first pause is longer still.
pub const LONGEST: Duration = Duration::from_secs(30);

pub struct Backoff {
    first: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration) -> Self {
        Self { first, next: first }
    }

    pub fn pause(&mut self) -> Duration {
        let doubled = self.next.saturating_mul(2).min(LONGEST).max(self.first);
        std::mem::replace(&mut self.next, doubled)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

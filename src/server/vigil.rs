//! When the loop stays awake with nothing to do.
//!
//! Waking a core takes tens of microseconds, and a confirm needs it several times. That matters
//! only while syncs are quick and follow each other closely, so only then does the loop poll.

use std::time::Duration;

use super::clock::Clock;
use crate::time::Moment;

/// Syncs that end this close together keep the loop awake, for as long again.
const BRISK: Duration = Duration::from_micros(300);
/// If giving way lasts longer than this, another program wants the core.
const CONTENDED: Duration = Duration::from_millis(1);
/// The loop then sleeps as usual for this many times as long as it lost.
const REST: u32 = 100;

#[derive(Default)]
pub struct Vigil {
    /// `--busy-poll`.
    is_constant: bool,
    last_sync: Moment,
    awake_until: Moment,
    resting_until: Moment,
}

impl Vigil {
    pub fn new(is_constant: bool) -> Self {
        Self { is_constant, ..Self::default() }
    }

    pub fn note_sync(&mut self, now: Moment) {
        if now.since(self.last_sync) < BRISK && now >= self.resting_until {
            self.awake_until = now + BRISK;
        }
        self.last_sync = now;
    }

    pub fn is_awake(&self, now: Moment) -> bool {
        self.is_constant || now < self.awake_until
    }

    /// The kernel runs a sync on the loop's own core, which it would not get until a time slice ends.
    pub fn give_way(&mut self, clock: &Clock) {
        let before = clock.now().moment;
        std::thread::yield_now();
        let lost = clock.now().moment.since(before);
        if lost > CONTENDED {
            self.resting_until = before + lost * REST;
        }
    }
}

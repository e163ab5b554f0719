//! The time of a run, and how much of it the generator has slept.

use std::time::{Duration, Instant};

/// How often heartbeats, and so also time-outs and Ctrl-C, are looked at.
pub const TICK: Duration = Duration::from_millis(100);

/// Since the run began.
pub type Nanoseconds = u64;

pub fn nanoseconds(duration: Duration) -> Nanoseconds {
    duration.as_nanos() as u64
}

pub struct Clock {
    epoch: Instant,
    /// How long the generator has waited in `poll`.
    pub idle: Nanoseconds,
    /// The broker's process, whose CPU time is read along with the time.
    pub process: Option<u32>,
}

impl Clock {
    pub fn start(process: Option<u32>) -> Self {
        Self { epoch: Instant::now(), idle: 0, process }
    }

    pub fn now(&self) -> Nanoseconds {
        nanoseconds(self.epoch.elapsed())
    }
}

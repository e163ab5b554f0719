//! The time of a run, and how much of it the generator has slept.

use std::time::{Duration, Instant, UNIX_EPOCH};

/// How often heartbeats, and so also time-outs and Ctrl-C, are looked at.
pub const TICK: Duration = Duration::from_millis(100);

/// A time counts from 1970, so that hosts can compare theirs.
pub type Nanoseconds = u64;

pub fn nanoseconds(duration: Duration) -> Nanoseconds {
    duration.as_nanos() as u64
}

pub struct Clock {
    /// When the run began. The system's clock is read only then, since it may jump.
    began: (Instant, Nanoseconds),
    /// How long the generator has waited in `poll`.
    pub idle: Nanoseconds,
    /// The broker's process, whose CPU time is read along with the time.
    pub process: Option<u32>,
}

impl Clock {
    pub fn start(process: Option<u32>) -> Self {
        let began = (Instant::now(), nanoseconds(UNIX_EPOCH.elapsed().unwrap_or_default()));
        Self { began, idle: 0, process }
    }

    pub fn now(&self) -> Nanoseconds {
        self.began.1 + nanoseconds(self.began.0.elapsed())
    }
}

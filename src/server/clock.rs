//! The one place where the broker's time comes from.

use std::time::{Instant, SystemTime};

use crate::time::{Moment, Time};

pub struct Clock {
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub fn now(&self) -> Time {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Time { moment: Moment::default() + self.started.elapsed(), wall }
    }
}

//! Time as a plain value, so that the state machines read no clock and a test can supply its own.

use std::ops::Add;
use std::time::Duration;

/// A reading of a clock that never jumps, in microseconds since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

/// Both clocks, read once a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    /// For deadlines.
    pub moment: Moment,
    /// Milliseconds since 1970, for what outlives a restart. It may jump.
    pub wall: u64,
}

impl Time {
    /// When the wall clock will show `wall`, unless it jumps.
    pub fn moment_of(self, wall: u64) -> Moment {
        self.moment + Duration::from_millis(wall.saturating_sub(self.wall))
    }
}

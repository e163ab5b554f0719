//! Time as a plain value, so that the state machines read no clock and a test can supply its own.

use std::fmt;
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
    /// The wall clock, in milliseconds since 1970. It may jump, so no deadline depends on it.
    pub wall: u64,
}

/// Milliseconds since 1970, shown as in RFC 3339: `2026-03-14T09:26:53.589Z`.
pub struct Utc(pub u64);

impl fmt::Display for Utc {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, millisecond) = (self.0 / 1000, self.0 % 1000);
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        // Days since 1 March of the year 0, so that a leap day is the last of its year.
        let days = seconds / 86_400 + 719_468;
        let (century, day) = ((4 * days + 3) / 146_097, (4 * days + 3) % 146_097 / 4);
        let (year, day) = (100 * century + (4 * day + 3) / 1461, (4 * day + 3) % 1461 / 4);
        let (month, day) = ((5 * day + 2) / 153, (5 * day + 2) % 153 / 5 + 1);
        let (year, month) = (year + month / 10, (month + 2) % 12 + 1);
        write!(
            out,
            "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{millisecond:03}Z"
        )
    }
}

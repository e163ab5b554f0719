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

/// Wakes the loop whenever the wall clock is set, for as long as the result is kept.
///
/// The broker must notice that even while it is idle. If the power went before it had, the next
/// start would take the step for time that it was down, and expire messages early.
#[cfg(target_os = "linux")]
pub fn watch_wall_clock(
    registry: &mio::Registry,
    token: mio::Token,
) -> std::io::Result<std::os::fd::OwnedFd> {
    use std::os::fd::AsRawFd;

    use rustix::time::*;

    let timer =
        timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    let [it_interval, it_value] = [0, 1 << 33].map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 });
    let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
    timerfd_settime(&timer, flags, &Itimerspec { it_interval, it_value })?;
    registry.register(
        &mut mio::unix::SourceFd(&timer.as_raw_fd()),
        token,
        mio::Interest::READABLE,
    )?;
    Ok(timer)
}

//! Broker time: the milliseconds by which messages age, expire and fall due.
//!
//! It runs at the pace of the monotonic clock, so setting the wall clock changes nothing. Unlike
//! the monotonic clock it goes on across restarts: a stored record says what it was and what the
//! wall clock showed then. At a start, the wall clock is used only to tell how long the broker was
//! down, and that is never taken to be negative.

use crate::message::{Table, TableBuf};
use crate::store::{RecordId, Store};
use crate::time::{Moment, Time};

/// The record is saved again when it is off by this many milliseconds.
const TOLERANCE: u64 = 250;

pub struct BrokerTime {
    /// The broker time at moment zero.
    origin: u64,
    now: u64,
    /// The broker time at the start. What was due before then fell due while the broker was down.
    started: u64,
    /// The broker time and the wall clock that were last saved.
    saved: (u64, u64),
    record: Option<RecordId>,
}

impl BrokerTime {
    /// A new broker's time starts out equal to the wall clock.
    pub fn new(now: Time) -> Self {
        Self::starting_at(now.wall, now)
    }

    fn starting_at(started: u64, now: Time) -> Self {
        let origin = started.wrapping_sub(now.moment.0 / 1000);
        Self { origin, now: started, started, saved: (started, now.wall), record: None }
    }

    /// `None` if the record cannot be read.
    pub fn restore(id: RecordId, fields: Table, now: Time) -> Option<Self> {
        let (time, wall) = (fields.count("time")?, fields.count("wall")?);
        let downtime = now.wall.saturating_sub(wall);
        Some(Self {
            saved: (time, wall),
            record: Some(id),
            ..Self::starting_at(time + downtime, now)
        })
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn started(&self) -> u64 {
        self.started
    }

    /// The moment at which the broker time will be `time`.
    pub fn moment_of(&self, time: u64) -> Moment {
        Moment(time.max(self.now).wrapping_sub(self.origin).saturating_mul(1000))
    }

    /// Called once a turn. If the wall clock has been set, the record is saved again at once:
    /// otherwise the next start would take the step for downtime.
    pub fn advance(&mut self, now: Time, store: &mut Store) {
        self.now = self.origin.wrapping_add(now.moment.0 / 1000);
        let (time, wall) = self.saved;
        if now.wall.abs_diff(wall + self.now.saturating_sub(time)) > TOLERANCE {
            self.save(now, store);
            store.request_sync();
        }
    }

    /// Called in a turn that has stored messages. Their arrival times must not lie far in the
    /// future of a broker that starts from the record.
    pub fn save_if_stale(&mut self, now: Time, store: &mut Store) {
        if self.record.is_none() || self.now > self.saved.0 + TOLERANCE {
            self.save(now, store);
        }
    }

    pub fn save(&mut self, now: Time, store: &mut Store) {
        self.saved = (self.now, now.wall);
        let fields = TableBuf::default().with("record", "time").with("time", Some(self.now));
        let bytes = fields.with("wall", Some(now.wall)).into_bytes();
        match self.record {
            Some(id) => store.refresh_record(id, bytes),
            None => self.record = Some(store.insert_record(bytes)),
        }
    }
}

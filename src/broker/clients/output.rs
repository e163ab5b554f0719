//! What is on its way to one connection.
//!
//! A reply that promises durability is held until the disk has synced, and its channel's later
//! frames are held behind it. Other channels go on.

use super::Consumer;
use crate::arena::Key;
use crate::outbox::Outbox;
use crate::store::SyncPoint;

/// With this much unsent, a connection's consumers get no more.
const DELIVERY_ROOM: usize = 256 << 10;

/// With this much in unsent replies, a connection's requests are no longer read.
const REPLY_ROOM: usize = 1 << 20;
const MAX_HOLDS: usize = 256;

struct Hold {
    channel: u16,
    until: SyncPoint,
    frames: Outbox,
}

#[derive(Default)]
pub struct Output {
    pub outbox: Outbox,
    /// In the order in which they come due.
    holds: Vec<Hold>,
    /// The outbox's length after the last delivery. Deliveries do not count as unread replies:
    /// a client may well go on publishing before it reads them.
    deliveries_end: usize,
    /// How much of the outbox the trace is past. A frame begins there.
    pub traced: usize,
    /// Since the last write, a confirm has begun to wait for the disk.
    pub awaits_confirm: bool,
    /// The socket takes no more, or the connection is ending.
    pub is_broken: bool,
    /// The consumers that wait for room here.
    pub parked: Vec<Key<Consumer>>,
}

impl Output {
    #[inline(always)]
    pub fn of_channel(&mut self, channel: u16) -> &mut Outbox {
        match self.holds.iter_mut().rfind(|hold| hold.channel == channel) {
            Some(hold) => &mut hold.frames,
            None => &mut self.outbox,
        }
    }

    /// Keeps back the channel's frames from now on, until `until` is synced.
    pub fn hold(&mut self, channel: u16, until: SyncPoint) {
        let until = self.held_until().map_or(until, |last| last.max(until));
        if !self.holds.iter().any(|hold| (hold.channel, hold.until) == (channel, until)) {
            self.holds.push(Hold { channel, until, frames: Outbox::default() });
        }
    }

    pub fn held_until(&self) -> Option<SyncPoint> {
        self.holds.last().map(|hold| hold.until)
    }

    pub fn release(&mut self, synced: SyncPoint) {
        let due = self.holds.partition_point(|hold| hold.until <= synced);
        self.holds.drain(..due).for_each(|hold| self.outbox.append(hold.frames));
    }

    pub fn is_empty(&self) -> bool {
        self.outbox.is_empty() && self.holds.is_empty()
    }

    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.outbox.len() < DELIVERY_ROOM && !self.is_broken
    }

    #[inline(always)]
    pub fn has_room_on(&self, channel: u16) -> bool {
        self.has_room() && self.holds.iter().all(|hold| hold.channel != channel)
    }

    #[inline(always)]
    pub fn note_delivery(&mut self) {
        self.deliveries_end = self.outbox.len();
    }

    pub fn note_written(&mut self) {
        self.awaits_confirm = false;
        self.traced = self.outbox.len();
        self.deliveries_end = self.deliveries_end.min(self.outbox.len());
    }

    /// Whether the client asks for more than it reads.
    #[inline(always)]
    pub fn is_clogged(&self) -> bool {
        let held: usize = self.holds.iter().map(|hold| hold.frames.len()).sum();
        self.outbox.len() + held > self.deliveries_end + REPLY_ROOM || self.holds.len() >= MAX_HOLDS
    }
}

//! A publisher: it sends what is due, as far as its window and its confirms allow.

use std::collections::VecDeque;
use std::ops::Range;

use super::Result;
use super::client::Client;
use super::clock::Nanoseconds;
use super::ledger::{Ledger, Seen, Stamp};
use super::meter::Meter;
use super::network::{LinkKey, Network};
use super::workload::Workload;

/// About this much goes into one write.
const BATCH_BYTES: usize = 128 * 1024;
/// A paced message that leaves later than this, with nothing holding it, is the generator's fault.
const LATE: Nanoseconds = 1_000_000;

pub struct Publisher<'a> {
    link: LinkKey,
    index: usize,
    workload: &'a Workload,
    window: u64,
    /// When its first message was due.
    pub began: Nanoseconds,
    sent: u64,
    /// The broker has kept it waiting since it was last on schedule.
    held: bool,
    confirmed: Seen,
    /// For each write that awaits confirms or a commit: its first number, and when that was due.
    unconfirmed: VecDeque<(u64, Nanoseconds)>,
    committing: bool,
}

/// What a publisher waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaits {
    Time(Nanoseconds),
    Broker,
    /// It has finished.
    Nothing,
}

impl<'a> Publisher<'a> {
    pub fn new(link: LinkKey, index: usize, workload: &'a Workload) -> Self {
        Self {
            link,
            index,
            workload,
            window: workload.window_each(),
            began: 0,
            sent: 0,
            held: false,
            confirmed: Seen::default(),
            unconfirmed: VecDeque::new(),
            committing: false,
        }
    }

    /// Writes one batch at most.
    pub fn send<C: Client<'a>>(
        &mut self,
        network: &mut Network<'a, C>,
        ledger: &mut Ledger,
        meter: &mut Meter,
    ) -> Result<Awaits> {
        let room = self.room(ledger).min(network.client(self.link).credit());
        if room == 0 || !network.client(self.link).outbox().is_empty() {
            self.held = true;
            return Ok(Awaits::Broker);
        }
        let (now, first) = (network.clock.now(), self.sent);
        let client = network.client(self.link);
        let awaits = self.fill(client, first + room, now, meter);
        ledger.accounts[self.index].sent = self.sent;
        if self.sent > first && self.workload.confirm + self.workload.transaction > 0 {
            self.unconfirmed.push_back((first, self.due(first, now)));
        }
        self.commit(client, awaits == Awaits::Nothing || self.ends_warm_up(awaits, meter))?;
        network.write(self.link);
        Ok(if awaits == Awaits::Nothing && self.awaited() > 0 { Awaits::Broker } else { awaits })
    }

    /// How many messages lack a confirm or a commit.
    pub fn awaited(&self) -> u64 {
        if self.unconfirmed.is_empty() { 0 } else { self.sent - self.confirmed.first_missing }
    }

    pub fn handle_confirm(
        &mut self,
        numbers: Range<u64>,
        now: Nanoseconds,
        meter: &mut Meter,
    ) -> Result<()> {
        if numbers.end > self.sent {
            return Err("the broker confirmed a message that was never sent".into());
        }
        let mut counted = self.confirmed.first_missing;
        for number in numbers.start.max(counted)..numbers.end {
            self.confirmed.insert(number);
        }
        while counted < self.confirmed.first_missing {
            let write_end = self.unconfirmed.get(1).map_or(self.sent, |write| write.0);
            let end = write_end.min(self.confirmed.first_missing);
            meter.confirmed(self.unconfirmed[0].1, now, end - counted);
            if end == write_end {
                self.unconfirmed.pop_front();
            }
            counted = end;
        }
        Ok(())
    }

    pub fn handle_commit(&mut self, now: Nanoseconds, meter: &mut Meter) -> Result<()> {
        self.committing = false;
        self.handle_confirm(0..self.sent, now, meter)
    }

    fn room(&self, ledger: &Ledger) -> u64 {
        let room = self.window - ledger.in_flight(self.index);
        match self.workload.confirm.max(self.workload.transaction) {
            _ if self.committing => 0,
            0 => room,
            limit => room.min(limit - self.awaited()),
        }
    }

    /// The place of a message among those of all publishers, which take turns.
    fn place(&self, number: u64) -> u64 {
        number * self.workload.publishers as u64 + self.index as u64
    }

    #[inline]
    fn due(&self, number: u64, now: Nanoseconds) -> Nanoseconds {
        match self.workload.rate {
            0 => now,
            rate => self.began + (self.place(number) as f64 * 1e9 / rate as f64) as u64,
        }
    }

    fn fill(
        &mut self,
        client: &mut impl Client<'a>,
        limit: u64,
        now: Nanoseconds,
        meter: &mut Meter,
    ) -> Awaits {
        let count = if self.workload.count == 0 { u64::MAX } else { self.workload.count };
        loop {
            let due = self.due(self.sent, now);
            if due >= meter.end || self.place(self.sent) >= count {
                return Awaits::Nothing;
            } else if due > now {
                self.held = false;
                return Awaits::Time(due);
            } else if self.sent == limit {
                self.held = true;
                return Awaits::Broker;
            } else if client.outbox().len() >= BATCH_BYTES {
                return Awaits::Time(now);
            } else if now - due > LATE && !self.held {
                meter.sent_late(due);
            }
            client.publish(&Stamp { publisher: self.index, number: self.sent, due }.encode());
            self.sent += 1;
        }
    }

    /// A transaction left open now would deliver the warm-up's messages into the measured span.
    fn ends_warm_up(&self, awaits: Awaits, meter: &Meter) -> bool {
        matches!(awaits, Awaits::Time(next) if next >= meter.start)
            && self.unconfirmed.front().is_some_and(|&(_, due)| due < meter.start)
    }

    fn commit(&mut self, client: &mut impl Client<'a>, cut_short: bool) -> Result<()> {
        let (size, awaited) = (self.workload.transaction, self.awaited());
        if size > 0 && awaited > 0 && (awaited == size || cut_short) {
            client.commit()?;
            self.committing = true;
        }
        Ok(())
    }
}

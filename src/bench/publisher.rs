//! A publisher: it sends what is due, as far as its window and its confirms allow.

use std::ops::Range;

use super::Result;
use super::client::Client;
use super::clock::Nanoseconds;
use super::ledger::{Ledger, Stamp};
use super::meter::Meter;
use super::network::{LinkKey, Network};
use super::workload::Workload;
use crate::protocols::amqp::client::Unconfirmed;

/// About this much goes into one write.
const BATCH_BYTES: usize = 128 * 1024;
/// A paced message that leaves later than this, with nothing holding it, is the generator's fault.
const LATE: Nanoseconds = 1_000_000;

/// How long after the end of the duration a message that was due within it is still sent.
const GRACE: Nanoseconds = 100_000_000;
/// The messages that were never sent are recorded in at most this many groups.
const UNSENT_GROUPS: u64 = 1000;

pub struct Publisher<'a> {
    link: LinkKey,
    index: usize,
    workload: &'a Workload,
    window: u64,
    /// When its schedule began, and how many messages it had sent before, in the warm-up.
    began: Nanoseconds,
    sent_before: u64,
    sent: u64,
    /// The broker has kept it waiting since it was last on schedule.
    held: bool,
    /// The messages that await a confirm or a commit, each with when it was due.
    unconfirmed: Unconfirmed<Nanoseconds>,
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
            sent_before: 0,
            sent: 0,
            held: false,
            unconfirmed: Unconfirmed::default(),
            committing: false,
        }
    }

    pub fn start_schedule(&mut self, now: Nanoseconds) {
        (self.began, self.sent_before) = (now, self.sent);
    }

    /// Writes one batch at most.
    pub fn send<C: Client<'a>>(
        &mut self,
        network: &mut Network<'a, C>,
        ledger: &mut Ledger,
        meter: &mut Meter,
    ) -> Result<Awaits> {
        // Most of a thousand publishers have no room in any one turn, and their connections are
        // then left alone, since to load them all would empty the processor's cache.
        let mut room = self.room(ledger);
        if room > 0 {
            room = room.min(network.client(self.link).credit());
        }
        if room == 0 || !network.client(self.link).outbox().is_empty() {
            self.held = true;
            return Ok(Awaits::Broker);
        }
        let (now, first) = (network.clock.now(), self.sent);
        let client = network.client(self.link);
        let awaits = self.fill(client, first + room, now, meter);
        ledger.accounts[self.index].sent = self.sent;
        if self.workload.confirm + self.workload.transaction > 0 {
            let due = self.due(first, now);
            (first..self.sent).for_each(|_| self.unconfirmed.push(due));
        }
        self.commit(client, awaits == Awaits::Nothing)?;
        network.write(self.link);
        Ok(if awaits == Awaits::Nothing && self.awaited() > 0 { Awaits::Broker } else { awaits })
    }

    /// Accounts for the messages that were due within the duration and were never sent. To leave
    /// them out would hide the worst of an overload.
    pub fn record_unsent(&self, meter: &mut Meter) {
        let Workload { rate, publishers, .. } = *self.workload;
        if rate == 0 || !self.workload.is_timed() {
            return;
        }
        let places = u128::from(meter.end.saturating_sub(self.began)) * u128::from(rate);
        let places = places.div_ceil(1_000_000_000) as u64;
        let due = places.saturating_sub(self.index as u64).div_ceil(publishers as u64);
        let (first, end) = (self.sent, self.sent_before + due);
        let group = end.saturating_sub(first).div_ceil(UNSENT_GROUPS).max(1);
        for number in (first..end).step_by(group as usize) {
            let count = group.min(end - number);
            meter.never_sent(self.due(number + count - 1, 0), count);
        }
    }

    /// How many messages lack a confirm or a commit.
    pub fn awaited(&self) -> u64 {
        self.unconfirmed.len() as u64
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
        // Tags count from 1, and numbers from 0.
        let mut confirmed =
            self.unconfirmed.confirm_range(numbers.start + 1..=numbers.end).peekable();
        while let Some((_, due)) = confirmed.next() {
            // The messages of one write were due together, and are recorded together.
            let others = std::iter::from_fn(|| confirmed.next_if(|next| next.1 == due)).count();
            meter.confirmed(due, now, 1 + others as u64);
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
            rate => {
                let place = self.place(number - self.sent_before);
                self.began + (place as f64 * 1e9 / rate as f64) as u64
            }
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
            if due >= meter.end
                || now.saturating_sub(GRACE) >= meter.end
                || self.place(self.sent) >= count
            {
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

    fn commit(&mut self, client: &mut impl Client<'a>, cut_short: bool) -> Result<()> {
        let (size, awaited) = (self.workload.transaction, self.awaited());
        if size > 0 && awaited > 0 && (awaited == size || cut_short) {
            client.commit()?;
            self.committing = true;
        }
        Ok(())
    }
}

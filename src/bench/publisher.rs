//! A publisher: it sends what is due, as far as its window and its confirms allow.
//!
//! A message is encoded once, before the run. Sending one copies those bytes around a new stamp.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Result;
use super::ledger::{Ledger, Seen, Stamp};
use super::meter::Meter;
use super::network::{CHANNEL, LinkKey, Nanoseconds, Network};
use super::topology::{Address, Topology};
use super::workload::Workload;
use crate::message::Properties;
use crate::outbox::Outbox;
use crate::protocols::amqp::client::Client;
use crate::protocols::amqp::codec::Content;
use crate::protocols::amqp::codec::method::*;

pub const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
/// About this much goes into one write.
const BATCH_BYTES: usize = 128 * 1024;
/// A paced message that leaves later than this, with nothing holding it, is the generator's fault.
const LATE: Nanoseconds = 1_000_000;

/// The bytes before and after the stamp.
pub struct Template {
    /// One for each binding, used in turn.
    heads: Vec<Vec<u8>>,
    tail: Vec<u8>,
}

impl Template {
    pub fn new(
        workload: &Workload,
        topology: &Topology,
        queue: usize,
        frame_max: u32,
    ) -> Result<Self> {
        let body = &vec![b'.'; workload.size];
        let mut template = Self { heads: Vec::new(), tail: Vec::new() };
        for binding in 0..workload.bindings {
            let Address { routing_key, mut headers } = topology.address(queue, binding);
            (0..workload.headers)
                .for_each(|index| headers.push(format!("header-{index}"), "some value"));
            let properties = &Properties {
                headers: Some(headers.as_table()).filter(|headers| !headers.is_empty()),
                delivery_mode: workload.persistent.then_some(Properties::PERSISTENT),
                priority: workload.priority,
                reply_to: workload.reply.then_some(REPLY_QUEUE.as_bytes()),
                ..Default::default()
            }
            .encode();
            if properties.len() + 20 > frame_max as usize {
                return Err(format!("--headers do not fit in a frame of {frame_max} bytes").into());
            }
            let (exchange, routing_key) = (topology.exchange().as_bytes(), routing_key.as_bytes());
            let mut outbox = Outbox::default();
            outbox.method(CHANNEL, BasicPublish { exchange, routing_key, ..Default::default() });
            // Past the method come the header frame, and the seven bytes that open a body frame.
            let stamp_at = outbox.len() + 20 + properties.len() + 7;
            outbox.content(CHANNEL, Content { properties, body, shared: None }, frame_max);
            let bytes = outbox.take_bytes();
            template.heads.push(bytes[..stamp_at].to_vec());
            template.tail = bytes[stamp_at + Stamp::SIZE..].to_vec();
        }
        Ok(template)
    }
}

pub struct Publisher<'a> {
    link: LinkKey,
    index: usize,
    workload: &'a Workload,
    pub template: Rc<Template>,
    next_head: usize,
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
    pub fn new(
        link: LinkKey,
        index: usize,
        workload: &'a Workload,
        template: Rc<Template>,
    ) -> Self {
        Self {
            link,
            index,
            workload,
            template,
            next_head: 0,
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
    pub fn send(
        &mut self,
        network: &mut Network,
        ledger: &mut Ledger,
        meter: &mut Meter,
    ) -> Awaits {
        let room = self.room(ledger);
        if room == 0 || !network.client(self.link).outbox.is_empty() {
            self.held = true;
            return Awaits::Broker;
        }
        let (now, first) = (network.now(), self.sent);
        let client = network.client(self.link);
        let awaits = self.fill(&mut client.outbox, first + room, now, meter);
        ledger.accounts[self.index].sent = self.sent;
        if self.sent > first && self.workload.confirm + self.workload.transaction > 0 {
            self.unconfirmed.push_back((first, self.due(first, now)));
        }
        self.commit(client, awaits == Awaits::Nothing || self.ends_warm_up(awaits, meter));
        network.write(self.link);
        if awaits == Awaits::Nothing && self.awaited() > 0 { Awaits::Broker } else { awaits }
    }

    /// How many messages lack a confirm or a commit.
    pub fn awaited(&self) -> u64 {
        if self.unconfirmed.is_empty() { 0 } else { self.sent - self.confirmed.first_missing }
    }

    pub fn handle_confirm(
        &mut self,
        tag: u64,
        multiple: bool,
        now: Nanoseconds,
        meter: &mut Meter,
    ) -> Result<()> {
        if tag == 0 || tag > self.sent {
            return Err(format!("the broker confirmed tag {tag}, which was never sent").into());
        }
        let mut counted = self.confirmed.first_missing;
        for number in if multiple { counted } else { tag - 1 }..tag {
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
        self.handle_confirm(self.sent, true, now, meter)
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
        outbox: &mut Outbox,
        limit: u64,
        now: Nanoseconds,
        meter: &mut Meter,
    ) -> Awaits {
        let Template { heads, tail } = &*self.template;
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
            } else if outbox.len() >= BATCH_BYTES {
                return Awaits::Time(now);
            } else if now - due > LATE && !self.held {
                meter.sent_late(due);
            }
            outbox.raw(&heads[self.next_head]);
            outbox.raw(&Stamp { publisher: self.index, number: self.sent, due }.encode());
            outbox.raw(tail);
            self.sent += 1;
            self.next_head = if self.next_head + 1 == heads.len() { 0 } else { self.next_head + 1 };
        }
    }

    /// A transaction left open now would deliver the warm-up's messages into the measured span.
    fn ends_warm_up(&self, awaits: Awaits, meter: &Meter) -> bool {
        matches!(awaits, Awaits::Time(next) if next >= meter.start)
            && self.unconfirmed.front().is_some_and(|&(_, due)| due < meter.start)
    }

    fn commit(&mut self, client: &mut Client, cut_short: bool) {
        let (size, awaited) = (self.workload.transaction, self.awaited());
        if size > 0 && awaited > 0 && (awaited == size || cut_short) {
            client.send(CHANNEL, TxCommit {});
            self.committing = true;
        }
    }
}

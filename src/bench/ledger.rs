//! The check on every message: it reaches each of its queues once, and each reader in order.

use std::collections::VecDeque;

use super::Result;
use super::clock::Nanoseconds;
use super::workload::{Side, Workload};

/// The front of every body.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub publisher: usize,
    /// Each publisher counts from zero.
    pub number: u64,
    pub due: Nanoseconds,
}

impl Stamp {
    pub const SIZE: usize = 16;

    #[inline]
    pub fn encode(self) -> [u8; Self::SIZE] {
        let identity = (self.publisher as u64) << 48 | self.number;
        (u128::from(identity) << 64 | u128::from(self.due)).to_le_bytes()
    }

    #[inline]
    fn decode(body: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(*body.first_chunk()?);
        let number = (bits >> 64) as u64 & ((1 << 48) - 1);
        Some(Self { publisher: (bits >> 112) as usize, number, due: bits as u64 })
    }
}

/// A set of numbers that fills up from zero, in roughly that order.
#[derive(Clone, Default)]
struct Seen {
    /// All below this are in the set.
    pub first_missing: u64,
    /// Whether each from `first_missing` on is.
    later: VecDeque<bool>,
}

impl Seen {
    /// False if it was there already.
    #[inline]
    pub fn insert(&mut self, number: u64) -> bool {
        let Some(offset) = number.checked_sub(self.first_missing) else { return false };
        if offset == 0 {
            self.later.pop_front();
            self.first_missing += 1;
            while self.later.front() == Some(&true) {
                self.later.pop_front();
                self.first_missing += 1;
            }
            return true;
        }
        if self.later.len() <= offset as usize {
            self.later.resize(offset as usize + 1, false);
        }
        !std::mem::replace(&mut self.later[offset as usize], true)
    }
}

/// One reader's place in the ledger.
pub struct Reader {
    /// Which copy of each message it gets.
    copy: usize,
    /// By publisher, the least number that would be in order. Empty if no order is promised.
    in_order_from: Vec<u64>,
}

#[derive(Clone, Default)]
pub struct Account {
    pub sent: u64,
    /// Counts each copy.
    pub arrived: u64,
}

pub struct Ledger {
    /// By publisher.
    pub accounts: Vec<Account>,
    /// By copy, and then by publisher.
    seen: Vec<Seen>,
    copies: u64,
    size: usize,
    ordered: bool,
}

impl Ledger {
    pub fn new(workload: &Workload) -> Self {
        // Publishers on another host send their shares of the count, in turn.
        let elsewhere = if workload.side == Some(Side::Consumers) { workload.count } else { 0 };
        let publishers = workload.publishers as u64;
        let share = |index| elsewhere.saturating_sub(index).div_ceil(publishers);
        Self {
            accounts: (0..publishers)
                .map(|index| Account { sent: share(index), arrived: 0 })
                .collect(),
            seen: vec![Seen::default(); workload.copies() as usize * workload.publishers],
            copies: workload.copies(),
            size: workload.size,
            // A requeued message is overtaken, and so is the reply of a slower consumer.
            ordered: !(workload.requeue || workload.reply && workload.consumers > workload.queues),
        }
    }

    /// Consumers are shared out among the queues in turn, so `consumer` also says which it reads.
    pub fn reader(&self, consumer: usize) -> Reader {
        let in_order_from = vec![0; if self.ordered { self.accounts.len() } else { 0 }];
        Reader { copy: consumer % self.copies as usize, in_order_from }
    }

    /// How many of a publisher's messages have a copy still on its way.
    pub fn in_flight(&self, publisher: usize) -> u64 {
        let account = &self.accounts[publisher];
        account.sent - account.arrived / self.copies
    }

    pub fn missing(&self) -> u64 {
        self.accounts.iter().map(|account| account.sent * self.copies - account.arrived).sum()
    }

    /// Enters a message that has arrived, and returns when it was due.
    #[inline]
    pub fn enter(&mut self, reader: &mut Reader, body: &[u8]) -> Result<Nanoseconds> {
        let was_sent = |stamp: &Stamp| {
            let account = self.accounts.get(stamp.publisher);
            body.len() == self.size && account.is_some_and(|account| stamp.number < account.sent)
        };
        let stamp =
            Stamp::decode(body).filter(was_sent).ok_or("a message arrived that was never sent")?;
        if !self.seen[reader.copy * self.accounts.len() + stamp.publisher].insert(stamp.number) {
            return fault(stamp, "doubled");
        }
        if let Some(from) = reader.in_order_from.get_mut(stamp.publisher) {
            if stamp.number < *from {
                return fault(stamp, "reordered");
            }
            *from = stamp.number + 1;
        }
        self.accounts[stamp.publisher].arrived += 1;
        Ok(stamp.due)
    }
}

#[cold]
fn fault(stamp: Stamp, what: &str) -> Result<Nanoseconds> {
    Err(format!("message {} of publisher {} was {what}", stamp.number, stamp.publisher).into())
}

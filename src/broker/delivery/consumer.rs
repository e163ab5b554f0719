//! A consumer, and the credit that says whether it may be sent another message.

use std::time::Duration;

use crate::broker::keys::{QueueKey, SessionKey};
use crate::broker::name::Name;
use crate::broker::outcome::Blocked;
use crate::message::{Table, TableBuf};

/// How many more messages a consumer is willing to take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Credit {
    #[default]
    Unlimited,
    /// At most this many may be unacked at a time, so each ack lets one more through.
    Prefetch(u32),
    /// This many more, whatever is acked. The client grants more when it wants them.
    Granted(u32),
}

impl Credit {
    /// A prefetch limit, where zero means no limit.
    pub fn prefetch(limit: u32) -> Self {
        if limit == 0 { Self::Unlimited } else { Self::Prefetch(limit) }
    }

    /// Zero if there is none.
    pub fn prefetch_limit(self) -> u32 {
        if let Self::Prefetch(limit) = self { limit } else { 0 }
    }

    #[inline]
    pub fn allows_delivery(self, unacked: u64) -> bool {
        match self {
            Self::Unlimited => true,
            Self::Prefetch(limit) => unacked < limit.into(),
            Self::Granted(left) => left > 0,
        }
    }

    #[inline]
    pub fn count_delivery(&mut self) {
        if let Self::Granted(left) = self {
            *left -= 1;
        }
    }
}

/// What a client asks for when it subscribes to a queue.
#[derive(Clone, Copy, Default)]
pub struct Subscription<'a> {
    /// The consumer's name in listings and traces.
    pub tag: &'a str,
    /// A number of the protocol's own, which comes back with every delivery.
    pub token: u64,
    pub credit: Credit,
    /// Messages count as acked as soon as they are sent.
    pub auto_ack: bool,
    /// No other consumer may subscribe to the queue.
    pub exclusive: bool,
    pub arguments: Table<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConsumerState {
    /// It takes its turns in the queue's round robin.
    InLine,
    /// It is left out of the round robin until it can take a message again.
    Blocked(Blocked),
    /// The queue has a single active consumer, and this is not it.
    Standby,
}

pub struct Consumer {
    pub session: SessionKey,
    pub queue: QueueKey,
    pub tag: Name,
    pub token: u64,
    pub auto_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    pub arguments: TableBuf,
    /// From its own `x-consumer-timeout`, which overrides the queue's.
    pub timeout: Option<Duration>,
    pub credit: Credit,
    pub unacked: u64,
    pub state: ConsumerState,
}

impl Consumer {
    /// Roughly how much memory it takes, with its entries in other lists.
    pub fn memory(&self) -> usize {
        4 * size_of::<Self>() + 2 * self.tag.len() + self.arguments.as_table().as_bytes().len()
    }
}

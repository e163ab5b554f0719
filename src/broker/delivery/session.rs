//! A session: one of a client's independent conversations with the broker.
//!
//! It has consumers, numbers its deliveries, and remembers those that are unacked.

use super::client::Client;
use super::consumer::Credit;
use super::transaction::TransactionState;
use super::unacked::Unacked;
use crate::broker::keys::{ClientKey, ConsumerKey, ExchangeKey};
use crate::broker::name::Name;
use crate::broker::outcome::RequeueReason;
use crate::small_set::SmallSet;

pub struct Session {
    pub client: ClientKey,
    /// A number of the protocol's own, which comes back with every delivery and event.
    pub token: u64,
    pub consumers: SmallSet<ConsumerKey>,
    pub last_delivery_id: u64,
    pub unacked: Unacked,
    /// When `unacked` takes this much memory, deliveries wait for acks.
    pub unacked_memory_limit: usize,
    /// A prefetch limit over all its consumers together, and how many deliveries count against it.
    pub shared_credit: Credit,
    pub shared_unacked: u64,
    /// Its protocol can send no deliveries for now.
    pub deliveries_are_paused: bool,
    /// The consumers that wait for `shared_credit`, or for the pause to end.
    pub blocked_consumers: Vec<ConsumerKey>,
    pub transaction: TransactionState,
    /// The name of the hidden queue through which it takes direct replies.
    pub reply_queue: Option<Name>,
    pub allowed_exchanges: AllowedExchanges,
    /// Set once it is closed. It stays only until all that it held has been freed.
    pub close_reason: Option<RequeueReason>,

    /// What its protocol holds in messages that are not published yet.
    pub unfinished_size: usize,
    pub consumer_memory: usize,
    /// The last results of `memory` and `total_unfinished_size` that were added to wider sums.
    pub reported_memory: usize,
    pub reported_unfinished_size: usize,
}

/// The exchanges that a session was last allowed to publish to. This saves matching the permission
/// patterns again for every message.
#[derive(Default)]
pub struct AllowedExchanges {
    /// The version of the users and permissions with which they were checked.
    pub access_version: u64,
    /// Each with whether a topic permission must still check every routing key.
    pub exchanges: Vec<(ExchangeKey, bool)>,
}

impl Session {
    pub fn new(client: ClientKey, token: u64, unacked_memory_limit: usize) -> Self {
        Self {
            client,
            token,
            consumers: SmallSet::default(),
            last_delivery_id: 0,
            unacked: Unacked::default(),
            unacked_memory_limit,
            shared_credit: Credit::Unlimited,
            shared_unacked: 0,
            deliveries_are_paused: false,
            blocked_consumers: Vec::new(),
            transaction: TransactionState::None,
            reply_queue: None,
            allowed_exchanges: AllowedExchanges::default(),
            close_reason: None,
            unfinished_size: 0,
            consumer_memory: 0,
            reported_memory: 0,
            reported_unfinished_size: 0,
        }
    }

    /// Whether its consumers may be sent another message. As in RabbitMQ, one that needs no ack does
    /// not count against the shared prefetch limit, and yet waits while that is reached.
    #[inline]
    pub fn has_credit(&self, auto_ack: bool) -> bool {
        self.shared_credit.allows_delivery(self.shared_unacked)
            && (auto_ack || !self.has_too_many_unacked())
    }

    pub fn has_published(&self) -> bool {
        !self.allowed_exchanges.exchanges.is_empty()
    }

    #[inline]
    pub fn has_too_many_unacked(&self) -> bool {
        self.unacked.is_full(self.unacked_memory_limit)
    }

    /// The bytes of half-sent messages and of the open transaction.
    #[inline]
    pub fn total_unfinished_size(&self) -> usize {
        let staged = if let TransactionState::Open(it) = &self.transaction { it.size } else { 0 };
        self.unfinished_size + staged
    }

    /// Adds any change in its memory to its client's.
    #[inline]
    pub fn report_memory(&mut self, client: &mut Client) {
        let new = self.memory();
        let old = std::mem::replace(&mut self.reported_memory, new);
        client.session_memory = client.session_memory + new - old;
    }

    /// Roughly how much memory it takes, with its protocol's state for it.
    #[inline]
    pub fn memory(&self) -> usize {
        4 * size_of::<Self>()
            + self.consumer_memory
            + self.unacked.memory()
            + self.total_unfinished_size()
    }
}

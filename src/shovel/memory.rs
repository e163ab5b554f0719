//! How much memory the shovels may hold, and how they share it.
//!
//! Together they take up to half of what is free, in equal shares. A message that is too large for
//! its shovel's share is not read until [`admit_large_messages`] finds room for it.

use std::collections::VecDeque;

use super::connections::Connections;
use super::forwarding::Shovel;
use crate::broker::Broker;
use crate::broker::memory::MemoryAccount;

/// A body of this size, which is one frame, is taken however little memory is free.
const SMALL_BODY: usize = 128 << 10;

/// How often a large message is in memory at worst: in the input buffer, as the shovel's copy, and
/// in this broker if that is the source or the destination.
const COPIES: usize = 3;

/// A share must cover the input buffer, the copies and the output buffer. The last two can each be
/// over their size by one message.
const PARTS_OF_SHARE: usize = 5;

/// What one shovel may hold at present.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// The bytes of its copies, and of each of its buffers.
    pub bytes: usize,
    /// A larger body could never fit in the memory limit.
    pub largest_body: usize,
}

impl Allowance {
    /// For each of `count` shovels, which are `charged` this much together.
    pub fn new(broker: &Broker, charged: usize, count: usize) -> Self {
        let share = (broker.memory().free() + charged) / 2 / count.max(1);
        let usable = MemoryAccount::usable(broker.memory().limit());
        let most = usable.saturating_sub(broker.store().memory_budget());
        Self { bytes: share / PARTS_OF_SHARE, largest_body: (most / COPIES).max(SMALL_BODY) }
    }

    /// The largest body that is read without waiting to be admitted.
    pub fn ordinary_body(self) -> usize {
        self.bytes.clamp(SMALL_BODY, self.largest_body)
    }
}

/// Lets waiting shovels read their large messages, longest waiting first, while those fit in `free`.
/// One can always be in transit, so that none waits for ever. Returns the bytes set apart for them.
pub fn admit_large_messages(
    shovels: &mut VecDeque<Shovel>,
    connections: &mut Connections,
    free: usize,
) -> usize {
    let mut reserved = 0;
    loop {
        let is_first = !shovels.iter().any(Shovel::has_large_message);
        let waiting = shovels.iter_mut().filter_map(|it| Some((it.waiting_message()?, it)));
        match waiting.min_by_key(|((since, _), _)| *since) {
            Some(((_, size), shovel)) if is_first || reserved + COPIES * size <= free => {
                shovel.admit_large_message(connections);
                reserved += reservation(size);
            }
            _ => return reserved,
        }
    }
}

/// What is charged for an admitted message until it has arrived: all copies but the broker's.
pub fn reservation(size: usize) -> usize {
    (COPIES - 1) * size
}

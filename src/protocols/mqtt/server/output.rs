//! A connection's packets, some of which must wait until the disk has synced.
//!
//! Replies never overtake each other, and neither do messages. A message may overtake a waiting
//! acknowledgement of the client's own publish, since nothing depends on the order of those two.

use std::collections::LinkedList;

use crate::broker::Broker;
use crate::outbox::Outbox;
use crate::protocols::Connection;
use crate::store::SyncPoint;

#[derive(Default)]
pub struct DeferredOutput {
    /// A linked list, since it is mostly empty and then the smallest. It has one batch for each sync.
    batches: LinkedList<DeferredPackets>,
}

struct DeferredPackets {
    /// `None` until [`DeferredOutput::release`] has asked for a sync that covers it.
    point: Option<SyncPoint>,
    packets: Outbox,
    /// Whether messages must wait behind it. Then they must wait behind all later batches too.
    is_barrier: bool,
}

/// What a packet waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitFor {
    /// For earlier packets only.
    Nothing,
    /// For a sync of all that has happened so far.
    Sync,
    /// The same, and later messages wait too.
    SyncBeforeMessages,
}

impl WaitFor {
    /// For a packet that depends on the state of a session.
    pub fn if_persistent(is_persistent: bool) -> Self {
        if is_persistent { Self::SyncBeforeMessages } else { Self::Nothing }
    }
}

impl DeferredOutput {
    /// Where to write the next reply.
    #[inline]
    pub fn reply<'a>(
        &'a mut self,
        wait: WaitFor,
        connection: &'a mut Connection,
    ) -> &'a mut Outbox {
        if self.batches.is_empty() && wait == WaitFor::Nothing {
            return &mut connection.outbox;
        }
        if self.batches.back().is_none_or(|last| wait != WaitFor::Nothing && last.point.is_some()) {
            let is_barrier = self.is_barrier();
            self.batches.push_back(DeferredPackets {
                point: None,
                packets: Outbox::default(),
                is_barrier,
            });
        }
        connection.wants_flush = true;
        let last = self.batches.back_mut().expect("a batch");
        last.is_barrier |= wait == WaitFor::SyncBeforeMessages;
        &mut last.packets
    }

    /// Where to write the next message.
    #[inline]
    pub fn message<'a>(
        &'a mut self,
        wait: WaitFor,
        connection: &'a mut Connection,
    ) -> &'a mut Outbox {
        match wait == WaitFor::Nothing && !self.is_barrier() {
            true => &mut connection.outbox,
            false => self.reply(wait, connection),
        }
    }

    pub fn size(&self) -> usize {
        self.batches.iter().map(|batch| batch.packets.len()).sum()
    }

    /// Sends the packets whose sync is done, and asks for the sync of the others.
    pub fn release(&mut self, connection: &mut Connection, broker: &mut Broker) {
        if let Some(last) = self.batches.back_mut() {
            last.point.get_or_insert_with(|| broker.request_sync());
        }
        while self.batches.front().is_some_and(|first| first.point <= Some(broker.synced())) {
            self.batches
                .pop_front()
                .into_iter()
                .for_each(|it| connection.outbox.append(it.packets));
        }
        connection.deferred_output = self.size();
        connection.wants_flush_after_sync = !self.batches.is_empty();
    }

    #[inline]
    fn is_barrier(&self) -> bool {
        self.batches.back().is_some_and(|last| last.is_barrier)
    }
}

//! Taking messages from a queue one at a time, without a consumer: for clients that poll, and for
//! operators who do the same by hand.

use super::Broker;
use crate::broker::delivery::{Delivery, OutputSpace, Recipient, dispatch};
use crate::broker::error::Error;
use crate::broker::keys::{QueueKey, SessionKey};
use crate::broker::outcome::Outcome;
use crate::broker::queue::StoredMessage;
use crate::broker::work::Wait;
use crate::broker_error;
use crate::message::Message;
use crate::rabbitmq;
use crate::store::{Entry, Store};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetched {
    Sent,
    Empty,
    /// The queue is not ready. Ask again in the next turn, or when the client is resumed.
    Later,
}

/// A message that has been taken from its queue, and must be given to `settle_taken`.
#[derive(Clone, Copy)]
pub struct Taken {
    queue: QueueKey,
    message: StoredMessage,
    redelivered: bool,
}

impl Broker {
    /// Delivers the first message of the queue to the session. `send` is also told how many are left.
    pub fn get(
        &mut self,
        session: SessionKey,
        key: QueueKey,
        auto_ack: bool,
        mut send: impl FnMut(&Delivery, u64),
    ) -> Result<Fetched, Error> {
        let client = self.live_session(session)?.client;
        self.topology.queues[key].check_not_stream(rabbitmq::FETCH)?;
        if !auto_ack && self.clients.sessions[session].has_too_many_unacked() {
            return Err(broker_error!(LimitReached, "there are too many unacknowledged messages"));
        }
        self.touch_queue(key);
        let is_paused = self.topology.queues[key].is_paused;
        match if is_paused { Ok(None) } else { self.take_head(key, true) } {
            Ok(Some(taken)) => {
                let (queue, context) = (&mut self.topology.queues[key], &mut self.context);
                let left = queue.counts(&context.store).ready;
                let mut output = |delivery: &Delivery| {
                    send(delivery, left);
                    OutputSpace::Open
                };
                let mut recipient = Recipient::fetching(session, auto_ack, &mut self.clients);
                let entry = taken.entry(&mut context.store);
                recipient.send(queue, &entry, Message::view(entry.bytes), &mut output);
                recipient.track((key, queue), taken.message, taken.redelivered, context);
                if auto_ack {
                    queue.remove(taken.message, context);
                }
                return Ok(Fetched::Sent);
            }
            Ok(None) => {
                self.context.activity.empty_fetches += 1;
                return Ok(Fetched::Empty);
            }
            Err(Wait::NextTurn) => {}
            Err(Wait::Store) => self.pause_for_store(client),
            Err(Wait::Disk(_)) => {
                self.clients.clients[client].input_is_paused = true;
                self.paused_for_disk.push(client);
            }
            // That wait has no end in sight, and it would hold up all the client's other requests.
            Err(Wait::Memory(_)) => {
                let what = "large messages that consumers have yet to read";
                return Err(broker_error!(LimitReached, "the limit on {what} is reached"));
            }
        }
        Ok(Fetched::Later)
    }

    /// Takes the first message for an operator, and counts that as a delivery. Also returns its
    /// bytes, and how many messages are left.
    pub fn take(&mut self, key: QueueKey) -> Result<Option<(Taken, Entry<'_>, u64)>, Wait> {
        let Some(taken) = self.take_head(key, false)? else { return Ok(None) };
        self.touch_queue(key);
        let (queue, context) = (&mut self.topology.queues[key], &mut self.context);
        for traffic in [&mut queue.traffic, &mut context.traffic] {
            traffic.count_delivery(true, taken.redelivered);
        }
        let left = queue.counts(&context.store).ready;
        Ok(Some((taken, taken.entry(&mut context.store), left)))
    }

    pub fn settle_taken(&mut self, taken: Taken, outcome: Outcome) {
        if let Some(queue) = self.topology.queues.get_mut(taken.queue) {
            queue.settle(taken.message, outcome, &mut self.context);
            self.context.work.queues.push(taken.queue);
        }
    }

    /// Clears away all that comes before the first deliverable message. Returns false if the queue
    /// is gone, or is a stream, from which nothing can be taken.
    fn prepare_head(&mut self, key: QueueKey) -> Result<bool, Wait> {
        let (topology, context) = (&mut self.topology, &mut self.context);
        context.work.queues.push(key); // Whatever is left undone here, dispatch finishes.
        while topology.queues.get(key).is_some_and(|queue| queue.stream.is_none()) {
            dispatch::finish_pending(key, topology, &mut self.router, context)?;
            let queue = &mut topology.queues[key];
            queue.head_is_checked = false; // Its timer may be due later in this very turn.
            if !dispatch::drop_head_if_due(key, queue, context)? {
                return Ok(true);
            }
            context.check_budget()?;
        }
        Ok(false)
    }

    /// `is_sent` says that the message will stay in memory until a client has read it.
    fn take_head(&mut self, key: QueueKey, is_sent: bool) -> Result<Option<Taken>, Wait> {
        self.context.budget.spend(8);
        if !self.prepare_head(key)? {
            return Ok(None);
        }
        let (queue, context) = (&mut self.topology.queues[key], &mut self.context);
        let Some((message, entry)) = queue.head(&mut context.store)? else { return Ok(None) };
        if is_sent {
            dispatch::check_memory(queue, &entry, &context.memory)?;
        }
        let taken = Taken { queue: key, message, redelivered: entry.redelivered };
        if is_sent && !entry.surely_redelivered {
            queue
                .wait_statistics
                .count_delivery(Message::view(entry.bytes).envelope.arrived, context);
        }
        queue.take_head(message, &mut context.store);
        // What has expired behind it must not be counted among those that are left.
        while queue.consumers.first_in_line().is_none()
            && !context.budget.is_spent()
            && dispatch::drop_head_if_due(key, queue, context) == Ok(true)
        {}
        Ok(Some(taken))
    }
}

impl Taken {
    fn entry(self, store: &mut Store) -> Entry<'_> {
        Entry { redelivered: self.redelivered, ..self.message.read_loaded(store) }
    }
}

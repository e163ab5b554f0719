//! Finding messages at any depth of a queue, and moving, replaying or dropping them.
//!
//! A scan reads the messages that are ready or wait for a retry where they lie, and touches only
//! those that it is told to. So consumers can go on meanwhile, and a crash cannot harm a message that did not match.

use std::collections::VecDeque;
use std::ops::Range;

use super::Broker;
use crate::broker::keys::QueueKey;
use crate::broker::outcome::DropReason;
use crate::broker::queue::{Selector, StoredMessage, dead_letter};
use crate::broker::routing::{Duplicates, Route, WhenFull};
use crate::broker::trace::Transition;
use crate::broker::work::Wait;
use crate::message::{Draft, Envelope, Message};
use crate::store::{Entry, Fetch, LaneKey};

/// A pass over the messages of a queue, the highest priority first. It ends before the
/// messages that arrive after it has begun, so it cannot chase publishers or its own replays.
pub struct Scan {
    queue: QueueKey,
    selector: Selector,
    /// The sequences that are still to be read.
    remaining: VecDeque<(LaneKey, Range<u64>)>,
    /// Of the next message.
    position: u64,
}

/// A message that a scan has found. It must be used at once, before the broker does anything else.
#[derive(Clone, Copy)]
pub struct Found {
    queue: QueueKey,
    message: StoredMessage,
    /// How many messages the scan has passed to reach it. In a stream, its offset.
    pub position: u64,
}

/// Why a message stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NotMoved {
    NotDeadLetter,
    /// The destination is gone, or is exclusive to a client.
    NoQueue,
    QueueFull,
}

impl Broker {
    /// `from` is how many messages to skip. In a stream it is the offset to start at.
    pub fn begin_scan(&self, key: QueueKey, selector: Selector, from: u64) -> Scan {
        let (queue, store) = (&self.topology.queues[key], &self.context.store);
        let mut to_skip = from;
        let remaining = queue.lanes.iter().map(|lane| {
            let start = match queue.stream {
                Some(_) => from,
                None => store.sequence_after(lane, to_skip),
            };
            let counts = store.counts(lane);
            to_skip = to_skip.saturating_sub(counts.ready + counts.waiting);
            (lane, start..store.sequences(lane).end)
        });
        Scan { queue: key, selector, remaining: remaining.collect(), position: from }
    }

    /// The next message that matches, or `None` at the end. After a [`Wait`] it can be called again.
    pub fn find(&mut self, scan: &mut Scan) -> Result<Option<Found>, Wait> {
        let Some(queue) = self.topology.queues.get(scan.queue).filter(|it| !it.is_deleted) else {
            return Ok(None);
        };
        let (context, is_stream) = (&mut self.context, queue.stream.is_some());
        while let Some((lane, sequences)) = scan.remaining.front_mut() {
            let entry = match context.store.ready_or_waiting_from(*lane, sequences.start) {
                Fetch::Ready(entry) if entry.ticket.sequence < sequences.end => entry,
                Fetch::Loading if !sequences.is_empty() => return Err(Wait::Disk(*lane)),
                _ => {
                    scan.remaining.pop_front();
                    continue;
                }
            };
            let (ticket, message) = (entry.ticket, Message::view(entry.bytes));
            let position = if is_stream { ticket.sequence } else { scan.position };
            (sequences.start, scan.position) = (ticket.sequence + 1, position + 1);
            context.budget.spend(scan.selector.cost(&message));
            // Finding the next message takes a pass over the timers of its page.
            context.budget.spend(if queue.timers.is_empty() { 0 } else { 32 });
            // One that has expired is about to be discarded. Moving it would give it a new life.
            let expiry = queue.expiry_of(message.envelope).filter(|_| !is_stream);
            let has_expired = expiry.is_some_and(|expiry| expiry <= context.broker_time.now());
            if !has_expired && scan.selector.matches(&message) {
                let message = StoredMessage { lane: *lane, ticket };
                return Ok(Some(Found { queue: scan.queue, message, position }));
            }
            if context.budget.is_spent() {
                return Err(Wait::NextTurn);
            }
        }
        Ok(None)
    }

    /// Like [`find`](Self::find), for a caller that will store the message again.
    pub fn find_to_move(&mut self, scan: &mut Scan) -> Result<Option<Found>, Wait> {
        if self.context.store_is_behind() { Err(Wait::Store) } else { self.find(scan) }
    }

    pub fn read_found(&mut self, found: Found) -> Entry<'_> {
        found.message.read_loaded(&mut self.context.store)
    }

    /// Drops the message for good. It is counted as purged, and is not dead-lettered.
    pub fn drop_found(&mut self, found: Found) {
        self.take_found(found);
        let (queue, context) = (&mut self.topology.queues[found.queue], &mut self.context);
        let (ticket, reason) = (found.message.ticket, DropReason::Purged);
        context.trace.emit(&queue.vhost_name, || Transition::Died {
            queue: queue.name.clone(),
            sequence: ticket.sequence,
            reason,
        });
        queue.remove(found.message, context);
        queue.count_drops(reason, 1, context);
    }

    /// Moves the message to the end of `destination`. Its time to live starts again.
    pub fn move_found(&mut self, found: Found, destination: QueueKey) -> Result<(), NotMoved> {
        self.check_destination(found, destination)?;
        let draft = Draft { bytes: self.read_found(found).bytes.into() };
        self.transfer(found, draft, destination);
        Ok(())
    }

    /// Moves a dead letter to the end of the queue where it last died.
    pub fn replay_found(&mut self, found: Found) -> Result<(), NotMoved> {
        let letter = Message::view(found.message.read_loaded(&mut self.context.store).bytes);
        self.context.budget.spend(16 + letter.encoded_properties.len() / 16);
        let (name, message) = dead_letter::origin(&letter).ok_or(NotMoved::NotDeadLetter)?;
        let vhost = self.topology.vhosts.get(self.topology.queues[found.queue].vhost);
        let destination = vhost.and_then(|it| it.queue(name).ok()).ok_or(NotMoved::NoQueue)?;
        self.context.budget.spend_on_message(message.body.len());
        let draft = Draft::from(message);
        self.check_destination(found, destination)?;
        self.transfer(found, draft, destination);
        Ok(())
    }

    fn check_destination(&self, found: Found, destination: QueueKey) -> Result<(), NotMoved> {
        let queue = self.topology.queues.get(destination);
        let queue =
            queue.filter(|it| !it.is_deleted && it.owner.is_none()).ok_or(NotMoved::NoQueue)?;
        // A queue that would drop its own head to make room counts as full too.
        let (size, store) = (found.message.ticket.weight, &self.context.store);
        let is_full = queue.would_exceed_limit(1, size.into(), store)
            || queue.would_refuse(size as usize, store);
        if is_full { Err(NotMoved::QueueFull) } else { Ok(()) }
    }

    /// `draft` enters `destination` in the same commit in which the original leaves its queue.
    fn transfer(&mut self, found: Found, mut draft: Draft, destination: QueueKey) {
        let envelope = draft.message().envelope;
        let persistent = self.topology.queues[found.queue].treats_as_persistent(envelope);
        draft.set_envelope(Envelope { persistent, ..envelope });
        self.take_found(found);
        let (topology, context) = (&mut self.topology, &mut self.context);
        context.budget.spend_on_message(draft.bytes.len());
        let source = &topology.queues[found.queue];
        context.trace.emit(&source.vhost_name, || Transition::Moved {
            queue: source.name.clone(),
            sequence: found.message.ticket.sequence,
            destination: topology.queues[destination].name.clone(),
        });
        topology.enqueue(
            &Route::to_queue(destination),
            &mut draft,
            WhenFull::Wait,
            Duplicates::Keep,
            context,
        );
        topology.queues[found.queue].remove(found.message, context);
        if !context.work.urgent_queues.is_empty() {
            context.budget.end_slice();
        }
    }

    fn take_found(&mut self, Found { queue, message, .. }: Found) {
        self.context.budget.spend(16);
        self.context.store.take_out_of_order(message.lane, message.ticket);
        self.topology.queues[queue].head_is_checked = false;
        self.context.work.queues.push(queue); // It may have a new head, and it has more room.
    }
}

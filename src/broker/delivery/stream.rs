//! Applies a stream's retention, and sends its messages to its readers, each from its own place.
//!
//! Readers take turns in the queue's line, a batch each. One that must wait, for new messages or for
//! the disk, leaves the line, so it never holds up the others.

use std::mem;

use super::clients::Clients;
use super::dispatch::check_memory;
use super::output::Output;
use super::recipient::Recipient;
use crate::broker::context::Context;
use crate::broker::keys::{ConsumerKey, Destination, QueueKey};
use crate::broker::outcome::DropReason;
use crate::broker::queue::{OffsetLabeller, Queue, Reader, StoredMessage, Stream};
use crate::broker::schedule::Timer;
use crate::broker::work::Wait;
use crate::message::Message;
use crate::store::{Entry, Fetch, LaneKey};

/// How many messages a reader gets before the next reader has its turn.
const BATCH: usize = 256;

/// Why a reader's turn has ended.
enum TurnEnd {
    BatchDone,
    /// It can take no more.
    Blocked,
    CaughtUp,
    Stalled(Wait),
}

/// A stream and all that delivering from it needs.
struct Dispatcher<'a, O> {
    key: QueueKey,
    queue: &'a mut Queue,
    clients: &'a mut Clients,
    context: &'a mut Context,
    output: &'a mut O,
    labeller: OffsetLabeller,
}

/// Works on a stream until it has nothing left to do, or must wait.
pub fn dispatch_stream(
    key: QueueKey,
    queue: &mut Queue,
    clients: &mut Clients,
    context: &mut Context,
    output: &mut impl Output,
) -> Result<(), Wait> {
    // It is taken out for a moment, so that it and the rest of the queue can both be changed.
    let Some(mut stream) = queue.stream.take() else { return Ok(()) };
    let mut dispatcher =
        Dispatcher { key, queue, clients, context, output, labeller: OffsetLabeller::default() };
    if let Err(wait) = dispatcher.apply_retention(&mut stream) {
        dispatcher.context.work.wake_after(wait, Destination::Queue(key));
    }
    let result = dispatcher.serve_readers(&mut stream);
    queue.stream = Some(stream);
    result
}

impl<O: Output> Dispatcher<'_, O> {
    fn serve_readers(&mut self, stream: &mut Stream) -> Result<(), Wait> {
        if stream.readers.is_empty() {
            return Ok(());
        }
        let mut returning = mem::take(&mut stream.stalled);
        if stream.follow_syncs(&mut self.context.store) {
            returning.append(&mut stream.caught_up);
        }
        if stream.has_unsynced_messages() {
            self.context.work.waiting_for_sync.insert(Destination::Queue(self.key));
        }
        self.context.budget.spend(returning.len());
        returning.into_iter().for_each(|consumer| self.queue.consumers.join_line(consumer, 0));

        while !self.queue.is_paused
            && let Some(consumer) = self.queue.consumers.first_in_line()
        {
            match self.serve_reader(stream, consumer) {
                TurnEnd::BatchDone => self.queue.consumers.rotate(),
                TurnEnd::Blocked => self.queue.consumers.leave_line(),
                TurnEnd::CaughtUp => {
                    self.queue.consumers.leave_line();
                    stream.caught_up.insert(consumer);
                }
                TurnEnd::Stalled(wait) => {
                    self.queue.consumers.leave_line();
                    stream.stalled.insert(consumer);
                    self.context.work.wake_after(wait, Destination::Queue(self.key));
                }
            }
            stream.positions.save(consumer, self.context);
            self.context.check_budget()?;
        }
        Ok(())
    }

    /// Gives the reader that is first in line its turn.
    fn serve_reader(&mut self, stream: &mut Stream, consumer: ConsumerKey) -> TurnEnd {
        let (lane, end) = (stream.lane, stream.synced_end());
        // A reader that has been cancelled may still have a place in the line.
        let Some(reader) = stream.readers.get_mut(&consumer) else { return TurnEnd::Blocked };
        if let Err(wait) = reader.find_start(lane, self.context) {
            return TurnEnd::Stalled(wait);
        }
        let mut position = stream.positions.of(consumer);
        let turn_end = (0..BATCH).find_map(|_| {
            match self.send_next((consumer, reader), lane, end) {
                Ok(unacked) => position.iter_mut().for_each(|it| it.unacked.extend(unacked)),
                Err(turn_end) => return Some(turn_end),
            }
            self.context.check_budget().is_err().then_some(TurnEnd::BatchDone)
        });
        position.into_iter().for_each(|position| position.next = Some(reader.next));
        turn_end.unwrap_or(TurnEnd::BatchDone)
    }

    /// Moves the reader past its next message below the offset `end`, and sends it that message
    /// unless its filter leaves it out. Returns the offset if the reader must ack it.
    fn send_next(
        &mut self,
        (consumer, reader): (ConsumerKey, &mut Reader),
        lane: LaneKey,
        end: u64,
    ) -> Result<Option<u64>, TurnEnd> {
        let Self { key, queue, clients, context, output, labeller } = self;
        if reader.next >= end {
            return Err(TurnEnd::CaughtUp);
        }
        let mut recipient = Recipient::if_able(consumer, queue, clients, &mut context.trace)
            .ok_or(TurnEnd::Blocked)?;
        let entry = match context.store.ready_from(lane, reader.next) {
            Fetch::Ready(entry) if entry.ticket.sequence < end => entry,
            Fetch::Loading => return Err(TurnEnd::Stalled(Wait::Disk(lane))),
            Fetch::Ready(_) | Fetch::Empty => return Err(TurnEnd::CaughtUp),
        };
        let (ticket, message) = (entry.ticket, Message::view(entry.bytes));
        context.budget.spend_on_message(if entry.large_bytes.is_some() {
            0
        } else {
            entry.bytes.len()
        });
        let is_wanted = reader.wants(&message);
        let must_ack = is_wanted && !recipient.auto_ack;
        if is_wanted {
            check_memory(queue, &entry, &context.memory).map_err(TurnEnd::Stalled)?;
            let (entry, message) =
                (Entry { redelivered: false, ..entry }, labeller.label(message, ticket.sequence));
            recipient.send(queue, &entry, message, *output);
            recipient.track((*key, queue), StoredMessage { lane, ticket }, false, context);
        }
        reader.next = ticket.sequence + 1;
        Ok(must_ack.then_some(ticket.sequence))
    }

    fn apply_retention(&mut self, stream: &mut Stream) -> Result<(), Wait> {
        let retention = self.queue.settings.retention.as_deref().copied().unwrap_or_default();
        self.count_drops(stream, DropReason::MaxLength, |stream, context| {
            stream.limit_size(retention, context)
        })?;
        if let Some(max_age) = retention.max_age.filter(|_| !self.queue.head_is_checked)
            && let Some(next) =
                self.count_drops(stream, DropReason::Expired, |stream, context| {
                    stream.limit_age(max_age, context)
                })?
        {
            let moment = self.context.broker_time.moment_of(next);
            self.context.schedule.set(Timer::MessageExpiry(self.key), moment);
            self.queue.head_is_checked = true;
        }
        Ok(())
    }

    /// Runs `drop`, and counts the messages that it removes.
    fn count_drops<T>(
        &mut self,
        stream: &mut Stream,
        reason: DropReason,
        drop: impl FnOnce(&mut Stream, &mut Context) -> T,
    ) -> T {
        let before = self.context.store.counts(stream.lane).ready;
        let result = drop(stream, self.context);
        let left = self.context.store.counts(stream.lane).ready;
        if left < before {
            self.queue.count_drops(reason, before - left, self.context);
            if left == 0 {
                stream.save_end(self.context);
            }
        }
        result
    }
}

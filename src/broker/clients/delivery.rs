//! The two ends of a delivery: a message is handed to a channel, and later settled.
//!
//! In between it counts against its consumer's window and its channel's, once.

use super::Channel;
use super::{Clients, Consumer, Crowded, Outcome, Run, Source, Standing, Taker, Unacked, Window};
use crate::amqp::Content;
use crate::amqp::method::{BasicDeliver, BasicGetOk};
use crate::arena::{Arena, Key};
use crate::broker::agenda::Timer;
use crate::broker::context::Context;
use crate::broker::firehose;
use crate::broker::message::Message;
use crate::broker::queue::{Queue, Taken};
use crate::broker::trace::Transition;
use crate::store::Entry;
use crate::time::Moment;

/// Ack deadlines are rounded up to this many microseconds, so that deliveries can share one.
const DEADLINE_GRAIN: u64 = 50_000;

/// Takes messages from the head of one queue to channels.
pub struct Courier<'a> {
    pub clients: &'a mut Clients,
    pub key: Key<Queue>,
    pub queue: &'a mut Queue,
}

impl Courier<'_> {
    /// The consumer whose turn it is. Those before it that have no room are parked until they have.
    #[inline(always)]
    pub fn next_taker(&mut self, context: &mut Context) -> Option<Taker> {
        let Clients { connections, channels, consumers, .. } = &mut *self.clients;
        loop {
            let key = self.queue.consumers.next()?;
            let Some(consumer) = consumers.get_mut(key) else {
                self.queue.consumers.step_aside();
                continue;
            };
            let channel = &mut channels[consumer.channel];
            let output = &mut connections[channel.connection].output;
            let reason = if consumer.window.is_full() {
                Crowded::Prefetch
            } else if !consumer.no_ack && channel.is_full() {
                channel.parked.push(key);
                Crowded::ChannelPrefetch
            } else if !output.has_room_on(channel.number) {
                output.parked.push(key);
                Crowded::Output
            } else {
                let Consumer { channel, no_ack, .. } = *consumer;
                return Some(Taker { channel, consumer: Some(key), no_ack });
            };
            consumer.standing = Standing::Parked(reason);
            self.queue.consumers.step_aside();
            context.trace.emit(&self.queue.vhost_name, || Transition::PassedOver {
                queue: self.queue.name.clone(),
                consumer: consumer.tag.clone(),
                reason,
            });
        }
    }

    /// Writes `basic.deliver` or `basic.get-ok` and the content. Only the latter says what is `left`.
    #[inline(always)]
    pub fn send(&mut self, taker: Taker, entry: &Entry, message: &Message, left: u64) {
        let counted = (self.queue.settings.counts_deliveries && entry.returns > 0)
            .then(|| message.properties_with_header("x-delivery-count", entry.returns.into()));
        let mut content = Content { shared: entry.shared, ..message.content() };
        content.properties = counted.as_deref().unwrap_or(content.properties);

        let Clients { connections, channels, consumers, mailroom, .. } = &mut *self.clients;
        let channel = &mut channels[taker.channel];
        channel.last_delivery_tag += 1;
        let Channel { number, last_delivery_tag: delivery_tag, .. } = *channel;
        let connection = &mut connections[channel.connection];
        let outbox = mailroom.outbox(channel.connection, &mut connection.output, number);
        let (redelivered, Message { exchange, routing_key, .. }) = (entry.redelivered, *message);
        if let Some(consumer) = taker.consumer {
            let consumer_tag = consumers[consumer].tag.as_bytes();
            let deliver =
                BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
            outbox.method(number, deliver);
            outbox.content(number, content, connection.frame_max);
            connection.output.note_delivery();
            self.queue.consumers.rotate();
        } else {
            let message_count = left.try_into().unwrap_or(u32::MAX);
            let get_ok =
                BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count };
            outbox.method(number, get_ok);
            outbox.content(number, content, connection.frame_max);
        }
    }

    /// The head has been sent. It is now the channel's to settle, or with `no_ack` gone.
    #[inline(always)]
    pub fn hand_over(&mut self, taker: Taker, taken: Taken, context: &mut Context) {
        self.report(taker, taken, context);
        let Taken { lane, ticket, .. } = taken;
        if taker.no_ack {
            return context.store.settle(lane, ticket);
        }
        let channel = &mut self.clients.channels[taker.channel];
        let mut timeout = self.queue.settings.consumer_timeout.or(context.limits.consumer_timeout);
        if let Some(consumer) = taker.consumer.map(|key| &mut self.clients.consumers[key]) {
            consumer.window.used += 1;
            channel.window.used += 1;
            timeout = consumer.timeout.or(timeout);
        }
        let deadline = timeout.map(|timeout| {
            let deadline =
                Moment((context.now.moment + timeout).0.next_multiple_of(DEADLINE_GRAIN));
            context.agenda.timers.set(Timer::AckTimeout(taker.channel), deadline);
            deadline
        });
        let source = Source { queue: self.key, lane, consumer: taker.consumer, deadline };
        channel.unacked.push(channel.last_delivery_tag, source, ticket);
    }

    /// Counts and traces a delivery.
    #[inline(always)]
    fn report(&mut self, taker: Taker, taken: Taken, context: &mut Context) {
        let Taken { ticket, redelivered, .. } = taken;
        for traffic in [&mut self.queue.traffic, &mut context.traffic] {
            traffic.delivered += 1;
            traffic.fetched += u64::from(taker.consumer.is_none());
            traffic.redelivered += u64::from(redelivered);
        }
        context.trace.emit(&self.queue.vhost_name, || Transition::Delivered {
            queue: self.queue.name.clone(),
            sequence: ticket.sequence,
            consumer: taker.consumer.map(|key| self.clients.consumers[key].tag.clone()),
            redelivered,
        });
        if context.firehose.is_on() {
            firehose::tap_delivery(self, taker.channel, taken, context);
        }
    }
}

/// Ends deliveries of one channel: frees their windows, and tells their queues.
pub struct Settler<'a> {
    window: &'a mut Window,
    consumers: &'a mut Arena<Consumer>,
    queues: &'a mut Arena<Queue>,
    context: &'a mut Context,
}

impl Settler<'_> {
    /// Lets `pick` choose among the channel's unacked deliveries and settle them.
    #[inline(always)]
    pub fn with<R>(
        clients: &mut Clients,
        channel: Key<Channel>,
        queues: &mut Arena<Queue>,
        context: &mut Context,
        pick: impl FnOnce(&mut Unacked, &mut Settler) -> R,
    ) -> R {
        let (channel, consumers) = (&mut clients.channels[channel], &mut clients.consumers);
        let mut settler = Settler { window: &mut channel.window, consumers, queues, context };
        let result = pick(&mut channel.unacked, &mut settler);
        channel.unpark_if_room(consumers, context);
        result
    }

    #[inline(always)]
    pub fn settle(&mut self, run: &mut Run, mask: u64, outcome: Outcome) {
        run.outstanding &= !mask;
        if let Some(key) = run.source.consumer {
            let count = u64::from(mask.count_ones());
            self.window.used -= count;
            if let Some(consumer) = self.consumers.get_mut(key) {
                consumer.window.used -= count;
                if consumer.standing == Standing::Parked(Crowded::Prefetch) {
                    self.context.agenda.unparked.push(key);
                }
            }
        }
        let Some(queue) = self.queues.get_mut(run.source.queue) else { return };
        let is_deferred = self.context.agenda.budget.is_spent();
        if is_deferred {
            queue.unsettled.push_back((run.part(mask), outcome));
        } else {
            queue.settle(run, mask, outcome, self.context);
        }
        if is_deferred || outcome != Outcome::Acked {
            self.context.agenda.queues.push(run.source.queue);
        }
    }
}

//! The two ends of a delivery: a message is handed to a channel, and its answer is collected.
//!
//! In between it counts against its consumer's window and its channel's, once. The channel
//! *answers* a delivery, with an ack, a nack or its own end; the queue then *settles* the message.

use super::{
    Channel, Clients, Connection, Consumer, Crowded, Mailroom, Outcome, Run, Source, Standing,
    Unacked, Window,
};
use crate::arena::{Arena, Key};
use crate::broker::agenda::Timer;
use crate::broker::context::Context;
use crate::broker::firehose;
use crate::broker::message::Message;
use crate::broker::name::Name;
use crate::broker::queue::{Queue, Taken};
use crate::broker::trace::Transition;
use crate::protocols::amqp::codec::Content;
use crate::protocols::amqp::codec::method::{BasicDeliver, BasicGetOk};
use crate::store::Entry;
use crate::time::Moment;

/// Ack deadlines are rounded up to this many microseconds, so that deliveries can share one.
const DEADLINE_GRAIN: u64 = 50_000;

/// Carries messages to one consumer, or to a channel's `basic.get`.
pub struct Courier<'a> {
    consumer: Option<(Key<Consumer>, &'a mut Consumer)>,
    no_ack: bool,
    channel_key: Key<Channel>,
    channel: &'a mut Channel,
    connection: &'a mut Connection,
    mailroom: &'a mut Mailroom,
}

impl<'a> Courier<'a> {
    /// `None` if the consumer is gone.
    #[inline(always)]
    pub fn to_consumer(clients: &'a mut Clients, key: Key<Consumer>) -> Option<Self> {
        let Clients { connections, channels, consumers, mailroom, .. } = clients;
        let consumer = consumers.get_mut(key)?;
        let Consumer { channel: channel_key, no_ack, .. } = *consumer;
        let channel = &mut channels[channel_key];
        let connection = &mut connections[channel.connection];
        Some(Self {
            consumer: Some((key, consumer)),
            no_ack,
            channel_key,
            channel,
            connection,
            mailroom,
        })
    }

    pub fn to_getter(clients: &'a mut Clients, channel_key: Key<Channel>, no_ack: bool) -> Self {
        let Clients { connections, channels, mailroom, .. } = clients;
        let channel = &mut channels[channel_key];
        let connection = &mut connections[channel.connection];
        Self { consumer: None, no_ack, channel_key, channel, connection, mailroom }
    }

    /// If the consumer has no room, parks it until it has, and says why.
    #[inline(always)]
    pub fn park_if_crowded(&mut self) -> Option<(Crowded, &Name)> {
        let (key, consumer) = self.consumer.as_mut()?;
        let reason = if consumer.window.is_full() {
            Crowded::Prefetch
        } else if !self.no_ack && self.channel.is_full() {
            self.channel.parked.push(*key);
            Crowded::ChannelPrefetch
        } else if !self.connection.output.has_room_on(self.channel.number) {
            self.connection.output.parked.push(*key);
            Crowded::Output
        } else {
            return None;
        };
        consumer.standing = Standing::Parked(reason);
        Some((reason, &consumer.tag))
    }

    /// Writes `basic.deliver`, or `basic.get-ok` with the count of what is `left`, and the content.
    #[inline(always)]
    pub fn send(&mut self, queue: &Queue, entry: &Entry, message: &Message, left: u64) {
        let counted = (entry.returns > 0 && queue.settings.counts_deliveries)
            .then(|| message.properties_with_header("x-delivery-count", entry.returns.into()));
        let mut content = Content { shared: entry.shared, ..message.content() };
        content.properties = counted.as_deref().unwrap_or(content.properties);

        self.channel.last_delivery_tag += 1;
        let Channel { connection, number, last_delivery_tag: delivery_tag, .. } = *self.channel;
        let (redelivered, Message { exchange, routing_key, .. }) = (entry.redelivered, *message);
        let outbox = self.mailroom.outbox(connection, &mut self.connection.output, number);
        if let Some((_, consumer)) = &self.consumer {
            let consumer_tag = consumer.tag.as_bytes();
            outbox.method(
                number,
                BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key },
            );
        } else {
            let message_count = left.try_into().unwrap_or(u32::MAX);
            outbox.method(
                number,
                BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count },
            );
        }
        outbox.content(number, content, self.connection.frame_max);
        if self.consumer.is_some() {
            self.connection.output.note_delivery();
        }
    }

    /// The message has been sent. It is now the channel's to answer, or with `no_ack` gone.
    #[inline(always)]
    pub fn hand_over(
        &mut self,
        key: Key<Queue>,
        queue: &mut Queue,
        taken: Taken,
        context: &mut Context,
    ) {
        self.report(queue, taken, context);
        let Taken { lane, ticket, .. } = taken;
        if self.no_ack {
            return context.store.settle(lane, ticket);
        }
        let mut timeout = queue.settings.consumer_timeout.or(context.limits.consumer_timeout);
        if let Some((_, consumer)) = &mut self.consumer {
            consumer.window.used += 1;
            self.channel.window.used += 1;
            timeout = consumer.timeout.or(timeout);
        }
        let deadline = timeout.map(|timeout| {
            let deadline =
                Moment((context.now.moment + timeout).0.next_multiple_of(DEADLINE_GRAIN));
            context.agenda.timers.set(Timer::AckTimeout(self.channel_key), deadline);
            deadline
        });
        let consumer = self.consumer.as_ref().map(|(key, _)| *key);
        let source = Source { queue: key, lane, consumer, deadline };
        self.channel.unacked.push(self.channel.last_delivery_tag, source, ticket);
    }

    /// Counts and traces a delivery.
    #[inline(always)]
    fn report(&self, queue: &mut Queue, taken: Taken, context: &mut Context) {
        let Taken { ticket, redelivered, .. } = taken;
        queue.traffic.count_delivery(self.consumer.is_none(), redelivered);
        context.traffic.count_delivery(self.consumer.is_none(), redelivered);
        context.trace.emit(&queue.vhost_name, || Transition::Delivered {
            queue: queue.name.clone(),
            sequence: ticket.sequence,
            channel: self.channel_key,
            consumer: self.consumer.as_ref().map(|(_, consumer)| consumer.tag.clone()),
            redelivered,
        });
        if context.firehose.is_on() {
            firehose::tap_delivery(self.connection, self.channel, queue, taken, context);
        }
    }
}

/// Takes one channel's answers: frees their windows, and has their queues settle the messages.
pub struct Collector<'a> {
    window: &'a mut Window,
    consumers: &'a mut Arena<Consumer>,
    queues: &'a mut Arena<Queue>,
    context: &'a mut Context,
}

impl Collector<'_> {
    /// Lets `pick` choose among the channel's unacked deliveries and collect them.
    #[inline(always)]
    pub fn with<R>(
        clients: &mut Clients,
        channel: Key<Channel>,
        queues: &mut Arena<Queue>,
        context: &mut Context,
        pick: impl FnOnce(&mut Unacked, &mut Collector) -> R,
    ) -> R {
        let (channel, consumers) = (&mut clients.channels[channel], &mut clients.consumers);
        let mut collector = Collector { window: &mut channel.window, consumers, queues, context };
        let result = pick(&mut channel.unacked, &mut collector);
        channel.unpark_if_room(consumers, context);
        result
    }

    #[inline(always)]
    pub fn collect(&mut self, run: &mut Run, mask: u64, outcome: Outcome) {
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

//! The end of a shovel that consumes. It takes no more messages than the shovel has room for.

use std::collections::BTreeSet;

use super::connections::Connections;
use super::definition::Quota;
use super::end::{CHANNEL, End, EndEvent, Failure, Handled, WAS_SUBSCRIBED};
use super::in_flight::{HeldMessage, InFlight};
use super::memory::Allowance;
use super::stream_cursor::StreamCursor;
use crate::broker::name::Name;
use crate::message::TableBuf;
use crate::protocols::amqp::client::{Event, Message};
use crate::protocols::amqp::codec::Method;
use crate::protocols::amqp::codec::method::{
    BasicCancel, BasicConsume, BasicDeliver, BasicNack, BasicQos, QueueBind, QueueUnbind,
};
use crate::time::Moment;

pub struct Source {
    pub end: End,
    pub arguments: TableBuf,
    pub consumer_tag: String,
    /// Set if it reads a stream.
    pub cursor: Option<StreamCursor>,
    pub prefetch: u16,
    pub quota: Quota,
    /// How many messages are to have been forwarded in the end.
    pub goal: u64,
    pub consumer: Consumer,
    /// Set while the next delivery has a body that is too large for the shovel's share of memory.
    pub large: Option<LargeBody>,
    /// Whether it is an MQTT source whose topics say where its messages go.
    pub needs_topic: bool,
    /// What an MQTT session may still subscribe to, from earlier definitions of the shovel.
    pub old_filters: BTreeSet<Name>,
    /// The URI of the broker that has last confirmed the subscription.
    pub subscribed_at: Option<String>,
}

/// Each has the size of the body.
#[derive(Clone, Copy)]
pub enum LargeBody {
    /// Nothing has been read since this time, for lack of memory.
    Waiting(Moment, usize),
    Admitted(usize),
    Skipped(usize),
}

/// The shovel's subscription on the present connection.
#[derive(Default)]
pub struct Consumer {
    /// How many messages had been set aside when it subscribed. `None` until it has.
    set_aside_before: Option<usize>,
    tag: Option<String>,
}

impl Source {
    pub fn wants_more(&self, in_flight: &InFlight) -> bool {
        match self.large {
            Some(large) => !matches!(large, LargeBody::Waiting(..)),
            None => wants_more(in_flight, self.goal),
        }
    }

    /// Goes on reading the message that waits for memory.
    pub fn admit(&mut self, connections: &mut Connections) {
        if let (Some(LargeBody::Waiting(_, size)), Some(key)) = (self.large, self.end.connection) {
            self.large = Some(LargeBody::Admitted(size));
            connections.all[key].inbox.reserve(size);
            connections.all[key].has_input = true;
        }
    }

    /// If reading has stopped at a large body, decides whether to wait for memory or to skip it.
    fn handle_large_body(&mut self, connections: &mut Connections, largest: usize, now: Moment) {
        let Some(key) = self.end.connection else { return self.large = None };
        let connection = &mut connections.all[key];
        let Some(size) = connection.inbox.take_oversize() else { return };
        // An end that is closing must get past the body to hear the broker's answer.
        if size > largest || !self.end.is_ready() {
            self.large = Some(LargeBody::Skipped(size));
            connection.inbox.skip_body();
            connection.has_input = true;
        } else {
            self.large = Some(LargeBody::Waiting(now, size));
        }
    }

    /// `copy` makes the message that is to be published from a delivery, which may be large.
    pub fn receive(
        &mut self,
        connections: &mut Connections,
        in_flight: &mut InFlight,
        allowance: Allowance,
        now: Moment,
        copy: impl Fn(BasicDeliver, Message, bool) -> Result<HeldMessage, Failure>,
    ) {
        if let Some(key) = self.end.connection {
            connections.all[key].inbox.body_limit = Some(match self.large {
                Some(LargeBody::Admitted(size)) => size,
                _ => allowance.ordinary_body(),
            });
        }
        let (name, was_confirmed) = (self.end.name.clone(), self.consumer.tag.is_some());
        let place = &self.end.place;
        let names = [&place.queue, &place.exchange, &place.routing_key].map(Option::clone);
        let (prefetch_count, wants_events) = (self.prefetch, self.wants_more(in_flight));
        let received =
            self.end.receive(connections, now, wants_events, |client, event| match event {
                EndEvent::Opened(length) => {
                    if self.quota == Quota::QueueLength {
                        self.goal = self.goal.min(in_flight.forwarded + u64::from(length));
                    }
                    if let [Some(queue), Some(exchange), key] = &names {
                        let routing_key = key.as_deref().unwrap_or_default();
                        let bind = QueueBind { queue, exchange, routing_key, ..Default::default() };
                        client.send(CHANNEL, bind);
                    }
                    client.send(CHANNEL, BasicQos { prefetch_count, ..Default::default() });
                    Ok(Handled::Continue)
                }
                EndEvent::Client(Event::Method(_, Method::BasicQosOk(_))) => {
                    Ok(Handled::SetUpIsDone)
                }
                EndEvent::Client(Event::Method(_, Method::BasicConsumeOk(ok))) => {
                    // Only now, since a queue may delete itself when it has no consumer.
                    if let Some(earlier) = self.consumer.tag.replace(ok.consumer_tag.into()) {
                        client.send(CHANNEL, BasicCancel { consumer_tag: &earlier, no_wait: true });
                    }
                    Ok(Handled::Continue)
                }
                EndEvent::Client(Event::Method(_, Method::BasicCancel(_))) => {
                    Err("the broker cancelled the consumer; has the queue been deleted?".into())
                }
                EndEvent::Client(Event::Message(
                    message @ Message { method: Method::BasicDeliver(delivery), .. },
                )) => {
                    if let Some(cursor) = &mut self.cursor {
                        cursor.note_delivery(delivery.delivery_tag, message.properties);
                    }
                    let large = self.large.take();
                    if let Some(LargeBody::Skipped(size)) = large {
                        let obstacle = format!(
                            "a body of {size} bytes is over the {} that a shovel can carry under this broker's --memory-limit",
                            allowance.largest_body
                        );
                        in_flight.set_aside(&name, delivery.delivery_tag, obstacle, None);
                    } else if self.needs_topic && delivery.routing_key.is_empty() {
                        let obstacle = "its topic is over the 255 bytes of a routing key".into();
                        in_flight.set_aside(&name, delivery.delivery_tag, obstacle, None);
                    } else {
                        in_flight.add(copy(delivery, message, large.is_some())?);
                    }
                    // After a large body, the ordinary limit must be set again.
                    Ok(if large.is_none() && wants_more(in_flight, self.goal) {
                        Handled::Continue
                    } else {
                        Handled::Pause
                    })
                }
                EndEvent::Client(_) => Ok(Handled::Continue),
            });
        if received.is_err() {
            // A connection that ended so early may have replaced a lost session by an empty one.
            self.subscribed_at.take_if(|_| self.consumer.tag.is_none());
            self.consumer = Consumer::default();
            self.cursor.iter_mut().for_each(StreamCursor::forget_deliveries);
            in_flight.handle_source_lost();
        } else if !was_confirmed && self.consumer.tag.is_some() {
            self.subscribed_at = Some(self.end.uri());
        }
        self.handle_large_body(connections, allowance.largest_body, now);
    }

    /// Subscribes if it has not. Messages that are set aside stay unacked and use up a consumer's
    /// prefetch, so once they have taken half of it, a new consumer replaces the old. In a stream
    /// that would only start at the same messages again.
    pub fn consume(&mut self, connections: &mut Connections, in_flight: &InFlight) {
        let (set_aside, half) =
            (in_flight.set_aside_count(), usize::from(self.prefetch).div_ceil(2));
        let before = self.consumer.set_aside_before;
        if before.is_none_or(|before| set_aside >= before + half && self.cursor.is_none())
            && let Some(client) = self.end.client(connections)
        {
            let queue = self.end.place.queue.as_deref().unwrap_or_default();
            for old in &self.old_filters {
                client.send(CHANNEL, QueueUnbind { queue: old, ..Default::default() });
            }
            let resumed = if self.end.place.is_mqtt() {
                let was_subscribed = self.subscribed_at == Some(self.end.uri());
                Some(TableBuf::default().with(WAS_SUBSCRIBED, was_subscribed))
            } else {
                self.cursor.as_ref().map(|it| it.resume(self.arguments.as_table()))
            };
            let arguments = resumed.as_ref().unwrap_or(&self.arguments).as_table();
            let consumer_tag = &self.consumer_tag;
            client.send(
                CHANNEL,
                BasicConsume { queue, consumer_tag, arguments, ..Default::default() },
            );
            self.consumer.set_aside_before = Some(set_aside);
        }
    }

    pub fn acknowledge(&mut self, connections: &mut Connections, in_flight: &mut InFlight) {
        self.cursor.iter_mut().for_each(|cursor| cursor.advance(in_flight.oldest_held()));
        if let Some(client) = self.end.client(connections) {
            in_flight.take_acks().for_each(|ack| client.send(CHANNEL, ack));
        }
    }

    /// Has the source deliver these messages again.
    pub fn requeue(&mut self, connections: &mut Connections, tags: &[u64]) {
        let Some(client) = self.end.client(connections) else { return };
        for &delivery_tag in tags {
            client.send(CHANNEL, BasicNack { delivery_tag, multiple: false, requeue: true });
        }
        if let Some(cursor) = self.cursor.as_mut().filter(|_| !tags.is_empty()) {
            // A stream does that only for a new consumer.
            cursor.forget_deliveries();
            if let Some(tag) = &std::mem::take(&mut self.consumer).tag {
                client.send(CHANNEL, BasicCancel { consumer_tag: tag, no_wait: true });
            }
        } else if let Some(before) = &mut self.consumer.set_aside_before {
            *before = before.saturating_sub(tags.len());
        }
    }

    /// Stops an exchange from filling the shovel's queue. What the queue holds stays there.
    pub fn unbind(&self, connections: &mut Connections) {
        let place = &self.end.place;
        let client = self.end.client(connections);
        if let (Some(client), Some(queue), Some(exchange)) = (client, &place.queue, &place.exchange)
        {
            let routing_key = place.routing_key.as_deref().unwrap_or_default();
            client
                .send(CHANNEL, QueueUnbind { queue, exchange, routing_key, ..Default::default() });
        }
    }
}

fn wants_more(in_flight: &InFlight, goal: u64) -> bool {
    in_flight.has_room() && in_flight.forwarded + in_flight.held() < goal
}

//! The host's way into its own broker. To the broker it is an ordinary, trusted connection.

mod message;
pub(super) mod pipe;
mod topology;
mod wire;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

pub use message::{Delivery, Message};
use topology::short;
pub use topology::{Binding, Exchange, Queue, Value};
use wire::{PUBLISHES, REQUESTS, Wire};

use super::{Error, Handle, Server};
use crate::protocols::amqp::codec::method::*;

/// What the frame of a content header holds beside the properties.
const HEADER_OVERHEAD: usize = crate::protocols::amqp::codec::frame::OVERHEAD + 12;

/// With this much unsent, a publish waits.
const OUTPUT_ROOM: usize = 64 << 10;

/// A connection to the broker from within its process, with no socket and no login.
///
/// [`Server::link`] gives one that turns the server whenever it waits, so a single thread serves
/// both the host and the network. [`Handle::link`] gives one for a thread of its own.
///
/// A call that the broker refuses fails with its reason, and the link can be used on. No call but
/// [`receive`](Self::receive) waits for more than 30 seconds.
///
/// ```
/// use leveret::{Config, Message, Queue, Server};
/// use std::time::Duration;
///
/// let mut server = Server::bind(Config::in_memory().port(0))?;
/// let mut link = server.link("/")?;
/// link.declare_queue(&Queue::durable("jobs"))?;
/// link.publish("", "jobs", &Message::new("resize").persistent())?;
/// link.wait_for_confirms()?;
///
/// link.consume("jobs", 10)?;
/// let job = link.receive(Duration::from_secs(5))?.expect("a job");
/// assert_eq!(job.body(), b"resize");
/// link.ack(&job)?;
/// # Ok::<(), leveret::Error>(())
/// ```
pub struct Link<'a> {
    wire: Wire<'a>,
    /// The channel of the latest consumer.
    last_channel: u16,
    has_told_of_stop: bool,
}

impl<'a> Link<'a> {
    pub(super) fn open(
        handle: Handle,
        server: Option<&'a mut Server>,
        vhost: &str,
    ) -> Result<Self, Error> {
        let wire = Wire::open(handle, server, short(vhost)?)?;
        Ok(Self { wire, last_channel: PUBLISHES, has_told_of_stop: false })
    }

    /// Makes a queue, unless the same one exists. Returns its name.
    pub fn declare_queue(&mut self, queue: &Queue) -> Result<String, Error> {
        let table = queue.arguments.to_table()?;
        let &Queue { durable, exclusive, .. } = queue;
        let (queue, arguments) = (short(&queue.name)?, table.as_table());
        let declare = QueueDeclare { queue, durable, exclusive, arguments, ..Default::default() };
        self.wire.request(REQUESTS, declare)
    }

    /// Makes an exchange, unless the same one exists.
    pub fn declare_exchange(&mut self, exchange: &Exchange) -> Result<(), Error> {
        let table = exchange.arguments.to_table()?;
        let (kind, durable, arguments) =
            (short(&exchange.kind)?, exchange.durable, table.as_table());
        let exchange = short(&exchange.name)?;
        let declare = ExchangeDeclare { exchange, kind, durable, arguments, ..Default::default() };
        self.wire.request(REQUESTS, declare).map(drop)
    }

    /// Makes a binding, unless it exists.
    pub fn bind(&mut self, binding: &Binding) -> Result<(), Error> {
        let table = binding.arguments.to_table()?;
        let (queue, exchange) = (short(&binding.queue)?, short(&binding.exchange)?);
        let (routing_key, arguments) = (short(&binding.key)?, table.as_table());
        let bind = QueueBind { queue, exchange, routing_key, arguments, ..Default::default() };
        self.wire.request(REQUESTS, bind).map(drop)
    }

    /// Sends a message without waiting for its confirm. If this fails, it has not been sent.
    ///
    /// The exchange `""` routes to the queue that `routing_key` names. Once a message has been
    /// refused, this fails until [`wait_for_confirms`](Self::wait_for_confirms) has reported that.
    pub fn publish(
        &mut self,
        exchange: &str,
        routing_key: &str,
        message: &Message,
    ) -> Result<(), Error> {
        let (exchange, routing_key) = (short(exchange)?.as_bytes(), short(routing_key)?.as_bytes());
        let properties = message.properties()?;
        if properties.len() + HEADER_OVERHEAD > self.wire.client.frame_max() as usize {
            return Err(Error::new("the message's headers do not fit in a frame"));
        }
        self.wire.wait_until("take more", |wire| wire.client.outbox.len() < OUTPUT_ROOM)?;
        self.wire.check()?;
        self.wire.heard.publish_failure.clone().map_or(Ok(()), Err)?;
        let mandatory = message.mandatory;
        let publish = BasicPublish { exchange, routing_key, mandatory, ..Default::default() };
        self.wire.client.publish(PUBLISHES, publish, &properties, message.body);
        self.wire.heard.unconfirmed.push_back(false);
        self.wire.send_soon()
    }

    /// Waits until the broker has taken responsibility for every message published so far.
    ///
    /// It fails if any message since the last such failure was refused. Then some of the others
    /// may have been taken, and some not.
    pub fn wait_for_confirms(&mut self) -> Result<(), Error> {
        self.wire.wait_until("confirm", |wire| wire.heard.unconfirmed.is_empty())?;
        self.wire.heard.publish_failure.take().map_or(Ok(()), Err)
    }

    /// Subscribes to a queue, with at most `prefetch` of its messages unacked at a time.
    pub fn consume(&mut self, queue: &str, prefetch: u16) -> Result<(), Error> {
        if prefetch == 0 {
            return Err(Error::new("the prefetch must be at least 1"));
        }
        let (queue, channel) = (short(queue)?, self.last_channel.saturating_add(1));
        self.wire.client.send(channel, ChannelOpen::default());
        self.wire.client.send(channel, BasicQos { prefetch_count: prefetch, ..Default::default() });
        self.wire.heard.consumers.insert(channel);
        self.wire.request(channel, BasicConsume { queue, ..Default::default() })?;
        self.last_channel = channel;
        Ok(())
    }

    /// The next message from any subscription. `None` if none came within `timeout`, and once when
    /// the server is asked to stop. It fails once for a subscription that the broker has ended.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Delivery>, Error> {
        let waited = self.wire.wait_for(timeout, |Wire { heard, handle, .. }| {
            !heard.deliveries.is_empty() || heard.consumer_failure.is_some() || handle.is_stopping()
        });
        if self.wire.handle.is_stopping() {
            let is_news = !mem::replace(&mut self.has_told_of_stop, true);
            return if is_news { Ok(None) } else { Err(Error::new("the server is stopping")) };
        }
        waited.and(self.wire.check())?;
        let heard = &mut self.wire.heard;
        heard.consumer_failure.take().map_or_else(|| Ok(heard.deliveries.pop_front()), Err)
    }

    /// Says that a message is dealt with, so that it leaves its queue.
    pub fn ack(&mut self, delivery: &Delivery) -> Result<(), Error> {
        self.settle(delivery, BasicAck { delivery_tag: delivery.tag, multiple: false })
    }

    /// Puts a message back in its queue, or else drops or dead-letters it.
    pub fn reject(&mut self, delivery: &Delivery, requeue: bool) -> Result<(), Error> {
        self.settle(delivery, BasicReject { delivery_tag: delivery.tag, requeue })
    }

    /// False once the server has been asked to stop, or the broker has closed the link.
    pub fn is_open(&self) -> bool {
        self.wire.heard.ended.is_none() && !self.wire.handle.is_stopping()
    }

    fn settle(&mut self, delivery: &Delivery, method: impl Encode) -> Result<(), Error> {
        if !Arc::ptr_eq(&delivery.link, &self.wire.heard.identity) {
            return Err(Error::new("the message came over another link"));
        }
        if !self.wire.heard.consumers.contains(&delivery.channel) {
            return Err(Error::new("the subscription has ended, and the message is requeued"));
        }
        self.wire.client.send(delivery.channel, method);
        self.wire.send_soon()
    }
}

impl fmt::Debug for Link<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Link").field("is_open", &self.is_open()).finish_non_exhaustive()
    }
}

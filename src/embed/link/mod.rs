//! The host's way into its own broker. To the broker it is an ordinary, trusted connection.

mod connection;
mod message;
mod state;
mod subscriptions;
mod topology;
mod value;

use std::time::Duration;
use std::{fmt, mem};

use connection::Connection;
pub use message::{Delivery, Message};
use state::{FIRST_SUBSCRIPTION, PUBLISHES, REQUESTS, SYNCS};
pub use topology::{Binding, Exchange, Queue};
pub use value::Value;
use value::short;

use super::{Handle, Server};
use crate::protocols::amqp::codec::method::*;
use crate::server::{Error, ErrorKind};

/// With this much unsent, a publish waits.
const MAX_UNSENT: usize = 64 << 10;
/// Each subscription has a channel of its own, so they can all have the same tag.
const CONSUMER_TAG: &str = "link";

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
    connection: Connection<'a>,
    /// `receive` has returned `None` for the server's stop, and fails from now on.
    has_reported_stop: bool,
}

impl<'a> Link<'a> {
    pub(super) fn open(
        handle: Handle,
        server: Option<&'a mut Server>,
        vhost: &str,
    ) -> Result<Self, Error> {
        let connection = Connection::open(handle, server, short(vhost)?)?;
        Ok(Self { connection, has_reported_stop: false })
    }

    /// Makes a queue, unless the same one exists. Returns its name.
    pub fn declare_queue(&mut self, queue: &Queue) -> Result<String, Error> {
        let table = queue.arguments.to_table()?;
        let &Queue { durable, exclusive, .. } = queue;
        let (queue, arguments) = (short(&queue.name)?, table.as_table());
        let declare = QueueDeclare { queue, durable, exclusive, arguments, ..Default::default() };
        Ok(self.connection.request(REQUESTS, declare)?.queue)
    }

    /// How many messages wait in a queue. Those that are delivered and not yet acked do not count.
    pub fn queue_depth(&mut self, queue: &str) -> Result<u64, Error> {
        let declare = QueueDeclare { queue: short(queue)?, passive: true, ..Default::default() };
        Ok(self.connection.request(REQUESTS, declare)?.message_count.into())
    }

    /// Makes an exchange, unless the same one exists.
    pub fn declare_exchange(&mut self, exchange: &Exchange) -> Result<(), Error> {
        let table = exchange.arguments.to_table()?;
        let (kind, durable, arguments) =
            (short(&exchange.kind)?, exchange.durable, table.as_table());
        let exchange = short(&exchange.name)?;
        let declare = ExchangeDeclare { exchange, kind, durable, arguments, ..Default::default() };
        self.connection.request(REQUESTS, declare).map(drop)
    }

    /// Makes a binding, unless it exists.
    pub fn bind(&mut self, binding: &Binding) -> Result<(), Error> {
        let table = binding.arguments.to_table()?;
        let (queue, exchange) = (short(&binding.queue)?, short(&binding.exchange)?);
        let (routing_key, arguments) = (short(&binding.key)?, table.as_table());
        let bind = QueueBind { queue, exchange, routing_key, arguments, ..Default::default() };
        self.connection.request(REQUESTS, bind).map(drop)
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
        let connection = &mut self.connection;
        if !connection.client.fits_properties(properties.len()) {
            let message = "the message's headers do not fit in a frame";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        connection.wait_until("take more", |it| it.client.outbox.len() < MAX_UNSENT)?;
        connection.check()?;
        connection.state.publish_failure.clone().map_or(Ok(()), Err)?;
        let mandatory = message.mandatory;
        let publish = BasicPublish { exchange, routing_key, mandatory, ..Default::default() };
        connection.client.publish(PUBLISHES, publish, &properties, message.body);
        connection.state.unconfirmed.push(());
        connection.send_soon()
    }

    /// Waits until the broker has handled every publish, ack and reject so far, but not for the
    /// disk. A link on the server's own thread otherwise keeps them until it next waits.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.connection.wait_until("take more", |it| it.state.blocked.is_none())?;
        // The broker handles frames in order, and this request has no other effect.
        self.connection.request(REQUESTS, ChannelFlow { active: true }).map(drop)
    }

    /// Waits until the broker has taken responsibility for every message published so far, and
    /// until every ack and reject so far is on disk, so that a crash cannot undo it.
    ///
    /// It fails if any message since the last such failure was refused. Then some of the others
    /// may have been taken, and some not.
    pub fn wait_for_confirms(&mut self) -> Result<(), Error> {
        let connection = &mut self.connection;
        connection.wait_until("confirm", |it| it.state.unconfirmed.is_empty())?;
        // Only now: while publishes are blocked, acks can pass them but could not pass this commit.
        if mem::take(&mut connection.state.needs_sync) {
            connection.client.send(SYNCS, TxCommit {});
            connection.state.unanswered_syncs += 1;
        }
        connection.wait_until("save the acks", |it| it.state.unanswered_syncs == 0)?;
        connection.state.publish_failure.take().map_or(Ok(()), Err)
    }

    /// Subscribes to a queue, with at most `prefetch` of its messages unacked at a time.
    pub fn consume(&mut self, queue: &str, prefetch: u16) -> Result<(), Error> {
        if prefetch == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "the prefetch must be at least 1"));
        }
        let Connection { client, state, .. } = &mut self.connection;
        let channels = FIRST_SUBSCRIPTION..=client.channel_max();
        let Some(channel) = state.subscriptions.add(short(queue)?, channels) else {
            return Err(Error::new(ErrorKind::NotAllowed, "the link has too many subscriptions"));
        };
        client.send(channel, ChannelOpen::default());
        client.send(channel, BasicQos { prefetch_count: prefetch, ..Default::default() });
        let consume = BasicConsume { queue, consumer_tag: CONSUMER_TAG, ..Default::default() };
        self.connection.request(channel, consume).map(drop)
    }

    /// Ends the link's subscriptions to a queue, if it has any. Messages that
    /// [`receive`](Self::receive) has returned can still be acked. The others go back to the queue.
    pub fn cancel(&mut self, queue: &str) -> Result<(), Error> {
        while let Some(channel) = self.connection.state.subscriptions.channel_of(queue) {
            let cancel = BasicCancel { consumer_tag: CONSUMER_TAG, ..Default::default() };
            self.connection.request(channel, cancel)?;
            let Connection { client, state, .. } = &mut self.connection;
            state.subscriptions.note_cancelled(channel, client);
            let deliveries = mem::take(&mut state.deliveries).into_iter();
            let unreceived;
            (unreceived, state.deliveries) = deliveries.partition(|it| it.channel == channel);
            for delivery in &unreceived {
                // A reject would count as a failure, and nobody has tried to process these.
                let nack = BasicNack { delivery_tag: delivery.tag, multiple: false, requeue: true };
                self.settle(delivery, nack)?;
            }
        }
        self.flush()
    }

    /// The next message from any subscription. `None` if none came within `timeout`, and once when
    /// the server is asked to stop. It fails once for a subscription that the broker has ended.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Delivery>, Error> {
        let waited = self.connection.wait_for(timeout, |Connection { state, handle, .. }| {
            !state.deliveries.is_empty()
                || state.subscription_failure.is_some()
                || handle.is_stopping()
        });
        if self.connection.handle.is_stopping() {
            return match mem::replace(&mut self.has_reported_stop, true) {
                false => Ok(None),
                true => Err(Error::new(ErrorKind::Closed, "the server is stopping")),
            };
        }
        waited.and(self.connection.check())?;
        let state = &mut self.connection.state;
        state.subscription_failure.take().map_or_else(|| Ok(state.deliveries.pop_front()), Err)
    }

    /// Says that a message is dealt with, so that it leaves its queue. Until
    /// [`wait_for_confirms`](Self::wait_for_confirms) has returned, a crash may bring it back.
    pub fn ack(&mut self, delivery: &Delivery) -> Result<(), Error> {
        self.settle(delivery, BasicAck { delivery_tag: delivery.tag, multiple: false })
    }

    /// Puts a message back in its queue, or else drops or dead-letters it.
    pub fn reject(&mut self, delivery: &Delivery, requeue: bool) -> Result<(), Error> {
        self.settle(delivery, BasicReject { delivery_tag: delivery.tag, requeue })
    }

    /// False once the server has been asked to stop, or the broker has closed the link.
    pub fn is_open(&self) -> bool {
        self.connection.state.closed.is_none() && !self.connection.handle.is_stopping()
    }

    fn settle(&mut self, delivery: &Delivery, method: impl Encode) -> Result<(), Error> {
        let Connection { client, state, .. } = &mut self.connection;
        state.subscriptions.check_origin(delivery.channel, &delivery.origin)?;
        client.send(delivery.channel, method);
        state.needs_sync = true;
        state.subscriptions.note_settled(delivery.channel, client);
        self.connection.send_soon()
    }
}

impl fmt::Debug for Link<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Link").field("is_open", &self.is_open()).finish_non_exhaustive()
    }
}

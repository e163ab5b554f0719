//! A client's words for what happens on a [`Harness`]. Every verb returns once the broker is at rest.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use leveret::demo::{ClientId, Harness, Received, ReceivedMessage};
use leveret::message::{Properties, TableBuf};
use leveret::protocols::amqp::client::Client;
use leveret::protocols::amqp::codec::Method;
use leveret::protocols::amqp::codec::method::*;
use leveret::transport::Peer;

/// A budget so small that a few hundred kilobytes of messages must go to disk.
pub const SMALL_BUDGET: usize = 128 << 10;
pub const NOTHING: [&str; 0] = [];

/// A field table: `table! { "x-max-length": 3 }`.
#[macro_export]
macro_rules! table {
    ($($key:literal: $value:expr),* $(,)?) => {
        leveret::message::TableBuf::default()$(.with($key, $value))*
    };
}

pub struct World {
    harness: Harness,
    /// Does whatever names no client. It connects again after each restart.
    pub me: ClientId,
}

impl Deref for World {
    type Target = Harness;

    fn deref(&self) -> &Harness {
        &self.harness
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Harness {
        &mut self.harness
    }
}

/// Starting and stopping.
impl World {
    fn on(mut harness: Harness) -> Self {
        Self { me: harness.connect(), harness }
    }

    pub fn in_memory() -> Self {
        Self::on(Harness::in_memory())
    }

    pub fn with_queue(queue: &str) -> Self {
        let mut world = Self::in_memory();
        world.declare(queue, table! {});
        world
    }

    pub fn durable(seed: u64) -> Self {
        Self::on(Harness::durable(seed))
    }

    pub fn paged() -> Self {
        Self::durable(1).with_budget(SMALL_BUDGET)
    }

    pub fn with_budget(mut self, bytes: usize) -> Self {
        self.broker.set_memory_budget(bytes);
        self
    }

    pub fn with_memory_limit(mut self, bytes: usize) -> Self {
        self.broker.edit_limits(|limits| limits.memory = bytes);
        self
    }

    /// Runs a test once in memory, and once on a disk with little memory.
    pub fn each(test: impl Fn(Self)) {
        [Self::in_memory(), Self::paged()].into_iter().for_each(test);
    }

    pub fn restart(&mut self) {
        self.harness.restart();
        self.me = self.connect();
    }

    pub fn cut_power(&mut self) {
        self.harness.cut_power();
        self.me = self.connect();
    }

    /// Waits until all so far is on disk, and then cuts the power.
    pub fn crash_later(&mut self) {
        self.broker.request_sync();
        self.run_until_idle();
        self.cut_power();
    }

    pub fn wait(&mut self, milliseconds: u64) {
        self.advance(Duration::from_millis(milliseconds));
    }

    /// Also lets the clock run for as long as it takes to read pages that were slow to come.
    pub fn rest(&mut self) {
        self.run_until_idle();
        while self.is_reading_pages() {
            self.advance(Duration::from_micros(100));
        }
    }

    fn is_reading_pages(&self) -> bool {
        self.broker.is_reading_from_disk()
    }

    pub fn memory_used(&self) -> usize {
        self.broker.store().usage().memory_used as usize
    }
}

/// Connecting, asking and hearing.
impl World {
    /// A client that has sent nothing yet, not even the protocol header.
    pub fn open_socket(&mut self) -> ClientId {
        self.add_client(Client::default(), Peer::default())
    }

    /// Logs in over the network, and returns the client whether or not it was let in.
    /// A client from loopback, on the port of the protocol with this URL scheme.
    #[cfg(any(feature = "stomp", feature = "amqp10"))]
    pub fn open_raw_socket(&mut self, protocol: &'static str) -> ClientId {
        let addresses = Some((([127, 0, 0, 1], 50000).into(), ([127, 0, 0, 1], 5672).into()));
        let id =
            self.add_client(Client::default(), Peer { addresses, protocol, ..Peer::default() });
        (self[id].raw_output, self[id].sends_heartbeats) = (Some(Vec::new()), false);
        id
    }

    /// Sends bytes on such a socket, and takes all that the broker has sent on it.
    #[cfg(any(feature = "stomp", feature = "amqp10"))]
    pub fn exchange_bytes(&mut self, id: ClientId, bytes: &[u8]) -> Vec<u8> {
        self[id].client.outbox.raw(bytes);
        self.rest();
        self[id].raw_output.replace(Vec::new()).unwrap_or_default()
    }

    pub fn log_in(&mut self, url: &str, from: &str) -> ClientId {
        let addresses = (format!("{from}:50000").parse().unwrap(), ([127, 0, 0, 1], 5672).into());
        let client = Client::new(&url.parse().unwrap(), "test", self.now.moment);
        let id = self.add_client(client, Peer { addresses: Some(addresses), ..Peer::default() });
        self.run_until_idle();
        if self[id].received.last() == Some(&Received::Opened) {
            self.call(id, ChannelOpen::default());
        }
        id
    }

    pub fn confirming(&mut self) -> ClientId {
        let id = self.connect();
        self.call(id, ConfirmSelect::default());
        id
    }

    /// Sends a method on channel 1, and leaves the answer to be heard.
    pub fn tell(&mut self, id: ClientId, method: impl Encode) {
        self[id].client.send(1, method);
        self.rest();
    }

    /// All that the client has heard since it was last asked, a line each.
    pub fn heard(&mut self, id: ClientId) -> Vec<String> {
        self.rest();
        mem::take(&mut self[id].received).iter().map(describe).collect()
    }

    pub fn ask(&mut self, id: ClientId, method: impl Encode) -> Vec<String> {
        self.tell(id, method);
        self.heard(id)
    }

    /// Sends a method that must succeed.
    #[track_caller]
    pub fn must(&mut self, method: impl Encode) {
        let heard = self.ask(self.me, method);
        assert!(matches!(&heard[..], [reply] if reply.ends_with("Ok")), "{heard:?}");
    }

    /// The code and text with which the broker has closed the client's channel or connection.
    #[track_caller]
    pub fn complaint(&mut self, id: ClientId) -> String {
        let heard = self.heard(id);
        let found = heard.iter().find_map(|line| Some(line.split_once("closed: ")?.1.into()));
        found.unwrap_or_else(|| panic!("nothing was closed: {heard:?}"))
    }

    pub fn close_by_operator(&mut self, id: ClientId) {
        let client = self[id].connection.unwrap();
        self.broker.force_close(client, leveret::broker_error!(Forced, "by an operator"));
    }

    pub fn is_connected(&self, id: ClientId) -> bool {
        self[id].connection.is_some()
    }
}

/// Declaring. All is durable unless it says otherwise.
impl World {
    #[track_caller]
    pub fn declare(&mut self, queue: &str, arguments: TableBuf) {
        self.must(QueueDeclare { arguments: arguments.as_table(), ..durable_queue(queue) });
    }

    /// Also declares the queue `dead`, where the dead letters of this one go.
    #[track_caller]
    pub fn declare_mortal(&mut self, queue: &str, arguments: TableBuf) {
        self.declare("dead", table! {});
        self.declare(queue, dead_letters_to("dead", arguments));
    }

    #[track_caller]
    pub fn declare_exchange(&mut self, exchange: &str, kind: &str, arguments: TableBuf) {
        let arguments = arguments.as_table();
        self.must(ExchangeDeclare {
            exchange,
            kind,
            durable: true,
            arguments,
            ..Default::default()
        });
    }

    #[track_caller]
    pub fn bind(&mut self, queue: &str, exchange: &str, routing_key: &str) {
        self.must(QueueBind { queue, exchange, routing_key, ..Default::default() });
    }

    /// How many messages are ready, or `None` if there is no such queue.
    pub fn count(&mut self, queue: &str) -> Option<u32> {
        self.rest();
        let declare = QueueDeclare { queue, passive: true, ..Default::default() };
        if let [Received::Method(reply)] = &self.harness.call(self.me, declare)[..]
            && let Method::QueueDeclareOk(ok) = reply.method()
        {
            return Some(ok.message_count);
        }
        self.must(ChannelOpen::default());
        None
    }
}

/// Publishing and consuming.
impl World {
    /// Only puts the message in the client's outbox.
    pub fn send(&mut self, id: ClientId, to: (&str, &str), properties: Properties, body: &str) {
        let (exchange, routing_key) = (to.0.as_bytes(), to.1.as_bytes());
        let publish = BasicPublish { exchange, routing_key, ..Default::default() };
        self[id].client.publish(1, publish, &properties.encode(), body.as_bytes());
    }

    pub fn publish_with(&mut self, to: (&str, &str), properties: Properties, body: &str) {
        self.send(self.me, to, properties, body);
        self.rest();
    }

    /// The message is persistent.
    pub fn publish(&mut self, queue: &str, body: &str) {
        self.publish_all(queue, [body]);
    }

    pub fn publish_all(&mut self, queue: &str, bodies: impl IntoIterator<Item = impl AsRef<str>>) {
        for body in bodies {
            self.send(self.me, ("", queue), persistent(), body.as_ref());
        }
        self.rest();
    }

    /// A new client that consumes with acks. A prefetch of zero is no limit.
    pub fn worker(&mut self, queue: &str, prefetch_count: u16) -> ClientId {
        let id = self.connect();
        self.call(id, BasicQos { prefetch_count, ..Default::default() });
        self.subscribe(id, BasicConsume { queue, ..Default::default() })
    }

    /// A new client that consumes with no acks.
    pub fn listener(&mut self, queue: &str) -> ClientId {
        let id = self.connect();
        self.subscribe(id, BasicConsume { queue, no_ack: true, ..Default::default() })
    }

    pub fn subscribe(&mut self, id: ClientId, consume: BasicConsume) -> ClientId {
        self.tell(id, BasicConsume { no_wait: true, ..consume });
        id
    }

    pub fn letters(&mut self, id: ClientId) -> Vec<ReceivedMessage> {
        self.rest();
        self.take_messages(id)
    }

    /// The bodies that a client has received since it was last asked.
    pub fn received(&mut self, id: ClientId) -> Vec<String> {
        self.letters(id).iter().map(ReceivedMessage::text).collect()
    }

    /// Takes every ready message for good.
    pub fn drain_letters(&mut self, queue: &str) -> Vec<ReceivedMessage> {
        let id = self.listener(queue);
        let letters = self.letters(id);
        self.kill(id);
        letters
    }

    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        self.drain_letters(queue).iter().map(ReceivedMessage::text).collect()
    }

    pub fn ack(&mut self, id: ClientId, delivery_tag: u64) {
        self.tell(id, BasicAck { delivery_tag, multiple: false });
    }

    pub fn reject(&mut self, id: ClientId, delivery_tag: u64) {
        self.tell(id, BasicReject { delivery_tag, requeue: false });
    }

    pub fn requeue(&mut self, id: ClientId, delivery_tag: u64) {
        self.tell(id, BasicReject { delivery_tag, requeue: true });
    }

    /// The client's process ends.
    pub fn kill(&mut self, id: ClientId) {
        self.hang_up(id);
        self.rest();
    }
}

fn describe(heard: &Received) -> String {
    match heard {
        Received::Message(letter) => match letter.delivery() {
            Some((_, false)) => letter.text(),
            Some((_, true)) => format!("{} again", letter.text()),
            None => format!("{} returned", letter.text()),
        },
        Received::Confirm { tag, multiple, accepted, .. } => {
            let verb = if *accepted { "ack" } else { "nack" };
            format!("{verb} {}{tag}", if *multiple { "up to " } else { "" })
        }
        Received::Blocked(reason) => format!("blocked: {reason}"),
        Received::ChannelClosed(_, reason) => format!("channel closed: {reason}"),
        Received::Closed(reason) => format!("connection closed: {reason}"),
        Received::Method(reply) => reply.id().name().into(),
        Received::Opened | Received::Unblocked | Received::Heartbeat => format!("{heard:?}"),
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "'{part}' is not in '{text}'");
}

pub fn durable_queue(queue: &str) -> QueueDeclare<'_> {
    QueueDeclare { queue, durable: true, ..Default::default() }
}

pub fn transient_queue(queue: &str) -> QueueDeclare<'_> {
    QueueDeclare { queue, ..Default::default() }
}

pub fn exclusive_queue(queue: &str) -> QueueDeclare<'_> {
    QueueDeclare { queue, exclusive: true, ..Default::default() }
}

pub fn dead_letters_to(queue: &str, arguments: TableBuf) -> TableBuf {
    arguments.with("x-dead-letter-exchange", "").with("x-dead-letter-routing-key", queue)
}

pub fn persistent() -> Properties<'static> {
    Properties { delivery_mode: Some(Properties::PERSISTENT), ..transient() }
}

pub fn transient() -> Properties<'static> {
    Properties::default()
}

pub fn numbers(range: impl IntoIterator<Item = usize>) -> Vec<String> {
    range.into_iter().map(|number| number.to_string()).collect()
}

/// Numbers padded to a kilobyte, so that a few hundred overflow [`SMALL_BUDGET`].
pub fn kilobytes(range: impl IntoIterator<Item = usize>) -> Vec<String> {
    range.into_iter().map(|number| format!("{number}{}", " ".repeat(1000))).collect()
}

/// Each entry of `x-death`, as `queue reason count`.
pub fn deaths(letter: &ReceivedMessage) -> Vec<String> {
    let entries = letter.properties().headers.unwrap_or_default().items("x-death");
    let fields = entries.map(|entry| {
        ["queue", "reason", "count"]
            .map(|key| entry.as_table().unwrap().get(key).unwrap().to_string())
    });
    fields.map(|fields| fields.join(" ")).collect()
}

pub fn header(letter: &ReceivedMessage, key: &str) -> Option<String> {
    Some(letter.properties().headers?.get(key)?.to_string())
}

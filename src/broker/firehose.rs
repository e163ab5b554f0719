//! Copies of all that is published and delivered in a traced virtual host, for `amq.rabbitmq.trace`.
//!
//! A copy is never copied in its turn. Copies gather during a turn and are posted at its end; while
//! the store has no room they wait, and past a limit they are dropped, so tracing blocks nobody.

use std::collections::VecDeque;

use super::agenda::Budget;
use super::clients::{Channel, Clients, Connection};
use super::context::Context;
use super::message::{Draft, Envelope, Message};
use super::post::Post;
use super::queue::{Queue, Taken};
use super::topology::VirtualHost;
use crate::arena::Key;
use crate::message::{ArrayBuf, Properties, Table, TableBuf, Value};
use crate::store::Fetch;

const EXCHANGE: &str = "amq.rabbitmq.trace";
const MOST_COPIES: usize = 8192;
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Firehose {
    /// Those whose settings say `tracing`.
    vhosts: Vec<Key<VirtualHost>>,
    copies: VecDeque<(Key<VirtualHost>, Draft)>,
    bytes: usize,
    is_dropping: bool,
}

impl Firehose {
    #[inline]
    pub fn is_on(&self) -> bool {
        !self.vhosts.is_empty()
    }

    pub fn switch(&mut self, vhost: Key<VirtualHost>, tracing: bool) {
        self.vhosts.retain(|&key| key != vhost);
        self.vhosts.extend(tracing.then_some(vhost));
    }

    /// Whether to make a copy now.
    fn takes(&mut self, vhost: Key<VirtualHost>, message: &Message) -> bool {
        let first_exchange = message.headers().text("x-first-death-exchange");
        let is_copy = message.exchange == EXCHANGE.as_bytes()
            || (message.envelope.has_died && first_exchange == Some(EXCHANGE));
        if is_copy || !self.vhosts.contains(&vhost) {
            return false;
        }
        let is_full = self.copies.len() >= MOST_COPIES || self.bytes >= MOST_BYTES;
        if is_full && !std::mem::replace(&mut self.is_dropping, true) {
            log::warn!("no room for copies to {EXCHANGE}: dropping some");
        }
        !is_full
    }

    fn keep(&mut self, vhost: Key<VirtualHost>, copy: Draft, budget: &mut Budget) {
        budget.spend(Budget::HEAVY);
        budget.spend_on_bytes(copy.bytes.len());
        self.bytes += copy.bytes.len();
        self.copies.push_back((vhost, copy));
    }
}

/// Copies a message whose route is on the desk.
#[cold]
pub fn tap_publish(clients: &Clients, post: Post, channel: Key<Channel>, message: &Message) {
    let (channel, Post { topology, context, desk }) = (&clients.channels[channel], post);
    if context.firehose.takes(channel.vhost, message) {
        let queues = desk.router.route.queues.iter().map(|&key| &*topology.queues[key].name);
        let queues: ArrayBuf = queues.collect();
        let headers = describe(&clients.connections[channel.connection], channel, message)
            .with("routed_queues", &queues);
        let key = [b"publish.", message.exchange].concat();
        let copy = write(&key, headers.as_table(), message.body, context.now.wall);
        context.firehose.keep(channel.vhost, copy, &mut context.agenda.budget);
    }
}

/// Copies a message that has just been sent, and is not yet settled.
#[cold]
pub fn tap_delivery(
    connection: &Connection,
    channel: &Channel,
    queue: &Queue,
    taken: Taken,
    context: &mut Context,
) {
    let Fetch::Ready(entry) = context.store.read(taken.lane, taken.ticket.sequence) else { return };
    let message = Message::view(entry.bytes);
    if context.firehose.takes(channel.vhost, &message) {
        let headers = describe(connection, channel, &message)
            .with("redelivered", i64::from(taken.redelivered));
        let key = format!("deliver.{}", queue.name);
        let copy = write(key.as_bytes(), headers.as_table(), message.body, context.now.wall);
        context.firehose.keep(channel.vhost, copy, &mut context.agenda.budget);
    }
}

/// Routes the copies that have gathered, as far as the store has room.
pub fn pour(mut post: Post) {
    while !post.context.firehose.copies.is_empty()
        && !post.context.store_is_behind()
        && post.context.store.shortage().is_none()
        && let Some((vhost, mut copy)) = post.context.firehose.copies.pop_front()
    {
        let firehose = &mut post.context.firehose;
        firehose.bytes -= copy.bytes.len();
        firehose.is_dropping &= !firehose.copies.is_empty();
        if let Some(Ok(exchange)) = post.topology.vhosts.get(vhost).map(|it| it.exchange(EXCHANGE))
        {
            post.route(exchange, &copy.message());
            post.enqueue(&mut copy);
        }
    }
}

/// A copy is transient, whatever its original is.
fn write(routing_key: &[u8], headers: Table, body: &[u8], wall: u64) -> Draft {
    let (mut copy, envelope) = (Draft::default(), Envelope { arrived: wall, ..Default::default() });
    let properties = Properties { headers: Some(headers), ..Default::default() };
    copy.address(EXCHANGE.as_bytes(), &routing_key[..routing_key.len().min(255)]);
    copy.describe(envelope, Table::default(), &properties.encode());
    copy.add_body(body);
    copy
}

fn describe(connection: &Connection, channel: &Channel, message: &Message) -> TableBuf {
    let keys: ArrayBuf = [message.routing_key].into_iter().chain(message.copy_keys()).collect();
    TableBuf::default()
        .with("channel", i64::from(channel.number))
        .with("connection", connection.to_string().as_str())
        .with("exchange_name", message.exchange)
        .with("node", super::NODE_NAME)
        .with("properties", tabulate(message.properties()).as_table())
        .with("routing_keys", &keys)
        .with("user", connection.identity.name())
        .with("vhost", &*channel.vhost_name)
}

fn tabulate(mut properties: Properties) -> TableBuf {
    let number = |number: Option<u8>| number.map(|number| i64::from(number).into());
    let others = [
        ("headers", properties.headers.map(Value::from)),
        ("delivery_mode", number(properties.delivery_mode)),
        ("priority", number(properties.priority)),
        ("timestamp", properties.timestamp.map(|seconds| (seconds as i64).into())),
    ];
    let texts = properties.texts().map(|(name, text)| (name, text.map(Value::from)));
    texts.into_iter().chain(others).filter_map(|(name, value)| Some((name, value?))).collect()
}

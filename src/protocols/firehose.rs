//! RabbitMQ's firehose: copies of all that is published and delivered in a virtual host with tracing
//! on go to its exchange `amq.rabbitmq.trace`.
//!
//! A copy is never copied again. Copies are collected during a turn and published at its end. While
//! the store has no room they wait, and past a limit they are dropped, so tracing blocks nobody.

use std::collections::VecDeque;
use std::mem;

use crate::broker::delivery::{Delivery, FirehoseUser};
use crate::broker::keys::VhostKey;
use crate::broker::name::Name;
use crate::broker::{Broker, NODE_NAME};
use crate::message::{ArrayBuf, Draft, LARGEST_PROPERTIES, Message, Properties, TableBuf, Value};

const EXCHANGE: &str = "amq.rabbitmq.trace";
const MAX_COPIES: usize = 8192;
const MAX_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Firehose {
    vhosts: Vec<VhostKey>,
    /// Deliveries whose client has yet to be described: that needs the broker, which is busy during
    /// dispatch. Each has its queue's name, and whether it was a redelivery.
    deliveries: Vec<(VhostKey, FirehoseUser, Draft, Name, bool)>,
    copies: VecDeque<(VhostKey, Draft)>,
    /// The size of both lists, what the memory account was last told, and the limit.
    bytes: usize,
    reported_bytes: usize,
    max_bytes: usize,
    is_dropping: bool,
}

impl Firehose {
    #[inline]
    pub fn follow_settings(&mut self, broker: &Broker) {
        broker.firehose_vhosts().clone_into(&mut self.vhosts);
        self.max_bytes = MAX_BYTES.min(broker.limits().memory / 16);
    }

    pub fn copy_publish(
        &mut self,
        broker: &Broker,
        vhost: VhostKey,
        publisher: &FirehoseUser,
        message: &Message,
        queues: &[Name],
    ) {
        if self.has_room_for(message) {
            let queues: ArrayBuf = queues.iter().map(|name| &**name).collect();
            let headers =
                describe(broker, vhost, publisher, message).with("routed_queues", &queues);
            self.keep(vhost, &[b"publish.", message.exchange].concat(), headers, message.body);
        }
    }

    #[inline]
    pub fn copy_delivery(&mut self, delivery: &Delivery) {
        let Delivery { client, session_token, queue, message, redelivered, .. } = *delivery;
        if self.vhosts.contains(&queue.vhost) && self.has_room_for(&message) {
            let copy = Draft::from(message);
            self.bytes += copy.bytes.len();
            self.deliveries.push((
                queue.vhost,
                FirehoseUser::Client { client, session_token },
                copy,
                queue.name.clone(),
                redelivered,
            ));
        }
    }

    #[inline]
    pub fn describe_deliveries(&mut self, broker: &Broker) {
        for (vhost, consumer, original, queue, redelivered) in mem::take(&mut self.deliveries) {
            let message = original.message();
            let headers = describe(broker, vhost, &consumer, &message)
                .with("redelivered", i64::from(redelivered));
            self.bytes -= original.bytes.len();
            self.keep(vhost, format!("deliver.{queue}").as_bytes(), headers, message.body);
        }
    }

    /// Publishes the copies that have been collected, as far as the store has room.
    pub fn publish_copies(&mut self, broker: &mut Broker) {
        while !self.copies.is_empty()
            && !broker.store_is_behind()
            && broker.shortage().is_none()
            && let Some((vhost, mut copy)) = self.copies.pop_front()
        {
            self.bytes -= copy.bytes.len();
            self.is_dropping &= !self.copies.is_empty();
            broker.publish_internally(vhost, &mut copy);
        }
        broker.report_other_memory(mem::replace(&mut self.reported_bytes, self.bytes), self.bytes);
    }

    /// Whether the message is to be copied, and there is room for that.
    fn has_room_for(&mut self, message: &Message) -> bool {
        let first_exchange =
            message.broker_header("x-first-death-exchange").and_then(Value::as_str);
        let is_copy = message.exchange == EXCHANGE.as_bytes()
            || (message.envelope.is_dead_letter && first_exchange == Some(EXCHANGE));
        let is_full =
            self.copies.len() + self.deliveries.len() >= MAX_COPIES || self.bytes >= self.max_bytes;
        if !is_copy && is_full && !mem::replace(&mut self.is_dropping, true) {
            log::warn!("no room for copies to {EXCHANGE}: dropping some");
        }
        !is_copy && !is_full
    }

    /// A copy is transient, whatever its original is.
    fn keep(&mut self, vhost: VhostKey, routing_key: &[u8], headers: TableBuf, body: &[u8]) {
        let encode = |headers: &TableBuf| {
            Properties { headers: Some(headers.as_table()), ..Default::default() }.encode()
        };
        let mut properties = encode(&headers);
        if properties.len() > LARGEST_PROPERTIES {
            properties = encode(&headers.as_table().without(&[
                "properties",
                "routing_keys",
                "routed_queues",
            ]));
        }
        let (exchange, encoded_properties) = (EXCHANGE.as_bytes(), &properties[..]);
        let copy = Draft::from(Message {
            exchange,
            routing_key,
            encoded_properties,
            body,
            ..Default::default()
        });
        self.bytes += copy.bytes.len();
        self.copies.push_back((vhost, copy));
    }
}

fn describe(broker: &Broker, vhost: VhostKey, user: &FirehoseUser, message: &Message) -> TableBuf {
    let keys: ArrayBuf = [message.routing_key].into_iter().chain(message.cc_keys()).collect();
    let (connection, channel, user) = match user {
        FirehoseUser::Client { client, session_token } => {
            let client = broker.clients().clients.get(*client);
            (client, *session_token, client.map_or("", |it| it.user()))
        }
        FirehoseUser::Operator(identity) => (None, 0, identity.name()),
    };
    let vhost = broker.topology().vhosts.get(vhost);
    TableBuf::default()
        .with("channel", channel as i64)
        .with("connection", connection.map(|it| it.to_string()).unwrap_or_default().as_str())
        .with("exchange_name", message.exchange)
        .with("node", NODE_NAME)
        .with("properties", tabulate(message.properties()).as_table())
        .with("routing_keys", &keys)
        .with("user", user)
        .with("vhost", vhost.map_or("", |it| &it.name))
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

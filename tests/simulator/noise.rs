//! Valid methods on a few names that all clients fight over: exclusive, auto-delete and expiring
//! queues, cycles of exchanges and of dead letters, direct replies.
//!
//! The model does not follow these messages. They must harm nothing else, and leave nothing behind.

use fastrand::Rng;
use leveret::message::{Properties, TableBuf};
use leveret::protocols::amqp::client::Client;
use leveret::protocols::amqp::codec::method::*;

use crate::plan::{LIMITS, pick};

pub const QUEUES: [&str; 3] = ["scratch-0", "scratch-1", "scratch-2"];
pub const EXCHANGES: [&str; 3] = ["junction-0", "junction-1", "junction-2"];
const REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub fn act(client: &mut Client, channel: u16, random: &mut Rng) {
    let (queue, exchange) = (pick(random, &QUEUES), pick(random, &EXCHANGES));
    let (routing_key, other) = (pick(random, &["1", "2", "1.#"]), pick(random, &EXCHANGES));
    let (reserved, no_wait, arguments) = (0, random.bool(), Default::default());
    match random.u8(..16) {
        0..3 => {
            declare_exchange(client, channel, exchange, random);
            declare_queue(client, channel, queue, random);
            let bind = QueueBind { reserved, queue, exchange, routing_key, no_wait, arguments };
            client.send(channel, bind);
        }
        3 => {
            client.send(channel, QueueUnbind { reserved, queue, exchange, routing_key, arguments })
        }
        4 => {
            let (source, destination) = (exchange, other);
            let bind =
                ExchangeBind { reserved, source, destination, routing_key, no_wait, arguments };
            client.send(channel, bind);
        }
        5 => client.send(channel, QueueDelete { queue, no_wait, ..Default::default() }),
        6 => client.send(channel, ExchangeDelete { exchange, no_wait, ..Default::default() }),
        7..9 => {
            let (queue, no_ack) = pick(random, &[(queue, false), (queue, true), (REPLY_TO, true)]);
            let exclusive = random.u8(..4) == 0;
            client.send(channel, BasicConsume { queue, no_ack, exclusive, ..Default::default() });
        }
        9 => client
            .send(channel, BasicNack { delivery_tag: 0, multiple: true, requeue: random.bool() }),
        _ => {
            let (exchange, key) = pick(random, &[("", queue), (exchange, routing_key)]);
            let properties = Properties {
                delivery_mode: Some(random.u8(1..=2)),
                reply_to: (random.u8(..20) == 0).then_some(REPLY_TO.as_bytes()),
                ..Default::default()
            };
            let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
            let publish =
                BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() };
            client.publish(channel, publish, &properties.encode(), &vec![7; random.usize(..300)]);
        }
    }
}

fn declare_exchange(client: &mut Client, channel: u16, exchange: &str, random: &mut Rng) {
    let arguments = TableBuf::default().with("alternate-exchange", pick(random, &EXCHANGES));
    let declare = ExchangeDeclare {
        exchange,
        kind: pick(random, &["direct", "fanout", "topic", "headers", "x-consistent-hash"]),
        durable: random.bool(),
        auto_delete: random.bool(),
        arguments: arguments.as_table(),
        ..Default::default()
    };
    client.send(channel, ExchangeDelete { exchange, ..Default::default() });
    client.send(channel, declare);
}

fn declare_queue(client: &mut Client, channel: u16, queue: &str, random: &mut Rng) {
    let (limit, most) = pick(random, &LIMITS);
    let arguments = TableBuf::default()
        .with("x-dead-letter-exchange", pick(random, &EXCHANGES))
        .with("x-overflow", pick(random, &["drop-head", "reject-publish-dlx"]))
        .with("x-expires", pick(random, &[50, 5000]))
        .with(&format!("x-{limit}"), random.i64(0..most) / 4);
    let declare = QueueDeclare {
        queue,
        durable: random.bool(),
        exclusive: random.u8(..4) == 0,
        auto_delete: random.bool(),
        arguments: arguments.as_table(),
        ..Default::default()
    };
    client.send(channel, QueueDelete { queue, ..Default::default() });
    client.send(channel, declare);
}

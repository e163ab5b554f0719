//! A publisher's message, encoded once before the run. Sending it copies those bytes around a new
//! stamp.

use super::topology::{self, Address, CHANNEL};
use crate::bench::Result;
use crate::bench::client::{self, KEY_NUMBER, Plan, number_key};
use crate::bench::ledger::Stamp;
use crate::message::Properties;
use crate::outbox::Outbox;
use crate::protocols::amqp::codec::Content;
use crate::protocols::amqp::codec::method::BasicPublish;

pub const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";

const KEY_PLACEHOLDER: &str = "????????????????";

#[derive(Default)]
pub struct Template {
    /// The bytes before the stamp, and where in them the routing key ends: one version for each
    /// binding, used in turn.
    heads: Vec<(Vec<u8>, usize)>,
    next_head: usize,
    /// With `--deduplicate`: how far from the end of a head the message's key begins.
    key_from_end: Option<usize>,
    keys: u64,
    sent: u64,
    /// The bytes after the stamp.
    tail: Vec<u8>,
}

impl Template {
    pub fn new(plan: &Plan, queue: usize, frame_max: u32) -> Result<Self> {
        let workload = &plan.workload;
        let body = &vec![b'.'; workload.size];
        let mut template = Self { keys: workload.keys, ..Self::default() };
        let first_binding = if workload.one_key { workload.bindings - 1 } else { 0 };
        for binding in first_binding..workload.bindings {
            let Address { mut routing_key, mut headers } = topology::address(plan, queue, binding);
            if workload.keys > 0 {
                routing_key = format!("{routing_key}.{KEY_NUMBER}");
            }
            client::headers(workload).for_each(|(name, value)| headers.push(name, value));
            if workload.deduplicates {
                headers.push("x-deduplication-header", KEY_PLACEHOLDER);
            }
            let properties = &Properties {
                headers: Some(headers.as_table()).filter(|headers| !headers.is_empty()),
                delivery_mode: workload.persistent.then_some(Properties::PERSISTENT),
                priority: workload.priority,
                reply_to: workload.reply.then_some(REPLY_QUEUE.as_bytes()),
                ..Default::default()
            }
            .encode();
            if properties.len() + 20 > frame_max as usize {
                return Err(format!("--headers do not fit in a frame of {frame_max} bytes").into());
            }
            let (exchange, routing_key) =
                (topology::exchange(plan).as_bytes(), routing_key.as_bytes());
            let mut outbox = Outbox::default();
            outbox.method(CHANNEL, BasicPublish { exchange, routing_key, ..Default::default() });
            // After the key come a byte of flags and the byte that ends the frame.
            let key_end = outbox.len() - 2;
            // Past the method come the header frame, and the seven bytes that open a body frame.
            let stamp_at = outbox.len() + 20 + properties.len() + 7;
            outbox.content(CHANNEL, Content { properties, body, shared: None }, frame_max);
            let bytes = outbox.take_bytes();
            let key_at = bytes[..stamp_at]
                .windows(KEY_PLACEHOLDER.len())
                .rposition(|it| it == KEY_PLACEHOLDER.as_bytes());
            template.key_from_end = key_at.map(|at| stamp_at - at);
            template.heads.push((bytes[..stamp_at].to_vec(), key_end));
            template.tail = bytes[stamp_at + Stamp::SIZE..].to_vec();
        }
        Ok(template)
    }

    pub fn write(&mut self, stamp: &[u8; Stamp::SIZE], outbox: &mut Outbox) {
        let (head, key_end) = &mut self.heads[self.next_head];
        if self.keys > 0 {
            number_key(&mut head[..*key_end], self.sent % self.keys);
            self.sent += 1;
        }
        if let Some(from_end) = self.key_from_end {
            // The stamp's last eight bytes are its publisher and its number. They go in as text.
            let (at, identity) = (head.len() - from_end, &stamp[Stamp::SIZE - 8..]);
            for (pair, byte) in head[at..].chunks_exact_mut(2).zip(identity) {
                pair.copy_from_slice(&[b'a' + (byte >> 4), b'a' + (byte & 15)]);
            }
        }
        outbox.raw(head);
        outbox.raw(stamp);
        outbox.raw(&self.tail);
        self.next_head =
            if self.next_head + 1 == self.heads.len() { 0 } else { self.next_head + 1 };
    }
}

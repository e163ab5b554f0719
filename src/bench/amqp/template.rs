//! A publisher's message, encoded once before the run. Sending it copies those bytes around a new
//! stamp.

use super::topology::{self, Address, CHANNEL};
use crate::bench::Result;
use crate::bench::client::Plan;
use crate::bench::ledger::Stamp;
use crate::message::Properties;
use crate::outbox::Outbox;
use crate::protocols::amqp::codec::Content;
use crate::protocols::amqp::codec::method::BasicPublish;

pub const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";

#[derive(Default)]
pub struct Template {
    /// The bytes before the stamp: one version for each binding, used in turn.
    heads: Vec<Vec<u8>>,
    next_head: usize,
    /// The bytes after it.
    tail: Vec<u8>,
}

impl Template {
    pub fn new(plan: &Plan, queue: usize, frame_max: u32) -> Result<Self> {
        let workload = &plan.workload;
        let body = &vec![b'.'; workload.size];
        let mut template = Self::default();
        for binding in 0..workload.bindings {
            let Address { routing_key, mut headers } = topology::address(plan, queue, binding);
            (0..workload.headers)
                .for_each(|index| headers.push(format!("header-{index}"), "some value"));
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
            // Past the method come the header frame, and the seven bytes that open a body frame.
            let stamp_at = outbox.len() + 20 + properties.len() + 7;
            outbox.content(CHANNEL, Content { properties, body, shared: None }, frame_max);
            let bytes = outbox.take_bytes();
            template.heads.push(bytes[..stamp_at].to_vec());
            template.tail = bytes[stamp_at + Stamp::SIZE..].to_vec();
        }
        Ok(template)
    }

    pub fn write(&mut self, stamp: &[u8; Stamp::SIZE], outbox: &mut Outbox) {
        outbox.raw(&self.heads[self.next_head]);
        outbox.raw(stamp);
        outbox.raw(&self.tail);
        self.next_head =
            if self.next_head + 1 == self.heads.len() { 0 } else { self.next_head + 1 };
    }
}

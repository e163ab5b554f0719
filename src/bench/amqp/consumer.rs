//! A consumer: what it says back to the broker about each message.

use super::topology::CHANNEL;
use crate::bench::Result;
use crate::bench::workload::Workload;
use crate::message::{Properties, TableBuf};
use crate::protocols::amqp::client::{Client, Message, NO_PROPERTIES};
use crate::protocols::amqp::codec::method::*;

pub struct Consumer<'a> {
    workload: &'a Workload,
    queue: String,
    /// The tag of the last message that it kept, and how many up to that one are not yet acked.
    last_tag: u64,
    unacked: u64,
}

impl<'a> Consumer<'a> {
    pub fn new(workload: &'a Workload, queue: String) -> Self {
        Self { workload, queue, last_tag: 0, unacked: 0 }
    }

    /// Subscribes, or asks for one message.
    pub fn ask(&self, client: &mut Client) {
        let (queue, no_ack) = (&*self.queue, self.workload.ack == 0);
        if self.workload.get {
            client.send(CHANNEL, BasicGet { queue, no_ack, ..Default::default() });
        } else {
            let mut arguments = TableBuf::default();
            if self.workload.is_stream() {
                arguments.push("x-stream-offset", self.workload.stream_offset());
            }
            let (consumer_tag, arguments) = ("bench", arguments.as_table());
            client.send(
                CHANNEL,
                BasicConsume { queue, no_ack, consumer_tag, arguments, ..Default::default() },
            );
        }
    }

    /// Returns whether the message's journey ends here.
    #[inline]
    pub fn handle_message(&mut self, client: &mut Client, message: &Message) -> Result<bool> {
        let (delivery_tag, redelivered) = match message.method {
            Method::BasicDeliver(deliver) => (deliver.delivery_tag, deliver.redelivered),
            Method::BasicGetOk(got) => (got.delivery_tag, got.redelivered),
            // A relay hands over the publish itself.
            _ => (self.last_tag + 1, false),
        };
        let kept = redelivered || !self.workload.requeue;
        if kept {
            (self.last_tag, self.unacked) = (delivery_tag, self.unacked + 1);
            if self.workload.reply {
                reply(client, message)?;
            }
            if self.unacked == self.workload.ack {
                self.ack(client);
            }
        } else {
            client.send(CHANNEL, BasicNack { delivery_tag, multiple: false, requeue: true });
        }
        if self.workload.get {
            self.ask(client);
        }
        Ok(kept && !self.workload.reply)
    }

    #[inline]
    fn ack(&mut self, client: &mut Client) {
        client.send(CHANNEL, BasicAck { delivery_tag: self.last_tag, multiple: self.unacked > 1 });
        self.unacked = 0;
    }
}

fn reply(client: &mut Client, request: &Message) -> Result<()> {
    let routing_key =
        Properties::parse(request.properties)?.reply_to.ok_or("a request lost its reply-to")?;
    client.publish(
        CHANNEL,
        BasicPublish { routing_key, ..Default::default() },
        NO_PROPERTIES,
        request.body,
    );
    Ok(())
}

//! The end of a shovel that publishes. Every message is mandatory, and waits for its confirm.

use super::end::{Answer, CHANNEL, End, Notice};
use super::ledger::Ledger;
use super::remote::Remotes;
use super::wire::Wiring;
use crate::protocols::amqp::client::{Event, Message};
use crate::protocols::amqp::codec::Method;
use crate::protocols::amqp::codec::method::{BasicPublish, ConfirmSelect};

/// With this much unsent, no more is published.
const OUTBOX_ROOM: usize = 512 << 10;

pub struct Destination {
    pub end: End,
    /// Why the broker has blocked the connection, while it has.
    pub blocked: Option<String>,
}

impl Destination {
    pub fn receive(&mut self, wiring: &mut Wiring, ledger: &mut Ledger) {
        let declares_queue = self.end.place.queue.is_some() && !self.end.place.is_predeclared;
        let now = wiring.now();
        let is_lost = self.end.receive(wiring, true, |client, notice| {
            let Notice::Event(event) = notice else {
                client.send(CHANNEL, ConfirmSelect::default());
                return Ok(Answer::GoOn);
            };
            match event {
                Event::Method(_, Method::ConfirmSelectOk(_)) => return Ok(Answer::Ready),
                Event::Confirm { tag, multiple, accepted, .. } => {
                    ledger.handle_confirm(tag, multiple, accepted, now);
                }
                // To start again is to declare it again.
                Event::Message(_) if declares_queue => return Err("the queue is gone".into()),
                Event::Message(Message { method: Method::BasicReturn(returned), body, .. }) => {
                    ledger.handle_return(returned.routing_key, body)?;
                }
                Event::Blocked(reason) => self.blocked = Some(reason.into()),
                Event::Unblocked => self.blocked = None,
                _ => {}
            }
            Ok(Answer::GoOn)
        });
        if is_lost {
            self.blocked = None;
            ledger.handle_destination_lost();
        }
    }

    pub fn can_publish(&self, remotes: &Remotes) -> bool {
        let unsent = self.end.wire.as_ref().map(|wire| wire.client(remotes).outbox.len());
        self.end.is_ready() && self.blocked.is_none() && unsent < Some(OUTBOX_ROOM)
    }

    pub fn publish(&mut self, wiring: &mut Wiring, ledger: &mut Ledger) {
        while self.can_publish(wiring.remotes)
            && let Some(client) = self.end.client(wiring.remotes)
            && let Some(parcel) = ledger.publish_next()
        {
            let [exchange, routing_key, properties, body] = parcel.parts();
            let publish =
                BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() };
            client.publish(CHANNEL, publish, properties, body);
        }
    }
}

//! The end of a shovel that consumes. It takes no more than the ledger has room for.

use super::definition::Quota;
use super::end::{Answer, CHANNEL, End, Notice};
use super::ledger::{Ledger, Parcel};
use super::wire::Wiring;
use crate::message::TableBuf;
use crate::protocols::amqp::client::{Event, Message};
use crate::protocols::amqp::codec::Method;
use crate::protocols::amqp::codec::method::{
    BasicConsume, BasicDeliver, BasicQos, QueueBind, QueueUnbind,
};

pub struct Source {
    pub end: End,
    pub arguments: TableBuf,
    pub prefetch: u16,
    pub quota: Quota,
    /// How many messages are to have been forwarded in the end.
    pub goal: u64,
    pub is_consuming: bool,
}

impl Source {
    pub fn wants_more(&self, ledger: &Ledger) -> bool {
        wants_more(ledger, self.goal)
    }

    /// `pack` makes a parcel of a delivery.
    pub fn receive(
        &mut self,
        wiring: &mut Wiring,
        ledger: &mut Ledger,
        pack: impl Fn(BasicDeliver, Message) -> Result<Parcel, String>,
    ) {
        let place = &self.end.place;
        let names = [&place.queue, &place.exchange, &place.routing_key].map(Option::clone);
        let (prefetch_count, is_listening) = (self.prefetch, self.wants_more(ledger));
        let is_lost = self.end.receive(wiring, is_listening, |client, notice| match notice {
            Notice::Opened(length) => {
                if self.quota == Quota::QueueLength {
                    self.goal = self.goal.min(ledger.forwarded + u64::from(length));
                }
                if let [Some(queue), Some(exchange), key] = &names {
                    let routing_key = key.as_deref().unwrap_or_default();
                    let bind = QueueBind { queue, exchange, routing_key, ..Default::default() };
                    client.send(CHANNEL, bind);
                }
                client.send(CHANNEL, BasicQos { prefetch_count, ..Default::default() });
                Ok(Answer::GoOn)
            }
            Notice::Event(Event::Method(_, Method::BasicQosOk(_))) => Ok(Answer::Ready),
            Notice::Event(Event::Method(_, Method::BasicCancel(_))) => {
                Err("the broker cancelled the consumer; has the queue been deleted?".into())
            }
            Notice::Event(Event::Message(
                message @ Message { method: Method::BasicDeliver(delivery), .. },
            )) => {
                ledger.take(pack(delivery, message)?);
                Ok(if wants_more(ledger, self.goal) { Answer::GoOn } else { Answer::Enough })
            }
            Notice::Event(_) => Ok(Answer::GoOn),
        });
        if is_lost {
            self.is_consuming = false;
            ledger.handle_source_lost();
        }
    }

    pub fn consume(&mut self, wiring: &mut Wiring) {
        let queue = &self.end.place.queue.clone().unwrap_or_default();
        if let Some(client) = self.end.client(wiring.remotes).filter(|_| !self.is_consuming) {
            let arguments = self.arguments.as_table();
            client.send(CHANNEL, BasicConsume { queue, arguments, ..Default::default() });
            self.is_consuming = true;
        }
    }

    pub fn acknowledge(&mut self, wiring: &mut Wiring, ledger: &mut Ledger) {
        if let Some(client) = self.end.client(wiring.remotes) {
            ledger.take_acks().for_each(|ack| client.send(CHANNEL, ack));
        }
    }

    /// Stops an exchange from filling the shovel's queue. What the queue holds stays there.
    pub fn unbind(&mut self, wiring: &mut Wiring) {
        let place = self.end.place.clone();
        let client = self.end.client(wiring.remotes);
        if let (Some(client), Some(queue), Some(exchange)) = (client, &place.queue, &place.exchange)
        {
            let routing_key = place.routing_key.as_deref().unwrap_or_default();
            client
                .send(CHANNEL, QueueUnbind { queue, exchange, routing_key, ..Default::default() });
        }
    }
}

fn wants_more(ledger: &Ledger, goal: u64) -> bool {
    ledger.has_room() && ledger.forwarded + ledger.held() < goal
}

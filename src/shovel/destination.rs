//! The end of a shovel that publishes. Every message waits for its confirm.

use std::borrow::Cow;

use super::connections::Connections;
use super::end::{CHANNEL, End, EndEvent, Handled};
use super::in_flight::InFlight;
use super::properties::without_history;
use crate::protocols::amqp::client::{Event, Message};
use crate::protocols::amqp::codec::method::{BasicPublish, ConfirmSelect};
use crate::protocols::amqp::codec::{Content, Method, ReplyCode};
use crate::time::Moment;

/// With this much unsent, no more is published.
const MAX_UNSENT: usize = 512 << 10;
/// An MQTT 3 broker can refuse a message only by closing the connection. A message is taken to be
/// the cause once that has happened this many times while it alone was unconfirmed.
const CLOSURES_TO_SET_ASIDE: u8 = 3;

pub struct Destination {
    pub end: End,
    /// Whether a message that no queue wants must come back, to be tried again.
    pub is_mandatory: bool,
    /// Why the broker has blocked the connection, while it has.
    pub blocked: Option<String>,
}

impl Destination {
    pub fn receive(
        &mut self,
        connections: &mut Connections,
        in_flight: &mut InFlight,
        now: Moment,
    ) {
        let declares_queue = self.end.place.queue.is_some() && !self.end.place.is_predeclared;
        let received = self.end.receive(connections, now, true, |client, event| {
            let EndEvent::Client(event) = event else {
                client.send(CHANNEL, ConfirmSelect::default());
                return Ok(Handled::Continue);
            };
            match event {
                Event::Method(_, Method::ConfirmSelectOk(_)) => return Ok(Handled::SetUpIsDone),
                Event::Confirm { tag, multiple, accepted, .. } => {
                    in_flight.handle_confirm(tag, multiple, accepted, now);
                }
                // Connecting again declares the queue again.
                Event::Message(_) if declares_queue => return Err("the queue is gone".into()),
                Event::Message(Message { method: Method::BasicReturn(returned), body, .. }) => {
                    in_flight.handle_return(returned.routing_key, body)?;
                }
                Event::Blocked(reason) => self.blocked = Some(reason.into()),
                Event::Unblocked => self.blocked = None,
                _ => {}
            }
            Ok(Handled::Continue)
        });
        if let Err(failure) = received {
            let was_alone = in_flight.unconfirmed_count() == 1;
            self.blocked = None;
            in_flight.handle_destination_lost();
            // With this code a broker refuses the message itself, as for its size or its `user_id`.
            let obstacle = if was_alone
                && failure.reply_code == Some(ReplyCode::PreconditionFailed as u16)
            {
                failure.text
            } else if was_alone
                && failure.was_closed
                && self.end.place.is_mqtt()
                && in_flight.blame_next() == CLOSURES_TO_SET_ASIDE
            {
                format!("it was sent {CLOSURES_TO_SET_ASIDE} times, and each time {}", failure.text)
            } else {
                return;
            };
            self.end.note_progress();
            in_flight.set_next_aside(&self.end.name, obstacle, None);
        }
    }

    pub fn can_publish(&self, connections: &Connections) -> bool {
        let unsent = self.end.connection.map(|key| connections.all[key].client.outbox.len());
        self.end.is_ready() && self.blocked.is_none() && unsent < Some(MAX_UNSENT)
    }

    pub fn publish(&mut self, connections: &mut Connections, in_flight: &mut InFlight) {
        while self.can_publish(connections)
            && let Some(client) = self.end.client(connections)
            && let Some(message) = in_flight.next_to_publish()
        {
            let [exchange, routing_key, properties, body] = message.parts();
            let properties = match client.fits_properties(properties.len()) {
                true => Cow::Borrowed(properties),
                false => Cow::Owned(without_history(properties)),
            };
            if !client.fits_properties(properties.len()) {
                let (size, limit) = (properties.len(), client.frame_max());
                let obstacle = format!("{size} bytes of headers exceed its frame_max of {limit}");
                in_flight.set_next_aside(&self.end.name, obstacle, Some(size));
                continue;
            }
            if let Cow::Owned(_) = properties {
                log::debug!("{}: a message's history is left out, to fit a frame", self.end.name);
            }
            let publish = BasicPublish {
                exchange,
                routing_key,
                mandatory: self.is_mandatory,
                ..Default::default()
            };
            let content =
                Content { properties: &properties, body, shared: message.large_body.as_ref() };
            client.send(CHANNEL, publish);
            client.outbox.content(CHANNEL, content, client.frame_max());
            in_flight.note_published();
        }
    }
}

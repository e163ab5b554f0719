//! What a link knows from the broker's frames so far.
//!
//! Requests, publishes, syncs and each subscription have their own channels, so that a refusal,
//! which closes a channel, costs only what was refused. The first three are opened again at once.

use std::collections::VecDeque;

use super::message::Delivery;
use super::subscriptions::Subscriptions;
use crate::protocols::amqp::client::{Client, Event, Reason, Unconfirmed};
use crate::protocols::amqp::codec::method::{ChannelOpen, ConfirmSelect, TxSelect};
use crate::protocols::amqp::codec::{Method, ReplyCode};
use crate::server::{Error, ErrorKind};

pub const REQUESTS: u16 = 1;
pub const PUBLISHES: u16 = 2;
/// AMQP has no confirm for an ack. So a link commits an empty transaction on this channel, which the
/// broker answers once everything before it is on disk.
pub const SYNCS: u16 = 3;
pub const FIRST_SUBSCRIPTION: u16 = 4;

/// What the answer to `queue.declare` holds. For any other request it is empty.
#[derive(Default)]
pub struct Reply {
    pub queue: String,
    pub message_count: u32,
}

#[derive(Default)]
pub struct State {
    /// The handshake is over.
    pub is_open: bool,
    /// Why the link can no longer be used.
    pub closed: Option<Error>,
    /// Why the broker has blocked publishing, while it has.
    pub blocked: Option<String>,
    /// The channel of the request that is under way, until its `reply` comes.
    pub awaited_channel: Option<u16>,
    pub reply: Option<Result<Reply, Error>>,
    pub unconfirmed: Unconfirmed<()>,
    /// Whether there has been an ack or a reject since the last sync was asked for.
    pub needs_sync: bool,
    pub unanswered_syncs: usize,
    /// The first failure that `wait_for_confirms` has yet to report.
    pub publish_failure: Option<Error>,
    pub subscriptions: Subscriptions,
    /// A failure that `receive` has yet to report.
    pub subscription_failure: Option<Error>,
    /// Those that the host has not received yet. The subscriptions' prefetch bounds them.
    pub deliveries: VecDeque<Delivery>,
}

impl State {
    pub fn handle_event(&mut self, event: Event, client: &mut Client) {
        match event {
            Event::Message(message) => match message.method {
                Method::BasicDeliver(deliver) => {
                    let origin = self.subscriptions.note_delivery(message.channel);
                    self.deliveries.extend(origin.map(|it| Delivery::new(deliver, message, it)));
                }
                _ => {
                    self.fail_publish(ErrorKind::Unroutable, "a mandatory message reached no queue")
                }
            },
            Event::Confirm { tag, multiple, accepted, .. } => {
                self.unconfirmed.confirm(tag, multiple).for_each(drop);
                if !accepted {
                    let message = "a queue refused a message, because it is full";
                    self.fail_publish(ErrorKind::QueueFull, message);
                }
            }
            Event::Opened => {
                self.is_open = true;
                (1..FIRST_SUBSCRIPTION).for_each(|channel| open_channel(client, channel));
            }
            Event::ChannelClosed(channel, reason) => {
                self.handle_channel_closed(channel, Error::new(kind_of(&reason), reason));
                if channel < FIRST_SUBSCRIPTION {
                    open_channel(client, channel);
                }
            }
            Event::Closed(reason) => {
                // When a link is opened, the broker refuses this way only for its virtual host.
                let is_refused = !self.is_open && reason.code == ReplyCode::NotAllowed as u16;
                let kind = match is_refused {
                    true if reason.text.ends_with("not found") => ErrorKind::NotFound,
                    true => ErrorKind::NotAllowed,
                    false => ErrorKind::Closed,
                };
                self.close(Error::new(kind, format!("the link is closed: {reason}")));
            }
            Event::Blocked(reason) => self.blocked = Some(reason.into()),
            Event::Unblocked => self.blocked = None,
            Event::Method(channel, method) => self.handle_method(channel, method, client),
            Event::Heartbeat => {}
        }
    }

    /// Keeps the first reason, since later ones only follow from it.
    pub fn close(&mut self, reason: Error) {
        self.closed.get_or_insert(reason);
    }

    fn handle_method(&mut self, channel: u16, method: Method, client: &mut Client) {
        let reply = match method {
            Method::BasicCancel(_) => {
                self.subscriptions.note_cancelled(channel, client);
                let message = "a consumer's queue has been deleted";
                self.subscription_failure = Some(Error::new(ErrorKind::SubscriptionEnded, message));
                return;
            }
            Method::ChannelCloseOk(_) => return self.subscriptions.remove(channel),
            // These come before the answer that is waited for.
            Method::ChannelOpenOk(_) | Method::BasicQosOk(_) => return,
            Method::TxCommitOk(_) => {
                self.unanswered_syncs = self.unanswered_syncs.saturating_sub(1);
                return;
            }
            Method::QueueDeclareOk(ok) => {
                Reply { queue: ok.queue.into(), message_count: ok.message_count }
            }
            _ => Reply::default(),
        };
        if self.awaited_channel.take_if(|awaited| *awaited == channel).is_some() {
            self.reply = Some(Ok(reply));
        }
    }

    fn handle_channel_closed(&mut self, channel: u16, error: Error) {
        self.subscriptions.note_closed_by_broker(channel);
        self.deliveries.retain(|delivery| delivery.channel != channel); // They are requeued.
        if self.awaited_channel.take_if(|awaited| *awaited == channel).is_some() {
            self.reply = Some(Err(error));
        } else if channel == PUBLISHES {
            self.unconfirmed.reset();
            self.publish_failure = Some(error);
        } else if channel == SYNCS {
            (self.needs_sync, self.unanswered_syncs) = (true, 0);
            self.publish_failure = Some(error);
        } else {
            self.subscription_failure = Some(Error::new(ErrorKind::SubscriptionEnded, error));
        }
    }

    fn fail_publish(&mut self, kind: ErrorKind, message: &str) {
        self.publish_failure.get_or_insert_with(|| Error::new(kind, message));
    }
}

fn open_channel(client: &mut Client, channel: u16) {
    client.send(channel, ChannelOpen::default());
    match channel {
        PUBLISHES => client.send(channel, ConfirmSelect { no_wait: true }),
        SYNCS => client.send(channel, TxSelect {}),
        _ => {}
    }
}

fn kind_of(reason: &Reason) -> ErrorKind {
    match reason.code {
        code if code == ReplyCode::NotFound as u16 => ErrorKind::NotFound,
        code if code == ReplyCode::PreconditionFailed as u16 => ErrorKind::PreconditionFailed,
        _ => ErrorKind::NotAllowed,
    }
}

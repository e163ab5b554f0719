//! Handing one message to one client, and remembering it until the client settles it.

use std::time::Duration;

use super::client::Client;
use super::clients::Clients;
use super::consumer::{Consumer, ConsumerState};
use super::output::{Delivery, Output, OutputSpace};
use super::session::Session;
use super::unacked::Origin;
use crate::broker::context::Context;
use crate::broker::keys::{ConsumerKey, QueueKey, SessionKey};
use crate::broker::memory::LARGE_MESSAGE;
use crate::broker::outcome::Blocked;
use crate::broker::queue::{Queue, StoredMessage};
use crate::broker::schedule::Timer;
use crate::broker::trace::{Trace, Transition};
use crate::message::Message;
use crate::store::Entry;
use crate::time::Moment;

/// Ack deadlines are rounded up to this many microseconds, so that deliveries can share one.
const DEADLINE_PRECISION: u64 = 50_000;

/// Who is to get a message.
pub struct Recipient<'a> {
    client: &'a mut Client,
    session: &'a mut Session,
    session_key: SessionKey,
    /// `None` if the client fetched this one message without subscribing.
    consumer: Option<(ConsumerKey, &'a mut Consumer)>,
    pub auto_ack: bool,
}

impl<'a> Recipient<'a> {
    /// The consumer, if it can take a message now. If it cannot, it is marked as blocked, and
    /// rejoins the queue's line when whatever blocks it is over.
    #[inline(always)]
    pub fn if_able(
        key: ConsumerKey,
        queue: &Queue,
        clients: &'a mut Clients,
        trace: &mut Trace,
    ) -> Option<Self> {
        let consumer = clients.consumers.get_mut(key)?;
        let (session_key, auto_ack) = (consumer.session, consumer.auto_ack);
        let session = &mut clients.sessions[session_key];
        let client = &mut clients.clients[session.client];
        let reason = if !consumer.credit.allows_delivery(consumer.unacked) {
            Blocked::NoCredit
        } else if !session.has_credit(auto_ack) && !queue.is_for_replies() {
            session.blocked_consumers.push(key);
            Blocked::SessionPrefetch
        } else if session.deliveries_are_paused {
            session.blocked_consumers.push(key);
            Blocked::Output
        } else if client.deliveries_are_paused {
            client.blocked_consumers.push(key);
            Blocked::Output
        } else {
            let consumer = Some((key, consumer));
            return Some(Self { client, session, session_key, consumer, auto_ack });
        };
        consumer.state = ConsumerState::Blocked(reason);
        trace.emit(&queue.vhost_name, || Transition::PassedOver {
            queue: queue.name.clone(),
            consumer: consumer.tag.clone(),
            reason,
        });
        None
    }

    /// A session that has asked for one message.
    pub fn fetching(session_key: SessionKey, auto_ack: bool, clients: &'a mut Clients) -> Self {
        let session = &mut clients.sessions[session_key];
        let client = &mut clients.clients[session.client];
        Self { client, session, session_key, consumer: None, auto_ack }
    }

    /// Gives the message of `entry` to the client's protocol.
    #[inline(always)]
    pub fn send(
        &mut self,
        queue: &Queue,
        entry: &Entry,
        message: Message,
        output: &mut impl Output,
    ) {
        let Self { client, session, consumer, .. } = self;
        session.last_delivery_id += 1;
        let space = output.deliver(&Delivery {
            client: session.client,
            session: self.session_key,
            session_token: session.token,
            consumer: consumer.as_ref().map(|(_, consumer)| (&consumer.tag, consumer.token)),
            id: session.last_delivery_id,
            needs_ack: !self.auto_ack,
            queue,
            sequence: entry.ticket.sequence,
            message,
            large_bytes: entry.large_bytes,
            redelivered: entry.redelivered,
            delivery_count: queue.settings.delivery_count(entry),
            acquired_count: if queue.settings.backoff.is_some() { entry.requeues } else { 0 },
            failures: entry.failures,
        });
        match space {
            OutputSpace::Open => {}
            OutputSpace::SessionFull => session.deliveries_are_paused = true,
            OutputSpace::ClientFull => client.deliveries_are_paused = true,
        }
        if let Some(bytes) = entry.large_bytes.filter(|it| it.len() > LARGE_MESSAGE) {
            client.memory.large_output += bytes.len();
        }
    }

    /// Counts the message that has just been sent, and unless that is with auto-ack, adds it to the
    /// session's unacked deliveries.
    #[inline(always)]
    pub fn track(
        self,
        (key, queue): (QueueKey, &mut Queue),
        message: StoredMessage,
        redelivered: bool,
        context: &mut Context,
    ) {
        let Self { client, session, session_key, mut consumer, auto_ack } = self;
        consumer.iter_mut().for_each(|(_, consumer)| consumer.credit.count_delivery());
        for traffic in [&mut queue.traffic, &mut context.traffic] {
            traffic.count_delivery(consumer.is_none(), redelivered);
        }
        if context.trace.is_on() {
            let transition = Transition::Delivered {
                queue: queue.name.clone(),
                sequence: message.ticket.sequence,
                session: session_key,
                consumer: consumer.as_ref().map(|(_, consumer)| consumer.tag.clone()),
                redelivered,
                needs_ack: !auto_ack,
            };
            context.trace.emit(&queue.vhost_name, || transition);
        }
        if auto_ack {
            match consumer {
                Some(_) => context.activity.consumed_without_ack += 1,
                None => context.activity.fetched_without_ack += 1,
            }
        } else {
            if queue.settings.counts_deliveries {
                context.store.record_delivery(message.lane, message.ticket);
            }
            let mut timeout = queue.settings.consumer_timeout.or(context.limits.consumer_timeout);
            if let Some((_, consumer)) = &mut consumer {
                consumer.unacked += 1;
                session.shared_unacked += 1;
                timeout = consumer.timeout.or(timeout);
            }
            let deadline = timeout.map(|timeout| set_ack_deadline(session_key, timeout, context));
            let origin = Origin { queue: key, consumer: consumer.map(|(key, _)| key), deadline };
            let id = session.last_delivery_id;
            session.unacked.push(id, origin, message, context.broker_time.now());
            if id.is_multiple_of(64) {
                session.report_memory(client);
            }
        }
        if message.ticket.weight as usize > LARGE_MESSAGE / 2 {
            client.charge(&mut context.memory); // Now, since the next large message depends on it.
        }
    }
}

fn set_ack_deadline(session: SessionKey, timeout: Duration, context: &mut Context) -> Moment {
    let deadline = Moment((context.now.moment + timeout).0.next_multiple_of(DEADLINE_PRECISION));
    context.schedule.set(Timer::AckTimeout(session), deadline);
    deadline
}

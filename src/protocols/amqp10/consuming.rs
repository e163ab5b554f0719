//! Links on which the client receives: their credit, their deliveries, and the client's outcomes.

use super::codec::{DeliveryState, Disposition, Flow, Modified, Role, Value};
use super::error::{Error, error};
use super::message::{History, Outgoing};
use super::session::{Link, Session};
use crate::broker::definitions::QueueKind;
use crate::broker::delivery::{Credit, Deliveries, Delivery, OutputSpace};
use crate::broker::keys::ConsumerKey;
use crate::broker::outcome::{Outcome, RequeueReason};
use crate::protocols::connection::Connection;
use crate::protocols::protocol::Context;

/// How many messages have been sent on a link, and how many more the client will take.
#[derive(Clone, Copy, Default)]
pub struct LinkCredit {
    delivery_count: u32,
    pub left: u32,
}

impl LinkCredit {
    pub fn handle_flow(&mut self, flow: &Flow) {
        // The messages that were on their way when the client wrote this come out of its credit.
        let in_flight = self.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
        self.left = flow.link_credit.map_or(self.left, |credit| credit.saturating_sub(in_flight));
    }

    #[inline]
    pub fn use_up(&mut self, count: u32) {
        self.delivery_count = self.delivery_count.wrapping_add(count);
        self.left -= count;
    }

    /// Fills in the link's part of a `flow`.
    pub fn state<'a>(&self, flow: Flow<'a>) -> Flow<'a> {
        Flow { delivery_count: Some(self.delivery_count), link_credit: Some(self.left), ..flow }
    }
}

pub struct ConsumingLink {
    pub consumer: ConsumerKey,
    credit: LinkCredit,
    /// The client has asked for its credit to be used up: by messages, and what is left by saying so.
    is_draining: bool,
    max_message_size: u64,
}

impl ConsumingLink {
    pub fn new(consumer: ConsumerKey, max_message_size: Option<u64>) -> Self {
        let max_message_size = max_message_size.filter(|&size| size > 0).unwrap_or(u64::MAX);
        Self { consumer, credit: LinkCredit::default(), is_draining: false, max_message_size }
    }

    /// Returns the answer, if one is due now. `own` has the session's part of it.
    pub fn handle_flow<'a>(
        &mut self,
        flow: &Flow,
        own: Flow<'a>,
        context: &mut Context,
    ) -> Option<Flow<'a>> {
        self.credit.handle_flow(flow);
        self.is_draining = flow.drain;
        context.broker.grant(self.consumer, Credit::Granted(self.credit.left));
        if flow.drain {
            context.broker.drain(self.consumer);
        }
        (flow.echo && !flow.drain).then(|| self.state(own, context))
    }

    fn state<'a>(&self, flow: Flow<'a>, context: &Context) -> Flow<'a> {
        let broker = &context.broker;
        let queue = broker
            .clients()
            .consumers
            .get(self.consumer)
            .and_then(|it| broker.topology().queues.get(it.queue));
        let ready = queue.map_or(0, |queue| queue.counts(broker.store()).ready);
        Flow {
            available: Some(ready.try_into().unwrap_or(u32::MAX)),
            drain: self.is_draining,
            ..self.credit.state(flow)
        }
    }
}

impl Session {
    /// Whether the link is one whose consumer the core no longer has. An event about a consumer can
    /// come after the client has given its link's handle to a new link.
    pub fn has_lost_consumer(&self, handle: u32, context: &Context) -> bool {
        matches!(self.links.get(&handle), Some(Link::Consuming(link)) if !context.broker.clients().consumers.contains(link.consumer))
    }

    /// `scratch` is only memory to work in.
    #[inline]
    pub fn deliver(
        &mut self,
        delivery: &Delivery,
        scratch: &mut Vec<u8>,
        connection: &mut Connection,
    ) -> OutputSpace {
        let handle = delivery.consumer.map_or(0, |(_, token)| token as u32);
        let Some(Link::Consuming(link)) = self.links.get_mut(&handle) else {
            unreachable!("a consumer has a link")
        };
        let mut counters: Vec<_> =
            delivery.count_headers().map(|(name, count)| (name, count.into())).collect();
        if delivery.queue.settings.kind == QueueKind::Stream {
            counters.push(("x-stream-offset", delivery.sequence as i64));
        }
        let history = History {
            is_redelivered: delivery.redelivered,
            failures: delivery.failures,
            counters: &counters,
        };
        let message = Outgoing::encode(&delivery.message, history, scratch);
        let (size, limit) = (message.size() as u64, link.max_message_size);
        if size > limit {
            // The delivery has used up an id, and a client cannot go on after a gap in those.
            self.failure = Some(error!(
                MESSAGE_SIZE_EXCEEDED,
                "message size ({size} bytes) > maximum message size ({limit} bytes)"
            ));
            connection.wants_flush = true;
            return OutputSpace::SessionFull;
        }
        link.credit.use_up(1);
        self.transfers.send(
            (handle, delivery.id, !delivery.needs_ack),
            message,
            delivery.large_bytes,
            &mut connection.outbox,
        );
        if self.transfers.has_room() {
            return OutputSpace::Open;
        }
        connection.protocol_memory += self.transfers.memory();
        OutputSpace::SessionFull
    }

    /// The link has been sent all that its queue has for it.
    pub fn finish_drain(&mut self, handle: u32, context: &mut Context) {
        if let Some(Link::Consuming(link @ ConsumingLink { is_draining: true, .. })) =
            self.links.get_mut(&handle)
        {
            link.credit.use_up(link.credit.left);
            context.broker.grant(link.consumer, Credit::Granted(0));
            let flow = link.state(Flow { handle: Some(handle), ..self.transfers.flow() }, context);
            self.transfers.write(flow, &mut context.connection.outbox);
            link.is_draining = false;
        }
    }

    #[inline]
    pub fn handle_disposition(
        &mut self,
        disposition: &Disposition,
        context: &mut Context,
    ) -> Result<(), Error> {
        let Disposition { role, first, last, settled, state } = *disposition;
        let outcome = match state {
            // The broker settles what it receives, so a publisher has nothing to add.
            _ if role == Role::Sender => return Ok(()),
            Some(DeliveryState::Accepted(_)) => Outcome::Acked,
            Some(DeliveryState::Rejected(_)) => Outcome::Rejected,
            Some(DeliveryState::Modified(modified)) if modified.undeliverable_here => {
                Outcome::Rejected
            }
            Some(DeliveryState::Modified(modified)) if modified.delivery_failed => {
                Outcome::Requeued(RequeueReason::Failed)
            }
            Some(DeliveryState::TransactionalState(_)) => {
                return Err(error!(NOT_IMPLEMENTED, "Transactions not supported"));
            }
            None | Some(DeliveryState::Received(_)) if !settled => return Ok(()),
            _ => Outcome::Requeued(RequeueReason::Asked),
        };
        if let Some(DeliveryState::Modified(Modified {
            message_annotations: Value::Map(map), ..
        })) = state
            && map.entries().next().is_some()
            && !std::mem::replace(&mut self.has_warned_of_annotations, true)
        {
            context.log_failure(format_args!(
                "the annotations of a modified outcome are not added to its message"
            ));
        }
        if let Some(first_id) = self.transfers.delivery_id(first) {
            let more = last.map_or(0, |last| last.wrapping_sub(first));
            context.broker.settle(
                self.key,
                &Deliveries::Ids(first_id..=first_id + u64::from(more)),
                outcome,
            );
        }
        if !settled {
            self.transfers.write(
                Disposition { role: Role::Sender, settled: true, ..*disposition },
                &mut context.connection.outbox,
            );
        }
        Ok(())
    }
}

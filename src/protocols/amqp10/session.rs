//! A session and its links. What each kind of link does is in a file of its own.

use std::collections::BTreeMap;

use super::codec::{Begin, Detach, Flow, Performative};
use super::consuming::ConsumingLink;
use super::error::{Error, error};
use super::management::ResponseLink;
use super::publishing::{Acceptances, PublishingLink, Scratch};
use super::transfers::Transfers;
use crate::broker::delivery::Deliveries;
use crate::broker::keys::SessionKey;
use crate::broker::name::Name;
use crate::broker::outcome::{Outcome, RequeueReason};
use crate::broker::routing::DeleteIf;
use crate::protocols::protocol::Context;

/// Roughly what a link takes in memory, with the longest address.
const LINK_MEMORY: usize = 1 << 10;

pub struct Session {
    pub key: SessionKey,
    pub transfers: Transfers,
    /// By handle. The broker answers with the handle that the client chose.
    pub links: BTreeMap<u32, Link>,
    /// The queues that were made for links, and that are deleted with them.
    pub temporary_queues: BTreeMap<u32, Name>,
    pub acceptances: Acceptances,
    /// The bytes of all messages that have partly arrived.
    pub partial_size: usize,
    /// The bytes of all responses that wait to be sent.
    pub responses_size: usize,
    /// A delivery has failed. The session is ended with this at the next flush.
    pub failure: Option<Error>,
    pub has_warned_of_annotations: bool,
}

pub enum Link {
    /// Messages, or requests to the management node, come from the client.
    Publishing(PublishingLink),
    Consuming(ConsumingLink),
    Responses(ResponseLink),
    /// The broker has detached it, and ignores its frames until the client does too.
    Detached,
}

impl Session {
    pub fn begin(
        channel: u16,
        begin: &Begin,
        max_frame_size: u32,
        context: &mut Context,
    ) -> Result<Self, Error> {
        context.broker.budget().spend_on_operation();
        let (key, transfers) =
            (context.open_session(channel.into())?, Transfers::new(channel, begin, max_frame_size));
        transfers.write(
            transfers.begin(context.settings.amqp10.links_per_session - 1),
            &mut context.connection.outbox,
        );
        if !transfers.has_room() {
            context.broker.pause_session(key);
        }
        let (links, temporary_queues, acceptances) = Default::default();
        Ok(Self {
            key,
            transfers,
            links,
            temporary_queues,
            acceptances,
            partial_size: 0,
            responses_size: 0,
            failure: None,
            has_warned_of_annotations: false,
        })
    }

    /// What the core does not count already.
    pub fn memory(&self) -> usize {
        self.links.len() * LINK_MEMORY
            + self.transfers.memory()
            + self.acceptances.memory()
            + self.responses_size
    }

    /// An error ends the session.
    #[inline]
    pub fn handle_frame(
        &mut self,
        performative: &Performative,
        payload: &[u8],
        scratch: &mut Scratch,
        context: &mut Context,
    ) -> Result<(), Error> {
        match performative {
            Performative::Transfer(transfer) => {
                self.handle_transfer(transfer, payload, scratch, context)
            }
            Performative::Disposition(disposition) => self.handle_disposition(disposition, context),
            Performative::Flow(flow) => self.handle_flow(flow, context),
            Performative::Attach(attach) => self.handle_attach(attach, context),
            Performative::Detach(detach) => self.handle_detach(detach, context),
            other => Err(error!(ILLEGAL_STATE, "{} is not expected in a session", other.name())),
        }
    }

    /// Sends what has become due. An error ends the session.
    pub fn flush(&mut self, context: &mut Context) -> Result<(), Error> {
        self.acceptances.flush(&self.transfers, context);
        if self.responses_size > 0 {
            self.send_responses(context);
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    pub fn end(mut self, context: &mut Context) {
        self.acceptances.flush(&self.transfers, context);
        context.broker.close_session(self.key);
        self.temporary_queues.values().for_each(|name| delete_temporary_queue(name, context));
    }

    fn handle_flow(&mut self, flow: &Flow, context: &mut Context) -> Result<(), Error> {
        self.transfers.handle_flow(flow, &mut context.connection.outbox);
        match self.transfers.has_room() && self.failure.is_none() {
            true => context.broker.resume_session(self.key),
            false => context.broker.pause_session(self.key),
        }
        context.connection.wants_flush |= self.responses_size > 0;
        let own = Flow { handle: flow.handle, ..self.transfers.flow() };
        let state =
            match flow.handle.map(|handle| find_link(&mut self.links, handle)).transpose()? {
                Some(Link::Consuming(link)) => link.handle_flow(flow, own, context),
                Some(Link::Responses(link)) => link.handle_flow(flow, own),
                Some(Link::Publishing(link)) => flow.echo.then(|| link.state(own)),
                Some(Link::Detached) => None,
                None => flow.echo.then_some(own),
            };
        if let Some(state) = state {
            self.transfers.write(state, &mut context.connection.outbox);
        }
        Ok(())
    }

    fn handle_detach(&mut self, detach: &Detach, context: &mut Context) -> Result<(), Error> {
        find_link(&mut self.links, detach.handle)?;
        self.detach(Detach { error: None, ..*detach }, context);
        self.links.remove(&detach.handle);
        Ok(())
    }

    pub fn fail_link(&mut self, handle: u32, error: &Error, context: &mut Context) {
        let channel = self.transfers.channel;
        context.log_failure(format_args!("detaching link {handle} on channel {channel}: {error}"));
        self.detach(Detach { handle, closed: true, error: error.record() }, context);
    }

    /// Frees what the link holds, and sends `detach` unless that has been done.
    fn detach(&mut self, detach: Detach, context: &mut Context) {
        context.broker.budget().spend_on_operation();
        match self.links.insert(detach.handle, Link::Detached) {
            Some(Link::Detached) => return,
            Some(Link::Publishing(link)) => self.report_partial(link.partial_size(), 0, context),
            Some(Link::Consuming(link)) => {
                context.broker.cancel(link.consumer);
                let unsettled = Deliveries::OfConsumer(link.consumer, u64::MAX);
                context.broker.settle(
                    self.key,
                    &unsettled,
                    Outcome::Requeued(RequeueReason::Asked),
                );
            }
            Some(Link::Responses(link)) => self.responses_size -= link.size(),
            None => {}
        }
        if let Some(name) = self.temporary_queues.remove(&detach.handle) {
            delete_temporary_queue(&name, context);
        }
        self.acceptances.flush(&self.transfers, context);
        self.transfers.forget_link(detach.handle);
        self.transfers.write(detach, &mut context.connection.outbox);
    }
}

#[inline]
pub fn find_link(links: &mut BTreeMap<u32, Link>, handle: u32) -> Result<&mut Link, Error> {
    links.get_mut(&handle).ok_or_else(|| error!(UNATTACHED_HANDLE, "Unknown link handle: {handle}"))
}

/// If this fails the queue is gone already, or it goes with the connection, to which it is exclusive.
fn delete_temporary_queue(name: &str, context: &mut Context) {
    let broker = &mut *context.broker;
    _ = broker
        .caller(context.client)
        .and_then(|caller| broker.delete_queue(&caller, name, DeleteIf::default()));
}

//! Links on which the client sends: its transfers are joined into messages, and each is published.
//!
//! An unsettled message is `accepted` once it is safe, `released` if no queue wants it, and
//! `rejected` if a queue is full.

use std::collections::VecDeque;
use std::mem;

use super::address::Address;
use super::codec::{
    Accepted, DeliveryState, Disposition, Flow, Rejected, Released, Role, Transfer, Value,
};
use super::error::{Error, error};
use super::message::{Sections, write_draft};
use super::session::{Link, Session, find_link};
use super::transfers::Transfers;
use crate::broker::Published;
use crate::broker::keys::SessionKey;
use crate::message::Draft;
use crate::protocols::protocol::Context;
use crate::store::SyncPoint;

/// A link's credit is brought back to this whenever half of it is used. A publisher that is too fast
/// is slowed by not being read, as in every other protocol, so this only has to be ample.
const CREDIT: u32 = 16 << 10;

/// Memory to build one message in, which all connections share.
#[derive(Default)]
pub struct Scratch {
    pub draft: Draft,
    pub bytes: Vec<u8>,
}

impl Scratch {
    pub fn release_if_large(&mut self) {
        self.draft.release_if_large();
        self.bytes.clear();
        self.bytes.shrink_to(64 << 10);
    }
}

pub enum Destination {
    Fixed(Address),
    /// Each message names its own, in its `to` property.
    InEachMessage,
    /// With the link's name, which the link for the responses has too.
    Management(Box<str>),
}

pub struct PublishingLink {
    destination: Destination,
    delivery_count: u32,
    credit: u32,
    partial: Option<Partial>,
}

/// A message whose last transfer has not arrived.
struct Partial {
    id: u32,
    settled: bool,
    bytes: Vec<u8>,
}

impl PublishingLink {
    pub fn new(destination: Destination, delivery_count: u32) -> Self {
        Self { destination, delivery_count, credit: CREDIT, partial: None }
    }

    /// Fills in the link's part of a `flow`.
    pub fn state<'a>(&self, flow: Flow<'a>) -> Flow<'a> {
        Flow { delivery_count: Some(self.delivery_count), link_credit: Some(self.credit), ..flow }
    }

    pub fn partial_size(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| partial.bytes.capacity())
    }
}

impl Session {
    pub fn is_publishing(&self, handle: u32) -> bool {
        matches!(self.links.get(&handle), Some(Link::Publishing(link)) if !matches!(link.destination, Destination::Management(_)))
    }

    #[inline]
    pub fn handle_transfer(
        &mut self,
        transfer: &Transfer,
        payload: &[u8],
        scratch: &mut Scratch,
        context: &mut Context,
    ) -> Result<(), Error> {
        self.transfers.count_incoming();
        let result = match find_link(&mut self.links, transfer.handle)? {
            Link::Publishing(_) => self.receive(transfer, payload, scratch, context),
            Link::Consuming(_) | Link::Responses(_) => {
                Err(error!(ILLEGAL_STATE, "a transfer came on a link that the client receives on"))
            }
            Link::Detached => Ok(()),
        };
        if let Err(error) = result {
            self.fail_link(transfer.handle, &error, context);
        }
        Ok(())
    }

    /// Tells the memory account that a link's partial message has changed its size.
    pub fn report_partial(&mut self, old: usize, new: usize, context: &mut Context) {
        self.partial_size = self.partial_size - old + new;
        context.broker.report_unfinished(self.key, self.partial_size);
    }

    /// An error detaches the link.
    #[inline]
    fn receive(
        &mut self,
        transfer: &Transfer,
        payload: &[u8],
        scratch: &mut Scratch,
        context: &mut Context,
    ) -> Result<(), Error> {
        let Some(Link::Publishing(link)) = self.links.get_mut(&transfer.handle) else {
            return Ok(());
        };
        let old_size = link.partial_size();
        let size = link.partial.as_ref().map_or(0, |partial| partial.bytes.len()) + payload.len();
        check_transfer(transfer, size, context)?;
        let mut partial = match link.partial.take() {
            Some(partial) => partial,
            None => {
                let id = transfer.delivery_id.ok_or_else(|| {
                    error!(INVALID_FIELD, "the first transfer of a message has no delivery-id")
                })?;
                (link.delivery_count, link.credit) =
                    (link.delivery_count.wrapping_add(1), link.credit - 1);
                if link.credit <= CREDIT / 2 {
                    link.credit = CREDIT;
                    let flow =
                        link.state(Flow { handle: Some(transfer.handle), ..self.transfers.flow() });
                    self.transfers.write(flow, &mut context.connection.outbox);
                }
                Partial { id, settled: false, bytes: Vec::new() }
            }
        };
        partial.settled |= transfer.settled;
        let is_in_one_frame = partial.bytes.is_empty() && !transfer.more;
        if !is_in_one_frame {
            context.broker.budget().spend_on_message(payload.len());
            partial.bytes.extend_from_slice(payload);
            if transfer.more && !transfer.aborted {
                let new_size = link.partial.insert(partial).bytes.capacity();
                self.report_partial(old_size, new_size, context);
                return Ok(());
            }
            self.report_partial(old_size, 0, context);
        }
        if transfer.aborted {
            return Ok(());
        }
        let message = if is_in_one_frame { payload } else { &partial.bytes };
        self.handle_message(
            transfer.handle,
            (!partial.settled).then_some(partial.id),
            message,
            scratch,
            context,
        )
    }

    /// `id` is the delivery's, if the client waits for its outcome.
    #[inline]
    fn handle_message(
        &mut self,
        handle: u32,
        id: Option<u32>,
        message: &[u8],
        scratch: &mut Scratch,
        context: &mut Context,
    ) -> Result<(), Error> {
        let Some(Link::Publishing(link)) = self.links.get(&handle) else { return Ok(()) };
        let sections = match link.destination {
            Destination::Management(_) => Sections::parse_in_any_order(message)?,
            _ => Sections::parse(message)?,
        };
        context.broker.budget().spend(sections.count + sections.front.len() / 16);
        let mut queue_is_gone = false;
        let published = match &link.destination {
            Destination::Fixed(address) => {
                let published = publish(self.key, address, &sections, scratch, context)?;
                queue_is_gone = published == Published::Unroutable && address.queue().is_some();
                Ok(published)
            }
            Destination::InEachMessage => address_of(&sections)
                .and_then(|address| publish(self.key, &address, &sections, scratch, context)),
            Destination::Management(name) => {
                self.handle_request(&name.clone(), &sections, context)?;
                Ok(Published::Accepted)
            }
        };
        match id {
            Some(id) => self.answer(id, published, context),
            None => _ = published?,
        }
        if queue_is_gone {
            Err(error!(RESOURCE_DELETED, "the queue has been deleted"))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn answer(&mut self, id: u32, published: Result<Published, Error>, context: &mut Context) {
        let error = match published {
            Ok(Published::Accepted) => return self.acceptances.add(id, None, context),
            Ok(Published::AcceptedOnceSynced) => {
                return self.acceptances.add(id, Some(context.broker.request_sync()), context);
            }
            Ok(Published::Unroutable) => None,
            Ok(Published::Refused) => {
                Some(error!(RESOURCE_LIMIT_EXCEEDED, "a queue is full, and rejects publishes"))
            }
            Err(error) => Some(error),
        };
        let state = match &error {
            Some(error) => DeliveryState::Rejected(Rejected { error: error.record() }),
            None => DeliveryState::Released(Released {}),
        };
        self.transfers.write(settlement(id, id, state), &mut context.connection.outbox);
    }
}

/// `size` is that of the message so far.
#[inline]
fn check_transfer(transfer: &Transfer, size: usize, context: &Context) -> Result<(), Error> {
    let limit = context.broker.limits().message_size;
    if size as u64 > limit {
        Err(error!(
            MESSAGE_SIZE_EXCEEDED,
            "message size ({size} bytes) > maximum message size ({limit} bytes)"
        ))
    } else if let Some(format @ 1..) = transfer.message_format {
        Err(error!(NOT_IMPLEMENTED, "message-format {format} is not supported"))
    } else if transfer.resume || !matches!(transfer.state, Value::Null) {
        Err(error!(NOT_IMPLEMENTED, "Transactions and link recovery are not supported"))
    } else {
        Ok(())
    }
}

fn address_of(sections: &Sections) -> Result<Address, Error> {
    let to = sections.properties.to.ok_or_else(|| {
        error!(PRECONDITION_FAILED, "anonymous terminus requires 'to' address to be set")
    })?;
    Address::parse(to).map_err(|reason| error!(PRECONDITION_FAILED, "bad 'to' address: {reason}"))
}

#[inline]
fn publish(
    session: SessionKey,
    address: &Address,
    sections: &Sections,
    scratch: &mut Scratch,
    context: &mut Context,
) -> Result<Published, Error> {
    // The core checks this too, but RabbitMQ has another condition for it than for other bad values.
    if let Some(claimed) = sections.properties.user_id.filter(|user| !user.0.is_empty()) {
        let identity = context.broker.caller(context.client)?.identity;
        context
            .broker
            .access()
            .check_user_id(&identity, claimed.0)
            .map_err(|error| error!(UNAUTHORIZED_ACCESS, "{error}"))?;
    }
    write_draft(&mut scratch.draft, address, sections, &mut scratch.bytes)?;
    Ok(context.broker.publish(session, &mut scratch.draft)?)
}

fn settlement(first: u32, last: u32, state: DeliveryState) -> Disposition {
    Disposition {
        role: Role::Receiver,
        first,
        last: (last != first).then_some(last),
        settled: true,
        state: Some(state),
    }
}

/// The messages that are to be `accepted`. Those with consecutive ids share one `disposition`.
#[derive(Default)]
pub struct Acceptances {
    /// The first and last id of each run, and the sync that it waits for. Messages that wait for
    /// none have a list of their own, so that they need not wait behind the others.
    transient: VecDeque<(u32, u32, SyncPoint)>,
    persistent: VecDeque<(u32, u32, SyncPoint)>,
}

impl Acceptances {
    pub fn memory(&self) -> usize {
        (self.transient.capacity() + self.persistent.capacity())
            * size_of::<(u32, u32, SyncPoint)>()
    }

    #[inline]
    fn add(&mut self, id: u32, sync: Option<SyncPoint>, context: &mut Context) {
        context.connection.wants_flush = true;
        let runs = if sync.is_some() { &mut self.persistent } else { &mut self.transient };
        let point = sync.unwrap_or_default();
        match runs.back_mut() {
            Some((_, last, own)) if *own == point && last.checked_add(1) == Some(id) => *last = id,
            _ => runs.push_back((id, id, point)),
        }
    }

    /// Sends those that are due.
    pub fn flush(&mut self, transfers: &Transfers, context: &mut Context) {
        for runs in [&mut self.transient, &mut self.persistent] {
            while let Some(&(first, last, _)) =
                runs.front().filter(|(.., point)| *point <= context.broker.synced())
            {
                transfers.write(
                    settlement(first, last, DeliveryState::Accepted(Accepted {})),
                    &mut context.connection.outbox,
                );
                runs.pop_front();
            }
            if runs.is_empty() && runs.capacity() > 64 {
                mem::take(runs);
            }
        }
        context.connection.wants_flush_after_sync |= !self.persistent.is_empty();
    }
}

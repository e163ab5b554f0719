//! `basic.publish`, from its first frame to its confirm.

use std::mem;

use super::Request;
use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::clients::{Assembly, Confirms, Mode, Publish};
use crate::broker::definitions::access::Right;
use crate::broker::dispatch::Dispatcher;
use crate::broker::exchange::Exchange;
use crate::broker::firehose;
use crate::broker::message::{Draft, Message};
use crate::broker::post::Receipt;
use crate::exception;
use crate::protocols::amqp::codec::method::{
    BasicNack, BasicPublish, BasicReturn, ConfirmSelect, ConfirmSelectOk,
};
use crate::protocols::amqp::codec::{Content, ContentHeader, Exception, ReplyCode};

/// How many exchanges a channel remembers that it may publish to.
const REMEMBERED_EXCHANGES: usize = 12;

/// A draft's memory is used again for the next message, unless it is larger than this.
const SPARE_DRAFT_SIZE: usize = 256 << 10;

pub fn select_confirms(request: &mut Request, select: ConfirmSelect) -> Result<(), Exception> {
    match &mut request.channel().mode {
        Mode::Transaction(_) => {
            return Err(exception!(PreconditionFailed, "cannot switch from tx to confirm mode"));
        }
        mode @ Mode::Plain => *mode = Mode::Confirm(Confirms::default()),
        Mode::Confirm(_) => {}
    }
    request.reply(select.no_wait, ConfirmSelectOk {});
    Ok(())
}

/// Puts together and publishes the messages of one stretch of a channel's frames.
///
/// Nothing is declared, bound or deleted within a stretch. So a message with the same exchange and
/// routing key as the one before mostly needs neither permission nor route found again.
pub struct Publisher {
    pub assembly: Assembly,
    /// The last message's exchange, if its route is still on the desk and holds for this one.
    routed_by: Option<Key<Exchange>>,
}

impl Publisher {
    /// Takes over the channel's half-sent message, if it has one.
    pub fn resume(request: &mut Request) -> Self {
        let mut assembly = mem::take(&mut request.channel().assembly);
        if assembly.is_idle() {
            assembly.publish.draft = mem::take(&mut request.broker.desk.spare_draft);
        }
        Self { assembly, routed_by: None }
    }

    /// Leaves a half-sent message with its channel. An idle channel keeps no memory.
    pub fn suspend(self, request: &mut Request) {
        if !self.assembly.is_idle() {
            request.channel().assembly = self.assembly;
        } else if self.assembly.publish.draft.bytes.capacity() <= SPARE_DRAFT_SIZE {
            request.broker.desk.spare_draft = self.assembly.publish.draft;
        }
    }

    #[inline(always)]
    pub fn handle_method(&mut self, publish: BasicPublish) -> Result<(), Exception> {
        if publish.immediate {
            return Err(exception!(NotImplemented, "immediate=true"));
        }
        if !self.assembly.begin(publish.exchange, publish.routing_key, publish.mandatory) {
            self.routed_by = None;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn handle_header(
        &mut self,
        request: &mut Request,
        payload: &[u8],
    ) -> Result<(), Exception> {
        let header = ContentHeader::parse(payload)?;
        self.assembly.handle_header(header.class, header.body_size)?;
        let context = &mut request.broker.context;
        context.limits.check_message_size(header.body_size)?;
        context.agenda.budget.spend(header.properties.len() / 32);
        let wall = context.now.wall;
        self.assembly.publish.draft.accept(header.properties, || request.sender(), wall)?;
        if self.assembly.is_idle() { self.finish(request) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn handle_body(&mut self, request: &mut Request, payload: &[u8]) -> Result<(), Exception> {
        self.assembly.handle_body(payload)?;
        if self.assembly.is_idle() { self.finish(request) } else { Ok(()) }
    }

    /// The whole message has arrived.
    fn finish(&mut self, request: &mut Request) -> Result<(), Exception> {
        let publish = &mut self.assembly.publish;
        let exchange = match self.routed_by.filter(|_| !publish.draft.message().envelope.has_copies)
        {
            Some(exchange) => exchange,
            None => {
                let (exchange, may_reuse) = route(request, &publish.draft.message())?;
                self.routed_by = may_reuse.then_some(exchange);
                exchange
            }
        };
        request.broker.post().count(exchange);
        if let Mode::Transaction(_) = request.channel().mode {
            postpone(request, publish);
            return Ok(());
        }
        if must_return(request, publish) {
            give_back(request, &publish.draft)?;
        }
        let receipt = enqueue(request, publish);
        confirm(request, receipt);
        Ok(())
    }
}

/// Leaves the message's route on the desk. Returns its exchange, and whether the next message with
/// its address can go the same way unseen.
fn route(request: &mut Request, message: &Message) -> Result<(Key<Exchange>, bool), Exception> {
    let exchange = writable_exchange(request, message)?;
    let Dispatcher { clients, mut post } = request.broker.dispatcher();
    post.route_published(exchange, message);
    let is_watched = post.context.trace.is_on() || post.context.firehose.is_on();
    // A queue that refuses a message may send it on, by a route of its own.
    let may_reuse = post.desk.router.route.is_by_address && !post.desk.router.route.is_urgent;
    if post.context.firehose.is_on() {
        firehose::tap_publish(clients, post, request.key, message);
    }
    Ok((exchange, may_reuse && !is_watched))
}

/// Keeps a routed message for the commit.
fn postpone(request: &mut Request, publish: &Publish) {
    let route = request.broker.desk.router.route.clone();
    let Mode::Transaction(transaction) = &mut request.channel().mode else { return };
    let draft = Draft { bytes: publish.draft.bytes.clone() };
    transaction.size += draft.bytes.len() + size_of_val(&route.queues[..]) + 160;
    transaction.publishes.push_back((Publish { draft, ..*publish }, route));
}

/// The message's exchange, if it exists and the channel's user may publish this to it.
#[inline(always)]
fn writable_exchange(request: &mut Request, message: &Message) -> Result<Key<Exchange>, Exception> {
    let Broker { clients, topology, access, .. } = &*request.broker;
    let writable = &clients.channels[request.key].writable;
    let is_named =
        |key| topology.exchanges.get(key).is_some_and(|it| it.name.as_bytes() == message.exchange);
    let (key, limits_topics) = match writable.exchanges.iter().find(|(key, _)| is_named(*key)) {
        Some(&known) if writable.access_version == access.version() => known,
        _ => check_writable(request, &String::from_utf8_lossy(message.exchange))?,
    };
    if limits_topics {
        let Broker { topology, access, .. } = &*request.broker;
        access.check_routing_keys(request.identity(), &topology.exchanges[key], message)?;
    }
    Ok(key)
}

#[cold]
fn check_writable(request: &mut Request, name: &str) -> Result<(Key<Exchange>, bool), Exception> {
    request.check_exchange(Right::Write, name)?;
    let (key, version) = (request.vhost().exchange(name)?, request.broker.access.version());
    let exchange = &request.broker.topology.exchanges[key];
    exchange.check_not_internal()?;
    let checked =
        (key, request.broker.access.topic_permission(request.identity(), exchange).is_some());

    let writable = &mut request.channel().writable;
    let is_current = mem::replace(&mut writable.access_version, version) == version;
    writable.exchanges.truncate(if is_current { REMEMBERED_EXCHANGES - 1 } else { 0 });
    writable.exchanges.insert(0, checked);
    Ok(checked)
}

/// Whether the message is mandatory, and the desk's route leads nowhere.
#[inline(always)]
pub fn must_return(request: &Request, publish: &Publish) -> bool {
    publish.mandatory && request.broker.desk.router.route.is_nowhere()
}

/// Puts the message in the queues on the desk's route.
#[inline(always)]
pub fn enqueue(request: &mut Request, publish: &mut Publish) -> Receipt {
    let receipt = request.broker.dispatcher().enqueue(&mut publish.draft);
    let store = &request.broker.context.store;
    let is_behind = store.cache_is_behind() || (receipt.persistent && store.journal_is_behind());
    if is_behind && store.shortage().is_none() && !is_passing_through(request, publish, receipt) {
        request.broker.clients.pause(request.connection);
        request.broker.context.agenda.budget.allow(0);
    }
    receipt
}

/// A small transient message that is alone in its queue adds to no backlog, so its publisher need
/// not wait for the disk on account of others.
#[cold]
fn is_passing_through(request: &Request, publish: &Publish, receipt: Receipt) -> bool {
    let Broker { topology, context, desk, .. } = &*request.broker;
    let [key] = desk.router.route.queues[..] else { return false };
    let counts = topology.queues.get(key).map(|queue| queue.counts(&context.store));
    // The store has taken a large draft, and left it empty.
    (1..=1024).contains(&publish.draft.bytes.len())
        && !receipt.persistent
        && counts.is_some_and(|counts| counts.ready + counts.held <= 1)
}

pub fn give_back(request: &mut Request, draft: &Draft) -> Result<(), Exception> {
    let message @ Message { exchange, routing_key, .. } = draft.message();
    let Broker { clients, context, .. } = &mut *request.broker;
    let shared = clients.mailroom.lend_return(message.body, context.limits.unqueued_size)?;
    let (reply_code, reply_text) =
        (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name().as_bytes());
    let number = request.channel().number;
    let frame_max = request.broker.clients.connections[request.connection].frame_max;
    let outbox = request.broker.clients.outbox(request.connection, number);
    outbox.method(number, BasicReturn { reply_code, reply_text, exchange, routing_key });
    let body = shared.as_ref().map_or(message.body, |copy| copy);
    outbox.content(
        number,
        Content { body, shared: shared.as_ref(), ..message.content() },
        frame_max,
    );
    Ok(())
}

#[inline(always)]
fn confirm(request: &mut Request, receipt: Receipt) {
    let Broker { clients, context, .. } = &mut *request.broker;
    let Mode::Confirm(confirms) = &mut clients.channels[request.key].mode else { return };
    clients.confirming.push(request.key);
    if receipt.refused {
        let delivery_tag = confirms.next_tag();
        request.reply(false, BasicNack { delivery_tag, multiple: false, requeue: true });
    } else if receipt.persistent {
        confirms.accept_at(context.store.barrier());
    } else if let Some(tag) = confirms.accept() {
        clients.confirm(request.key, tag, tag, context);
    }
}

//! `basic.publish`, from its first frame to its confirm.

use std::mem;

use super::Request;
use crate::amqp::method::{BasicNack, BasicPublish, BasicReturn, ConfirmSelect, ConfirmSelectOk};
use crate::amqp::{ContentHeader, Exception, ReplyCode};
use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::access::Right;
use crate::broker::clients::{Assembly, Confirms, Mode, Publish};
use crate::broker::dispatch::Dispatcher;
use crate::broker::exchange::Exchange;
use crate::broker::firehose;
use crate::broker::limits::UNQUEUED_SIZE;
use crate::broker::message::{Message, Sender};
use crate::broker::post::Receipt;
use crate::exception;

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

#[inline(always)]
pub fn begin(request: &mut Request, publish: BasicPublish) -> Result<(), Exception> {
    if publish.immediate {
        return Err(exception!(NotImplemented, "immediate=true"));
    }
    let mut draft = mem::take(&mut request.broker.desk.spare_draft);
    draft.address(publish.exchange, publish.routing_key);
    request.channel().assembly =
        Assembly::AwaitingHeader(Publish { draft, mandatory: publish.mandatory });
    Ok(())
}

#[inline(always)]
pub fn handle_header(request: &mut Request, payload: &[u8]) -> Result<(), Exception> {
    let Broker { clients, access, context, .. } = &mut *request.broker;
    let (channel, header) = (&mut clients.channels[request.key], ContentHeader::parse(payload)?);
    let draft = channel.assembly.awaiting_header(header.class)?;
    context.limits.check_message_size(header.body_size)?;
    context.agenda.budget.spend(header.properties.len() / 32);
    let connection = &clients.connections[request.connection];
    let sender =
        Sender { access, who: &connection.identity, reply_queue: channel.reply_queue.as_deref() };
    draft.accept(header.properties, sender, context.now.wall)?;
    match channel.assembly.expect_body(header.body_size) {
        Some(publish) => finish(request, publish),
        None if header.body_size > SPARE_DRAFT_SIZE as u64 => check_unqueued_size(request),
        None => Ok(()),
    }
}

#[inline(always)]
pub fn handle_body(request: &mut Request, payload: &[u8]) -> Result<(), Exception> {
    request
        .channel()
        .assembly
        .handle_body(payload)?
        .map_or(Ok(()), |publish| finish(request, publish))
}

/// The whole message has arrived.
#[inline]
fn finish(request: &mut Request, mut publish: Publish) -> Result<(), Exception> {
    let message = publish.draft.message();
    let exchange = writable_exchange(request, &message)?;
    request.broker.post().receive(exchange, &message);
    if request.broker.context.firehose.is_on() {
        let Dispatcher { clients, post } = request.broker.dispatcher();
        firehose::tap_publish(clients, post, request.key, &message);
    }

    let Broker { clients, desk, .. } = &mut *request.broker;
    if let Mode::Transaction(transaction) = &mut clients.channels[request.key].mode {
        let (route, before) = (desk.router.route.clone(), transaction.size);
        publish.draft.bytes.shrink_to_fit();
        transaction.size += publish.draft.bytes.len() + size_of_val(&route.queues[..]) + 160;
        transaction.publishes.push_back((publish, route));
        let has_grown = before / SPARE_DRAFT_SIZE != transaction.size / SPARE_DRAFT_SIZE;
        return if has_grown { check_unqueued_size(request) } else { Ok(()) };
    }
    let receipt = enqueue(request, &mut publish);
    confirm(request, receipt);
    if publish.draft.bytes.capacity() <= SPARE_DRAFT_SIZE {
        request.broker.desk.spare_draft = publish.draft;
    }
    Ok(())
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

/// Puts the message in the queues on the desk's route, or returns it.
#[inline(always)]
pub fn enqueue(request: &mut Request, publish: &mut Publish) -> Receipt {
    if publish.mandatory && request.broker.desk.router.route.is_nowhere() {
        give_back(request, &publish.draft.message());
    }
    let receipt = request.broker.dispatcher().enqueue(&mut publish.draft);
    let store = &request.broker.context.store;
    let is_behind = store.cache_is_behind() || (receipt.persistent && store.journal_is_behind());
    if is_behind && store.shortage().is_none() {
        request.broker.clients.pause(request.connection);
        request.broker.context.agenda.budget.allow(0);
    }
    receipt
}

fn give_back(request: &mut Request, message: &Message) {
    let Message { exchange, routing_key, .. } = *message;
    let (reply_code, reply_text) =
        (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name().as_bytes());
    let number = request.channel().number;
    let frame_max = request.broker.clients.connections[request.connection].frame_max;
    let outbox = request.broker.clients.outbox(request.connection, number);
    outbox.method(number, BasicReturn { reply_code, reply_text, exchange, routing_key });
    outbox.content(number, message.content(), frame_max);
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

fn check_unqueued_size(request: &Request) -> Result<(), Exception> {
    let clients = &request.broker.clients;
    let channels = clients.connections[request.connection].open_channels();
    if channels.map(|key| clients.channels[key].unqueued_size()).sum::<usize>() > UNQUEUED_SIZE {
        return Err(exception!(
            PreconditionFailed,
            "the connection has more than {UNQUEUED_SIZE} bytes in unfinished messages and \
             uncommitted transactions"
        ));
    }
    Ok(())
}

//! `basic.publish`, from its first frame to its confirm.

use std::sync::{Arc, Weak};

use super::handler::{ChannelHandler, Progress};
use crate::broker::Published;
use crate::exception;
use crate::message::{Draft, Message};
use crate::protocols::amqp::channel::Mode;
use crate::protocols::amqp::codec::method::{
    BasicNack, BasicPublish, BasicReturn, ConfirmSelect, ConfirmSelectOk,
};
use crate::protocols::amqp::codec::{Content, ContentHeader, Exception, ReplyCode};
use crate::protocols::confirms::Confirms;

/// Smaller returns are limited well enough by what a connection may have in unread replies.
const LARGE_RETURN: usize = 1 << 20;

pub fn select_confirms(
    handler: &mut ChannelHandler,
    select: ConfirmSelect,
) -> Result<(), Exception> {
    match &mut handler.channel.mode {
        Mode::Transaction(_) => {
            return Err(exception!(PreconditionFailed, "cannot switch from tx to confirm mode"));
        }
        mode @ Mode::Plain => *mode = Mode::Confirm(Confirms::default()),
        Mode::Confirm(_) => {}
    }
    handler.reply(select.no_wait, ConfirmSelectOk {});
    Ok(())
}

/// The first frame of a message says where it goes.
#[inline(always)]
pub fn handle_method(
    handler: &mut ChannelHandler,
    publish: BasicPublish,
) -> Result<Progress, Exception> {
    if publish.immediate {
        return Err(exception!(NotImplemented, "immediate=true"));
    }
    handler.channel.assembly.begin(publish.exchange, publish.routing_key, publish.mandatory);
    Ok(Progress::Continue)
}

/// The second has its properties and the size of its body.
#[inline(always)]
pub fn handle_header(handler: &mut ChannelHandler, payload: &[u8]) -> Result<Progress, Exception> {
    let (header, assembly) = (ContentHeader::parse(payload)?, &mut handler.channel.assembly);
    let broker = &mut *handler.context.broker;
    assembly.check_header(header.class)?;
    broker.limits().check_message_size(header.body_size)?;
    if broker.pause_for_memory(handler.context.client, header.body_size as usize) {
        return Ok(Progress::Retry);
    }
    let is_complete = assembly.handle_header(header.properties, header.body_size);
    if is_complete {
        publish(handler)?;
    }
    Ok(Progress::Continue)
}

/// The rest carry the body.
#[inline(always)]
pub fn handle_body(handler: &mut ChannelHandler, payload: &[u8]) -> Result<Progress, Exception> {
    let is_complete = handler.channel.assembly.handle_body(payload)?;
    if is_complete {
        publish(handler)?;
    }
    Ok(Progress::Continue)
}

/// The whole message has arrived.
fn publish(handler: &mut ChannelHandler) -> Result<(), Exception> {
    let channel = &mut *handler.channel;
    let published = handler.context.broker.publish(channel.session, &mut channel.assembly.draft)?;
    let must_return = published == Published::Unroutable && channel.assembly.mandatory;
    let returned = must_return.then(|| std::mem::take(&mut channel.assembly.draft));
    if must_return {
        handler.context.broker.count_return();
    }
    if let Mode::Transaction(transaction) = &mut channel.mode {
        transaction.publishes += 1;
        transaction.returns_size +=
            returned.as_ref().map_or(0, |it| it.bytes.capacity() + size_of::<Draft>());
        transaction.returns.extend(returned);
        return Ok(());
    }
    if let Some(draft) = returned {
        send_return(handler, draft)?;
    }
    confirm(handler, published);
    Ok(())
}

/// On a channel in confirm mode, answers the publish at once or notes when it can be confirmed. The
/// confirms that were noted and are due are sent together at the end of the turn.
#[inline(always)]
fn confirm(handler: &mut ChannelHandler, published: Published) {
    let number = handler.channel.number;
    let Mode::Confirm(confirms) = &mut handler.channel.mode else { return };
    handler.context.connection.wants_flush = true;
    if handler.replies.confirming.last() != Some(&number) {
        handler.replies.confirming.push(number);
    }
    let needs_no_sync = matches!(published, Published::Accepted | Published::Unroutable);
    handler.context.broker.count_confirms(1, needs_no_sync.into());
    match published {
        Published::AcceptedOnceSynced => {
            confirms.accept_once_synced(handler.context.broker.request_sync())
        }
        Published::Accepted | Published::Unroutable => {
            if let Some(tag) = confirms.accept() {
                handler.replies.confirm(number, tag, tag, handler.context);
            }
        }
        Published::Refused => {
            let delivery_tag = confirms.next_tag();
            handler.reply(false, BasicNack { delivery_tag, multiple: false, requeue: true });
        }
    }
}

/// Gives a mandatory message that reached no queue back to its publisher.
pub fn send_return(handler: &mut ChannelHandler, draft: Draft) -> Result<(), Exception> {
    let bytes = Arc::new(draft.bytes);
    let is_large = bytes.len() > LARGE_RETURN;
    if is_large {
        let (unread, limit) =
            (&mut handler.shared.large_returns, handler.context.broker.limits().unfinished_size);
        unread.retain(|bytes| bytes.strong_count() > 0);
        if unread.iter().filter_map(Weak::upgrade).map(|bytes| bytes.len()).sum::<usize>() >= limit
        {
            return Err(exception!(
                PreconditionFailed,
                "the message is unroutable, and the limit of {limit} bytes in unread returns is reached"
            ));
        }
        unread.push(Arc::downgrade(&bytes));
    }
    handler.context.broker.budget().spend_on_message(bytes.len());
    let Message { exchange, routing_key, encoded_properties: properties, body, .. } =
        Message::view(&bytes);
    let (reply_code, reply_text) =
        (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name().as_bytes());
    let (number, frame_max) =
        (handler.channel.number, handler.context.connection.details.frame_max);
    let outbox = handler.outbox();
    outbox.method(number, BasicReturn { reply_code, reply_text, exchange, routing_key });
    outbox.content(
        number,
        Content { properties, body, shared: is_large.then_some(&bytes) },
        frame_max,
    );
    outbox.take_ownership(&bytes);
    Ok(())
}

//! What each method on an open channel does: a file for each class.
//!
//! A handler checks first and changes things second, so an error leaves nothing half done.

mod answer;
mod consume;
mod exchange;
mod publish;
mod queue;
mod transaction;

use std::borrow::Cow;

pub use publish::Publisher;

use super::Broker;
use super::agenda::Budget;
use super::clients::{Channel, Collector, Connection, Outcome, Requeue, Unacked};
use super::context::Context;
use super::definitions::access::{Identity, Right};
use super::message::Sender;
use super::name::{Name, Resource};
use super::queue::Queue;
use super::topology::VirtualHost;
use crate::arena::Key;
use crate::exception;
use crate::protocols::amqp::codec::method::{
    AccessRequestOk, ChannelCloseOk, ChannelFlowOk, Encode,
};
use crate::protocols::amqp::codec::{Exception, Method};
use crate::store::SyncPoint;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Done, and nothing has changed that the next frame need look at first.
    Flowing,
    Done,
    /// There is more to do, so the same frame is to be handled again in the next turn.
    Again,
}

/// A frame's way into the broker: the channel that it came on, and all that it may touch.
pub struct Request<'a> {
    pub broker: &'a mut Broker,
    pub key: Key<Channel>,
    pub connection: Key<Connection>,
}

impl Request<'_> {
    /// Any method but `basic.publish`, which is the [`Publisher`]'s. First those that are frequent.
    #[inline(always)]
    pub fn handle_method(&mut self, method: Method) -> Result<Progress, Exception> {
        let refusal =
            |requeue| if requeue { Outcome::Requeued(Requeue::Asked) } else { Outcome::Rejected };
        match method {
            Method::BasicAck(it) => {
                answer::answer(self, it.delivery_tag, it.multiple, Outcome::Acked)
            }
            Method::BasicNack(it) => {
                answer::answer(self, it.delivery_tag, it.multiple, refusal(it.requeue))
            }
            Method::BasicReject(it) => {
                answer::answer(self, it.delivery_tag, false, refusal(it.requeue))
            }
            Method::BasicGet(it) => return consume::get(self, it),
            Method::ChannelClose(_) if !self.broker.teardown().shed_consumers(self.key) => {
                return Ok(Progress::Again);
            }
            Method::TxCommit(_) => return transaction::commit(self),
            other => return self.handle_set_up(other).map(|()| Progress::Done),
        }
        .map(|()| Progress::Flowing)
    }

    #[inline(never)]
    fn handle_set_up(&mut self, method: Method) -> Result<(), Exception> {
        self.broker.context.agenda.budget.spend(Budget::HEAVY);
        match method {
            Method::ExchangeDeclare(it) => exchange::declare(self, it)?,
            Method::ExchangeDelete(it) => exchange::delete(self, it)?,
            Method::ExchangeBind(it) => exchange::bind(self, it)?,
            Method::ExchangeUnbind(it) => exchange::unbind(self, it)?,
            Method::QueueDeclare(it) => queue::declare(self, it)?,
            Method::QueueBind(it) => queue::bind(self, it)?,
            Method::QueueUnbind(it) => queue::unbind(self, it)?,
            Method::QueuePurge(it) => queue::purge(self, it)?,
            Method::QueueDelete(it) => queue::delete(self, it)?,
            Method::BasicQos(it) => consume::qos(self, it)?,
            Method::BasicConsume(it) => consume::consume(self, it)?,
            Method::BasicCancel(it) => consume::cancel(self, it),
            Method::BasicCancelOk(_) => {} // Some clients answer the broker's own `basic.cancel`.
            Method::BasicRecover(it) => answer::recover(self, it.requeue, false)?,
            Method::BasicRecoverAsync(it) => answer::recover(self, it.requeue, true)?,
            Method::ConfirmSelect(it) => publish::select_confirms(self, it)?,
            Method::TxSelect(_) => transaction::select(self)?,
            Method::TxRollback(_) => transaction::roll_back(self)?,
            Method::AccessRequest(_) => self.reply(false, AccessRequestOk { ticket: 1 }),
            Method::ChannelFlow(it) if it.active => {
                self.reply(false, ChannelFlowOk { active: true })
            }
            Method::ChannelFlow(_) => return Err(exception!(NotImplemented, "active=false")),
            Method::ChannelOpen(_) => {
                return Err(exception!(ChannelError, "second 'channel.open' seen"));
            }
            Method::ChannelCloseOk(_) => {}
            Method::ChannelClose(_) => {
                let number = self.channel().number;
                self.broker.teardown().remove_channel(self.key, Requeue::ChannelClosed);
                self.broker.clients.send(self.connection, number, ChannelCloseOk {});
            }
            _ => return Err(exception!(CommandInvalid, "unimplemented method")),
        }
        self.broker.teardown().cancel_orphans();
        Ok(())
    }

    fn sender(&self) -> Sender<'_> {
        let reply_queue = self.broker.clients.channels[self.key].reply_queue.as_deref();
        Sender { access: &self.broker.access, who: self.identity(), reply_queue }
    }

    #[inline]
    pub fn channel(&mut self) -> &mut Channel {
        &mut self.broker.clients.channels[self.key]
    }

    fn vhost_key(&self) -> Key<VirtualHost> {
        self.broker.clients.channels[self.key].vhost
    }

    fn vhost(&self) -> &VirtualHost {
        &self.broker.topology.vhosts[self.vhost_key()]
    }

    fn reply(&mut self, no_wait: bool, method: impl Encode) {
        if !no_wait {
            let number = self.channel().number;
            self.broker.clients.send(self.connection, number, method);
        }
    }

    /// Has the next reply wait until `point` is synced.
    fn hold_replies(&mut self, point: SyncPoint) {
        if point > self.broker.context.store.synced() {
            let number = self.channel().number;
            self.broker.clients.hold(self.connection, number, point);
        }
    }

    /// Replies to a change of the topology: if it touched anything durable, once that is on disk.
    /// Someone else may have made the same change a moment ago, so all earlier ones count too, and
    /// what was to be removed and is already gone counts as durable.
    fn reply_saved(&mut self, is_durable: bool, no_wait: bool, method: impl Encode) {
        if is_durable && !no_wait {
            self.hold_replies(self.broker.context.records_saved);
        }
        let Context { store, records_saved, .. } = &self.broker.context;
        if is_durable && store.journal_is_behind() && *records_saved > store.synced() {
            self.broker.clients.pause(self.connection);
        }
        self.reply(no_wait, method);
    }

    fn check_queue(&self, right: Right, name: &str) -> Result<(), Exception> {
        self.broker
            .access
            .check(self.identity(), right, Resource::queue(name, &self.vhost().name))
            .map_err(Into::into)
    }

    fn check_exchange(&self, right: Right, name: &str) -> Result<(), Exception> {
        self.broker
            .access
            .check(self.identity(), right, Resource::exchange(name, &self.vhost().name))
            .map_err(Into::into)
    }

    fn identity(&self) -> &Identity {
        &self.broker.clients.connections[self.connection].identity
    }

    #[inline]
    fn with_collector<R>(&mut self, pick: impl FnOnce(&mut Unacked, &mut Collector) -> R) -> R {
        let Broker { clients, topology, context, .. } = &mut *self.broker;
        Collector::with(clients, self.key, &mut topology.queues, context, pick)
    }

    /// An empty name stands for the queue that was last declared on the channel.
    fn queue_name(&self, given: &str) -> Result<Name, Exception> {
        match &self.broker.clients.channels[self.key].last_declared_queue {
            _ if !given.is_empty() => Ok(Name::from(&*one_line(given))),
            Some(last) => Ok(last.clone()),
            None => Err(exception!(NotFound, "no previously declared queue")),
        }
    }

    /// The queue, if it exists and is not another connection's.
    fn find_queue(&self, name: &str) -> Result<Key<Queue>, Exception> {
        let key = self.vhost().queue(name)?;
        self.broker.topology.queues[key]
            .check_owner(self.connection)
            .map(|()| key)
            .map_err(Into::into)
    }

    /// The queue that a method names, on which its user must have `right`.
    fn use_queue(&self, given: &str, right: Right) -> Result<Key<Queue>, Exception> {
        let name = self.queue_name(given)?;
        self.check_queue(right, &name)?;
        self.find_queue(&name)
    }

    /// Dispatch comes later in the turn. A method that looks at a queue must see it as it would be
    /// had every earlier message been dispatched at once, as far as the budget allows.
    fn catch_up(&mut self, queue: Key<Queue>) -> &mut Queue {
        self.broker.dispatcher().serve(queue);
        &mut self.broker.topology.queues[queue]
    }
}

/// RabbitMQ drops line breaks from the names of queues and exchanges.
fn one_line(name: &str) -> Cow<'_, str> {
    if name.contains(['\r', '\n']) { name.replace(['\r', '\n'], "").into() } else { name.into() }
}

/// A count as the protocol's 32 bits can hold it.
fn clamp(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

//! How consumers, channels and connections end.
//!
//! Whatever the cause, each goes through one function here and leaves its arena as it does. So an
//! unacked message returns to its queue exactly once.

use std::mem;
use std::time::Duration;

use super::agenda::{Budget, Timer};
use super::clients::{
    Channel, ChannelSlot, Clients, Collector, Connection, Consumer, Deferred, Outcome, Phase,
    Requeue, Standing,
};
use super::context::Context;
use super::definitions::access::{Access, Identity, Right};
use super::limits::bulk;
use super::topology::{Editor, Topology};
use crate::arena::Key;
use crate::exception;
use crate::protocols::amqp::codec::method::{BasicCancel, ChannelClose};
use crate::protocols::amqp::codec::{Exception, MethodId};

/// How long a client has to answer `connection.close`, or to read its last frames.
const CLOSING_TIME: Duration = Duration::from_secs(3);

pub struct Teardown<'a> {
    pub clients: &'a mut Clients,
    pub topology: &'a mut Topology,
    pub context: &'a mut Context,
}

impl Teardown<'_> {
    /// Its unacked deliveries stay with its channel.
    pub fn remove_consumer(&mut self, key: Key<Consumer>) {
        let Some(consumer) = self.clients.consumers.remove(key) else { return };
        self.context.bulk -= bulk(consumer.arguments.as_table());
        let channel = &mut self.clients.channels[consumer.channel];
        self.context.agenda.budget.spend(Budget::HEAVY / 2 + channel.parked.len() / 64);
        channel.consumers.remove(&consumer.tag);
        channel.parked.retain(|&parked| parked != key);

        let Some(queue) = self.topology.queues.get_mut(consumer.queue) else { return };
        channel.reply_queue.take_if(|name| *name == queue.name);
        queue.consumers.remove(key);
        queue.last_used = self.context.now.moment;
        match queue.consumers.members().first() {
            Some(&next) if self.clients.consumers[next].standing == Standing::Standby => {
                self.context.agenda.unparked.push(next);
            }
            Some(_) => {}
            None if queue.auto_delete => self.editor().remove_queue(consumer.queue),
            None => self.editor().expire_queue(consumer.queue),
        }
    }

    /// Tells consumers that their queues have been deleted, as many as the budget allows.
    pub fn cancel_orphans(&mut self) {
        while !self.context.agenda.budget.is_spent()
            && let Some(key) = self.context.agenda.orphans.pop_front()
        {
            let Some(consumer) = self.clients.consumers.get(key) else { continue };
            let (tag, Channel { connection, number, .. }) =
                (consumer.tag.clone(), &self.clients.channels[consumer.channel]);
            if self.clients.connections[*connection].has_capability("consumer_cancel_notify") {
                self.clients.send(
                    *connection,
                    *number,
                    BasicCancel { consumer_tag: &tag, no_wait: true },
                );
            }
            self.remove_consumer(key);
        }
    }

    /// Cancels the consumers of a channel that is closing, as many as the budget allows. Returns
    /// whether that was all.
    pub fn shed_consumers(&mut self, key: Key<Channel>) -> bool {
        self.clients.channels[key].parked.clear();
        while let Some(&consumer) = self.clients.channels[key].consumers.values().next() {
            if self.context.agenda.budget.is_spent() {
                return false;
            }
            self.remove_consumer(consumer);
        }
        true
    }

    /// Cancels its consumers and requeues what it has not answered.
    pub fn remove_channel(&mut self, key: Key<Channel>, why: Requeue) {
        self.clients.send_confirms(key, self.context);
        let channel = &mut self.clients.channels[key];
        let Channel { connection, number, weighed, .. } = *channel;
        self.clients.unqueued_size -= weighed;
        self.context.agenda.budget.spend(Budget::HEAVY);
        channel.parked.clear();
        for consumer in mem::take(&mut channel.consumers).into_values() {
            self.remove_consumer(consumer);
        }
        Collector::with(
            self.clients,
            key,
            &mut self.topology.queues,
            self.context,
            |unacked, collector| {
                unacked.break_promises();
                unacked.claim_all(|run, mask| collector.collect(run, mask, Outcome::Requeued(why)));
            },
        );
        self.context.agenda.timers.cancel(Timer::AckTimeout(key));
        self.clients.channels.remove(key);
        self.clients.connections[connection].channels.remove(&number);
        self.clients.count_usage(connection, 0, -1);
    }

    /// Counts what a channel has in half-sent messages and open transactions. Past the broker's
    /// limit it is the channel with the most that is closed, so one client cannot shut out the rest.
    #[inline]
    pub fn weigh_channel(&mut self, key: Key<Channel>) {
        let Clients { channels, unqueued_size, .. } = &mut *self.clients;
        let Some(channel) = channels.get_mut(key) else { return };
        let (size, most) = (channel.unqueued_size(), self.context.limits.unqueued_size);
        *unqueued_size = *unqueued_size + size - mem::replace(&mut channel.weighed, size);
        if *unqueued_size > most
            && let Some((heaviest, _)) = channels.iter().max_by_key(|(_, it)| it.weighed)
        {
            self.context.agenda.budget.spend(channels.len());
            let exception = exception!(
                PreconditionFailed,
                "the limit of {most} bytes in unfinished messages and uncommitted transactions is \
                 reached, and this channel has the most"
            );
            self.fail_channel(heaviest, &exception, MethodId::default());
        }
    }

    /// Closes the channel with an error, or its connection if the error is of that kind.
    pub fn fail_channel(&mut self, key: Key<Channel>, exception: &Exception, cause: MethodId) {
        let Channel { connection, number, .. } = self.clients.channels[key];
        if exception.code().closes_connection() {
            return self.fail_connection(connection, exception, cause);
        }
        log::warn!(
            "{}: closing channel {number}: {exception}",
            self.clients.connections[connection]
        );
        self.context.agenda.budget.spend(Budget::HEAVY * 4); // For the log.
        self.remove_channel(key, Requeue::ChannelClosed);
        let (reply_code, text) = (exception.code() as u16, exception.reply_text());
        self.clients.send(
            connection,
            number,
            ChannelClose { reply_code, reply_text: text.as_bytes(), cause },
        );
        self.clients.connections[connection].channels.insert(number, ChannelSlot::AwaitingCloseOk);
    }

    /// Closes the connection with an error.
    pub fn fail_connection(
        &mut self,
        key: Key<Connection>,
        exception: &Exception,
        cause: MethodId,
    ) {
        log::warn!("{}: closing the connection: {exception}", self.clients.connections[key]);
        self.begin_close(key, exception, cause);
    }

    fn begin_close(&mut self, key: Key<Connection>, exception: &Exception, cause: MethodId) {
        self.end_connection(key, Phase::AwaitingCloseOk);
        self.clients.send_close(key, exception, cause);
    }

    /// Moves the connection to one of the closing phases, and frees all that it holds: at once if
    /// the budget allows, and otherwise over the next turns.
    pub fn end_connection(&mut self, key: Key<Connection>, phase: Phase) {
        for channel in self.clients.connections[key].open_channels().collect::<Vec<_>>() {
            self.clients.send_confirms(channel, self.context);
        }
        let connection = &mut self.clients.connections[key];
        let was = mem::replace(&mut connection.phase, phase);
        (connection.is_blocked, connection.deferred) = (false, Deferred::default());
        if let Phase::Open(vhost) = was {
            self.topology.vhosts.get_mut(vhost).into_iter().for_each(|it| it.connections -= 1);
            self.clients.count_usage(key, -1, 0);
        }
        let timers = &mut self.context.agenda.timers;
        timers.cancel(Timer::Connection(key));
        timers.set(Timer::Connection(key), self.context.now.moment + CLOSING_TIME);
        self.context.agenda.budget.spend(Budget::HEAVY);
        self.clients.mailroom.with_output.push(key);
        self.clients.resumed.push(key);
        self.go_on_dismantling(key);
    }

    /// Frees a connection's channels and exclusive queues, as many as the budget allows. Returns
    /// whether that was all.
    pub fn dismantle(&mut self, key: Key<Connection>) -> bool {
        self.clients.connections[key].output.is_broken = true;
        while let Some((&number, &slot)) = self.clients.connections[key].channels.first_key_value()
        {
            match slot {
                ChannelSlot::AwaitingCloseOk => {
                    _ = self.clients.connections[key].channels.remove(&number)
                }
                ChannelSlot::Open(channel) => {
                    if self.context.agenda.budget.is_spent() || !self.shed_consumers(channel) {
                        return false;
                    }
                    self.remove_channel(channel, Requeue::ConnectionClosed);
                }
            }
        }
        while !self.context.agenda.budget.is_spent()
            && let Some(queue) = self.clients.connections[key].exclusive_queues.pop()
        {
            self.editor().remove_queue(queue);
        }
        self.clients.connections[key].exclusive_queues.is_empty()
    }

    /// Goes on with the connections that ended holding more than one slice could free.
    pub fn dismantle_ended(&mut self) {
        while !self.context.agenda.budget.is_spent()
            && let Some(key) = self.context.agenda.ended.pop()
        {
            if self.clients.connections.contains(key) {
                self.go_on_dismantling(key);
            }
        }
    }

    fn go_on_dismantling(&mut self, key: Key<Connection>) {
        if !self.dismantle(key) {
            self.context.agenda.ended.push(key);
        } else if self.clients.connections[key].phase == Phase::Gone {
            self.context.agenda.timers.cancel(Timer::Connection(key));
            self.clients.connections.remove(key);
        }
    }

    /// Closes, with 320, each open connection that `which` picks. Returns how many they were.
    pub fn force_close(
        &mut self,
        reason: &str,
        which: impl Fn(Key<Connection>, &Connection) -> bool,
    ) -> usize {
        let open = self.clients.connections.iter().filter(|(_, it)| it.vhost().is_some());
        let picked: Vec<_> = open.filter(|&(key, it)| which(key, it)).map(|(key, _)| key).collect();
        let exception = exception!(ConnectionForced, "{reason}");
        if let [first, others @ ..] = &picked[..] {
            let first = &self.clients.connections[*first];
            log::warn!("{first}: closing this connection and {} more: {exception}", others.len());
        }
        for &key in &picked {
            self.begin_close(key, &exception, MethodId::default());
        }
        picked.len()
    }

    /// After a user has changed: closes its connections if it is gone, and otherwise the channels
    /// on which it consumes from a queue that it may no longer read. All else is checked per method.
    pub fn enforce_access(&mut self, access: &Access, user: &str) {
        let who = Identity::User(user.into());
        if access.user(user).is_none() {
            self.force_close(&format!("user '{user}' is deleted"), |_, it| it.identity == who);
        }
        let own =
            self.clients.channels.iter().filter(|(_, channel)| {
                self.clients.connections[channel.connection].identity == who
            });
        let refused: Vec<_> = own
            .filter_map(|(key, channel)| {
                let consumers = channel.consumers.values().map(|&it| &self.clients.consumers[it]);
                let queues = consumers.filter_map(|it| self.topology.queues.get(it.queue));
                let mut named = queues.filter(|queue| !queue.is_for_replies());
                Some((
                    key,
                    named.find_map(|it| access.check(&who, Right::Read, it.resource()).err())?,
                ))
            })
            .collect();
        for (channel, exception) in refused {
            self.fail_channel(channel, &exception.into(), MethodId::default());
        }
    }

    fn editor(&mut self) -> Editor<'_> {
        Editor { topology: self.topology, context: self.context }
    }
}

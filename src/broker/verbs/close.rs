//! How consumers, sessions and clients end.
//!
//! Whatever the cause, a session ends in `release_session`, which requeues all that it had not
//! settled. So every unacked message is put back in its queue exactly once. From there it is
//! redelivered, unless it has expired or passed its delivery limit, or the queue goes too.

use super::Broker;
use crate::broker::delivery::{Deliveries, Event, TransactionState};
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, ConsumerKey, Destination, SessionKey};
use crate::broker::limits::long_arguments;
use crate::broker::memory::Charges;
use crate::broker::outcome::{Outcome, RequeueReason};
use crate::broker::schedule::Timer;

impl Broker {
    /// Ends a consumer. Its unacked deliveries stay with its session, and can still be settled.
    pub fn cancel(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.clients.consumers.remove(key) else { return };
        self.stop_draining(consumer.queue, key);
        self.context.long_arguments -= long_arguments(consumer.arguments.as_table());
        let session = &mut self.clients.sessions[consumer.session];
        session.consumers.remove(&key);
        session.consumer_memory -= consumer.memory();
        // Keys of cancelled consumers are harmless, so they are removed only when a list is full.
        let client = &mut self.clients.clients[session.client];
        for blocked in [&mut session.blocked_consumers, &mut client.blocked_consumers] {
            if blocked.len() >= 64 && blocked.len() == blocked.capacity() {
                blocked.retain(|&key| self.clients.consumers.contains(key));
                blocked.reserve(blocked.len());
            }
        }

        let Some(queue) = self.topology.queues.get_mut(consumer.queue) else { return };
        session.reply_queue.take_if(|name| *name == queue.name);
        queue.consumers.remove(key, consumer.priority);
        queue.stream.iter_mut().for_each(|stream| stream.remove_reader(key));
        queue.last_used = self.context.now.moment;
        match queue.consumers.members().first() {
            Some(_) => {
                let (queues, context) = (&mut self.topology.queues, &mut self.context);
                self.clients.choose_active(consumer.queue, queues, context);
            }
            None if queue.auto_delete => {
                self.topology.remove(Destination::Queue(consumer.queue), &mut self.context)
            }
            None => self.topology.expire_queue(consumer.queue, &mut self.context),
        }
    }

    /// Ends the session's consumers and requeues what it has not settled. Returns whether that is
    /// done. If not, it goes on over the next turns.
    pub fn close_session(&mut self, key: SessionKey) -> bool {
        self.mark_closed(key, RequeueReason::SessionClosed);
        let is_done = self.release_session(key);
        if !is_done {
            self.context.work.closing_sessions.push(key);
        }
        is_done
    }

    /// Closes the client's sessions and deletes its exclusive queues. Returns whether that is done.
    /// If not, it goes on over the next turns.
    pub fn close_client(&mut self, key: ClientKey) -> bool {
        let Some(client) = self.clients.clients.get_mut(key) else { return true };
        // Otherwise its other sessions would be sent what the first one requeues.
        client.deliveries_are_paused = true;
        if let Some(vhost) = client.vhost.take() {
            self.topology.vhosts.get_mut(vhost).into_iter().for_each(|it| it.connections -= 1);
            self.clients.count_usage(key, -1, 0);
        }
        let is_done = self.release_client(key);
        if !is_done {
            self.context.work.closing_clients.push(key);
        } else if self.clients.clients[key].is_disconnected {
            let (vhost, charges) = self.clients.clients[key].charged;
            self.context.memory.change(vhost, charges, Charges::default());
            self.clients.clients.remove(key);
        }
        is_done
    }

    /// The client's connection is gone.
    pub fn disconnect(&mut self, key: ClientKey) {
        let client = &mut self.clients.clients[key];
        (client.is_disconnected, client.memory) = (true, Default::default());
        self.context.schedule.cancel(Timer::Client(key));
        self.clients.charge(key, &mut self.context);
        self.close_client(key);
    }

    /// Closes a client that has not asked for it. Its protocol is told why. Returns false if the
    /// client was not open.
    pub fn force_close(&mut self, client: ClientKey, error: Error) -> bool {
        let is_open = self.clients.clients.get(client).is_some_and(|it| it.vhost.is_some());
        if is_open {
            self.events.push_back(Event::ClientClosed { client, error, at_once: false });
            self.close_client(client);
        }
        is_open
    }

    /// Closes a session that has not asked for it. Its protocol is told why.
    pub(super) fn fail_session(&mut self, key: SessionKey, error: Error) {
        let Ok(session) = self.live_session(key) else { return };
        let (client, session_token) = (session.client, session.token);
        self.events.push_back(Event::SessionClosed { client, session_token, error });
        self.close_session(key);
    }

    /// Goes on with the closes that took more than one slice, and cancels the consumers of deleted
    /// queues, as far as the work budget allows.
    pub(super) fn continue_closing(&mut self) {
        while !self.context.work.consumers_to_cancel.is_empty()
            && self.context.budget.try_spend_on_operation()
        {
            let key = self.context.work.consumers_to_cancel.pop_front();
            let Some((key, consumer)) =
                key.and_then(|key| Some((key, self.clients.consumers.get(key)?)))
            else {
                continue;
            };
            let session = &self.clients.sessions[consumer.session];
            let (client, session_token) = (session.client, session.token);
            let (tag, token) = (consumer.tag.clone(), consumer.token);
            if session.close_reason.is_none() {
                self.events.push_back(Event::ConsumerCancelled {
                    client,
                    session_token,
                    tag,
                    token,
                });
            }
            self.cancel(key);
        }
        while !self.context.budget.is_spent()
            && let Some(key) = self.context.work.closing_sessions.pop()
        {
            self.close_session(key);
        }
        while !self.context.budget.is_spent()
            && let Some(key) = self.context.work.closing_clients.pop()
        {
            self.close_client(key);
        }
    }

    /// From here on the session gets no deliveries, and its verbs fail.
    fn mark_closed(&mut self, key: SessionKey, why: RequeueReason) {
        let Ok(session) = self.live_session(key) else { return };
        (session.close_reason, session.deliveries_are_paused) = (Some(why), true);
        (session.transaction, session.unfinished_size) = (TransactionState::None, 0);
        self.clients.update_session_memory(key);
        self.context.schedule.cancel(Timer::AckTimeout(key));
    }

    /// Frees what a closed session holds, as far as the work budget allows. Returns whether that
    /// was all.
    fn release_session(&mut self, key: SessionKey) -> bool {
        let Some(why) = self.clients.sessions.get(key).and_then(|it| it.close_reason) else {
            return true;
        };
        while let Some(&consumer) = self.clients.sessions[key].consumers.first() {
            if !self.context.budget.try_spend_on_operation() {
                return false;
            }
            self.cancel(consumer);
        }
        self.clients.sessions[key].unacked.unstage_all();
        let (queues, context) = (&mut self.topology.queues, &mut self.context);
        self.clients.settle(key, &Deliveries::ALL, Outcome::Requeued(why), queues, context);

        let session = &mut self.clients.sessions[key];
        let (client, memory) = (session.client, session.reported_memory);
        self.clients.sessions.remove(key);
        self.clients.clients[client].sessions.remove(&key);
        self.clients.clients[client].session_memory -= memory;
        self.clients.count_usage(client, 0, -1);
        self.clients.charge(client, &mut self.context);
        true
    }

    /// Closes the client's sessions and deletes its exclusive queues, as far as the work budget
    /// allows. Returns whether that was all.
    fn release_client(&mut self, key: ClientKey) -> bool {
        while let Some(&session) = self.clients.clients[key].sessions.first() {
            self.mark_closed(session, RequeueReason::ClientClosed);
            if !self.context.budget.try_spend_on_operation() || !self.release_session(session) {
                return false;
            }
        }
        while let Some(&queue) = self.clients.clients[key].exclusive_queues.last() {
            if !self.context.budget.try_spend_on_operation() {
                return false;
            }
            self.clients.clients[key].exclusive_queues.pop();
            self.topology.remove(Destination::Queue(queue), &mut self.context);
        }
        true
    }
}

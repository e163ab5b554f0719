//! Consuming: subscribing to a queue, granting credit, and settling deliveries.

use std::time::Duration;

use super::Broker;
use crate::broker::definitions::access::Right;
use crate::broker::definitions::arguments::{self, OF_CONSUMERS};
use crate::broker::definitions::{QueueDefinition, QueueKind};
use crate::broker::delivery::{
    Consumer, ConsumerState, Credit, Deliveries, Subscription, TransactionState,
};
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, ConsumerKey, QueueKey, SessionKey};
use crate::broker::limits::{check_count, long_arguments};
use crate::broker::name::Name;
use crate::broker::outcome::{Blocked, Outcome, RequeueReason};
use crate::broker::queue::DIRECT_REPLY_TO;
use crate::broker::routing::{Footprint, Topology};
use crate::broker::schedule::Timer;
use crate::broker_error;
use crate::rabbitmq::SHARED_PREFETCH;

impl Broker {
    /// Adds a consumer to a queue. Its deliveries come out of [`dispatch`](Self::dispatch).
    pub fn subscribe(
        &mut self,
        session: SessionKey,
        queue: &str,
        subscription: &Subscription,
    ) -> Result<ConsumerKey, Error> {
        let client = self.live_session(session)?.client;
        self.check_room_for_consumer(subscription)?;
        let queue = self.find_queue(&self.caller(client)?, queue, Some(Right::Read))?;
        self.check_subscription(session, queue, subscription)?;
        Ok(self.add_consumer(session, queue, subscription))
    }

    /// Adds a consumer of direct replies. They pass through a hidden queue, which lasts as long as
    /// the consumer does. Also returns that queue's name, to which replies are published.
    pub fn subscribe_to_replies(
        &mut self,
        session: SessionKey,
        subscription: &Subscription,
    ) -> Result<(ConsumerKey, Name), Error> {
        let client = self.live_session(session)?.client;
        let vhost = self.caller(client)?.vhost;
        self.check_room_for_consumer(subscription)?;
        let name = format!("{DIRECT_REPLY_TO}.{}", self.context.random.text());
        let definition = QueueDefinition { name: &name, auto_delete: true, ..Default::default() };
        Footprint::of(&name, definition.arguments).check(vhost, &self.context)?;
        let queue = self.topology.insert_queue(vhost, &definition, &mut self.context);
        self.topology.queues[queue].owner = Some(client);
        let name = self.topology.queues[queue].name.clone();
        self.clients.sessions[session].reply_queue = Some(name.clone());
        Ok((self.add_consumer(session, queue, subscription), name))
    }

    /// Replaces the consumer's credit.
    pub fn grant(&mut self, key: ConsumerKey, credit: Credit) {
        let Some(consumer) = self.clients.consumers.get_mut(key) else { return };
        consumer.credit = credit;
        if consumer.state == ConsumerState::Blocked(Blocked::NoCredit) {
            self.clients.join_line(key, &mut self.topology.queues, &mut self.context);
        }
    }

    /// Sets a prefetch limit over all the session's consumers together. Zero means none.
    pub fn set_shared_prefetch(&mut self, key: SessionKey, limit: u32) {
        let Ok(session) = self.live_session(key) else { return };
        session.shared_credit = Credit::prefetch(limit);
        self.clients.unblock_session(key, &mut self.topology.queues, &mut self.context);
    }

    /// Acks, rejects or requeues those of the deliveries that are unacked. In a transaction they
    /// stay unacked until the commit.
    #[inline(always)]
    pub fn settle(&mut self, key: SessionKey, which: &Deliveries, outcome: Outcome) {
        let Ok(session) = self.live_session(key) else { return };
        if let TransactionState::Open(transaction) = &mut session.transaction {
            return session
                .unacked
                .stage(which, |run, mask| transaction.add_settlement(run.first_id, mask, outcome));
        }
        self.clients.settle(key, which, outcome, &mut self.topology.queues, &mut self.context);
    }

    /// Requeues deliveries at once, even in a transaction. Those that the open transaction has
    /// already settled are not requeued: they still wait for its commit.
    pub fn requeue_now(&mut self, key: SessionKey, which: &Deliveries, why: RequeueReason) {
        if self.live_session(key).is_ok() {
            self.clients.settle(
                key,
                which,
                Outcome::Requeued(why),
                &mut self.topology.queues,
                &mut self.context,
            );
        }
    }

    /// Numbers a message that a protocol sends by itself, as if it were one of the session's deliveries.
    pub fn take_delivery_id(&mut self, key: SessionKey) -> Result<u64, Error> {
        let session = self.live_session(key)?;
        session.last_delivery_id += 1;
        Ok(session.last_delivery_id)
    }

    /// Whether the session has this delivery, and can still settle it.
    #[inline]
    pub fn is_unacked(&self, session: SessionKey, id: u64) -> bool {
        self.count_unacked_from(session, id) > 0
    }

    /// How many deliveries with consecutive ids, from `id` on, the session can still settle. It
    /// counts no further than 64, and may stop sooner.
    #[inline]
    pub fn count_unacked_from(&self, session: SessionKey, id: u64) -> u64 {
        self.clients.sessions.get(session).map_or(0, |session| session.unacked.count_from(id))
    }

    /// Stops deliveries to the session until [`resume_session`](Self::resume_session).
    pub fn pause_session(&mut self, key: SessionKey) {
        self.live_session(key).into_iter().for_each(|session| session.deliveries_are_paused = true);
    }

    pub fn resume_session(&mut self, key: SessionKey) {
        let Ok(session) = self.live_session(key) else { return };
        session.deliveries_are_paused = false;
        self.clients.unblock_session(key, &mut self.topology.queues, &mut self.context);
    }

    /// Stops deliveries to all the client's sessions until [`resume_deliveries`](Self::resume_deliveries).
    pub fn pause_deliveries(&mut self, key: ClientKey) {
        self.clients.clients[key].deliveries_are_paused = true;
    }

    pub fn resume_deliveries(&mut self, key: ClientKey) {
        let client = &mut self.clients.clients[key];
        if client.deliveries_are_paused && client.vhost.is_some() {
            client.deliveries_are_paused = false;
            self.clients.unblock_client(key, &mut self.topology.queues, &mut self.context);
        }
    }

    /// Closes the session if one of its deliveries has been unacked for too long.
    pub(super) fn check_ack_timeout(&mut self, key: SessionKey) {
        match self.live_session(key).ok().and_then(|session| session.unacked.earliest_deadline()) {
            Some(deadline) if deadline > self.context.now.moment => {
                self.context.schedule.set(Timer::AckTimeout(key), deadline);
            }
            Some(_) => {
                let text = "delivery acknowledgement timed out; see x-consumer-timeout";
                self.fail_session(key, broker_error!(AckTimeout, "{text}"));
            }
            None => {}
        }
    }

    fn check_room_for_consumer(&self, subscription: &Subscription) -> Result<(), Error> {
        check_count("consumers", self.clients.consumers.len(), self.context.limits.consumers)?;
        self.context.check_long_arguments(long_arguments(subscription.arguments))
    }

    fn check_subscription(
        &self,
        session: SessionKey,
        key: QueueKey,
        subscription: &Subscription,
    ) -> Result<(), Error> {
        let (queue, resource) = (&self.topology.queues[key], self.topology.queues[key].resource());
        arguments::check(OF_CONSUMERS, subscription.arguments, resource)?;
        arguments::check_kind(OF_CONSUMERS, queue.settings.kind, subscription.arguments, resource)?;
        let shares_credit = self.clients.sessions[session].shared_credit != Credit::Unlimited;
        if let Some(stream) = &queue.stream {
            self.check_reader(stream, subscription, resource)?;
        }
        if queue.settings.kind != QueueKind::Classic && shares_credit {
            return Err(broker_error!(
                Unsupported,
                "{resource} does not support {SHARED_PREFETCH}"
            ));
        }
        let is_in_exclusive_use = match queue.consumers.members().first() {
            Some(&other) => subscription.exclusive || self.clients.consumers[other].exclusive,
            None => subscription.exclusive && queue.settings.single_active_consumer,
        };
        if is_in_exclusive_use && queue.stream.is_none() {
            return Err(broker_error!(AccessRefused, "{resource} in exclusive use"));
        }
        Ok(())
    }

    fn add_consumer(
        &mut self,
        session: SessionKey,
        queue: QueueKey,
        subscription: &Subscription,
    ) -> ConsumerKey {
        let Subscription { tag, token, credit, auto_ack, exclusive, arguments } = *subscription;
        let consumer = Consumer {
            session,
            queue,
            tag: tag.into(),
            token,
            auto_ack,
            exclusive,
            priority: arguments.integer("x-priority").unwrap_or(0),
            arguments: arguments.to_buf(),
            timeout: arguments.count("x-consumer-timeout").map(Duration::from_millis),
            credit: match credit {
                Credit::Prefetch(_) if auto_ack => Credit::Unlimited,
                _ => credit,
            },
            unacked: 0,
            state: ConsumerState::Standby,
        };
        self.clients.sessions[session].consumer_memory += consumer.memory();
        self.context.long_arguments += long_arguments(arguments);
        let key = self.clients.consumers.insert(consumer);
        self.clients.sessions[session].consumers.insert(key);
        self.clients.update_session_memory(session);

        self.add_reader(key);
        let Self { clients, topology: Topology { queues, .. }, context, .. } = self;
        queues[queue].consumers.add(key);
        if queues[queue].settings.single_active_consumer {
            queues[queue].consumers.add_candidate(key, clients.consumers[key].priority);
            clients.choose_active(queue, queues, context);
        } else {
            clients.join_line(key, queues, context);
        }
        key
    }
}

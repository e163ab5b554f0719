//! Publishing: a message is checked, routed and appended to its queues.

use std::mem;

use super::{Broker, Caller, properties};
use crate::broker::context::Context;
use crate::broker::definitions::access::{Identity, Right};
use crate::broker::delivery::{Event, FirehoseUser, TransactionState};
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, ExchangeKey, SessionKey, VhostKey};
use crate::broker::name::Name;
use crate::broker::routing::{
    Duplicates, Enqueued, Exchange, ExchangeKind, Route, Router, Topology, WhenFull,
};
use crate::broker::trace::Transition;
use crate::message::{Draft, Message};

/// How many exchanges a session remembers that it may publish to.
const REMEMBERED_EXCHANGES: usize = 12;

/// What became of a published message. This is what a publisher's confirm is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Published {
    /// No queue wants it. The draft still holds it, so it can be returned to its publisher.
    Unroutable,
    /// At least one queue is full and has refused it. Its other queues do have it.
    Refused,
    /// It is in its queues, and need not survive a restart, so it can be confirmed at once.
    /// Also the answer in a transaction, where it enters its queues only at the commit.
    Accepted,
    /// It is in its queues, and on its way to disk. Call `Broker::request_sync`, and confirm
    /// the message when `Broker::synced` has reached the `SyncPoint` that the call returned.
    AcceptedOnceSynced,
}

impl Broker {
    /// Publishes the message in `draft` to the exchange that it names. In a transaction it is only
    /// routed now, and enqueued at the commit.
    ///
    /// Do not call it while memory or disk space is short: see [`shortage`](Self::shortage).
    #[inline(always)]
    pub fn publish(&mut self, key: SessionKey, draft: &mut Draft) -> Result<Published, Error> {
        self.accept_properties(key, draft)?;
        let message = draft.message();
        let exchange = self.check_publish(key, &message)?;
        let route =
            route(&mut self.router, &mut self.topology, exchange, &message, &mut self.context)?;
        let session = &mut self.clients.sessions[key];
        // The firehose is a debugging aid, which copies every message of a virtual host.
        if let Some(&vhost) =
            self.firehose_vhosts.iter().find(|&&it| it == self.topology.exchanges[exchange].vhost)
        {
            let user =
                FirehoseUser::Client { client: session.client, session_token: session.token };
            self.events.push_back(firehose_copy(vhost, user, draft, route, &self.topology));
        }
        if route.is_empty() {
            return Ok(Published::Unroutable);
        }
        if let TransactionState::Open(transaction) = &mut session.transaction {
            transaction.add_publish(draft, route);
            return Ok(Published::Accepted);
        }
        let enqueued = self.topology.enqueue(
            route,
            draft,
            WhenFull::Refuse,
            Duplicates::LeaveOut,
            &mut self.context,
        );
        if must_pause(enqueued, route, draft, &self.topology, &self.context) {
            let client = session.client;
            self.pause_for_store(client);
        }
        Ok(enqueued.into())
    }

    /// Publishes for somebody who has no session, such as an operator.
    pub fn publish_as(&mut self, caller: &Caller, draft: &mut Draft) -> Result<Published, Error> {
        self.context.limits.check_message_size(draft.message().body.len() as u64)?;
        let exchange = self
            .find_writable_exchange(caller, &String::from_utf8_lossy(draft.message().exchange))?;
        properties::accept(draft, None, |claimed| {
            self.access.check_user_id(&caller.identity, claimed)
        })?;
        self.check_routing_keys(&caller.identity, exchange, draft.message())?;
        let route = route(
            &mut self.router,
            &mut self.topology,
            exchange,
            &draft.message(),
            &mut self.context,
        )?;
        if self.firehose_vhosts.contains(&caller.vhost) {
            let user = FirehoseUser::Operator(caller.identity.clone());
            self.events.push_back(firehose_copy(caller.vhost, user, draft, route, &self.topology));
        }
        if route.is_empty() {
            return Ok(Published::Unroutable);
        }
        let enqueued = self.topology.enqueue(
            route,
            draft,
            WhenFull::Refuse,
            Duplicates::LeaveOut,
            &mut self.context,
        );
        Ok(enqueued.into())
    }

    /// Enqueues a message that the broker itself has made, with no checks. It is not counted as a
    /// publish, and its exchange may be internal.
    pub fn publish_internally(&mut self, vhost: VhostKey, draft: &mut Draft) {
        let message = draft.message();
        if let Some(&exchange) =
            self.topology.vhosts.get(vhost).and_then(|it| it.exchanges.get(message.exchange))
            && let Ok(route) =
                self.router.route(&self.topology, exchange, &message, &mut self.context)
        {
            self.topology.enqueue(
                route,
                draft,
                WhenFull::Refuse,
                Duplicates::Keep,
                &mut self.context,
            );
        }
    }

    /// The route that a message would take, with each hop. Nothing is published.
    pub fn explain(&mut self, exchange: ExchangeKey, draft: &mut Draft) -> Result<Route, Error> {
        properties::accept(draft, None, |_| Ok(()))?;
        self.router
            .find(&self.topology, exchange, &draft.message(), true, &mut self.context.budget)
            .cloned()
    }

    /// Notes that the message which `publish` has just found unroutable goes back to its publisher.
    pub fn count_return(&mut self) {
        self.context.traffic.unroutable -= 1; // That counts only the messages that are dropped.
        self.context.activity.returned += 1;
    }

    /// Counts publishes that have asked for a confirm, and those that have been given one.
    #[inline]
    pub fn count_confirms(&mut self, requested: u64, confirmed: u64) {
        self.context.activity.confirms_requested += requested;
        self.context.activity.confirmed += confirmed;
    }

    /// Looks up an exchange that the caller may publish to.
    pub fn find_writable_exchange(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<ExchangeKey, Error> {
        let key = self.find_exchange(caller, name, Some(Right::Write))?;
        self.topology.exchanges[key].check_not_internal().map(|()| key)
    }

    /// Stops the client's input until the store has caught up. An `Event::Resumed` ends the pause.
    pub fn pause_for_store(&mut self, client: ClientKey) {
        self.clients.clients[client].input_is_paused = true;
        self.paused_for_store.push(client);
        self.context.budget.end_slice();
    }

    #[inline(always)]
    fn accept_properties(&mut self, key: SessionKey, draft: &mut Draft) -> Result<(), Error> {
        self.live_session(key)?;
        let session = &self.clients.sessions[key];
        let identity = || self.caller(session.client).map(|caller| caller.identity);
        properties::accept(draft, session.reply_queue.as_deref(), |claimed| {
            self.access.check_user_id(&identity()?, claimed)
        })
    }

    /// Checks the message's size, and that the session's user may publish it. Returns its exchange.
    #[inline(always)]
    fn check_publish(&mut self, key: SessionKey, message: &Message) -> Result<ExchangeKey, Error> {
        self.context.budget.spend(message.encoded_properties.len() / 64);
        self.context.limits.check_message_size(message.body.len() as u64)?;

        let is_named = |key| {
            self.topology
                .exchanges
                .get(key)
                .is_some_and(|it| !it.is_deleted && it.name.as_bytes() == message.exchange)
        };
        let allowed = &self.clients.sessions[key].allowed_exchanges;
        let (exchange, has_topic_permission) =
            match allowed.exchanges.iter().find(|(key, _)| is_named(*key)) {
                Some(&known) if allowed.access_version == self.access.version() => known,
                _ => self.allow_exchange(key, &String::from_utf8_lossy(message.exchange))?,
            };
        if has_topic_permission {
            let caller = self.caller(self.clients.sessions[key].client)?;
            self.check_routing_keys(&caller.identity, exchange, *message)?;
        }
        Ok(exchange)
    }

    /// Checks that the session may publish to the exchange, and remembers that it may.
    #[cold]
    fn allow_exchange(
        &mut self,
        session: SessionKey,
        name: &str,
    ) -> Result<(ExchangeKey, bool), Error> {
        self.context.budget.spend(name.len());
        let caller = self.caller(self.clients.sessions[session].client)?;
        let key = self.find_writable_exchange(&caller, name)?;
        let resource = self.topology.exchanges[key].resource();
        let checked = (key, self.access.topic_permission(&caller.identity, resource).is_some());

        let (allowed, version) =
            (&mut self.clients.sessions[session].allowed_exchanges, self.access.version());
        let is_current = mem::replace(&mut allowed.access_version, version) == version;
        allowed.exchanges.truncate(if is_current { REMEMBERED_EXCHANGES - 1 } else { 0 });
        allowed.exchanges.insert(0, checked);
        Ok(checked)
    }

    /// Checks the user's topic permission against the routing key, and against the extra routing
    /// keys in the `CC` and `BCC` headers, which could otherwise be used to bypass it.
    fn check_routing_keys(
        &mut self,
        who: &Identity,
        key: ExchangeKey,
        message: Message,
    ) -> Result<(), Error> {
        let exchange = &self.topology.exchanges[key];
        if exchange.kind != ExchangeKind::Topic {
            return Ok(());
        }
        [message.routing_key].into_iter().chain(message.cc_keys()).try_for_each(|routing_key| {
            self.context.budget.spend(routing_key.len() / 2);
            self.access.check_topic(who, Right::Write, exchange.resource(), routing_key)
        })
    }
}

/// Finds the route of a message that has just been published, and counts and traces the publish.
#[inline(always)]
fn route<'a>(
    router: &'a mut Router,
    topology: &mut Topology,
    key: ExchangeKey,
    message: &Message,
    context: &mut Context,
) -> Result<&'a Route, Error> {
    let exchange = &mut topology.exchanges[key];
    exchange.published += 1;
    trace_published(exchange, message.routing_key, message.body.len(), context);
    let route = router.route(topology, key, message, context)?;
    context.count_publish(message.body.len(), !route.is_empty());
    context.activity.routed += route.queues.len() as u64;
    Ok(route)
}

#[cold]
pub(super) fn firehose_copy(
    vhost: VhostKey,
    publisher: FirehoseUser,
    draft: &Draft,
    route: &Route,
    topology: &Topology,
) -> Event {
    let queues = route.queues.iter().filter_map(|&key| topology.queues.get(key));
    let queues = queues.map(|queue| queue.name.clone()).collect();
    Event::FirehoseCopy { vhost, publisher, copy: draft.message().into(), queues }
}

#[inline]
pub(super) fn trace_published(
    exchange: &Exchange,
    routing_key: &[u8],
    size: usize,
    context: &mut Context,
) {
    context.trace.emit(&exchange.vhost_name, || Transition::Published {
        exchange: exchange.name.clone(),
        routing_key: Name::lossy(routing_key),
        size,
    });
}

impl Published {
    pub fn is_accepted(self) -> bool {
        matches!(self, Self::Accepted | Self::AcceptedOnceSynced)
    }
}

impl From<Enqueued> for Published {
    #[inline]
    fn from(enqueued: Enqueued) -> Self {
        match enqueued {
            Enqueued { was_refused: true, .. } => Self::Refused,
            Enqueued { is_persistent: true, .. } => Self::AcceptedOnceSynced,
            Enqueued { .. } => Self::Accepted,
        }
    }
}

/// Whether the publisher must wait because it is filling memory faster than the store can write.
#[inline(always)]
pub(super) fn must_pause(
    enqueued: Enqueued,
    route: &Route,
    draft: &Draft,
    topology: &Topology,
    context: &Context,
) -> bool {
    let store = &context.store;
    let is_behind =
        store.cache_is_behind() || (enqueued.is_persistent && store.journal_is_behind());
    // A small transient message that is alone in its queue adds to no backlog, so its publisher need
    // not wait on account of others. An empty draft was a large one: the store took its bytes.
    let only_passes_through = || match route.queues[..] {
        [key] if !enqueued.is_persistent && (1..=1024).contains(&draft.bytes.len()) => {
            let counts = topology.queues[key].counts(store);
            counts.ready + counts.held <= 1
        }
        _ => false,
    };
    // A pause stops all reading from the client. A shortage may last until that client acks, so
    // then only its publishes are blocked, and it is told so.
    is_behind && store.shortage().is_none() && !only_passes_through()
}

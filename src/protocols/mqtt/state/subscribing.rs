//! Adding and removing subscriptions, with the queues and bindings that they need in the core.
//!
//! | A subscription | Is fed from | Other protocols reach it by a binding of |
//! |---|---|---|
//! | at QoS 0 | no queue | the QoS 0 queue of its virtual host |
//! | at QoS 1 or 2 | its session's queue | that queue |
//! | that is shared | its group's queue | that queue |

use super::filter_tree::{MAX_LEVELS, insert_at, remove_at};
use super::permissions::Requester;
use super::vhost::{of_recipient, queue_name};
use super::{
    DeferredWork, Group, Recipient, Session, SessionId, State, Subscriber, Subscription, records,
};
use crate::broker::definitions::QueueDefinition;
use crate::broker::definitions::access::{Identity, Right};
use crate::broker::keys::{QueueKey, VhostKey};
use crate::broker::limits::check_count;
use crate::broker::name::Resource;
use crate::broker::{Broker, Caller};
use crate::message::TableBuf;
use crate::protocols::mqtt::codec::{Error, Qos, Reason};
use crate::protocols::mqtt::settings::{MAX_FILTER_SIZE, MAX_SUBSCRIPTIONS_PER_SESSION};
use crate::protocols::mqtt::topic;

/// The argument that marks the queue of a group, so that one without members is found at a start.
pub const GROUP_ARGUMENT: &str = "x-mqtt-shared-subscription";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subscribed {
    New,
    /// It has replaced a subscription with the same filter.
    Again,
}

impl State {
    /// If it fails, any earlier subscription with that filter stays as it was.
    pub fn subscribe(
        &mut self,
        id: SessionId,
        mut subscription: Subscription,
        broker: &mut Broker,
    ) -> Result<Subscribed, Error> {
        check_filter(&subscription.filter)?;
        self.check_subscription(
            id,
            &subscription.filter.clone(),
            subscription.options.qos,
            broker,
        )?;
        let session = &self.sessions[id];
        let earlier = session.find_subscription(&subscription.filter);
        if earlier.is_err() {
            let count = session.subscriptions.len();
            check_count("subscriptions of one session", count, MAX_SUBSCRIPTIONS_PER_SESSION)?;
            broker.check_memory(session.vhost, Subscription::memory(&subscription.filter))?;
        }
        // The new one comes first, so that no queue or binding that both need is ever missing.
        self.add_routing(id, &subscription, broker)?;
        if let Ok(index) = earlier {
            self.remove_subscription(id, index, broker);
        }
        records::save_subscription(&mut subscription, self.sessions[id].record, broker);
        self.add_to_session(id, subscription, broker);
        Ok(if earlier.is_ok() { Subscribed::Again } else { Subscribed::New })
    }

    /// Returns whether there was such a subscription.
    pub fn unsubscribe(&mut self, id: SessionId, filter: &str, broker: &mut Broker) -> bool {
        let Ok(index) = self.sessions[id].find_subscription(filter) else { return false };
        let subscription = self.remove_subscription(id, index, broker);
        self.unbind_session_queue(id, &subscription, broker);
        self.end_replay(id, filter, broker);
        self.charge(id, broker);
        true
    }

    /// Removes the subscriptions that the session's user is no longer allowed.
    pub fn check_subscriptions_again(&mut self, id: SessionId, broker: &mut Broker) {
        let all =
            self.sessions[id].subscriptions.iter().map(|it| (it.filter.clone(), it.options.qos));
        for (filter, qos) in all.collect::<Vec<_>>() {
            broker.budget().spend(8);
            if let Err(error) = self.check_subscription(id, &filter, qos, broker)
                && error.reason() == Reason::NOT_AUTHORIZED
            {
                log::warn!(
                    "MQTT session {:?} loses a subscription: {}",
                    self.sessions[id].client_id,
                    error.text()
                );
                self.unsubscribe(id, &filter, broker);
            }
        }
    }

    fn check_subscription(
        &mut self,
        id: SessionId,
        given: &str,
        qos: Qos,
        broker: &Broker,
    ) -> Result<(), Error> {
        let (shared, own_queue) = (topic::split_shared(given), self.sessions[id].queue_name());
        let Session { owner, vhost, client_id, permissions, .. } = &mut self.sessions[id];
        let requester =
            Requester { who: owner, vhost: *vhost, client_id, exchange: &self.settings.exchange };
        permissions.check_subscribe(
            requester,
            shared.map_or(given, |(_, filter)| filter),
            broker,
        )?;

        let queues = [
            shared.map(|_| group_queue_name(given)),
            needs_own_queue(given, qos).then_some(own_queue),
        ];
        for name in queues.iter().flatten() {
            let queue = Resource::queue(name, &broker.topology().vhosts[*vhost].name);
            for right in [Right::Configure, Right::Write, Right::Read] {
                broker.access().check(owner, right, queue)?;
            }
        }
        Ok(())
    }

    /// Makes the queues and the binding that the subscription needs, and puts it in the trie.
    pub(super) fn add_routing(
        &mut self,
        id: SessionId,
        subscription: &Subscription,
        broker: &mut Broker,
    ) -> Result<(), Error> {
        let (given, qos, vhost) =
            (&*subscription.filter, subscription.options.qos, self.sessions[id].vhost);
        if needs_own_queue(given, qos) && self.sessions[id].queue.is_none() {
            self.declare_session_queue(id, broker)?;
        }
        self.version += 1;
        if let Some((_, filter)) = topic::split_shared(given) {
            return self.join_group(vhost, given, filter, broker);
        }
        let session = &self.sessions[id];
        match qos {
            Qos::AtMostOnce => self.bind_qos_0_queue(vhost, given, broker)?,
            _ => self.bind(&session.host_caller(), &session.queue_name(), given, broker)?,
        }
        self.vhost_states.entry(vhost).or_default().insert(given, subscription.subscriber(id));
        Ok(())
    }

    pub(super) fn add_to_session(
        &mut self,
        id: SessionId,
        subscription: Subscription,
        broker: &mut Broker,
    ) {
        let session = &mut self.sessions[id];
        let (Ok(index) | Err(index)) = session.find_subscription(&subscription.filter);
        session.subscription_memory += Subscription::memory(&subscription.filter);
        let is_qos_0 = subscription.options.qos == Qos::AtMostOnce;
        insert_at(&mut session.subscriptions, index, subscription);
        if is_qos_0 && let Some(subscription) = self.sessions[id].subscriptions.get(index) {
            self.unbind_session_queue(id, subscription, broker); // It may have had a higher QoS.
        }
        self.charge(id, broker);
    }

    /// Leaves any binding of the session's queue, which needs no undoing if the queue is to go too.
    pub(super) fn remove_subscription(
        &mut self,
        id: SessionId,
        index: usize,
        broker: &mut Broker,
    ) -> Subscription {
        let session = &mut self.sessions[id];
        let (subscription, vhost) = (remove_at(&mut session.subscriptions, index), session.vhost);
        let given = &*subscription.filter;
        session.subscription_memory -= Subscription::memory(given);
        subscription.consumer.into_iter().for_each(|consumer| broker.cancel(consumer));
        broker.erase_record(subscription.record);
        broker.budget().spend(8);
        self.version += 1;
        if let Some((_, filter)) = topic::split_shared(given) {
            self.leave_group(vhost, given, filter, broker);
        } else if let Some(vhost_state) = self.vhost_states.get_mut(&vhost) {
            vhost_state.remove(given, subscription.subscriber(id));
            if subscription.options.qos == Qos::AtMostOnce {
                self.deferred_work.push_back(DeferredWork::Qos0Binding(vhost, given.into()));
            }
        }
        subscription
    }

    fn declare_session_queue(&mut self, id: SessionId, broker: &mut Broker) -> Result<(), Error> {
        let session = &mut self.sessions[id];
        let (name, durable) = (&session.queue_name(), session.is_persistent());
        // One that is left from elsewhere, as by imported definitions, has another session's bindings.
        _ = broker.delete_queue(&session.host_caller(), name, Default::default());
        let kind = if durable { self.settings.queue_type } else { "classic" };
        let arguments = TableBuf::default().with("x-queue-type", kind);
        let definition = QueueDefinition {
            name,
            durable,
            exclusive: !durable,
            auto_delete: false,
            arguments: arguments.as_table(),
        };
        self.own_queues.insert(
            *session.queue.insert(broker.declare_queue(&session.host_caller(), &definition)?),
        );
        self.update_session(id, broker);
        Ok(())
    }

    fn unbind_session_queue(
        &self,
        id: SessionId,
        subscription: &Subscription,
        broker: &mut Broker,
    ) {
        let (session, filter) = (&self.sessions[id], &*subscription.filter);
        let Some(vhost_state) =
            self.vhost_states.get(&session.vhost).filter(|_| session.queue.is_some())
        else {
            return;
        };
        if of_recipient(vhost_state.with_binding_of(filter), Recipient::Session(id))
            .all(|it| it.qos == Qos::AtMostOnce)
        {
            self.unbind(&session.host_caller(), &session.queue_name(), filter, broker);
        }
    }

    pub(super) fn delete_queue(&mut self, queue: Option<QueueKey>, broker: &mut Broker) {
        let Some(key) = queue else { return };
        self.own_queues.remove(&key);
        if let Some(queue) = broker.topology().queues.get(key).filter(|it| !it.is_deleted) {
            let (caller, name) =
                (Caller { client: queue.owner, ..host(queue.vhost) }, queue.name.clone());
            _ = broker.delete_queue(&caller, &name, Default::default()); // Nothing can refuse the host.
        }
    }
}

/// Shared subscriptions.
impl State {
    /// The queue of the group, which is declared again if an operator has deleted it.
    pub fn group_queue(
        &mut self,
        vhost: VhostKey,
        given: &str,
        broker: &mut Broker,
    ) -> Result<(QueueKey, String), Error> {
        let (name, filter) =
            (group_queue_name(given), topic::split_shared(given).unwrap_or_default().1);
        let group = self
            .vhost_states
            .get(&vhost)
            .and_then(|vhost_state| vhost_state.groups.get(given))
            .copied();
        if let Some(queue) =
            group.map(|it| self.groups[it].queue).filter(|&it| broker.has_queue(it))
        {
            return Ok((queue, name));
        }
        let arguments = TableBuf::default()
            .with("x-queue-type", self.settings.queue_type)
            .with(GROUP_ARGUMENT, true);
        let definition = QueueDefinition {
            name: &name,
            durable: true,
            arguments: arguments.as_table(),
            ..Default::default()
        };
        let queue = broker
            .find_queue(&host(vhost), &name, None)
            .or_else(|_| broker.declare_queue(&host(vhost), &definition))?;
        self.bind(&host(vhost), &name, filter, broker)
            .inspect_err(|_| self.delete_queue(Some(queue), broker))?;
        if let Some(group) = group {
            self.own_queues.remove(&std::mem::replace(&mut self.groups[group].queue, queue));
        }
        self.own_queues.insert(queue);
        self.version += 1;
        Ok((queue, name))
    }

    fn join_group(
        &mut self,
        vhost: VhostKey,
        given: &str,
        filter: &str,
        broker: &mut Broker,
    ) -> Result<(), Error> {
        let (queue, _) = self.group_queue(vhost, given, broker)?;
        let vhost_state = self.vhost_states.entry(vhost).or_default();
        if !vhost_state.groups.contains_key(given) {
            let group = self.groups.insert(Group { queue, members: 0 });
            vhost_state.groups.insert(given.into(), group);
            vhost_state.insert(filter, group_subscriber(Recipient::Group(group)));
        }
        self.groups[vhost_state.groups[given]].members += 1;
        Ok(())
    }

    fn leave_group(&mut self, vhost: VhostKey, given: &str, filter: &str, broker: &mut Broker) {
        let Some(vhost_state) = self.vhost_states.get_mut(&vhost) else { return };
        let group = vhost_state.groups[given];
        self.groups[group].members -= 1;
        if self.groups[group].members == 0 {
            vhost_state.groups.remove(given);
            vhost_state.remove(filter, group_subscriber(Recipient::Group(group)));
            let queue = self.groups.remove(group).map(|group| group.queue);
            self.delete_queue(queue, broker);
        }
    }
}

fn check_filter(given: &str) -> Result<(), Error> {
    let (group, filter) = topic::split_shared(given).unwrap_or(("none", given));
    let fault: String = if !topic::is_valid_filter(filter) {
        "a wildcard is not a whole level, # is not the last, or the filter is empty".into()
    } else if !topic::is_valid_name(group) {
        "the name of a group is empty or has a wildcard".into()
    } else if given.len() > MAX_FILTER_SIZE || filter.split('/').count() > MAX_LEVELS {
        format!("a filter may have {MAX_FILTER_SIZE} bytes and {MAX_LEVELS} levels")
    } else {
        return Ok(());
    };
    Err(Reason::TOPIC_FILTER_INVALID.because(fault))
}

/// A shared message at QoS 2 is moved to the queue of the session that gets it.
fn needs_own_queue(given: &str, qos: Qos) -> bool {
    qos >= if topic::split_shared(given).is_some() { Qos::ExactlyOnce } else { Qos::AtLeastOnce }
}

fn group_queue_name(given: &str) -> String {
    queue_name("mqtt-share-", given.strip_prefix("$share/").unwrap_or(given), "")
}

pub(super) fn host(vhost: VhostKey) -> Caller {
    Caller { identity: Identity::Host, vhost, client: None }
}

impl Subscription {
    /// Its entry in the trie, if it is not shared.
    #[inline]
    pub fn subscriber(&self, session: SessionId) -> Subscriber {
        Subscriber {
            recipient: Recipient::Session(session),
            qos: self.options.qos,
            identifier: self.identifier,
            no_local: self.options.no_local,
            retain_as_published: self.options.retain_as_published,
            is_for_other_protocols: false,
        }
    }
}

/// A group takes every message as it is. Each member's own options apply when it is sent one.
fn group_subscriber(recipient: Recipient) -> Subscriber {
    Subscriber {
        recipient,
        qos: Qos::ExactlyOnce,
        identifier: 0,
        no_local: false,
        retain_as_published: true,
        is_for_other_protocols: false,
    }
}

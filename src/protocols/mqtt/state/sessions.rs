//! Making, changing and ending sessions, and retaining messages.

use super::filter_tree::remove_at;
use super::permissions::Requester;
use super::records::{self, RECEIVED, RELEASED};
use super::vhost::SessionEntry;
use super::{DeferredWork, RetainedMessage, Session, SessionId, State, Unfinished, VhostState};
use crate::broker::Broker;
use crate::broker::keys::{ExchangeKey, VhostKey};
use crate::broker::limits::check_count;
use crate::broker::outcome::DropReason;
use crate::protocols::mqtt::codec::{Error, Publish};

/// Sessions.
impl State {
    pub fn find_session(&self, vhost: VhostKey, client_id: &str) -> Option<SessionId> {
        self.vhost_states.get(&vhost)?.sessions.get(client_id.as_bytes()).map(|entry| entry.id)
    }

    pub fn check_room_for(&self, session: &Session, broker: &Broker) -> Result<(), Error> {
        check_count("MQTT sessions", self.sessions.len(), self.settings.max_sessions)?;
        Ok(broker.check_memory(session.vhost, session.memory())?)
    }

    pub fn insert_session(&mut self, session: Session) -> SessionId {
        let (vhost, client_id) = (session.vhost, session.client_id.clone());
        let id = self.sessions.insert(session);
        self.vhost_states.entry(vhost).or_default().sessions.insert(SessionEntry { client_id, id });
        id
    }

    /// Saves and charges a change to the session's connection, expiry, will or queue.
    pub fn update_session(&mut self, id: SessionId, broker: &mut Broker) {
        let session = &mut self.sessions[id];
        if session.is_persistent() || session.expiry > 0 {
            records::save_session(session, broker);
        }
        self.version += 1;
        self.charge(id, broker);
    }

    /// Brings the memory account up to date with the session.
    pub fn charge(&mut self, id: SessionId, broker: &mut Broker) {
        let session = &mut self.sessions[id];
        let (old, new) = (session.charged, session.memory());
        broker.report_definitions(session.vhost, old, new);
        session.charged = new;
    }

    /// Discards the session with its subscriptions and its queue. It must have no connection.
    pub fn end_session(&mut self, id: SessionId, broker: &mut Broker) {
        while let Some(last) = self.sessions[id].subscriptions.len().checked_sub(1) {
            self.remove_subscription(id, last, broker);
        }
        let Some(session) = self.sessions.remove(id) else { return };
        self.delete_queue(session.queue, broker);
        broker.report_definitions(session.vhost, session.charged, 0);
        broker.erase_record(session.record);
        let Unfinished { received, released, replays } = session.unfinished();
        let packet_ids = received.values().chain(released.values()).copied();
        let replays = replays.iter().map(|cursor| cursor.record);
        self.deferred_work.extend(packet_ids.chain(replays).flatten().map(DeferredWork::Record));
        self.vhost_states
            .get_mut(&session.vhost)
            .map(|it| it.sessions.remove(session.client_id.as_bytes()));
        self.version += 1;
    }

    /// Whether an operator has deleted the session's queue, which is as good as its end.
    pub fn has_lost_queue(&self, id: SessionId, broker: &Broker) -> bool {
        self.sessions[id].queue.is_some_and(|queue| !broker.has_queue(queue))
    }

    /// Checks that the session may publish to `topic`, and returns the exchange.
    pub fn check_publish(
        &mut self,
        id: SessionId,
        topic: &str,
        broker: &Broker,
    ) -> Result<ExchangeKey, Error> {
        let Session { owner, vhost, client_id, permissions, .. } = &mut self.sessions[id];
        let requester =
            Requester { who: owner, vhost: *vhost, client_id, exchange: &self.settings.exchange };
        permissions.check_publish(requester, topic, broker)
    }

    /// Checks that a session, which need not have been inserted, may publish its will.
    pub fn check_will(&self, session: &mut Session, broker: &Broker) -> Result<(), Error> {
        let Session { owner, vhost, client_id, permissions, will: Some(will), .. } = session else {
            return Ok(());
        };
        let requester =
            Requester { who: owner, vhost: *vhost, client_id, exchange: &self.settings.exchange };
        permissions.check_publish(requester, &will.topic, broker).map(drop)
    }

    /// Notes that a QoS 2 message has come from the client, and must not be accepted again.
    pub fn note_received(&mut self, id: SessionId, packet_id: u16, broker: &mut Broker) {
        let session = &mut self.sessions[id];
        let record = records::save_packet_id(RECEIVED, packet_id, session.record, broker);
        session.unfinished_mut().received.insert(packet_id, record);
    }

    /// Notes that the client has a QoS 2 message, and that only its PUBREL may be sent again.
    pub fn note_released(&mut self, id: SessionId, packet_id: u16, broker: &mut Broker) {
        let session = &mut self.sessions[id];
        let record = records::save_packet_id(RELEASED, packet_id, session.record, broker);
        session.unfinished_mut().released.insert(packet_id, record);
    }
}

/// Retained messages.
impl State {
    /// How many there are in all, and their memory.
    pub fn retained_totals(&self) -> (usize, usize) {
        let all = self.vhost_states.values().map(|vhost_state| &vhost_state.retained);
        all.fold((0, 0), |(count, memory), it| (count + it.count(), memory + it.memory))
    }

    /// Makes `publish` the retained message of its topic. With no payload, it removes the present one.
    pub fn retain(
        &mut self,
        vhost: VhostKey,
        publish: &Publish,
        broker: &mut Broker,
    ) -> Result<(), Error> {
        if publish.payload.is_empty() {
            self.remove_retained(vhost, publish.topic, broker);
            return Ok(());
        }
        let bytes = RetainedMessage::encode(
            records::vhost_record(vhost, broker),
            broker.broker_time(),
            publish,
        );
        let replaced =
            self.vhost_states.get(&vhost).and_then(|it| it.retained.memory_of(publish.topic));
        let growth = RetainedMessage::memory_for(&bytes).saturating_sub(replaced.unwrap_or(0));
        if growth > 0 {
            let (count, memory) = self.retained_totals();
            check_count(
                "retained messages",
                count - usize::from(replaced.is_some()),
                self.settings.max_retained,
            )?;
            check_count(
                "bytes in retained messages",
                memory + growth,
                self.settings.max_retained_bytes,
            )?;
            broker.check_memory(vhost, growth)?;
        }
        self.remove_retained(vhost, publish.topic, broker);
        let record = broker.save_record(None, bytes.clone());
        RetainedMessage::new(record, bytes)
            .into_iter()
            .for_each(|it| self.insert_retained(vhost, it, broker));
        Ok(())
    }

    pub(super) fn insert_retained(
        &mut self,
        vhost: VhostKey,
        message: RetainedMessage,
        broker: &mut Broker,
    ) {
        let retained = &mut self.vhost_states.entry(vhost).or_default().retained;
        let before = retained.memory;
        retained.insert(message);
        broker.report_definitions(vhost, before, retained.memory);
    }

    /// Returns whether the topic had a retained message.
    pub fn remove_retained(&mut self, vhost: VhostKey, topic: &str, broker: &mut Broker) -> bool {
        let Some(VhostState { retained, .. }) = self.vhost_states.get_mut(&vhost) else {
            return false;
        };
        let (before, record) = (retained.memory, retained.remove(topic));
        broker.report_definitions(vhost, before, retained.memory);
        broker.erase_record(record);
        record.is_some()
    }

    /// Removes those that have expired, as far as the work budget allows. Returns the broker time
    /// at which to call it again.
    pub fn expire_retained(&mut self, broker: &mut Broker) -> Option<u64> {
        loop {
            let next = self
                .vhost_states
                .iter()
                .filter_map(|(&vhost, it)| Some((it.retained.next_to_expire()?, vhost)));
            let ((time, message), vhost) =
                next.min().map(|(entry, vhost)| (entry.clone(), vhost))?;
            if time > broker.broker_time() || !broker.budget().try_spend_on_operation() {
                return Some(time);
            }
            self.remove_retained(vhost, message.publish().topic, broker);
            broker.count_drops(DropReason::Expired, 1);
        }
    }
}

/// Replays: sending a new subscription the retained messages that it matches.
impl State {
    /// Begins again if the subscription has an unfinished replay.
    pub fn start_replay(&mut self, id: SessionId, filter: &str, broker: &mut Broker) {
        self.end_replay(id, filter, broker);
        let session = &mut self.sessions[id];
        let cursor = self.vhost_states.get(&session.vhost).map(|it| it.retained.cursor(filter));
        session.unfinished_mut().replays.extend(cursor);
    }

    pub fn end_replay(&mut self, id: SessionId, filter: &str, broker: &mut Broker) {
        let unfinished = &mut self.sessions[id].unfinished;
        let Some(Unfinished { received, released, replays }) = unfinished.as_deref_mut() else {
            return;
        };
        if let Some(index) = replays.iter().position(|cursor| *cursor.filter == *filter) {
            broker.erase_record(remove_at(replays, index).record);
        }
        if replays.is_empty() && received.is_empty() && released.is_empty() {
            *unfinished = None;
        }
    }

    /// Call it in the turn in which a replay has queued messages. They then reach the disk in one
    /// commit with its new position, so that a crash neither loses nor repeats any.
    pub fn save_replays(&mut self, id: SessionId, broker: &mut Broker) {
        records::save_replays(&mut self.sessions[id], broker);
    }
}

/// Work in the background.
impl State {
    pub fn has_deferred_work(&self) -> bool {
        !self.deferred_work.is_empty()
    }

    pub fn is_access_unchecked(&self, broker: &Broker) -> bool {
        self.access_version != broker.access().version()
    }

    /// After a change to any permission, this also checks every subscription again.
    pub fn do_deferred_work(&mut self, broker: &mut Broker) {
        if self.is_access_unchecked(broker) && !self.has_deferred_work() {
            self.access_version = broker.access().version();
            self.deferred_work
                .extend(self.sessions.iter().map(|(id, _)| DeferredWork::Permissions(id)));
        }
        while self.has_deferred_work() && broker.budget().try_spend_on_operation() {
            match self.deferred_work.pop_front() {
                Some(DeferredWork::Qos0Binding(vhost, filter)) => {
                    self.unbind_qos_0_queue(vhost, &filter, broker)
                }
                Some(DeferredWork::Record(record)) => broker.erase_record(Some(record)),
                Some(DeferredWork::Permissions(id)) if self.sessions.contains(id) => {
                    self.check_subscriptions_again(id, broker)
                }
                _ => {}
            }
        }
    }

    /// Discards what a deleted virtual host had retained. Its sessions must have ended.
    pub fn remove_vhost(&mut self, vhost: VhostKey, broker: &mut Broker) {
        let Some(VhostState { retained, qos_0_queue, .. }) = self.vhost_states.remove(&vhost)
        else {
            return;
        };
        self.delete_queue(qos_0_queue, broker);
        broker.report_definitions(vhost, retained.memory, 0);
        self.deferred_work.extend(retained.iter().map(|it| DeferredWork::Record(it.record)));
    }
}

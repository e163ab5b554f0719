//! What follows the end of a connection: its will, and in time the end of its session.

use super::Mqtt;
use super::publish::NotPublished;
use crate::broker::Broker;
use crate::broker::keys::ClientKey;
use crate::broker::trace::Transition;
use crate::broker_error;
use crate::message::TableBuf;
use crate::protocols::mqtt::codec::{Property, Publish};
use crate::protocols::mqtt::state::{Session, SessionId};

/// The timer for retained messages. The token of a session's timer is the session's slot.
const RETAINED_TIMER: u64 = u64::MAX;

impl Mqtt {
    /// Separates a connection from its session, if it has one.
    pub(super) fn detach(&mut self, client: ClientKey, broker: &mut Broker) {
        let Some(connected) = self.connected.remove(client) else { return };
        self.connection_count -= 1;
        let session = &mut self.state.sessions[connected.session];
        (session.client, session.disconnected_at) = (None, broker.broker_time());
        session.subscriptions.iter_mut().for_each(|subscription| subscription.consumer = None);
        // Its consumers must stop now, and what they hold must be back before a successor starts.
        if let Some(mut consuming) = connected.consuming {
            consuming.settle_acked(broker);
            _ = broker.close_session(consuming.session);
        }
        self.state.update_session(connected.session, broker);
        self.check_session(connected.session, broker);
    }

    /// Publishes the will or ends the session if it is time to, and sets a timer for what remains.
    pub(super) fn check_session(&mut self, id: SessionId, broker: &mut Broker) {
        let now = broker.broker_time();
        let is_due = |time: Option<u64>| time.is_some_and(|time| time <= now);
        let is_absent = self.state.sessions[id].client.is_none();
        if is_due(self.state.sessions[id].expires_at())
            || (is_absent && self.state.has_lost_queue(id, broker))
        {
            return self.end_session(id, broker);
        }
        if is_due(self.state.sessions[id].will_due_at()) {
            self.publish_will(id, broker);
            self.state.update_session(id, broker);
        }
        let session = &self.state.sessions[id];
        if let Some(time) = session.will_due_at().or(session.expires_at()) {
            broker.set_protocol_timer(id.slot() as u64, broker.moment_of(time));
        }
    }

    /// Ends a session, and closes its connection if it has one.
    pub fn delete_session(&mut self, id: SessionId, broker: &mut Broker) {
        if let Some(client) = self.state.sessions[id].client {
            self.detach(client, broker);
            broker.force_close(client, broker_error!(Forced, "its MQTT session has been deleted"));
        }
        if self.state.sessions.contains(id) {
            self.end_session(id, broker);
        }
    }

    /// A will that is still waiting for its delay is published now.
    pub(super) fn end_session(&mut self, id: SessionId, broker: &mut Broker) {
        self.publish_will(id, broker);
        if broker.trace().is_on() {
            let session = &self.state.sessions[id];
            trace(session, format!("ended the MQTT session {:?}", session.client_id), broker);
        }
        self.state.end_session(id, broker);
    }

    /// Publishes the wills that the end of every connection is about to make due. Those with a delay
    /// stay saved with their sessions. Returns whether there were any.
    pub(super) fn publish_undelayed_wills(&mut self, broker: &mut Broker) -> bool {
        let is_due =
            |session: &Session| session.client.is_some() && session.will_delay() == Some(0);
        let due: Vec<_> =
            self.state.sessions.iter().filter(|(_, it)| is_due(it)).map(|(id, _)| id).collect();
        for &id in &due {
            self.publish_will(id, broker);
            self.state.update_session(id, broker);
        }
        !due.is_empty()
    }

    fn publish_will(&mut self, id: SessionId, broker: &mut Broker) {
        let Some(will) = self.state.sessions[id].will.take() else { return };
        if let Err(NotPublished::Refused(error)) = self.publish(id, None, &will.publish(), broker) {
            let client_id = &self.state.sessions[id].client_id;
            log::warn!("the will of MQTT client {client_id:?} is refused: {}", error.text());
        }
    }

    /// Sets the timer of a retained message, and holds its publisher back if the disk is behind.
    pub(super) fn after_retaining(
        &mut self,
        publish: &Publish,
        client: Option<ClientKey>,
        broker: &mut Broker,
    ) {
        broker.budget().spend(16 + publish.payload.len() / 256);
        if let Some(seconds) = publish.properties.number(Property::MessageExpiry) {
            let time = broker.broker_time() + u64::from(seconds) * 1000;
            broker.set_protocol_timer(RETAINED_TIMER, broker.moment_of(time));
        }
        if let Some(client) = client.filter(|_| broker.store().journal_is_behind()) {
            broker.pause_for_store(client);
        }
    }

    pub(super) fn check_timer(&mut self, token: u64, broker: &mut Broker) {
        if token == RETAINED_TIMER {
            if let Some(time) = self.state.expire_retained(broker) {
                broker.set_protocol_timer(RETAINED_TIMER, broker.moment_of(time));
            }
        } else if let Some(id) = self.state.sessions.key_at(token as usize) {
            self.check_session(id, broker);
        }
    }

    /// Sets the timers of all that has been recovered.
    pub(super) fn set_all_timers(&mut self, broker: &mut Broker) {
        let sessions = self
            .state
            .sessions
            .iter()
            .filter(|(_, it)| it.will.is_some() || it.expires_at().is_some());
        let retained =
            self.state.vhost_states.values().any(|it| it.retained.next_to_expire().is_some());
        for token in
            sessions.map(|(id, _)| id.slot() as u64).chain(retained.then_some(RETAINED_TIMER))
        {
            broker.set_protocol_timer(token, broker.now().moment);
        }
    }

    /// Ends the sessions of deleted virtual hosts, as far as the work budget allows. Returns
    /// whether that is done.
    pub(super) fn forget_deleted_vhosts(&mut self, broker: &mut Broker) -> bool {
        let is_deleted = |vhost: &_| !broker.topology().vhosts.contains(*vhost);
        for vhost in self.state.vhost_states.keys().copied().filter(is_deleted).collect::<Vec<_>>()
        {
            while let Some(id) = self.state.vhost_states[&vhost].any_session() {
                if !broker.budget().try_spend_on_operation() {
                    return false;
                }
                self.state.sessions[id].will = None;
                self.delete_session(id, broker);
            }
            self.state.remove_vhost(vhost, broker);
        }
        true
    }
}

/// Adds a line about a session to the trace.
pub fn trace(session: &Session, text: String, broker: &mut Broker) {
    let vhost = broker.topology().vhosts.get(session.vhost).map(|vhost| vhost.name.clone());
    let fields = TableBuf::default().with("client_id", &*session.client_id);
    broker.trace_mut().emit(vhost.as_ref(), || Transition::Protocol { kind: "mqtt", text, fields });
}

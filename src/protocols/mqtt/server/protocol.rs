//! MQTT as a [`Protocol`]: what the node calls for each connection, and once in each turn.

use super::handshake::TAKEN_OVER;
use super::{Mqtt, direct};
use crate::broker::budget::SLICE;
use crate::broker::delivery::{Delivery, Event, OutputSpace};
use crate::broker::keys::{ClientKey, VhostKey};
use crate::broker::outcome::Outcome;
use crate::broker::{Broker, Wait};
use crate::message::Message;
use crate::protocols::mqtt::codec::{Error, Packet, Reason, Version};
use crate::protocols::mqtt::stored::QueuedMessage;
use crate::protocols::{Connection, Context, Protocol};
use crate::transport::Consumed;

impl Protocol for Mqtt {
    fn connect(&mut self, context: &mut Context) {
        context.connection.details.protocol = "MQTT";
        if let Some(timeout) = self.state.settings.login_timeout {
            context.broker.cancel_client_timer(context.client);
            context.broker.set_client_timer(context.client, context.broker.now().moment + timeout);
        }
    }

    fn handle_input(&mut self, input: &[u8], context: &mut Context) -> Consumed {
        self.handle_packets(input, context)
    }

    #[inline]
    fn deliver(&mut self, delivery: &Delivery, connection: &mut Connection) -> OutputSpace {
        self.send_delivery(delivery, connection)
    }

    fn handle_event(&mut self, event: Event, context: &mut Context) {
        let error = match event {
            Event::ClientClosed { error, .. } if error.reason() == TAKEN_OVER => {
                Reason::SESSION_TAKEN_OVER.because(TAKEN_OVER)
            }
            Event::ClientClosed { error, .. } if error.reason().ends_with("'shutdown'") => {
                Reason::SERVER_SHUTTING_DOWN.because("the broker is stopping")
            }
            Event::ClientClosed { error, .. } | Event::SessionClosed { error, .. } => {
                Error::from(error)
            }
            _ => Reason::ADMINISTRATIVE_ACTION.because("a queue of the session has been deleted"),
        };
        self.close(Some(&error), context);
    }

    fn flush(&mut self, context: &mut Context) {
        let Some(connected) = self.connected.get_mut(context.client) else { return };
        direct::send_pending_runs(connected, &self.batch, context);
        if std::mem::take(&mut connected.may_replay) {
            self.replay(context);
        }
        self.connected_mut(context.client).deferred.release(context.connection, context.broker);
        self.report_changes(context);
        context.connection.wants_flush = false;
    }

    /// This only probes a connection that is not being read. MQTT has no better packet for it.
    fn send_heartbeat(&mut self, context: &mut Context) {
        if context.connection.has_sent() {
            Packet::PingResp.write(Version::default(), context.connection.outbox.buffer());
        }
    }

    fn handle_silence(&mut self, context: &mut Context) {
        self.close(
            Some(&Reason::KEEP_ALIVE_TIMEOUT.because("no packet has come in time")),
            context,
        );
    }

    fn disconnect(&mut self, context: &mut Context) {
        self.detach(context.client, context.broker);
    }

    fn restore(&mut self, broker: &mut Broker) {
        self.state.restore(broker);
        self.set_all_timers(broker);
    }

    fn handle_timer(&mut self, token: u64, broker: &mut Broker) {
        self.check_timer(token, broker);
    }

    fn advance(&mut self, broker: &mut Broker) {
        if self.state.vhost_states.is_empty() && !self.state.has_deferred_work() {
            return;
        }
        self.apply_settlements(broker);
        self.schedule_replays();
        broker.budget().begin_slice(SLICE);
        let vhosts = (broker.topology().vhosts.len(), broker.topology().vhosts.insertions());
        self.has_work_left = self.vhosts_seen != vhosts && !self.forget_deleted_vhosts(broker);
        if !self.has_work_left {
            self.vhosts_seen = vhosts;
        }
        self.state.do_deferred_work(broker);
        self.has_work_left |= self.state.is_access_unchecked(broker);
        broker.budget().begin_slice(SLICE);
        let mut from = std::ops::Bound::Unbounded;
        while let Some((&vhost, _)) =
            self.state.vhost_states.range((from, std::ops::Bound::Unbounded)).next()
        {
            self.has_work_left |= self.drain_qos_0_queue(vhost, broker) == Err(Wait::NextTurn);
            from = std::ops::Bound::Excluded(vhost);
        }
    }

    fn prepare_to_stop(&mut self, broker: &mut Broker) -> bool {
        self.publish_undelayed_wills(broker)
    }

    fn poll_flush(&mut self) -> Option<ClientKey> {
        self.to_flush.pop()
    }

    fn begin_turn(&mut self, broker: &mut Broker) {
        self.now = broker.broker_time();
        if self.to_flush.is_empty() {
            self.batch.clear(broker);
            self.encoder.shrink();
        }
    }

    fn has_work(&self) -> bool {
        self.has_work_left
            || self.state.has_deferred_work()
            || !(self.to_flush.is_empty()
                && self.replaying.is_empty()
                && self.settlements.is_empty())
    }
}

impl Mqtt {
    /// Tells the core what handling the client's packets has changed: its acks, its memory, and
    /// whether it has room for deliveries.
    pub(super) fn report_changes(&mut self, context: &mut Context) {
        let Some(connected) = self.connected.get_mut(context.client) else { return };
        if let Some(consuming) = &mut connected.consuming {
            consuming.settle_acked(context.broker);
        }
        let id = connected.session;
        (context.connection.deferred_output, context.connection.protocol_memory) =
            (connected.deferred.size(), connected.memory());
        if !self.state.sessions[id].unfinished().replays.is_empty()
            && !context.connection.wants_flush_after_write
        {
            self.replaying.push(context.client);
        }
        self.state.charge(id, context.broker);
        self.update_flow(context);
    }

    /// Passes on what other protocols have published for subscribers at QoS 0.
    fn drain_qos_0_queue(&mut self, vhost: VhostKey, broker: &mut Broker) -> Result<(), Wait> {
        let Some(queue) = self.state.vhost_states[&vhost].qos_0_queue else { return Ok(()) };
        if !broker.has_queue(queue) {
            self.state.rebuild_qos_0_queue(vhost, broker);
            return Ok(());
        }
        let now = broker.broker_time();
        while broker.ready_count(queue) > 0 {
            if broker.budget().is_spent() {
                return Err(Wait::NextTurn);
            }
            let Some((taken, entry, _)) = broker.take(queue)? else { break };
            let bytes = entry.bytes.to_vec();
            broker.budget().spend(16);
            let stored = QueuedMessage::read(&Message::view(&bytes), now);
            stored.iter().for_each(|stored| self.forward_at_qos_0(vhost, stored, broker));
            broker.settle_taken(
                taken,
                if stored.is_some() { Outcome::Acked } else { Outcome::Rejected },
            );
        }
        Ok(())
    }
}

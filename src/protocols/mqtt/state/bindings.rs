//! The bindings through which messages of other protocols reach MQTT's subscribers.

use super::State;
use super::subscribing::host;
use super::vhost::QOS_0_QUEUE;
use crate::broker::definitions::{BindingDefinition, DestinationName, QueueDefinition};
use crate::broker::keys::{QueueKey, VhostKey};
use crate::broker::{Broker, Caller};
use crate::message::TableBuf;
use crate::protocols::mqtt::codec::{Error, Qos};
use crate::protocols::mqtt::topic;

impl State {
    /// Declares the QoS 0 queue again, with all its bindings, after an operator has deleted it.
    pub fn rebuild_qos_0_queue(&mut self, vhost: VhostKey, broker: &mut Broker) {
        let qos_0_queue = self
            .vhost_states
            .get_mut(&vhost)
            .and_then(|vhost_state| vhost_state.qos_0_queue.take());
        self.delete_queue(qos_0_queue, broker);
        let sessions = self.sessions.iter().map(|(_, it)| it).filter(|it| it.vhost == vhost);
        let at_qos_0 = sessions
            .flat_map(|it| &it.subscriptions)
            .filter(|it| it.options.qos == Qos::AtMostOnce);
        let filters =
            at_qos_0.map(|it| it.filter.clone()).filter(|it| topic::split_shared(it).is_none());
        for filter in filters.collect::<Vec<_>>() {
            if let Err(error) = self.bind_qos_0_queue(vhost, &filter, broker) {
                return log::warn!("cannot bind {QOS_0_QUEUE} again: {}", error.text());
            }
        }
    }

    pub(super) fn bind_qos_0_queue(
        &mut self,
        vhost: VhostKey,
        filter: &str,
        broker: &mut Broker,
    ) -> Result<(), Error> {
        let vhost_state = self.vhost_states.entry(vhost).or_default();
        if vhost_state.qos_0_queue.is_none() {
            let arguments = TableBuf::default().with("x-queue-type", "classic");
            let definition = QueueDefinition {
                name: QOS_0_QUEUE,
                arguments: arguments.as_table(),
                ..Default::default()
            };
            _ = broker.delete_queue(&host(vhost), QOS_0_QUEUE, Default::default());
            self.own_queues.insert(
                *vhost_state.qos_0_queue.insert(broker.declare_queue(&host(vhost), &definition)?),
            );
        }
        self.bind(&host(vhost), QOS_0_QUEUE, filter, broker)
    }

    /// Unbinds the filter unless somebody has it at QoS 0. The queue goes with its last binding.
    pub(super) fn unbind_qos_0_queue(
        &mut self,
        vhost: VhostKey,
        filter: &str,
        broker: &mut Broker,
    ) {
        let Some(vhost_state) = self.vhost_states.get(&vhost) else { return };
        if !vhost_state.with_binding_of(filter).iter().any(|it| it.qos == Qos::AtMostOnce) {
            self.unbind(&host(vhost), QOS_0_QUEUE, filter, broker);
        }
        let is_unused = |queue: &mut QueueKey| {
            broker.topology().queues.get(*queue).is_some_and(|it| it.inbound.is_empty())
        };
        let unused = self
            .vhost_states
            .get_mut(&vhost)
            .and_then(|vhost_state| vhost_state.qos_0_queue.take_if(is_unused));
        self.delete_queue(unused, broker);
    }

    /// A filter that is too long for a binding key gets no binding.
    pub(super) fn bind(
        &self,
        caller: &Caller,
        queue: &str,
        filter: &str,
        broker: &mut Broker,
    ) -> Result<(), Error> {
        if topic::fits_routing_key(filter) {
            broker.bind(caller, &self.binding(queue, &topic::to_amqp(filter)))?;
        }
        Ok(())
    }

    pub(super) fn unbind(&self, caller: &Caller, queue: &str, filter: &str, broker: &mut Broker) {
        if topic::fits_routing_key(filter) {
            _ = broker.unbind(caller, &self.binding(queue, &topic::to_amqp(filter))); // It may be gone.
        }
    }

    fn binding<'a>(&'a self, queue: &'a str, key: &'a str) -> BindingDefinition<'a> {
        let (source, destination) = (&*self.settings.exchange, DestinationName::Queue(queue));
        BindingDefinition { source, destination, key, arguments: Default::default() }
    }
}

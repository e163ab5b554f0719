//! Rebuilds the sessions and the retained messages from their records, at a start.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::records::{self, RECEIVED, RELEASED, REPLAY, RETAINED, SESSION, SUBSCRIPTION};
use super::subscribing::{GROUP_ARGUMENT, host};
use super::{DeferredWork, RetainedMessage, SessionId, State};
use crate::broker::Broker;
use crate::broker::keys::VhostKey;
use crate::message::Table;
use crate::protocols::mqtt::topic;
use crate::store::RecordId;

/// What records refer to, by its own record.
struct Owners {
    vhosts: BTreeMap<RecordId, VhostKey>,
    sessions: BTreeMap<RecordId, SessionId>,
}

impl State {
    /// Records come in the order in which they were made, so a session precedes all that it has.
    pub fn restore(&mut self, broker: &mut Broker) {
        let vhosts =
            broker.topology().vhosts.iter().filter_map(|(key, it)| Some((it.record?, key)));
        let mut owners = Owners { vhosts: vhosts.collect(), sessions: BTreeMap::new() };
        for (record, bytes) in broker.take_recovered_records() {
            // What has no owner was being deleted, or its owner was lost to damage.
            if self.restore_record(record, bytes, &mut owners, broker).is_none() {
                self.deferred_work.push_back(DeferredWork::Record(record));
            }
        }
        let queues = broker.topology().queues.iter();
        let of_groups = queues.filter(|(_, queue)| queue.arguments.as_table().flag(GROUP_ARGUMENT));
        let unused: Vec<_> =
            of_groups.map(|(key, _)| key).filter(|key| !self.own_queues.contains(key)).collect();
        unused.into_iter().for_each(|queue| self.delete_queue(Some(queue), broker));
    }

    fn restore_record(
        &mut self,
        record: RecordId,
        bytes: Arc<[u8]>,
        owners: &mut Owners,
        broker: &mut Broker,
    ) -> Option<()> {
        let kind = *bytes.get(1)?;
        if kind == RETAINED {
            let message = RetainedMessage::new(record, bytes)?;
            self.insert_retained(*owners.vhosts.get(&message.vhost())?, message, broker);
            return Some(());
        }
        let fields = Table::parse(&bytes[2..]).ok()?;
        if kind == SESSION {
            let vhost = *owners.vhosts.get(&RecordId(fields.count("vhost")?))?;
            let mut session = records::read_session(record, fields, vhost, broker.broker_time())?;
            if fields.flag("queue") {
                // Without its queue it has ended, and its client must learn that.
                session.queue =
                    Some(broker.find_queue(&host(vhost), &session.queue_name(), None).ok()?);
            }
            self.own_queues.extend(session.queue);
            let id = self.insert_session(session);
            owners.sessions.insert(record, id);
            match fields.count("left") {
                Some(_) => self.charge(id, broker),
                None => self.update_session(id, broker), // Or each restart would put off its expiry.
            }
            return Some(());
        }
        let id = *owners.sessions.get(&RecordId(fields.count("session")?))?;
        match kind {
            SUBSCRIPTION => {
                let subscription = records::read_subscription(record, fields)?;
                if let Err(error) = self.add_routing(id, &subscription, broker) {
                    // Only messages from other protocols need what has failed, so the rest goes on.
                    let (session, why) = (&self.sessions[id], error.text());
                    log::warn!(
                        "cannot bind a subscription of MQTT session {:?}: {why}",
                        session.client_id
                    );
                    topic::split_shared(&subscription.filter).is_none().then_some(())?;
                    let vhost_state = self.vhost_states.entry(session.vhost).or_default();
                    vhost_state.insert(&subscription.filter, subscription.subscriber(id));
                }
                self.add_to_session(id, subscription, broker);
            }
            REPLAY => self.sessions[id]
                .unfinished_mut()
                .replays
                .push(records::read_replay(record, fields)?),
            RECEIVED => {
                _ = self.sessions[id]
                    .unfinished_mut()
                    .received
                    .insert(fields.count("id")? as u16, Some(record))
            }
            RELEASED => {
                _ = self.sessions[id]
                    .unfinished_mut()
                    .released
                    .insert(fields.count("id")? as u16, Some(record))
            }
            _ => return None,
        }
        Some(())
    }
}

//! Sending a new subscription the retained messages that it matches.
//!
//! It takes a few at a time, and only as fast as the client reads them. So a subscription to `#`
//! neither holds up other clients nor makes a copy of all that is retained.

use super::Mqtt;
use super::output::WaitFor;
use crate::broker::outcome::DropReason;
use crate::protocols::Context;
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::state::{RetainedMessage, SessionId};
use crate::protocols::mqtt::stored::with_remaining_expiry;

/// How many retained messages one connection looks at in a turn, and how many connections do.
const STEPS_AT_ONCE: usize = 256;
const CONNECTIONS_PER_TURN: usize = 8;
/// No more are sent while this many bytes wait in the outbox, or this many messages in the queue.
const MAX_UNSENT: usize = 64 << 10;
const MAX_QUEUED: u64 = 256;

impl Mqtt {
    /// Gives the next few connections that wait for it their turn.
    pub(super) fn schedule_replays(&mut self) {
        for client in std::iter::from_fn(|| self.replaying.pop()).take(CONNECTIONS_PER_TURN) {
            if let Some(connected) = self.connected.get_mut(client) {
                connected.may_replay = true;
                self.to_flush.push(client);
            }
        }
    }

    /// Sends the next few. If the client has no room, its next acknowledgement or write leads here again.
    pub(super) fn replay(&mut self, context: &mut Context) {
        let id = self.connected_mut(context.client).session;
        self.advance_replays(id, context);
        self.state.save_replays(id, context.broker);
    }

    fn advance_replays(&mut self, id: SessionId, context: &mut Context) {
        let mut queued_bytes = 0;
        for _ in 0..STEPS_AT_ONCE {
            let session = &mut self.state.sessions[id];
            if session.unfinished().replays.is_empty() {
                return;
            }
            let (vhost, queue) = (session.vhost, session.queue);
            let cursor = &mut session.unfinished_mut().replays[0];
            let is_full =
                context.connection.outbox.len() + context.connection.deferred_output >= MAX_UNSENT;
            if is_full || queue.is_some_and(|queue| context.broker.ready_count(queue) >= MAX_QUEUED)
            {
                return context.connection.wants_flush_after_write = true;
            }
            context.broker.budget().spend(4);
            match self
                .state
                .vhost_states
                .get(&vhost)
                .and_then(|vhost_state| vhost_state.retained.step(cursor))
            {
                Some(Some(message)) => {
                    let message = message.clone();
                    queued_bytes += message.publish().payload.len();
                    self.send_retained(id, &message, context);
                }
                Some(None) => {}
                None => {
                    let filter = cursor.filter.clone();
                    self.state.end_replay(id, &filter, context.broker);
                }
            }
            context.connection.deferred_output = self.connected_mut(context.client).deferred.size();
            if queued_bytes >= MAX_UNSENT {
                break;
            }
        }
        self.replaying.push(context.client);
    }

    fn send_retained(&mut self, id: SessionId, message: &RetainedMessage, context: &mut Context) {
        let (session, now) = (&self.state.sessions[id], context.broker.broker_time());
        let Ok(index) = session.find_subscription(&session.unfinished().replays[0].filter) else {
            return;
        };
        let (qos, identifier) =
            (session.subscriptions[index].options.qos, session.subscriptions[index].identifier);
        let properties = match message.expires_at() {
            Some(time) if time <= now => return,
            Some(_) => &with_remaining_expiry(
                message.publish().properties,
                now.saturating_sub(message.arrived()),
            ),
            None => message.publish().properties.0,
        };
        let publish = Publish {
            qos: qos.min(message.publish().qos),
            properties: Properties(properties),
            ..message.publish()
        };
        if publish.qos != Qos::AtMostOnce {
            if !self
                .enqueue_for_subscription(id, &publish, identifier, context.broker)
                .is_accepted()
            {
                context.broker.count_drops(DropReason::MaxLength, 1);
            }
            return;
        }
        let identifiers = Some(identifier).filter(|&it| it != 0);
        match self.connected_mut(context.client).send(
            publish,
            identifiers.as_slice(),
            None,
            WaitFor::Nothing,
            context.connection,
        ) {
            Ok(()) => context.broker.count_deliveries(1),
            Err(_) => context.broker.count_drops(DropReason::TooLargeForSubscriber, 1),
        }
        context.connection.note_deliveries();
    }
}

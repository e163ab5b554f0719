//! Connections, their channels and their consumers, and all that is sent to them.
//!
//! A channel's connection is alive as long as the channel is, and a consumer's channel as long as
//! the consumer is. The queue of a consumer or of an unacked delivery may be gone.

mod assembly;
mod channel;
mod confirms;
mod connection;
mod consumer;
mod delivery;
mod mailroom;
mod output;
mod unacked;

use std::collections::BTreeMap;
use std::mem;

pub use assembly::{Assembly, Publish};
pub use channel::{Channel, Mode, Transaction};
pub use confirms::Confirms;
pub use connection::{ChannelSlot, Connection, Deferred, Phase};
pub use consumer::{Consumer, Crowded, Standing, Window};
pub use delivery::{Collector, Courier};
pub use mailroom::Mailroom;
pub use output::Output;
pub use unacked::{Outcome, Requeue, Run, Source, Unacked};

use super::agenda::Agenda;
use super::context::Context;
use super::trace::Transition;
use crate::arena::{Arena, Key, RunQueue};
use crate::outbox::Outbox;
use crate::protocols::amqp::codec::method::{
    BasicAck, ConnectionClose, ConnectionUnblocked, Encode,
};
use crate::protocols::amqp::codec::{Exception, MethodId};
use crate::store::SyncPoint;
use crate::transport::Next;

/// What one user has open.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub connections: u64,
    pub channels: u64,
}

#[derive(Default)]
pub struct Clients {
    pub connections: Arena<Connection>,
    pub channels: Arena<Channel>,
    pub consumers: Arena<Consumer>,
    pub usage_by_user: BTreeMap<String, Usage>,
    /// The sum of what the channels last weighed.
    pub unqueued_size: usize,
    pub mailroom: Mailroom,
    /// Those whose input the loop is to offer again.
    pub resumed: RunQueue<Connection>,
    pub paused: RunQueue<Connection>,
    /// Paused as well, until a page comes from disk for their `basic.get`.
    awaiting_page: RunQueue<Connection>,
    pub blocked: RunQueue<Connection>,
    /// Those with confirms to send in this turn.
    pub confirming: RunQueue<Channel>,
    confirms_awaiting_sync: RunQueue<Channel>,
    replies_awaiting_sync: RunQueue<Connection>,
}

impl Clients {
    /// Where a channel's next frames go.
    #[inline]
    pub fn outbox(&mut self, key: Key<Connection>, channel: u16) -> &mut Outbox {
        self.mailroom.outbox(key, &mut self.connections[key].output, channel)
    }

    /// A channel may outlast `connection.close` by a few turns, but says nothing after it.
    pub fn send(&mut self, key: Key<Connection>, channel: u16, method: impl Encode) {
        if channel == 0 || self.connections[key].vhost().is_some() {
            self.outbox(key, channel).method(channel, method);
        }
    }

    pub fn send_close(&mut self, key: Key<Connection>, exception: &Exception, cause: MethodId) {
        let (reply_code, text) = (exception.code() as u16, exception.reply_text());
        self.send(key, 0, ConnectionClose { reply_code, reply_text: text.as_bytes(), cause });
    }

    /// Has the channel's next frames wait until `point` is synced.
    pub fn hold(&mut self, key: Key<Connection>, channel: u16, point: SyncPoint) {
        self.connections[key].output.hold(channel, point);
        self.replies_awaiting_sync.push(key);
    }

    /// Part of a connection's output has gone, so there may be room for more.
    pub fn handle_written(&mut self, key: Key<Connection>, context: &mut Context) {
        let connection = &mut self.connections[key];
        let output = &mut connection.output;
        connection.last_sent = context.now.moment;
        output.note_written();
        self.mailroom.take_if_drained(&mut output.outbox);
        if output.has_room() {
            unpark(&mut output.parked, &self.consumers, &mut context.agenda);
        }
        if connection.next_input == Next::Resumed && !connection.is_paused {
            connection.last_heard = context.now.moment; // It reads, so it lives.
            self.resumed.push(key);
        }
    }

    /// Lets go of the replies and confirms that waited for the disk.
    pub fn handle_synced(&mut self, synced: SyncPoint) {
        self.confirms_awaiting_sync.move_to(&mut self.confirming);
        for _ in 0..self.replies_awaiting_sync.len() {
            let Some(key) = self.replies_awaiting_sync.pop() else { break };
            let Some(Connection { output, .. }) = self.connections.get_mut(key) else { continue };
            output.release(synced);
            self.mailroom.with_output.push(key);
            if output.held_until().is_some() {
                self.replies_awaiting_sync.push(key);
            }
        }
    }

    /// Confirms, in one frame, all that can be confirmed on a channel.
    pub fn send_confirms(&mut self, key: Key<Channel>, context: &mut Context) {
        let Some(channel) = self.channels.get_mut(key) else { return };
        let Mode::Confirm(confirms) = &mut channel.mode else { return };
        let due = confirms.take_due(context.store.synced());
        if confirms.is_waiting() {
            self.confirms_awaiting_sync.push(key);
            self.connections[channel.connection].output.awaits_confirm = true;
        }
        if let Some(tags) = due {
            self.confirm(key, *tags.start(), *tags.end(), context);
        }
    }

    pub fn confirm(&mut self, key: Key<Channel>, first: u64, last: u64, context: &mut Context) {
        let Channel { connection, number, ref vhost_name, .. } = self.channels[key];
        context.trace.emit(vhost_name, || Transition::Confirmed {
            connection: connection.serial(),
            channel: number,
            first,
            last,
        });
        self.send(connection, number, BasicAck { delivery_tag: last, multiple: first != last });
    }

    /// Whether the loop has anything to do for a connection, whatever its socket says.
    pub fn has_work(&self) -> bool {
        !(self.mailroom.with_output.is_empty()
            && self.resumed.is_empty()
            && self.confirming.is_empty())
    }

    pub fn pause(&mut self, key: Key<Connection>) {
        self.connections[key].is_paused = true;
        self.paused.push(key);
    }

    pub fn pause_for_page(&mut self, key: Key<Connection>) {
        self.connections[key].is_paused = true;
        self.awaiting_page.push(key);
    }

    pub fn resume_paused(&mut self) {
        while let Some(key) = self.paused.pop() {
            self.resume(key);
        }
    }

    pub fn handle_loaded(&mut self) {
        while let Some(key) = self.awaiting_page.pop() {
            self.resume(key);
        }
    }

    fn resume(&mut self, key: Key<Connection>) {
        self.connections.get_mut(key).into_iter().for_each(|it| it.is_paused = false);
        self.resumed.push(key);
    }

    pub fn resume_blocked(&mut self) {
        while let Some(key) = self.blocked.pop() {
            let Some(connection) = self.connections.get_mut(key) else { continue };
            if mem::take(&mut connection.is_blocked)
                && connection.has_capability("connection.blocked")
            {
                self.send(key, 0, ConnectionUnblocked {});
            }
            self.resumed.push(key);
        }
    }

    /// Changes the count of what a connection's user has open.
    pub fn count_usage(&mut self, key: Key<Connection>, connections: i64, channels: i64) {
        let user = self.connections[key].identity.name();
        let usage = self.usage_by_user.entry(user.into()).or_default();
        usage.connections = usage.connections.saturating_add_signed(connections);
        usage.channels = usage.channels.saturating_add_signed(channels);
        if *usage == Usage::default() {
            self.usage_by_user.remove(user);
        }
    }
}

/// Gives parked consumers another chance. The queue that had the first go last time has the last
/// go now, or it would fill the room every time.
fn unpark(parked: &mut Vec<Key<Consumer>>, consumers: &Arena<Consumer>, agenda: &mut Agenda) {
    let queue_of = |key: &Key<Consumer>| consumers.get(*key).map(|consumer| consumer.queue);
    let first = parked.first().and_then(queue_of);
    let of_first = parked.iter().take_while(|key| queue_of(key) == first).count();
    parked.rotate_left(of_first);
    parked.drain(..).for_each(|consumer| agenda.unparked.push(consumer));
}

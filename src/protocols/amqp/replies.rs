//! Sends a connection's frames in the right order.
//!
//! A reply that promises durability is deferred until the disk has synced, and its channel's later
//! frames are deferred behind it. Other channels go on.

use super::channel::{Channel, Mode};
use super::codec::method::{BasicAck, Encode};
use crate::message::TableBuf;
use crate::outbox::Outbox;
use crate::protocols::connection::Connection;
use crate::protocols::protocol::Context;
use crate::store::SyncPoint;

/// What each deferral counts for besides its frames, so that the number of deferrals is bounded too.
const DEFERRAL_SIZE: usize = 4 << 10;

struct Deferral {
    channel: u16,
    until: SyncPoint,
    frames: Outbox,
}

#[derive(Default)]
pub struct Replies {
    /// In the order in which they come due.
    deferrals: Vec<Deferral>,
    /// The channels that have confirms to send, now or after a sync.
    pub confirming: Vec<u16>,
}

impl Replies {
    /// Where the channel's next frames go.
    #[inline]
    pub fn outbox<'a>(
        &'a mut self,
        channel: u16,
        connection: &'a mut Connection,
    ) -> &'a mut Outbox {
        match self.deferrals.iter_mut().rfind(|deferral| deferral.channel == channel) {
            Some(deferral) => &mut deferral.frames,
            None => &mut connection.outbox,
        }
    }

    pub fn send(&mut self, channel: u16, method: impl Encode, connection: &mut Connection) {
        self.outbox(channel, connection).method(channel, method);
    }

    /// Keeps back the channel's frames from now on, until `until` is synced.
    pub fn defer(&mut self, channel: u16, until: SyncPoint) {
        let until = self.deferred_until().map_or(until, |last| last.max(until));
        if !self.deferrals.iter().any(|it| (it.channel, it.until) == (channel, until)) {
            self.deferrals.push(Deferral { channel, until, frames: Outbox::default() });
        }
    }

    pub fn deferred_until(&self) -> Option<SyncPoint> {
        self.deferrals.last().map(|deferral| deferral.until)
    }

    pub fn is_deferred(&self, channel: u16) -> bool {
        self.deferrals.iter().any(|deferral| deferral.channel == channel)
    }

    /// Sends what was deferred for a point that is now synced. Returns the channels of those frames.
    pub fn release(&mut self, synced: SyncPoint, connection: &mut Connection) -> Vec<u16> {
        let due = self.deferrals.partition_point(|deferral| deferral.until <= synced);
        let released = self.deferrals.drain(..due).map(|deferral| {
            connection.outbox.append(deferral.frames);
            deferral.channel
        });
        released.collect()
    }

    /// Tells the connection how much is deferred, and asks for a flush after the next sync.
    #[inline]
    pub fn report(&self, connection: &mut Connection) {
        connection.deferred_output =
            self.deferrals.iter().map(|it| DEFERRAL_SIZE + it.frames.len()).sum();
        connection.wants_flush_after_sync |= !self.deferrals.is_empty();
    }

    /// Confirms, in one frame, all that can be confirmed on the channel. Returns whether further
    /// publishes are waiting for a sync.
    pub fn send_confirms(&mut self, channel: &mut Channel, context: &mut Context) -> bool {
        let Mode::Confirm(confirms) = &mut channel.mode else { return false };
        let were_waiting = confirms.unconfirmed();
        if let Some(tags) = confirms.take_due(context.broker.synced()) {
            context.broker.count_confirms(0, were_waiting - confirms.unconfirmed());
            self.confirm(channel.number, *tags.start(), *tags.end(), context);
        }
        confirms.is_waiting()
    }

    pub fn confirm(&mut self, channel: u16, first: u64, last: u64, context: &mut Context) {
        let connection = context.client.serial();
        context.trace("confirmed", || {
            // A publish in the range may have been nacked already.
            let what = match first == last {
                true => format!("publish {first}"),
                false => format!("the waiting publishes from {first} to {last}"),
            };
            let fields = [
                ("connection", connection),
                ("channel", channel.into()),
                ("first", first),
                ("last", last),
            ];
            let fields = TableBuf::from_iter(fields.map(|(name, number)| (name, number as i64)));
            (format!("confirmed {what} on connection {connection}, channel {channel}"), fields)
        });
        self.send(
            channel,
            BasicAck { delivery_tag: last, multiple: first != last },
            context.connection,
        );
    }
}

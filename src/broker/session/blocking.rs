//! What happens to a publisher's frames while memory or disk is short.
//!
//! From its first publish on they are set aside, up to a bound, and handled in order when the
//! shortage ends. Only acks may overtake, since they are what ends it.

use crate::arena::Key;
use crate::broker::clients::{ChannelSlot, Clients, Connection, Mode};
use crate::protocols::amqp::codec::MethodId;
use crate::protocols::amqp::codec::frame::{self, Frame};
use crate::protocols::amqp::codec::method::{
    BasicAck, BasicNack, BasicPublish, BasicReject, ConnectionBlocked, Encode,
};
use crate::store::Shortage;

/// How much one connection may have set aside, and how much all who are blocked share.
const READ_AHEAD: usize = 1 << 20;
const SHARED_READ_AHEAD: usize = 16 << 20;

/// Whether the connection has so much set aside that it is no longer read.
#[inline]
pub fn has_read_enough(clients: &Clients, connection: &Connection) -> bool {
    let size = connection.deferred.frames.len();
    size >= READ_AHEAD || size.saturating_mul(clients.blocked.len()) >= SHARED_READ_AHEAD
}

/// Sets the frame aside, and returns true, unless it can be handled now. `bytes` are all of it.
pub fn defer(
    clients: &mut Clients,
    key: Key<Connection>,
    frame: Frame,
    bytes: &[u8],
    shortage: Option<Shortage>,
) -> bool {
    let method = (frame.kind == frame::METHOD).then(|| MethodId::of(frame.payload));
    let connection = &clients.connections[key];
    if !connection.is_blocked {
        match shortage.filter(|_| method == Some(BasicPublish::ID)) {
            Some(shortage) => block(clients, key, shortage),
            None => return false,
        }
    } else if frame.kind == frame::HEARTBEAT
        || may_overtake(clients, connection, frame.channel, method)
    {
        return false;
    }
    let deferred = &mut clients.connections[key].deferred;
    deferred.is_sealed |= method.is_some_and(|method| method != BasicPublish::ID);
    deferred.frames.extend_from_slice(bytes);
    true
}

fn block(clients: &mut Clients, key: Key<Connection>, shortage: Shortage) {
    let connection = &mut clients.connections[key];
    connection.is_blocked = true;
    clients.blocked.push(key);
    if connection.has_capability("connection.blocked") {
        let reason = match shortage {
            Shortage::Memory => "low on memory",
            Shortage::Disk => "low on disk",
        };
        clients.send(key, 0, ConnectionBlocked { reason });
    }
}

fn may_overtake(
    clients: &Clients,
    connection: &Connection,
    number: u16,
    method: Option<MethodId>,
) -> bool {
    let Some(&ChannelSlot::Open(channel)) = connection.channels.get(&number) else { return false };
    let channel = &clients.channels[channel];
    matches!(method, Some(BasicAck::ID | BasicNack::ID | BasicReject::ID))
        && !connection.deferred.is_sealed
        && channel.assembly.is_idle()
        && !matches!(channel.mode, Mode::Transaction(_))
}

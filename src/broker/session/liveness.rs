//! A connection's deadlines: the handshake, heartbeats, acks, and the wait for `close-ok`.

use std::time::Duration;

use crate::arena::Key;
use crate::broker::agenda::Timer;
use crate::broker::clients::{Channel, Connection, Phase};
use crate::broker::teardown::Teardown;
use crate::exception;
use crate::protocols::amqp::codec::MethodId;
use crate::transport::Next;

/// How often to write to a connection that is not being read. A failed write is then the only way
/// to learn that it has died, since its end of stream waits behind its unread bytes.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub fn check_connection(mut teardown: Teardown, key: Key<Connection>) {
    let now = teardown.context.now.moment;
    let Some(connection) = teardown.clients.connections.get_mut(key) else { return };
    match connection.phase {
        Phase::Open(_) => {}
        Phase::Gone => return,
        Phase::AwaitingCloseOk | Phase::Garbled | Phase::Closed | Phase::Dropped => {
            return teardown.end_connection(key, Phase::Dropped);
        }
        _ => {
            log::warn!("{connection}: the handshake took too long");
            return teardown.end_connection(key, Phase::Dropped);
        }
    }

    // The time for which the broker chose not to read is not the client's silence.
    let is_unread = connection.next_input == Next::Unblocked;
    if is_unread || connection.is_paused || connection.next_input == Next::Turn {
        connection.last_heard = now;
    }
    let interval =
        Some(Duration::from_secs(connection.heartbeat.into())).filter(|it| !it.is_zero());
    let given_up_at = interval.map(|interval| connection.last_heard + interval * 2);
    if given_up_at.is_some_and(|at| at <= now) {
        log::warn!("{connection}: missed heartbeats, with a timeout of {} s", connection.heartbeat);
        return teardown.end_connection(key, Phase::Dropped);
    }

    let pauses = interval.map(|it| it / 2).into_iter().chain(is_unread.then_some(PROBE_INTERVAL));
    let Some(pause) = pauses.min() else { return };
    let is_due = connection.last_sent + pause <= now;
    if is_due {
        connection.last_sent = now;
    }
    let next = given_up_at.into_iter().fold(connection.last_sent + pause, Ord::min);
    teardown.context.agenda.timers.set(Timer::Connection(key), next);
    if is_due && connection.output.outbox.is_empty() {
        teardown.clients.outbox(key, 0).heartbeat();
    }
}

pub fn check_acks(mut teardown: Teardown, key: Key<Channel>) {
    let Some(channel) = teardown.clients.channels.get(key) else { return };
    let Some(deadline) = channel.unacked.earliest_deadline() else { return };
    if deadline > teardown.context.now.moment {
        return teardown.context.agenda.timers.set(Timer::AckTimeout(key), deadline);
    }
    let exception = exception!(
        PreconditionFailed,
        "delivery acknowledgement on channel {} timed out; see x-consumer-timeout",
        channel.number
    );
    teardown.fail_channel(key, &exception, MethodId::default());
}

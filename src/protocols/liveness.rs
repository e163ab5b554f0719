//! A connection's deadlines: for its handshake, for heartbeats, and for closing.

use std::time::Duration;

use super::connection::Status;
use super::protocol::{Context, Protocol};
use crate::transport::Next;

/// How often to write to a connection that is not being read. A failed write is then the only way
/// to learn that it has died, since the end of its stream waits behind its unread bytes.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Called when the connection's timer fires. It sets the timer again if there is a next deadline.
pub fn check(protocol: &mut dyn Protocol, context: &mut Context) {
    match context.connection.status {
        Status::Open => {}
        Status::Handshake => {
            context.log_failure(format_args!("the handshake took too long"));
            return context.close(Status::Dropped);
        }
        Status::Closing | Status::Closed | Status::Dropped => {
            return context.close(Status::Dropped);
        }
    }
    let (now, connection) = (context.broker.now().moment, &mut *context.connection);

    // The time for which the broker chose not to read does not count as the client's silence.
    let is_unread = connection.next_input == Next::Unblocked;
    if is_unread
        || connection.next_input == Next::Turn
        || context.broker.client(context.client).input_is_paused
    {
        connection.last_received = now;
    }
    let deadline = connection.heartbeat().timeout.map(|timeout| connection.last_received + timeout);
    if deadline.is_some_and(|deadline| deadline <= now) {
        let seconds = connection.heartbeat().agreed;
        context.log_failure(format_args!("missed heartbeats, with a timeout of {seconds} s"));
        context.trace_loss("it missed its heartbeats");
        return protocol.handle_silence(context);
    }

    let interval = connection
        .heartbeat()
        .send_after
        .into_iter()
        .chain(is_unread.then_some(PROBE_INTERVAL))
        .min();
    let is_due = interval.is_some_and(|interval| connection.last_sent + interval <= now);
    if is_due {
        connection.last_sent = now;
    }
    if let Some(next) =
        deadline.into_iter().chain(interval.map(|it| connection.last_sent + it)).min()
    {
        context.broker.set_client_timer(context.client, next);
    }
    if is_due && connection.outbox.is_empty() {
        protocol.send_heartbeat(context);
    }
}

//! The deadlines that belong to a socket rather than to its session.

use mio::Registry;

use super::{Sockets, find};
use crate::time::Moment;
use crate::transport::SocketHandler;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    TlsHandshake,
    DelayedOutput,
}

impl<S> Sockets<S> {
    pub(super) fn handle_timers(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        now: Moment,
    ) {
        while let Some(&(_, timer, session)) = self.timers.first().filter(|it| it.0 <= now) {
            self.timers.pop_first();
            let Some(socket) = find(&mut self.by_slot, session) else { continue };
            match timer {
                Timer::DelayedOutput => {
                    socket.delayed_until.take_if(|at| *at <= now);
                    self.to_write.push(session);
                }
                Timer::TlsHandshake => {
                    if socket.stream.tls().is_some_and(|tls| tls.is_handshaking()) {
                        log::warn!("a TLS handshake took longer than ssl_handshake_timeout");
                        self.close(registry, handler, session);
                    }
                }
            }
        }
    }
}

//! Moving a connected socket from one set to another, as when an HTTP request becomes a WebSocket.

use mio::Registry;

use super::Sockets;
use crate::arena::Key;
use crate::server::listener::Listener;
use crate::server::stream::Stream;
use crate::time::Moment;
use crate::transport::{Peer, SocketHandler};

/// How many may wait while the set that they are to join is full. More are closed.
const MAX_WAITING: usize = 64;

impl<S> Sockets<S> {
    /// Ends the session and returns its socket, still open.
    pub fn release(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        session: Key<S>,
    ) -> Option<Stream> {
        super::find(&mut self.by_slot, session)?;
        self.remove(registry, handler, session)
    }

    /// Lines the socket up to be accepted like any new one, within the limit of this set.
    pub fn take_over(&mut self, stream: Stream, peer: Peer) {
        if !matches!(self.listeners.last(), Some(Listener::HandedOver(_))) {
            self.listeners.push(Listener::HandedOver(Default::default()));
        }
        if let Some(Listener::HandedOver(waiting)) = self.listeners.last_mut()
            && waiting.len() < MAX_WAITING
        {
            waiting.push_back((stream, peer));
            self.accept_at = Some(Moment::default());
        }
    }
}

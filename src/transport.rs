//! What the poll loop needs of anything that talks over a socket.
//!
//! The loop moves bytes and knows nothing of what they mean. The other side of this trait gives
//! them meaning and has no socket, so a test can stand in for the loop.

use std::io;
use std::net::SocketAddr;

use crate::arena::Key;
use crate::outbox::Outbox;

/// Who is at the other end.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    /// The remote and the local address. `None` within the process or over a Unix socket, both of
    /// which are trusted.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    /// The URL scheme of the protocol that it has come for.
    pub protocol: &'static str,
    pub is_tls: bool,
    pub is_websocket: bool,
    /// It may have come through a proxy or from a foreign page, so its address proves nothing.
    pub is_relayed: bool,
    /// The name in a verified client certificate.
    pub certificate_name: Option<String>,
}

impl Peer {
    pub fn is_trusted(&self) -> bool {
        self.addresses.is_none()
    }

    pub fn is_loopback(&self) -> bool {
        !self.is_relayed
            && self.addresses.is_none_or(|(remote, _)| remote.ip().to_canonical().is_loopback())
    }
}

/// How far some input was handled. The loop keeps the rest, and passes it again before any newer bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Consumed {
    pub bytes: usize,
    pub next: Next,
}

/// When the loop should next call `handle_input` for a session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Next {
    /// When more has arrived.
    #[default]
    MoreInput,
    /// In the next turn: this one's work budget is spent.
    Turn,
    /// When `poll_resumed` returns the session, which will be soon.
    Resumed,
    /// The same, but it may take long. If the peer goes meanwhile, its input is dropped.
    Unblocked,
}

/// What the loop knows of the input that it has not read yet.
#[derive(Clone, Copy)]
pub struct Unread {
    /// Another read may bring something: bytes, or the end.
    pub is_readable: bool,
    /// The peer is gone, though its last bytes may still be unread.
    pub has_hung_up: bool,
    /// A read has found the end of the stream.
    pub has_ended: bool,
}

/// What is to happen to a socket after a read or a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum After {
    /// Nothing, until it has an event or its session is resumed.
    Wait,
    /// The same again, in the next turn.
    Repeat,
    Close,
}

impl Next {
    /// Whether to read more from the socket. A session must first handle what it has been passed.
    #[inline]
    pub fn takes_more(self) -> bool {
        self == Self::MoreInput
    }

    /// Whether the session ignores new bytes until it is resumed, or its peer hangs up.
    #[inline]
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Resumed | Self::Unblocked)
    }

    /// What the loop does with a socket whose session has given this answer.
    #[inline]
    pub fn after(self, unread: Unread) -> After {
        match self {
            Self::MoreInput if unread.has_ended => After::Close,
            Self::MoreInput if unread.is_readable => After::Repeat,
            Self::Turn => After::Repeat,
            Self::Unblocked if unread.has_hung_up => After::Close,
            Self::MoreInput | Self::Resumed | Self::Unblocked => After::Wait,
        }
    }
}

pub trait SocketHandler {
    /// The state kept for one socket.
    type Session;

    fn connect(&mut self, peer: Peer) -> Key<Self::Session>;

    /// The name in the peer's verified certificate, if it has one. It comes before any input.
    fn handle_certificate(&mut self, _: Key<Self::Session>, _name: String) {}

    /// Whether the peer has proved who it is. Until it has, its socket may be closed to make room
    /// for a new one. After the first `true` this is not asked again.
    fn is_logged_in(&self, _session: Key<Self::Session>) -> bool {
        true
    }

    /// `input` may be empty, or just what was left over from the last call.
    fn handle_input(&mut self, session: Key<Self::Session>, input: &[u8]) -> Consumed;

    /// Whether this turn has room for more input, from anyone.
    fn has_budget(&self) -> bool;

    /// Whether memory is so short that sockets should read only a little at a time.
    fn is_memory_tight(&self) -> bool {
        false
    }

    /// Returns a session that was waiting and can now handle input again.
    fn poll_resumed(&mut self) -> Option<Key<Self::Session>>;

    /// Returns a session that has new output, or is finished.
    fn poll_output(&mut self) -> Option<Key<Self::Session>>;

    fn outbox(&mut self, session: Key<Self::Session>) -> &mut Outbox;

    /// Called after bytes of the outbox have been written to the socket.
    fn handle_written(&mut self, session: Key<Self::Session>);

    /// Nothing more can be sent. What has arrived is still passed on, and then the socket is closed.
    fn handle_write_failure(&mut self, session: Key<Self::Session>);

    /// Whether output is sure to come as soon as the disk has synced.
    fn will_answer(&self, _session: Key<Self::Session>) -> bool {
        false
    }

    /// Called before `disconnect` if the socket has failed, as opposed to reaching its end.
    fn handle_failure(&mut self, _: Key<Self::Session>, _error: &io::Error) {}

    /// Whether the socket is to be closed now.
    fn is_finished(&self, session: Key<Self::Session>) -> bool;

    /// The socket has been closed, and the session is to be removed.
    fn disconnect(&mut self, session: Key<Self::Session>);
}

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
    /// The name in a verified client certificate.
    pub certificate_name: Option<String>,
}

impl Peer {
    pub fn is_trusted(&self) -> bool {
        self.addresses.is_none()
    }

    pub fn is_loopback(&self) -> bool {
        self.addresses.is_none_or(|(remote, _)| remote.ip().to_canonical().is_loopback())
    }
}

/// How far some input was handled. The caller keeps the rest, and offers it again first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Consumed {
    pub bytes: usize,
    pub next: Next,
}

/// When to offer input again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Next {
    /// When more has arrived.
    #[default]
    MoreInput,
    /// In the next turn: this one's budget is spent.
    Turn,
    /// When `poll_resumed` says so, which will be soon.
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
    /// They have all been read.
    pub has_ended: bool,
}

/// What is to happen to a socket after a read or a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum After {
    /// Nothing, until an event or its session says so.
    Rest,
    /// The same again, in the next turn.
    Repeat,
    Close,
}

impl Next {
    /// A session that has not dealt with what it was offered is not given more.
    #[inline]
    pub fn takes_more(self) -> bool {
        self == Self::MoreInput
    }

    /// Whether new bytes are no reason to offer input: only `poll_resumed` or a hang-up is.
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
            Self::MoreInput | Self::Resumed | Self::Unblocked => After::Rest,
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

    /// `input` may be empty, or no more than was offered before.
    fn handle_input(&mut self, session: Key<Self::Session>, input: &[u8]) -> Consumed;

    /// Whether this turn has room for more input, from anyone.
    fn has_budget(&self) -> bool;

    /// Whether memory is so short that sockets should read only a little at a time.
    fn is_memory_tight(&self) -> bool {
        false
    }

    /// A session that wants its input offered again.
    fn poll_resumed(&mut self) -> Option<Key<Self::Session>>;

    /// A session that has new output, or is finished.
    fn poll_output(&mut self) -> Option<Key<Self::Session>>;

    fn outbox(&mut self, session: Key<Self::Session>) -> &mut Outbox;

    /// Follows every advance of the outbox.
    fn handle_written(&mut self, session: Key<Self::Session>);

    /// Nothing more can be sent. What has arrived is still offered, and then the socket ends.
    fn handle_write_failure(&mut self, session: Key<Self::Session>);

    /// Whether output is sure to come as soon as the disk has synced.
    fn will_answer(&self, _session: Key<Self::Session>) -> bool {
        false
    }

    /// Why the socket is about to go, if it did not simply end.
    fn handle_failure(&mut self, _: Key<Self::Session>, _error: &io::Error) {}

    /// Whether the socket is to be closed now.
    fn is_finished(&self, session: Key<Self::Session>) -> bool;

    /// The socket is gone, and the session goes with it.
    fn disconnect(&mut self, session: Key<Self::Session>);
}

//! An event of a socket or a pipe, in one form.

use mio::Token;
use mio::event::Event;

/// What has become possible for the stream or listener that is registered with `token`.
#[derive(Clone, Copy)]
pub struct Readiness {
    pub token: Token,
    pub is_readable: bool,
    pub is_writable: bool,
    /// The peer has closed its side, or the connection has failed.
    pub has_hung_up: bool,
}

impl From<&Event> for Readiness {
    fn from(event: &Event) -> Self {
        Self {
            token: event.token(),
            is_readable: event.is_readable(),
            is_writable: event.is_writable(),
            has_hung_up: event.is_read_closed() || event.is_error(),
        }
    }
}

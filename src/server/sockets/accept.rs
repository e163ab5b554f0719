//! Accepting new connections within the limit on their number.
//!
//! At the limit, a socket that has not logged in is closed to make room. If all have
//! logged in, new clients wait in the kernel's queue until one leaves.

use std::io::{self, ErrorKind};
use std::time::Duration;

use mio::Registry;

use super::{Sockets, Timer, find};
use crate::arena::Key;
use crate::server::listener::Listener;
use crate::time::Moment;
use crate::transport::SocketHandler;

const ACCEPTS_PER_TURN: usize = 32;
/// Places beyond the limit, so that no crowd on a port shuts `leveret ctl` out.
const KEPT_FOR_CONTROL: usize = 4;
/// How soon to try again when the system has refused, as for lack of descriptors or memory.
const RETRY: Duration = Duration::from_millis(100);

/// Why no more clients were taken from a listener.
enum Stopped {
    NobodyWaiting,
    OutOfBudget,
    /// With when a place can be freed, if that does not depend on a client leaving.
    Full(Option<Moment>),
    Failed(io::Error),
}

impl<S> Sockets<S> {
    pub fn accept(
        &mut self,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        now: Moment,
    ) {
        self.handle_timers(registry, handler, now);
        if self.accept_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let mut all_are_accepted = true;
        for listener in 0..self.listeners.len() {
            let retry_at = match self.accept_from(listener, registry, handler, now) {
                Stopped::NobodyWaiting => continue,
                Stopped::OutOfBudget => Some(now),
                Stopped::Full(retry_at) => {
                    self.note_waiting(&"the limit on connections or open files is reached", now);
                    retry_at
                }
                Stopped::Failed(error) => {
                    self.note_waiting(&error, now);
                    Some(now + RETRY)
                }
            };
            self.accept_at = self.accept_at.into_iter().chain(retry_at).min();
            all_are_accepted = false;
        }
        if all_are_accepted {
            self.waiting_since = None;
        } else {
            self.listeners.rotate_left(1); // Or the first would get every place that is freed.
        }
    }

    fn accept_from(
        &mut self,
        listener: usize,
        registry: &Registry,
        handler: &mut impl SocketHandler<Session = S>,
        now: Moment,
    ) -> Stopped {
        let limit = match self.listeners[listener] {
            Listener::Pipe(_) => usize::MAX,
            Listener::Unix(_) => self.limit.saturating_add(KEPT_FOR_CONTROL),
            _ => self.limit,
        };
        for _ in 0..ACCEPTS_PER_TURN {
            let is_full = self.descriptors >= limit;
            let displaced = match is_full.then(|| self.find_displaceable(handler, now)).transpose()
            {
                Ok(displaced) => displaced,
                Err(retry_at) => return Stopped::Full(retry_at),
            };
            // Accepting comes first, so that nobody is closed unless a client really is waiting.
            let (stream, peer) = match self.listeners[listener].accept() {
                Ok(Some(accepted)) => accepted,
                Ok(None) => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    return Stopped::NobodyWaiting;
                }
                // Something else in the process has used up the descriptors.
                Err(error) => match self.find_displaceable(handler, now) {
                    Ok(displaced) => {
                        self.close(registry, handler, displaced);
                        continue;
                    }
                    Err(_) => return Stopped::Failed(error),
                },
            };
            if let Some(displaced) = displaced {
                self.close(registry, handler, displaced);
            }
            let addresses = peer.addresses; // A peer without any is trusted, and needs no login.
            let session = handler.connect(peer);
            if self.adopt(registry, handler, stream, session)
                && let Some((remote, local)) = addresses
            {
                self.pending_logins.insert(session, (remote.ip(), local.port()), now);
                let tls_time = self.listeners[listener].tls_handshake_time();
                self.timers.extend(tls_time.map(|time| (now + time, Timer::TlsHandshake, session)));
            }
        }
        Stopped::OutOfBudget
    }

    /// A socket that may be closed now, or else when to ask again.
    fn find_displaceable(
        &mut self,
        handler: &impl SocketHandler<Session = S>,
        now: Moment,
    ) -> Result<Key<S>, Option<Moment>> {
        loop {
            let waiting_since = self.waiting_since.unwrap_or(now);
            let (session, may_close_at) =
                self.pending_logins.next_to_close(waiting_since).ok_or(None)?;
            if handler.is_logged_in(session) {
                self.pending_logins.remove(session);
            } else if may_close_at > now {
                return Err(Some(may_close_at));
            } else if find(&mut self.by_slot, session).is_some_and(|it| it.awaits_first_read()) {
                return Err(Some(now)); // Its login may be in the bytes that we have yet to read.
            } else {
                return Ok(session);
            }
        }
    }

    fn note_waiting(&mut self, cause: &dyn std::fmt::Display, now: Moment) {
        self.waiting_since.get_or_insert_with(|| {
            log::warn!(
                "new connections must wait, or replace those that have not logged in: {cause}"
            );
            now
        });
    }
}

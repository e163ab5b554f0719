//! A socket, and what the poll loop does with one.
//!
//! Like the real loop it hears of each change once, and calls the broker only when it has been
//! given a reason. So a wake-up that the broker forgets leaves a client waiting here too.

use fastrand::Rng;
use leveret::broker::keys::ClientKey;
use leveret::protocols::{Network, Node};
use leveret::transport::{After, Consumed, Next, Peer, SocketHandler, Unread};

use crate::plan::pick;

const READ_SIZE: usize = 128 << 10;

#[derive(Default)]
pub struct Link {
    /// `None` once the broker's end is closed.
    pub session: Option<ClientKey>,
    pub wants_read: bool,
    pub wants_write: bool,
    /// The kernel's buffers.
    to_broker: Vec<u8>,
    to_client: Vec<u8>,
    capacity: usize,
    unhandled: Vec<u8>,
    next: Next,
    is_stuck: bool,
    pub has_hung_up: bool,
    is_broken: bool,
}

/// The client's end.
impl Link {
    pub fn connect(node: &mut Node, random: &mut Rng) -> Self {
        Self::connect_for("amqp", node, random)
    }

    pub fn connect_for(protocol: &'static str, node: &mut Node, random: &mut Rng) -> Self {
        let address = ([127, 0, 0, 1], 5672).into();
        let session =
            node.connect(Peer { addresses: Some((address, address)), protocol, ..Peer::default() });
        let capacity = pick(random, &[2 << 10, 64 << 10, 4 << 20]);
        Self { session: Some(session), capacity, ..Self::default() }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.to_broker.extend_from_slice(bytes);
        self.wants_read |= !bytes.is_empty() && !self.next.is_waiting();
    }

    pub fn receive(&mut self, most: usize) -> Vec<u8> {
        self.wants_write |= std::mem::take(&mut self.is_stuck);
        take_front(&mut self.to_client, most)
    }

    pub fn hang_up(&mut self) {
        (self.has_hung_up, self.wants_read) = (true, true);
        self.receive(usize::MAX);
    }

    pub fn is_over(&self) -> bool {
        self.session.is_none() && (self.to_client.is_empty() || self.has_hung_up)
    }
}

/// The broker's end.
impl Link {
    pub fn is_ready(&self) -> bool {
        self.session.is_some() && (self.wants_read || self.wants_write)
    }

    pub fn read(&mut self, node: &mut Node) {
        let Some(session) = self.session else { return };
        let (takes_more, has_hung_up) = (self.next.takes_more(), self.has_hung_up);
        let has_ended = takes_more && has_hung_up && self.to_broker.is_empty();
        if takes_more {
            self.unhandled.append(&mut take_front(&mut self.to_broker, READ_SIZE));
        }
        let Consumed { bytes, next } = node.handle_input(session, &self.unhandled);
        self.unhandled.drain(..bytes);
        let is_readable = has_hung_up || !self.to_broker.is_empty();
        let after = next.after(Unread { is_readable, has_hung_up, has_ended });
        (self.next, self.wants_read) = (next, after == After::Repeat);
        if after == After::Close {
            self.write(node);
            self.session.take().into_iter().for_each(|session| node.disconnect(session));
        }
    }

    pub fn write(&mut self, node: &mut Node) {
        let Some(session) = self.session else { return };
        let (outbox, mut written) = (node.outbox(session), 0);
        if self.has_hung_up {
            written = outbox.len();
        } else if !self.is_stuck {
            for slice in outbox.slices() {
                let count = slice.len().min(self.capacity - self.to_client.len());
                self.to_client.extend_from_slice(&slice[..count]);
                written += count;
            }
        }
        outbox.advance(written);
        (self.is_stuck, self.wants_write) = (!outbox.is_empty(), false);
        if written > 0 && self.has_hung_up && !self.is_broken {
            (self.is_broken, self.wants_read) = (true, true);
            node.handle_write_failure(session);
        }
        if written > 0 {
            node.handle_written(session);
        }
        if node.is_finished(session) {
            self.session = None;
            node.disconnect(session);
        }
    }
}

/// The sockets of one turn.
pub struct Links<'a>(pub Vec<&'a mut Link>);

impl Network for Links<'_> {
    fn read(&mut self, node: &mut Node) {
        while let Some(session) = node.poll_resumed() {
            self.0.iter_mut().for_each(|link| link.wants_read |= link.session == Some(session));
        }
        for link in &mut self.0 {
            if link.wants_read && node.has_budget() {
                link.read(node);
            }
        }
    }

    fn write(&mut self, node: &mut Node) {
        while let Some(session) = node.poll_output() {
            self.0.iter_mut().for_each(|link| link.wants_write |= link.session == Some(session));
        }
        self.0.iter_mut().filter(|link| link.wants_write).for_each(|link| link.write(node));
    }
}

fn take_front(bytes: &mut Vec<u8>, most: usize) -> Vec<u8> {
    let rest = bytes.split_off(most.min(bytes.len()));
    std::mem::replace(bytes, rest)
}

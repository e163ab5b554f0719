//! The shovels, and their sockets to other brokers. Nothing here waits, not even to look up a name.

mod dial;
mod lookup;
mod query;
mod resolver;

use std::sync::Arc;

use dial::{Dial, LoopHandle};
use mio::{Registry, Token};
use resolver::Resolver;
pub use resolver::ResolverLocation;

use super::pipe::Pipes;
use super::readiness::Readiness;
use super::sockets::{Sockets, TOKENS_PER_SET};
use super::stream::Stream;
use crate::arena::Key;
use crate::broker::Broker;
use crate::shovel::{Connection, Shovels};
use crate::time::Moment;
use crate::transport::SocketHandler;

pub struct Outgoing {
    pub shovels: Shovels,
    sockets: Sockets<Connection>,
    dials: Vec<(Key<Connection>, Dial)>,
    /// The dials share one token: the listeners', since this set has none.
    dial_token: Token,
    dials_are_ready: bool,
    resolver: ResolverLocation,
    /// The way to this broker itself.
    pipes: Arc<Pipes>,
}

impl Outgoing {
    pub fn new(set: usize, resolver: ResolverLocation, pipes: Arc<Pipes>) -> Self {
        Self {
            shovels: Shovels::default(),
            sockets: Sockets::new(set, usize::MAX / 2),
            dials: Vec::new(),
            dial_token: Token((set + 1) * TOKENS_PER_SET - 1),
            dials_are_ready: false,
            resolver,
            pipes,
        }
    }

    pub fn handle_event(&mut self, event: Readiness) {
        match event.token == self.dial_token {
            true => self.dials_are_ready = true,
            false => self.sockets.handle_event(event),
        }
    }

    pub fn turn(&mut self, registry: &Registry, broker: &mut Broker, buffer: &mut Vec<u8>) {
        if self.shovels.is_unused(broker) {
            return;
        }
        self.sockets.read(registry, &mut self.shovels.connections, buffer);
        self.shovels.turn(broker);
        self.dial(registry, broker);
        self.sockets.write(registry, &mut self.shovels.connections);
    }

    pub fn next_deadline(&self, broker: &Broker) -> Option<Moment> {
        if self.shovels.is_unused(broker) {
            return None;
        }
        let dials = self.dials.iter().map(|(_, dial)| dial.deadline());
        dials.chain(self.sockets.next_deadline()).chain(self.shovels.next_deadline(broker)).min()
    }

    pub fn descriptors(&self) -> usize {
        self.sockets.descriptors() + self.dials.len()
    }

    pub fn close_sockets(&mut self) {
        self.sockets.close_all();
    }

    fn dial(&mut self, registry: &Registry, broker: &mut Broker) {
        let (connections, now) = (&mut self.shovels.connections, broker.now().moment);
        // One a turn, since each reads its files afresh.
        if let Some(key) = connections.poll_dial()
            && let Some(url) = connections.url(key)
        {
            if url.host.is_empty() {
                connections.handle_connected(key, now);
                let pipe = self.pipes.connect_with_capacity(connections.pipe_capacity(key));
                self.sockets.adopt(registry, connections, Stream::Pipe(pipe), key);
            } else {
                match Dial::new(url, || Resolver::read(&self.resolver)) {
                    Ok(dial) => self.dials.push((key, dial)),
                    Err(error) => connections.handle_failure(key, &error),
                }
            }
        }
        let are_ready = std::mem::take(&mut self.dials_are_ready);
        let random = &mut broker.random();
        let mut handle = LoopHandle { registry, token: self.dial_token, random, now };
        self.dials.retain_mut(|(key, dial)| {
            let is_wanted = connections.url(*key).is_some();
            if !is_wanted || (!are_ready && now < dial.deadline()) {
                return is_wanted;
            }
            match dial.advance(&mut handle) {
                Ok(None) => return true,
                Ok(Some(stream)) => {
                    connections.handle_connected(*key, now);
                    self.sockets.adopt(registry, connections, stream, *key);
                }
                Err(error) => connections.handle_failure(*key, &error),
            }
            false
        });
    }
}

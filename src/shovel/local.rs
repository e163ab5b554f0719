//! A client joined to the broker without a socket. To the broker it is an ordinary connection.
//!
//! No event says when it is ready, so its owner sends and receives in every turn, and does not
//! let the loop sleep while [`Local::can_send`] or [`Local::can_receive`].

use crate::arena::Key;
use crate::broker::Broker;
use crate::broker::clients::Connection;
use crate::protocols::amqp::client::{Client, Inbox, Url};
use crate::transport::{Peer, SocketHandler};

pub struct Local {
    pub client: Client,
    pub inbox: Inbox,
    connection: Key<Connection>,
}

impl Local {
    /// Begins the handshake. The broker trusts its own process, so this needs no user, and no heartbeats.
    pub fn connect(broker: &mut Broker, vhost: &str, name: &str) -> Self {
        let url = Url { vhost: vhost.into(), heartbeat: Some(0), ..Url::default() };
        let client = Client::new(&url, name, broker.context.now.moment);
        Self { client, inbox: Inbox::default(), connection: broker.connect(Peer::default()) }
    }

    /// Offers the client's output to the broker, which takes one turn's worth of it.
    pub fn send(&mut self, broker: &mut Broker) {
        if self.can_send(broker) {
            // A client copies its bodies, so its output is all in one piece.
            let output = self.client.outbox.slices().next();
            let consumed = broker.handle_input(self.connection, output.as_deref().unwrap_or(&[]));
            self.client.outbox.advance(consumed.bytes);
        }
    }

    /// Moves the broker's output to the inbox. The broker holds back deliveries until this is done.
    pub fn receive(&mut self, broker: &mut Broker) {
        let outbox = broker.outbox(self.connection);
        if !outbox.is_empty() {
            outbox.slices().for_each(|slice| self.inbox.extend(&slice));
            outbox.advance(outbox.len());
            broker.handle_written(self.connection);
        }
    }

    /// Whether the broker would get any further with the client's output now.
    pub fn can_send(&self, broker: &Broker) -> bool {
        broker.clients.connections[self.connection].wants_offer(!self.client.outbox.is_empty())
    }

    pub fn can_receive(&self, broker: &Broker) -> bool {
        !broker.clients.connections[self.connection].output.outbox.is_empty()
    }

    /// Whether the broker has ended the connection, as it would by closing a socket.
    pub fn is_finished(&self, broker: &Broker) -> bool {
        broker.is_finished(self.connection)
    }

    /// Every one must end here. What it has not acked is requeued.
    pub fn disconnect(self, broker: &mut Broker) {
        broker.disconnect(self.connection);
    }
}

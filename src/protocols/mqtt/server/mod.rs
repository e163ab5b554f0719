//! The broker's side of MQTT connections.
//!
//! | File | Job |
//! |---|---|
//! | `protocol` | What the node calls |
//! | `input`, `handshake` | A client's packets, and its CONNECT |
//! | `publish` | Finding a message's recipients, and passing it to them |
//! | `deliver`, `direct`, `replay` | Sending messages: from queues, at QoS 0, and retained ones |
//! | `lifetime` | What follows the end of a connection: wills and expiry |
//! | `connected`, `output` | One connection's state, and the order of its packets |

mod connected;
mod deliver;
mod direct;
mod handshake;
mod input;
mod lifetime;
mod output;
mod protocol;
mod publish;
mod replay;
mod subscribe;

use self::connected::ConnectedClient;
use self::deliver::Settlement;
use self::direct::Batch;
use self::publish::Recipients;
use super::state::State;
use super::stored::MessageEncoder;
use crate::arena::{KeyMap, RunQueue};
use crate::broker::keys::{ClientKey, key_type};

#[derive(Default)]
pub struct Mqtt {
    pub state: State,
    /// The connections whose CONNECT has been accepted, until they lose their session.
    connected: KeyMap<key_type::Client, ConnectedClient>,
    connection_count: usize,
    /// The broker time of this turn.
    now: u64,
    /// Those of the last message. The next often has the same.
    recipients: Recipients,
    /// This turn's messages at QoS 0.
    batch: Batch,
    encoder: MessageEncoder,
    /// Deliveries that are settled without the client. A delivery cannot call the broker itself.
    settlements: Vec<Settlement>,
    /// Connections that have been given something to do by another.
    to_flush: RunQueue<key_type::Client>,
    /// Connections that wait for their turn to be sent retained messages.
    replaying: RunQueue<key_type::Client>,
    /// Whether the last turn ran out of work budget for its background work.
    has_work_left: bool,
    /// How many virtual hosts there were and had ever been, when that was last checked.
    vhosts_seen: (usize, u64),
}

impl Mqtt {
    pub fn connection_count(&self) -> usize {
        self.connection_count
    }

    #[inline]
    fn connected_mut(&mut self, client: ClientKey) -> &mut ConnectedClient {
        self.connected.get_mut(client).expect("a connection with a session")
    }
}

//! What the targets that talk to a broker share.

use std::time::Duration;

use leveret::arena::Key;
use leveret::broker::Broker;
use leveret::broker::definitions::access::DefaultUser;
use leveret::broker::limits::Limits;
use leveret::protocols::{Node, Settings};
use leveret::store::Store;
use leveret::time::Time;
use leveret::transport::{Peer, SocketHandler};

pub fn broker() -> Node {
    let mut broker =
        Broker::new(Store::in_memory(1 << 20), Limits::default(), [0; 32], Time::default());
    broker.seed("/", Some(&DefaultUser::guest()));
    Node::new(broker, Settings::default())
}

/// One that has to log in.
pub fn peer() -> Peer {
    let address = ([127, 0, 0, 1], 1).into();
    Peer { addresses: Some((address, address)), ..Peer::default() }
}

/// Offers `input`, keeps what was not handled, and returns the answer.
pub fn offer<P: SocketHandler>(
    protocol: &mut P,
    session: Key<P::Session>,
    input: &mut Vec<u8>,
) -> Vec<u8> {
    input.drain(..protocol.handle_input(session, input).bytes);
    let output = protocol.outbox(session).take_bytes();
    if !output.is_empty() {
        protocol.handle_written(session);
    }
    output
}

/// Ends this turn, and begins the next a tenth of a second later.
pub fn turn(node: &mut Node) {
    let now @ Time { moment, wall } = node.broker.now();
    node.turn(now, &mut ()).expect("memory has no errors");
    node.begin_turn(Time { moment: moment + Duration::from_millis(100), wall: wall + 100 });
}

/// Runs one connection to a new broker, and checks that the broker keeps nothing of it afterwards.
///
/// After `opening`, `data` is sent in pieces: a byte that tells `wrap` how to wrap each, a length,
/// and that many bytes. `check` is given all that the broker answers.
pub fn converse(
    peer: Peer,
    opening: Vec<u8>,
    mut data: &[u8],
    wrap: fn(u8, &[u8]) -> Vec<u8>,
    check: fn(&[u8]),
) {
    let mut node = broker();
    let (session, mut input) = (node.connect(peer), opening);
    while !node.is_finished(session) {
        check(&offer(&mut node, session, &mut input));
        turn(&mut node);
        let Some((&[style, length], rest)) = data.split_first_chunk() else { break };
        let (piece, rest) = rest.split_at(rest.len().min(length.into()));
        input.extend(wrap(style, piece));
        data = rest;
    }
    node.disconnect(session);
    turn(&mut node);
    assert_eq!(node.broker.clients().sessions.len() + node.broker.clients().consumers.len(), 0);
}

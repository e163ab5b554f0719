//! The poll loop's turn, for whatever stands in for the loop.

use crate::broker::Broker;
use crate::store;
use crate::time::Time;

/// What stands in for the loop's sockets.
pub trait Sockets {
    fn read(&mut self, _: &mut Broker) {}
    fn write(&mut self, _: &mut Broker) {}
}

/// None: the caller moves the bytes between turns.
impl Sockets for () {}

/// The phases of `Server::turn`, in its order, without the poll, the shovels and HTTP.
pub fn turn(
    broker: &mut Broker,
    now: Time,
    sockets: &mut impl Sockets,
) -> Result<(), store::Error> {
    broker.begin_turn(now);
    sockets.read(broker);
    broker.take_disk_completions()?;
    broker.handle_timeouts();
    broker.dispatch();
    sockets.write(broker);
    broker.commit()?;
    broker.do_chores()
}

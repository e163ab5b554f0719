//! Shovels: each consumes from one broker and publishes to another. Either may be this one.
//!
//! There is a shovel for each parameter of the component `shovel`. A message is acked at its source
//! only once the destination has confirmed it, so a failure may repeat a message but not lose one.
//! A shovel is an AMQP client at both ends, also towards its own broker. It has no socket and no
//! clock: the poll loop serves its [`Connections`].

mod backoff;
mod connections;
mod definition;
mod destination;
mod end;
mod forwarding;
mod in_flight;
mod memory;
#[cfg(feature = "mqtt")]
mod mqtt;
mod properties;
mod source;
mod stream_cursor;

use std::collections::{BTreeSet, VecDeque};

pub use connections::{Connection, Connections};
pub use definition::{Definition, restore_passwords, without_passwords};
use forwarding::Shovel;
pub use forwarding::Status;
use memory::{Allowance, admit_large_messages};

use crate::broker::Broker;
use crate::broker::definitions::ParameterName;
use crate::time::Moment;

/// The component of the parameters that define shovels.
pub const COMPONENT: &str = "shovel";

/// The most shovels that are served in one turn.
const SERVED_PER_TURN: usize = 8;

/// With an allowance below this, sockets are read only a little at a time.
const TIGHT_ALLOWANCE: usize = 512 << 10;

#[derive(Default)]
pub struct Shovels {
    pub connections: Connections,
    /// Whoever was served last is at the back.
    running: VecDeque<Shovel>,
    /// The parameters that define no shovel, each with the reason.
    invalid: Vec<(ParameterName, String)>,
    /// The version of the parameters when they were last read.
    version: u64,
    /// What the broker's memory account has been told that they hold.
    charged: usize,
}

impl Shovels {
    /// Whether a turn would have nothing at all to look at.
    pub fn is_unused(&self, broker: &Broker) -> bool {
        self.running.is_empty()
            && self.charged == 0
            && self.connections.all.is_empty()
            && self.version == broker.topology().parameters.version()
    }

    pub fn turn(&mut self, broker: &mut Broker) {
        if self.version != broker.topology().parameters.version() {
            self.follow_parameters(broker);
        }
        let (now, mut served) = (broker.now().moment, 0);
        let allowance = Allowance::new(broker, self.charged, self.running.len());
        self.connections.is_memory_tight = allowance.bytes < TIGHT_ALLOWANCE;
        for _ in 0..self.running.len() {
            if served == SERVED_PER_TURN {
                break;
            }
            let Some(mut shovel) = self.running.pop_front() else { break };
            if shovel.next_deadline(&self.connections).is_some_and(|at| at <= now) {
                shovel.turn(&mut self.connections, allowance, broker.now());
                served += 1;
                if shovel.has_reached_goal() {
                    log::info!("shovel {:?} has done its work, and is deleted", shovel.name.name);
                    broker.clear_parameter(&shovel.name);
                    shovel.stop(None, now);
                }
            }
            if !shovel.is_finished() {
                self.running.push_back(shovel);
            }
        }
        self.running
            .iter()
            .for_each(|it| it.shrink_buffers(&mut self.connections, allowance.bytes));
        self.charge(broker);
        if admit_large_messages(&mut self.running, &mut self.connections, broker.memory().free())
            > 0
        {
            self.charge(broker);
        }
    }

    /// Brings their charge in the broker's memory account up to date.
    fn charge(&mut self, broker: &mut Broker) {
        let buffers = self.connections.all.iter().map(|(_, connection)| connection.memory());
        let held = buffers.chain(self.running.iter().map(|it| it.memory(&self.connections))).sum();
        broker.report_other_memory(std::mem::replace(&mut self.charged, held), held);
    }

    /// When the next turn is due if no input comes. Not later than now if work is left over.
    pub fn next_deadline(&self, broker: &Broker) -> Option<Moment> {
        if self.version != broker.topology().parameters.version() || self.connections.has_work() {
            return Some(Moment::default());
        }
        self.running.iter().filter_map(|it| it.next_deadline(&self.connections)).min()
    }

    /// Replaces a shovel with a new one of the same definition, which connects at once.
    pub fn restart(&mut self, name: &ParameterName, broker: &Broker) {
        if let Some(old) = self.running.iter_mut().find(|it| it.name == *name && !it.is_stopping())
        {
            let successor = Definition::parse(&name.name, &old.text).ok();
            old.stop(successor.as_ref(), broker.now().moment);
        }
        self.follow_parameters(broker);
    }

    /// In the order of virtual hosts and names.
    pub fn statuses(&self) -> Vec<Status> {
        let invalid = self.invalid.iter().map(|(name, error)| Status::invalid(name, error));
        let current = self.running.iter().filter(|shovel| !shovel.is_stopping());
        let mut statuses: Vec<_> = current.map(Shovel::status).chain(invalid).collect();
        statuses.sort_by(|one, other| one.name.cmp(&other.name));
        statuses
    }

    /// Stops the shovels whose parameters have changed or gone, and starts those that are new.
    fn follow_parameters(&mut self, broker: &Broker) {
        let (parameters, now) = (&broker.topology().parameters, broker.now().moment);
        self.version = parameters.version();
        let mut unchanged = BTreeSet::new();
        for shovel in self.running.iter_mut().filter(|it| !it.is_stopping()) {
            match parameters.get(&shovel.name) {
                Some(text) if text == shovel.text => _ = unchanged.insert(shovel.name.clone()),
                text => {
                    let successor = text.map(|text| Definition::parse(&shovel.name.name, text));
                    shovel.stop(successor.and_then(Result::ok).as_ref(), now);
                }
            }
        }
        self.invalid.clear();
        for (name, text) in parameters.iter() {
            if &*name.component == COMPONENT && !unchanged.contains(name) {
                match Definition::parse(&name.name, text) {
                    Ok(definition) => {
                        let replaced = self.running.iter().filter(|old| old.name == *name);
                        let filters = replaced.flat_map(Shovel::topic_filters).cloned().collect();
                        self.running.push_back(Shovel::new(name, text, definition, filters));
                    }
                    Err(error) => self.invalid.push((name.clone(), error)),
                }
            }
        }
    }
}

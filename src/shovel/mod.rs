//! Shovels: each consumes from one broker and publishes to another. Either may be this one.
//!
//! There is a shovel for each parameter of the component `shovel`. A message is acked at its source
//! only once the destination has confirmed it, so a failure may repeat a message but not lose one.
//! Like the broker, this has no socket and no clock: the loop serves [`Remotes`].

mod backoff;
mod definition;
mod destination;
mod end;
mod forwarder;
mod ledger;
mod local;
mod remote;
mod source;
mod stamp;
mod wire;

use std::collections::{BTreeSet, VecDeque};

pub use definition::{Definition, restore_passwords, without_passwords};
use forwarder::Forwarder;
pub use forwarder::Status;
pub use local::Local;
pub use remote::{Remote, Remotes};
use wire::Wiring;

use crate::broker::Broker;
use crate::broker::topology::ParameterName;
use crate::time::Moment;

/// The component of the parameters that define shovels.
pub const COMPONENT: &str = "shovel";

/// The most shovels that are served in one turn.
const SERVED_PER_TURN: usize = 8;

#[derive(Default)]
pub struct Shovels {
    pub remotes: Remotes,
    /// Whoever was served last is at the back.
    forwarders: VecDeque<Forwarder>,
    /// The parameters that define no shovel, each with the reason.
    faulty: Vec<(ParameterName, String)>,
    /// Of the parameters, when they were last read.
    version: u64,
}

impl Shovels {
    /// Whether a turn would have nothing at all to look at.
    #[inline]
    pub fn is_unused(&self, broker: &Broker) -> bool {
        self.forwarders.is_empty()
            && self.remotes.all.is_empty()
            && self.version == broker.topology.parameters.version()
    }

    pub fn turn(&mut self, broker: &mut Broker) {
        if self.version != broker.topology.parameters.version() {
            self.follow_parameters(broker);
        }
        let (now, mut served) = (broker.context.now.moment, 0);
        for _ in 0..self.forwarders.len() {
            if served == SERVED_PER_TURN {
                break;
            }
            let Some(mut forwarder) = self.forwarders.pop_front() else { break };
            if forwarder.next_deadline(broker, &self.remotes).is_some_and(|at| at <= now) {
                forwarder.turn(&mut Wiring { broker, remotes: &mut self.remotes });
                served += 1;
            }
            if !forwarder.is_over() {
                self.forwarders.push_back(forwarder);
            }
        }
    }

    /// When the next turn is due if no input comes. Not later than now if work is left over.
    pub fn next_deadline(&self, broker: &Broker) -> Option<Moment> {
        if self.version != broker.topology.parameters.version() || self.remotes.has_work() {
            return Some(Moment::default());
        }
        self.forwarders.iter().filter_map(|it| it.next_deadline(broker, &self.remotes)).min()
    }

    /// In the order of virtual hosts and names.
    pub fn statuses(&self) -> Vec<Status> {
        let faulty = self.faulty.iter().map(|(name, error)| Status::faulty(name, error));
        let current = self.forwarders.iter().filter(|forwarder| !forwarder.is_retiring());
        let mut statuses: Vec<_> = current.map(Forwarder::status).chain(faulty).collect();
        statuses.sort_by(|one, other| one.name.cmp(&other.name));
        statuses
    }

    /// Retires the shovels whose parameters have changed or gone, and starts those that are new.
    fn follow_parameters(&mut self, broker: &Broker) {
        let (parameters, now) = (&broker.topology.parameters, broker.context.now.moment);
        self.version = parameters.version();
        let mut unchanged = BTreeSet::new();
        for forwarder in self.forwarders.iter_mut().filter(|it| !it.is_retiring()) {
            match parameters.get(&forwarder.name) {
                Some(text) if text == forwarder.text => {
                    _ = unchanged.insert(forwarder.name.clone())
                }
                text => {
                    let successor = text.map(|text| Definition::parse(&forwarder.name.name, text));
                    forwarder.retire(successor.and_then(Result::ok).as_ref(), now);
                }
            }
        }
        self.faulty.clear();
        for (name, text) in parameters.iter() {
            if &*name.component == COMPONENT && !unchanged.contains(name) {
                match Definition::parse(&name.name, text) {
                    Ok(it) => self.forwarders.push_back(Forwarder::new(name, text, it)),
                    Err(error) => self.faulty.push((name.clone(), error)),
                }
            }
        }
    }
}

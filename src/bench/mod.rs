//! A load generator for any AMQP 0-9-1 broker, on one thread.
//!
//! A run gives figures only if every message is accounted for, and whatever its outcome it removes
//! what it declared.

mod churn;
mod consumer;
mod flow;
mod ledger;
mod meter;
mod network;
mod plot;
mod publisher;
mod relay;
mod report;
mod settings;
mod stream;
mod topology;
mod workload;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::protocols::amqp::client::Url;
use network::Network;
pub use plot::plot;
pub use relay::relay;
pub use report::Report;
pub use settings::{NAMED, SETTINGS};
use topology::Topology;
pub use workload::Workload;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What to put under load.
#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub url: Url,
    /// It is a [`relay`], which knows no AMQP.
    pub is_relay: bool,
    /// Its process, if that is on this machine and its CPU time and memory are wanted.
    pub process: Option<u32>,
}

/// Runs one workload, until it is done or `interrupted` is set. A backlog gives two reports.
pub fn run(
    workload: &Workload,
    target: &Target,
    interrupted: &Arc<AtomicBool>,
) -> Result<Vec<Report>> {
    workload.check(target.is_relay)?;
    let topology = Topology::new(workload)?;
    let mut network = Network::new(target, workload.timeout, interrupted.clone())?;
    if target.is_relay {
        return flow::run(&mut network, workload, &topology);
    }
    let link = network.open()?;
    let outcome = topology.declare(&mut network, link).and_then(|()| {
        let reports = match workload.churn {
            Some(churn) => vec![churn::run(&mut network, link, churn, workload, &topology)?],
            None => flow::run(&mut network, workload, &topology)?,
        };
        network.close_all().map(|()| reports)
    });
    // The connections of a failed run may be blocked or closed, so this takes a new one.
    network = Network::new(target, workload.timeout, Arc::default())?;
    let Err(error) = topology.remove(&mut network) else { return outcome };
    let left =
        format!("could not remove the queues and exchange named {}*: {error}", topology.name);
    Err(outcome.err().map_or(left.clone(), |cause| format!("{cause}; {left}")).into())
}

//! A load generator for any broker of the protocols that Leveret speaks, on one thread
//! (and a second one for a flood).
//!
//! A run gives figures only if every message is accounted for, and whatever its outcome it removes
//! what it declared.

mod amqp;
#[cfg(feature = "amqp10")]
mod amqp10;
mod chart;
mod churn;
mod client;
mod clock;
mod flood;
mod flow;
mod hub;
mod latencies;
mod ledger;
mod meter;
#[cfg(feature = "mqtt")]
mod mqtt;
mod network;
mod plot;
mod publisher;
mod relay;
mod report;
mod saved;
mod settings;
#[cfg(feature = "stomp")]
mod stomp;
mod stream;
mod sweep;
mod workload;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::protocols::amqp::client::Url;
use crate::protocols::scheme::Scheme;
use client::{Client, Plan, Role};
use clock::Clock;
pub use hub::hub;
use network::Network;
pub use plot::{plot, plot_seconds};
pub use relay::relay;
pub use report::Report;
pub use saved::{histogram_log, load, save};
pub use settings::{NAMED, SETTINGS};
pub use sweep::{Bound, Sweep, sweep};
use workload::Side;
pub use workload::Workload;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What to put under load.
#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub url: Url,
    /// It is a [`relay`] or a [`hub`], which knows no protocol.
    pub is_relay: bool,
    /// Its process, if that is on this machine and its CPU time and memory are wanted.
    pub process: Option<u32>,
}

/// Runs one workload, until it is done or `interrupted` is set. A backlog gives two reports, and
/// so does a workload with a flood.
pub fn run(
    workload: &Workload,
    target: &Target,
    interrupted: &Arc<AtomicBool>,
) -> Result<Vec<Report>> {
    workload.check(target.is_relay)?;
    match &workload.flood {
        Some(flood) => flood::run(workload, flood, target, interrupted),
        None => run_alone(workload, target, interrupted, None),
    }
}

fn run_alone(
    workload: &Workload,
    target: &Target,
    interrupted: &Arc<AtomicBool>,
    overlap: Option<Arc<flood::Overlap>>,
) -> Result<Vec<Report>> {
    let mut random = [0; 4];
    getrandom::getrandom(&mut random)?;
    let random = format!("{:08x}", u32::from_be_bytes(random));
    let plan = &Plan {
        workload: workload.clone(),
        url: target.url.clone(),
        is_relay: target.is_relay,
        overlap,
        name: format!("bench-{}", workload.shared_name().unwrap_or(random)),
    };
    let (clock, interrupted) = (Clock::start(target.process), interrupted.clone());
    let mut reports = match target.url.scheme {
        Scheme::Amqp => run_with::<amqp::Amqp>(Network::new(plan, clock, interrupted)?),
        #[cfg(feature = "mqtt")]
        Scheme::Mqtt => run_with::<mqtt::Mqtt>(Network::new(plan, clock, interrupted)?),
        #[cfg(feature = "stomp")]
        Scheme::Stomp => run_with::<stomp::Stomp>(Network::new(plan, clock, interrupted)?),
        #[cfg(feature = "amqp10")]
        Scheme::Amqp10 => run_with::<amqp10::Amqp10>(Network::new(plan, clock, interrupted)?),
    }?;
    reports.iter_mut().for_each(|report| report.broker.clone_from(&target.name));
    Ok(reports)
}

fn run_with<'a, C: Client<'a>>(mut network: Network<'a, C>) -> Result<Vec<Report>> {
    let plan = network.plan;
    if plan.is_relay {
        return flow::run(&mut network);
    }
    if plan.workload.side == Some(Side::Publishers) {
        // The consumers' side declares the queues and removes them.
        let reports = flow::run(&mut network)?;
        return network.close_all().map(|()| reports);
    }
    // If it cannot even connect there is nothing to remove.
    let link = network.connect(Role::SetUp)?;
    let outcome = network.wait_until_ready(link).and_then(|()| {
        let reports = match plan.workload.churn {
            Some(churn) => vec![churn::run(&mut network, link, churn)?],
            None => flow::run(&mut network)?,
        };
        network.close_all().map(|()| reports)
    });
    // The connections of a failed run may be blocked or closed, so this takes a new one.
    network = Network::new(plan, Clock::start(None), Arc::default())?;
    let removal = network.open(Role::CleanUp).and_then(|link| network.close(link));
    let Err(error) = removal else { return outcome };
    let left = format!("could not remove what is named {}*: {error}", plan.name);
    Err(match outcome {
        Err(cause) if cause.to_string() == error.to_string() => cause,
        Err(cause) => format!("{cause}; {left}").into(),
        Ok(_) => left.into(),
    })
}

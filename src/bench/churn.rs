//! Workloads without messages: one client makes a thing and unmakes it, over and over.

use super::client::{Client, Role};
use super::meter::Meter;
use super::network::{LinkKey, Network};
use super::workload::Churn;
use super::{Report, Result};

pub fn run<'a, C: Client<'a>>(
    network: &mut Network<'a, C>,
    link: LinkKey,
    churn: Churn,
) -> Result<Report> {
    let workload = &network.plan.workload;
    let mut meter = Meter::new(workload, "", "cycles", &network.clock)?;
    let mut cycles = 0;
    let mut began = network.clock.now();
    while if workload.count > 0 { cycles < workload.count } else { began < meter.end } {
        let idle = Role::Idle { index: cycles };
        match churn {
            Churn::Idle => drop(network.open(idle)?),
            Churn::Connection => network.open(idle).and_then(|link| network.close(link))?,
            _ => {
                network.client(link).churn(churn)?;
                network.wait_until_ready(link)?;
            }
        }
        let now = network.clock.now();
        meter.arrived(began, now);
        meter.watch(&network.clock, now)?;
        (cycles, began) = (cycles + 1, now);
    }
    meter.finish(&network.clock, network.broker_version.clone())
}

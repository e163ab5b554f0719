//! Workloads without messages: one client makes a thing and unmakes it, over and over.

use super::meter::Meter;
use super::network::{CHANNEL, LinkKey, Network};
use super::topology::Topology;
use super::workload::{Churn, Workload};
use super::{Report, Result};
use crate::protocols::amqp::client::Reason;
use crate::protocols::amqp::codec::method::*;

pub fn run(
    network: &mut Network,
    link: LinkKey,
    churn: Churn,
    workload: &Workload,
    topology: &Topology,
) -> Result<Report> {
    let mut meter = Meter::new(workload, "", "cycles", network)?;
    let mut cycles = 0;
    let mut began = network.now();
    while if workload.count > 0 { cycles < workload.count } else { began < meter.end } {
        cycle(network, link, churn, topology)?;
        let now = network.now();
        meter.arrived(began, now);
        meter.watch(network, now)?;
        (cycles, began) = (cycles + 1, now);
    }
    meter.finish(network)
}

fn cycle(network: &mut Network, link: LinkKey, churn: Churn, topology: &Topology) -> Result<()> {
    match churn {
        Churn::Idle => network.open().map(drop),
        Churn::Connection => network.open().and_then(|link| network.close(link)),
        Churn::Channel => {
            network.call(link, CHANNEL + 1, ChannelOpen::default())?;
            let close = ChannelClose { reply_code: Reason::SUCCESS, ..Default::default() };
            network.call(link, CHANNEL + 1, close)
        }
        Churn::Queue => {
            topology.delete_queue(network, link, 0)?;
            topology.declare_queue(network, link, 0)
        }
        Churn::Binding => {
            let (queue, exchange, routing_key) =
                (&topology.queue(0), topology.exchange(), "churn.*");
            network.call(
                link,
                CHANNEL,
                QueueBind { queue, exchange, routing_key, ..Default::default() },
            )?;
            network.call(
                link,
                CHANNEL,
                QueueUnbind { queue, exchange, routing_key, ..Default::default() },
            )
        }
    }
}

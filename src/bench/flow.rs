//! Workloads with messages: publishers and consumers, run until all that was sent has arrived.

use std::rc::Rc;
use std::time::Duration;

use super::consumer::Consumer;
use super::ledger::{Ledger, Reader};
use super::meter::Meter;
use super::network::{CHANNEL, Heard, LinkKey, Nanoseconds, Network, TICK};
use super::publisher::{Awaits, Publisher, REPLY_QUEUE, Template};
use super::topology::Topology;
use super::workload::Workload;
use super::{Report, Result};
use crate::protocols::amqp::client::Event;
use crate::protocols::amqp::codec::method::*;

/// `poll` counts in milliseconds and oversleeps, so the last stretch before a due time is spun.
const SPIN: Nanoseconds = 2_000_000;

enum Role<'a> {
    None,
    /// The index among the publishers.
    Publisher(usize, Reader),
    Consumer(Consumer<'a>, Reader),
}

struct Flow<'a> {
    workload: &'a Workload,
    publishers: Vec<Publisher<'a>>,
    /// By link.
    roles: Vec<Role<'a>>,
    ledger: Ledger,
    /// When a message last arrived or was confirmed, or none was awaited.
    progress: Nanoseconds,
}

pub fn run(network: &mut Network, workload: &Workload, topology: &Topology) -> Result<Vec<Report>> {
    let ledger = Ledger::new(workload);
    let mut flow =
        Flow { workload, publishers: Vec::new(), roles: Vec::new(), ledger, progress: 0 };
    // In alternation, since a relay joins each connection to the one that follows it.
    for index in 0..workload.publishers.max(workload.consumers) {
        if index < workload.publishers {
            flow.add_publisher(network, topology, index)?;
        }
        if index < workload.consumers {
            flow.add_consumer(network, topology, index % workload.queues)?;
        }
    }
    let mut reports = Vec::new();
    if workload.backlog {
        let meter = Meter::new(workload, " fill", "confirms", network)?;
        reports.push(flow.measure(network, meter, false)?);
    }
    flow.start_consumers(network);
    let meter =
        Meter::new(workload, if workload.backlog { " drain" } else { "" }, "deliveries", network)?;
    reports.push(flow.measure(network, meter, true)?);
    Ok(reports)
}

impl<'a> Flow<'a> {
    fn add_publisher(
        &mut self,
        network: &mut Network,
        topology: &Topology,
        index: usize,
    ) -> Result<()> {
        let (workload, link) = (self.workload, network.open()?);
        if workload.confirm > 0 {
            network.call(link, CHANNEL, ConfirmSelect::default())?;
        }
        if workload.transaction > 0 {
            network.call(link, CHANNEL, TxSelect {})?;
        }
        if workload.reply {
            network.call(
                link,
                CHANNEL,
                BasicConsume { queue: REPLY_QUEUE, no_ack: true, ..Default::default() },
            )?;
        }
        let (queue, frame_max) = (index % workload.queues, network.client(link).frame_max());
        let template = match self.publishers.get(queue) {
            Some(fellow) => fellow.template.clone(),
            None => Rc::new(Template::new(workload, topology, queue, frame_max)?),
        };
        self.publishers.push(Publisher::new(link, index, workload, template));
        self.assign(link, Role::Publisher(index, self.ledger.reader(queue)));
        Ok(())
    }

    fn add_consumer(
        &mut self,
        network: &mut Network,
        topology: &Topology,
        queue: usize,
    ) -> Result<()> {
        let (prefetch_count, link) = (self.workload.prefetch, network.open()?);
        if prefetch_count > 0 && !network.target.is_relay {
            network.call(link, CHANNEL, BasicQos { prefetch_count, ..Default::default() })?;
        }
        let consumer = Consumer::new(self.workload, topology.queue(queue));
        self.assign(link, Role::Consumer(consumer, self.ledger.reader(queue)));
        Ok(())
    }

    fn assign(&mut self, link: LinkKey, role: Role<'a>) {
        self.roles.resize_with(link.0, || Role::None);
        self.roles.push(role);
    }

    fn start_consumers(&self, network: &mut Network) {
        for (link, role) in self.roles.iter().enumerate() {
            if let (Role::Consumer(consumer, _), false) = (role, network.target.is_relay) {
                consumer.ask(network.client(LinkKey(link)));
                network.write(LinkKey(link));
            }
        }
    }

    fn measure(
        &mut self,
        network: &mut Network,
        mut meter: Meter,
        consuming: bool,
    ) -> Result<Report> {
        self.progress = network.now();
        self.publishers.iter_mut().for_each(|publisher| publisher.began = self.progress);
        loop {
            let send =
                |publisher: &mut Publisher| publisher.send(network, &mut self.ledger, &mut meter);
            let awaits = self.publishers.iter_mut().map(send).min().unwrap_or(Awaits::Nothing);
            let now = network.now();
            meter.watch(network, now)?;
            let due = match awaits {
                Awaits::Time(due) => Some(due),
                Awaits::Broker => None,
                Awaits::Nothing if consuming && self.ledger.missing() > 0 => None,
                Awaits::Nothing if now < meter.schedule_end => Some(meter.schedule_end),
                Awaits::Nothing => break,
            };
            self.progress = self.progress.max(due.unwrap_or(0));
            let until = |due: Nanoseconds| Duration::from_nanos(due.saturating_sub(now + SPIN));
            let wait = due.map_or(TICK, until).min(TICK);
            network.check_patience(self.progress, || self.complaint())?;
            network.turn(wait.min(meter.time_left(now)), |heard| self.handle(heard, &mut meter))?;
        }
        meter.finish(network)
    }

    #[inline]
    fn handle(&mut self, heard: Heard, meter: &mut Meter) -> Result<()> {
        let Heard { link, client, event, now } = heard;
        match (&mut self.roles[link.0], event) {
            (Role::Consumer(consumer, reader), Event::Message(message)) => {
                if consumer.handle_message(client, message)? {
                    meter.arrived(self.ledger.enter(reader, message.body)?, now);
                }
            }
            (Role::Publisher(_, reader), Event::Message(reply)) => {
                meter.arrived(self.ledger.enter(reader, reply.body)?, now);
            }
            (_, Event::Confirm { accepted: false, .. }) => {
                return Err("the broker refused a message".into());
            }
            // Without confirms, this is a consumer's ack that a relay has passed back.
            (Role::Publisher(index, _), &Event::Confirm { tag, multiple, .. })
                if self.workload.confirm > 0 =>
            {
                self.publishers[*index].handle_confirm(tag, multiple, now, meter)?;
            }
            (Role::Publisher(index, _), Event::Method(_, Method::TxCommitOk(_))) => {
                self.publishers[*index].handle_commit(now, meter)?;
            }
            (Role::Consumer(consumer, _), Event::Method(_, Method::BasicGetEmpty(_))) => {
                consumer.ask(client);
                return Ok(());
            }
            _ => return Ok(()),
        }
        self.progress = now;
        Ok(())
    }

    fn complaint(&self) -> String {
        let unconfirmed: u64 = self.publishers.iter().map(Publisher::awaited).sum();
        match unconfirmed {
            0 => format!(
                "{} messages are lost: they were sent and have not arrived",
                self.ledger.missing()
            ),
            _ => format!("{unconfirmed} messages are still not confirmed"),
        }
    }
}

//! Workloads with messages: publishers and consumers, run until all that was sent has arrived.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::client::{Client, Event, Role};
use super::clock::{Nanoseconds, TICK};
use super::ledger::{Ledger, Reader};
use super::meter::Meter;
use super::network::{LinkKey, Network};
use super::publisher::{Awaits, Publisher};
use super::workload::{Side, Workload};
use super::{Report, Result};

/// `poll` counts in milliseconds and oversleeps, so the last stretch before a due time is spun.
const SPIN: Nanoseconds = 2_000_000;

struct Flow<'a> {
    workload: &'a Workload,
    publishers: Vec<Publisher<'a>>,
    /// By link: its role, and its place in the ledger.
    links: Vec<Option<(Role, Reader)>>,
    ledger: Ledger,
    /// When a message last arrived or was confirmed, or none was awaited.
    progress: Nanoseconds,
}

pub fn run<'a, C: Client<'a>>(network: &mut Network<'a, C>) -> Result<Vec<Report>> {
    let workload = &network.plan.workload;
    let ledger = Ledger::new(workload);
    let mut flow =
        Flow { workload, publishers: Vec::new(), links: Vec::new(), ledger, progress: 0 };
    // In alternation, since a relay joins each connection to the one that follows it.
    for index in 0..workload.publishers.max(workload.consumers) {
        let queue = index % workload.queues;
        if index < workload.publishers && workload.side != Some(Side::Consumers) {
            let link = flow.open(network, Role::Publisher { index, queue }, index)?;
            flow.publishers.push(Publisher::new(link, index, workload));
        }
        if index < workload.consumers && workload.side != Some(Side::Publishers) {
            flow.open(network, Role::Consumer { index, queue }, index)?;
        }
    }
    let mut reports = Vec::new();
    if workload.side == Some(Side::Publishers) {
        let meter = Meter::new(workload, "", "confirms", &network.clock)?;
        return Ok(vec![flow.measure(network, meter, false)?]);
    } else if workload.backlog {
        let meter = Meter::new(workload, " fill", "confirms", &network.clock)?;
        reports.push(flow.measure(network, meter, false)?);
    }
    flow.start_consumers(network)?;
    if workload.rate > 0 && workload.is_timed() {
        // A paced warm-up is drained and the schedule begun anew. Otherwise a broker that fell
        // behind would spend the duration on the warm-up's messages.
        flow.send_and_drain(network, &mut Meter::for_warm_up(workload, &network.clock)?, true)?;
    }
    let meter = Meter::new(
        workload,
        if workload.backlog { " drain" } else { "" },
        "deliveries",
        &network.clock,
    )?;
    reports.push(flow.measure(network, meter, true)?);
    Ok(reports)
}

impl<'a> Flow<'a> {
    fn open<C: Client<'a>>(
        &mut self,
        network: &mut Network<'a, C>,
        role: Role,
        index: usize,
    ) -> Result<LinkKey> {
        let link = network.open(role)?;
        self.links.resize_with(link.0, || None);
        self.links.push(Some((role, self.ledger.reader(index))));
        Ok(link)
    }

    fn start_consumers<C: Client<'a>>(&self, network: &mut Network<'a, C>) -> Result<()> {
        for (link, entry) in self.links.iter().enumerate() {
            if let (Some((Role::Consumer { .. }, _)), false) = (entry, network.plan.is_relay) {
                let will_answer = network.client(LinkKey(link)).start_consuming();
                network.write(LinkKey(link));
                // Otherwise messages may come at once, and the wait would discard them.
                if will_answer && self.workload.subscribes_first() {
                    network.wait_until_ready(LinkKey(link))?;
                }
            }
        }
        Ok(())
    }

    fn measure<C: Client<'a>>(
        &mut self,
        network: &mut Network<'a, C>,
        mut meter: Meter,
        consuming: bool,
    ) -> Result<Report> {
        self.send_and_drain(network, &mut meter, consuming)?;
        self.publishers.iter().for_each(|publisher| publisher.record_unsent(&mut meter));
        meter.finish(&network.clock, network.broker_version.clone())
    }

    /// Publishes until the meter's end, and then waits for all that was sent.
    fn send_and_drain<C: Client<'a>>(
        &mut self,
        network: &mut Network<'a, C>,
        meter: &mut Meter,
        consuming: bool,
    ) -> Result<()> {
        self.progress = network.clock.now();
        self.publishers.iter_mut().for_each(|publisher| publisher.start_schedule(self.progress));
        loop {
            let mut awaits = Awaits::Nothing;
            for publisher in &mut self.publishers {
                awaits = awaits.min(publisher.send(network, &mut self.ledger, meter)?);
            }
            let now = network.clock.now();
            if let Some(overlap) = network.plan.overlap.as_ref().filter(|_| meter.count() > 0) {
                overlap.flood_has_begun.store(true, Relaxed);
                if overlap.load_is_over.load(Relaxed) {
                    meter.end_early(now);
                }
            }
            meter.watch(&network.clock, now)?;
            let due = match awaits {
                Awaits::Time(due) => Some(due),
                Awaits::Broker => None,
                Awaits::Nothing if consuming && self.ledger.missing() > 0 => None,
                Awaits::Nothing if now < meter.schedule_end => Some(meter.schedule_end),
                Awaits::Nothing => return Ok(()),
            };
            // The other side's publishers may be started at any time.
            let excused_until = if meter.awaits_other_side() { now } else { due.unwrap_or(0) };
            self.progress = self.progress.max(excused_until);
            let until = |due: Nanoseconds| Duration::from_nanos(due.saturating_sub(now + SPIN));
            let wait = due.map_or(TICK, until).min(TICK);
            network.check_timeout(self.progress, || self.complaint())?;
            let wait = wait.min(meter.time_left(now));
            network.turn(wait, |link, event, now| self.handle(link, event, now, meter))?;
        }
    }

    #[inline]
    fn handle(
        &mut self,
        link: LinkKey,
        event: Event,
        now: Nanoseconds,
        meter: &mut Meter,
    ) -> Result<()> {
        let Some((role, reader)) = &mut self.links[link.0] else { return Ok(()) };
        match (event, *role) {
            (Event::Message(body), _) => meter.arrived(self.ledger.enter(reader, body)?, now),
            // Without confirms, this is a consumer's ack that a relay has passed back.
            (Event::Confirmed(numbers), Role::Publisher { index, .. })
                if self.workload.confirm > 0 =>
            {
                self.publishers[index].handle_confirm(numbers, now, meter)?;
            }
            (Event::Committed, Role::Publisher { index, .. }) => {
                self.publishers[index].handle_commit(now, meter)?;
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

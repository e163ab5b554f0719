//! What is measured, between the end of the warm-up and the end of the duration.
//!
//! A message counts towards the rate if it arrives in that span, and towards latency if it was due
//! in it, however late it arrives. So a stall near the end is not hidden.

use std::fs;
use std::io::{self, IsTerminal};
use std::time::Duration;

use hdrhistogram::Histogram;

use super::clock::{Clock, Nanoseconds, TICK, nanoseconds};
use super::report::{BrokerCost, Report, grouped};
use super::{Result, Workload};

const PROGRESS_INTERVAL: Nanoseconds = 500_000_000;
const LONGEST_LATENCY: Nanoseconds = 3_600_000_000_000;
/// The unit of CPU time in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// Messages that were written together and read together share a latency, and are recorded at once.
struct Latencies {
    histogram: Histogram<u64>,
    latest: Nanoseconds,
    repeats: u64,
}

impl Latencies {
    fn new() -> Result<Self> {
        Ok(Self { histogram: Histogram::new_with_max(LONGEST_LATENCY, 3)?, latest: 0, repeats: 0 })
    }

    #[inline]
    fn record(&mut self, latency: Nanoseconds, count: u64) {
        if latency != self.latest {
            self.flush();
            self.latest = latency;
        }
        self.repeats += count;
    }

    fn flush(&mut self) {
        if self.repeats > 0 {
            self.histogram.saturating_record_n(self.latest, std::mem::take(&mut self.repeats));
        }
    }

    fn finish(mut self) -> Option<Histogram<u64>> {
        self.flush();
        Some(self.histogram).filter(|histogram| !histogram.is_empty())
    }
}

/// The counters at one end of the span.
#[derive(Clone, Copy)]
struct Reading {
    at: Nanoseconds,
    count: u64,
    idle: Nanoseconds,
    /// CPU seconds and resident bytes.
    broker: Option<(f64, u64)>,
}

pub struct Meter {
    name: String,
    unit: &'static str,
    /// Messages a second, or zero, and how many times each counts.
    asked_rate: u64,
    copies: u64,
    pub start: Nanoseconds,
    /// Never, if the workload has a count.
    pub end: Nanoseconds,
    /// A paced run lasts this long at least, since its last message takes a whole interval too.
    pub schedule_end: Nanoseconds,
    arrivals: u64,
    confirms: u64,
    late: u64,
    latencies: Latencies,
    confirm_latencies: Latencies,
    first: Option<Reading>,
    last: Option<Reading>,
    /// When progress was last shown, and the count then. `None` if there is no terminal.
    shown: Option<(Nanoseconds, u64)>,
}

impl Meter {
    pub fn new(
        workload: &Workload,
        phase: &str,
        unit: &'static str,
        clock: &Clock,
    ) -> Result<Self> {
        let (latencies, confirm_latencies) = (Latencies::new()?, Latencies::new()?);
        let now = clock.now();
        let start = if workload.count > 0 { now } else { now + nanoseconds(workload.warm_up) };
        let end =
            if workload.count > 0 { u64::MAX } else { start + nanoseconds(workload.duration) };
        let asked_rate = if workload.backlog { 0 } else { workload.rate };
        let schedule_end = match workload.count {
            _ if asked_rate == 0 => start,
            0 => end,
            count => start.saturating_add((count as f64 * 1e9 / asked_rate as f64) as u64),
        };
        let mut meter = Self {
            name: format!("{}{phase}", workload.name),
            unit,
            asked_rate,
            copies: workload.copies(),
            start,
            end,
            schedule_end,
            arrivals: 0,
            confirms: 0,
            late: 0,
            latencies,
            confirm_latencies,
            first: None,
            last: None,
            shown: io::stderr().is_terminal().then_some((now, 0)),
        };
        meter.watch(clock, now)?;
        Ok(meter)
    }

    #[inline]
    pub fn arrived(&mut self, due: Nanoseconds, now: Nanoseconds) {
        self.arrivals += 1;
        if due >= self.start {
            self.latencies.record(now.saturating_sub(due), 1);
        }
    }

    pub fn confirmed(&mut self, due: Nanoseconds, now: Nanoseconds, count: u64) {
        self.confirms += count;
        if due >= self.start {
            self.confirm_latencies.record(now.saturating_sub(due), count);
        }
    }

    pub fn sent_late(&mut self, due: Nanoseconds) {
        self.late += u64::from(due >= self.start);
    }

    /// Until the span begins or ends, which [`watch`](Self::watch) must not miss.
    pub fn time_left(&self, now: Nanoseconds) -> Duration {
        let edge = [self.start, self.end].into_iter().find(|&edge| edge > now);
        edge.map_or(TICK, |edge| Duration::from_nanos(edge - now))
    }

    /// Ends the span now, unless that would leave it empty.
    pub fn end_early(&mut self, now: Nanoseconds) {
        if self.first.is_some_and(|first| first.count < self.count()) {
            self.end = self.end.min(now);
        }
    }

    /// Call it every turn.
    pub fn watch(&mut self, clock: &Clock, now: Nanoseconds) -> Result<()> {
        if self.first.is_none() && now >= self.start {
            self.first = Some(self.read(clock, now)?);
        } else if self.last.is_none() && now >= self.end {
            self.last = Some(self.read(clock, now)?);
        }
        if let Some((then, count)) = self.shown.filter(|shown| now > shown.0 + PROGRESS_INTERVAL) {
            let rate = grouped((self.count() - count) as f64 * 1e9 / (now - then) as f64);
            let phase = if self.first.is_none() { "warming up" } else { "measuring" };
            eprint!("\x1b[K{}: {phase}, {rate} {} a second\r", self.name, self.unit);
            self.shown = Some((now, self.count()));
        }
        Ok(())
    }

    pub fn finish(self, clock: &Clock) -> Result<Report> {
        let last = self.last.map_or_else(|| self.read(clock, clock.now()), Ok)?;
        let first = self.first.filter(|first| first.count < last.count);
        let first = first.ok_or("nothing arrived within the duration: give a longer one")?;
        if self.shown.is_some() {
            eprint!("\x1b[K");
        }
        let (span, count) = ((last.at - first.at) as f64, last.count - first.count);
        let mut report = Report {
            workload: self.name,
            broker: String::new(),
            unit: self.unit,
            count,
            seconds: span / 1e9,
            latency: self.latencies.finish(),
            confirm_latency: self.confirm_latencies.finish(),
            generator_busy: 1.0 - (last.idle - first.idle) as f64 / span,
            broker_cost: first.broker.zip(last.broker).map(|(before, after)| BrokerCost {
                cpu_seconds: after.0 - before.0,
                resident_before: before.1,
                resident_after: after.1,
            }),
            warnings: Vec::new(),
        };
        report.warn(self.asked_rate, self.copies, self.late);
        Ok(report)
    }

    /// While a backlog fills nothing arrives, and confirms are all there is to count.
    pub fn count(&self) -> u64 {
        if self.unit == "confirms" { self.confirms } else { self.arrivals }
    }

    fn read(&self, clock: &Clock, at: Nanoseconds) -> Result<Reading> {
        let read = |id| process_usage(id).ok_or(format!("cannot read process {id} in /proc"));
        let broker = clock.process.map(read).transpose()?;
        Ok(Reading { at, count: self.count(), idle: clock.idle, broker })
    }
}

fn process_usage(id: u32) -> Option<(f64, u64)> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    // After the name, which may hold spaces, user and system time are the 12th and 13th fields.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: f64 = times.map(|time| time.parse::<f64>().ok()).sum::<Option<_>>()?;
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kibibytes: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some((ticks / TICKS_PER_SECOND, kibibytes * 1024))
}

//! What is measured, between the end of the warm-up and the end of the duration.
//!
//! A message counts towards the rate if it arrives in that span, and towards latency if it was due
//! in it, however late it arrives. So a stall near the end is not hidden. One that was due in it
//! and never sent counts with the time that it had waited by the end.

use std::fs;
use std::io::{self, IsTerminal};
use std::time::Duration;

use super::clock::{Clock, Nanoseconds, TICK, nanoseconds};
use super::latencies::Latencies;
use super::report::{BrokerCost, Report, Second, grouped, microseconds_at};
use super::workload::Side;
use super::{Result, Workload};

const PROGRESS_INTERVAL: Nanoseconds = 500_000_000;
const SECOND: Nanoseconds = 1_000_000_000;
/// A last second shorter than this is joined to the one before, since its rate would be noise.
const SHORTEST_SECOND: Nanoseconds = SECOND / 4;
/// The unit of CPU time in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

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
    workload: Workload,
    start: Nanoseconds,
    /// Never, if the workload has a count.
    pub end: Nanoseconds,
    /// A paced run lasts this long at least, since its last message takes a whole interval too.
    pub schedule_end: Nanoseconds,
    arrivals: u64,
    confirms: u64,
    late: u64,
    unsent: u64,
    each_second: Vec<Second>,
    /// When the current second began, and the count then.
    second_began: (Nanoseconds, u64),
    previous_second_began: (Nanoseconds, u64),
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
        let start = match workload.side {
            // Every message counts, whenever the other host says that it was due.
            Some(Side::Consumers) => 0,
            _ if workload.count > 0 || workload.rate > 0 => now,
            _ => now + nanoseconds(workload.warm_up),
        };
        let end =
            if workload.count > 0 { u64::MAX } else { start + nanoseconds(workload.duration) };
        let asked_rate = if workload.backlog { 0 } else { workload.rate };
        let schedule_end = match workload.count {
            _ if asked_rate == 0 => start,
            0 => end,
            count => start.saturating_add((count as f64 * 1e9 / asked_rate as f64) as u64),
        };
        let mut meter = Self {
            name: format!("{}{phase}{}", workload.name, workload.changes),
            unit,
            workload: workload.clone(),
            start,
            end,
            schedule_end,
            arrivals: 0,
            confirms: 0,
            late: 0,
            unsent: 0,
            each_second: Vec::new(),
            second_began: (start, 0),
            previous_second_began: (start, 0),
            latencies,
            confirm_latencies,
            first: None,
            last: None,
            shown: io::stderr().is_terminal().then_some((now, 0)),
        };
        meter.watch(clock, now)?;
        Ok(meter)
    }

    /// For the warm-up of a paced run, which ends before anything is measured.
    pub fn for_warm_up(workload: &Workload, clock: &Clock) -> Result<Self> {
        let meter = Self::new(workload, "", "deliveries", clock)?;
        let end = meter.start + nanoseconds(workload.warm_up);
        Ok(Self { start: end, end, schedule_end: end, first: None, ..meter })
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

    pub fn never_sent(&mut self, due: Nanoseconds, count: u64) {
        let waited = self.end.saturating_sub(due);
        self.unsent += count;
        self.latencies.record(waited, count * self.workload.copies());
        if self.workload.confirm + self.workload.transaction > 0 {
            self.confirm_latencies.record(waited, count);
        }
    }

    /// Where the publishers are on another host, the span begins with their first message.
    pub fn awaits_other_side(&self) -> bool {
        self.workload.side == Some(Side::Consumers) && self.arrivals == 0
    }

    /// Until the span or a second begins or ends, which [`watch`](Self::watch) must not miss.
    pub fn time_left(&self, now: Nanoseconds) -> Duration {
        if self.awaits_other_side() {
            return Duration::from_millis(1);
        }
        let edges = [self.start, self.second_began.0 + SECOND, self.end];
        let edge = edges.into_iter().filter(|&edge| edge > now).min();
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
        if self.first.is_none() && now >= self.start || self.awaits_other_side() {
            self.first = Some(self.read(clock, now)?);
            self.second_began = (now, self.count());
        } else if self.last.is_none() && now >= self.end {
            self.last = Some(self.read(clock, now)?);
        } else if self.last.is_none() && now >= self.second_began.0 + SECOND {
            self.end_second(now, self.count());
        }
        if let Some((then, count)) = self.shown.filter(|shown| now > shown.0 + PROGRESS_INTERVAL) {
            let rate = grouped((self.count() - count) as f64 * 1e9 / (now - then) as f64);
            let phase = if self.first.is_none() { "warming up" } else { "measuring" };
            eprint!("\x1b[K{}: {phase}, {rate} {} a second\r", self.name, self.unit);
            self.shown = Some((now, self.count()));
        }
        Ok(())
    }

    pub fn finish(mut self, clock: &Clock, broker_version: Option<String>) -> Result<Report> {
        let last = self.last.map_or_else(|| self.read(clock, clock.now()), Ok)?;
        let first = self.first.filter(|first| first.count < last.count);
        let first = first.ok_or("nothing arrived within the duration: give a longer one")?;
        if self.shown.is_some() {
            eprint!("\x1b[K");
        }
        let (span, count) = ((last.at - first.at) as f64, last.count - first.count);
        if last.at < self.second_began.0 + SHORTEST_SECOND && self.each_second.pop().is_some() {
            self.second_began = self.previous_second_began;
            self.latencies.reopen_previous_second()?;
            self.confirm_latencies.reopen_previous_second()?;
        }
        self.end_second(last.at, last.count);
        let mut report = Report {
            broker_version,
            unix_time: first.at / SECOND,
            settings: self.workload.settings.clone(),
            each_second: self.each_second,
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
        report.warn(&self.workload, self.late, self.unsent);
        Ok(report)
    }

    fn end_second(&mut self, now: Nanoseconds, count: u64) {
        let (began, count_before) = std::mem::replace(&mut self.second_began, (now, count));
        self.previous_second_began = (began, count_before);
        let figures = |it: &_| [0.5, 0.99, 1.0].map(|quantile| microseconds_at(it, quantile));
        let [p50_us, p99_us, max_us] = self.latencies.end_second(figures).unwrap_or_default();
        self.each_second.push(Second {
            end: self.first.map_or(0, |first| now - first.at) as f64 / 1e9,
            rate: (count - count_before) as f64 * 1e9 / (now - began).max(1) as f64,
            p50_us,
            p99_us,
            max_us,
            confirm_max_us: self.confirm_latencies.end_second(|it| it.max() as f64 / 1e3),
        });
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

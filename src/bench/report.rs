//! The outcome of a run, for people and for programs.

use std::collections::BTreeMap;
use std::fmt;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

use super::sweep::Bound;
use super::workload::{Side, Workload};

const PERCENTILES: [(&str, f64); 6] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("p99.99", 0.9999), ("max", 1.0)];
/// A generator that works for more than this share of the time may be what sets the rate.
const BUSY_LIMIT: f64 = 0.95;
/// A paced run below this share of its rate has fallen behind.
const PACE_LIMIT: f64 = 0.95;
/// A percentile is given only if at least this many samples lie above it.
pub const SAMPLES_ABOVE: f64 = 5.0;
/// Linux counts CPU time in steps of 10 ms, so less than this is too coarse.
const LEAST_CPU_SECONDS: f64 = 0.1;
pub const UNITS: [&str; 3] = ["deliveries", "confirms", "cycles"];
pub const NOT_REACHED: &str = "the rate that was asked for was not reached";

#[derive(Clone)]
pub struct Report {
    /// Its name, and the flags that altered it.
    pub workload: String,
    pub broker: String,
    pub broker_version: Option<String>,
    /// When the measuring began, in seconds since 1970.
    pub unix_time: u64,
    /// Every flag in force, with its value.
    pub settings: BTreeMap<String, String>,
    pub each_second: Vec<Second>,
    /// What `count` counts.
    pub unit: &'static str,
    pub count: u64,
    pub seconds: f64,
    /// Nanoseconds from due to delivered, or for one cycle.
    pub latency: Option<Histogram<u64>>,
    /// Nanoseconds from due to confirmed or committed.
    pub confirm_latency: Option<Histogram<u64>>,
    /// The share of the time that the generator did not sleep.
    pub generator_busy: f64,
    pub broker_cost: Option<BrokerCost>,
    pub warnings: Vec<String>,
}

/// One second of a run; the last may be shorter or a little longer. A latency belongs to the second in which it ended.
#[derive(Clone)]
pub struct Second {
    /// In seconds since the measuring began.
    pub end: f64,
    pub rate: f64,
    pub p50_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub max_us: Option<f64>,
    pub confirm_max_us: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct BrokerCost {
    pub cpu_seconds: f64,
    /// Bytes.
    pub resident_before: u64,
    pub resident_after: u64,
}

impl Report {
    pub fn rate(&self) -> f64 {
        self.count as f64 / self.seconds
    }

    /// Messages a second, or zero if the run was not paced.
    pub fn asked_rate(&self) -> u64 {
        self.settings.get("rate").and_then(|rate| rate.parse().ok()).unwrap_or(0)
    }

    /// Set if the run was a step of a sweep.
    pub fn bound(&self) -> Option<Bound> {
        self.settings.get("sweep")?.parse().ok()
    }

    pub(super) fn histograms(&self) -> impl Iterator<Item = (&'static str, &Histogram<u64>)> {
        let kinds = [("latency", &self.latency), ("confirm", &self.confirm_latency)];
        kinds.into_iter().filter_map(|(kind, histogram)| Some((kind, histogram.as_ref()?)))
    }

    /// Its figures as multiples of those of `base`, which ran the same workload.
    pub fn compared_with(&self, base: &Self) -> String {
        let mut text = format!(
            "{}: {} has {:.2} times the rate",
            self.workload,
            self.broker,
            self.rate() / base.rate()
        );
        let p99 = |report: &Self| microseconds_at(report.histograms().next()?.1, 0.99);
        if let Some((ours, theirs)) = p99(self).zip(p99(base)) {
            text += &format!(" and {:.2} times the p99", ours / theirs);
        }
        format!("{text} of {}", base.broker)
    }

    /// Adds a warning for each thing that makes the figures mean less than they seem to.
    pub(super) fn warn(&mut self, workload: &Workload, sent_late: u64, unsent: u64) {
        let asked_rate = if workload.backlog { 0 } else { workload.rate };
        let messages = self.count / if self.unit == "confirms" { 1 } else { workload.copies() };
        let is_rabbitmq = self.broker_version.as_ref().is_some_and(|it| it.starts_with("RabbitMQ"));
        let due = asked_rate as f64 * workload.duration.as_secs_f64();
        let unsent_warning = format!(
            "{:.0}% of the messages were still unsent at the end, so true latencies are higher",
            (unsent as f64 * 100.0 / due).clamp(1.0, 100.0)
        );
        let warnings = [
            // A paced generator spins between messages, so it is judged by how many it sent late.
            (
                asked_rate == 0 && self.generator_busy > BUSY_LIMIT,
                "the generator was hardly ever idle, so it may be the limit",
            ),
            (
                sent_late * 100 > messages,
                "the generator sent over 1% of the messages more than 1 ms late",
            ),
            // Where the span's ends fall between two due times can cost it one message.
            (((messages + 1) as f64) < asked_rate as f64 * self.seconds * PACE_LIMIT, NOT_REACHED),
            (unsent > 0, &unsent_warning),
            (
                is_rabbitmq && workload.is_unsynced_on_rabbitmq(),
                "RabbitMQ confirms these messages without syncing them; --queue-type quorum syncs",
            ),
            (
                self.broker_cost.is_some_and(|cost| cost.cpu_seconds < LEAST_CPU_SECONDS),
                "the broker used too little CPU time to measure it well",
            ),
            (
                workload.side == Some(Side::Consumers),
                "latencies include any difference between the clocks of the two hosts",
            ),
        ];
        self.warnings.extend(warnings.iter().filter(|it| it.0).map(|it| it.1.to_owned()));
    }

    pub fn to_json(&self) -> Value {
        let percentiles = |histogram| Value::from_iter(percentiles(histogram));
        let resident = self.broker_cost.map(|cost| [cost.resident_before, cost.resident_after]);
        json!({
            "workload": self.workload,
            "broker": self.broker,
            "broker_version": self.broker_version,
            "unix_time": self.unix_time,
            "settings": self.settings,
            "each_second": Value::from_iter(self.each_second.iter().map(Second::to_json)),
            "unit": self.unit,
            "count": self.count,
            "seconds": self.seconds,
            "rate": self.rate(),
            "latency_us": self.latency.as_ref().map(percentiles),
            "confirm_latency_us": self.confirm_latency.as_ref().map(percentiles),
            "generator_busy": self.generator_busy,
            "broker_cpu_seconds": self.broker_cost.map(|cost| cost.cpu_seconds),
            "broker_resident_bytes": resident,
            "warnings": self.warnings,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, broker, unit, seconds, .. } = self;
        let (rate, count) = (grouped(self.rate()), grouped(self.count as f64));
        write!(out, "{workload} on {broker}: {rate} {unit} a second ({count} in {seconds:.2} s)")?;
        if self.bound().is_some() {
            write!(out, ", asked for {}", grouped(self.asked_rate() as f64))?;
        }
        for (label, histogram) in self.histograms() {
            write!(out, "\n  {label} µs")?;
            percentiles(histogram)
                .try_for_each(|(name, value)| write!(out, "  {name} {}", grouped(value)))?;
        }
        if let Some(cost) = self.broker_cost {
            let each = grouped(cost.cpu_seconds * 1e9 / self.count as f64);
            let (busy, resident) =
                (cost.cpu_seconds / seconds * 100.0, cost.resident_after as f64 / 1048576.0);
            write!(
                out,
                "\n  broker      {each} ns of CPU each, {busy:.0}% of a core, {resident:.1} MiB"
            )?;
        }
        self.warnings.iter().try_for_each(|warning| write!(out, "\n  warning: {warning}"))
    }
}

impl Second {
    fn to_json(&self) -> Value {
        json!({
            "end": self.end,
            "rate": self.rate,
            "p50_us": self.p50_us,
            "p99_us": self.p99_us,
            "max_us": self.max_us,
            "confirm_max_us": self.confirm_max_us,
        })
    }
}

impl fmt::Display for Second {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:6.1} s {:>11} a second", self.end, grouped(self.rate))?;
        let names = ["p50", "p99", "max", "confirm max"];
        let values = [self.p50_us, self.p99_us, self.max_us, self.confirm_max_us];
        let mut known = names.into_iter().zip(values).filter_map(|(name, it)| Some((name, it?)));
        known.try_for_each(|(name, value)| write!(out, "  {name} {} µs", grouped(value)))
    }
}

/// The maximum is known from any one sample.
pub fn samples_needed(quantile: f64) -> f64 {
    if quantile == 1.0 { 1.0 } else { (SAMPLES_ABOVE / (1.0 - quantile)).round() }
}

/// `None` if there are too few samples for that quantile.
pub fn microseconds_at(histogram: &Histogram<u64>, quantile: f64) -> Option<f64> {
    let is_known = histogram.len() as f64 >= samples_needed(quantile);
    is_known.then(|| histogram.value_at_quantile(quantile) as f64 / 1e3)
}

/// In microseconds.
fn percentiles(histogram: &Histogram<u64>) -> impl Iterator<Item = (&'static str, f64)> {
    let known = |(name, quantile)| Some((name, microseconds_at(histogram, quantile)?));
    PERCENTILES.into_iter().filter_map(known)
}

/// Rounded, with commas between the thousands.
pub fn grouped(number: f64) -> String {
    let mut text = format!("{number:.0}");
    (1..text.len()).rev().skip(2).step_by(3).for_each(|place| text.insert(place, ','));
    text
}

//! The outcome of a run, for people and for programs.

use std::fmt;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

const PERCENTILES: [(&str, f64); 6] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("p99.99", 0.9999), ("max", 1.0)];
/// A generator that works for more than this share of the time may be what sets the rate.
const BUSY_LIMIT: f64 = 0.95;
/// A paced run below this share of its rate has fallen behind.
const PACE_LIMIT: f64 = 0.95;

pub struct Report {
    pub workload: String,
    pub broker: String,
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
    pub warnings: Vec<&'static str>,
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

    /// A paced generator spins between messages, so it is judged by how many it sent late.
    pub(super) fn warn(&mut self, asked_rate: u64, copies: u64, sent_late: u64) {
        if asked_rate == 0 && self.generator_busy > BUSY_LIMIT {
            self.warnings.push("the generator was hardly ever idle, so it may be the limit");
        }
        if sent_late * 100 > self.count {
            self.warnings.push("the generator sent over 1% of the messages more than 1 ms late");
        }
        // Where the span's ends fall between two due times can cost it one message.
        if ((self.count / copies + 1) as f64) < asked_rate as f64 * self.seconds * PACE_LIMIT {
            self.warnings.push("the rate that was asked for was not reached");
        }
    }

    pub fn to_json(&self) -> Value {
        let percentiles = |histogram| Value::from_iter(percentiles(histogram));
        let resident = self.broker_cost.map(|cost| [cost.resident_before, cost.resident_after]);
        json!({
            "workload": self.workload,
            "broker": self.broker,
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
        for (label, histogram) in [("latency", &self.latency), ("confirm", &self.confirm_latency)] {
            let Some(histogram) = histogram else { continue };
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

/// In microseconds.
fn percentiles(histogram: &Histogram<u64>) -> impl Iterator<Item = (&'static str, f64)> {
    PERCENTILES
        .into_iter()
        .map(|(name, quantile)| (name, histogram.value_at_quantile(quantile) as f64 / 1e3))
}

/// Rounded, with commas between the thousands.
pub fn grouped(number: f64) -> String {
    let mut text = format!("{number:.0}");
    (1..text.len()).rev().skip(2).step_by(3).for_each(|place| text.insert(place, ','));
    text
}

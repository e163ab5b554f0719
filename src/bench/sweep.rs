//! The search for the highest rate at which a percentile of latency stays within a bound.

use std::fmt;
use std::str::FromStr;

use super::report::{NOT_REACHED, Report, grouped};
use super::{Result, Workload};

const FIRST_RATE: u64 = 1000;
pub const HIGHEST_RATE: u64 = 1_000_000_000;
/// Halving the last doubling this often finds the rate to within an eighth.
const BISECTIONS: u32 = 3;

/// Written as `p99=5ms`.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    percentile: f64,
    nanoseconds: f64,
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let parse = || {
            let (percentile, time) = text.strip_prefix('p')?.split_once('=')?;
            let mut units = [("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)].into_iter();
            let nanoseconds = units.find_map(|(unit, scale)| {
                Some(time.strip_suffix(unit)?.parse::<f64>().ok()? * scale)
            })?;
            let percentile = percentile.parse().ok().filter(|&it| it > 0.0 && it <= 100.0)?;
            (nanoseconds > 0.0).then_some(Self { percentile, nanoseconds })
        };
        parse().ok_or("expected a percentile and a time in us, ms or s, such as p99=5ms")
    }
}

impl Bound {
    /// A run's latency at this percentile, in nanoseconds.
    pub fn latency_of(self, run: &Report) -> Option<f64> {
        Some(run.latency.as_ref()?.value_at_percentile(self.percentile) as f64)
    }

    fn is_held_by(self, run: &Report) -> bool {
        self.latency_of(run).is_some_and(|latency| latency <= self.nanoseconds)
            && !run.warnings.iter().any(|warning| warning == NOT_REACHED)
    }
}

/// Calls `run` at rates that double until the bound is passed, and then at rates in between.
/// A workload without `--sweep` is run once, as it is.
pub fn sweep(
    workload: &Workload,
    mut run: impl FnMut(&Workload) -> Result<Vec<Report>>,
) -> Result<()> {
    let Some(bound) = workload.sweep else { return run(workload).map(drop) };
    let mut holds = |rate: u64| -> Result<bool> {
        let mut paced = Workload { rate, ..workload.clone() };
        paced.settings.insert("rate".into(), rate.to_string());
        Ok(run(&paced)?.first().is_some_and(|report| bound.is_held_by(report)))
    };
    let (mut held, mut next) = (0, if workload.rate > 0 { workload.rate } else { FIRST_RATE });
    while next <= HIGHEST_RATE && holds(next)? {
        (held, next) = (next, next * 2);
    }
    for _ in 0..BISECTIONS {
        let middle = held.midpoint(next);
        if middle == held || middle > HIGHEST_RATE {
            break;
        }
        (held, next) = if holds(middle)? { (middle, next) } else { (held, middle) };
    }
    Ok(())
}

/// The runs of one sweep on one broker, by rising rate. It is displayed as its outcome.
pub struct Sweep<'a> {
    pub(super) bound: Bound,
    pub(super) runs: Vec<&'a Report>,
}

impl<'a> Sweep<'a> {
    pub fn all_in(reports: &'a [Report]) -> Vec<Self> {
        let mut sweeps: Vec<Self> = Vec::new();
        for report in reports {
            let Some(bound) = report.bound() else { continue };
            let is_its_sweep = |sweep: &&mut Self| {
                sweep.runs[0].broker == report.broker && sweep.runs[0].workload == report.workload
            };
            match sweeps.iter_mut().find(is_its_sweep) {
                Some(sweep) => sweep.runs.push(report),
                None => sweeps.push(Self { bound, runs: vec![report] }),
            }
        }
        sweeps.iter_mut().for_each(|sweep| sweep.runs.sort_by_key(|run| run.asked_rate()));
        sweeps
    }

    /// The highest rate that held the bound, as did every lower one.
    pub fn highest_rate(&self) -> Option<u64> {
        let held = self.runs.iter().take_while(|run| self.bound.is_held_by(run));
        held.last().map(|run| run.asked_rate())
    }

    pub fn to_json(&self) -> serde_json::Value {
        let Report { workload, broker, .. } = self.runs[0];
        serde_json::json!({"workload": workload, "broker": broker, "highest_rate": self.highest_rate()})
    }
}

impl fmt::Display for Sweep<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} on {}: ", self.runs[0].workload, self.runs[0].broker)?;
        match self.highest_rate() {
            Some(rate) => write!(out, "holds up to {} messages a second", grouped(rate as f64)),
            None => write!(out, "holds at none of the rates tried"),
        }
    }
}

//! The search for the highest rate at which a percentile of latency stays within a bound.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::report::{NOT_REACHED, Report, grouped, microseconds_at, samples_needed};
use super::{Result, Workload};

const FIRST_RATE: u64 = 1000;
pub const HIGHEST_RATE: u64 = 1_000_000_000;
/// Halving the last doubling this often finds the rate to within an eighth.
const BISECTIONS: u32 = 3;

/// Written as `p99=5ms`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub(super) percentile: f64,
    pub(super) microseconds: f64,
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let parse = || {
            let (percentile, time) = text.strip_prefix('p')?.split_once('=')?;
            let mut units = [("us", 1.0), ("µs", 1.0), ("ms", 1e3), ("s", 1e6)].into_iter();
            let microseconds = units.find_map(|(unit, scale)| {
                Some(time.strip_suffix(unit)?.parse::<f64>().ok()? * scale)
            })?;
            let percentile = percentile.parse().ok().filter(|&it| it > 0.0 && it <= 100.0)?;
            (microseconds > 0.0 && microseconds < 1e12).then_some(Self { percentile, microseconds })
        };
        parse().ok_or("expected a percentile and a time in us, ms or s, such as p99=5ms")
    }
}

impl Bound {
    /// A run's latency at this percentile, in microseconds, if it has enough samples.
    pub(super) fn latency_of(self, run: &Report) -> Option<f64> {
        microseconds_at(run.latency.as_ref()?, self.percentile / 100.0)
    }

    /// The lowest rate at which a step has enough samples for the percentile, with 1% to spare.
    pub(super) fn lowest_rate(self, step: Duration) -> u64 {
        (1.01 * samples_needed(self.percentile / 100.0) / step.as_secs_f64()).ceil() as u64
    }

    fn is_held_by(self, run: &Report) -> bool {
        self.latency_of(run).is_some_and(|latency| latency <= self.microseconds)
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
        let mut step = || run(&paced).map(|reports| reports.iter().any(|it| bound.is_held_by(it)));
        // A step that fails is repeated, so that one pause of the machine does not set the result.
        Ok(step()? || step()?)
    };
    let lowest = bound.lowest_rate(workload.duration);
    let first = if workload.rate > 0 { workload.rate } else { FIRST_RATE.max(lowest) };
    let (mut held, mut next) = (0, first);
    while next <= HIGHEST_RATE && holds(next)? {
        (held, next) = (next, next * 2);
    }
    for _ in 0..BISECTIONS {
        let middle = held.midpoint(next);
        if middle == held || !(lowest..=HIGHEST_RATE).contains(&middle) {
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

    /// The runs at each rate: one, or two if the first did not hold.
    pub(super) fn steps(&self) -> impl Iterator<Item = &[&'a Report]> {
        self.runs.chunk_by(|one, next| one.asked_rate() == next.asked_rate())
    }

    fn is_held_in(&self, step: &[&Report]) -> bool {
        step.iter().any(|run| self.bound.is_held_by(run))
    }

    /// The highest rate that held the bound, as did every lower one.
    pub fn highest_rate(&self) -> Option<u64> {
        self.steps().take_while(|step| self.is_held_in(step)).last().map(|it| it[0].asked_rate())
    }

    /// The repeat of the lowest step that failed twice. A sweep that was cut short may have none.
    fn deciding_run(&self) -> Option<&Report> {
        self.steps().find(|step| !self.is_held_in(step))?.get(1).copied()
    }

    /// The outcome, without warnings.
    pub(super) fn verdict(&self) -> String {
        let extent = if self.deciding_run().is_some() { "up to" } else { "at least" };
        let outcome = match self.highest_rate() {
            Some(rate) => format!("{extent} {} messages a second", grouped(rate as f64)),
            None => "at none of the rates tried".into(),
        };
        format!("{} on {}: holds {outcome}", self.runs[0].workload, self.runs[0].broker)
    }

    pub fn to_json(&self) -> serde_json::Value {
        let Report { workload, broker, .. } = self.runs[0];
        serde_json::json!({
            "workload": workload,
            "broker": broker,
            "highest_rate": self.highest_rate(),
            "limit_found": self.deciding_run().is_some(),
            "warnings": self.deciding_run().map_or(Vec::new(), warnings_with_rate),
        })
    }
}

impl fmt::Display for Sweep<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warnings = self.deciding_run().map_or(Vec::new(), warnings_with_rate);
        write!(out, "{}", self.verdict())?;
        warnings.iter().try_for_each(|warning| write!(out, "\n  warning: {warning}"))
    }
}

pub fn warnings_with_rate(run: &Report) -> Vec<String> {
    let rate = grouped(run.asked_rate() as f64);
    run.warnings.iter().map(|warning| format!("at {rate}, {warning}")).collect()
}

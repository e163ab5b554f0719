//! The plots of reports. Each keeps the warnings of the runs that it shows.

use super::chart::{Chart, Line, Scale, draw};
use super::report::{Report, SAMPLES_ABOVE, Second, grouped};
use super::sweep::{Sweep, warnings_with_rate};

const POINTS: u32 = 200;
/// The percentile axis ends at 99.99%, which one sample in this many exceeds.
const RAREST: f64 = 10_000.0;
const LATENCY: Scale = Scale::Logarithmic(duration);

/// Latency against rate for the sweeps among `reports`, and by percentile for the other runs.
pub fn plot(reports: &[Report]) -> String {
    let sweeps = Sweep::all_in(reports);
    let by_rate = sweeps.chunk_by(|one, next| one.bound == next.bound).map(|sweeps| Chart {
        title: format!(
            "p{} latency against the rate asked for, in messages a second",
            sweeps[0].bound.percentile
        ),
        bound: Some(sweeps[0].bound.microseconds),
        x: Scale::Logarithmic(grouped),
        y: LATENCY,
        lines: sweeps.iter().map(sweep_line).collect(),
    });
    let single_runs = reports.iter().filter(|report| report.bound().is_none());
    let by_percentile = Chart {
        title: "Latency by percentile".into(),
        bound: None,
        x: Scale::Logarithmic(|one_in| format!("{}%", (1e4 - 1e4 / one_in).round() / 100.0)),
        y: LATENCY,
        lines: single_runs.flat_map(percentile_lines).collect(),
    };
    let charts = by_rate.chain([by_percentile]).filter(|chart| !chart.lines.is_empty());
    draw(&Vec::from_iter(charts))
}

/// The rate and the longest latencies of each second, which show when a stall came.
pub fn plot_seconds(reports: &[Report]) -> String {
    let chart = |title: &str, y, value: fn(&Second) -> Option<f64>| {
        let line = |report: &Report| {
            let points = report.each_second.iter().map(|it| Some((it.end, value(it)?)));
            line(report, "", points.collect())
        };
        let x = Scale::Linear(|seconds| format!("{seconds} s"));
        Chart {
            title: title.into(),
            bound: None,
            x,
            y,
            lines: reports.iter().filter_map(line).collect(),
        }
    };
    let charts = [
        chart("Rate in each second", Scale::Linear(grouped), |second| Some(second.rate)),
        chart("Longest latency in each second", LATENCY, |second| second.max_us),
        chart("Longest confirm in each second", LATENCY, |second| second.confirm_max_us),
    ];
    draw(&Vec::from_iter(charts.into_iter().filter(|chart| !chart.lines.is_empty())))
}

fn line(report: &Report, kind: &str, points: Vec<Option<(f64, f64)>>) -> Option<Line> {
    let Report { broker, workload, .. } = report;
    let legend = format!("{broker}, {workload}{kind}: {} a second", grouped(report.rate()));
    points.iter().any(Option::is_some).then(|| Line {
        legend,
        warnings: report.warnings.clone(),
        points,
    })
}

/// Each line ends where its samples run out.
fn percentile_lines(report: &Report) -> impl Iterator<Item = Line> {
    let kinds = [("", &report.latency), (", confirms", &report.confirm_latency)];
    kinds.into_iter().filter_map(|(kind, histogram)| {
        let histogram = histogram.as_ref()?;
        let rarest = (histogram.len() as f64 / SAMPLES_ABOVE).clamp(1.0, RAREST);
        let point = |step| {
            let one_in = libm::pow(rarest, f64::from(step) / f64::from(POINTS));
            Some((one_in, histogram.value_at_quantile(1.0 - 1.0 / one_in) as f64 / 1e3))
        };
        let last_step = if rarest > 1.0 { POINTS } else { 0 };
        line(report, kind, (0..=last_step).map(point).collect())
    })
}

/// A step that was repeated is shown by its second run.
fn sweep_line(sweep: &Sweep) -> Line {
    let runs = || sweep.steps().filter_map(|step| step.last().copied());
    let point = |run: &Report| Some((run.asked_rate() as f64, sweep.bound.latency_of(run)?));
    Line {
        legend: sweep.verdict(),
        warnings: runs().flat_map(warnings_with_rate).collect(),
        points: runs().map(point).collect(),
    }
}

fn duration(microseconds: f64) -> String {
    let mut units = [("s", 1e6), ("ms", 1e3)].into_iter();
    let (unit, scale) = units.find(|unit| microseconds >= unit.1).unwrap_or(("µs", 1.0));
    format!("{:.0} {unit}", microseconds / scale)
}

//! Latency by percentile as an SVG, one line for each report. Both axes are logarithmic.

use super::report::{Report, grouped};

/// The edges of the area that holds the lines.
const LEFT: f64 = 90.0;
const RIGHT: f64 = 740.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 360.0;
const LINE_HEIGHT: f64 = 20.0;
/// Each further nine takes the same width.
const NINES: [&str; 5] = ["0%", "90%", "99%", "99.9%", "99.99%"];
const POINTS: u32 = 200;
/// These can be told apart with any kind of colour vision.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000"];

pub fn plot(reports: &[Report]) -> String {
    let curves: Vec<_> =
        reports.iter().filter_map(|report| Some((report, curve(report)?))).collect();
    let powers = || curves.iter().flat_map(|(_, curve)| curve).copied();
    let low = powers().reduce(f64::min).unwrap_or(0.0).floor();
    let high = powers().fold(low + 1.0, f64::max).ceil();
    let height_of = |power: f64| BOTTOM - (power - low) / (high - low) * (BOTTOM - TOP);

    let (width, height) = (RIGHT + 40.0, BOTTOM + LINE_HEIGHT * (curves.len() + 3) as f64);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n"
    );
    svg += &label(LEFT, TOP - 16.0, "start", "Latency by percentile");
    for power in (low as i32..=high as i32).map(f64::from) {
        let y = height_of(power);
        svg += &format!("<path d='M{LEFT} {y:.1}H{RIGHT}' stroke='#ddd'/>\n");
        svg += &label(LEFT - 8.0, y + 4.0, "end", &duration(power));
    }
    for (index, percentile) in NINES.iter().enumerate() {
        let x = across(index as f64 / (NINES.len() - 1) as f64);
        svg += &format!("<path d='M{x} {TOP}V{BOTTOM}' stroke='#ddd'/>\n");
        svg += &label(x, BOTTOM + LINE_HEIGHT, "middle", percentile);
    }
    for (index, (report, curve)) in curves.iter().enumerate() {
        let point = |(step, &power)| {
            format!("{:.1},{:.1} ", across(f64::from(step) / f64::from(POINTS)), height_of(power))
        };
        let points: String = (0..=POINTS).zip(curve).map(point).collect();
        let (colour, y) =
            (COLOURS[index % COLOURS.len()], BOTTOM + LINE_HEIGHT * (index as f64 + 2.5));
        svg += &format!(
            "<path d='M{points}M{LEFT} {y}h24' fill='none' stroke='{colour}' stroke-width='2'/>\n"
        );
        let legend =
            format!("{}, {}: {} a second", report.broker, report.workload, grouped(report.rate()));
        svg += &label(LEFT + 32.0, y + 4.0, "start", &legend);
    }
    svg + "</svg>\n"
}

/// From left to right, latency in microseconds as a power of ten.
fn curve(report: &Report) -> Option<Vec<f64>> {
    let histogram = report.latency.as_ref().or(report.confirm_latency.as_ref())?;
    let power = |step| {
        let nines = f64::from(step) / f64::from(POINTS) * (NINES.len() - 1) as f64;
        let nanoseconds = histogram.value_at_quantile(1.0 - libm::exp10(-nines));
        libm::log10((nanoseconds as f64 / 1e3).max(1.0))
    };
    Some((0..=POINTS).map(power).collect())
}

fn across(share: f64) -> f64 {
    LEFT + share * (RIGHT - LEFT)
}

fn duration(power: f64) -> String {
    let (unit, scale) =
        [("s", 6.0), ("ms", 3.0)].into_iter().find(|unit| power >= unit.1).unwrap_or(("µs", 0.0));
    format!("{:.0} {unit}", libm::exp10(power - scale))
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(char::is_control, " ");
    format!("<text x='{x}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n")
}

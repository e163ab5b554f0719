//! Line charts as SVG.

/// The edges of the area that holds the lines.
const LEFT: f64 = 90.0;
const RIGHT: f64 = 740.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 360.0;
const LINE_HEIGHT: f64 = 20.0;
/// These can be told apart with any kind of colour vision.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000"];
const LINEAR_STEPS: f64 = 5.0;
/// A longer legend is wrapped, since the picture's edge would cut it off.
const LEGEND_CHARACTERS: usize = 90;

/// How an axis is divided, and how its marks are labelled.
#[derive(Clone, Copy)]
pub enum Scale {
    /// From zero.
    Linear(fn(f64) -> String),
    /// In powers of ten. Values below 1 are drawn as 1.
    Logarithmic(fn(f64) -> String),
}

pub struct Line {
    pub legend: String,
    /// Shown under the legend.
    pub warnings: Vec<String>,
    /// `None` leaves a gap.
    pub points: Vec<Option<(f64, f64)>>,
}

pub struct Chart {
    pub title: String,
    /// A height that is marked with a dashed line.
    pub bound: Option<f64>,
    pub x: Scale,
    pub y: Scale,
    pub lines: Vec<Line>,
}

/// A scale that is fitted to some values. It has two marks at least.
struct Axis {
    scale: Scale,
    marks: Vec<f64>,
}

impl Axis {
    fn fit(scale: Scale, values: impl Iterator<Item = f64> + Clone) -> Self {
        let (least, most) = (values.clone().reduce(f64::min), values.fold(1.0, f64::max));
        let marks = match scale {
            Scale::Linear(_) => {
                let power = libm::exp10(logarithm(most / LINEAR_STEPS).floor());
                let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
                let step = steps.find(|step| step * LINEAR_STEPS >= most).unwrap_or(power * 10.0);
                (0..=(most / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
            }
            Scale::Logarithmic(_) => {
                let low = logarithm(least.unwrap_or(1.0)) as u32;
                let high = (logarithm(most).ceil() as u32).max(low + 1);
                (low..=high).map(|power| libm::exp10(power.into())).collect()
            }
        };
        Self { scale, marks }
    }

    /// Where a value lies: 0 at the first mark and 1 at the last.
    fn share(&self, value: f64) -> f64 {
        let (low, high) = (self.marks[0], self.marks[self.marks.len() - 1]);
        match self.scale {
            Scale::Linear(_) => value / high,
            Scale::Logarithmic(_) => logarithm(value / low) / logarithm(high / low),
        }
    }

    fn name(&self, mark: f64) -> String {
        let (Scale::Linear(name) | Scale::Logarithmic(name)) = self.scale;
        name(mark)
    }
}

/// One picture with the charts one below the other.
pub fn draw(charts: &[Chart]) -> String {
    let (mut body, mut height) = (String::new(), 0.0);
    for chart in charts {
        let (svg, chart_height) = chart.draw();
        body += &format!("<g transform='translate(0 {height})'>\n{svg}</g>\n");
        height += chart_height;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {} {height}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        RIGHT + 60.0
    )
}

impl Chart {
    /// Returns its elements and its height.
    fn draw(&self) -> (String, f64) {
        let points = self.lines.iter().flat_map(|line| &line.points).flatten();
        let x_axis = Axis::fit(self.x, points.clone().map(|point| point.0));
        let y_axis = Axis::fit(self.y, points.map(|point| point.1).chain(self.bound));
        let x_of = |value| LEFT + x_axis.share(value) * (RIGHT - LEFT);
        let y_of = |value| BOTTOM - y_axis.share(value) * (BOTTOM - TOP);

        let mut svg = label(LEFT, TOP - 16.0, "start", &self.title);
        for &mark in &y_axis.marks {
            svg += &format!("<path d='M{LEFT} {:.1}H{RIGHT}' stroke='#ddd'/>\n", y_of(mark));
            svg += &label(LEFT - 8.0, y_of(mark) + 4.0, "end", &y_axis.name(mark));
        }
        for &mark in &x_axis.marks {
            svg += &format!("<path d='M{:.1} {TOP}V{BOTTOM}' stroke='#ddd'/>\n", x_of(mark));
            svg += &label(x_of(mark), BOTTOM + LINE_HEIGHT, "middle", &x_axis.name(mark));
        }
        if let Some(y) = self.bound.map(y_of) {
            svg +=
                &format!("<path d='M{LEFT} {y:.1}H{RIGHT}' stroke='#666' stroke-dasharray='4'/>\n");
            svg += &label(RIGHT + 6.0, y + 4.0, "start", "bound");
        }
        let mut row = BOTTOM + LINE_HEIGHT * 2.5;
        for (index, line) in self.lines.iter().enumerate() {
            let (colour, gap) = (COLOURS[index % COLOURS.len()], index / COLOURS.len() * 4);
            let mut path = String::new();
            for piece in line.points.split(Option::is_none) {
                for (place, &(x, y)) in piece.iter().flatten().enumerate() {
                    let (x, y) = (x_of(x), y_of(y));
                    path += &format!("{}{x:.1},{y:.1} ", if place == 0 { "M" } else { "" });
                    if piece.len() == 1 {
                        svg +=
                            &format!("<circle cx='{x:.1}' cy='{y:.1}' r='4' fill='{colour}'/>\n");
                    }
                }
            }
            svg += &format!(
                "<path d='{path}M{LEFT} {row}h24' fill='none' stroke='{colour}' \
                 stroke-width='2' stroke-linecap='round' stroke-dasharray='6 {gap}'/>\n"
            );
            let warnings = line.warnings.iter().map(|warning| format!("warning: {warning}"));
            for text in std::iter::once(line.legend.clone()).chain(warnings) {
                for part in wrap(&text) {
                    svg += &label(LEFT + 32.0, row + 4.0, "start", part);
                    row += LINE_HEIGHT;
                }
            }
        }
        (svg, row)
    }
}

/// Cuts `text` into rows, at spaces where it has any.
fn wrap(mut text: &str) -> Vec<&str> {
    let mut rows = Vec::new();
    while let Some((limit, _)) = text.char_indices().nth(LEGEND_CHARACTERS) {
        let (row, rest) = text.split_at(text[..limit].rfind(' ').map_or(limit, |space| space + 1));
        rows.push(row);
        text = rest;
    }
    rows.push(text);
    rows
}

fn logarithm(value: f64) -> f64 {
    libm::log10(value.max(1.0))
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    let text = text
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(char::is_control, " ");
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>\n")
}

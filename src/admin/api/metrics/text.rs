//! Prometheus's text format.

use std::fmt::Display;
use std::io::Write;

use crate::broker::stats::Histogram;

pub type Labels<'a> = &'a [(&'a str, &'a str)];

/// Appends metrics to a response. All the samples of one metric must follow its header.
pub struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    /// Writes a metric that has one sample and no labels.
    pub fn single(&mut self, name: &str, help: &str, value: u64) {
        self.header(name, help);
        self.sample(name, &[], value);
    }

    /// Starts a counter if the name ends in `_total`, and otherwise a gauge.
    pub fn header(&mut self, name: &str, help: &str) {
        self.typed_header(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
    }

    pub fn typed_header(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.0, "# TYPE {name} {kind}\n# HELP {name} {help}");
    }

    pub fn sample(&mut self, name: &str, labels: Labels, value: u64) {
        self.write_sample(name, labels, value);
    }

    /// Writes a value that is counted in thousandths, such as milliseconds for a metric in seconds.
    pub fn thousandths(&mut self, name: &str, labels: Labels, value: u64) {
        self.write_sample(name, labels, value as f64 / 1000.0);
    }

    /// Writes a histogram's buckets and count, but not its sum. `bounds` are spelled out.
    pub fn buckets(&mut self, name: &str, labels: Labels, bounds: [&str; 8], values: &Histogram) {
        let (bucket, mut count) = (format!("{name}_bucket"), 0);
        for (bound, in_bucket) in bounds.into_iter().chain(["+Inf"]).zip(values.counts) {
            count += in_bucket;
            self.sample(&bucket, &[labels, &[("le", bound)]].concat(), count);
        }
        self.sample(&format!("{name}_count"), labels, count);
    }

    fn write_sample(&mut self, name: &str, labels: Labels, value: impl Display) {
        let output = &mut *self.0;
        output.extend(name.as_bytes());
        for (index, (label, text)) in labels.iter().enumerate() {
            _ = write!(output, "{}{label}=\"", if index == 0 { '{' } else { ',' });
            for byte in text.bytes() {
                match byte {
                    b'\\' | b'"' => output.extend([b'\\', byte]),
                    b'\n' => output.extend(b"\\n"),
                    _ => output.push(byte),
                }
            }
            output.push(b'"');
        }
        _ = writeln!(output, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

//! Prometheus's text format.

use std::io::Write;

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

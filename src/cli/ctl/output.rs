//! All output goes through here and is escaped, so that no name can move the cursor or forge a row.

use std::io::{self, ErrorKind, Write};

use serde_json::Value;

use super::{Outcome, Status};
use crate::text::is_unprintable;

/// Replaces unprintable characters with JSON's escapes, so that escaped JSON keeps its meaning.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => escaped.push_str("\\t"),
            '\n' => escaped.push_str("\\n"),
            _ if is_unprintable(character) => escaped += &format!("\\u{:04x}", character as u32),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// A string as it is, nothing for null, and anything else as JSON.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        _ => value.to_string(),
    }
}

pub fn line(text: impl AsRef<str>) -> Outcome {
    write(escape(text.as_ref()) + "\n")
}

pub fn warn(text: &str) {
    _ = writeln!(io::stderr(), "Warning: {}", escape(text));
}

/// Writes text that is already escaped. A reader that stops early, such as `head`, is no error.
pub fn write(text: String) -> Outcome {
    io::stdout().write_all(text.as_bytes()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Status::Success.because(error),
        _ => Status::Software.because(format!("cannot write the output: {error}")),
    })
}

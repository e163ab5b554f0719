//! Output and warnings. All of it comes this way, so no name can move the cursor or forge a row.

use std::io::{self, ErrorKind, Write};

use serde_json::Value;

use super::{Outcome, Status};

/// Spells out control characters, and those that turn text around. JSON stays the same JSON.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '\t' => plain.push_str("\\t"),
            '\n' => plain.push_str("\\n"),
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => plain.push_str(&format!("\\u{:04x}", letter as u32)),
            _ => plain.push(letter),
        }
    }
    plain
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
    write(plain(text.as_ref()) + "\n")
}

pub fn warn(text: &str) {
    _ = writeln!(io::stderr(), "Warning: {}", plain(text));
}

/// Writes what is plain already. A reader that has had enough, such as `head`, is no error.
pub fn write(text: String) -> Outcome {
    io::stdout().write_all(text.as_bytes()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Status::Success.because(error),
        _ => Status::Software.because(format!("cannot write the output: {error}")),
    })
}

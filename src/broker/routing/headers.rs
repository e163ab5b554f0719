//! How a headers exchange compares a binding's arguments with a message's headers.

use crate::broker::Error;
use crate::broker_error;
use crate::message::{Table, Value};

const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

pub fn check_binding(arguments: Table) -> Result<(), Error> {
    match arguments.get("x-match") {
        None => Ok(()),
        Some(mode) if mode.as_str().is_some_and(|mode| MODES.contains(&mode)) => Ok(()),
        Some(mode @ Value::Text(_)) => Err(broker_error!(
            Invalid,
            "Invalid x-match field value '{mode}'; expected one of {}",
            MODES.join(", ")
        )),
        Some(mode) => Err(broker_error!(
            Invalid,
            "Invalid x-match field type {} (value {mode}); expected longstr",
            mode.type_name()
        )),
    }
}

/// A message's headers, sorted so that each binding finds its keys quickly.
pub struct Headers<'a>(Vec<(&'a [u8], Value<'a>)>);

impl<'a> Headers<'a> {
    pub fn new(headers: Table<'a>) -> Self {
        let mut entries: Vec<_> = headers.iter().collect();
        entries.sort_unstable_by_key(|&(key, _)| key);
        Self(entries)
    }

    pub fn satisfy(&self, arguments: Table) -> bool {
        let mode = arguments.get("x-match").and_then(Value::as_bytes).unwrap_or(b"all");
        let counts = |key: &[u8]| {
            !key.starts_with(b"x-") || (mode.ends_with(b"-with-x") && key != b"x-match")
        };
        let mut results = arguments.iter().filter(|(key, _)| counts(key)).map(|(key, wanted)| {
            // Void asks only that the key be there.
            let found = self.0.binary_search_by_key(&key, |&(key, _)| key);
            found.is_ok_and(|at| wanted == Value::Void || wanted == self.0[at].1)
        });
        if mode.starts_with(b"any") { results.any(|met| met) } else { results.all(|met| met) }
    }
}

//! The regular expressions of permissions and policies.

use regex_lite::{Regex, RegexBuilder};

use crate::broker::Error;
use crate::broker_error;

/// Unanchored, and matched in time that is linear in the name.
#[derive(Clone, Debug)]
pub struct Pattern {
    source: String,
    wanted: Regex,
    /// From a leading `^(?!...)`: the one use of look-ahead that RabbitMQ set-ups commonly make.
    excluded: Option<Regex>,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, Error> {
        let compile = |text: &str| RegexBuilder::new(text).size_limit(256 << 10).build();
        let split = source.strip_prefix("^(?!").and_then(|rest| {
            // The group ends at the first parenthesis that leaves both sides well formed.
            rest.match_indices(')').take(32).find_map(|(end, _)| {
                let excluded = compile(&format!("^(?:{})", &rest[..end])).ok()?;
                Some((compile(&format!("^{}", &rest[end + 1..])).ok()?, Some(excluded)))
            })
        });
        let (wanted, excluded) = match split {
            Some(split) => split,
            None => match compile(source) {
                Ok(wanted) => (wanted, None),
                Err(error) => {
                    return Err(broker_error!(Invalid, "invalid pattern '{source}': {error}"));
                }
            },
        };
        Ok(Self { source: source.into(), wanted, excluded })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn matches(&self, name: &str) -> bool {
        self.wanted.is_match(name) && !self.excluded.as_ref().is_some_and(|it| it.is_match(name))
    }
}

//! The regular expressions of permissions and policies.
//!
//! RabbitMQ gives these to PCRE, whose matching can take exponential time. Here they are translated
//! for `regex-lite`, which takes linear time. A pattern matches exactly the names that it matches
//! in RabbitMQ, or else it is refused.

mod bytes;
mod translate;

use regex_lite::{Regex, RegexBuilder};
use translate::Branch;

use crate::broker::Error;
use crate::broker_error;

/// The bytes that a compiled pattern may take. This also bounds the time of a match.
const MAX_COMPILED_SIZE: usize = 256 << 10;
const MAX_SOURCE_SIZE: usize = 8 << 10;

/// Matches anywhere in a name, unless it is anchored.
#[derive(Clone, Debug)]
pub struct Pattern {
    source: String,
    dialect: Dialect,
    /// A name matches the pattern if it matches one of these.
    branches: Vec<Branch<Regex>>,
}

/// How the text of a pattern is read. It is stored with the pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Pcre,
    /// That of the patterns stored by Leveret 0.1.0: `regex-lite`'s own, after an optional
    /// `^(?!...)`. To read them in another way could lock a user out or move a policy.
    RegexLite,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, Error> {
        Self::in_dialect(source, Dialect::Pcre)
    }

    pub fn in_dialect(source: &str, dialect: Dialect) -> Result<Self, Error> {
        let branches = match dialect {
            Dialect::Pcre => compile_pcre(source),
            Dialect::RegexLite => compile_regex_lite(source),
        };
        let branches =
            branches.map_err(|why| broker_error!(Invalid, "invalid pattern '{source}': {why}"))?;
        Ok(Self { source: source.into(), dialect, branches })
    }

    /// The source of a pattern that matches just `text`.
    pub fn escape(text: &str) -> String {
        regex_lite::escape(text)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn matches(&self, name: &str) -> bool {
        let name = match self.dialect {
            Dialect::Pcre => bytes::as_characters(name),
            Dialect::RegexLite => name.into(),
        };
        self.branches.iter().any(|Branch { required, forbidden }| {
            required.iter().all(|regex| regex.is_match(&name))
                && !forbidden.iter().any(|regex| regex.is_match(&name))
        })
    }

    /// Logs a stored pattern that would be refused, or would mean something else, if it were set
    /// again. `owner` is the user or the policy that has it.
    pub fn warn_if_outdated(&self, owner: std::fmt::Arguments) {
        let source = &self.source;
        let has_set_operator =
            ["&&", "--", "~~", r"\<", r"\>"].iter().any(|it| source.contains(it));
        let difference = match (self.dialect, compile_pcre(source)) {
            (Dialect::Pcre, _) => return,
            (_, Err(why)) => format!("would now be refused ({why})"),
            (_, Ok(branches)) if branches.len() > 1 || has_set_operator || !source.is_ascii() => {
                "may mean something else in RabbitMQ".into()
            }
            _ => return,
        };
        log::warn!(
            "the pattern {source:?} of {owner} {difference}; \
             it keeps the meaning that it had in Leveret 0.1.0 until it is set again"
        );
    }
}

impl Dialect {
    /// From the flag that is stored beside a pattern.
    pub fn from_flag(is_pcre: bool) -> Self {
        if is_pcre { Self::Pcre } else { Self::RegexLite }
    }
}

fn compile(text: &str, size_limit: usize) -> Result<Regex, String> {
    RegexBuilder::new(text).size_limit(size_limit).build().map_err(|error| error.to_string())
}

fn compile_pcre(source: &str) -> Result<Vec<Branch<Regex>>, String> {
    if source.len() > MAX_SOURCE_SIZE {
        return Err(format!("it is longer than {MAX_SOURCE_SIZE} bytes"));
    }
    let branches = translate::translate(source)?;
    let parts: usize = branches.iter().map(|it| it.required.len() + it.forbidden.len()).sum();
    let compile_all = |texts: &[String]| -> Result<Vec<Regex>, String> {
        texts.iter().map(|text| compile(text, MAX_COMPILED_SIZE / parts)).collect()
    };
    let compile_branch = |Branch { required, forbidden }: &Branch<String>| {
        Ok(Branch { required: compile_all(required)?, forbidden: compile_all(forbidden)? })
    };
    branches.iter().map(compile_branch).collect()
}

fn compile_regex_lite(source: &str) -> Result<Vec<Branch<Regex>>, String> {
    let compile = |text: &str| compile(text, MAX_COMPILED_SIZE);
    let with_lookahead = source.strip_prefix("^(?!").and_then(|rest| {
        // The lookahead ends at the first parenthesis that leaves both sides well formed.
        rest.match_indices(')').take(32).find_map(|(end, _)| {
            let forbidden = vec![compile(&format!("^(?:{})", &rest[..end])).ok()?];
            let required = vec![compile(&format!("^{}", &rest[end + 1..])).ok()?];
            Some(Branch { required, forbidden })
        })
    });
    Ok(vec![match with_lookahead {
        Some(branch) => branch,
        None => Branch { required: vec![compile(source)?], forbidden: Vec::new() },
    }])
}

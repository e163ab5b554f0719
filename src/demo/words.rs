//! The words of one line of a scene. A command takes those that it knows, and any that are left
//! are a mistake.

use std::collections::VecDeque;
use std::str::FromStr;

use crate::message::{TableBuf, Value};

/// The size of an AMQP short string, which most words become.
const LONGEST_WORD: usize = 255;

pub struct Words<'a>(VecDeque<&'a str>);

impl<'a> Words<'a> {
    /// Splits at spaces, except between double quotes.
    pub fn split(line: &'a str) -> Result<Self, String> {
        let mut is_quoted = false;
        let is_separator = |character: char| {
            is_quoted ^= character == '"';
            character.is_whitespace() && !is_quoted
        };
        let words: VecDeque<_> = line.split(is_separator).filter(|it| !it.is_empty()).collect();
        if is_quoted {
            Err("a \" is not closed".into())
        } else if words.iter().any(|word| word.starts_with(['“', '„']) || word.contains("=“"))
        {
            Err("write the curly quotes as plain ones (\")".into())
        } else if words.iter().any(|word| unquote(word).len() > LONGEST_WORD) {
            Err(format!("a word is longer than the limit of {LONGEST_WORD} bytes"))
        } else {
            Ok(Self(words))
        }
    }

    /// The next word. `what` names it in the error.
    pub fn text(&mut self, what: &str) -> Result<&'a str, String> {
        self.0.pop_front().map(unquote).ok_or_else(|| format!("{what} is missing"))
    }

    pub fn number<T: FromStr>(&mut self, what: &str) -> Result<T, String> {
        parse_number(what, self.text(what)?)
    }

    /// Takes the word `name` from anywhere in the line, and returns whether it was there.
    pub fn flag(&mut self, name: &str) -> bool {
        self.0.iter().position(|word| *word == name).and_then(|at| self.0.remove(at)).is_some()
    }

    /// Takes `name=NUMBER` from anywhere in the line.
    pub fn setting<T: FromStr>(&mut self, name: &str) -> Result<Option<T>, String> {
        let prefix = format!("{name}=");
        let position = self.0.iter().position(|word| word.starts_with(&prefix));
        let word = position.and_then(|at| self.0.remove(at));
        word.map(|word| parse_number(name, &word[prefix.len()..])).transpose()
    }

    /// Takes every `NAME=VALUE`. A value is text if it is quoted, or neither a number nor a boolean.
    pub fn table(&mut self) -> TableBuf {
        let mut table = TableBuf::default();
        self.0.retain(|word| {
            let pair = word.split_once('=').filter(|_| !word.starts_with('"'));
            let Some((name, value)) = pair else { return true };
            let typed = value.parse::<i64>().map(Value::from).ok();
            let typed = typed.or(value.parse::<bool>().map(Value::from).ok());
            table.push(name, typed.unwrap_or(unquote(value).into()));
            false
        });
        table
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finish(self) -> Result<(), String> {
        match self.0.front() {
            Some(word) => {
                Err(format!("'{word}' is not expected here; put text with spaces in quotes"))
            }
            None => Ok(()),
        }
    }
}

fn unquote(word: &str) -> &str {
    word.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(word)
}

fn parse_number<T: FromStr>(what: &str, word: &str) -> Result<T, String> {
    word.parse().map_err(|_| format!("{what} must be a whole number in its range, not '{word}'"))
}

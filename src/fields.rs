//! Reading a JSON object: the body of an HTTP request, an entry of a definitions file, or the
//! definition of a shovel. Every error names the field.
//!
//! Command-line tools send every value as a string, so `"5"`, `"true"` and `"a,b"` are accepted as
//! a number, a boolean and a list. A null counts as a missing field.

use serde_json::{Map, Value as Json};

use crate::broker::Error;
use crate::broker::name::Name;
use crate::broker_error;
use crate::message::{ArrayBuf, TableBuf, Value};

/// A parsed value takes many times the memory and time of its text, so their number is bounded.
const MAX_VALUES: usize = 20_000;

/// Lower than the limit on AMQP tables, since the broker nests a client's table inside its own.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Default)]
pub struct Fields(Map<String, Json>);

impl Fields {
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        let text = without_byte_order_mark(text);
        if text.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        if count_separators(text) > MAX_VALUES {
            return Err(broker_error!(Invalid, "the object has more than {MAX_VALUES} values"));
        }
        match serde_json::from_slice(text) {
            Ok(Json::Object(fields)) => Ok(Self(fields)),
            Ok(_) => Err(broker_error!(Invalid, "expected a JSON object")),
            Err(_) => Err(broker_error!(Invalid, "not_json")),
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<Json>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn get(&self, name: &str) -> Option<&Json> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Json)> {
        self.0.iter()
    }

    pub fn required(&self, name: &str) -> Result<&Json, Error> {
        self.get(name).ok_or_else(|| broker_error!(Invalid, "'{name}' is missing"))
    }

    pub fn text(&self, name: &str) -> Result<&str, Error> {
        self.required(name)?.as_str().ok_or_else(|| must_be(name, "a string"))
    }

    pub fn text_or<'a>(&'a self, name: &str, default: &'a str) -> Result<&'a str, Error> {
        if self.has(name) { self.text(name) } else { Ok(default) }
    }

    /// Text of up to 255 bytes, which may be empty.
    pub fn short_text(&self, name: &str) -> Result<Option<Name>, Error> {
        self.has(name).then(|| Name::checked(&format!("'{name}'"), self.text(name)?)).transpose()
    }

    /// One line of 1 to 255 bytes.
    pub fn name(&self, name: &str) -> Result<Name, Error> {
        if self.text(name)?.contains(['\r', '\n']) {
            return Err(broker_error!(Invalid, "'{name}' holds a line break"));
        }
        self.user_name(name)
    }

    /// Like `name`, but a user's name may also contain a line break.
    pub fn user_name(&self, name: &str) -> Result<Name, Error> {
        match self.text(name)? {
            "" => Err(broker_error!(Invalid, "'{name}' is empty")),
            text => Name::checked(&format!("'{name}'"), text),
        }
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool, Error> {
        let read = |value: &Json| value.as_bool().or_else(|| value.as_str()?.parse().ok());
        self.get(name).map_or(Some(default), read).ok_or_else(|| must_be(name, "true or false"))
    }

    pub fn integer<T: Integer>(&self, name: &str) -> Result<Option<T>, Error> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let integer = whole_number(value).or_else(|| value.as_str()?.trim().parse().ok());
        let integer = integer.ok_or_else(|| must_be(name, "a whole number"))?;
        let (min, max) = T::RANGE;
        let out_of_range = |_| must_be(name, &format!("a whole number from {min} to {max}"));
        integer.try_into().map(Some).map_err(out_of_range)
    }

    /// A list of strings, or one string with commas in it.
    pub fn words(&self, name: &str) -> Result<Option<Vec<String>>, Error> {
        let words: Option<Vec<&str>> = match self.get(name) {
            None => return Ok(None),
            Some(Json::String(text)) => Some(text.split(',').map(str::trim).collect()),
            Some(other) => other.as_array().and_then(|it| it.iter().map(Json::as_str).collect()),
        };
        let words = words.ok_or_else(|| must_be(name, "a list of strings"))?;
        Ok(Some(words.into_iter().filter(|word| !word.is_empty()).map(Into::into).collect()))
    }

    /// An object within this one. Erlang writes an empty one as `[]`.
    pub fn object(&self, name: &str) -> Result<Self, Error> {
        match self.get(name) {
            Some(Json::Object(fields)) => Ok(Self(fields.clone())),
            Some(other) if other.as_array().is_none_or(|items| !items.is_empty()) => {
                Err(must_be(name, "an object"))
            }
            _ => Ok(Self::default()),
        }
    }

    pub fn table(&self, name: &str) -> Result<TableBuf, Error> {
        to_table(&self.object(name)?.0, 0)
    }

    /// Refuses the first field that is not known. `what` is the word for a field in the error.
    pub fn refuse_unknown(&self, what: &str, is_known: impl Fn(&str) -> bool) -> Result<(), Error> {
        match self.0.keys().find(|name| !is_known(name)).map(|name| name.escape_debug()) {
            Some(name) => Err(broker_error!(Invalid, "the {what} '{name}' is not supported")),
            None => Ok(()),
        }
    }
}

/// A type that [`Fields::integer`] can read.
pub trait Integer: TryFrom<i64> {
    /// The smallest and the largest value, for error messages.
    const RANGE: (i128, i128);
}

macro_rules! integers {
    ($($kind:ty),*) => {$(
        impl Integer for $kind {
            const RANGE: (i128, i128) = (Self::MIN as i128, Self::MAX as i128);
        }
    )*};
}

integers!(u8, u16, u32, u64, usize, i32, i64);

impl From<Fields> for Json {
    fn from(fields: Fields) -> Self {
        Self::Object(fields.0)
    }
}

/// JSON has one kind of number, so `500.0` is as whole as `500`.
fn whole_number(json: &Json) -> Option<i64> {
    let exact = json.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15);
    json.as_i64().or(exact.map(|it| it as i64))
}

/// The error for a field with the wrong kind of value.
pub fn must_be(name: &str, what: &str) -> Error {
    broker_error!(Invalid, "'{name}' must be {what}")
}

pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Counts the values without parsing them: the commas and opening brackets outside strings.
fn count_separators(text: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut count) = (text.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

fn to_table(fields: &Map<String, Json>, depth: usize) -> Result<TableBuf, Error> {
    let mut table = TableBuf::default();
    for (key, value) in fields {
        Name::checked("a key", key)?;
        convert(value, depth, &mut |value| table.push(key, value))?;
    }
    Ok(table)
}

/// A field value only borrows what it holds, so it is handed to `take` rather than returned.
fn convert(json: &Json, depth: usize, take: &mut dyn FnMut(Value)) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(broker_error!(Invalid, "a value is nested more than {MAX_DEPTH} deep"));
    }
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(boolean) => take((*boolean).into()),
        Json::Number(number) => take(match whole_number(json) {
            Some(integer) => integer.into(),
            None => Value::Double(number.as_f64().unwrap_or_default()),
        }),
        Json::String(text) => take(text.as_str().into()),
        Json::Object(fields) => take((&to_table(fields, depth + 1)?).into()),
        Json::Array(items) => {
            let mut array = ArrayBuf::default();
            for item in items {
                convert(item, depth + 1, &mut |value| array.push(value))?;
            }
            take((&array).into());
        }
    }
    Ok(())
}

//! Field tables and arrays.
//!
//! A [`Table`] is a view of encoded bytes that were checked when it was made, so walking it cannot
//! fail. A [`TableBuf`] owns such bytes.

use std::fmt;

use memchr::memchr;

use super::field::{Field, LongString, Malformed, Reader, Writer};

/// Bounds the recursion over tables and arrays inside each other.
pub const MAX_NESTING: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Boolean(bool),
    /// With the letter of its width on the wire: one of `bBsuIil`.
    Integer(i64, u8),
    Float(f32),
    Double(f64),
    /// The number of decimal places, and the digits.
    Decimal(u8, u32),
    /// A long string. It is usually UTF-8, but nothing says so.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Timestamp(u64),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    pub fn as_number(self) -> Option<f64> {
        match self {
            Self::Integer(integer, _) => Some(integer as f64),
            Self::Float(float) => Some(float.into()),
            Self::Double(double) => Some(double),
            _ => None,
        }
    }

    pub fn as_integer(self) -> Option<i64> {
        if let Self::Integer(integer, _) = self { Some(integer) } else { None }
    }

    pub fn as_bool(self) -> Option<bool> {
        if let Self::Boolean(boolean) = self { Some(boolean) } else { None }
    }

    pub fn as_bytes(self) -> Option<&'a [u8]> {
        if let Self::Text(bytes) | Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    pub fn as_array(self) -> Option<Array<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    pub fn as_table(self) -> Option<Table<'a>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// The type as RabbitMQ names it in error texts.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Boolean(_) => "bool",
            Self::Integer(_, b'b') => "byte",
            Self::Integer(_, b'B') => "unsignedbyte",
            Self::Integer(_, b's') => "short",
            Self::Integer(_, b'u') => "unsignedshort",
            Self::Integer(_, b'I') => "signedint",
            Self::Integer(_, b'i') => "unsignedint",
            Self::Integer(..) => "long",
            Self::Float(_) => "float",
            Self::Double(_) => "double",
            Self::Decimal(..) => "decimal",
            Self::Text(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Timestamp(_) => "timestamp",
            Self::Array(_) => "array",
            Self::Table(_) => "table",
            Self::Void => "void",
        }
    }

    /// Reads one value, without looking inside an array or table.
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let letter: u8 = reader.read()?;
        Ok(match letter {
            b't' => Self::Boolean(reader.read::<u8>()? != 0),
            b'b' => Self::Integer(reader.read::<i8>()?.into(), letter),
            b'B' => Self::Integer(reader.read::<u8>()?.into(), letter),
            b's' => Self::Integer(reader.read::<i16>()?.into(), letter),
            b'u' => Self::Integer(reader.read::<u16>()?.into(), letter),
            b'I' => Self::Integer(reader.read::<i32>()?.into(), letter),
            b'i' => Self::Integer(reader.read::<u32>()?.into(), letter),
            b'l' | b'L' => Self::Integer(reader.read()?, b'l'),
            b'f' => Self::Float(reader.read()?),
            b'd' => Self::Double(reader.read()?),
            b'D' => Self::Decimal(reader.read()?, reader.read()?),
            b'S' => Self::Text(reader.read::<LongString>()?.0),
            b'x' => Self::Bytes(reader.read::<LongString>()?.0),
            b'T' => Self::Timestamp(reader.read()?),
            b'A' => Self::Array(Array(reader.read::<LongString>()?.0)),
            b'F' => Self::Table(Table(reader.read::<LongString>()?.0)),
            b'V' => Self::Void,
            _ => return Err(Malformed::UnknownFieldType(letter)),
        })
    }

    /// Reads all that the value holds, to see that it can be read.
    fn check(self, depth: usize) -> Result<(), Malformed> {
        let (Self::Array(Array(bytes)) | Self::Table(Table(bytes))) = self else { return Ok(()) };
        if depth > MAX_NESTING {
            return Err(Malformed::NestedTooDeep);
        }
        let mut reader = Reader::new(bytes);
        while !reader.rest().is_empty() {
            if let Self::Table(_) = self {
                reader.read::<&[u8]>()?;
            }
            if let inner @ (Self::Array(_) | Self::Table(_)) = Self::read(&mut reader)? {
                inner.check(depth + 1)?;
            }
        }
        Ok(())
    }

    fn write(self, writer: &mut Writer) {
        match self {
            Self::Boolean(boolean) => writer.write(b't').bytes(&[boolean.into()]),
            Self::Integer(integer, letter) => {
                let width = match letter {
                    b'b' | b'B' => 1,
                    b's' | b'u' => 2,
                    b'I' | b'i' => 4,
                    _ => 8,
                };
                writer.write(letter).bytes(&integer.to_be_bytes()[8 - width..]);
            }
            Self::Float(float) => float.write(writer.write(b'f')),
            Self::Double(double) => double.write(writer.write(b'd')),
            Self::Decimal(places, digits) => digits.write(writer.write(b'D').write(places)),
            Self::Text(text) => LongString(text).write(writer.write(b'S')),
            Self::Bytes(bytes) => LongString(bytes).write(writer.write(b'x')),
            Self::Timestamp(seconds) => seconds.write(writer.write(b'T')),
            Self::Array(array) => {
                writer.write(b'A').sized(|writer| array.iter().for_each(|item| item.write(writer)));
            }
            Self::Table(table) => writer.write(b'F').sized(|writer| {
                table.iter().for_each(|(key, value)| value.write(writer.write(key)));
            }),
            Self::Void => b'V'.write(writer),
        }
    }
}

/// Numbers compare by value, since each client library picks its own widths.
impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::Boolean(one), Self::Boolean(other)) => one == other,
            (Self::Integer(one, _), Self::Integer(other, _)) => one == other,
            (Self::Decimal(places, digits), Self::Decimal(other_places, other_digits)) => {
                (places, digits) == (other_places, other_digits)
            }
            (Self::Text(one) | Self::Bytes(one), Self::Text(other) | Self::Bytes(other)) => {
                one == other
            }
            (Self::Timestamp(one), Self::Timestamp(other)) => one == other,
            (Self::Array(one), Self::Array(other)) => one.iter().eq(other.iter()),
            (Self::Table(one), Self::Table(other)) => one.iter().eq(other.iter()),
            (Self::Void, Self::Void) => true,
            (one, other) => one.as_number().is_some_and(|one| Some(one) == other.as_number()),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Boolean(boolean) => boolean.fmt(out),
            Self::Integer(integer, _) => integer.fmt(out),
            Self::Double(double) => double.fmt(out),
            Self::Float(float) => f64::from(float).fmt(out),
            Self::Decimal(places, digits) => write!(out, "{digits}e-{places}"),
            Self::Text(bytes) | Self::Bytes(bytes) => String::from_utf8_lossy(bytes).fmt(out),
            Self::Timestamp(seconds) => seconds.fmt(out),
            _ => out.write_str(self.type_name()),
        }
    }
}

macro_rules! value_from {
    ($($kind:ty => $convert:expr,)*) => {$(
        impl<'a> From<$kind> for Value<'a> {
            fn from(value: $kind) -> Self {
                $convert(value)
            }
        }
    )*};
}

value_from! {
    bool => Value::Boolean,
    i64 => |integer| Value::Integer(integer, b'l'),
    Option<u64> => |count: Option<u64>| count.map_or(Value::Void, |count| (count as i64).into()),
    &'a str => |text: &'a str| Value::Text(text.as_bytes()),
    &'a [u8] => Value::Text,
    Table<'a> => Value::Table,
    &'a TableBuf => |table: &'a TableBuf| Value::Table(table.as_table()),
    &'a ArrayBuf => |array: &'a ArrayBuf| Value::Array(Array(&array.0)),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    /// Checks the entries of a table, given without its leading size.
    pub fn parse(entries: &'a [u8]) -> Result<Self, Malformed> {
        Value::Table(Self(entries)).check(1).map(|()| Self(entries))
    }

    /// Like `parse`, for a table of ours that holds a client's, and so may be one level deeper.
    pub fn parse_nested(entries: &'a [u8]) -> Result<Self, Malformed> {
        Value::Table(Self(entries)).check(0).map(|()| Self(entries))
    }

    /// The bytes under `key` in entries that have not been checked. It reads no further than that.
    #[inline(always)]
    pub fn find_bytes(entries: &'a [u8], key: &str) -> Option<&'a [u8]> {
        let mut reader = Reader::new(entries);
        loop {
            let (name, value): (&[u8], _) = (reader.read().ok()?, Value::read(&mut reader).ok()?);
            if name == key.as_bytes() {
                return value.as_bytes();
            }
        }
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.read().ok()?, Value::read(&mut reader).ok()?)))
    }

    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(name, _)| *name == key.as_ref()).map(|(_, value)| value)
    }

    /// False if no key ends with `suffix`. Searching for one letter is far quicker than walking the
    /// table, and mostly settles it.
    #[inline]
    pub fn may_have_key_ending_in(self, suffix: &str) -> bool {
        suffix.bytes().next().is_none_or(|letter| memchr(letter, self.0).is_some())
    }

    /// Whether it may have an integer of type `L`. Encoding the table again turns that into one of
    /// type `l`, which more clients can read.
    #[inline]
    pub fn may_need_encoding_again(self) -> bool {
        memchr(b'L', self.0).is_some()
    }

    /// The text under `key`, if there is one and it is UTF-8.
    pub fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    pub fn integer(self, key: &str) -> Option<i64> {
        self.get(key)?.as_integer()
    }

    /// The integer under `key`, if there is one and it is not negative.
    pub fn count(self, key: &str) -> Option<u64> {
        self.integer(key)?.try_into().ok()
    }

    /// Whether `key` is there and true.
    pub fn flag(self, key: &str) -> bool {
        self.get(key) == Some(Value::Boolean(true))
    }

    /// The table under `key`, or else an empty one.
    pub fn table(self, key: &str) -> Table<'a> {
        self.get(key).and_then(Value::as_table).unwrap_or_default()
    }

    /// The items of the array under `key`, if there is one.
    pub fn items(self, key: &str) -> impl Iterator<Item = Value<'a>> + use<'a> {
        self.get(key).and_then(Value::as_array).unwrap_or_default().iter()
    }

    pub fn to_buf(self) -> TableBuf {
        TableBuf(self.0.to_vec())
    }

    /// A copy that leaves out the given keys.
    pub fn without(self, keys: &[&str]) -> TableBuf {
        self.iter().filter(|(name, _)| keys.iter().all(|key| key.as_bytes() != *name)).collect()
    }

    /// A copy that has the same bytes whatever the order of keys and the width of integers.
    pub fn canonical(self) -> TableBuf {
        let mut sorted = std::collections::BTreeMap::new();
        sorted.extend(self.iter());
        let widen = |value: Value<'a>| value.as_integer().map_or(value, Value::from);
        sorted.into_iter().map(|(key, value)| (key, widen(value))).collect()
    }
}

impl<'a> Field<'a> for Table<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Self::parse(reader.read::<LongString>()?.0)
    }

    fn write(self, writer: &mut Writer) {
        writer.write(LongString(self.0));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// Adds an entry. The key must not be there yet.
    pub fn push<'a>(&mut self, key: impl AsRef<[u8]>, value: impl Into<Value<'a>>) {
        value.into().write(Writer::new(&mut self.0).write(key.as_ref()));
    }

    /// Becomes a copy of `table` without `key`, in the memory that it already has.
    pub fn replace_with(&mut self, table: Table, key: &str) {
        self.0.clear();
        match table.get(key) {
            None => self.0.extend_from_slice(table.0),
            Some(_) => *self = table.without(&[key]),
        }
    }

    pub fn with<'a>(mut self, key: &str, value: impl Into<Value<'a>>) -> Self {
        self.push(key, value);
        self
    }
}

impl<'a, K: AsRef<[u8]>, V: Into<Value<'a>>> FromIterator<(K, V)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut table = Self::default();
        entries.into_iter().for_each(|(key, value)| table.push(key, value));
        table
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Value::read(&mut reader).ok())
    }
}

#[derive(Clone, Debug, Default)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn push<'a>(&mut self, item: impl Into<Value<'a>>) {
        item.into().write(&mut Writer::new(&mut self.0));
    }
}

impl<'a, V: Into<Value<'a>>> FromIterator<V> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = V>>(items: I) -> Self {
        let mut array = Self::default();
        items.into_iter().for_each(|item| array.push(item));
        array
    }
}

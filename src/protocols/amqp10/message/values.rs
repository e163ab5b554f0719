//! AMQP 1.0's values as those of a header table, and back.

use crate::message::{ArrayBuf, Table, TableBuf, Value as TableValue};
use crate::protocols::amqp10::codec::{Compound, Items, MAX_NESTING, Malformed, Value};

/// The longest key that a table can hold.
const MAX_KEY: usize = 255;

/// Adds an entry to `table`, unless a table cannot hold its key or its value.
pub fn push_entry(table: &mut TableBuf, key: &[u8], value: Value) -> Result<(), Malformed> {
    push_nested(table, key, value, 0)
}

/// A map as a table. Null counts as an empty map.
pub fn to_table(map: Value) -> Result<TableBuf, Malformed> {
    match map {
        Value::Map(map) => nested_table(map, 0),
        Value::Null => Ok(TableBuf::default()),
        _ => Err(Malformed::WrongType),
    }
}

fn nested_table(map: Items, depth: usize) -> Result<TableBuf, Malformed> {
    let mut table = TableBuf::default();
    for entry in map.entries() {
        if let (Value::String(key) | Value::Symbol(key), value) = entry? {
            push_nested(&mut table, key, value, depth)?;
        }
    }
    Ok(table)
}

fn push_nested(
    table: &mut TableBuf,
    key: &[u8],
    value: Value,
    depth: usize,
) -> Result<(), Malformed> {
    if key.len() > MAX_KEY {
        return Ok(());
    }
    let value = match (key, value) {
        // A table's timestamps are whole seconds, which would make two different keys one.
        (b"x-deduplication-header", Value::Timestamp(milliseconds)) => Value::Long(milliseconds),
        // A table has no unsigned long, and a negative offset would mean the first.
        (b"x-stream-offset", Value::Ulong(offset)) => Value::Ulong(offset.min(i64::MAX as u64)),
        _ => value,
    };
    convert(value, depth, &mut |value| table.push(key, value))
}

/// Gives the converted value to `add`, if there is one. It cannot be returned, because a nested
/// table borrows a buffer that is made here.
fn convert(value: Value, depth: usize, add: &mut dyn FnMut(TableValue)) -> Result<(), Malformed> {
    if depth > MAX_NESTING {
        return Err(Malformed::NestedTooDeep);
    }
    match value {
        Value::Null => add(TableValue::Void),
        Value::Boolean(boolean) => add(boolean.into()),
        Value::Ubyte(number) => add(TableValue::Integer(number.into(), b'B')),
        Value::Ushort(number) => add(TableValue::Integer(number.into(), b'u')),
        Value::Uint(number) => add(TableValue::Integer(number.into(), b'i')),
        Value::Ulong(number) => add(number.cast_signed().into()),
        Value::Byte(number) => add(TableValue::Integer(number.into(), b'b')),
        Value::Short(number) => add(TableValue::Integer(number.into(), b's')),
        Value::Int(number) => add(TableValue::Integer(number.into(), b'I')),
        Value::Long(number) => add(number.into()),
        Value::Float(number) => add(TableValue::Float(number)),
        Value::Double(number) => add(TableValue::Double(number)),
        Value::Timestamp(milliseconds) => add(TableValue::Timestamp(to_seconds(milliseconds))),
        Value::Uuid(uuid) => add(uuid_urn(uuid).as_str().into()),
        Value::Binary(bytes) | Value::String(bytes) | Value::Symbol(bytes) => add(bytes.into()),
        Value::Map(map) => add((&nested_table(map, depth + 1)?).into()),
        Value::List(items) | Value::Array(items) => {
            let mut array = ArrayBuf::default();
            for item in items {
                convert(item?, depth + 1, &mut |item| array.push(item))?;
            }
            add((&array).into());
        }
        Value::Decimal(_) | Value::Char(_) | Value::Described(_) => {}
    }
    Ok(())
}

/// Writes a table as a map, with `key` making each of its keys.
pub fn write_table<'a>(out: &mut Vec<u8>, table: Table<'a>, key: fn(&'a [u8]) -> Value<'a>) {
    let mut map = Compound::map(out);
    for (name, value) in table.iter().filter(|(name, _)| is_text(name)) {
        write_value(map.key(key(name)), value);
    }
}

pub fn write_value(out: &mut Vec<u8>, value: TableValue) {
    let simple = match value {
        TableValue::Table(table) => return write_table(out, table, Value::Symbol),
        TableValue::Array(array) => {
            let mut list = Compound::list(out);
            return array.iter().for_each(|item| write_value(list.item(), item));
        }
        TableValue::Void => Value::Null,
        TableValue::Boolean(boolean) => Value::Boolean(boolean),
        TableValue::Integer(number, b'B') => Value::Ubyte(number as u8),
        TableValue::Integer(number, b'u') => Value::Ushort(number as u16),
        TableValue::Integer(number, b'i') => Value::Uint(number as u32),
        TableValue::Integer(number, b'b') => Value::Byte(number as i8),
        TableValue::Integer(number, b's') => Value::Short(number as i16),
        TableValue::Integer(number, b'I') => Value::Int(number as i32),
        TableValue::Integer(number, _) => Value::Long(number),
        TableValue::Float(number) => Value::Float(number),
        TableValue::Double(number) => Value::Double(number),
        TableValue::Decimal(places, digits) => {
            Value::Double((0..places).fold(f64::from(digits), |number, _| number / 10.0))
        }
        TableValue::Timestamp(seconds) => timestamp(seconds),
        TableValue::Text(text) => text_or_binary(text),
        TableValue::Bytes(bytes) => Value::Binary(bytes),
    };
    simple.write(out);
}

pub fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok()
}

pub fn text_or_binary(bytes: &[u8]) -> Value<'_> {
    if is_text(bytes) { Value::String(bytes) } else { Value::Binary(bytes) }
}

pub fn timestamp(seconds: u64) -> Value<'static> {
    Value::Timestamp(seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX))
}

pub fn to_seconds(milliseconds: i64) -> u64 {
    milliseconds.max(0).cast_unsigned() / 1000
}

/// As in `urn:uuid:550e8400-e29b-41d4-a716-446655440000`.
pub fn uuid_urn(uuid: &[u8; 16]) -> String {
    let mut digits = format!("{:032x}", u128::from_be_bytes(*uuid));
    [20, 16, 12, 8].into_iter().for_each(|position| digits.insert(position, '-'));
    format!("urn:uuid:{digits}")
}

pub fn parse_uuid_urn(text: &[u8]) -> Option<[u8; 16]> {
    let digits = str::from_utf8(text.strip_prefix(b"urn:uuid:")?).ok()?.replace('-', "");
    let uuid = u128::from_str_radix(&digits, 16).ok()?.to_be_bytes();
    uuid_urn(&uuid).as_bytes().eq_ignore_ascii_case(text).then_some(uuid)
}

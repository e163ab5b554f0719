//! A published message's sections as the properties that the core and the other protocols read.

use std::borrow::Cow;

use super::sections::Sections;
use super::values::{push_entry, to_seconds, uuid_urn};
use super::{ENCODED_BODY_TYPE, NATIVE_SECTIONS};
use crate::message::{Draft, LARGEST_PROPERTIES, Properties, TableBuf, Value as TableValue};
use crate::protocols::amqp10::address::Address;
use crate::protocols::amqp10::codec::{Malformed, Value};

/// Writes a whole message into `draft`. `scratch` is only memory to work in.
pub fn write_draft(
    draft: &mut Draft,
    address: &Address,
    sections: &Sections,
    scratch: &mut Vec<u8>,
) -> Result<(), Malformed> {
    draft.begin(address.exchange.as_bytes(), address.routing_key.as_bytes());
    scratch.clear();
    let body = sections.take_body(scratch)?;
    draft.set_native_properties(NATIVE_SECTIONS, |out| out.bytes(scratch));
    write_properties(scratch, sections)?;
    if scratch.len() > LARGEST_PROPERTIES {
        return Err(Malformed::Rule("the message's properties take more than 128 KiB as headers"));
    }
    draft.set_properties(scratch);
    draft.add_body(&body);
    Ok(())
}

/// A property holds at most 255 bytes.
fn fits(text: &&[u8]) -> bool {
    text.len() <= 255
}

fn write_properties(out: &mut Vec<u8>, sections: &Sections) -> Result<(), Malformed> {
    let (header, given) = (sections.header, sections.properties);
    let (mut headers, mut kind) = (TableBuf::default(), None);
    for entry in sections.application_properties.entries() {
        match entry? {
            // In a table these two would be further routing keys.
            (Value::String(b"CC" | b"BCC"), _) => {}
            (Value::String(key) | Value::Symbol(key), value) => {
                push_entry(&mut headers, key, value)?
            }
            _ => return Err(Malformed::Rule("an application property's name must be a string")),
        }
    }
    for entry in sections.annotations.entries() {
        let (key, value) = entry?;
        match key.as_text().unwrap_or_default() {
            b"x-basic-type" => kind = value.as_text().filter(fits),
            b"x-cc" => push_entry(&mut headers, b"CC", value)?,
            key @ [b'x', b'-', ..] => push_entry(&mut headers, key, value)?,
            _ => {}
        }
    }
    let message_id = convert_id(given.message_id, "x-message-id", &mut headers);
    let correlation_id = convert_id(given.correlation_id, "x-correlation-id", &mut headers);
    let reply_address = given.reply_to.and_then(|address| Address::parse(address).ok());
    let reply_to = reply_address.as_ref().and_then(Address::queue).or(given.reply_to);
    let expiration = header.ttl.map(|milliseconds| milliseconds.to_string());
    let properties = Properties {
        content_type: given.content_type.map(|text| text.0.as_bytes()).filter(fits),
        content_encoding: given.content_encoding.map(|text| text.0.as_bytes()).filter(fits),
        headers: Some(headers.as_table()).filter(|table| !table.is_empty()),
        delivery_mode: header.durable.then_some(Properties::PERSISTENT),
        priority: header.priority,
        correlation_id: correlation_id.as_deref(),
        reply_to: reply_to.map(str::as_bytes).filter(fits),
        expiration: expiration.as_deref().map(str::as_bytes),
        message_id: message_id.as_deref(),
        timestamp: match given.creation_time {
            Value::Timestamp(milliseconds) => Some(to_seconds(milliseconds)),
            _ => None,
        },
        kind: if sections.is_data { kind } else { Some(ENCODED_BODY_TYPE) },
        user_id: given.user_id.map(|user| user.0).filter(|user| !user.is_empty()),
        app_id: given.group_id.map(str::as_bytes).filter(fits),
        cluster_id: None,
    };
    // It must not be cut short, or left out, before the core has checked it against the login.
    if properties.user_id.is_some_and(|user| !fits(&user)) {
        return Err(Malformed::Rule("user-id is longer than 255 bytes"));
    }
    properties.encode_into(out);
    Ok(())
}

/// A message id or a correlation id as a property. One that is no short text goes into `headers`.
fn convert_id<'a>(id: Value<'a>, header: &str, headers: &mut TableBuf) -> Option<Cow<'a, [u8]>> {
    match id {
        Value::Ulong(number) => return Some(number.to_string().into_bytes().into()),
        Value::Uuid(uuid) => return Some(uuid_urn(uuid).into_bytes().into()),
        Value::String(text) if fits(&text) && !text.contains(&0) => return Some(text.into()),
        Value::String(text) => headers.push(header, text),
        Value::Binary(bytes) => headers.push(header, TableValue::Bytes(bytes)),
        _ => {}
    }
    None
}

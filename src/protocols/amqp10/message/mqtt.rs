//! Where RabbitMQ converts a message from AMQP 1.0 to MQTT differently than one from AMQP 0-9-1.

use std::collections::BTreeSet;

use super::sections::Section;
use super::{ENCODED_BODY_TYPE, NATIVE_SECTIONS};
use crate::message::{Message, Properties, TableBuf};
use crate::protocols::amqp10::address::Address;
use crate::protocols::amqp10::codec::{Reader, Value};

/// The encoded properties from which MQTT's are to be made, if the message came in by AMQP 1.0.
pub fn properties_for_mqtt(message: &Message) -> Option<Vec<u8>> {
    let binary = names_of_binary_values(message.native_properties(NATIVE_SECTIONS)?);
    let mut properties = message.properties();
    let mut headers: TableBuf =
        message.headers().iter().filter(|(name, _)| !binary.contains(name)).collect();
    let reply_to =
        properties.reply_to.and_then(|address| Address::parse(str::from_utf8(address).ok()?).ok());
    if let Some(address) =
        reply_to.filter(|address| address.exchange.as_bytes() == message.exchange)
    {
        headers.push("x-reply-to-topic", address.routing_key.as_str());
    }
    match properties.kind {
        Some(ENCODED_BODY_TYPE) => properties.content_type = Some(b"message/vnd.rabbitmq.amqp"),
        Some(kind) => headers.push("x-basic-type", kind),
        None => {}
    }
    Some(Properties { headers: Some(headers.as_table()), ..properties }.encode())
}

/// MQTT's user properties are text, so these are left out. In a header table they look like text.
fn names_of_binary_values(sections: &[u8]) -> BTreeSet<&[u8]> {
    let (mut reader, mut names) = (Reader::new(sections), BTreeSet::new());
    while Section::read(&mut reader).is_ok_and(|section| section < Section::Data) {
        let Ok(Value::Map(map)) = reader.value() else { continue };
        let binary = map
            .entries()
            .map_while(Result::ok)
            .filter(|(_, value)| matches!(value, Value::Binary(_)));
        names.extend(binary.filter_map(|(name, _)| name.as_text()));
    }
    names
}

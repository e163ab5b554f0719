//! How an `x-consistent-hash` exchange picks one binding for a message.
//!
//! Every binding gets a score from its destination's name and the message's key, and the highest
//! wins (rendezvous hashing). So a key keeps its queue across restarts, and moves only when that
//! queue is unbound or a new one scores higher.

use crate::broker::Error;
use crate::broker_error;
use crate::message::Message;
use crate::message::Table;

/// A binding key is the binding's share of the messages.
pub fn weight(binding_key: &str) -> Result<u32, Error> {
    match binding_key.parse::<i32>() {
        Ok(weight @ 1..) => Ok(weight as u32),
        Ok(_) => Err(broker_error!(Invalid, "The binding key must be greater than 0")),
        Err(_) => {
            Err(broker_error!(Invalid, "The binding key must be an integer: '{binding_key}'"))
        }
    }
}

pub fn check_arguments(arguments: Table) -> Result<(), Error> {
    match (arguments.text("hash-header"), arguments.text("hash-property")) {
        (_, None) | (None, Some("correlation_id" | "message_id" | "timestamp")) => Ok(()),
        (None, Some(other)) => Err(broker_error!(Invalid, "Unsupported property: {other}")),
        (Some(_), Some(_)) => {
            Err(broker_error!(Invalid, "hash-header and hash-property are mutually exclusive"))
        }
    }
}

/// Hashes the routing key, or what the exchange's arguments name instead.
pub fn hash_of(message: &Message, arguments: Table) -> u32 {
    let hash = |bytes: Option<&[u8]>| crc32fast::hash(bytes.unwrap_or_default());
    if let Some(header) = arguments.text("hash-header") {
        return hash(
            message.headers().get(header).map(|it| it.to_string()).as_ref().map(String::as_bytes),
        );
    }
    match arguments.text("hash-property") {
        None => hash(Some(message.routing_key)),
        Some("correlation_id") => hash(message.properties().correlation_id),
        Some("message_id") => hash(message.properties().message_id),
        Some(_) => hash(Some(&message.properties().timestamp.unwrap_or(0).to_be_bytes())),
    }
}

pub fn score(message_hash: u32, destination_hash: u32, weight: u32) -> f64 {
    // A checksum is linear, so the two are mixed before they are compared.
    let mut mixed = u64::from(message_hash) << 32 | u64::from(destination_hash);
    for _ in 0..3 {
        mixed = (mixed ^ mixed >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }
    let uniform = ((mixed >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    f64::from(weight) / -libm::log(uniform)
}

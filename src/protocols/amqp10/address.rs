//! RabbitMQ's addresses, version 2: `/queues/NAME`, `/exchanges/NAME` and `/exchanges/NAME/KEY`,
//! with each name and key percent-encoded.

use crate::text::{percent_decode, percent_encode};

/// The address of the node that declares and deletes queues, exchanges and bindings.
pub const MANAGEMENT: &str = "/management";

/// Where a message is published. A queue is reached through the default exchange, which has no name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub exchange: String,
    pub routing_key: String,
}

/// Names and routing keys are at most this long, once decoded.
const MAX_NAME: usize = 255;

impl Address {
    /// An error says what was expected.
    pub fn parse(text: &str) -> Result<Self, String> {
        let parts = if let Some(queue) = text.strip_prefix("/queues/") {
            Some(String::new()).zip(decode_name(queue).filter(|queue| !queue.is_empty()))
        } else if let Some(rest) = text.strip_prefix("/exchanges/") {
            let (exchange, key) = rest.split_once('/').unwrap_or((rest, ""));
            decode_name(exchange)
                .filter(|name| !matches!(name.as_str(), "" | "amq.default"))
                .zip(decode_name(key))
        } else {
            None
        };
        parts.map(|(exchange, routing_key)| Self { exchange, routing_key }).ok_or_else(|| {
            format!(
                "expected /queues/NAME, /exchanges/NAME or /exchanges/NAME/KEY, percent-encoded \
                 (version 1 addresses are not supported), not '{text}'"
            )
        })
    }

    /// The queue's name, if this is the address of one.
    pub fn queue(&self) -> Option<&str> {
        self.exchange.is_empty().then_some(&self.routing_key)
    }
}

pub fn decode_name(encoded: &str) -> Option<String> {
    percent_decode(encoded).filter(|name| name.len() <= MAX_NAME && !encoded.contains('/'))
}

pub fn queue_address(name: &str) -> String {
    format!("/queues/{}", percent_encode(name))
}

pub fn exchange_address(name: &str, routing_key: &str) -> String {
    format!("/exchanges/{}/{}", percent_encode(name), percent_encode(routing_key))
}

//! Messages between AMQP 1.0 and the core, converted as RabbitMQ converts them.
//!
//! A published message is stored with its own sections, which AMQP 1.0 consumers get back unchanged,
//! and with the common properties that the core and the other protocols read.

mod incoming;
#[cfg(feature = "mqtt")]
mod mqtt;
mod outgoing;
mod sections;
mod values;

pub use incoming::write_draft;
#[cfg(feature = "mqtt")]
pub use mqtt::properties_for_mqtt;
pub use outgoing::{History, Outgoing};
pub use sections::{Section, Sections};
pub use values::{push_entry, to_table, write_table};

/// The name under which a stored message keeps its sections.
const NATIVE_SECTIONS: &str = "amqp10";

/// The `type` of a message whose body is encoded AMQP 1.0 sections, and not plain bytes.
const ENCODED_BODY_TYPE: &[u8] = b"amqp-1.0";

//! Adding a message's offset to its headers as it is read.

use super::reader::OFFSET_HEADER;
use crate::message::{LARGEST_PROPERTIES, Message, Properties, TableBuf};

/// Its buffers serve one message after another, so that a delivery needs no allocation.
#[derive(Default)]
pub struct OffsetLabeller {
    headers: TableBuf,
    properties: Vec<u8>,
}

impl OffsetLabeller {
    /// The message with its offset in a header, and as in RabbitMQ always with a delivery mode. If
    /// its properties would become too large for clients to receive, it stays as it is.
    pub fn label<'a>(&'a mut self, message: Message<'a>, offset: u64) -> Message<'a> {
        let properties = message.properties();
        self.headers.replace_with(properties.headers.unwrap_or_default(), OFFSET_HEADER);
        self.headers.push(OFFSET_HEADER, offset as i64);
        let (headers, delivery_mode) =
            (Some(self.headers.as_table()), properties.delivery_mode.or(Some(1)));
        Properties { headers, delivery_mode, ..properties }.encode_into(&mut self.properties);
        match self.properties.len() <= LARGEST_PROPERTIES {
            true => Message { encoded_properties: &self.properties, ..message },
            false => message,
        }
    }
}

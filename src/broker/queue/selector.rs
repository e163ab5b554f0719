//! Which messages an operator is looking for.

use memchr::memmem::Finder;

use crate::message::{Message, Value};

/// A message must meet every condition that is set. With none set, all messages match.
#[derive(Default)]
pub struct Selector {
    /// Bytes that the body contains.
    pub in_body: Option<Finder<'static>>,
    /// Names and values. A header that is a number or a boolean is compared as it is written.
    pub headers: Vec<(String, String)>,
    pub message_id: Option<String>,
}

impl Selector {
    pub fn matches_all(&self) -> bool {
        self.in_body.is_none() && !self.reads_properties()
    }

    pub fn matches(&self, message: &Message) -> bool {
        (!self.reads_properties() || self.matches_properties(message))
            && self.in_body.as_ref().is_none_or(|finder| finder.find(message.body).is_some())
    }

    /// The steps of the work budget that [`matches`](Self::matches) takes at worst.
    pub fn cost(&self, message: &Message) -> usize {
        let passes = usize::from(self.reads_properties()) + self.headers.len();
        let searched = self.in_body.as_ref().map_or(0, |_| message.body.len());
        2 + passes * message.encoded_properties.len() / 16 + searched / 128
    }

    fn reads_properties(&self) -> bool {
        self.message_id.is_some() || !self.headers.is_empty()
    }

    fn matches_properties(&self, message: &Message) -> bool {
        let properties = message.properties();
        let headers = properties.headers.unwrap_or_default();
        let has_header = |(name, wanted): &(String, String)| {
            headers.get(name).is_some_and(|value| is_written_as(value, wanted))
        };
        self.message_id.as_ref().is_none_or(|id| properties.message_id == Some(id.as_bytes()))
            && self.headers.iter().all(has_header)
    }
}

fn is_written_as(value: Value, text: &str) -> bool {
    match value {
        Value::Text(bytes) | Value::Bytes(bytes) => bytes == text.as_bytes(),
        Value::Array(_) | Value::Table(_) | Value::Decimal(..) | Value::Void => false,
        _ => value.to_string() == text,
    }
}

//! What a shovel changes in the properties of a message. By default it changes nothing.

use std::borrow::Cow;

use crate::broker::Error;
use crate::fields::Fields;
use crate::message::{ArrayBuf, Malformed, Properties, TableBuf, Value};

const HOPS: &str = "x-shovelled";
const TIMESTAMP: &str = "x-shovelled-timestamp";

/// What brokers and shovels add to a message as it travels.
const HISTORY: [&str; 9] = [
    HOPS,
    TIMESTAMP,
    "x-death",
    "x-first-death-exchange",
    "x-first-death-queue",
    "x-first-death-reason",
    "x-last-death-exchange",
    "x-last-death-queue",
    "x-last-death-reason",
];

pub struct PropertyChanges {
    /// Whether to add an entry for this shovel to `x-shovelled`.
    pub adds_hop: bool,
    adds_timestamp: bool,
    /// Encoded properties that replace the message's own.
    overrides: Option<Vec<u8>>,
}

impl PropertyChanges {
    pub fn read(fields: &Fields) -> Result<Self, Error> {
        let given = fields.object("dest-publish-properties")?;
        Ok(Self {
            adds_hop: fields.flag_or("dest-add-forward-headers", false)?,
            adds_timestamp: fields.flag_or("dest-add-timestamp-header", false)?,
            overrides: given.iter().next().map(|_| encode(&given)).transpose()?,
        })
    }

    /// `hop` describes the shovel if it `adds_hop`, and `wall` is the time in milliseconds.
    pub fn apply<'a>(
        &self,
        properties: &'a [u8],
        hop: Option<&TableBuf>,
        wall: u64,
    ) -> Result<Cow<'a, [u8]>, Malformed> {
        if !self.adds_hop && !self.adds_timestamp && self.overrides.is_none() {
            return Ok(properties.into());
        }
        let mut properties = Properties::parse(properties)?;
        if let Some(overrides) = &self.overrides {
            properties = Properties::parse(overrides)?.or(properties);
        }
        let own = properties.headers.unwrap_or_default();
        let mut headers = own.to_buf();
        if let Some(hop) = hop {
            let hops: ArrayBuf = [Value::from(hop)].into_iter().chain(own.items(HOPS)).collect();
            headers = headers.as_table().without(&[HOPS]).with(HOPS, &hops);
        }
        if self.adds_timestamp {
            headers = headers.as_table().without(&[TIMESTAMP]).with(TIMESTAMP, wall as i64 / 1000);
        }
        let headers = Some(headers.as_table()).filter(|it| !it.is_empty()).or(properties.headers);
        Ok(Properties { headers, ..properties }.encode().into())
    }
}

/// For a message whose properties have outgrown a frame: the same without the history headers.
pub fn without_history(encoded: &[u8]) -> Vec<u8> {
    let Ok(properties) = Properties::parse(encoded) else { return encoded.into() };
    let headers = properties.headers.map(|headers| headers.without(&HISTORY));
    Properties { headers: headers.as_ref().map(TableBuf::as_table), ..properties }.encode()
}

fn encode(given: &Fields) -> Result<Vec<u8>, Error> {
    let mut properties = Properties {
        delivery_mode: given.integer("delivery_mode")?,
        priority: given.integer("priority")?,
        timestamp: given.integer("timestamp")?,
        ..Properties::default()
    };
    let mut known = vec!["delivery_mode", "priority", "timestamp"];
    for (name, property) in properties.texts() {
        known.push(name);
        if given.short_text(name)?.is_some() {
            *property = Some(given.text(name)?.as_bytes());
        }
    }
    given.refuse_unknown("property", |name| known.contains(&name))?;
    Ok(properties.encode())
}

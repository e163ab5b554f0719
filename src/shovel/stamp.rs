//! What a shovel changes in the properties of a message. By default it changes nothing.

use std::borrow::Cow;

use super::keys::Keys;
use crate::message::{ArrayBuf, Malformed, Properties, TableBuf, Value};

const HOPS: &str = "x-shovelled";
const TIMESTAMP: &str = "x-shovelled-timestamp";

pub struct Stamp {
    pub adds_hop: bool,
    adds_timestamp: bool,
    /// Encoded properties that replace the message's own.
    overrides: Option<Vec<u8>>,
}

impl Stamp {
    pub fn take(keys: &mut Keys) -> Result<Self, String> {
        let given = keys.object("dest-publish-properties")?;
        Ok(Self {
            adds_hop: keys.flag("dest-add-forward-headers")?,
            adds_timestamp: keys.flag("dest-add-timestamp-header")?,
            overrides: (!given.0.is_empty()).then(|| encode(given)).transpose()?,
        })
    }

    /// `hop` describes the shovel if it `adds_hop`, and `wall` is the time in milliseconds.
    #[inline]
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

fn encode(mut given: Keys) -> Result<Vec<u8>, String> {
    let mut encoded = Properties {
        delivery_mode: given.number("delivery_mode")?,
        priority: given.number("priority")?,
        timestamp: given.number("timestamp")?,
        ..Properties::default()
    };
    let texts = encoded.texts().into_iter().map(|(key, _)| given.name(key));
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    for ((_, field), text) in encoded.texts().into_iter().zip(&texts) {
        *field = text.as_ref().map(|text| text.as_bytes());
    }
    given.finish("the property")?;
    Ok(encoded.encode())
}

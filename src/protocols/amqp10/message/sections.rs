//! A message on the wire is a row of sections, in a fixed order, of which only the body is required:
//!
//! ```text
//! header | delivery annotations | message annotations | properties | application properties | body | footer
//! ```
//! The body is one or more data sections, one or more sequences, or one value.

use std::borrow::Cow;

use crate::protocols::amqp10::codec::{
    Descriptor, Header, Items, Malformed, MessageProperties, Reader, Value,
};

/// These bound the work that one message causes.
const MAX_SECTIONS: usize = 4096;
const MAX_FRONT_SIZE: usize = 128 << 10;

/// The kinds of section in their order, each with the code of its descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Header = 0x70,
    DeliveryAnnotations,
    MessageAnnotations,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
    Footer,
}

const SECTIONS: [(Section, &str); 9] = [
    (Section::Header, "amqp:header:list"),
    (Section::DeliveryAnnotations, "amqp:delivery-annotations:map"),
    (Section::MessageAnnotations, "amqp:message-annotations:map"),
    (Section::Properties, "amqp:properties:list"),
    (Section::ApplicationProperties, "amqp:application-properties:map"),
    (Section::Data, "amqp:data:binary"),
    (Section::Sequence, "amqp:amqp-sequence:list"),
    (Section::Value, "amqp:amqp-value:*"),
    (Section::Footer, "amqp:footer:map"),
];

impl Section {
    /// Reads a section's descriptor. Its value comes next.
    #[inline]
    pub fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        let descriptor: Descriptor = reader.descriptor()?;
        let found = SECTIONS.iter().find(|(section, name)| descriptor.is(*section as u64, name));
        found
            .map(|(section, _)| *section)
            .ok_or(Malformed::Rule("the message has an unknown section"))
    }

    fn is_body(self) -> bool {
        matches!(self, Self::Data | Self::Sequence | Self::Value)
    }

    fn may_follow(self, previous: Self) -> bool {
        match self.is_body() && previous.is_body() {
            true => self == previous && self != Self::Value,
            false => self > previous,
        }
    }
}

/// A whole message, checked and taken apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections<'a> {
    pub count: usize,
    pub header: Header,
    pub annotations: Items<'a>,
    pub properties: MessageProperties<'a>,
    pub application_properties: Items<'a>,
    /// The body, if it is one value. Otherwise its first sequence or data section.
    pub value: Value<'a>,
    /// Whether the body is data sections, which are plain bytes.
    pub is_data: bool,
    /// The encoded sections before the body.
    pub front: &'a [u8],
    body_and_footer: &'a [u8],
}

impl<'a> Sections<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse_in_order(bytes, Section::may_follow)
    }

    /// For a request to the management node, in which RabbitMQ's Python client puts the body first.
    pub fn parse_in_any_order(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse_in_order(bytes, |_, _| true)
    }

    fn parse_in_order(
        bytes: &'a [u8],
        may_follow: impl Fn(Section, Section) -> bool,
    ) -> Result<Self, Malformed> {
        let (mut sections, mut reader, mut previous) = (Self::default(), Reader::new(bytes), None);
        while !reader.rest().is_empty() {
            sections.count += 1;
            if sections.count > MAX_SECTIONS {
                return Err(Malformed::Rule("the message has more than 4096 sections"));
            }
            let from_here = reader.rest();
            let section = Section::read(&mut reader)?;
            if previous.is_some_and(|previous| !may_follow(section, previous)) {
                return Err(Malformed::Rule("the message's sections are repeated or out of order"));
            }
            let value = reader.value()?;
            match (section, value) {
                (Section::Header, Value::List(fields)) => {
                    sections.header = Header::from_fields(fields)?
                }
                (Section::MessageAnnotations, Value::Map(map)) => sections.annotations = map,
                (Section::Properties, Value::List(fields)) => {
                    sections.properties = MessageProperties::from_fields(fields)?;
                }
                (Section::ApplicationProperties, Value::Map(map)) => {
                    sections.application_properties = map
                }
                (Section::Data, Value::Binary(_))
                | (Section::Sequence, Value::List(_))
                | (Section::Value, _) => {
                    if previous != Some(section) {
                        sections.front = &bytes[..bytes.len() - from_here.len()];
                        sections.body_and_footer = from_here;
                        (sections.value, sections.is_data) = (value, section == Section::Data);
                    }
                }
                (Section::DeliveryAnnotations | Section::Footer, Value::Map(_)) => {}
                (_, Value::Null) if !section.is_body() => {}
                _ => return Err(Malformed::Rule("a section of the message has the wrong type")),
            }
            previous = Some(section);
        }
        match sections.body_and_footer {
            [] => Err(Malformed::Rule("message has no body")),
            _ if sections.front.len() > MAX_FRONT_SIZE => Err(Malformed::Rule(
                "the sections before the message's body are larger than 128 KiB",
            )),
            _ => Ok(sections),
        }
    }

    /// Returns the body as other protocols see it, and appends all other bytes to `rest`.
    ///
    /// That body is the contents of the data sections, joined. Their descriptors and sizes stay in
    /// `rest`, so that the message can be put together again. Any other body stays encoded.
    pub fn take_body(&self, rest: &mut Vec<u8>) -> Result<Cow<'a, [u8]>, Malformed> {
        rest.extend_from_slice(self.front);
        if !self.is_data {
            return Ok(self.body_and_footer.into());
        }
        let (mut body, mut reader) = (Cow::default(), Reader::new(self.body_and_footer));
        while !reader.rest().is_empty() {
            let start = reader;
            if Section::read(&mut reader)? == Section::Footer {
                rest.extend_from_slice(start.rest());
                break;
            }
            let size = reader.binary_size()?;
            rest.extend_from_slice(reader.since(start));
            match reader.bytes(size)? {
                data if <[u8]>::is_empty(&body) => body = data.into(),
                data => body.to_mut().extend_from_slice(data),
            }
        }
        Ok(body)
    }
}

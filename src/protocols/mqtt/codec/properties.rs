//! The properties of MQTT 5 packets.
//!
//! [`Properties`] is a view of encoded bytes. They keep their order, so user properties reach a
//! subscriber exactly as the publisher wrote them.

use super::field::{Reader, put_binary, put_varint};
use super::kind::*;
use super::reason::Error;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Boolean,
    TwoBytes,
    FourBytes,
    Varint,
    String,
    Binary,
    Pair,
}

macro_rules! properties {
    ($($id:literal $name:ident: $kind:ident in $($packet:ident)*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Property { $($name = $id,)* }

        impl Property {
            fn from_id(id: u8) -> Option<Self> {
                match id { $($id => Some(Self::$name),)* _ => None }
            }

            fn value_type(self) -> Type {
                match self { $(Self::$name => Type::$kind,)* }
            }

            fn is_allowed_in(self, packet: u8) -> bool {
                match self { $(Self::$name => [$($packet),*].contains(&packet),)* }
            }
        }
    };
}

properties! {
    0x01 PayloadFormat: Boolean in PUBLISH WILL;
    0x02 MessageExpiry: FourBytes in PUBLISH WILL;
    0x03 ContentType: String in PUBLISH WILL;
    0x08 ResponseTopic: String in PUBLISH WILL;
    0x09 CorrelationData: Binary in PUBLISH WILL;
    0x0B SubscriptionIdentifier: Varint in PUBLISH SUBSCRIBE;
    0x11 SessionExpiry: FourBytes in CONNECT CONNACK DISCONNECT;
    0x12 AssignedClientIdentifier: String in CONNACK;
    0x13 ServerKeepAlive: TwoBytes in CONNACK;
    0x15 AuthenticationMethod: String in CONNECT CONNACK;
    0x16 AuthenticationData: Binary in CONNECT CONNACK;
    0x17 RequestProblemInformation: Boolean in CONNECT;
    0x18 WillDelay: FourBytes in WILL;
    0x19 RequestResponseInformation: Boolean in CONNECT;
    0x1A ResponseInformation: String in CONNACK;
    0x1C ServerReference: String in CONNACK DISCONNECT;
    0x1F ReasonString: String in CONNACK PUBACK PUBREC PUBREL PUBCOMP SUBACK UNSUBACK DISCONNECT;
    0x21 ReceiveMaximum: TwoBytes in CONNECT CONNACK;
    0x22 TopicAliasMaximum: TwoBytes in CONNECT CONNACK;
    0x23 TopicAlias: TwoBytes in PUBLISH;
    0x24 MaximumQos: Boolean in CONNACK;
    0x25 RetainAvailable: Boolean in CONNACK;
    0x26 UserProperty: Pair in CONNECT CONNACK PUBLISH WILL PUBACK PUBREC PUBREL PUBCOMP
        SUBSCRIBE SUBACK UNSUBSCRIBE UNSUBACK DISCONNECT;
    0x27 MaximumPacketSize: FourBytes in CONNECT CONNACK;
    0x28 WildcardSubscriptionAvailable: Boolean in CONNACK;
    0x29 SubscriptionIdentifierAvailable: Boolean in CONNACK;
    0x2A SharedSubscriptionAvailable: Boolean in CONNACK;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u32),
    String(&'a str),
    Binary(&'a [u8]),
    Pair(&'a str, &'a str),
}

/// Encoded properties, without the length that precedes them in a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    /// Reads and checks the properties of a packet of type `packet`.
    pub(super) fn read(reader: &mut Reader<'a>, packet: u8) -> Result<Self, Error> {
        let size = reader.varint()?;
        let properties = Self(reader.take(size as usize)?);
        let (mut entries, mut seen) = (Reader(properties.0), 0u64);
        while !entries.is_empty() {
            let (property, value) = read_entry(&mut entries)?;
            let may_repeat = property == Property::UserProperty
                || (property, packet) == (Property::SubscriptionIdentifier, PUBLISH);
            if !property.is_allowed_in(packet) {
                return Err(Error::malformed(format!("{property:?} does not belong here")));
            } else if seen & 1 << property as u8 != 0 && !may_repeat {
                return Err(Error::protocol(format!("{property:?} is given twice")));
            }
            check_range(property, value)?;
            seen |= 1 << property as u8;
        }
        Ok(properties)
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = (Property, Value<'a>)> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || (!reader.is_empty()).then(|| read_entry(&mut reader).ok())?)
    }

    pub fn get(self, wanted: Property) -> Option<Value<'a>> {
        self.iter().find(|(property, _)| *property == wanted).map(|(_, value)| value)
    }

    pub fn number(self, property: Property) -> Option<u32> {
        if let Value::Number(number) = self.get(property)? { Some(number) } else { None }
    }

    pub fn string(self, property: Property) -> Option<&'a str> {
        if let Value::String(text) = self.get(property)? { Some(text) } else { None }
    }

    /// A copy that leaves out the given properties.
    pub fn without(self, unwanted: &[Property]) -> PropertiesBuf {
        self.iter().filter(|(property, _)| !unwanted.contains(property)).collect()
    }
}

fn read_entry<'a>(reader: &mut Reader<'a>) -> Result<(Property, Value<'a>), Error> {
    let id = reader.u8()?;
    let property = Property::from_id(id)
        .ok_or_else(|| Error::malformed(format!("there is no property 0x{id:02X}")))?;
    let value = match property.value_type() {
        Type::Boolean => Value::Number(reader.u8()?.into()),
        Type::TwoBytes => Value::Number(reader.u16()?.into()),
        Type::FourBytes => Value::Number(reader.u32()?),
        Type::Varint => Value::Number(reader.varint()?),
        Type::String => Value::String(reader.string()?),
        Type::Binary => Value::Binary(reader.binary()?),
        Type::Pair => Value::Pair(reader.string()?, reader.string()?),
    };
    Ok((property, value))
}

fn check_range(property: Property, value: Value) -> Result<(), Error> {
    use Property::{MaximumPacketSize, ReceiveMaximum, SubscriptionIdentifier};
    match (property, value) {
        (MaximumPacketSize | ReceiveMaximum | SubscriptionIdentifier, Value::Number(0)) => {
            Err(Error::protocol(format!("{property:?} must not be 0")))
        }
        (_, Value::Number(2..)) if property.value_type() == Type::Boolean => {
            Err(Error::protocol(format!("{property:?} must be 0 or 1")))
        }
        _ => Ok(()),
    }
}

/// Properties that are being written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PropertiesBuf(pub Vec<u8>);

impl PropertiesBuf {
    pub fn view(&self) -> Properties<'_> {
        Properties(&self.0)
    }

    pub fn push(&mut self, property: Property, value: Value) {
        let out = &mut self.0;
        out.push(property as u8);
        match (value, property.value_type()) {
            (Value::Number(number), Type::Boolean) => out.push(number as u8),
            (Value::Number(number), Type::TwoBytes) => out.extend((number as u16).to_be_bytes()),
            (Value::Number(number), Type::Varint) => put_varint(out, number as usize),
            (Value::Number(number), _) => out.extend(number.to_be_bytes()),
            (Value::String(text), _) => put_binary(out, text.as_bytes()),
            (Value::Binary(bytes), _) => put_binary(out, bytes),
            (Value::Pair(name, value), _) => {
                put_binary(out, name.as_bytes());
                put_binary(out, value.as_bytes());
            }
        }
    }

    pub fn with(mut self, property: Property, value: Value) -> Self {
        self.push(property, value);
        self
    }
}

impl<'a> FromIterator<(Property, Value<'a>)> for PropertiesBuf {
    fn from_iter<I: IntoIterator<Item = (Property, Value<'a>)>>(entries: I) -> Self {
        entries
            .into_iter()
            .fold(Self::default(), |all, (property, value)| all.with(property, value))
    }
}

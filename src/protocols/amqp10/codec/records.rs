//! The specification's composite types, as one table: performatives, termini, outcomes, and the
//! two sections of a message that have fixed fields.
//!
//! On the wire each is a descriptor and a list of its fields. Trailing fields that Leveret neither
//! reads nor writes are left out here.

use super::encode::{Compound, write_descriptor};
use super::field::{Binary, Field, Symbol};
use super::value::{Descriptor, Items, Malformed, Value};

impl Descriptor<'_> {
    /// Whether this is the descriptor with that code and name.
    #[inline]
    pub fn is(self, code: u64, name: &str) -> bool {
        match self {
            Self::Code(own) => own == code,
            Self::Name(own) => own == name.as_bytes(),
        }
    }
}

/// The descriptor and the fields of a record.
#[inline]
fn open_record(value: Value<'_>) -> Result<(Descriptor<'_>, Items<'_>), Malformed> {
    let Value::Described(described) = value else { return Err(Malformed::WrongType) };
    match described.open()? {
        (descriptor, Value::List(fields)) => Ok((descriptor, fields)),
        _ => Err(Malformed::WrongType),
    }
}

#[inline]
fn next_field<'a, T: Field<'a>>(
    fields: &mut Items<'a>,
    name: &'static str,
) -> Result<T, Malformed> {
    T::from_value(fields.next().unwrap_or(Ok(Value::Null))?).map_err(|malformed| match malformed {
        Malformed::WrongType => Malformed::BadField(name),
        other => other,
    })
}

macro_rules! records {
    ($(
        $(#[$doc:meta])*
        $record:ident $(<$life:lifetime>)? = $code:literal $name:literal {
            $($(#[$field_doc:meta])* $field:ident: $kind:ty,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct $record $(<$life>)? { $($(#[$field_doc])* pub $field: $kind,)* }

        #[allow(unused_mut, unused_variables, clippy::extra_unused_lifetimes)]
        impl<'a> $record $(<$life>)? {
            pub const NAME: &'static str = $name;

            #[inline]
            pub fn has_descriptor(descriptor: Descriptor) -> bool {
                descriptor.is($code, concat!("amqp:", $name, ":list"))
            }

            #[inline]
            pub fn from_fields(mut fields: Items<'a>) -> Result<Self, Malformed> {
                Ok(Self {
                    $($field: next_field(&mut fields, concat!($name, ".", stringify!($field)))?,)*
                })
            }
        }

        #[allow(unused_mut, unused_variables)]
        impl<'a> Field<'a> for $record $(<$life>)? {
            fn from_value(value: Value<'a>) -> Result<Self, Malformed> {
                match open_record(value)? {
                    (descriptor, fields) if Self::has_descriptor(descriptor) => Self::from_fields(fields),
                    _ => Err(Malformed::WrongType),
                }
            }

            #[inline]
            fn write(self, out: &mut Vec<u8>) {
                write_descriptor(out, $code);
                let nulls: &[bool] = &[$(self.$field.is_null()),*];
                let mut written = 0..nulls.iter().rposition(|is_null| !is_null).map_or(0, |last| last + 1);
                let mut list = Compound::list(out);
                $(if written.next().is_some() { Field::write(self.$field, list.item()); })*
            }
        }
    )*};
}

/// An enum of the records that can stand in one place.
macro_rules! choice {
    ($(#[$doc:meta])* $choice:ident { $($record:ident $(<$life:lifetime>)?,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "decoding must not allocate")]
        pub enum $choice<'a> { $($record($record $(<$life>)?),)* }

        impl<'a> $choice<'a> {
            /// As the specification spells it.
            pub fn name(&self) -> &'static str {
                match self { $(Self::$record(_) => $record::NAME,)* }
            }

            #[inline]
            pub fn from_fields(descriptor: Descriptor, fields: Items<'a>) -> Result<Self, Malformed> {
                $(if $record::has_descriptor(descriptor) {
                    return $record::from_fields(fields).map(Self::$record);
                })*
                Err(Malformed::Rule(concat!("unknown descriptor for a ", stringify!($choice))))
            }
        }

        impl<'a> Field<'a> for $choice<'a> {
            fn from_value(value: Value<'a>) -> Result<Self, Malformed> {
                open_record(value).and_then(|(descriptor, fields)| Self::from_fields(descriptor, fields))
            }

            fn write(self, out: &mut Vec<u8>) {
                match self { $(Self::$record(record) => record.write(out),)* }
            }
        }
    };
}

choice! {
    /// What a frame holds.
    Performative {
        Transfer<'a>, Disposition<'a>, Flow<'a>, Attach<'a>, Detach<'a>, Begin, End<'a>, Open<'a>,
        Close<'a>, SaslMechanisms<'a>, SaslInit<'a>, SaslOutcome,
    }
}

choice! {
    /// What has become of a delivery.
    DeliveryState { Accepted, Released, Rejected<'a>, Modified<'a>, Received, TransactionalState, }
}

choice! {
    /// The receiving end of a link.
    TargetTerminus { Target<'a>, Coordinator, }
}

/// Which end of a link a peer is. On the wire it is a boolean that must be there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Sender,
    Receiver,
}

impl Field<'_> for Role {
    fn from_value(value: Value) -> Result<Self, Malformed> {
        let is_receiver = Option::<bool>::from_value(value)?.ok_or(Malformed::WrongType)?;
        Ok(if is_receiver { Self::Receiver } else { Self::Sender })
    }

    fn write(self, out: &mut Vec<u8>) {
        (self == Self::Receiver).write(out);
    }
}

/// The values of `Attach::snd_settle_mode`. The third, and the default, lets the sender choose.
pub const SENDER_UNSETTLED: u8 = 0;
pub const SENDER_SETTLED: u8 = 1;
/// The value of `Attach::rcv_settle_mode` by which a receiver settles without a further exchange.
pub const RECEIVER_SETTLES_FIRST: u8 = 0;

records! {
    Open<'a> = 0x10 "open" {
        container_id: &'a str,
        hostname: Option<&'a str>,
        max_frame_size: Option<u32>,
        channel_max: Option<u16>,
        /// In milliseconds.
        idle_time_out: Option<u32>,
        outgoing_locales: Value<'a>,
        incoming_locales: Value<'a>,
        offered_capabilities: Value<'a>,
        desired_capabilities: Value<'a>,
        properties: Value<'a>,
    }
    Begin = 0x11 "begin" {
        remote_channel: Option<u16>,
        next_outgoing_id: u32,
        incoming_window: u32,
        outgoing_window: u32,
        handle_max: Option<u32>,
    }
    Attach<'a> = 0x12 "attach" {
        name: &'a str,
        handle: u32,
        role: Role,
        snd_settle_mode: Option<u8>,
        rcv_settle_mode: Option<u8>,
        source: Option<Source<'a>>,
        target: Option<TargetTerminus<'a>>,
        unsettled: Value<'a>,
        incomplete_unsettled: bool,
        initial_delivery_count: Option<u32>,
        max_message_size: Option<u64>,
        offered_capabilities: Value<'a>,
        desired_capabilities: Value<'a>,
        properties: Value<'a>,
    }
    Flow<'a> = 0x13 "flow" {
        next_incoming_id: Option<u32>,
        incoming_window: u32,
        next_outgoing_id: u32,
        outgoing_window: u32,
        handle: Option<u32>,
        delivery_count: Option<u32>,
        link_credit: Option<u32>,
        available: Option<u32>,
        drain: bool,
        echo: bool,
        properties: Value<'a>,
    }
    Transfer<'a> = 0x14 "transfer" {
        handle: u32,
        delivery_id: Option<u32>,
        delivery_tag: Option<Binary<'a>>,
        message_format: Option<u32>,
        settled: bool,
        more: bool,
        rcv_settle_mode: Option<u8>,
        state: Value<'a>,
        resume: bool,
        aborted: bool,
    }
    Disposition<'a> = 0x15 "disposition" {
        role: Role,
        first: u32,
        last: Option<u32>,
        settled: bool,
        state: Option<DeliveryState<'a>>,
    }
    Detach<'a> = 0x16 "detach" {
        handle: u32,
        closed: bool,
        error: Option<ErrorRecord<'a>>,
    }
    End<'a> = 0x17 "end" { error: Option<ErrorRecord<'a>>, }
    Close<'a> = 0x18 "close" { error: Option<ErrorRecord<'a>>, }
    ErrorRecord<'a> = 0x1d "error" {
        condition: Symbol<'a>,
        description: Option<&'a str>,
    }

    /// Part of a message has arrived. It is not an outcome.
    Received = 0x23 "received" {}
    Accepted = 0x24 "accepted" {}
    Rejected<'a> = 0x25 "rejected" { error: Option<ErrorRecord<'a>>, }
    Released = 0x26 "released" {}
    Modified<'a> = 0x27 "modified" {
        delivery_failed: bool,
        undeliverable_here: bool,
        message_annotations: Value<'a>,
    }

    Source<'a> = 0x28 "source" {
        address: Option<&'a str>,
        durable: Option<u32>,
        expiry_policy: Option<Symbol<'a>>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Value<'a>,
        distribution_mode: Option<Symbol<'a>>,
        filter: Value<'a>,
        default_outcome: Option<DeliveryState<'a>>,
        outcomes: Value<'a>,
        capabilities: Value<'a>,
    }
    Target<'a> = 0x29 "target" {
        address: Option<&'a str>,
        durable: Option<u32>,
        expiry_policy: Option<Symbol<'a>>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Value<'a>,
        capabilities: Value<'a>,
    }

    /// These two belong to transactions, and are known only so that they can be refused by name.
    Coordinator = 0x30 "coordinator" {}
    TransactionalState = 0x34 "transactional-state" {}

    SaslMechanisms<'a> = 0x40 "sasl-mechanisms" { mechanisms: Value<'a>, }
    SaslInit<'a> = 0x41 "sasl-init" {
        mechanism: Symbol<'a>,
        initial_response: Option<Binary<'a>>,
    }
    /// The code is 0 for success and 1 for wrong credentials.
    SaslOutcome = 0x44 "sasl-outcome" { code: u8, }

    Header = 0x70 "header" {
        durable: bool,
        priority: Option<u8>,
        /// In milliseconds.
        ttl: Option<u32>,
        first_acquirer: bool,
        delivery_count: Option<u32>,
    }
    MessageProperties<'a> = 0x73 "properties" {
        message_id: Value<'a>,
        user_id: Option<Binary<'a>>,
        to: Option<&'a str>,
        subject: Option<&'a str>,
        reply_to: Option<&'a str>,
        correlation_id: Value<'a>,
        content_type: Option<Symbol<'a>>,
        content_encoding: Option<Symbol<'a>>,
        absolute_expiry_time: Value<'a>,
        creation_time: Value<'a>,
        group_id: Option<&'a str>,
    }
}

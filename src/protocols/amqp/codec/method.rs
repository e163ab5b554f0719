//! Every method of AMQP 0-9-1 as RabbitMQ speaks it, in one table.
//!
//! A row gives the class, the method and the fields in wire order, and becomes a struct that reads
//! and writes itself. `&str` is a short string that must be UTF-8, `&[u8]` one that need not be.

use crate::message::{Field, LongString, Malformed, Reader, Writer};
use crate::message::{Table, Value};

/// A class and a method within it. The default, two zeros, names no method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

impl MethodId {
    /// The id at the front of a method frame's payload.
    #[inline]
    pub fn of(payload: &[u8]) -> Self {
        Reader::new(payload).read().unwrap_or_default()
    }
}

impl Field<'_> for MethodId {
    #[inline]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self(reader.read()?, reader.read()?))
    }

    #[inline]
    fn write(self, writer: &mut Writer) {
        writer.write(u32::from(self.0) << 16 | u32::from(self.1));
    }
}

/// The struct of any one method.
pub trait Encode {
    const ID: MethodId;
    fn encode(&self, writer: &mut Writer);
}

/// A field of a method as the trace shows it.
trait ToValue<'a> {
    fn to_value(self) -> Value<'a>;
}

macro_rules! to_value {
    ($($($kind:ty),* => $convert:expr;)*) => {$($(
        impl<'a> ToValue<'a> for $kind {
            fn to_value(self) -> Value<'a> {
                $convert(self)
            }
        }
    )*)*};
}

to_value! {
    bool, &'a str, &'a [u8], Table<'a> => Value::from;
    u8, u16, u32 => |number| Value::from(i64::from(number));
    u64 => |number: u64| Value::from(number as i64);
    LongString<'a> => |text: LongString<'a>| Value::Text(text.0);
    MethodId => |id: MethodId| Value::from(id.name());
}

macro_rules! methods {
    ($($class:literal $method:literal $name:ident $(<$life:lifetime>)? {
        $($field:ident: $kind:ty),*
    })*) => {
        $(
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $name$(<$life>)? { $(pub $field: $kind),* }

            impl$(<$life>)? $name$(<$life>)? {
                /// For a payload that is known to begin with this method's id.
                #[inline(always)]
                pub fn parse(payload: &$($life)? [u8]) -> Result<Self, Malformed> {
                    let mut reader = Reader::new(payload);
                    reader.read::<MethodId>()?;
                    let method = Self { $($field: reader.read()?),* };
                    reader.finish().map(|()| method)
                }
            }

            impl$(<$life>)? Encode for $name$(<$life>)? {
                const ID: MethodId = MethodId($class, $method);

                #[inline(always)]
                fn encode(&self, writer: &mut Writer) {
                    writer.write(Self::ID)$(.write(self.$field))*;
                }
            }
        )*

        #[derive(Clone, Copy)]
        pub enum Method<'a> { $($name($name$(<$life>)?)),* }

        impl<'a> Method<'a> {
            #[inline]
            pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
                match Reader::new(payload).read()? {
                    $($name::ID => $name::parse(payload).map(Self::$name),)*
                    _ => Err(Malformed::UnknownMethod),
                }
            }

            pub fn for_each_field(self, mut visit: impl FnMut(&'static str, Value<'a>)) {
                match self {
                    $(Self::$name($name { $($field),* }) => { $(visit(stringify!($field), $field.to_value());)* })*
                }
            }

            /// What `parse` reads.
            pub fn to_payload(self) -> Vec<u8> {
                let mut payload = Vec::new();
                match self { $(Self::$name(method) => method.encode(&mut Writer::new(&mut payload)),)* }
                payload
            }
        }

        impl MethodId {
            /// Such as `BasicPublish`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self($class, $method) => stringify!($name),)*
                    _ => "Unknown",
                }
            }
        }
    };
}

methods! {
    10 10 ConnectionStart<'a> {
        version_major: u8, version_minor: u8, server_properties: Table<'a>,
        mechanisms: LongString<'a>, locales: LongString<'a>
    }
    10 11 ConnectionStartOk<'a> {
        client_properties: Table<'a>, mechanism: &'a str, response: LongString<'a>, locale: &'a str
    }
    10 20 ConnectionSecure<'a> { challenge: LongString<'a> }
    10 21 ConnectionSecureOk<'a> { response: LongString<'a> }
    10 30 ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 31 ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 }
    10 40 ConnectionOpen<'a> { virtual_host: &'a str, reserved: &'a [u8], insist: bool }
    10 41 ConnectionOpenOk<'a> { reserved: &'a [u8] }
    10 50 ConnectionClose<'a> { reply_code: u16, reply_text: &'a [u8], cause: MethodId }
    10 51 ConnectionCloseOk {}
    10 60 ConnectionBlocked<'a> { reason: &'a str }
    10 61 ConnectionUnblocked {}
    10 70 ConnectionUpdateSecret<'a> { new_secret: LongString<'a>, reason: &'a str }
    10 71 ConnectionUpdateSecretOk {}

    20 10 ChannelOpen<'a> { reserved: &'a [u8] }
    20 11 ChannelOpenOk<'a> { reserved: LongString<'a> }
    20 20 ChannelFlow { active: bool }
    20 21 ChannelFlowOk { active: bool }
    20 40 ChannelClose<'a> { reply_code: u16, reply_text: &'a [u8], cause: MethodId }
    20 41 ChannelCloseOk {}

    30 10 AccessRequest<'a> { realm: &'a str, flags: u8 }
    30 11 AccessRequestOk { ticket: u16 }

    40 10 ExchangeDeclare<'a> {
        reserved: u16, exchange: &'a str, kind: &'a str, passive: bool, durable: bool,
        auto_delete: bool, internal: bool, no_wait: bool, arguments: Table<'a>
    }
    40 11 ExchangeDeclareOk {}
    40 20 ExchangeDelete<'a> { reserved: u16, exchange: &'a str, if_unused: bool, no_wait: bool }
    40 21 ExchangeDeleteOk {}
    40 30 ExchangeBind<'a> {
        reserved: u16, destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool,
        arguments: Table<'a>
    }
    40 31 ExchangeBindOk {}
    40 40 ExchangeUnbind<'a> {
        reserved: u16, destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool,
        arguments: Table<'a>
    }
    40 51 ExchangeUnbindOk {}

    50 10 QueueDeclare<'a> {
        reserved: u16, queue: &'a str, passive: bool, durable: bool, exclusive: bool,
        auto_delete: bool, no_wait: bool, arguments: Table<'a>
    }
    50 11 QueueDeclareOk<'a> { queue: &'a str, message_count: u32, consumer_count: u32 }
    50 20 QueueBind<'a> {
        reserved: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, no_wait: bool,
        arguments: Table<'a>
    }
    50 21 QueueBindOk {}
    50 30 QueuePurge<'a> { reserved: u16, queue: &'a str, no_wait: bool }
    50 31 QueuePurgeOk { message_count: u32 }
    50 40 QueueDelete<'a> {
        reserved: u16, queue: &'a str, if_unused: bool, if_empty: bool, no_wait: bool
    }
    50 41 QueueDeleteOk { message_count: u32 }
    50 50 QueueUnbind<'a> {
        reserved: u16, queue: &'a str, exchange: &'a str, routing_key: &'a str, arguments: Table<'a>
    }
    50 51 QueueUnbindOk {}

    60 10 BasicQos { prefetch_size: u32, prefetch_count: u16, global: bool }
    60 11 BasicQosOk {}
    60 20 BasicConsume<'a> {
        reserved: u16, queue: &'a str, consumer_tag: &'a str, no_local: bool, no_ack: bool,
        exclusive: bool, no_wait: bool, arguments: Table<'a>
    }
    60 21 BasicConsumeOk<'a> { consumer_tag: &'a str }
    60 30 BasicCancel<'a> { consumer_tag: &'a str, no_wait: bool }
    60 31 BasicCancelOk<'a> { consumer_tag: &'a str }
    60 40 BasicPublish<'a> {
        reserved: u16, exchange: &'a [u8], routing_key: &'a [u8], mandatory: bool, immediate: bool
    }
    60 50 BasicReturn<'a> {
        reply_code: u16, reply_text: &'a [u8], exchange: &'a [u8], routing_key: &'a [u8]
    }
    60 60 BasicDeliver<'a> {
        consumer_tag: &'a [u8], delivery_tag: u64, redelivered: bool, exchange: &'a [u8],
        routing_key: &'a [u8]
    }
    60 70 BasicGet<'a> { reserved: u16, queue: &'a str, no_ack: bool }
    60 71 BasicGetOk<'a> {
        delivery_tag: u64, redelivered: bool, exchange: &'a [u8], routing_key: &'a [u8],
        message_count: u32
    }
    60 72 BasicGetEmpty<'a> { reserved: &'a [u8] }
    60 80 BasicAck { delivery_tag: u64, multiple: bool }
    60 90 BasicReject { delivery_tag: u64, requeue: bool }
    60 100 BasicRecoverAsync { requeue: bool }
    60 110 BasicRecover { requeue: bool }
    60 111 BasicRecoverOk {}
    60 120 BasicNack { delivery_tag: u64, multiple: bool, requeue: bool }

    85 10 ConfirmSelect { no_wait: bool }
    85 11 ConfirmSelectOk {}

    90 10 TxSelect {}
    90 11 TxSelectOk {}
    90 20 TxCommit {}
    90 21 TxCommitOk {}
    90 30 TxRollback {}
    90 31 TxRollbackOk {}
}

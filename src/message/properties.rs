//! The properties of a message: sixteen bits that say which are present, and then those.

use super::field::{Malformed, Reader, Writer};
use super::table::Table;

macro_rules! properties {
    ($($bit:literal $name:ident: $kind:ty,)*) => {
        #[derive(Clone, Copy, Debug, Default)]
        pub struct Properties<'a> { $(pub $name: Option<$kind>,)* }

        impl<'a> Properties<'a> {
            #[inline(always)]
            pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
                let mut reader = Reader::new(bytes);
                let present: u16 = reader.read()?;
                if present == 0 {
                    return reader.finish().map(|()| Self::default());
                }
                let properties = Self {
                    $($name: if present & 1 << $bit == 0 { None } else { Some(reader.read()?) },)*
                };
                reader.finish()?;
                Ok(properties)
            }

            /// For bytes that have passed `parse` before.
            pub fn parse_again(bytes: &'a [u8]) -> Self {
                Self::parse(bytes).unwrap_or_default()
            }

            /// These, and those of `other` that are absent here.
            pub fn or(self, other: Self) -> Self {
                Self { $($name: self.$name.or(other.$name),)* }
            }

            pub fn encode(&self) -> Vec<u8> {
                let mut bytes = Vec::new();
                self.encode_into(&mut bytes);
                bytes
            }

            /// Replaces what `bytes` held.
            pub fn encode_into(&self, bytes: &mut Vec<u8>) {
                bytes.clear();
                let mut writer = Writer::new(bytes);
                writer.write(0 $(| u16::from(self.$name.is_some()) << $bit)*);
                $(if let Some(value) = self.$name { writer.write(value); })*
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8],
    14 content_encoding: &'a [u8],
    13 headers: Table<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: &'a [u8],
    9 reply_to: &'a [u8],
    8 expiration: &'a [u8],
    7 message_id: &'a [u8],
    6 timestamp: u64,
    5 kind: &'a [u8],
    4 user_id: &'a [u8],
    3 app_id: &'a [u8],
    2 cluster_id: &'a [u8],
}

impl<'a> Properties<'a> {
    /// The `delivery_mode` of a message that is to survive a restart.
    pub const PERSISTENT: u8 = 2;

    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(Self::PERSISTENT)
    }

    /// Those that are short strings, by the names that RabbitMQ gives them in JSON and in tables.
    pub fn texts(&mut self) -> [(&'static str, &mut Option<&'a [u8]>); 10] {
        [
            ("content_type", &mut self.content_type),
            ("content_encoding", &mut self.content_encoding),
            ("correlation_id", &mut self.correlation_id),
            ("reply_to", &mut self.reply_to),
            ("expiration", &mut self.expiration),
            ("message_id", &mut self.message_id),
            ("type", &mut self.kind),
            ("user_id", &mut self.user_id),
            ("app_id", &mut self.app_id),
            ("cluster_id", &mut self.cluster_id),
        ]
    }
}

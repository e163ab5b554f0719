//! Reason codes, and the error that carries one.

use std::borrow::Cow;
use std::fmt;

/// A reason code of MQTT 5. Codes from 0x80 on are failures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reason(pub u8);

macro_rules! reasons {
    ($($code:literal $name:ident,)*) => {
        impl Reason {
            $(pub const $name: Self = Self($code);)*

            fn name(self) -> &'static str {
                match self.0 {
                    $($code => stringify!($name),)*
                    _ => "UNKNOWN",
                }
            }
        }
    };
}

reasons! {
    0x00 SUCCESS,
    0x04 DISCONNECT_WITH_WILL,
    0x10 NO_MATCHING_SUBSCRIBERS,
    0x11 NO_SUBSCRIPTION_EXISTED,
    0x80 UNSPECIFIED_ERROR,
    0x81 MALFORMED_PACKET,
    0x82 PROTOCOL_ERROR,
    0x83 IMPLEMENTATION_SPECIFIC_ERROR,
    0x84 UNSUPPORTED_PROTOCOL_VERSION,
    0x85 CLIENT_IDENTIFIER_NOT_VALID,
    0x86 BAD_USER_NAME_OR_PASSWORD,
    0x87 NOT_AUTHORIZED,
    0x88 SERVER_UNAVAILABLE,
    0x8B SERVER_SHUTTING_DOWN,
    0x8C BAD_AUTHENTICATION_METHOD,
    0x8D KEEP_ALIVE_TIMEOUT,
    0x8E SESSION_TAKEN_OVER,
    0x8F TOPIC_FILTER_INVALID,
    0x90 TOPIC_NAME_INVALID,
    0x92 PACKET_IDENTIFIER_NOT_FOUND,
    0x93 RECEIVE_MAXIMUM_EXCEEDED,
    0x94 TOPIC_ALIAS_INVALID,
    0x95 PACKET_TOO_LARGE,
    0x97 QUOTA_EXCEEDED,
    0x98 ADMINISTRATIVE_ACTION,
    0x99 PAYLOAD_FORMAT_INVALID,
}

/// The return codes 0 to 5 of a CONNACK before MQTT 5.
const RETURN_CODES: [Reason; 6] = [
    Reason::SUCCESS,
    Reason::UNSUPPORTED_PROTOCOL_VERSION,
    Reason::CLIENT_IDENTIFIER_NOT_VALID,
    Reason::SERVER_UNAVAILABLE,
    Reason::BAD_USER_NAME_OR_PASSWORD,
    Reason::NOT_AUTHORIZED,
];

impl Reason {
    pub fn is_failure(self) -> bool {
        self.0 >= 0x80
    }

    /// The same reason as a CONNACK return code of MQTT 3, which has only a few.
    pub fn return_code(self) -> Option<u8> {
        let reason = if self == Self::QUOTA_EXCEEDED { Self::SERVER_UNAVAILABLE } else { self };
        RETURN_CODES.iter().position(|&known| known == reason).map(|code| code as u8)
    }

    pub(super) fn from_return_code(code: u8) -> Self {
        RETURN_CODES.get(usize::from(code)).copied().unwrap_or(Self::UNSPECIFIED_ERROR)
    }

    pub fn because(self, text: impl Into<Cow<'static, str>>) -> Error {
        Error(Box::new((self, text.into())))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} (0x{:02X})", self.name().to_lowercase().replace('_', " "), self.0)
    }
}

/// A failure: the code for the peer, and a text that names the cause. It is boxed to keep the
/// result of every decoding step small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<(Reason, Cow<'static, str>)>);

impl Error {
    pub fn reason(&self) -> Reason {
        self.0.0
    }

    pub fn text(&self) -> &str {
        &self.0.1
    }

    #[cold]
    pub fn malformed(text: impl Into<Cow<'static, str>>) -> Self {
        Reason::MALFORMED_PACKET.because(text)
    }

    #[cold]
    pub fn protocol(text: impl Into<Cow<'static, str>>) -> Self {
        Reason::PROTOCOL_ERROR.because(text)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.reason(), self.text())
    }
}

impl std::error::Error for Error {}

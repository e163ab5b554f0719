//! The URL scheme of each protocol. Apart from the scheme, all are written like AMQP's.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheme {
    #[default]
    Amqp,
    #[cfg(feature = "mqtt")]
    Mqtt,
    #[cfg(feature = "stomp")]
    Stomp,
    #[cfg(feature = "amqp10")]
    Amqp10,
}

/// The name, the usual port without and with TLS, and the login of a URL that has none.
const SCHEMES: &[(Scheme, &str, [u16; 2], &str)] = &[
    (Scheme::Amqp, "amqp", [5672, 5671], "guest"),
    #[cfg(feature = "mqtt")]
    (Scheme::Mqtt, "mqtt", [1883, 8883], ""),
    #[cfg(feature = "stomp")]
    (Scheme::Stomp, "stomp", [61613, 61614], "guest"),
    #[cfg(feature = "amqp10")]
    (Scheme::Amqp10, "amqp10", [5672, 5671], "guest"),
];

impl Scheme {
    /// Reads a scheme such as `amqps`. Also returns whether it has TLS, its usual port and its user.
    pub(super) fn parse(written: &str) -> Option<(Self, bool, u16, &'static str)> {
        let written = written.to_ascii_lowercase();
        let (name, tls) = written.strip_suffix('s').map_or((&*written, false), |name| (name, true));
        let &(scheme, _, ports, user) = SCHEMES.iter().find(|entry| entry.1 == name)?;
        Some((scheme, tls, ports[usize::from(tls)], user))
    }

    /// Without the `s` for TLS.
    pub fn name(self) -> &'static str {
        SCHEMES.iter().find(|entry| entry.0 == self).map_or("amqp", |entry| entry.1)
    }
}

//! The URL scheme of each protocol. Apart from the scheme, all are written like AMQP's.

use super::amqp::client::{BadUrl, Url};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheme {
    #[default]
    Amqp,
    #[cfg(feature = "mqtt")]
    Mqtt,
    #[cfg(feature = "stomp")]
    Stomp,
}

/// The name, the usual port without and with TLS, and the login of a URL that has none.
const SCHEMES: &[(Scheme, &str, [u16; 2], &str)] = &[
    (Scheme::Amqp, "amqp", [5672, 5671], "guest"),
    #[cfg(feature = "mqtt")]
    (Scheme::Mqtt, "mqtt", [1883, 8883], ""),
    #[cfg(feature = "stomp")]
    (Scheme::Stomp, "stomp", [61613, 61614], "guest"),
];

impl Scheme {
    pub fn parse_url(text: &str) -> Result<(Self, Url), BadUrl> {
        let (written, rest) = text.trim().split_once("://").unwrap_or_default();
        let written = written.to_ascii_lowercase();
        let (name, suffix) = written.strip_suffix('s').map_or((&*written, ""), |name| (name, "s"));
        let Some(&(scheme, _, ports, user)) = SCHEMES.iter().find(|entry| entry.1 == name) else {
            return text.parse().map(|url| (Self::Amqp, url));
        };
        let mut url: Url = format!("amqp{suffix}://{rest}").parse()?;
        let authority = rest.split(['/', '?']).next().unwrap_or_default();
        if !authority.ends_with(&format!(":{}", url.port)) {
            url.port = ports[usize::from(url.tls)];
        }
        if !authority.contains('@') {
            url.user = user.into();
        }
        Ok((scheme, url))
    }

    /// The URL without its password.
    pub fn show(self, url: &Url) -> String {
        let name = SCHEMES.iter().find(|entry| entry.0 == self).map_or("amqp", |entry| entry.1);
        url.to_string().replacen("amqp", name, 1).replacen("//@", "//", 1)
    }
}

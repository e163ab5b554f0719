//! What an operator can set about connections, beyond the core's own limits.

use std::time::Duration;

/// What the broker tells clients that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Product {
    pub name: &'static str,
    pub version: &'static str,
}

impl Product {
    pub const LEVERET: Self = Self { name: "Leveret", version: env!("CARGO_PKG_VERSION") };
    /// The release whose behaviour Leveret follows.
    pub const RABBITMQ: Self = Self { name: "RabbitMQ", version: "4.2.5" };
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub product: Product,
    /// These three are offered to each client, which may ask for less.
    pub frame_max: u32,
    pub channel_max: u16,
    /// In seconds.
    pub heartbeat: u16,
    /// From when a client connects until it must have opened a virtual host.
    pub handshake_time: Duration,
    /// The SASL mechanisms. EXTERNAL is offered only to a client with a certificate.
    pub mechanisms: Vec<&'static str>,
    /// Off only for the made-up clients of a scene.
    pub logs_failures: bool,
    /// For a client that names no virtual host, where its protocol has no setting of its own for that.
    pub default_vhost: String,
    #[cfg(feature = "amqp10")]
    pub amqp10: super::amqp10::Settings,
    #[cfg(feature = "stomp")]
    pub stomp: super::stomp::Settings,
    #[cfg(feature = "mqtt")]
    pub mqtt: super::mqtt::settings::Settings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            product: Product::LEVERET,
            frame_max: 128 << 10,
            channel_max: 2047,
            heartbeat: 60,
            handshake_time: Duration::from_secs(10),
            mechanisms: vec!["PLAIN", "AMQPLAIN", "ANONYMOUS", "EXTERNAL"],
            logs_failures: true,
            default_vhost: "/".into(),
            #[cfg(feature = "amqp10")]
            amqp10: Default::default(),
            #[cfg(feature = "stomp")]
            stomp: Default::default(),
            #[cfg(feature = "mqtt")]
            mqtt: Default::default(),
        }
    }
}

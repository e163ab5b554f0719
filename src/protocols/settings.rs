//! What an operator can set about connections, beyond the core's own limits.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    /// These three are offered to each client, which may ask for less.
    pub frame_max: u32,
    pub channel_max: u16,
    /// In seconds.
    pub heartbeat: u16,
    /// From when a client connects until it must have opened a virtual host.
    pub handshake_time: Duration,
    /// The SASL mechanisms. EXTERNAL is offered only to a client with a certificate.
    pub mechanisms: Vec<&'static str>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            frame_max: 128 << 10,
            channel_max: 2047,
            heartbeat: 60,
            handshake_time: Duration::from_secs(10),
            mechanisms: vec!["PLAIN", "AMQPLAIN", "EXTERNAL"],
        }
    }
}

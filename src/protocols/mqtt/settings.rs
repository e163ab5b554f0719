//! What an operator can set, and the limits that are fixed.

use std::time::Duration;

/// In bytes. A queue is named after the client identifier.
pub const MAX_CLIENT_ID_SIZE: usize = 1024;
/// In bytes.
pub const MAX_FILTER_SIZE: usize = 8192;
pub const MAX_SUBSCRIPTIONS_PER_SESSION: usize = 10_000;
pub const MAX_FILTERS_PER_PACKET: usize = 1024;
/// The QoS 2 messages of one session that may await their PUBREL, told to clients as the broker's
/// Receive Maximum.
pub const RECEIVE_MAXIMUM: u16 = 1024;
/// With this many bytes waiting for a subscriber, its QoS 0 messages are dropped: normally, and
/// when memory is short.
pub const MAX_QOS_0_BACKLOG: usize = 8 << 20;
pub const MAX_QOS_0_BACKLOG_UNDER_PRESSURE: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Settings {
    /// For a client whose user name has no `vhost:` before it.
    pub vhost: String,
    /// The topic exchange that joins MQTT to the other protocols.
    pub exchange: String,
    pub allows_anonymous: bool,
    /// Whether a client without a user name logs in by its certificate.
    pub certificate_login: bool,
    /// Whether a refused publish or subscription ends the connection. With `None` it does so only
    /// if there is no other way to tell the client.
    pub disconnects_unauthorized: Option<bool>,
    /// The handshake timeout applies if this is not set.
    pub login_timeout: Option<Duration>,
    /// In seconds; `u32::MAX` is for ever.
    pub max_session_expiry: u32,
    /// The most messages that may await a client's acknowledgement.
    pub prefetch: u16,
    pub topic_alias_maximum: u16,
    /// Of the queues of persistent sessions.
    pub queue_type: &'static str,
    pub max_connect_size: usize,
    /// The largest message's size applies if this is not set.
    pub max_packet_size: Option<usize>,
    /// These count over the whole broker.
    pub max_connections: usize,
    pub max_sessions: usize,
    pub max_retained: usize,
    pub max_retained_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            vhost: "/".into(),
            exchange: "amq.topic".into(),
            allows_anonymous: true,
            certificate_login: false,
            disconnects_unauthorized: None,
            login_timeout: None,
            max_session_expiry: u32::MAX,
            prefetch: 1000,
            topic_alias_maximum: 16,
            queue_type: "classic",
            max_connect_size: 64 << 10,
            max_packet_size: None,
            max_connections: usize::MAX,
            max_sessions: 100_000,
            max_retained: 1_000_000,
            max_retained_bytes: 1 << 30,
        }
    }
}

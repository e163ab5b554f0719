//! The settings of MQTT.

use super::Given;
use super::table::{Setting, set, setting};

pub const MQTT: &[Setting] = &[
    setting(
        &["--mqtt-port PORT", "mqtt.listeners.tcp", "mqtt.listeners.tcp.*"],
        "a port, ADDR:PORT, or 0 for a free one (none)",
        |to, given| given.add_to(&mut to.config.mqtt.plain, Given::endpoint),
    ),
    setting(
        &["--mqtt-tls-port PORT", "mqtt.listeners.ssl", "mqtt.listeners.ssl.*"],
        "the same over TLS (none)",
        |to, given| given.add_to(&mut to.config.mqtt.secure, Given::endpoint),
    ),
    setting(&["mqtt.vhost"], "for a user name without `vhost:` (/)", |to, given| {
        set(&mut to.config.connections.mqtt.vhost, given.name()?)
    }),
    setting(&["mqtt.exchange"], "the topic exchange (amq.topic)", |to, given| {
        set(&mut to.config.connections.mqtt.exchange, given.name()?)
    }),
    setting(&["mqtt.allow_anonymous"], "false requires a user name (true)", |to, given| {
        set(&mut to.config.connections.mqtt.allows_anonymous, given.switch()?)
    }),
    setting(&["mqtt.ssl_cert_login"], "log in by client certificate (false)", |to, given| {
        set(&mut to.config.connections.mqtt.certificate_login, given.switch()?)
    }),
    setting(
        &["mqtt.disconnect_on_unauthorized"],
        "true or false (only if the client cannot be told otherwise)",
        |to, given| {
            set(&mut to.config.connections.mqtt.disconnects_unauthorized, Some(given.switch()?))
        },
    ),
    setting(&["mqtt.login_timeout"], "in milliseconds (as --handshake-timeout)", |to, given| {
        set(&mut to.config.connections.mqtt.login_timeout, Some(given.milliseconds()?))
    }),
    setting(
        &["mqtt.max_session_expiry_interval_seconds"],
        "how long a session outlives its connection (infinity)",
        |to, given| {
            let seconds = match given.text {
                "infinity" => u32::MAX,
                _ => given.number(0, u32::MAX.into())?,
            };
            set(&mut to.config.connections.mqtt.max_session_expiry, seconds)
        },
    ),
    setting(&["mqtt.prefetch"], "unacknowledged messages for one client (1000)", |to, given| {
        set(&mut to.config.connections.mqtt.prefetch, given.number(1, 32_767)?)
    }),
    setting(&["mqtt.topic_alias_maximum"], "in each direction (16)", |to, given| {
        set(&mut to.config.connections.mqtt.topic_alias_maximum, given.number(0, u16::MAX.into())?)
    }),
    setting(&["mqtt.durable_queue_type"], "of sessions: quorum, or (classic)", |to, given| {
        let types = ["classic", "quorum"].map(|name| (name, name));
        set(&mut to.config.connections.mqtt.queue_type, given.choice(&types)?)
    }),
    setting(&["mqtt.max_packet_size_unauthenticated"], "of a CONNECT (64KiB)", |to, given| {
        set(&mut to.config.connections.mqtt.max_connect_size, given.size("1", "256MiB")?)
    }),
    setting(
        &["mqtt.max_packet_size_authenticated"],
        "of any other packet (as --max-message-size)",
        |to, given| {
            set(&mut to.config.connections.mqtt.max_packet_size, Some(given.size("1", "256MiB")?))
        },
    ),
    setting(&["mqtt.max_connections"], "(as --max-connections)", |to, given| {
        set(&mut to.config.connections.mqtt.max_connections, given.count()?)
    }),
    setting(&["mqtt.max_sessions"], "connected or not (100000)", |to, given| {
        set(&mut to.config.connections.mqtt.max_sessions, given.count()?)
    }),
    setting(&["mqtt.retained_message_store.max_messages"], "(1000000)", |to, given| {
        set(&mut to.config.connections.mqtt.max_retained, given.count()?)
    }),
    setting(&["mqtt.retained_message_store.max_size_bytes"], "(1GiB)", |to, given| {
        set(&mut to.config.connections.mqtt.max_retained_bytes, given.size("0", "16TiB")?)
    }),
];

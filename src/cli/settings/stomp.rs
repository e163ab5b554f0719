//! The settings of STOMP.

use super::Given;
use super::table::{Setting, set, setting};

pub const STOMP: &[Setting] = &[
    setting(
        &["--stomp-port PORT", "stomp.listeners.tcp", "stomp.listeners.tcp.*"],
        "a port, ADDR:PORT, or 0 for a free one (none)",
        |to, given| given.add_to(&mut to.config.stomp.plain, Given::endpoint),
    ),
    setting(
        &["--stomp-tls-port PORT", "stomp.listeners.ssl", "stomp.listeners.ssl.*"],
        "the same over TLS (none)",
        |to, given| given.add_to(&mut to.config.stomp.secure, Given::endpoint),
    ),
    setting(&["stomp.default_vhost"], "for a client that names no host (/)", |to, given| {
        set(&mut to.config.connections.stomp.default_vhost, given.name()?)
    }),
    setting(&["stomp.default_topic_exchange"], "where /topic/ leads (amq.topic)", |to, given| {
        set(&mut to.config.connections.stomp.topic_exchange, given.name()?)
    }),
    setting(&["stomp.implicit_connect"], "let clients leave out CONNECT (false)", |to, given| {
        set(&mut to.config.connections.stomp.implicit_connect, given.switch()?)
    }),
    setting(&["stomp.ssl_cert_login"], "log in by client certificate (false)", |to, given| {
        set(&mut to.config.connections.stomp.certificate_login, given.switch()?)
    }),
    setting(&["stomp.login_timeout"], "in milliseconds (as --handshake-timeout)", |to, given| {
        set(&mut to.config.connections.stomp.login_timeout, Some(given.milliseconds()?))
    }),
    setting(&["stomp.hide_server_info"], "leave out the server header (false)", |to, given| {
        set(&mut to.config.connections.stomp.hide_server_info, given.switch()?)
    }),
    setting(
        &["stomp.default_nack_requeue"],
        "whether a plain NACK requeues (true)",
        |to, given| set(&mut to.config.connections.stomp.nack_requeues, given.switch()?),
    ),
    setting(&["stomp.tcp_listen_options.keepalive"], "TCP keepalive (true)", |to, given| {
        set(&mut to.config.stomp.has_no_keepalive, !given.switch()?)
    }),
    setting(&["stomp.max_frame_size"], "with its body (4MiB)", |to, given| {
        set(&mut to.config.connections.stomp.max_frame_size, given.size("1KiB", "512MiB")?)
    }),
];

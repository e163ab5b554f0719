//! What an operator can set about STOMP.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    /// For a `CONNECT` without a `host` header.
    pub default_vhost: String,
    /// Where `/topic/` destinations lead.
    pub topic_exchange: String,
    /// A client may leave out its `CONNECT`, and is then the anonymous user.
    pub implicit_connect: bool,
    /// A client with a certificate and no `login` header is the user that the certificate names.
    pub certificate_login: bool,
    /// Replaces the time that every protocol allows for a handshake.
    pub login_timeout: Option<Duration>,
    pub hide_server_info: bool,
    /// What a `NACK` without a `requeue` header does.
    pub nack_requeues: bool,
    pub max_frame_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_vhost: "/".into(),
            topic_exchange: "amq.topic".into(),
            implicit_connect: false,
            certificate_login: false,
            login_timeout: None,
            hide_server_info: false,
            nack_requeues: true,
            max_frame_size: 4 << 20,
        }
    }
}

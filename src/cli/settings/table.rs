//! Every setting, once: its flag, its `rabbitmq.conf` keys, its help and its effect.

use std::time::Duration;

use super::{Given, Settings};
use crate::broker::definitions::access::{Hashing, Right};
use crate::protocols::Product;
use crate::tls::{AlternativeName, LoginName, Version};

type Apply = fn(&mut Settings, &Given) -> Result<(), String>;

pub struct Setting {
    /// A `--flag VALUE`, keys, and a `VARIABLE`. In a key, a final `*` stands for any name.
    pub names: &'static [&'static str],
    pub help: &'static str,
    pub apply: Apply,
}

impl Setting {
    /// Its name, and whether it takes a value.
    pub fn flag(&self) -> Option<(&'static str, bool)> {
        let flag = self.names[0].strip_prefix("--")?;
        Some(flag.split_once(' ').map_or((flag, false), |(name, _)| (name, true)))
    }

    pub fn variable(&self) -> Option<&'static str> {
        self.names.iter().copied().find(|name| name.starts_with(char::is_uppercase))
    }
}

pub const fn setting(names: &'static [&'static str], help: &'static str, apply: Apply) -> Setting {
    Setting { names, help, apply }
}

pub fn set<T>(place: &mut T, value: T) -> Result<(), String> {
    *place = value;
    Ok(())
}

pub const SETTINGS: &[(&str, &[Setting])] = &[
    ("Listening", LISTENING),
    ("Data", DATA),
    ("Logins", LOGINS),
    ("TLS (SIGHUP reads the files again)", TLS),
    #[cfg(feature = "stomp")]
    ("STOMP", super::stomp::STOMP),
    #[cfg(feature = "mqtt")]
    ("MQTT", super::mqtt::MQTT),
    #[cfg(feature = "admin")]
    ("WebSocket", super::websocket::WEBSOCKET),
    ("Limits", LIMITS),
    ("Watching and tuning", WATCHING),
];

pub fn all() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().flat_map(|(_, group)| *group)
}

const LISTENING: &[Setting] = &[
    setting(&["--bind ADDR"], "listen here; may be repeated (127.0.0.1 and ::1)", |to, given| {
        given.add_to(&mut to.config.bind, Given::ip)
    }),
    setting(
        &["--port PORT", "listeners.tcp", "listeners.tcp.*", "RABBITMQ_NODE_PORT"],
        "AMQP: a port, ADDR:PORT, 0 for a free one, or none (5672)",
        |to, given| given.add_to(&mut to.config.amqp.plain, Given::endpoint),
    ),
    setting(
        &["--tls-port PORT", "listeners.ssl", "listeners.ssl.*"],
        "AMQP over TLS (none)",
        |to, given| given.add_to(&mut to.config.amqp.secure, Given::endpoint),
    ),
    setting(
        &["--http-port PORT", "management.tcp.port"],
        "the HTTP API, the metrics and the page (15672)",
        |to, given| {
            to.has_http_port = true;
            given.add_to(&mut to.config.http.plain, Given::endpoint)
        },
    ),
    setting(
        &["--https-port PORT", "management.ssl.port"],
        "the same over TLS; alone, it replaces plain HTTP (none)",
        |to, given| given.add_to(&mut to.config.http.secure, Given::endpoint),
    ),
    setting(
        &["management.tcp.ip", "management.ssl.ip"],
        "an address for HTTP or HTTPS alone",
        |to, given| {
            let ip = if given.is_for_http() { &mut to.https_ip } else { &mut to.http_ip };
            set(ip, Some(given.ip()?))
        },
    ),
    setting(&["RABBITMQ_NODE_IP_ADDRESS"], "an address for plain AMQP alone", |to, given| {
        set(&mut to.amqp_ip, Some(given.ip()?))
    }),
    setting(
        &["management.listener.ssl"],
        "the older management.listener keys are for HTTPS (false)",
        |to, given| set(&mut to.wants_https, given.switch()?),
    ),
    setting(
        &["--announce NAME"],
        "rabbitmq, for clients that insist on it (leveret)",
        |to, given| {
            let products = [("leveret", Product::LEVERET), ("rabbitmq", Product::RABBITMQ)];
            set(&mut to.config.connections.product, given.choice(&products)?)
        },
    ),
];

const DATA: &[Setting] = &[
    setting(
        &["--data-dir DIR"],
        "($LEVERET_DATA_DIR, or else $XDG_DATA_HOME/leveret)",
        |to, given| set(&mut to.config.data_dir, given.path()?),
    ),
    setting(&["--in-memory"], "keep nothing across a restart", |to, given| {
        set(&mut to.in_memory, given.switch()?)
    }),
    setting(
        &["--ctl-dir DIR"],
        "with --in-memory, where `ctl --data-dir` finds the broker",
        |to, given| set(&mut to.control_dir, given.path()?),
    ),
    setting(
        &[
            "--definitions FILE",
            "load_definitions",
            "management.load_definitions",
            "definitions.local.path",
        ],
        "import this JSON export, or a directory of them, at each start",
        |to, given| set(&mut to.definitions_path, given.path()?),
    ),
    setting(
        &["--memory-limit SIZE"],
        "memory for the whole process (by the cgroup, the resource limits and the machine)",
        |to, given| set(&mut to.config.memory_limit, Some(given.size("16MiB", "16TiB")?)),
    ),
    setting(
        &["--memory-budget SIZE", "vm_memory_high_watermark.absolute"],
        "memory for messages (16MiB; 512MiB with --in-memory)",
        |to, given| set(&mut to.config.memory_budget, Some(given.size("64KiB", "16TiB")?)),
    ),
    setting(
        &["--disk-free-limit SIZE", "disk_free_limit.absolute"],
        "block publishers when less disk is free (50MB)",
        |to, given| set(&mut to.config.disk_free_limit, Some(given.size("0", "1024TiB")?)),
    ),
    setting(
        &["--sync-interval TIME"],
        "to spare flash, sync at most this often, such as 500ms or 5s (0)",
        |to, given| set(&mut to.config.sync_interval, given.time(Duration::from_secs(600))?),
    ),
];

const LOGINS: &[Setting] = &[
    setting(
        &["default_user", "RABBITMQ_DEFAULT_USER"],
        "the administrator of a new data directory (guest)",
        |to, given| set(&mut to.default_user.name, given.name()?),
    ),
    setting(
        &["default_pass", "RABBITMQ_DEFAULT_PASS"],
        "its password; no flag, since `ps` shows flags (guest, for guest)",
        |to, given| set(&mut to.default_user.password, Some(given.text.into())),
    ),
    setting(&["default_user_tags.*"], "its tags: true or false (administrator)", |to, given| {
        if given.is_first {
            to.default_user.tags.clear();
        }
        given.switch_member(&mut to.default_user.tags)
    }),
    setting(
        &["default_permissions.*"],
        "its configure, write and read patterns (.*)",
        |to, given| {
            let rights = [Right::Configure, Right::Write, Right::Read];
            let right = rights.into_iter().find(|it| it.name() == given.key_suffix());
            let right = right.ok_or("for configure, write or read")?;
            to.default_user.permission.set_pattern(right, given.pattern()?);
            Ok(())
        },
    ),
    setting(
        &["default_vhost", "RABBITMQ_DEFAULT_VHOST"],
        "the virtual host of a new data directory (/)",
        |to, given| set(&mut to.config.default_vhost, given.name()?),
    ),
    setting(
        &["--loopback-users NAME", "loopback_users"],
        "who may log in only from this machine, or none (guest)",
        |to, given| given.add_to(&mut to.config.logins.loopback_users, Given::name),
    ),
    setting(&["loopback_users.*"], "the same for one user: true or false", |to, given| {
        given.switch_member(&mut to.config.logins.loopback_users)
    }),
    setting(
        &["anonymous_login_user"],
        "who a client with no user name is, or none (guest, from this machine)",
        |to, given| set(&mut to.anonymous_user, Some(given.name()?)),
    ),
    setting(&["anonymous_login_pass"], "that user's password (guest)", |to, given| {
        set(&mut to.anonymous_password, given.text.into())
    }),
    setting(&["password_hashing_module"], "for new passwords (SHA-256)", |to, given| {
        let known = [Hashing::Sha256, Hashing::Sha512, Hashing::Md5].map(|it| (it.name(), it));
        set(&mut to.config.logins.hashing, given.choice(&known)?)
    }),
    setting(
        &["--auth-mechanism NAME", "auth_mechanisms.*"],
        "PLAIN, AMQPLAIN, ANONYMOUS or EXTERNAL; may be repeated (the first three)",
        |to, given| {
            let known = ["PLAIN", "AMQPLAIN", "ANONYMOUS", "EXTERNAL"].map(|name| (name, name));
            let mechanisms = &mut to.config.connections.mechanisms;
            if given.text == "RABBIT-CR-DEMO" {
                log::warn!("the mechanism {} is never offered", given.text);
                mechanisms.retain(|_| !given.is_first);
                return Ok(());
            }
            given.add_to(mechanisms, |it| it.choice(&known))
        },
    ),
    setting(
        &["--cert-login-from PART", "ssl_cert_login_from"],
        "EXTERNAL's user: common_name, subject_alternative_name, or (distinguished_name)",
        |to, given| {
            let parts = [
                ("distinguished_name", LoginName::Distinguished),
                ("common_name", LoginName::Common),
                ("subject_alternative_name", LoginName::Alternative(AlternativeName::Dns, 0)),
                ("subject_alt_name", LoginName::Alternative(AlternativeName::Dns, 0)),
            ];
            set(&mut to.config.amqp.tls.login_name, given.choice(&parts)?)
        },
    ),
    setting(&["ssl_cert_login_san_type"], "ip, email, uri, other_name, or (dns)", |to, given| {
        use AlternativeName::{Dns, Email, Ip, Other, Uri};
        let kinds =
            [("dns", Dns), ("ip", Ip), ("email", Email), ("uri", Uri), ("other_name", Other)];
        set(&mut to.alternative_name.0, given.choice(&kinds)?)
    }),
    setting(&["ssl_cert_login_san_index"], "which of the names of that type (0)", |to, given| {
        set(&mut to.alternative_name.1, given.number(0, u32::MAX.into())?)
    }),
];

const TLS: &[Setting] = &[
    setting(
        &["--tls-cert FILE", "ssl_options.certfile", "management.ssl.certfile"],
        "the server's certificate and intermediates, as PEM",
        |to, given| set(&mut to.tls(given).certificate, given.path()?),
    ),
    setting(
        &["--tls-key FILE", "ssl_options.keyfile", "management.ssl.keyfile"],
        "its private key, not encrypted",
        |to, given| set(&mut to.tls(given).key, given.path()?),
    ),
    setting(
        &["--tls-ca FILE", "ssl_options.cacertfile", "management.ssl.cacertfile"],
        "the authorities that sign clients' certificates",
        |to, given| set(&mut to.tls(given).authorities, given.path()?),
    ),
    setting(
        &["--tls-verify MODE", "ssl_options.verify", "management.ssl.verify"],
        "verify_peer asks clients for a certificate (verify_none)",
        |to, given| {
            let verifies = given.choice(&[("verify_peer", true), ("verify_none", false)])?;
            set(&mut to.tls(given).verifies_clients, verifies)
        },
    ),
    setting(
        &[
            "--tls-require-cert BOOL",
            "ssl_options.fail_if_no_peer_cert",
            "management.ssl.fail_if_no_peer_cert",
        ],
        "with verify_peer, refuse a client that has none (true)",
        |to, given| set(&mut to.tls(given).requires_certificate, Some(given.switch()?)),
    ),
    setting(
        &["--tls-version NAME", "ssl_options.versions.*", "management.ssl.versions.*"],
        "tlsv1.2 or tlsv1.3; may be repeated (both)",
        |to, given| {
            let known = [("tlsv1.3", Version::Tls13), ("tlsv1.2", Version::Tls12)];
            let versions = to.tls(given).versions.get_or_insert_default();
            if given.is_first {
                versions.clear();
            }
            match given.text {
                "tlsv1.1" | "tlsv1" | "sslv3" => log::warn!("{} is never offered", given.text),
                _ => versions.push(given.choice(&known)?),
            }
            Ok(())
        },
    ),
    setting(
        &["ssl_options.depth", "management.ssl.depth"],
        "the most intermediates in a client's chain (6)",
        |to, given| set(&mut to.tls(given).max_depth, Some(given.number(0, 255)?)),
    ),
    setting(
        &["ssl_options.ciphers.*", "management.ssl.ciphers.*"],
        "cipher suites by OpenSSL's names, best first (all)",
        |to, given| given.add_to(&mut to.tls(given).ciphers, Given::name),
    ),
    setting(
        &["ssl_options.honor_cipher_order", "management.ssl.honor_cipher_order"],
        "false follows the client's order (true)",
        |to, given| set(&mut to.tls(given).follows_client_order, !given.switch()?),
    ),
];

const LIMITS: &[Setting] = &[
    setting(
        &["--max-message-size SIZE", "max_message_size"],
        "of a message's body (16MiB)",
        |to, given| set(&mut to.config.limits.message_size, given.size("1", "512MiB")?),
    ),
    setting(&["--frame-max SIZE", "frame_max"], "of a frame (128KiB)", |to, given| {
        let text = if given.text == "0" { "1MiB" } else { given.text }; // RabbitMQ's "no limit".
        set(&mut to.config.connections.frame_max, Given { text, ..*given }.size("4KiB", "1MiB")?)
    }),
    setting(
        &["--channel-max COUNT", "channel_max", "max_channels_per_connection"],
        "channels on one connection (2047)",
        |to, given| {
            let most = given.number(0, u16::MAX.into())?;
            set(&mut to.config.connections.channel_max, if most == 0 { u16::MAX } else { most })
        },
    ),
    setting(
        &["--heartbeat SECONDS", "heartbeat"],
        "proposed to clients; 0 for none (60)",
        |to, given| set(&mut to.config.connections.heartbeat, given.number(0, u16::MAX.into())?),
    ),
    #[cfg(feature = "amqp10")]
    setting(&["session_max_per_connection"], "for AMQP 1.0 (64)", |to, given| {
        set(&mut to.config.connections.amqp10.sessions_per_connection, given.number(1, 65_535)?)
    }),
    #[cfg(feature = "amqp10")]
    setting(&["link_max_per_session"], "for AMQP 1.0 (256)", |to, given| {
        set(&mut to.config.connections.amqp10.links_per_session, given.number(1, u32::MAX.into())?)
    }),
    setting(
        &["--handshake-timeout MS", "handshake_timeout"],
        "to open a connection, TLS included (10000)",
        |to, given| set(&mut to.config.connections.handshake_time, given.milliseconds()?),
    ),
    setting(
        &["ssl_handshake_timeout"],
        "for the TLS handshake alone, in milliseconds",
        |to, given| set(&mut to.config.amqp.tls.handshake_time, Some(given.milliseconds()?)),
    ),
    setting(
        &["--tcp-keepalive BOOL", "tcp_listen_options.keepalive"],
        "notice a vanished AMQP client without heartbeats (true)",
        |to, given| set(&mut to.config.amqp.has_no_keepalive, !given.switch()?),
    ),
    setting(
        &["--consumer-timeout MS", "consumer_timeout"],
        "to ack a delivery (no limit)",
        |to, given| set(&mut to.config.limits.consumer_timeout, Some(given.milliseconds()?)),
    ),
    setting(
        &["--max-connections COUNT", "connection_max", "max_connections"],
        "over the whole broker, like those below (65536)",
        |to, given| set(&mut to.config.limits.connections, given.count()?),
    ),
    setting(&["--max-channels COUNT", "channel_max_per_node"], "(250000)", |to, given| {
        set(&mut to.config.limits.sessions, given.count()?)
    }),
    setting(&["--max-consumers COUNT"], "(250000)", |to, given| {
        set(&mut to.config.limits.consumers, given.count()?)
    }),
    setting(&["--max-queues COUNT", "cluster_queue_limit"], "(100000)", |to, given| {
        set(&mut to.config.limits.queues, given.count()?)
    }),
    setting(&["--max-exchanges COUNT", "cluster_exchange_limit"], "(100000)", |to, given| {
        set(&mut to.config.limits.exchanges, given.count()?)
    }),
    setting(&["--max-bindings COUNT"], "(500000)", |to, given| {
        set(&mut to.config.limits.bindings, given.count()?)
    }),
    setting(
        &["--max-unfinished-size SIZE"],
        "of half-sent messages and open transactions (1GiB)",
        |to, given| set(&mut to.config.limits.unfinished_size, given.size("1MiB", "16TiB")?),
    ),
];

const WATCHING: &[Setting] = &[
    setting(&["--trace"], "print each step of each message on standard output", |to, given| {
        set(&mut to.traces, given.switch()?)
    }),
    setting(&["--trace-frames"], "the same, and each frame as well", |to, given| {
        set(&mut to.traces_frames, given.switch()?)
    }),
    setting(&["--busy-poll"], "never sleep: a whole core for a lower latency", |to, given| {
        set(&mut to.config.busy_poll, given.switch()?)
    }),
];

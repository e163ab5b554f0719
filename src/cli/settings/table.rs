//! Every setting, once: its flag, its `rabbitmq.conf` keys, its help and its effect.

use super::{Given, Settings};
use crate::tls::{LoginName, Version};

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

const fn setting(names: &'static [&'static str], help: &'static str, apply: Apply) -> Setting {
    Setting { names, help, apply }
}

fn set<T>(place: &mut T, value: T) -> Result<(), String> {
    *place = value;
    Ok(())
}

pub const SETTINGS: &[(&str, &[Setting])] = &[
    ("Listening", LISTENING),
    ("Data", DATA),
    ("Logins", LOGINS),
    ("TLS (SIGHUP reads the files again)", TLS),
    ("Limits", LIMITS),
    ("Watching and tuning", WATCHING),
];

const LISTENING: &[Setting] = &[
    setting(&["--bind ADDR"], "listen here; may be repeated (127.0.0.1 and ::1)", |to, given| {
        given.add_to(&mut to.config.bind, Given::ip)
    }),
    setting(
        &["--port PORT", "listeners.tcp", "listeners.tcp.*"],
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
        "import this JSON export at each start",
        |to, given| set(&mut to.definitions, given.path()?),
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
];

const LOGINS: &[Setting] = &[
    setting(
        &["default_user", "RABBITMQ_DEFAULT_USER"],
        "the administrator of a new data directory (guest)",
        |to, given| set(&mut to.config.default_user, given.name()?),
    ),
    setting(
        &["default_pass", "RABBITMQ_DEFAULT_PASS"],
        "its password; no flag, since `ps` shows flags (guest)",
        |to, given| set(&mut to.config.default_password, given.text.into()),
    ),
    setting(
        &["default_vhost", "RABBITMQ_DEFAULT_VHOST"],
        "the virtual host of a new data directory (/)",
        |to, given| set(&mut to.config.default_vhost, given.name()?),
    ),
    setting(
        &["--loopback-users NAME", "loopback_users"],
        "who may log in only from this machine, or none (guest)",
        |to, given| given.add_to(&mut to.config.limits.loopback_users, Given::name),
    ),
    setting(&["loopback_users.*"], "the same for one user: true or false", |to, given| {
        let users = &mut to.config.limits.loopback_users;
        let user = given.name.split_once('.').unwrap_or_default().1;
        users.retain(|other| other != user);
        users.extend(given.switch()?.then(|| user.into()));
        Ok(())
    }),
    setting(
        &["--auth-mechanism NAME", "auth_mechanisms.*"],
        "PLAIN, AMQPLAIN or EXTERNAL; may be repeated (the first two)",
        |to, given| {
            let known = ["PLAIN", "AMQPLAIN", "EXTERNAL"].map(|name| (name, name));
            given.add_to(&mut to.config.limits.mechanisms, |it| it.choice(&known))
        },
    ),
    setting(
        &["--cert-login-from PART", "ssl_cert_login_from"],
        "EXTERNAL's user: common_name, or (distinguished_name)",
        |to, given| {
            let parts = [
                ("distinguished_name", LoginName::Distinguished),
                ("common_name", LoginName::Common),
            ];
            set(&mut to.config.amqp.tls.login_name, given.choice(&parts)?)
        },
    ),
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
        |to, given| set(&mut to.tls(given).admits_anonymous, Some(!given.switch()?)),
    ),
    setting(
        &["--tls-version NAME", "ssl_options.versions.*", "management.ssl.versions.*"],
        "tlsv1.2 or tlsv1.3; may be repeated (both)",
        |to, given| {
            let version =
                given.choice(&[("tlsv1.2", Version::Tls12), ("tlsv1.3", Version::Tls13)])?;
            let only = &mut to.tls(given).only_version;
            set(only, Some(version).filter(|_| given.is_first || *only == Some(version)))
        },
    ),
];

const LIMITS: &[Setting] = &[
    setting(
        &["--max-message-size SIZE", "max_message_size"],
        "of a message's body (16MiB)",
        |to, given| set(&mut to.config.limits.message_size, given.size("1", "128MiB")?),
    ),
    setting(&["--frame-max SIZE", "frame_max"], "of a frame (128KiB)", |to, given| {
        set(&mut to.config.limits.frame_max, given.size("4KiB", "1MiB")?)
    }),
    setting(
        &["--channel-max COUNT", "channel_max"],
        "channels on one connection (2047)",
        |to, given| {
            let most = given.number(0, u16::MAX.into())?;
            set(&mut to.config.limits.channel_max, if most == 0 { u16::MAX } else { most })
        },
    ),
    setting(
        &["--heartbeat SECONDS", "heartbeat"],
        "proposed to clients; 0 for none (60)",
        |to, given| set(&mut to.config.limits.heartbeat, given.number(0, u16::MAX.into())?),
    ),
    setting(
        &["--handshake-timeout MS", "handshake_timeout"],
        "to open a connection, TLS included (10000)",
        |to, given| set(&mut to.config.limits.handshake_time, given.milliseconds()?),
    ),
    setting(
        &["--consumer-timeout MS", "consumer_timeout"],
        "to ack a delivery (no limit)",
        |to, given| set(&mut to.config.limits.consumer_timeout, Some(given.milliseconds()?)),
    ),
    setting(
        &["--max-connections COUNT", "connection_max"],
        "over the whole broker, like those below (65536)",
        |to, given| set(&mut to.config.limits.connections, given.count()?),
    ),
    setting(&["--max-channels COUNT", "channel_max_per_node"], "(250000)", |to, given| {
        set(&mut to.config.limits.channels, given.count()?)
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
        |to, given| set(&mut to.config.limits.unqueued_size, given.size("1MiB", "16TiB")?),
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

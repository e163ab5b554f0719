//! What happens to a key of `rabbitmq.conf` that no setting reads.
//!
//! If leaving it out could let in someone whom the operator meant to keep out, it stops the start.
//! Otherwise it gets a warning, unless it only asks for what Leveret does anyway.

use Verdict::{Ignore, Refuse};

use super::{matches, matches_any};

#[derive(Clone, Copy)]
pub enum Verdict {
    AlreadySo,
    /// With the reason.
    Ignore(&'static str),
    Refuse(&'static str),
}

impl Verdict {
    /// Logs the warning or returns the error. `place` says where the key or variable `name` is.
    pub fn carry_out(self, place: &str, name: &str) -> Result<(), String> {
        let name = name.escape_debug();
        match self {
            Self::AlreadySo => {}
            Ignore(why) => log::warn!("{place}{name} has no effect: {why}"),
            Refuse(why) => return Err(format!("{place}Leveret cannot honour {name}: {why}")),
        }
        Ok(())
    }
}

/// In keys, `*` stands for any text. Keys for HTTPS are looked up as their `ssl_options` twins.
const ALREADY_SO: &[(&str, &str)] = &[
    ("definitions.import_backend", "local_filesystem"),
    ("definitions.skip_if_unchanged", "false"),
    ("management.disable_basic_auth", "false"),
    ("management.restrictions.*", "false"),
    ("prometheus.authentication.enabled", "false"),
    ("*proxy_protocol", "false"),
    ("mqtt.sparkplug", "false"),
    ("web_*.allow_origins", "none"),
    ("ssl_options", "none"),
    ("stomp.default_user", "guest"),
    ("stomp.default_pass", "guest"),
    ("ssl_options.client_renegotiation", "false"),
    ("ssl_options.crl_check", "false"),
    ("ssl_options.secure_renegotiate", "true"),
    ("*tcp_listen_options.nodelay", "true"),
];

/// The first entry with a matching key decides. Keys are separated by spaces.
const VERDICTS: &[(&str, Verdict)] = &[
    ("ssl_options.password", Ignore("a key that is not encrypted needs no password")),
    ("ssl_options.crl_check", Refuse("revocation lists are not checked")),
    ("ssl_options.cert ssl_options.key.*", Refuse("give PEM files, with certfile and keyfile")),
    (
        "ssl_options.honor_ecc_order ssl_options.dh ssl_options.dhfile ssl_options.psk_identity \
         ssl_options.*_renegotiat* ssl_allow_poodle_attack",
        Ignore("only strong key exchanges are offered, and there is no renegotiation"),
    ),
    (
        "ssl_options.log_* ssl_options.reuse_sessions ssl_options.bypass_pem_cache \
         ssl_options.crl_sources.* ssl_options.*_timeout ssl_options.backlog ssl_options.compress \
         ssl_options.max_* ssl_options.server.*",
        Ignore("it tunes RabbitMQ's own TLS listener"),
    ),
    (
        "auth_ldap.* auth_http.* auth_oauth2.* auth_cache.* management.oauth*",
        Ignore("users are only looked up among the broker's own"),
    ),
    ("default_users.*", Ignore("put these users in a definitions file")),
    (
        "default_policies.* default_limits.* default_queue_type",
        Ignore("set these on each virtual host"),
    ),
    ("credential_validator.*", Refuse("new passwords are not checked against rules")),
    ("definitions.import_backend", Refuse("definitions are read only from local files")),
    ("definitions.skip_if_unchanged", Ignore("definitions are imported at every start")),
    ("management.disable_basic_auth", Refuse("the HTTP API has no other kind of login")),
    ("management.restrictions.operator_policy*", Refuse("administrators may change any policy")),
    ("prometheus.authentication.*", Refuse("a scraper on this machine needs no login")),
    ("prometheus.*", Ignore("the metrics are at /metrics on the HTTP port")),
    ("*proxy_protocol", Refuse("every client would seem to have the proxy's address")),
    ("stomp.default_user stomp.default_pass", Refuse("use anonymous_login_user and _pass")),
    ("mqtt.subscription_ttl", Refuse("use mqtt.max_session_expiry_interval_seconds")),
    ("mqtt.ssl_cert_*", Refuse("client identifiers are not checked against certificates")),
    ("mqtt.mailbox_soft_limit", Ignore("QoS 0 messages are dropped once 8 MiB wait for a client")),
    ("mqtt.retained_message_store*", Ignore("retained messages are kept with all other data")),
    ("web_*.ssl.crl_check web_*.ssl.verify web_*.ssl.fail_if*", Refuse("use ssl_options for this")),
    ("trust_store.*", Refuse("certificates are trusted only through cacertfile")),
    ("management.listener.ssl_opts*", Ignore("it needs management.listener.ssl = true")),
    ("listeners.startup_delay", Ignore("the ports open as soon as the broker is ready")),
    ("log.*", Ignore("the log goes to standard error, and RUST_LOG filters it")),
    ("vm_memory_* total_memory_*", Ignore("give a size with --memory-limit")),
    ("disk_free_limit.relative", Ignore("give a size with disk_free_limit.absolute")),
    (
        "cluster_formation.* cluster_partition* distribution.* raft.* mirroring_* net_ticktime",
        Ignore("this broker is a single node"),
    ),
    (
        "anonymous_login* auth* credential_validator* default_pass* default_permissions* \
         default_user* listener* loopback* password_hashing* ssl*",
        Refuse("RabbitMQ has no such key, and it looks like a misspelt one that guards access"),
    ),
];

pub fn verdict(key: &str, value: &str) -> Verdict {
    let key = key.to_ascii_lowercase().replace("management.ssl.", "ssl_options.");
    if ALREADY_SO.iter().any(|&(pattern, usual)| matches(pattern, &key) && value == usual) {
        return Verdict::AlreadySo;
    }
    let listed = VERDICTS.iter().find(|(keys, _)| matches_any(keys, &key));
    listed.map_or(Ignore("Leveret has no such setting"), |&(_, verdict)| verdict)
}

/// RabbitMQ tries each of its `auth_backends` in turn. Leveret has only the internal one, which is
/// merely stricter as long as the list lets that one decide alone. `lines` are keys and values.
pub fn backend_verdict(key: &str, value: &str, lines: &[(&str, &str)]) -> Option<Verdict> {
    let lists = ["auth_backends.", "http_dispatch.auth_backends."];
    let list = lists.into_iter().find(|list| key.starts_with(list))?;
    let is_internal = |value: &str| matches!(value, "internal" | "rabbit_auth_backend_internal");
    let checks_passwords = |&(key, value): &(&str, &str)| {
        key.starts_with(list) && !key.ends_with(".authz") && is_internal(value)
    };
    Some(if is_internal(value) {
        Verdict::AlreadySo
    } else if !key.ends_with(".authz") && lines.iter().any(checks_passwords) {
        Ignore("only the broker's own users can log in")
    } else {
        Refuse("logins and permissions are only checked by the internal backend")
    })
}

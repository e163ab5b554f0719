//! The variables of RabbitMQ and its container image that are not simply the value of a setting.

use std::path::{Path, PathBuf};

use super::matches_any;
use super::unused::Verdict::{self, Ignore, Refuse};

const PREFIX: &str = "RABBITMQ_";

/// As in the file's table. A variable that is not listed may be a client's, and is left alone.
const VERDICTS: &[(&str, Verdict)] = &[
    (
        "*SSL_CACERTFILE *SSL_CERTFILE *SSL_KEYFILE *SSL_FAIL_IF_NO_PEER_CERT",
        Refuse("RabbitMQ's image no longer takes it either; use the ssl_options keys"),
    ),
    ("ADVANCED_CONFIG_FILE", Refuse("settings are not read from Erlang terms; use rabbitmq.conf")),
    ("*SSL_DEPTH *SSL_VERIFY", Ignore("use the ssl_options keys")),
    ("CONF_ENV_FILE", Ignore("set its variables in the environment")),
    ("MNESIA_* QUORUM_DIR STREAM_DIR BASE", Ignore("use --data-dir or LEVERET_DATA_DIR")),
    ("LOG LOGS LOG_BASE UPGRADE_LOG", Ignore("the log goes to standard error")),
    ("VM_MEMORY_HIGH_WATERMARK", Ignore("give a size with --memory-limit")),
    (
        "ENABLED_PLUGINS* PLUGINS_*",
        Ignore("there are no plugins; a protocol is on if it has a port"),
    ),
    ("NODENAME USE_LONGNAME ERLANG_COOKIE DIST*", Ignore("this broker is a single node")),
    (
        "*_ERL_ARGS *_START_ARGS FEATURE_FLAGS* PID_FILE MAX_NUMBER_OF_* IO_THREAD_POOL_SIZE \
         SCHEDULER_BIND_TYPE DEFAULT_ALLOC_ARGS PRODUCT_* MOTD_FILE DBG ALLOW_INPUT",
        Ignore("it is for RabbitMQ's own runtime"),
    ),
];

/// Words that mark an Erlang argument, such as `-rabbit loopback_users [...]`, as guarding access.
const GUARDS: [&str; 7] =
    ["auth_", "loopback", "ssl_", "default_user", "default_pass", "definitions", "listeners"];

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Result<Option<String>, String> {
    let value = std::env::var_os(name).filter(|it| !it.is_empty());
    value.map(|it| it.into_string().map_err(|_| format!("{name} is not UTF-8"))).transpose()
}

/// The variable's value, or else the content of the file that `NAME_FILE` names, which is how
/// containers are given secrets.
pub fn variable_or_file(name: &str) -> Result<Option<String>, String> {
    let name_of_file = format!("{name}_FILE");
    match (variable(name)?, variable(&name_of_file)?) {
        (value, None) => Ok(value),
        (Some(_), Some(_)) => Err(format!("set either {name} or {name_of_file}, not both")),
        (None, Some(path)) => {
            let text = super::file::load(path.as_ref());
            match text.map_err(|why| format!("{name_of_file}: {why}"))?.trim_end_matches('\n') {
                "" => Err(format!("{name_of_file}: {path} is empty")),
                value => Ok(Some(value.into())),
            }
        }
    }
}

/// The file and the directory that RabbitMQ's variables name.
pub fn config_paths() -> Result<Vec<PathBuf>, String> {
    let file = variable("RABBITMQ_CONFIG_FILE")?.map(|path| match Path::new(&path).exists() {
        false if !path.ends_with(".conf") => path + ".conf", // RabbitMQ lets the ending be left out.
        _ => path,
    });
    let more = variable("RABBITMQ_CONFIG_FILES")?.map(|it| it.trim_end_matches("*.conf").into());
    Ok(file.into_iter().chain(more).map(PathBuf::from).collect())
}

pub fn check_unused_variables() -> Result<(), String> {
    for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let Some(short) = name.strip_prefix(PREFIX) else { continue };
        let sets_a_guard = value.contains("-rabbit") && GUARDS.iter().any(|it| value.contains(it));
        let verdict = match VERDICTS.iter().find(|it| matches_any(it.0, short)) {
            None => continue,
            Some(_) if sets_a_guard => Refuse("it guards access; say the same in rabbitmq.conf"),
            Some(&(_, verdict)) => verdict,
        };
        verdict.carry_out("", &name)?;
    }
    Ok(())
}

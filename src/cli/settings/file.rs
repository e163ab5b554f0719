//! A `rabbitmq.conf`: lines of `key = value`.
//!
//! A key that has no effect here is named in a warning. One that guards access stops the start,
//! since to skip it would let in someone whom the operator meant to keep out.

use std::fs::File;
use std::io::Read;

use super::table::SETTINGS;
use super::{Given, Settings};

const MAX_SIZE: u64 = 1 << 20;

/// Keys that guard access.
const GUARDS: &[&str] = &[
    "anonymous_login*",
    "auth*",
    "credential_validator*",
    "default_pass*",
    "default_permissions*",
    "default_user*",
    "listeners.*",
    "loopback*",
    "management.disable_basic_auth",
    "management.listener.*",
    "management.oauth*",
    "management.ssl*",
    "password_hashing*",
    "prometheus.auth*",
    "prometheus.ssl*",
    "proxy_protocol",
    "ssl*",
    "trust_store*",
];

/// What Leveret does anyway.
const ALREADY_SO: &[(&str, &str)] = &[
    ("anonymous_login_user", "none"),
    ("auth_backends.*", "internal"),
    ("auth_backends.*", "rabbit_auth_backend_internal"),
    ("default_permissions.*", ".*"),
    ("default_user_tags.administrator", "true"),
    ("definitions.import_backend", "local_filesystem"),
    ("management.disable_basic_auth", "false"),
    ("password_hashing_module", "rabbit_password_hashing_sha256"),
    ("proxy_protocol", "false"),
    ("ssl_options.client_renegotiation", "false"),
    ("ssl_options.honor_cipher_order", "true"),
    ("ssl_options.secure_renegotiate", "true"),
];

struct Line<'a> {
    number: usize,
    key: &'a str,
    value: String,
}

pub fn read(path: &str, settings: &mut Settings) -> Result<(), String> {
    let text = load(path).map_err(|cause| format!("cannot read {path}: {cause}"))?;
    let at = |number, complaint| format!("{path}, line {number}: {complaint}");
    let mut lines: Vec<Line> = Vec::new();
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        if let Some((key, value)) = parse(line).map_err(|complaint| at(number, complaint))? {
            lines.retain(|earlier| earlier.key != key);
            lines.push(Line { number, key, value });
        }
    }
    let mut lists_begun = Vec::new();
    for Line { number, key, value } in lines {
        let mut known = SETTINGS.iter().flat_map(|(_, group)| *group);
        if let Some((setting, pattern)) =
            known.find_map(|it| Some((it, it.names.iter().find(|name| matches(name, key))?)))
        {
            let given = Given { name: key, text: &value, is_first: !lists_begun.contains(pattern) };
            lists_begun.push(pattern);
            settings.apply(setting, given).map_err(|complaint| at(number, complaint))?;
        } else if !ALREADY_SO.iter().any(|(name, fixed)| matches(name, key) && value == *fixed) {
            if GUARDS.iter().any(|guard| matches(guard, &key.to_ascii_lowercase())) {
                let advice = "it guards access, so remove it only if you can do without it";
                return Err(at(number, format!("Leveret cannot honour {key}; {advice}")));
            }
            log::warn!("{}", at(number, format!("{key} has no effect in Leveret")));
        }
    }
    Ok(())
}

fn load(path: &str) -> std::io::Result<String> {
    let mut text = String::new();
    if File::open(path)?.take(MAX_SIZE).read_to_string(&mut text)? as u64 == MAX_SIZE {
        return Err(std::io::Error::other("it is over 1 MiB"));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// `None` for a blank line or a comment. An error never quotes the line, which may hold a secret.
fn parse(line: &str) -> Result<Option<(&str, String)>, String> {
    if is_comment(line) {
        return Ok(None);
    }
    let is_key = |key: &str| !key.is_empty() && !key.contains([' ', '\t', '#', '\0']);
    let pair = line.split_once('=').map(|(key, rest)| (key.trim(), rest.trim()));
    let (key, rest) = pair.filter(|(key, _)| is_key(key)).ok_or("expected `key = value`")?;
    let value = match rest.strip_prefix('\'') {
        Some(quoted) => {
            let closed = quoted.split_once('\'').filter(|(_, after)| is_comment(after));
            closed.ok_or_else(|| format!("the value of {key} does not end at its quote"))?.0.into()
        }
        None => expand(rest.split('#').next().unwrap_or_default().trim_end())?,
    };
    match &*value {
        "" => Err(format!("{key} has no value (put one that begins with # in single quotes)")),
        _ if value.starts_with("encrypted:") => Err(format!("Leveret cannot decrypt {key}")),
        _ => Ok(Some((key, value))),
    }
}

fn is_comment(text: &str) -> bool {
    matches!(text.trim_start().chars().next(), None | Some('#'))
}

/// Puts each environment variable in the place of its `$(NAME)`.
fn expand(mut value: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = value.split_once("$(")
        && let Some((name, after)) = rest.split_once(')')
    {
        expanded += before;
        expanded += &std::env::var(name).map_err(|_| "a $(VARIABLE) in it is not set")?;
        value = after;
    }
    Ok(expanded + value)
}

fn matches(pattern: &str, key: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == key, |start| key.starts_with(start))
}

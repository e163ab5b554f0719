//! Reads `rabbitmq.conf`: lines of `key = value`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Given, Settings, Source, matches, table, unused};

const MAX_SIZE: u64 = 1 << 20;

struct Line {
    /// The file and the line's number, to begin a message with.
    place: String,
    key: String,
    value: String,
}

/// Each path is a file, or a directory of `*.conf` files. Of two lines with one key, the later holds.
pub fn read(paths: &[PathBuf], settings: &mut Settings) -> Result<(), String> {
    let mut lines = Vec::new();
    for path in paths {
        for file in super::files_in(path, ".conf")? {
            parse_file(&file, &mut lines)?;
        }
    }
    let last: BTreeMap<_, _> = lines.iter().map(|it| (it.key.clone(), it.place.clone())).collect();
    lines.retain(|line| last[&line.key] == line.place);

    let has = |key, value| lines.iter().any(|it| it.key == key && it.value == value);
    let old_listener_has_tls = has("management.listener.ssl", "true");
    let backends = lines.iter().filter(|it| it.key.contains("auth_backends.")).take(100);
    let backends: Vec<_> = backends.map(|it| (&*it.key, &*it.value)).collect();
    let mut lists_begun = Vec::new();
    for Line { place, key, value } in &lines {
        let name = &current_key(key, old_listener_has_tls);
        let known = table::all()
            .find_map(|it| Some((it, it.names.iter().find(|pattern| matches(pattern, name))?)));
        let Some((setting, pattern)) = known else {
            let verdict = unused::backend_verdict(name, value, &backends);
            verdict.unwrap_or_else(|| unused::verdict(name, value)).carry_out(place, key)?;
            continue;
        };
        if value.starts_with("encrypted:") {
            return Err(format!("{place}Leveret cannot decrypt {key}"));
        }
        let is_first = !lists_begun.contains(pattern);
        lists_begun.extend(is_first.then_some(pattern));
        let given = Given { name, text: value, source: Source::File, is_first };
        settings.apply(setting, given).map_err(|complaint| format!("{place}{complaint}"))?;
    }
    Ok(())
}

/// `management.listener` is the older name of either `management.tcp` or `management.ssl`.
fn current_key(key: &str, old_listener_has_tls: bool) -> String {
    let Some(rest) = key.strip_prefix("management.listener.") else { return key.into() };
    match rest.strip_prefix("ssl_opts.") {
        Some(option) if old_listener_has_tls => format!("management.ssl.{option}"),
        None if rest != "ssl" && old_listener_has_tls => format!("management.ssl.{rest}"),
        None if rest == "port" || rest == "ip" => format!("management.tcp.{rest}"),
        _ => key.into(),
    }
}

/// The text of a small file, without a byte-order mark and with `\n` for CRLF.
pub fn load(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    let size = File::open(path).and_then(|file| file.take(MAX_SIZE).read_to_string(&mut text));
    match size.map_err(|error| format!("cannot read {}: {error}", path.display()))? as u64 {
        MAX_SIZE => Err(format!("cannot read {}: it is over 1 MiB", path.display())),
        _ => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
    }
}

fn parse_file(path: &Path, lines: &mut Vec<Line>) -> Result<(), String> {
    for (line, number) in load(path)?.split(['\n', '\r']).zip(1..).filter(|it| !is_comment(it.0)) {
        let place = format!("{}, line {number}: ", path.display());
        let (key, value) = parse(line).map_err(|complaint| format!("{place}{complaint}"))?;
        lines.push(Line { place, key: key.replace("\\.", "."), value });
    }
    Ok(())
}

/// An error never quotes the line, which may hold a secret.
fn parse(line: &str) -> Result<(&str, String), String> {
    if line.trim_start().starts_with(['[', '%', '{']) {
        return Err("expected `key = value`; Erlang terms and [sections] are not read".into());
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
        _ => Ok((key, value)),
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

//! The commands on the broker as a whole: its state, its limits and its definitions.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::invocation::{Format, Invocation};
use super::output::{self, text};
use super::{Outcome, Status};
use crate::admin::RABBITMQ_VERSION;
use crate::text::parse_size;

const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Each line is a label, and where its value lies in the node's description or the overview.
#[rustfmt::skip]
const STATUS: &[(&str, &[(&str, &str)])] = &[
    ("Runtime", &[
        ("Uptime (seconds)", "/uptime"), ("Node name", "/name"),
        ("Leveret version", "/product_version"), ("RabbitMQ version", "/rabbitmq_version"),
    ]),
    ("Alarms", &[
        ("Memory", "/mem_alarm"), ("Free disk space", "/disk_free_alarm"), ("Damage", "/damage_alarm"),
    ]),
    ("Memory", &[("Used (bytes)", "/mem_used"), ("Budget (bytes)", "/mem_limit")]),
    ("Free Disk Space", &[("Free (bytes)", "/disk_free"), ("Limit (bytes)", "/disk_free_limit")]),
    ("Totals", &[
        ("Connection count", "/object_totals/connections"), ("Queue count", "/object_totals/queues"),
        ("Message count", "/queue_totals/messages"),
    ]),
];

pub fn status(ctl: &Invocation) -> Outcome {
    let parts = [ctl.get("overview")?, ctl.get("nodes/<node>")?];
    let mut facts: Value = parts
        .iter()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    facts["uptime"] = facts["uptime"].as_u64().map(|milliseconds| milliseconds / 1000).into();
    if ctl.format == Format::Json {
        return output::line(facts.to_string());
    }
    for (heading, lines) in STATUS {
        output::write(format!("\n{heading}\n\n"))?;
        for (label, value) in
            lines.iter().filter_map(|(label, at)| Some((label, facts.pointer(at)?)))
        {
            output::line(format!("{label}: {}", text(value)))?;
        }
    }
    if let Some(findings) = facts["damage"]["findings"].as_array() {
        output::write("\nDamage\n\n".into())?;
        output::line(format!("Messages lost: {}", facts["damage"]["messages_lost"]))?;
        findings.iter().try_for_each(|finding| output::line(text(finding)))?;
    }
    output::write("\nListeners\n\n".into())?;
    facts["listeners"].as_array().into_iter().flatten().try_for_each(|listener| {
        let [address, port, protocol] =
            ["ip_address", "port", "protocol"].map(|key| text(&listener[key]));
        output::line(format!("Interface: {address}, port: {port}, protocol: {protocol}"))
    })
}

/// A broker is ready as soon as it listens. So this tries once, or until `--timeout` if it is given.
pub fn await_startup(ctl: &Invocation) -> Outcome {
    let start = Instant::now();
    loop {
        match ctl.get("version") {
            Err(_) if ctl.has("timeout") && start.elapsed() < ctl.api.timeout => {
                sleep(RETRY_INTERVAL)
            }
            outcome => return outcome.map(drop),
        }
    }
}

/// Returns once the broker has closed its data directory, so that another can start there. That
/// makes rabbitmqctl's `<pidfile>` unnecessary, and it is not read.
pub fn stop(ctl: &Invocation) -> Outcome {
    if ctl.has("idempotent") && !ctl.api.is_listening() {
        return Ok(());
    }
    ctl.call("POST", "nodes/<node>/stop", &Value::Null)?;
    let start = Instant::now();
    while ctl.api.is_listening() {
        if start.elapsed() > ctl.api.timeout {
            return Err(Status::TimedOut.because("the broker is still stopping"));
        }
        sleep(RETRY_INTERVAL);
    }
    Ok(())
}

/// Scripts ask this to learn which commands they may use.
pub fn version(_: &Invocation) -> Outcome {
    output::line(RABBITMQ_VERSION)
}

/// The file holds password hashes, so a new one is readable only by its owner.
pub fn export_definitions(ctl: &Invocation) -> Outcome {
    let Some(path) = ctl.argument("file").filter(|&path| path != "-") else {
        return output::line(ctl.get("definitions")?.to_string());
    };
    ctl.announce("Exporting definitions in JSON to a file at \"<file>\" ...")?;
    let definitions = format!("{:#}\n", ctl.get("definitions")?);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(definitions.as_bytes()))
        .map_err(|error| Status::BadData.because(format!("cannot write {path}: {error}")))
}

pub fn import_definitions(ctl: &Invocation) -> Outcome {
    let mut bytes = Vec::new();
    let read = if let Some(path) = ctl.argument("file").filter(|&path| path != "-") {
        ctl.announce("Importing definitions in JSON from a file at \"<file>\" ...")?;
        fs::read(path).map(|read| bytes = read)
    } else {
        ctl.announce("Importing definitions in JSON from standard input ...")?;
        io::stdin().read_to_end(&mut bytes).map(drop)
    };
    let unreadable = |error: &dyn std::error::Error| {
        Status::BadData.because(format!("cannot read the definitions: {error}"))
    };
    read.map_err(|error| unreadable(&error))?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let definitions = serde_json::from_slice(json).map_err(|error| unreadable(&error))?;
    let reply = ctl.call("POST", "definitions", &definitions)?;
    for warning in reply["warnings"].as_array().into_iter().flatten() {
        output::warn(&text(warning));
    }
    Ok(())
}

pub fn set_memory_budget(ctl: &Invocation) -> Outcome {
    let bytes = match (ctl.fill("<fraction|absolute>").as_str(), ctl.argument("size")) {
        ("absolute", Some(size)) => bytes_in(size)?,
        (fraction, None) => share_of_memory(fraction, 1.0)?,
        _ => return Err(Status::Usage.because("give a fraction, or `absolute` and a size")),
    };
    ctl.announce(&format!("Setting memory threshold on <node> to {bytes} bytes ..."))?;
    ctl.call("PUT", "nodes/<node>/limits", &json!({"memory_budget": bytes})).map(drop)
}

pub fn set_disk_free_limit(ctl: &Invocation) -> Outcome {
    let bytes = match (ctl.fill("<size|mem_relative>").as_str(), ctl.argument("fraction")) {
        ("mem_relative", Some(fraction)) => share_of_memory(fraction, 100.0)?,
        (size, None) => bytes_in(size)?,
        _ => return Err(Status::Usage.because("give a size, or `mem_relative` and a fraction")),
    };
    ctl.announce(&format!("Setting disk free limit on <node> to {bytes} bytes ..."))?;
    ctl.call("PUT", "nodes/<node>/limits", &json!({"disk_free_limit": bytes})).map(drop)
}

fn bytes_in(size: &str) -> Outcome<u64> {
    let usage_error =
        || Status::Usage.because(format!("'{size}' is not a size, such as 500MB or 2GiB"));
    parse_size(size).ok_or_else(usage_error)
}

fn share_of_memory(fraction: &str, most: f64) -> Outcome<u64> {
    let share = fraction.parse().ok().filter(|share| (0.0..=most).contains(share));
    let share: f64 = share.ok_or_else(|| {
        Status::Usage.because(format!("'{fraction}' is not a fraction from 0 to {most}"))
    })?;
    let facts = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes =
        facts.split_once("MemTotal:").and_then(|(_, rest)| rest.split_whitespace().next());
    let total: f64 = kibibytes.and_then(|digits| digits.parse().ok()).ok_or_else(|| {
        Status::Usage.because("the size of this machine's memory is not known: give a size")
    })?;
    Ok((total * 1024.0 * share) as u64)
}

//! Health checks. One that fails answers 503, with the details that RabbitMQ's clients read.

use serde_json::{Value, json};

use super::{node, shovels};
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Outcome, Reply};
use crate::store::Shortage;

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;

/// Any answer proves that the loop is running. RabbitMQ's checks on a cluster ask no more than that
/// of a single node.
pub fn is_up(_: &mut Call) -> Outcome {
    passed()
}

pub fn vhost(call: &mut Call) -> Outcome {
    call.vhost().and(passed())
}

pub fn check(call: &mut Call) -> Outcome {
    match call.fields.text("check")? {
        "alarms" | "local-alarms" => alarms(call),
        "ready-to-serve-clients" | "below-node-connection-limit" => connection_limit(call),
        "shovels" => shovels(call),
        "virtual-hosts" | "is-in-service" | "node-is-quorum-critical" => passed(),
        "reached-target-cluster-size" => passed(),
        _ => Err(Failure::not_found()),
    }
}

fn alarms(call: &Call) -> Outcome {
    let store = &call.broker().store();
    let (resource, reason) = match store.shortage() {
        None if store.damage().is_some() => {
            ("damage", "damage was found in the data directory: see `leveret ctl status`")
        }
        None => return passed(),
        Some(Shortage::Memory) => {
            ("memory", "publishers are blocked: the memory budget is used up")
        }
        Some(Shortage::Disk) => ("disk", "publishers are blocked: the disk is nearly full"),
    };
    failed(reason, json!({ "alarms": [{ "node": node::NAME, "resource": resource }] }))
}

fn connection_limit(call: &Call) -> Outcome {
    if call.broker().clients().clients.len() < call.backend.node.max_connections {
        return passed();
    }
    failed("the limit on connections is reached", json!({}))
}

/// Covers the virtual hosts that the caller may see.
fn shovels(call: &Call) -> Outcome {
    let down: Vec<_> = shovels::visible(call)?.into_iter().filter(|it| !it.is_up()).collect();
    let Some(first) = down.first() else { return passed() };
    let mut reason = format!("shovel '{}' is not forwarding", first.name.name);
    if down.len() > 1 {
        reason += &format!(", nor are {} more", down.len() - 1);
    }
    let details = down.iter().map(|shovel| {
        let (name, vhost) = (&*shovel.name.name, shovel.name.vhost.as_deref());
        json!({ "name": name, "vhost": vhost, "state": shovel.state })
    });
    failed(&reason, json!({ "shovels": details.collect::<Value>() }))
}

pub fn port(call: &mut Call) -> Outcome {
    let port: u16 = call.fields.integer("port")?.unwrap_or_default();
    let ports: Vec<_> = call.backend.node.listeners.iter().map(|(_, it)| it.port()).collect();
    match ports.contains(&port) {
        true => job::value(json!({ "status": "ok", "port": port })),
        false => failed("No active listener", json!({ "missing": port, "ports": ports })),
    }
}

/// Takes a list of protocols, all of which must be served.
pub fn protocols(call: &mut Call) -> Outcome {
    let mut served: Vec<_> = call.backend.node.listeners.iter().map(|&(name, _)| name).collect();
    served.sort_unstable();
    served.dedup();
    let mut missing = call.fields.words("protocols")?.unwrap_or_default();
    missing.retain(|name| !served.contains(&listener_name(&name.to_ascii_lowercase())));
    match missing.is_empty() {
        true => job::value(json!({ "status": "ok", "protocols": served })),
        false => failed("No active listener", json!({ "missing": missing, "protocols": served })),
    }
}

fn listener_name(alias: &str) -> &str {
    match alias {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" => "amqp",
        "amqps" => "amqp/ssl",
        "mqtts" => "mqtt/ssl",
        "stomps" => "stomp/ssl",
        "management" | "management_ui" | "http_api" | "ui" => "http",
        other => other,
    }
}

/// Fails if the certificate of a TLS listener expires within the given time.
pub fn certificates(call: &mut Call) -> Outcome {
    let days = match &*call.fields.text("unit")?.to_ascii_lowercase() {
        "days" => 1,
        "weeks" => 7,
        "months" => 30,
        "years" => 365,
        _ => return Err(Failure::bad("the unit must be days, weeks, months or years")),
    };
    let count: u32 = call.fields.integer("within")?.unwrap_or_default();
    let horizon = call.broker().now().wall / 1000 + u64::from(count) * days * SECONDS_PER_DAY;
    let expiring = call.backend.node.certificates.iter().filter(|&&(_, at)| at <= horizon);
    let expiring: Vec<_> = expiring
        .map(|(protocol, at)| json!({ "node": node::NAME, "protocol": protocol, "expires_at": at }))
        .collect();
    match expiring.is_empty() {
        true => passed(),
        false => failed("Certificates expiring", json!({ "expired": expiring })),
    }
}

fn passed() -> Outcome {
    job::value(json!({ "status": "ok" }))
}

fn failed(reason: &str, mut details: Value) -> Outcome {
    (details["status"], details["reason"]) = ("failed".into(), reason.into());
    Ok(Reply::Now(Response::value(503, &details)))
}

//! Health checks. One that fails answers 503.

use serde_json::json;

use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Outcome, Reply};
use crate::store::Shortage;

/// An answer proves that the loop turns.
pub fn is_up(_: &mut Call) -> Outcome {
    check_result(None)
}

pub fn vhost(call: &mut Call) -> Outcome {
    call.vhost().and(check_result(None))
}

pub fn check(call: &mut Call) -> Outcome {
    let is_full = call.broker().clients.connections.len() >= call.scene.node.most_connections;
    check_result(match call.fields.text("check")? {
        "alarms" | "local-alarms" => call.broker().context.store.shortage().map(|it| match it {
            Shortage::Memory => "publishers are blocked: the memory budget is used up",
            Shortage::Disk => "publishers are blocked: the disk is nearly full",
        }),
        "ready-to-serve-clients" | "below-node-connection-limit" => {
            is_full.then_some("the limit on connections is reached")
        }
        "virtual-hosts" | "is-in-service" | "node-is-quorum-critical" => None,
        _ => return Err(Failure::not_found()),
    })
}

pub fn port(call: &mut Call) -> Outcome {
    let port = call.fields.integer("port")?;
    let listens = call.scene.node.listeners.iter().any(|(_, address)| Some(address.port()) == port);
    check_result((!listens).then_some("No active listener"))
}

pub fn protocol(call: &mut Call) -> Outcome {
    let protocol = match call.fields.text("protocol")? {
        "amqp091" | "amqp0-9-1" => "amqp",
        "amqps" => "amqp/ssl",
        other => other,
    };
    let listens = call.scene.node.listeners.iter().any(|(own, _)| *own == protocol);
    check_result((!listens).then_some("No active listener"))
}

fn check_result(fault: Option<&str>) -> Outcome {
    let Some(reason) = fault else { return job::value(json!({ "status": "ok" })) };
    Ok(Reply::Now(Response::value(503, &json!({ "status": "failed", "reason": reason }))))
}

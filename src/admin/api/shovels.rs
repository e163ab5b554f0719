//! The status of shovels. Administrators define them as parameters.

use super::{node, parameters};
use crate::admin::call::{Call, Handler};
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::admin::json::Object;
use crate::admin::listing::Rows;
use crate::admin::{Backend, Command};
use crate::shovel::{self, Status};

/// The shovels of the virtual host in the path, or else of all that the caller may see.
pub fn visible<'a>(call: &'a Call) -> Result<Vec<&'a Status>, Failure> {
    let vhosts = call.vhosts()?;
    let is_visible =
        |it: &&Status| vhosts.iter().any(|vhost| it.name.vhost.as_ref() == Some(&vhost.name));
    Ok(call.backend.node.shovels.iter().filter(is_visible).collect())
}

pub fn list(call: &mut Call) -> Outcome {
    Rows::new(visible(call)?.into_iter().cloned(), describe).list(call)
}

pub fn get(call: &mut Call) -> Outcome {
    as_parameter(call, parameters::get)
}

pub fn delete(call: &mut Call) -> Outcome {
    as_parameter(call, parameters::delete)
}

fn as_parameter(call: &mut Call, handler: Handler) -> Outcome {
    let mut fields = call.fields.clone();
    fields.set("component", shovel::COMPONENT);
    let Call { backend, caller, request, .. } = call;
    handler(&mut Call {
        backend: backend.reborrow(),
        caller: caller.clone(),
        request,
        fields: &fields,
    })
}

pub fn restart(call: &mut Call) -> Outcome {
    let name = call.fields.text("name")?;
    let shovel = visible(call)?.into_iter().find(|shovel| *shovel.name.name == *name);
    let key = shovel.ok_or_else(Failure::not_found)?.name.clone();
    call.backend.node.commands.push(Command::RestartShovel(key));
    job::no_content()
}

fn describe(_: &mut Backend, status: &Status, object: &mut Object) -> Option<()> {
    let is_blocked = status.state == "blocked";
    object
        .field("node", node::NAME)
        .field("name", &status.name.name)
        .field("vhost", &status.name.vhost)
        .field("type", "dynamic")
        .field("state", status.state)
        .field("blocked_status", if is_blocked { "blocked" } else { "running" })
        .optional("reason", status.error.as_ref())
        .optional("error", status.error.as_ref())
        .field("src_protocol", "amqp091")
        .field("dest_protocol", "amqp091")
        .field("source", summary(status, "src-"))
        .field("destination", summary(status, "dest-"))
        .field("forwarded", status.forwarded)
        .field("pending", status.pending);
    for (key, value) in &status.ends {
        object.field(&key.replace('-', "_"), value);
    }
    Some(())
}

/// Such as `amqp://edge@hub:5672/%2F, queue orders`.
fn summary(status: &Status, side: &str) -> String {
    let parts = status.ends.iter().filter_map(|(key, value)| match key.strip_prefix(side)? {
        "uri" => Some(value.clone()),
        kind => Some(format!("{kind} {value}")),
    });
    parts.collect::<Vec<_>>().join(", ")
}

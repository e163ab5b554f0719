//! How the shovels are doing. They are defined as parameters, and by administrators alone.

use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::job::Outcome;
use crate::admin::json::Object;
use crate::admin::listing::Rows;
use crate::shovel::Status;

pub fn list(call: &mut Call) -> Outcome {
    let vhosts = call.vhosts()?;
    let is_wanted =
        |it: &&Status| vhosts.iter().any(|vhost| it.name.vhost.as_ref() == Some(&vhost.name));
    Rows::new(call.scene.node.shovels.iter().filter(is_wanted).cloned(), describe).list(call)
}

fn describe(_: &mut Backend, status: &Status, object: &mut Object) -> Option<()> {
    object
        .field("name", &status.name.name)
        .field("vhost", &status.name.vhost)
        .field("type", "dynamic")
        .field("state", status.state)
        .optional("error", status.error.as_ref())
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

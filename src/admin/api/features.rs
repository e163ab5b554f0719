//! RabbitMQ's feature flags, deprecated features and plugins, as far as they apply here.
//!
//! Leveret has no switches for these. Tools read the lists to learn what they may use.

use serde_json::{Value, json};

use super::queues;
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};

/// The flags whose behaviour Leveret has. They are always enabled.
const FLAGS: &[(&str, &str)] = &[
    ("detailed_queues_endpoint", "The HTTP API has /api/queues/detailed"),
    ("drop_unroutable_metric", "Unroutable messages that are dropped are counted"),
    ("implicit_default_bindings", "The default exchange's bindings are not stored"),
    ("quorum_queue", "Queues of type quorum can be declared"),
    ("stream_queue", "Queues of type stream can be declared"),
    ("user_limits", "A user's connections and channels can be limited"),
    ("virtual_host_metadata", "A virtual host has a description, tags and a default queue type"),
];

const TRANSIENT_QUEUES: &str = "transient_nonexcl_queues";

/// Each feature's name, its description, and whether it works here.
const DEPRECATED: &[(&str, &str, bool)] = &[
    ("classic_queue_mirroring", "Policies that mirror classic queues", false),
    ("global_qos", "A prefetch limit that a whole channel shares", true),
    ("ram_node_type", "Cluster nodes that keep definitions only in memory", false),
    (TRANSIENT_QUEUES, "Queues that are neither durable nor exclusive", true),
];

pub fn list_flags(_: &mut Call) -> Outcome {
    let flags = FLAGS.iter().map(|(name, description)| {
        json!({
            "name": name, "desc": description, "state": "enabled", "stability": "required",
            "doc_url": "", "provided_by": "leveret",
        })
    });
    job::value(flags.collect())
}

pub fn enable_flag(call: &mut Call) -> Outcome {
    let name = call.fields.text("name")?;
    match FLAGS.iter().any(|&(flag, _)| flag == name) {
        true => job::no_content(),
        false => Err(Failure::bad(format!("the feature flag '{name}' is not supported"))),
    }
}

pub fn list_deprecated(_: &mut Call) -> Outcome {
    job::value(DEPRECATED.iter().map(describe_deprecated).collect())
}

/// Like RabbitMQ, this detects only the use of transient queues.
pub fn list_deprecated_in_use(call: &mut Call) -> Outcome {
    let all = &call.broker().topology().queues;
    let mut queues = queues::keys(&call.vhosts()?).into_iter().map(|key| &all[key]);
    let is_used = queues.any(|queue| !queue.is_durable() && queue.owner.is_none());
    let used = DEPRECATED.iter().filter(|(name, ..)| is_used && *name == TRANSIENT_QUEUES);
    job::value(used.map(describe_deprecated).collect())
}

fn describe_deprecated(&(name, description, works): &(&str, &str, bool)) -> Value {
    let (state, phase) =
        if works { ("permitted", "permitted_by_default") } else { ("denied", "removed") };
    json!({
        "name": name, "desc": description, "state": state, "deprecation_phase": phase,
        "doc_url": "", "provided_by": "leveret",
    })
}

pub fn oauth(_: &mut Call) -> Outcome {
    job::value(json!({ "oauth_enabled": false }))
}

/// Scripts that plugins add to RabbitMQ's web page.
pub fn extensions(_: &mut Call) -> Outcome {
    job::value(json!([]))
}

/// The plugins of RabbitMQ whose work Leveret does.
pub const PLUGINS: &[&str] = &[
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_management",
    "rabbitmq_prometheus",
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
];

//! Virtual hosts and their limits.

use super::clients::{self, Closing};
use super::limits::{self, NewLimits};
use super::{node, queues};
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Job, Outcome, Step};
use crate::admin::json::Object;
use crate::admin::listing::{Describe, Rows};
use crate::admin::{Backend, Role};
use crate::broker::Broker;
use crate::broker::definitions::QueueKind;
use crate::broker::definitions::VirtualHost;
use crate::broker::definitions::VirtualHostSettings;
use crate::broker::definitions::access::{Identity, Permission, User};
use crate::broker::keys::VhostKey;
use crate::broker::name::Name;

pub const LIMITS: [&str; 2] = ["max-connections", "max-queues"];

pub fn named<'a>(broker: &'a Broker, name: &str) -> Option<&'a VirtualHost> {
    broker.topology().vhosts.get(broker.topology().vhost(name)?)
}

pub fn rows(call: &Call) -> Result<Rows, Failure> {
    Ok(Rows::new(call.vhosts()?.iter().map(|vhost| vhost.name.clone()), |backend, name, object| {
        let vhost = named(backend.broker, name)?;
        let describe_settings = |object: &mut Object| {
            object
                .field("description", &vhost.settings.description)
                .field("tags", &vhost.settings.tags)
                .field("default_queue_type", vhost.settings.default_queue_type.name())
                .field("protected_from_deletion", vhost.settings.is_protected);
        };
        describe_settings(object.field("name", name));
        object.object("metadata", describe_settings).field("tracing", vhost.settings.tracing);
        object.object("cluster_state", |state| _ = state.field(node::NAME, "running"));
        queues::describe_depth(queues::totals(backend.broker, &[vhost]), object);
        let queues = vhost.queues.len();
        backend.broker.budget().spend(queues);
        Some(())
    }))
}

pub fn list(call: &mut Call) -> Outcome {
    rows(call)?.list(call)
}

pub fn get(call: &mut Call) -> Outcome {
    rows(call)?.first(call)
}

/// Fields that are omitted keep their values. The user who adds a virtual host gets all rights in it.
pub fn put(call: &mut Call) -> Outcome {
    let name = call.fields.name("name")?;
    let current = named(call.broker(), &name).map(|vhost| vhost.settings.clone());
    let (is_new, mut settings) = (current.is_none(), current.unwrap_or_default());
    for fields in [&call.fields.object("metadata")?, call.fields] {
        settings.description = fields.text_or("description", &settings.description)?.into();
        settings.tags = fields.words("tags")?.unwrap_or(settings.tags);
        // An update can add the protection, but only `set_protection` takes it away.
        settings.is_protected |= fields.flag_or("protected_from_deletion", false)?;
        settings.tracing = fields.flag_or("tracing", settings.tracing)?;
        settings.default_queue_type = match fields.text_or("default_queue_type", "")? {
            "" | "undefined" => settings.default_queue_type,
            kind => QueueKind::from_name(kind).ok_or_else(|| {
                Failure::bad(format!(
                    "the default queue type '{kind}' is not classic, quorum or stream"
                ))
            })?,
        };
    }
    call.backend.broker.put_vhost(&name, settings);
    if let Identity::User(creator) = &call.caller.0
        && is_new
        && call.broker().access().user(creator).is_some()
    {
        let grant = |user: &mut User| user.permissions.insert(name, Permission::full());
        call.backend.broker.edit_user(creator, grant);
    }
    job::stored(is_new)
}

/// POST protects a virtual host from deletion, and DELETE ends that.
pub fn set_protection(call: &mut Call) -> Outcome {
    let (name, settings) = (call.vhost()?.name.clone(), call.vhost()?.settings.clone());
    let is_protected = call.request.method == "POST";
    call.backend.broker.put_vhost(&name, VirtualHostSettings { is_protected, ..settings });
    job::no_content()
}

pub fn delete(call: &mut Call) -> Outcome {
    let VirtualHost { name, settings, .. } = call.vhost()?;
    if settings.is_protected {
        let reason = format!(
            "Refusing to delete virtual host '{name}' because it is protected from deletion"
        );
        return Err(Failure::new(412, "precondition_failed", reason));
    }
    let reason = format!("vhost '{}' is deleted", call.vhost()?.name);
    let closing = Closing { connections: clients::connections(call, Role::Administrator)?, reason };
    job::later(Deletion { key: call.vhost_key()?, closing })
}

/// Closes the connections, and then removes the virtual host. Its contents go in later turns.
struct Deletion {
    key: VhostKey,
    closing: Closing,
}

impl Job for Deletion {
    fn step(&mut self, backend: &mut Backend, output: &mut Vec<u8>) -> Result<Step, Failure> {
        let (step, broker) = (self.closing.step(backend, output)?, &mut *backend.broker);
        if let Step::Done(_) = step {
            broker.delete_vhost(self.key);
        }
        Ok(step)
    }
}

pub fn has_limits(vhost: &VirtualHost) -> bool {
    vhost.settings.max_connections.or(vhost.settings.max_queues).is_some()
}

pub fn describe_limits(vhost: &VirtualHost, object: &mut Object) {
    let VirtualHostSettings { max_connections, max_queues, .. } = vhost.settings;
    object.field("vhost", &vhost.name);
    object.object("value", |value| limits::describe(LIMITS, [max_connections, max_queues], value));
}

pub fn list_limits(call: &mut Call) -> Outcome {
    let limited = call.vhosts()?.into_iter().filter(|vhost| has_limits(vhost));
    let describe: Describe<Name> =
        |backend, name, object| named(backend.broker, name).map(|it| describe_limits(it, object));
    Rows::new(limited.map(|vhost| vhost.name.clone()), describe).list(call)
}

/// Also serves DELETE, which has no value.
pub fn put_limit(call: &mut Call) -> Outcome {
    set_limits(call, NewLimits::in_path(call, LIMITS)?)
}

pub(super) fn set_limits(call: &mut Call, limits: NewLimits) -> Outcome {
    let (name, mut settings) = (call.vhost()?.name.clone(), call.vhost()?.settings.clone());
    limits.apply([&mut settings.max_connections, &mut settings.max_queues]);
    call.backend.broker.put_vhost(&name, settings);
    job::no_content()
}

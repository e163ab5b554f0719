//! Parameters: JSON values under a name, for one virtual host or for the whole broker.
//!
//! RabbitMQ keeps operator policies and the limits of virtual hosts as parameters too, so they are
//! shown and taken as such here.

use serde_json::Value;

use super::limits::NewLimits;
use super::{policies, vhosts};
use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::admin::json::{Object, Raw};
use crate::admin::listing::Rows;
use crate::broker::definitions::ParameterName;
use crate::broker::definitions::Rank;
use crate::broker::limits::ARGUMENTS_SIZE;
use crate::broker::{Broker, CLUSTER_ID};
use crate::shovel;

pub const OPERATOR_POLICY: &str = "operator_policy";
pub const VHOST_LIMITS: &str = "vhost-limits";

/// The components that mean something here.
pub const COMPONENTS: [&str; 3] = [OPERATOR_POLICY, VHOST_LIMITS, shovel::COMPONENT];

/// For a definitions file, which needs the passwords of shovels.
pub fn rows_with_passwords(call: &Call) -> Result<Rows, Failure> {
    Ok(Rows::new(keys(call)?, describe_with_passwords))
}

fn keys(call: &Call) -> Result<Vec<ParameterName>, Failure> {
    let mut keys = Vec::new();
    for vhost in call.vhosts()? {
        let key = |component: &str, name: &str| ParameterName {
            vhost: Some(vhost.name.clone()),
            component: component.into(),
            name: name.into(),
        };
        let policies = vhost.policies.keys().filter(|(rank, _)| *rank == Rank::Operator);
        keys.extend(policies.map(|(_, name)| key(OPERATOR_POLICY, name)));
        keys.extend(vhosts::has_limits(vhost).then(|| key(VHOST_LIMITS, "limits")));
        let stored = call.broker().topology().parameters.iter().map(|(key, _)| key);
        keys.extend(stored.filter(|key| key.vhost.as_ref() == Some(&vhost.name)).cloned());
    }
    let fits = |field, value: &str| call.fields.text(field).ok().is_none_or(|it| it == value);
    keys.retain(|key| fits("component", &key.component) && fits("name", &key.name));
    Ok(keys)
}

fn describe(backend: &mut Backend, key: &ParameterName, object: &mut Object) -> Option<()> {
    if &*key.component != shovel::COMPONENT {
        return describe_with_passwords(backend, key, object);
    }
    let value = shovel::without_passwords(backend.broker.topology().parameters.get(key)?);
    object.field("component", &key.component).field("name", &key.name);
    object.field("vhost", &key.vhost).field("value", value);
    Some(())
}

fn describe_with_passwords(
    backend: &mut Backend,
    key: &ParameterName,
    object: &mut Object,
) -> Option<()> {
    let vhost = vhosts::named(backend.broker, key.vhost.as_ref()?)?;
    object.field("component", &key.component).field("name", &key.name);
    match &*key.component {
        VHOST_LIMITS => vhosts::describe_limits(vhost, object),
        OPERATOR_POLICY => {
            let policy = vhost.policies.get(&(Rank::Operator, key.name.clone()))?;
            object.field("vhost", &vhost.name).object("value", |it| policies::describe(policy, it));
        }
        _ => {
            let value = backend.broker.topology().parameters.get(key)?;
            object.field("vhost", &vhost.name).field("value", Raw(value));
        }
    }
    Some(())
}

pub fn list(call: &mut Call) -> Outcome {
    Rows::new(keys(call)?, describe).list(call)
}

pub fn get(call: &mut Call) -> Outcome {
    Rows::new(keys(call)?, describe).first(call)
}

pub fn put(call: &mut Call) -> Outcome {
    let (key, value) = (key_of(call)?, call.fields.object("value")?);
    match &*key.component {
        OPERATOR_POLICY => policies::set(call, Rank::Operator, &value),
        VHOST_LIMITS => vhosts::set_limits(call, NewLimits::read(&value, vhosts::LIMITS)?),
        shovel::COMPONENT => {
            let mut definition = Value::from(value);
            if let Some(stored) = call.broker().topology().parameters.get(&key) {
                shovel::restore_passwords(&mut definition, stored);
            }
            let json = definition.to_string();
            shovel::Definition::parse(&key.name, &json).map_err(Failure::bad)?;
            store(call, key, json)
        }
        other => Err(Failure::bad(format!("the component '{other}' is not supported"))),
    }
}

pub fn delete(call: &mut Call) -> Outcome {
    let key = key_of(call)?;
    match &*key.component {
        OPERATOR_POLICY => policies::delete(call, Rank::Operator),
        VHOST_LIMITS => vhosts::set_limits(call, NewLimits::NONE),
        _ => clear(call.backend.broker, &key),
    }
}

fn key_of(call: &Call) -> Result<ParameterName, Failure> {
    let (component, name) = (call.fields.name("component")?, call.fields.name("name")?);
    Ok(ParameterName { vhost: Some(call.vhost()?.name.clone()), component, name })
}

fn store(call: &mut Call, key: ParameterName, value: String) -> Outcome {
    if value.len() > ARGUMENTS_SIZE {
        return Err(Failure::bad(format!("'value' takes more than {ARGUMENTS_SIZE} bytes")));
    }
    let is_new = call.broker().topology().parameters.get(&key).is_none();
    call.backend.broker.set_parameter(key, value);
    job::stored(is_new)
}

fn clear(broker: &mut Broker, key: &ParameterName) -> Outcome {
    job::deleted(broker.clear_parameter(key))
}

pub fn global_rows(call: &Call) -> Result<Rows, Failure> {
    let named = call.fields.text("name").ok();
    let all = call.broker().topology().parameters.iter().map(|(key, _)| key);
    let chosen = all.filter(|key| key.vhost.is_none() && named.is_none_or(|it| it == &*key.name));
    Ok(Rows::new(chosen.cloned(), |backend, key, object| {
        let value = backend.broker.topology().parameters.get(key)?;
        object.field("name", &key.name).field("value", Raw(value));
        Some(())
    }))
}

pub fn list_global(call: &mut Call) -> Outcome {
    global_rows(call)?.list(call)
}

pub fn get_global(call: &mut Call) -> Outcome {
    global_rows(call)?.first(call)
}

pub fn put_global(call: &mut Call) -> Outcome {
    store(call, global_key_of(call)?, call.fields.required("value")?.to_string())
}

pub fn delete_global(call: &mut Call) -> Outcome {
    let key = global_key_of(call)?;
    clear(call.backend.broker, &key)
}

fn global_key_of(call: &Call) -> Result<ParameterName, Failure> {
    match &*call.fields.name("name")? {
        CLUSTER_ID => Err(Failure::bad(format!("'{CLUSTER_ID}' cannot be changed"))),
        name => Ok(ParameterName::global(name)),
    }
}

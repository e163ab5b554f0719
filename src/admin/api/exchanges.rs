//! Exchanges.

use super::queues::{describe_drops, describe_keys};
use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::job::{self, Outcome};
use crate::admin::json::Object;
use crate::admin::listing::Rows;
use crate::broker::definitions::ExchangeDefinition;
use crate::broker::definitions::VirtualHost;
use crate::broker::keys::ExchangeKey;

pub fn keys(vhosts: &[&VirtualHost]) -> Vec<ExchangeKey> {
    vhosts.iter().flat_map(|vhost| vhost.exchanges.values().copied()).collect()
}

/// Whether the name is reserved for the exchanges that the broker creates itself.
pub fn is_standard(name: &str) -> bool {
    name.is_empty() || name.starts_with("amq.")
}

pub fn describe(backend: &mut Backend, &key: &ExchangeKey, object: &mut Object) -> Option<()> {
    let broker = &*backend.broker;
    let exchange = broker.topology().exchanges.get(key)?;
    object
        .field("name", &exchange.name)
        .field("vhost", &exchange.vhost_name)
        .field("type", exchange.type_name())
        .field("durable", exchange.durable)
        .field("auto_delete", exchange.auto_delete)
        .field("internal", exchange.internal)
        .field("arguments", &exchange.arguments);
    object.field("policy", &exchange.policy.name).object("message_stats", |stats| {
        let counters = [("publish_in", exchange.published)];
        backend.rates.exchanges.of(key).describe(&counters, broker.now().moment, stats);
    });
    describe_keys(exchange.deduplication_keys.as_deref(), object);
    if let Some(delay) = &exchange.delay {
        let counts = broker.store().counts(delay.lane);
        object.field("messages_delayed", counts.ready + counts.held);
        describe_drops(&delay.drops, object);
    }
    Some(())
}

pub fn list(call: &mut Call) -> Outcome {
    Rows::new(keys(&call.vhosts()?), describe).list(call)
}

pub fn get(call: &mut Call) -> Outcome {
    Rows::new(call.exchange("name").ok(), describe).first(call)
}

pub fn put(call: &mut Call) -> Outcome {
    let (vhost, name) = (call.vhost()?, call.fields.name("name")?);
    let arguments = call.fields.table("arguments")?;
    let definition = ExchangeDefinition {
        name: &name,
        kind: call.fields.text_or("type", "direct")?,
        durable: call.fields.flag_or("durable", false)?,
        auto_delete: call.fields.flag_or("auto_delete", false)?,
        internal: call.fields.flag_or("internal", false)?,
        arguments: arguments.as_table(),
    };
    let is_new = vhost.exchange(&name).is_err();
    call.backend.broker.declare_exchange(&call.in_vhost()?, &definition)?;
    job::stored(is_new)
}

pub fn delete(call: &mut Call) -> Outcome {
    let key = call.exchange("name").map_err(|_| Failure::not_found())?;
    let (name, if_unused) =
        (call.broker().topology().exchanges[key].name.clone(), call.request.flag("if-unused"));
    job::deleted(call.backend.broker.delete_exchange(&call.in_vhost()?, &name, if_unused)?)
}

//! Bindings, including the one that every queue has from the default exchange.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use crate::admin::Backend;
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Outcome, Reply};
use crate::admin::json::Object;
use crate::admin::listing::Rows;
use crate::broker::definitions::{BindingDefinition, DestinationName};
use crate::broker::keys::Destination;
use crate::broker::keys::ExchangeKey;
use crate::broker::name::Name;
use crate::broker::routing::BindingId;
use crate::broker::routing::Topology;
use crate::broker::{Broker, Caller, Error};
use crate::message::TableBuf;
use crate::text::percent_encode;

/// Identifies a binding, in a path, among those with the same source and destination.
fn properties_key(binding: &BindingId) -> String {
    let key = percent_encode(&binding.key).replace("%20", "+");
    match binding.arguments.as_table().as_bytes() {
        [] if key.is_empty() => "~".into(),
        [] => key,
        bytes => format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(bytes)[..9])),
    }
}

/// Calls `verb`, which is `bind` or `unbind`, with the names that the binding's keys stand for.
fn apply<R>(
    call: &mut Call,
    binding: &BindingId,
    verb: fn(&mut Broker, &Caller, &BindingDefinition) -> Result<R, Error>,
) -> Result<R, Failure> {
    let (topology, caller) = (call.broker().topology(), call.in_vhost()?);
    let source = &topology.exchanges[binding.source].name.clone();
    let name = &topology.resource(binding.destination).name.to_owned();
    let destination = match binding.destination {
        Destination::Queue(_) => DestinationName::Queue(name),
        Destination::Exchange(_) => DestinationName::Exchange(name),
    };
    let (key, arguments) = (&*binding.key, binding.arguments.as_table());
    Ok(verb(
        call.backend.broker,
        &caller,
        &BindingDefinition { source, destination, key, arguments },
    )?)
}

pub fn describe(backend: &mut Backend, binding: &BindingId, object: &mut Object) -> Option<()> {
    describe_in(backend.broker.topology(), binding, object)
}

pub fn describe_in(topology: &Topology, binding: &BindingId, object: &mut Object) -> Option<()> {
    let destination = match binding.destination {
        Destination::Queue(queue) => topology.queues.get(queue)?.resource(),
        Destination::Exchange(exchange) => topology.exchanges.get(exchange)?.resource(),
    };
    object
        .field("source", &topology.exchanges.get(binding.source)?.name)
        .field("vhost", destination.vhost)
        .field("destination", destination.name)
        .field("destination_type", destination.kind)
        .field("routing_key", &binding.key)
        .field("arguments", &binding.arguments)
        .field("properties_key", properties_key(binding));
    Some(())
}

pub fn from_exchange(topology: &Topology, source: ExchangeKey) -> Vec<BindingId> {
    let exchange = &topology.exchanges[source];
    let binding = |key: &Name, destination, arguments| BindingId {
        source,
        destination,
        key: key.clone(),
        arguments,
    };
    if exchange.name.is_empty() {
        let queues = topology.vhosts[exchange.vhost].queues.iter();
        let implicit =
            |(name, &queue)| binding(name, Destination::Queue(queue), TableBuf::default());
        return queues.map(implicit).collect();
    }
    exchange
        .bindings
        .iter()
        .map(|(key, it)| binding(key, it.destination, it.arguments.clone()))
        .collect()
}

fn leading_to(call: &Call, destination: Destination) -> Result<Vec<BindingId>, Failure> {
    let (topology, mut bindings) = (&call.broker().topology(), Vec::new());
    let inbound = match destination {
        Destination::Exchange(exchange) => &topology.exchanges[exchange].inbound,
        Destination::Queue(queue) => {
            let (source, key) = (call.vhost()?.exchange("")?, topology.queues[queue].name.clone());
            bindings.push(BindingId { source, destination, key, arguments: TableBuf::default() });
            &topology.queues[queue].inbound
        }
    };
    for &(source, ref key) in inbound.iter() {
        let group = topology.exchanges[source].bindings.group(key.as_bytes());
        for binding in group.iter().flat_map(|group| group.to(destination)) {
            let (key, arguments) = (key.clone(), binding.arguments.clone());
            bindings.push(BindingId { source, destination, key, arguments });
        }
    }
    Ok(bindings)
}

fn ends(call: &Call) -> Result<(ExchangeKey, Destination), Failure> {
    let destination = match call.fields.text("destination_type")? {
        "q" | "queue" => Destination::Queue(call.queue("destination")?),
        "e" | "exchange" => Destination::Exchange(call.exchange("destination")?),
        _ => return Err(Failure::bad("'destination_type' must be queue or exchange")),
    };
    Ok((call.exchange("source")?, destination))
}

/// The bindings with the path's source and destination, and its `properties_key` if it has one.
fn between(call: &Call) -> Result<Vec<BindingId>, Failure> {
    let ((source, destination), key) = (ends(call)?, call.fields.text("key").ok());
    // Some clients do not encode the key again, so that it arrives as the routing key itself.
    let is_named = |binding: &BindingId, key: &str| {
        properties_key(binding) == key
            || (binding.arguments.as_table().is_empty() && *binding.key == *key)
    };
    let mut bindings = leading_to(call, destination)?;
    bindings
        .retain(|binding| binding.source == source && key.is_none_or(|key| is_named(binding, key)));
    bindings.sort_by_cached_key(|binding| key.is_some_and(|key| properties_key(binding) != key));
    Ok(bindings)
}

pub fn list(call: &mut Call) -> Outcome {
    let sources = super::exchanges::keys(&call.vhosts()?).into_iter();
    let bindings = sources.flat_map(|source| from_exchange(call.broker().topology(), source));
    Rows::new(bindings, describe).list(call)
}

pub fn list_from_exchange(call: &mut Call) -> Outcome {
    Rows::new(from_exchange(call.broker().topology(), call.exchange("name")?), describe).list(call)
}

pub fn list_to_exchange(call: &mut Call) -> Outcome {
    Rows::new(leading_to(call, Destination::Exchange(call.exchange("name")?))?, describe).list(call)
}

pub fn list_to_queue(call: &mut Call) -> Outcome {
    Rows::new(leading_to(call, Destination::Queue(call.queue("name")?))?, describe).list(call)
}

pub fn list_between(call: &mut Call) -> Outcome {
    Rows::new(between(call)?, describe).list(call)
}

pub fn get(call: &mut Call) -> Outcome {
    Rows::new(between(call)?, describe).first(call)
}

pub fn put(call: &mut Call) -> Outcome {
    let (source, destination) = ends(call)?;
    let key = call.fields.text_or("routing_key", "")?.into();
    let arguments = call.fields.table("arguments")?.as_table().canonical();
    let binding = BindingId { source, destination, key, arguments };
    apply(call, &binding, Broker::bind)?;
    let (name, key) = (call.fields.text("destination")?, properties_key(&binding));
    let location = format!("{}/{}", percent_encode(name), percent_encode(&key));
    Ok(Reply::Now(Response::empty(201).with("Location", location)))
}

pub fn delete(call: &mut Call) -> Outcome {
    let binding = between(call)?.into_iter().next().ok_or_else(Failure::not_found)?;
    job::deleted(apply(call, &binding, Broker::unbind)?.is_some())
}

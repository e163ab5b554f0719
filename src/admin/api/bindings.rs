//! Bindings, including the one that every queue has from the default exchange.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use crate::admin::Scene;
use crate::admin::call::Call;
use crate::admin::http::{Failure, Response, encode};
use crate::admin::job::{self, Outcome, Reply};
use crate::admin::json::Object;
use crate::admin::listing::Rows;
use crate::amqp::TableBuf;
use crate::arena::Key;
use crate::broker::access::Right;
use crate::broker::exchange::{Destination, Exchange};
use crate::broker::name::Name;
use crate::broker::topology::{BindingRequest, Topology, check_not_default};

/// A copy of a binding, which has no key of its own to be found again by.
pub struct Link {
    source: Key<Exchange>,
    pub destination: Destination,
    key: Name,
    arguments: TableBuf,
}

impl Link {
    /// What tells it from others with the same ends, in a path.
    fn properties_key(&self) -> String {
        let key = encode(&self.key).replace("%20", "+");
        match self.arguments.as_table().as_bytes() {
            [] if key.is_empty() => "~".into(),
            [] => key,
            bytes => {
                format!("{key}~{}", BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(bytes)[..9]))
            }
        }
    }

    fn request(&self) -> BindingRequest<'_> {
        let Self { source, destination, key, arguments } = self;
        let arguments = arguments.as_table();
        BindingRequest { source: *source, destination: *destination, binding_key: key, arguments }
    }

    /// Binding and unbinding need the same permissions.
    fn check(&self, call: &Call) -> Result<(), Failure> {
        let source = &call.broker().topology.exchanges[self.source];
        check_not_default(&source.name)?;
        call.check(Right::Write, self.destination)?;
        call.check(Right::Read, Destination::Exchange(self.source))?;
        if let Destination::Queue(queue) = self.destination {
            call.broker().topology.queues[queue].check_not_exclusive()?;
        }
        let (access, key) = (&call.broker().access, self.key.as_bytes());
        Ok(access.check_topic(&call.caller.0, Right::Read, source, key)?)
    }
}

pub fn describe(scene: &mut Scene, link: &Link, object: &mut Object) -> Option<()> {
    let topology = &scene.broker.topology;
    let destination = match link.destination {
        Destination::Queue(queue) => topology.queues.get(queue)?.resource(),
        Destination::Exchange(exchange) => topology.exchanges.get(exchange)?.resource(),
    };
    object
        .field("source", &topology.exchanges.get(link.source)?.name)
        .field("vhost", destination.vhost)
        .field("destination", destination.name)
        .field("destination_type", destination.kind)
        .field("routing_key", &link.key)
        .field("arguments", &link.arguments)
        .field("properties_key", link.properties_key());
    Some(())
}

pub fn from_exchange(topology: &Topology, source: Key<Exchange>) -> Vec<Link> {
    let exchange = &topology.exchanges[source];
    let link = |key: &Name, destination, arguments| Link {
        source,
        destination,
        key: key.clone(),
        arguments,
    };
    if exchange.name.is_empty() {
        let queues = topology.vhosts[exchange.vhost].queues.iter();
        let implicit = |(name, &queue)| link(name, Destination::Queue(queue), TableBuf::default());
        return queues.map(implicit).collect();
    }
    exchange
        .bindings
        .iter()
        .map(|(key, it)| link(key, it.destination, it.arguments.clone()))
        .collect()
}

fn leading_to(call: &Call, destination: Destination) -> Result<Vec<Link>, Failure> {
    let (topology, mut links) = (&call.broker().topology, Vec::new());
    let inbound = match destination {
        Destination::Exchange(exchange) => &topology.exchanges[exchange].inbound,
        Destination::Queue(queue) => {
            let (source, key) = (call.vhost()?.exchange("")?, topology.queues[queue].name.clone());
            links.push(Link { source, destination, key, arguments: TableBuf::default() });
            &topology.queues[queue].inbound
        }
    };
    for &(source, ref key) in inbound {
        let group = topology.exchanges[source].bindings.group(key.as_bytes());
        for binding in group.iter().flat_map(|group| group.to(destination)) {
            let (key, arguments) = (key.clone(), binding.arguments.clone());
            links.push(Link { source, destination, key, arguments });
        }
    }
    Ok(links)
}

fn ends(call: &Call) -> Result<(Key<Exchange>, Destination), Failure> {
    let destination = match call.fields.text("destination_type")? {
        "q" | "queue" => Destination::Queue(call.queue("destination")?),
        "e" | "exchange" => Destination::Exchange(call.exchange("destination")?),
        _ => return Err(Failure::bad("'destination_type' must be queue or exchange")),
    };
    Ok((call.exchange("source")?, destination))
}

/// Those between the ends in the path, and with its `properties_key` if it has one.
fn between(call: &Call) -> Result<Vec<Link>, Failure> {
    let ((source, destination), key) = (ends(call)?, call.fields.text("key").ok());
    // Some clients do not encode the key again, so that it arrives as the routing key itself.
    let is_named = |link: &Link, key: &str| {
        link.properties_key() == key || (link.arguments.as_table().is_empty() && *link.key == *key)
    };
    let mut links = leading_to(call, destination)?;
    links.retain(|link| link.source == source && key.is_none_or(|key| is_named(link, key)));
    links.sort_by_cached_key(|link| key.is_some_and(|key| link.properties_key() != key));
    Ok(links)
}

pub fn list(call: &mut Call) -> Outcome {
    let sources = super::exchanges::keys(&call.vhosts()?).into_iter();
    let links = sources.flat_map(|source| from_exchange(&call.broker().topology, source));
    Rows::new(links, describe).list(call)
}

pub fn list_from_exchange(call: &mut Call) -> Outcome {
    Rows::new(from_exchange(&call.broker().topology, call.exchange("name")?), describe).list(call)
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
    let link = Link { source, destination, key, arguments };
    link.check(call)?;
    call.scene.broker.editor().bind(link.request())?;
    let (name, key) = (call.fields.text("destination")?, link.properties_key());
    let location = format!("{}/{}", encode(name), encode(&key));
    Ok(Reply::Now(Response::empty(201).with("Location", location)))
}

pub fn delete(call: &mut Call) -> Outcome {
    let link = between(call)?.into_iter().next().ok_or_else(Failure::not_found)?;
    link.check(call)?;
    job::deleted(call.scene.broker.editor().unbind(link.request()))
}

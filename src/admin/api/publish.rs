//! Publishing one message, and saying where one would go.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::admin::call::Call;
use crate::admin::http::{Failure, Response};
use crate::admin::job::{self, Outcome, Reply};
use crate::admin::json::{Object, Raw};
use crate::broker::Published;
use crate::broker::keys::ExchangeKey;
use crate::broker::name::Name;
use crate::broker::routing::Exchange;
use crate::broker::routing::ExchangeKind;
use crate::broker::routing::Route;
use crate::broker::trace::Hop;
use crate::fields::Fields;
use crate::message::Properties;
use crate::message::{Draft, LARGEST_PROPERTIES, Message};

pub fn describe_properties(mut properties: Properties, object: &mut Object) {
    if properties.encode() == Properties::default().encode() {
        object.field("properties", Raw("[]")); // As RabbitMQ writes an empty object.
        return;
    }
    object.object("properties", |object| {
        object
            .optional("headers", properties.headers)
            .optional("delivery_mode", properties.delivery_mode)
            .optional("priority", properties.priority)
            .optional("timestamp", properties.timestamp);
        properties.texts().into_iter().for_each(|(name, text)| _ = object.optional(name, *text));
    });
}

fn encode_properties(fields: &Fields) -> Result<Vec<u8>, Failure> {
    let headers = fields.table("headers")?;
    let mut properties = Properties {
        headers: fields.has("headers").then_some(headers.as_table()),
        delivery_mode: fields.integer("delivery_mode")?,
        priority: fields.integer("priority")?,
        timestamp: fields.integer("timestamp")?,
        ..Properties::default()
    };
    for (name, property) in properties.texts().into_iter().filter(|(it, _)| fields.has(it)) {
        Name::checked(name, fields.text(name)?)?;
        *property = Some(fields.text(name)?.as_bytes());
    }
    let encoded = Some(properties.encode()).filter(|bytes| bytes.len() <= LARGEST_PROPERTIES);
    encoded.ok_or_else(|| Failure::bad(format!("the properties exceed {LARGEST_PROPERTIES} bytes")))
}

/// A message for `exchange` that lacks only its body.
fn draft(call: &Call, exchange: ExchangeKey, properties: &Fields) -> Result<Draft, Failure> {
    let routing_key = Name::checked("'routing_key'", call.fields.text("routing_key")?)?;
    let mut draft = Draft::default();
    draft.begin(
        call.broker().topology().exchanges[exchange].name.as_bytes(),
        routing_key.as_bytes(),
    );
    draft.set_properties(&encode_properties(properties)?);
    Ok(draft)
}

pub fn publish(call: &mut Call) -> Outcome {
    let key = call.exchange("name")?;
    let mut draft = draft(call, key, &call.fields.object("properties")?)?;
    let payload = call.fields.text("payload")?;
    match call.fields.text_or("payload_encoding", "string")? {
        "string" => draft.add_body(payload.as_bytes()),
        "base64" => BASE64_STANDARD
            .decode_vec(payload, &mut draft.bytes)
            .map_err(|error| Failure::bad(format!("'payload' is not base64: {error}")))?,
        _ => return Err(Failure::bad("'payload_encoding' must be string or base64")),
    }
    if call.broker().shortage().is_some() {
        return Err(Failure::unavailable("publishers are blocked: memory or disk space is short"));
    }
    match call.backend.broker.publish_as(&call.in_vhost()?, &mut draft)? {
        Published::Refused => Err(Failure::bad("the message was rejected by a queue that is full")),
        published => job::value(json!({ "routed": published != Published::Unroutable })),
    }
}

pub fn explain(call: &mut Call) -> Outcome {
    let key = call.exchange("name")?;
    let mut properties = Fields::default();
    properties.set("headers", call.fields.get("headers").cloned());
    let mut draft = draft(call, key, &properties)?;
    let is_internal = call.broker().topology().exchanges[key].internal;
    let route = if is_internal {
        Route::default()
    } else {
        call.backend.broker.explain(key, &mut draft)?
    };
    let topology = call.broker().topology();

    let queues = route.queues.iter().map(|&queue| topology.queues[queue].name.to_string());
    let reason = route.queues.is_empty();
    let reason = reason.then(|| why_no_queue(&topology.exchanges[key], &draft.message(), &route));
    let mut body = Vec::new();
    Object::write(&mut body, &[], |object| {
        object.field("queues", queues.collect::<Vec<_>>()).field("reason", reason);
        object.objects("hops", &route.hops, |hop, object| {
            let kind = describe_hop(hop, object);
            object.field("type", kind).field("text", hop.to_string());
        });
    });
    Ok(Reply::Now(Response::json(body)))
}

/// Also returns the word for its kind.
pub fn describe_hop(hop: &Hop, object: &mut Object) -> &'static str {
    let (kind, exchange, binding_key, destination) = match hop {
        Hop::ToQueue { exchange, binding_key, queue } => {
            ("queue", exchange, Some(binding_key), Some(queue))
        }
        Hop::ToExchange { exchange, binding_key, destination } => {
            ("exchange", exchange, Some(binding_key), Some(destination))
        }
        Hop::ToAlternate { exchange, alternate } => ("alternate", exchange, None, Some(alternate)),
        Hop::Delayed { exchange, milliseconds } => {
            object.field("milliseconds", milliseconds);
            ("delayed", exchange, None, None)
        }
    };
    object
        .field("exchange", exchange)
        .optional("binding_key", binding_key)
        .optional("destination", destination);
    kind
}

fn why_no_queue(exchange: &Exchange, message: &Message, route: &Route) -> String {
    let (name, key) = (&exchange.name, Name::lossy(message.routing_key));
    match route.hops.last() {
        _ if exchange.internal => {
            format!("exchange {name:?} is internal: no client may publish to it")
        }
        _ if !route.delayed_exchanges.is_empty() => {
            "it is routed only when its delay is over".into()
        }
        Some(
            Hop::ToExchange { destination: last, .. } | Hop::ToAlternate { alternate: last, .. },
        ) => {
            format!("it reaches exchange {last:?}, where no binding leads to a queue")
        }
        _ if name.is_empty() => format!("there is no queue named {key:?}"),
        _ if exchange.bindings.is_empty() => format!("exchange {name:?} has no bindings"),
        _ if exchange.kind == ExchangeKind::Headers => {
            format!("no binding of exchange {name:?} matches these headers")
        }
        _ => format!("no binding of exchange {name:?} matches the key {key:?}"),
    }
}

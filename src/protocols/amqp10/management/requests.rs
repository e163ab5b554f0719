//! What each request to the management node does, and its response, with RabbitMQ's status codes.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use crate::broker::definitions::{
    BindingDefinition, DestinationName, ExchangeDefinition, QueueDefinition,
};
use crate::broker::keys::{Destination, QueueKey};
use crate::broker::routing::DeleteIf;
use crate::broker::{self, Broker, Caller, ErrorKind, NODE_NAME};
use crate::broker_error;
use crate::message::{Table, TableBuf};
use crate::protocols::amqp10::address::decode_name;
use crate::protocols::amqp10::codec::{Compound, Field, Value};
use crate::protocols::amqp10::error::Error;
use crate::protocols::amqp10::message::{Sections, to_table, write_table};
use crate::protocols::protocol::Context;
use crate::text::percent_encode;

/// A status code and an encoded value, which may be left empty for null.
type Response = (u16, Vec<u8>);
type Result<T = Response> = std::result::Result<T, broker::Error>;

const NO_CONTENT: Response = (204, Vec::new());

/// As in RabbitMQ, a missing permission is an error, and any other failure is a response.
pub fn respond(request: &Sections, context: &mut Context) -> std::result::Result<Response, Error> {
    let (method, path) =
        (request.properties.subject.unwrap_or_default(), request.properties.to.unwrap_or_default());
    let body = if let Value::Map(_) = request.value {
        to_table(request.value)?
    } else {
        TableBuf::default()
    };
    context.broker.budget().spend(body.as_table().as_bytes().len() / 8);
    let caller = &context.broker.caller(context.client)?;
    let mut request = Request { broker: context.broker, caller, body: body.as_table() };
    request.route(method, path).or_else(|error| {
        let status = match error.kind() {
            ErrorKind::AccessRefused if path.contains("/amq.") => 403,
            ErrorKind::AccessRefused | ErrorKind::Forced => return Err(error.into()),
            ErrorKind::NotFound if method != "POST" => 404,
            ErrorKind::Invalid if !error.reason().starts_with("unknown exchange type") => 409,
            ErrorKind::LimitReached | ErrorKind::NotAllowed => 403,
            _ => 400,
        };
        Ok((status, error.reason().to_bytes()))
    })
}

struct Request<'a> {
    broker: &'a mut Broker,
    caller: &'a Caller,
    body: Table<'a>,
}

impl Request<'_> {
    fn route(&mut self, method: &str, path: &str) -> Result {
        let (resource, query) = path.split_once('?').unwrap_or((path, ""));
        match (method, &resource.splitn(5, '/').skip(1).collect::<Vec<_>>()[..]) {
            ("PUT", ["queues", queue]) => self.declare_queue(&name(queue)?),
            ("GET", ["queues", queue]) => {
                self.describe_queue(200, self.find_any_queue(&name(queue)?)?)
            }
            ("DELETE", ["queues", queue]) => message_count(unless_missing(
                self.broker.delete_queue(self.caller, &name(queue)?, DeleteIf::default()),
            )?),
            ("DELETE", ["queues", queue, "messages"]) => {
                message_count(self.broker.purge_queue(self.caller, &name(queue)?)?)
            }
            ("PUT", ["exchanges", exchange]) => self.declare_exchange(&name(exchange)?),
            ("DELETE", ["exchanges", exchange]) => self
                .broker
                .delete_exchange(self.caller, &name(exchange)?, false)
                .map(|_| NO_CONTENT),
            ("POST", ["bindings"]) => self.bind(),
            ("GET", ["bindings"]) => {
                self.list_bindings(&Selector::parse(&query.replace('+', " "), '&')?)
            }
            ("DELETE", ["bindings", selector]) => self.unbind(&Selector::parse(selector, ';')?),
            // A password does not expire, so there is nothing to renew.
            ("PUT", ["auth", "tokens"]) => Ok(NO_CONTENT),
            _ => Err(broker_error!(
                NotFound,
                "the management node has no request {method:.10} {path:.300}"
            )),
        }
    }

    fn flag(&self, name: &str, default: bool) -> Result<bool> {
        let given = self.body.get(name).filter(|value| *value != crate::message::Value::Void);
        given
            .map_or(Some(default), |value| value.as_bool())
            .ok_or_else(|| broker_error!(Malformed, "'{name}' must be a boolean"))
    }

    /// Also one that is exclusive to another connection, since only its details are read.
    fn find_any_queue(&self, name: &str) -> Result<QueueKey> {
        self.broker.topology().vhosts[self.caller.vhost].queue(name)
    }

    fn declare_queue(&mut self, name: &str) -> Result {
        let definition = QueueDefinition {
            name,
            durable: self.flag("durable", true)?,
            exclusive: self.flag("exclusive", false)?,
            auto_delete: self.flag("auto_delete", false)?,
            arguments: self.body.table("arguments"),
        };
        let status = if self.find_any_queue(name).is_ok() { 200 } else { 201 };
        let key = self.broker.declare_queue(self.caller, &definition)?;
        self.broker.touch_queue(key);
        self.describe_queue(status, key)
    }

    fn describe_queue(&self, status: u16, key: QueueKey) -> Result {
        let (queue, mut body) = (&self.broker.topology().queues[key], Vec::new());
        let mut map = Compound::map(&mut body);
        let fields = [
            ("name", Value::string(&queue.name)),
            ("vhost", Value::string(&queue.vhost_name)),
            ("type", Value::string(queue.settings.kind.name())),
            ("durable", Value::Boolean(queue.is_durable())),
            ("auto_delete", Value::Boolean(queue.auto_delete)),
            ("exclusive", Value::Boolean(queue.owner.is_some())),
            ("message_count", Value::Ulong(queue.counts(self.broker.store()).ready)),
            ("consumer_count", Value::Uint(queue.consumers.members().len() as u32)),
            ("leader", Value::string(NODE_NAME)),
        ];
        fields.into_iter().for_each(|(name, value)| map.entry(Value::string(name), value));
        write_table(map.key(Value::string("arguments")), queue.arguments.as_table(), Value::String);
        Compound::array_of_strings(map.key(Value::string("replicas")))
            .string_item(NODE_NAME.as_bytes());
        drop(map);
        Ok((status, body))
    }

    fn declare_exchange(&mut self, name: &str) -> Result {
        let definition = ExchangeDefinition {
            name,
            kind: self.body.text("type").unwrap_or("direct"),
            durable: self.flag("durable", true)?,
            auto_delete: self.flag("auto_delete", false)?,
            internal: self.flag("internal", false)?,
            arguments: self.body.table("arguments"),
        };
        self.broker.declare_exchange(self.caller, &definition).map(|_| NO_CONTENT)
    }

    fn bind(&mut self) -> Result {
        let text = |name| self.body.text(name).filter(|text| text.len() <= 255);
        let destination = text("destination_queue")
            .map(DestinationName::Queue)
            .or(text("destination_exchange").map(DestinationName::Exchange));
        let (Some(source), Some(destination), Some(key)) =
            (text("source"), destination, text("binding_key"))
        else {
            let fields = "source, binding_key, and destination_queue or destination_exchange";
            return Err(broker_error!(
                Malformed,
                "a binding needs {fields}, each of at most 255 bytes"
            ));
        };
        let binding =
            BindingDefinition { source, destination, key, arguments: self.body.table("arguments") };
        self.broker.bind(self.caller, &binding).map(|_| NO_CONTENT)
    }

    /// The arguments of each binding that has the selector's source, destination and key.
    fn find_bindings(&mut self, selector: &Selector) -> Result<Vec<TableBuf>> {
        let topology = self.broker.topology();
        let vhost = &topology.vhosts[self.caller.vhost];
        let destination = match selector.destination() {
            DestinationName::Queue(name) => Destination::Queue(vhost.queue(name)?),
            DestinationName::Exchange(name) => Destination::Exchange(vhost.exchange(name)?),
        };
        let group = topology.exchanges[vhost.exchange(&selector.source)?]
            .bindings
            .group(selector.key.as_bytes());
        let found: Vec<_> = group
            .iter()
            .flat_map(|group| group.to(destination))
            .map(|it| it.arguments.clone())
            .collect();
        self.broker.budget().spend(found.len() * 16);
        Ok(found)
    }

    fn list_bindings(&mut self, selector: &Selector) -> Result {
        let mut body = Vec::new();
        let mut list = Compound::list(&mut body);
        let (field, parameter) = if selector.is_to_queue {
            ("destination_queue", "dstq")
        } else {
            ("destination_exchange", "dste")
        };
        let [source, destination, key] = [&selector.source, &selector.destination, &selector.key]
            .map(|name| percent_encode(name));
        for arguments in unless_missing(self.find_bindings(selector))? {
            let location = format!(
                "/bindings/src={source};{parameter}={destination};key={key};args={}",
                hash(&arguments)
            );
            let mut map = Compound::map(list.item());
            let texts = [
                ("source", &selector.source),
                (field, &selector.destination),
                ("binding_key", &selector.key),
                ("location", &location),
            ];
            texts
                .into_iter()
                .for_each(|(name, text)| map.entry(Value::string(name), Value::string(text)));
            write_table(map.key(Value::string("arguments")), arguments.as_table(), Value::String);
        }
        drop(list);
        Ok((200, body))
    }

    fn unbind(&mut self, selector: &Selector) -> Result {
        let found = unless_missing(self.find_bindings(selector))?;
        if let Some(arguments) =
            found.iter().find(|arguments| hash(arguments) == selector.arguments_hash)
        {
            let (source, destination, key) =
                (&*selector.source, selector.destination(), &*selector.key);
            self.broker.unbind(
                self.caller,
                &BindingDefinition { source, destination, key, arguments: arguments.as_table() },
            )?;
        }
        Ok(NO_CONTENT)
    }
}

/// Names bindings in a path or a query: `src=logs;dstq=errors;key=error;args=`.
struct Selector {
    source: String,
    destination: String,
    is_to_queue: bool,
    key: String,
    arguments_hash: String,
}

impl Selector {
    fn parse(text: &str, separator: char) -> Result<Self> {
        let parts: BTreeMap<_, _> =
            text.splitn(8, separator).filter_map(|part| part.split_once('=')).collect();
        let part = |name| {
            parts.get(name).and_then(|text| decode_name(text)).ok_or_else(|| {
                broker_error!(Malformed, "the binding's '{name}' is missing or badly encoded")
            })
        };
        let is_to_queue = !parts.contains_key("dste");
        let destination = part(if is_to_queue { "dstq" } else { "dste" })?;
        Ok(Self {
            source: part("src")?,
            destination,
            is_to_queue,
            key: part("key")?,
            arguments_hash: part("args").unwrap_or_default(),
        })
    }

    fn destination(&self) -> DestinationName<'_> {
        if self.is_to_queue {
            DestinationName::Queue(&self.destination)
        } else {
            DestinationName::Exchange(&self.destination)
        }
    }
}

/// Tells apart the bindings that differ only in their arguments. It is empty if there are none.
fn hash(arguments: &TableBuf) -> String {
    match arguments.as_table().as_bytes() {
        [] => String::new(),
        bytes => BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(bytes)[..9]),
    }
}

fn name(encoded: &str) -> Result<String> {
    let name = decode_name(encoded).filter(|name| !name.is_empty());
    name.ok_or_else(|| {
        broker_error!(Malformed, "a name must be from 1 to 255 bytes, percent-encoded")
    })
}

/// To delete or list what is not there is no error.
fn unless_missing<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(
        |error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) },
    )
}

fn message_count(count: u64) -> Result {
    let mut body = Vec::new();
    Compound::map(&mut body).entry(Value::string("message_count"), Value::Ulong(count));
    Ok((200, body))
}

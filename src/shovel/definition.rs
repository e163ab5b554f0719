//! What a shovel is to do, read from the JSON that defines a dynamic shovel in RabbitMQ.
//!
//! What is not supported is refused by name. No error shows a password.

use std::time::Duration;

use serde_json::Value as Json;

use super::properties::PropertyChanges;
use super::stream_cursor::StreamCursor;
use crate::broker::Error;
use crate::broker::name::Name;
use crate::broker_error;
use crate::fields::{Fields, must_be};
use crate::message::{TableBuf, Value};
use crate::protocols::scheme::Scheme;
use crate::protocols::url::Url;

/// Names from before RabbitMQ 3.7, which it still takes and exports, and those that replaced them.
const OLD_KEYS: [(&str, &str); 4] = [
    ("prefetch-count", "src-prefetch-count"),
    ("delete-after", "src-delete-after"),
    ("add-forward-headers", "dest-add-forward-headers"),
    ("publish-properties", "dest-publish-properties"),
];
/// The keys that both ends have, after `src-` or `dest-`.
const END_KEYS: [&str; 8] =
    ["protocol", "uri", "queue", "queue-args", "predeclared", "exchange", "exchange-key", "topic"];
const OTHER_KEYS: [&str; 9] = [
    "ack-mode",
    "reconnect-delay",
    "src-consumer-args",
    "src-consumer-name",
    "src-prefetch-count",
    "src-delete-after",
    "dest-add-forward-headers",
    "dest-add-timestamp-header",
    "dest-publish-properties",
];
const URI_KEYS: [&str; 2] = ["src-uri", "dest-uri"];
const DEFAULT_PREFETCH: u16 = 1000;
const DEFAULT_HEARTBEAT_SECONDS: u16 = 10;

pub struct Definition {
    pub(super) source: Place,
    pub(super) destination: Place,
    pub(super) consumer_arguments: TableBuf,
    /// If it is empty, the source makes one up.
    pub(super) consumer_tag: String,
    pub(super) prefetch: u16,
    /// Zero means that a failed end stays down.
    pub(super) reconnect_delay: Duration,
    pub(super) quota: Quota,
    pub(super) property_changes: PropertyChanges,
}

/// Where messages come from, or go to.
#[derive(Clone, PartialEq)]
pub struct Place {
    /// At least one. A URL with no host stands for this broker.
    pub urls: Vec<Url>,
    /// A source always has one. If it has an exchange too, the queue is bound to that.
    pub queue: Option<Name>,
    pub queue_arguments: TableBuf,
    /// Whether to leave a missing queue missing.
    pub is_predeclared: bool,
    pub exchange: Option<Name>,
    pub routing_key: Option<Name>,
}

/// How many messages to forward before the shovel deletes itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quota {
    Unlimited,
    /// As many as the source queue holds when the shovel connects to it.
    QueueLength,
    Count(u64),
}

impl Definition {
    /// An error says what is wrong with the JSON, in words for its author.
    pub fn parse(name: &str, json: &str) -> Result<Self, String> {
        let mut definition = Self::read(json).map_err(|error| error.reason().to_owned())?;
        let Self { source, destination, quota, .. } = &mut definition;
        match (&source.queue, &source.exchange) {
            (Some(_), Some(_)) => return Err("give src-queue or src-exchange, not both".into()),
            (None, None) => return Err("src-queue or src-exchange is missing".into()),
            (Some(_), None) => {}
            (None, Some(_)) => {
                let queue = Name::checked("", &format!("shovel.{name}"));
                source.queue = Some(queue.map_err(|_| "the name is too long to name a queue")?);
                source.is_predeclared = false;
            }
        }
        if source.is_mqtt() && *quota == Quota::QueueLength {
            return Err("an MQTT source has no queue-length".into());
        }
        if destination.queue.is_some() && destination.exchange.is_some() {
            return Err("give dest-queue or dest-exchange, not both".into());
        }
        if source.urls == destination.urls && source.queue == destination.queue {
            return Err("the source and the destination are the same queue".into());
        }
        let goes_as_it_came = destination.queue.is_none()
            && destination.routing_key.is_none()
            && (destination.exchange.is_none() || destination.exchange == source.exchange);
        if source.urls == destination.urls && goes_as_it_came {
            return Err("the destination leads back to the source: give another".into());
        }
        Ok(definition)
    }

    fn read(json: &str) -> Result<Self, Error> {
        let mut fields = Fields::parse(json.as_bytes())?;
        for (old, new) in OLD_KEYS {
            fields.set(new, fields.get(new).or(fields.get(old)).cloned());
            fields.remove(old);
        }
        fields.refuse_unknown("key", |key| {
            let of_an_end = key.strip_prefix("src-").or(key.strip_prefix("dest-"));
            OTHER_KEYS.contains(&key) || of_an_end.is_some_and(|rest| END_KEYS.contains(&rest))
        })?;
        // The weaker modes differ only in that they may lose messages, so all get the strongest.
        check_one_of(&fields, "ack-mode", &["on-confirm", "on-publish", "no-ack"])?;
        let consumer_arguments = read_arguments(&fields, "src-consumer-args")?;
        let consumer_tag = fields.text_or("src-consumer-name", "")?.to_owned();
        let reads_stream = StreamCursor::for_consumer(consumer_arguments.as_table()).is_some();
        if !consumer_tag.is_empty() && (!reads_stream || consumer_tag.len() > 255) {
            return Err(broker_error!(
                Invalid,
                "'src-consumer-name' is a tag of up to 255 bytes for a stream, and needs x-stream-offset in 'src-consumer-args'"
            ));
        }
        Ok(Self {
            source: Place::read(&fields, "src")?,
            destination: Place::read(&fields, "dest")?,
            consumer_arguments,
            consumer_tag,
            prefetch: match fields.integer("src-prefetch-count")?.unwrap_or(DEFAULT_PREFETCH) {
                0 => u16::MAX,
                count => count,
            },
            reconnect_delay: Duration::from_secs(fields.integer("reconnect-delay")?.unwrap_or(1)),
            quota: Quota::read(&fields)?,
            property_changes: PropertyChanges::read(&fields)?,
        })
    }
}

impl Place {
    pub fn is_mqtt(&self) -> bool {
        self.urls[0].scheme != Scheme::Amqp
    }

    /// `side` is `src` or `dest`, the prefix of the keys to read.
    fn read(fields: &Fields, side: &str) -> Result<Self, Error> {
        let key = |rest| format!("{side}-{rest}");
        check_one_of(fields, &key("protocol"), &["amqp091", "local", "mqtt"])?;
        let texts: Option<Vec<_>> = match fields.required(&key("uri"))? {
            Json::Array(items) if !items.is_empty() => items.iter().map(Json::as_str).collect(),
            other => other.as_str().map(|text| vec![text]),
        };
        let texts = texts.ok_or_else(|| must_be(&key("uri"), "a URI or a list of URIs"))?;
        let urls: Result<_, _> = texts.into_iter().map(read_url).collect();
        #[cfg_attr(not(feature = "mqtt"), allow(unused_mut))]
        let mut place = Self {
            urls: urls.map_err(|error| broker_error!(Invalid, "{side}-uri: {error}"))?,
            queue: fields.short_text(&key("queue"))?.filter(|queue| !queue.is_empty()),
            queue_arguments: read_arguments(fields, &key("queue-args"))?,
            is_predeclared: fields.flag_or(&key("predeclared"), false)?,
            exchange: fields.short_text(&key("exchange"))?,
            routing_key: fields.short_text(&key("exchange-key"))?,
        };
        let topic = fields.short_text(&key("topic"))?;
        let all_are = |scheme| place.urls.iter().all(|url| url.scheme == scheme);
        let checked = match topic {
            #[cfg(feature = "mqtt")]
            _ if all_are(Scheme::Mqtt) => super::mqtt::complete_place(&mut place, side, topic),
            _ if !all_are(Scheme::Amqp) => Err(format!("{side}-uri must be all AMQP or all MQTT")),
            Some(_) => Err(format!("{side}-topic needs an mqtt:// or mqtts:// URI")),
            None => Ok(()),
        };
        checked.map(|()| place).map_err(|error| broker_error!(Invalid, "{error}"))
    }

    /// Its queue or exchange, as the keys that would define it on this `side`.
    pub fn keys(&self, side: &str) -> impl Iterator<Item = (String, &Name)> {
        let queue = self.queue.as_ref().filter(|_| self.exchange.is_none());
        let is_amqp = self.urls[0].scheme == Scheme::Amqp;
        let (exchange, key) =
            (self.exchange.as_ref().filter(|_| is_amqp), self.routing_key.as_ref());
        [
            (if is_amqp { "queue" } else { "topic" }, queue),
            ("exchange", exchange),
            ("exchange-key", key),
        ]
        .into_iter()
        .filter_map(move |(rest, name)| Some((format!("{side}-{rest}"), name?)))
    }
}

impl Quota {
    fn read(fields: &Fields) -> Result<Self, Error> {
        let key = "src-delete-after";
        match (fields.text(key), fields.integer(key)) {
            (Ok("never"), _) | (_, Ok(None)) => Ok(Self::Unlimited),
            (Ok("queue-length"), _) => Ok(Self::QueueLength),
            (_, Ok(Some(count))) => Ok(Self::Count(count)),
            _ => Err(must_be(key, "never, queue-length or a whole number")),
        }
    }
}

/// For a key whose allowed values all mean the same here.
fn check_one_of(fields: &Fields, key: &str, words: &[&str]) -> Result<(), Error> {
    let is_allowed = words.contains(&fields.text_or(key, words[0])?);
    if is_allowed { Ok(()) } else { Err(must_be(key, &words.join(" or "))) }
}

/// Reads the arguments of a queue or a consumer.
fn read_arguments(fields: &Fields, key: &str) -> Result<TableBuf, Error> {
    let table = fields.table(key)?;
    let is_simple = |(_, it)| matches!(it, Value::Text(_) | Value::Boolean(_) | Value::Integer(..));
    if !table.as_table().iter().all(is_simple) {
        return Err(broker_error!(
            Invalid,
            "'{key}' may hold only text, whole numbers and booleans"
        ));
    }
    Ok(table)
}

fn read_url(text: &str) -> Result<Url, String> {
    let mut url = text.parse::<Url>().map_err(|error| error.to_string())?;
    if url.host.is_empty() && (url.tls || url.port != 5672) {
        return Err("with no host it means this broker, and takes neither TLS nor a port".into());
    }
    url.heartbeat.get_or_insert(DEFAULT_HEARTBEAT_SECONDS);
    for (option, value) in &url.query {
        match (option.as_str(), value.as_str()) {
            ("cacertfile" | "certfile" | "keyfile" | "server_name_indication", _) if url.tls => {}
            ("client_id" | "version", _) if url.scheme != Scheme::Amqp => {}
            ("verify", "verify_peer") | ("channel_max" | "fail_if_no_peer_cert", _) => {}
            ("auth_mechanism", "plain" | "amqplain") => {}
            ("auth_mechanism", "external") if url.tls && url.parameter("certfile").is_some() => {}
            ("auth_mechanism", "external") => {
                return Err("auth_mechanism=external needs amqps, and a certfile".into());
            }
            ("depth", _) if value.parse::<u8>().is_ok() => {}
            ("connection_timeout", _) if value.parse::<u32>().is_ok_and(|it| it > 0) => {}
            ("verify", _) => return Err("certificates are always verified; give cacertfile".into()),
            _ => return Err(format!("the option '{}' is not supported", option.escape_debug())),
        }
    }
    Ok(url)
}

/// The URL without its password. For this broker it shows just the virtual host.
pub fn show(url: &Url) -> String {
    let text = url.to_string();
    match text.rsplit_once('/') {
        Some((_, vhost)) if url.host.is_empty() => format!("amqp:///{vhost}"),
        _ => text,
    }
}

/// A shovel's definition as it may be shown: its URIs have no password and no query.
pub fn without_passwords(json: &str) -> Json {
    let mut definition: Json = serde_json::from_str(json).unwrap_or_default();
    for key in URI_KEYS {
        uris_in(&mut definition, key).iter_mut().for_each(|uri| *uri = shown(uri));
    }
    definition
}

/// Where a URI is set again just as it was shown, puts back the `stored` one with its password.
pub fn restore_passwords(definition: &mut Json, stored: &str) {
    let mut stored: Json = serde_json::from_str(stored).unwrap_or_default();
    for key in URI_KEYS {
        let originals = uris_in(&mut stored, key);
        for uri in uris_in(definition, key) {
            if let Some(original) = originals.iter().find(|original| shown(original) == *uri) {
                *uri = original.clone();
            }
        }
    }
}

fn uris_in<'a>(definition: &'a mut Json, key: &str) -> &'a mut [Json] {
    match definition.get_mut(key) {
        Some(Json::Array(uris)) => uris,
        Some(uri) => std::slice::from_mut(uri),
        None => &mut [],
    }
}

fn shown(uri: &Json) -> Json {
    uri.as_str().and_then(|text| text.parse::<Url>().ok()).as_ref().map(show).into()
}

//! The arguments that queues, exchanges and consumers understand, in one table.
//!
//! A declaration writes a queue's argument with `x-` in front; a policy writes it without. Any
//! other argument is kept and shown, but has no effect and is not compared.

use std::fmt::Display;

use super::queue_kind::QueueKind::{self, Classic, Quorum, Stream};
use crate::broker::error::Error;
use crate::broker::limits::{ARGUMENTS_SIZE, LONGEST_WAIT};
use crate::broker::name::Resource;
use crate::broker_error;
use crate::message::{Table, Value};
use crate::text::parse_interval;

#[derive(Clone, Copy)]
enum Accepts {
    /// Where both an argument and a policy give one, the lower holds.
    Integer(i64, i64),
    /// Whole or not.
    Number(f64, f64),
    Boolean,
    Name,
    OneOf(&'static [&'static str]),
    /// Such as `7D`.
    Interval,
    /// Where in a stream to start.
    Offset,
    /// A string, or an array of them.
    Strings,
}

pub struct Argument {
    pub name: &'static str,
    accepts: Accepts,
    /// The types of queue that take it.
    kinds: &'static [QueueKind],
    /// Whether a policy may set it.
    by_policy: bool,
}

const fn argument(name: &'static str, accepts: Accepts) -> Argument {
    Argument { name, accepts, kinds: &[Classic, Quorum, Stream], by_policy: false }
}

const fn or_policy(name: &'static str, accepts: Accepts) -> Argument {
    Argument { by_policy: true, ..argument(name, accepts) }
}

const fn only(kinds: &'static [QueueKind], argument: Argument) -> Argument {
    Argument { kinds, ..argument }
}

const fn no_stream(argument: Argument) -> Argument {
    only(&[Classic, Quorum], argument)
}

const LONGEST: i64 = LONGEST_WAIT as i64;
const COUNT: Accepts = Accepts::Integer(0, i64::MAX);
const CONSUMER_TIMEOUT: Argument = or_policy("x-consumer-timeout", Accepts::Integer(1, LONGEST));
const DEDUPLICATION: Argument = or_policy("x-message-deduplication", Accepts::Boolean);
const DEDUPLICATION_HEADER: Argument = or_policy("x-deduplication-header", Accepts::Name);
const CACHE_SIZE: Argument = or_policy("x-cache-size", Accepts::Integer(1, i64::MAX));
const CACHE_TTL: Argument = or_policy("x-cache-ttl", Accepts::Integer(1, LONGEST));

pub const OF_QUEUES: &[Argument] = &[
    no_stream(or_policy("x-expires", Accepts::Integer(1, LONGEST))),
    no_stream(or_policy("x-message-ttl", Accepts::Integer(0, LONGEST))),
    no_stream(or_policy("x-dead-letter-exchange", Accepts::Name)),
    no_stream(or_policy("x-dead-letter-routing-key", Accepts::Name)),
    no_stream(or_policy("x-max-length", COUNT)),
    or_policy("x-max-length-bytes", COUNT),
    no_stream(or_policy(
        "x-overflow",
        Accepts::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]),
    )),
    no_stream(or_policy("x-delivery-limit", Accepts::Integer(i64::MIN, i64::MAX))),
    no_stream(or_policy(
        "x-delayed-retry-type",
        Accepts::OneOf(&["disabled", "all", "failed", "returned"]),
    )),
    no_stream(or_policy("x-delayed-retry-min", Accepts::Integer(0, LONGEST))),
    no_stream(or_policy("x-delayed-retry-max", Accepts::Integer(0, LONGEST))),
    no_stream(or_policy("x-delayed-retry-multiplier", Accepts::Number(1.0, 1000.0))),
    no_stream(or_policy("x-delayed-retry-jitter", Accepts::Number(0.0, 1.0))),
    no_stream(argument("x-single-active-consumer", Accepts::Boolean)),
    CONSUMER_TIMEOUT,
    DEDUPLICATION,
    DEDUPLICATION_HEADER,
    CACHE_SIZE,
    CACHE_TTL,
    only(&[Classic], argument("x-max-priority", Accepts::Integer(0, 255))),
    only(
        &[Quorum],
        or_policy("x-dead-letter-strategy", Accepts::OneOf(&["at-most-once", "at-least-once"])),
    ),
    argument("x-queue-type", Accepts::OneOf(&["classic", "quorum", "stream"])),
    only(&[Stream], or_policy("x-max-age", Accepts::Interval)),
    only(&[Stream], or_policy("x-stream-max-segment-size-bytes", COUNT)),
    // The rest tune RabbitMQ's storage and clustering. They are checked, and change nothing.
    only(&[Classic], or_policy("x-queue-mode", Accepts::OneOf(&["default", "lazy"]))),
    only(&[Classic], or_policy("x-queue-version", Accepts::Integer(1, 2))),
    only(&[Quorum], argument("x-quorum-initial-group-size", Accepts::Integer(1, i64::MAX))),
    no_stream(or_policy("x-max-in-memory-length", COUNT)),
    no_stream(or_policy("x-max-in-memory-bytes", COUNT)),
    or_policy("x-target-group-size", COUNT),
    or_policy("x-initial-cluster-size", COUNT),
    or_policy("x-stream-filter-size-bytes", COUNT),
    or_policy("x-queue-leader-locator", Accepts::Name),
];

pub const OF_EXCHANGES: &[Argument] = &[
    or_policy("alternate-exchange", Accepts::Name),
    argument("x-delayed-type", Accepts::Name),
    DEDUPLICATION,
    DEDUPLICATION_HEADER,
    CACHE_SIZE,
    CACHE_TTL,
    argument("hash-header", Accepts::Name),
    argument("hash-property", Accepts::Name),
];

pub const OF_CONSUMERS: &[Argument] = &[
    no_stream(argument("x-priority", Accepts::Integer(i64::MIN, i64::MAX))),
    argument("x-cancel-on-ha-failover", Accepts::Boolean),
    CONSUMER_TIMEOUT,
    only(&[Stream], argument("x-stream-offset", Accepts::Offset)),
    only(&[Stream], argument("x-stream-filter", Accepts::Strings)),
    only(&[Stream], argument("x-stream-match-unfiltered", Accepts::Boolean)),
    only(&[Stream], argument("x-stream-automatic-offset-tracking", Accepts::Boolean)),
];

impl Accepts {
    /// On failure, says what would have been right.
    fn check(self, value: Value) -> Result<(), String> {
        let (integer, text) = (value.as_integer(), value.as_str());
        match self {
            Self::Integer(least, most)
                if integer.is_some_and(|it| (least..=most).contains(&it)) =>
            {
                Ok(())
            }
            Self::Number(least, most) => match value.as_number() {
                Some(number) if (least..=most).contains(&number) => Ok(()),
                _ => Err(format!("a number from {least} to {most}")),
            },
            Self::Boolean if value.as_bool().is_some() => Ok(()),
            Self::Name if text.is_some_and(|text| text.len() <= 255) => Ok(()),
            Self::OneOf(words) if text.is_some_and(|text| words.contains(&text)) => Ok(()),
            Self::Interval | Self::Offset if text.and_then(parse_interval).is_some() => Ok(()),
            Self::Offset if matches!(text, Some("first" | "last" | "next")) => Ok(()),
            Self::Offset if integer.is_some() || matches!(value, Value::Timestamp(_)) => Ok(()),
            Self::Strings if value.as_bytes().is_some() => Ok(()),
            Self::Strings
                if value
                    .as_array()
                    .is_some_and(|it| it.iter().all(|it| it.as_bytes().is_some())) =>
            {
                Ok(())
            }
            Self::Interval => Err("a number above 0 and one of the units s, m, h, D, M, Y".into()),
            Self::Offset => Err("first, last, next, an integer, a timestamp or an interval".into()),
            Self::Strings => Err("a string or an array of strings".into()),
            Self::Integer(i64::MIN, _) => Err("an integer".into()),
            Self::Integer(least, i64::MAX) => Err(format!("an integer of {least} or more")),
            Self::Integer(least, most) => Err(format!("an integer from {least} to {most}")),
            Self::Boolean => Err("true or false".into()),
            Self::Name => Err("a name of up to 255 bytes".into()),
            Self::OneOf(words) => Err(format!("one of {}", words.join(", "))),
        }
    }
}

pub fn invalid(name: &str, resource: Resource, why: impl Display) -> Error {
    broker_error!(Invalid, "invalid arg '{name}' for {resource}{why}")
}

/// Checks the value of each known argument in `given`.
pub fn check(known: &[Argument], given: Table, resource: Resource) -> Result<(), Error> {
    if given.as_bytes().len() > ARGUMENTS_SIZE {
        return Err(broker_error!(
            Invalid,
            "the arguments for {resource} take more than {ARGUMENTS_SIZE} bytes"
        ));
    }
    for Argument { name, accepts, .. } in known {
        let Some(value) = given.get(name) else { continue };
        let found = value.type_name();
        if matches!(accepts, Accepts::Name) && value.as_bytes().is_none() {
            return Err(broker_error!(
                Invalid,
                "invalid type '{found}' for arg '{name}' in {resource}"
            ));
        }
        accepts.check(value).map_err(|wanted| {
            invalid(name, resource, format_args!(": expected {wanted}, got {found} '{value}'"))
        })?;
    }
    Ok(())
}

/// Checks that a queue of type `kind` takes each known argument in `given`.
pub fn check_kind(
    known: &[Argument],
    kind: QueueKind,
    given: Table,
    resource: Resource,
) -> Result<(), Error> {
    match known.iter().find(|it| !it.kinds.contains(&kind) && given.get(it.name).is_some()) {
        Some(it) => Err(invalid(it.name, resource, format_args!(" of queue type {}", kind.name()))),
        None => Ok(()),
    }
}

/// Checks one key of a policy's definition.
pub fn check_policy_key(key: &str, value: Value) -> Result<(), Error> {
    let mut settable = OF_QUEUES.iter().chain(OF_EXCHANGES).filter(|argument| argument.by_policy);
    let Some(argument) = settable.find(|argument| policy_key(argument.name) == key) else {
        return Err(broker_error!(Invalid, "'{key}' is not a recognised policy setting"));
    };
    argument.accepts.check(value).map_err(|wanted| {
        broker_error!(Invalid, "invalid policy setting '{key}': expected {wanted}")
    })
}

fn policy_key(argument: &str) -> &str {
    argument.strip_prefix("x-").unwrap_or(argument)
}

/// The lower of two numbers, where a negative one means no limit; otherwise `first`, if given.
pub fn stricter<'a>(first: Option<Value<'a>>, second: Option<Value<'a>>) -> Option<Value<'a>> {
    match (first.and_then(Value::as_integer), second.and_then(Value::as_integer)) {
        (Some(one), Some(other)) if (other as u64) < (one as u64) => second,
        _ => first.or(second),
    }
}

/// The value in force for the argument `name`.
pub fn effective<'a>(name: &str, arguments: Table<'a>, policy: Table<'a>) -> Option<Value<'a>> {
    stricter(arguments.get(name), policy.get(policy_key(name)))
}

/// Checks that a second declaration gives `field` the value that the first gave it.
pub fn check_same<T: PartialEq + Display>(
    field: &str,
    resource: Resource,
    received: T,
    current: T,
) -> Result<(), Error> {
    if received == current {
        return Ok(());
    }
    Err(inequivalent(field, resource, &format!("'{received}'"), &format!("'{current}'")))
}

/// Checks that a second declaration has the known arguments of the first.
pub fn check_equivalent(
    known: &[Argument],
    resource: Resource,
    received: Table,
    current: Table,
) -> Result<(), Error> {
    let describe = |value: Option<Value>| match value {
        Some(value) => format!("the value '{value}' of type '{}'", value.type_name()),
        None => "none".into(),
    };
    for Argument { name, .. } in known {
        match (received.get(name), current.get(name)) {
            // They are equal as numbers, but RabbitMQ tells them apart.
            (
                Some(float @ (Value::Double(_) | Value::Float(_))),
                Some(current @ Value::Integer(..)),
            ) => {
                let received = format!("'{:?}'", float.as_number().unwrap_or_default());
                return Err(inequivalent(name, resource, &received, &format!("'{current}'")));
            }
            (received, current) if received == current => {}
            (Some(received), Some(current)) if received.type_name() == current.type_name() => {
                check_same(name, resource, received, current)?;
            }
            (received, current) => {
                return Err(inequivalent(name, resource, &describe(received), &describe(current)));
            }
        }
    }
    Ok(())
}

fn inequivalent(field: &str, resource: Resource, received: &str, current: &str) -> Error {
    broker_error!(
        Invalid,
        "inequivalent arg '{field}' for {resource}: received {received} but current is {current}"
    )
}

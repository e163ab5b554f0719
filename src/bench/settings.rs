//! The flags that shape a workload. A named workload is nothing but a line of them.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::Result;
use super::ledger::Stamp;
use super::sweep::HIGHEST_RATE;
use super::workload::{Churn, Exchange, Side, Workload};
use crate::message::Value;
use crate::text::parse_size;

/// The first line holds the defaults. A line may begin with the name of another, which it alters.
pub const NAMED: &[(&str, &str)] = &[
    (
        "custom",
        "--publishers 1 --consumers 1 --queues 1 --bindings 1 --size 256 \
                --duration 5 --warm-up 1 --timeout 10",
    ),
    (
        "keys",
        "--exchange topic --bindings 100 --keys 4000000000 --headers 20 --prefetch 1000 --ack 1",
    ),
    (
        "tasks",
        "--publishers 8 --confirm 10 --persistent --headers 20 --consumers 8 --prefetch 4 --ack 1",
    ),
    ("small", "--size 16"),
    ("work", "--consumers 4 --prefetch 100 --ack 1"),
    ("fair", "--consumers 5 --prefetch 1 --ack 1 --window 1000"),
    ("1k", "--size 1024 --prefetch 1000 --ack 100"),
    ("64k", "--size 65536"),
    ("fanout", "--exchange fanout --queues 10 --consumers 10"),
    ("topic", "--exchange topic --bindings 1000"),
    ("one-key", "topic --one-key"),
    ("many", "work --publishers 100 --queues 100 --consumers 100"),
    ("durable", "1k --persistent --confirm 1000"),
    ("deduplicated", "durable --deduplicate"),
    ("durable-50", "durable --publishers 50 --confirm 1"),
    ("durable-1", "durable --confirm 1"),
    ("backlog", "durable --backlog --count 1000000 --confirm 5000"),
    ("stream", "backlog --queue-type stream"),
    ("stream-tail", "durable --queue-type stream --consumers 10"),
    ("ping", "--window 1"),
    ("neighbour", "ping --flood small"),
    ("paced-20k", "--rate 20000"),
    ("paced-200k", "--rate 200000"),
    ("get", "--get --window 1000"),
    ("transactions", "--transaction 10"),
    ("requeue", "--requeue --prefetch 100 --ack 1 --window 1000"),
    ("headers", "--exchange headers --bindings 100 --window 2000"),
    ("tables", "--headers 100 --window 1000"),
    ("1m", "--size 1048576"),
    ("reply", "--reply --window 100"),
    ("crowd", "--consumers 1000 --prefetch 10 --ack 1"),
    ("priority", "work --queue-argument x-max-priority=10 --priority 5"),
    ("ttl", "work --queue-argument x-message-ttl=600000"),
    ("max-length", "work --queue-argument x-max-length=1000000"),
    ("qos0", "small"),
    ("qos1", "--publishers 10 --window 200 --confirm 200 --ack 1"),
    ("fan-in", "--publishers 1000 --exchange topic"),
    ("fan-out", "--exchange fanout --queues 100 --consumers 100"),
    ("connections", "--churn connection"),
    ("channels", "--churn channel"),
    ("queues", "--churn queue"),
    ("bindings", "--churn binding --exchange topic"),
    ("idle", "--churn idle --count 1000"),
];

pub struct Setting {
    pub name: &'static str,
    /// What its value is called; empty for a switch.
    pub hint: &'static str,
    pub help: &'static str,
    apply: fn(&mut Workload, &str) -> Result<()>,
}

macro_rules! settings {
    (|$workload:ident, $text:ident| $($name:literal $hint:literal $help:literal $apply:expr;)*) => {
        &[$(Setting { name: $name, hint: $hint, help: $help, apply: |$workload, $text| {
            $apply;
            Ok(())
        }}),*]
    };
}

const CLIENTS: RangeInclusive<usize> = 1..=10_000;
const MESSAGES: RangeInclusive<u64> = 0..=10_000_000;

pub const SETTINGS: &[Setting] = settings! { |load, text|
    "publishers" "N" "each with a connection of its own"
        load.publishers = within(text, CLIENTS)?;
    "consumers" "N" "likewise, shared out among the queues"
        load.consumers = within(text, CLIENTS)?;
    "queues" "N" "shared out among the publishers"
        load.queues = within(text, CLIENTS)?;
    "exchange" "TYPE" "default, direct, fanout, topic or headers"
        load.exchange = exchange(text)?;
    "bindings" "N" "per queue; each message matches the next"
        load.bindings = within(text, 1..=100_000)?;
    "keys" "N" "different last words of the topic keys, used in turn"
        load.keys = within(text, 0..=1 << 32)?;
    "one-key" "" "every message matches the same binding"
        load.one_key = text.is_empty();
    "queue-type" "TYPE" "classic, quorum or stream"
        load.add_argument("x-queue-type", text);
    "queue-argument" "KEY=VALUE" "such as x-max-length=1000; may be repeated" {
        let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
        load.add_argument(key, value)
    };
    "size" "SIZE" "of a body, from 16 bytes; such as 256 or 4KiB"
        load.size = size(text)?;
    "headers" "N" "entries in each message's header table"
        load.headers = within(text, 0..=2000)?;
    "priority" "N" "of each message"
        load.priority = Some(within(text, 0..=255)?);
    "persistent" "" "persistent messages in durable queues"
        load.persistent = text.is_empty();
    "deduplicate" "" "queues deduplicate, and each message has a key of its own" {
        load.deduplicates = text.is_empty();
        load.queue_arguments.push("x-message-deduplication", true);
    };
    "rate" "N" "messages a second; latency counts from when each was due"
        load.rate = within(text, 0..=HIGHEST_RATE)?;
    "sweep" "BOUND" "find the highest rate that holds a bound, such as p99=5ms"
        load.sweep = Some(text.parse()?);
    "window" "N" "most messages sent and not yet delivered"
        load.window = within(text, MESSAGES)?;
    "confirm" "N" "most unconfirmed messages per publisher"
        load.confirm = within(text, MESSAGES)?;
    "transaction" "N" "commit after every N messages"
        load.transaction = within(text, MESSAGES)?;
    "prefetch" "N" "per consumer"
        load.prefetch = within(text, 0..=u16::MAX)?;
    "ack" "N" "ack after every N messages; 0 is auto-ack"
        load.ack = within(text, MESSAGES)?;
    "get" "" "fetch with basic.get"
        load.get = text.is_empty();
    "requeue" "" "nack and requeue each message once"
        load.requeue = text.is_empty();
    "reply" "" "answer each message over direct reply-to"
        load.reply = text.is_empty();
    "backlog" "" "publish everything first, then consume"
        load.backlog = text.is_empty();
    "churn" "WHAT" "no messages: connection, channel, queue, binding or idle"
        load.churn = Some(churn(text)?);
    "flood" "WORKLOAD" "run this one as well, on other queues"
        load.flood = Some(Box::new(Workload::named(text)?));
    "side" "WHICH" "run only the publishers or the consumers on this host"
        load.side = Some(side(text)?);
    "run" "NAME" "the same on both sides; it names their queues"
        load.run_name = Some(run_name(text)?);
    "count" "N" "measure this many messages, instead of a duration"
        load.count = within(text, 0..=1 << 40)?;
    "duration" "SECONDS" "how long to measure"
        load.duration = seconds(text)?;
    "warm-up" "SECONDS" "load before the duration begins"
        load.warm_up = seconds(text)?;
    "timeout" "SECONDS" "fail after this long without progress"
        load.timeout = seconds(text)?;
};

impl Setting {
    /// A switch takes an empty `text`.
    pub fn set(&self, workload: &mut Workload, text: &str) -> Result<()> {
        (self.apply)(workload, text).map_err(|error| format!("--{} {text}: {error}", self.name))?;
        let value = workload.settings.entry(self.name.into()).or_default();
        *value = match self.may_repeat() {
            true => format!("{value} {text}").trim_start().into(),
            false => text.into(),
        };
        if !["duration", "warm-up", "timeout", "run"].contains(&self.name) {
            workload.changes += format!(" --{} {text}", self.name).trim_end();
        }
        Ok(())
    }

    pub fn may_repeat(&self) -> bool {
        self.name == "queue-argument"
    }
}

impl Workload {
    /// One of [`NAMED`].
    pub fn named(name: &str) -> Result<Self> {
        let mut workload = Self { name: name.into(), ..Self::default() };
        workload.apply_named("custom")?;
        workload.apply_named(name)?;
        workload.changes.clear();
        Ok(workload)
    }

    fn apply_named(&mut self, name: &str) -> Result<()> {
        match NAMED.iter().find(|named| named.0 == name) {
            Some((_, line)) => self.apply(line),
            None => Err(format!("no workload is named '{name}'; --help lists them").into()),
        }
    }

    fn apply(&mut self, line: &str) -> Result<()> {
        let mut words = line.split_whitespace();
        while let Some(word) = words.next() {
            match SETTINGS.iter().find(|setting| word.strip_prefix("--") == Some(setting.name)) {
                Some(switch) if switch.hint.is_empty() => switch.set(self, "")?,
                Some(setting) => setting.set(self, words.next().unwrap_or_default())?,
                None => self.apply_named(word)?,
            }
        }
        Ok(())
    }

    fn add_argument(&mut self, key: &str, text: &str) {
        let integer = text.parse::<i64>().map(Value::from).ok();
        let value = integer.or(text.parse::<bool>().map(Value::from).ok()).unwrap_or(text.into());
        self.queue_arguments = self.queue_arguments.as_table().without(&[key]).with(key, value);
    }
}

fn within<T: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Result<T> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    Ok(number.ok_or_else(|| {
        format!("expected a whole number from {} to {}", range.start(), range.end())
    })?)
}

fn size(text: &str) -> Result<usize> {
    let size = parse_size(text).filter(|size| (Stamp::SIZE as u64..=128 << 20).contains(size));
    Ok(size.ok_or("expected a size from 16 to 128MiB")? as usize)
}

fn seconds(text: &str) -> Result<Duration> {
    within(text, 0.0..=1e7)
        .map(Duration::from_secs_f64)
        .map_err(|_| "expected seconds, such as 1.5".into())
}

fn exchange(text: &str) -> Result<Exchange> {
    Ok(match text {
        "default" => Exchange::Default,
        "direct" => Exchange::Direct,
        "fanout" => Exchange::Fanout,
        "topic" => Exchange::Topic,
        "headers" => Exchange::Headers,
        _ => return Err("expected default, direct, fanout, topic or headers".into()),
    })
}

fn side(text: &str) -> Result<Side> {
    match text {
        "publishers" => Ok(Side::Publishers),
        "consumers" => Ok(Side::Consumers),
        _ => Err("expected publishers or consumers".into()),
    }
}

fn run_name(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match is_plain && (1..=32).contains(&text.len()) {
        true => Ok(text.into()),
        false => Err("expected 1 to 32 letters and digits".into()),
    }
}

fn churn(text: &str) -> Result<Churn> {
    Ok(match text {
        "connection" => Churn::Connection,
        "channel" => Churn::Channel,
        "queue" => Churn::Queue,
        "binding" => Churn::Binding,
        "idle" => Churn::Idle,
        _ => return Err("expected connection, channel, queue, binding or idle".into()),
    })
}

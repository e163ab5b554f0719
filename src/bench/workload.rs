//! The shape of a load. One that passes [`Workload::check`] can run to its end.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Result;
use super::sweep::{Bound, HIGHEST_RATE};
use crate::message::TableBuf;

/// Unless a window is given, about this many bytes are in flight, within these counts.
const WINDOW_BYTES: u64 = 4 << 20;
const WINDOW_LEAST: u64 = 4;
const WINDOW_MOST: u64 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exchange {
    #[default]
    Default,
    Direct,
    Fanout,
    Topic,
    Headers,
}

/// What is made and unmade, in a workload without messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Churn {
    Connection,
    Channel,
    Queue,
    Binding,
    /// Connections that are made and then kept.
    Idle,
}

/// The half of a run that this process plays, while another host plays the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Publishers,
    Consumers,
}

/// Each field is explained by its entry in [`SETTINGS`](super::SETTINGS). Zero turns a count off.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub(super) name: String,
    /// The flags that make it differ from the workload of that name, each after a space.
    pub(super) changes: String,
    /// Every flag in force, with its value.
    pub(super) settings: BTreeMap<String, String>,
    pub(super) sweep: Option<Bound>,
    pub(super) side: Option<Side>,
    pub(super) run_name: Option<String>,
    pub(super) publishers: usize,
    pub(super) consumers: usize,
    pub(super) queues: usize,
    pub(super) exchange: Exchange,
    pub(super) bindings: usize,
    pub(super) keys: u64,
    pub(super) one_key: bool,
    pub(super) queue_arguments: TableBuf,
    pub(super) size: usize,
    pub(super) headers: usize,
    pub(super) priority: Option<u8>,
    pub(super) persistent: bool,
    pub(super) deduplicates: bool,
    pub(super) rate: u64,
    pub(super) window: u64,
    pub(super) confirm: u64,
    pub(super) transaction: u64,
    pub(super) prefetch: u16,
    pub(super) ack: u64,
    pub(super) get: bool,
    pub(super) requeue: bool,
    pub(super) reply: bool,
    pub(super) backlog: bool,
    pub(super) churn: Option<Churn>,
    pub(super) flood: Option<Box<Workload>>,
    pub(super) count: u64,
    pub(super) duration: Duration,
    pub(super) warm_up: Duration,
    pub(super) timeout: Duration,
}

impl Workload {
    /// How often each message is delivered: to every reader of a stream, or from every queue of a
    /// fanout.
    pub(super) fn copies(&self) -> u64 {
        match self.exchange {
            _ if self.is_stream() => self.consumers as u64,
            Exchange::Fanout => self.queues as u64,
            _ => 1,
        }
    }

    /// How many messages one publisher may have sent that have not arrived yet.
    pub(super) fn window_each(&self) -> u64 {
        let usual = (WINDOW_BYTES / self.size as u64).min(WINDOW_MOST) / self.copies();
        let window = match self.window {
            _ if self.backlog || self.side.is_some() => u64::MAX,
            0 => usual.max(WINDOW_LEAST),
            given => given,
        };
        window.div_ceil(self.publishers as u64).max(self.transaction)
    }

    /// Whether its floor is a hub, since it does not pair each publisher with one consumer.
    pub(super) fn needs_hub(&self) -> bool {
        self.exchange != Exchange::Default || self.publishers != self.consumers
    }

    /// Whether the consumers subscribe before any message is published.
    pub(super) fn subscribes_first(&self) -> bool {
        !self.backlog && self.side.is_none()
    }

    /// Where a reader of a stream begins. On an empty stream the two mean the same, but LavinMQ 2.9
    /// holds back the last messages from a reader that asked for the first of an empty stream.
    pub(super) fn stream_offset(&self) -> &'static str {
        if self.subscribes_first() { "next" } else { "first" }
    }

    /// With `--side`, the name of the run and all that both sides must agree on. Queues are named
    /// after it, so publishers with other flags find none and send nothing.
    pub(super) fn shared_name(&self) -> Option<String> {
        let Self { count, size, publishers, queues, bindings, .. } = self;
        let (run, exchange) = (self.run_name.as_ref()?, self.exchange as u8);
        Some(format!("{run}-{count}x{size}-p{publishers}q{queues}e{exchange}b{bindings}"))
    }

    pub(super) fn is_durable(&self) -> bool {
        self.persistent || matches!(self.queue_type(), Some("quorum" | "stream"))
    }

    pub(super) fn is_stream(&self) -> bool {
        self.queue_type() == Some("stream")
    }

    /// Whether it measures the wait for a sync that RabbitMQ makes only for quorum queues.
    pub(super) fn is_unsynced_on_rabbitmq(&self) -> bool {
        self.is_durable()
            && self.confirm + self.transaction > 0
            && self.queue_type() != Some("quorum")
    }

    /// Messages a second, or zero for as many as possible.
    pub fn rate(&self) -> u64 {
        self.rate
    }

    pub fn has_flood(&self) -> bool {
        self.flood.is_some()
    }

    /// Whether `--duration` and `--warm-up` apply.
    pub fn is_timed(&self) -> bool {
        self.count == 0
    }

    fn queue_type(&self) -> Option<&str> {
        self.queue_arguments.as_table().text("x-queue-type")
    }

    /// Refuses settings that contradict each other.
    pub fn check(&self, on_relay: bool) -> Result<()> {
        let fanout = self.exchange == Exchange::Fanout;
        let needs_broker = self.bindings > 1
            || self.confirm + self.transaction > 0
            || self.churn.is_some()
            || self.flood.is_some()
            || self.side.is_some()
            || [self.get, self.requeue, self.reply, self.backlog].contains(&true);
        let suits_hub = self.copies() == self.consumers as u64 && self.ack == 0;
        let is_plain_flow = !self.backlog && self.churn.is_none() && self.flood.is_none();
        let faults = [
            (self.consumers < self.queues, "each queue needs a consumer: raise --consumers"),
            (
                self.publishers < self.queues && !fanout,
                "each queue needs a publisher: raise --publishers",
            ),
            (
                self.queues * self.bindings > 100_000,
                "--queues times --bindings must be at most 100000",
            ),
            (
                self.bindings * self.headers > 100_000,
                "--bindings times --headers must be at most 100000",
            ),
            (
                self.confirm > 0 && self.transaction > 0,
                "--confirm and --transaction exclude each other",
            ),
            (
                self.prefetch > 0 && self.ack > self.prefetch.into(),
                "--ack must not exceed --prefetch",
            ),
            (self.one_key && self.keys > 0, "--keys and --one-key exclude each other"),
            (self.keys > 0 && self.exchange != Exchange::Topic, "--keys needs --exchange topic"),
            (
                self.flood.as_ref().is_some_and(|flood| {
                    flood.count + flood.rate > 0 || flood.churn.is_some() || flood.flood.is_some()
                }),
                "--flood takes a workload that sends messages as fast as it can, without end",
            ),
            (
                self.bindings > 1 && self.exchange == Exchange::Default,
                "--bindings needs --exchange",
            ),
            (
                self.sweep.is_some() && (!is_plain_flow || self.count > 0),
                "--sweep excludes --backlog, --churn, --count and --flood",
            ),
            (
                self.sweep.is_some_and(|bound| {
                    let highest_first = if self.rate > 0 { self.rate } else { HIGHEST_RATE };
                    bound.lowest_rate(self.duration) > highest_first && !self.duration.is_zero()
                }),
                "--sweep needs five samples above its percentile: raise --rate or --duration",
            ),
            (self.side.is_some() != self.run_name.is_some(), "--side and --run go together"),
            (
                self.side.is_some() && (self.count == 0 || self.confirm == 0),
                "--side needs --count and --confirm, so that each side knows when it is done",
            ),
            (
                self.side.is_some() && (!is_plain_flow || self.reply || self.window > 0),
                "--side excludes --backlog, --churn, --flood, --reply and --window",
            ),
            (self.requeue && self.ack == 0, "--requeue needs --ack"),
            (
                self.is_stream() && (self.prefetch == 0 || self.ack == 0),
                "a stream needs --prefetch and --ack",
            ),
            (
                self.is_stream() && (self.queues > 1 || self.get || self.requeue || self.reply),
                "a stream excludes --queues, --get, --requeue and --reply",
            ),
            (
                self.reply && (fanout || self.backlog),
                "--reply excludes --backlog and a fanout exchange",
            ),
            (
                self.backlog && (self.count == 0 || self.confirm == 0),
                "--backlog needs --count and --confirm",
            ),
            (self.churn == Some(Churn::Idle) && self.count == 0, "--churn idle needs --count"),
            (
                self.churn == Some(Churn::Binding) && self.exchange == Exchange::Default,
                "--churn binding needs --exchange",
            ),
            (self.churn.is_some() && self.rate > 0, "--churn excludes --rate"),
            (
                self.duration.is_zero() || self.timeout.is_zero(),
                "--duration and --timeout must be above 0",
            ),
            (
                on_relay && (needs_broker || self.needs_hub() && !suits_hub),
                "a relay only copies bytes from each publisher to a consumer of its own, \
                 or without acks to every consumer",
            ),
        ];
        match faults.into_iter().find(|(found, _)| *found) {
            Some((_, fault)) => Err(fault.into()),
            None => Ok(()),
        }
    }
}

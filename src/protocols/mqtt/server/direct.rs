//! Messages at QoS 0, which go to their subscribers through no queue.
//!
//! The messages of a turn are written once, to a batch. Consecutive ones with the same recipients
//! form a run, and each recipient notes only the run. At the end of the turn it copies the runs to
//! its outbox, in one piece if they need no change for it. That makes a message to many subscribers
//! cost little more than its copies.

use std::ops::Range;
use std::sync::Arc;

use super::Mqtt;
use super::connected::ConnectedClient;
use super::output::WaitFor;
use crate::broker::Broker;
use crate::broker::memory::{LARGE_MESSAGE, Pressure};
use crate::broker::outcome::DropReason;
use crate::protocols::Context;
use crate::protocols::mqtt::codec::*;
use crate::protocols::mqtt::settings::{MAX_QOS_0_BACKLOG, MAX_QOS_0_BACKLOG_UNDER_PRESSURE};

/// A run ends at this size, so that a slow subscriber loses no more at a time.
const MAX_RUN_SIZE: usize = 64 << 10;
/// The batch keeps this much memory from one turn to the next.
const KEPT_CAPACITY: usize = 512 << 10;

#[derive(Default)]
pub struct Batch {
    packets: Vec<u8>,
    runs: Vec<Run>,
    /// Whether the last run can take the next message, as far as its recipients go.
    pub is_open: bool,
    /// The large packets that outboxes may still refer to. They are charged to the memory account.
    large: Vec<Arc<Vec<u8>>>,
}

struct Run {
    /// Of the batch's packets, or else all of `large`.
    range: Range<usize>,
    large: Option<Arc<Vec<u8>>>,
    count: u64,
    /// What its packets are written in: MQTT 5 only if they have properties.
    version: Version,
    retain: bool,
}

/// What a recipient's subscriptions add to a message.
#[derive(Clone, Default)]
pub struct DeliveryOptions {
    pub retain_as_published: bool,
    pub identifiers: Vec<u32>,
}

/// A run that a connection is to be sent.
pub struct PendingRun {
    run: usize,
    delivery_options: DeliveryOptions,
}

impl Batch {
    /// Returns the index of the message's run, if that is a new one.
    #[inline]
    fn add(&mut self, publish: &Publish, version: Version, broker: &mut Broker) -> Option<usize> {
        let packet = Publish { qos: Qos::AtMostOnce, duplicate: false, ..*publish };
        let (start, retain) = (self.packets.len(), publish.retain);
        if publish.payload.len() > LARGE_MESSAGE {
            let mut bytes = Vec::with_capacity(packet.size(version));
            Packet::Publish(packet).write(version, &mut bytes);
            let (range, large) = (0..bytes.len(), Arc::new(bytes));
            broker.report_other_memory(0, large.len());
            self.large.push(large.clone());
            self.runs.push(Run { range, large: Some(large), count: 1, version, retain });
            self.is_open = false;
            return Some(self.runs.len() - 1);
        }
        Packet::Publish(packet).write(version, &mut self.packets);
        let fits = |run: &&mut Run| {
            run.range.len() < MAX_RUN_SIZE && (run.version, run.retain) == (version, retain)
        };
        if let Some(run) = self.runs.last_mut().filter(fits).filter(|_| self.is_open) {
            (run.range.end, run.count) = (self.packets.len(), run.count + 1);
            return None;
        }
        self.runs.push(Run {
            range: start..self.packets.len(),
            large: None,
            count: 1,
            version,
            retain,
        });
        self.is_open = true;
        Some(self.runs.len() - 1)
    }

    /// Call it once every connection has been sent its runs.
    pub fn clear(&mut self, broker: &mut Broker) {
        self.packets.clear();
        self.packets.shrink_to(KEPT_CAPACITY);
        self.runs.clear();
        self.is_open = false;
        for sent in self.large.extract_if(.., |packet| Arc::strong_count(packet) == 1) {
            broker.report_other_memory(sent.len(), 0);
        }
    }
}

impl Mqtt {
    /// Sends the message at QoS 0 to the direct ones of the present recipients. `version` is the one
    /// that most of them are likely to speak.
    #[inline]
    pub(super) fn send_direct(&mut self, publish: &Publish, version: Version, broker: &mut Broker) {
        let direct = &self.recipients.direct;
        let size = publish.topic.len() + publish.properties.0.len() + publish.payload.len();
        if size > LARGE_MESSAGE && broker.memory().free() < size {
            return broker.count_drops(DropReason::SubscriberTooSlow, direct.len() as u64);
        }
        let copied = if publish.payload.len() > LARGE_MESSAGE { 0 } else { size };
        broker.budget().spend(1 + size / 512 + direct.len() * (64 + copied) / 1024);
        let version = if publish.properties.is_empty() { version } else { Version::V5 };
        let Some(run) = self.batch.add(publish, version, broker) else { return };
        broker.budget().spend(direct.len());
        for (client, delivery_options) in direct {
            if let Some(connected) = self.connected.get_mut(*client) {
                connected
                    .pending_runs
                    .push(PendingRun { run, delivery_options: delivery_options.clone() });
                self.to_flush.push(*client);
            }
        }
    }
}

/// Moves the connection's runs of the batch to its outbox, or drops them if it is too far behind.
pub fn send_pending_runs(connected: &mut ConnectedClient, batch: &Batch, context: &mut Context) {
    if connected.pending_runs.is_empty() {
        return;
    }
    let memory = context.broker.memory();
    let is_tight = memory.overall_pressure() > Pressure::Low;
    let limit = if is_tight { MAX_QOS_0_BACKLOG_UNDER_PRESSURE } else { MAX_QOS_0_BACKLOG };
    for PendingRun { run, delivery_options } in std::mem::take(&mut connected.pending_runs) {
        let run = &batch.runs[run];
        if context.connection.outbox.len() + context.connection.deferred_output >= limit {
            context.broker.count_drops(DropReason::SubscriberTooSlow, run.count);
            continue;
        }
        let packets = &run.large.as_deref().unwrap_or(&batch.packets)[run.range.clone()];
        let too_large = send_run(connected, run, packets, &delivery_options, context);
        context.broker.count_drops(DropReason::TooLargeForSubscriber, too_large);
        context.broker.count_deliveries(run.count - too_large);
    }
    context.connection.note_deliveries();
}

/// Returns how many of the messages were too large for the client.
fn send_run(
    connected: &mut ConnectedClient,
    run: &Run,
    mut packets: &[u8],
    delivery_options: &DeliveryOptions,
    context: &mut Context,
) -> u64 {
    let (owner, retain) = (run.large.as_ref(), run.retain && delivery_options.retain_as_published);
    if connected.takes_unchanged(run.version, packets.len())
        && delivery_options.identifiers.is_empty()
        && retain == run.retain
    {
        connected.deferred.message(WaitFor::Nothing, context.connection).body(packets, owner);
        return 0;
    }
    let mut too_large = 0;
    while let Ok(Some(frame)) = Frame::parse(packets, usize::MAX)
        && let Ok(Packet::Publish(publish)) = frame.decode(run.version)
    {
        let publish = Publish { retain, ..publish };
        too_large += u64::from(
            connected
                .send(
                    publish,
                    &delivery_options.identifiers,
                    owner,
                    WaitFor::Nothing,
                    context.connection,
                )
                .is_err(),
        );
        packets = &packets[frame.size..];
    }
    too_large
}

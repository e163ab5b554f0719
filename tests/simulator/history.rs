//! The model: what the clients sent and saw, and the promises that must hold of it.
//!
//! Bytes are a long time in flight, so it claims only what is certain. A client's frame is known to
//! have been handled once a later request on its channel has been answered.

use std::collections::BTreeMap;

use leveret::time::Moment;

use crate::plan::{DELAYED, Plan, QueueId};

/// Puts all that clients do and see in one order.
pub type Tick = u64;
pub type ChannelId = usize;
pub type MessageId = usize;
pub type DeliveryId = usize;

const NEVER: Tick = Tick::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// In a transaction that has not been committed.
    Staged,
    Sent,
    /// In a transaction that got no answer, but some other part of which took effect.
    Applied,
    Confirmed,
}

#[derive(Debug)]
pub struct Message {
    pub publisher: ChannelId,
    pub route: usize,
    pub size: usize,
    pub priority: u8,
    pub is_persistent: bool,
    pub published: Tick,
    pub status: Status,
    /// If it is delayed, the earliest time at which it may arrive.
    pub due: Option<Moment>,
}

/// What one `tx.commit` asked for.
pub struct Transaction {
    pub messages: Vec<MessageId>,
    pub settled: Vec<DeliveryId>,
    /// How many crashes came before it.
    pub era: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Ack,
    Reject,
    Requeue,
}

#[derive(Debug)]
pub struct Delivery {
    message: MessageId,
    queue: QueueId,
    channel: ChannelId,
    is_redelivered: bool,
    received: Tick,
    /// How many crashes came before it.
    era: u32,
    settled: Option<(Tick, Verdict)>,
    /// Its verdict is in a transaction that the broker has said is committed.
    pub is_committed: bool,
}

#[derive(Default)]
pub struct History {
    now: Tick,
    pub era: u32,
    /// By the monotonic clock, which no fault changes.
    pub time: Moment,
    last_restart: Tick,
    last_crash: Tick,
    pub messages: Vec<Message>,
    pub deliveries: Vec<Delivery>,
    pub transactions: Vec<Transaction>,
    /// For each channel: what it sent up to here was handled while it was open.
    heard_until: Vec<Tick>,
    /// A queue may have lost what was published before this.
    excused_until: BTreeMap<QueueId, Tick>,
}

/// A body shows whose it is, and any wrong byte.
pub fn body(message: MessageId, size: usize) -> Vec<u8> {
    let mut bytes = (message as u64).to_le_bytes().repeat(size.div_ceil(8));
    bytes.truncate(size);
    bytes
}

impl History {
    pub fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now
    }

    pub fn open_channel(&mut self) -> ChannelId {
        self.heard_until.push(0);
        self.heard_until.len() - 1
    }

    pub fn answered(&mut self, channel: ChannelId, asked: Tick) {
        self.heard_until[channel] = asked;
    }

    /// The message that a body belongs to.
    pub fn identify(&self, bytes: &[u8]) -> MessageId {
        let id = u64::from_le_bytes(*bytes.first_chunk().expect("a whole body")) as MessageId;
        let message = self.messages.get(id).expect("no message is invented");
        assert!(bytes == body(id, message.size), "message {id} arrives as it was sent");
        assert!(message.status != Status::Staged, "message {id} was never committed");
        // A crash may come between a step of the wall clock and the record of it.
        let is_early = message.due.is_some_and(|due| self.time < due);
        assert!(
            !is_early || message.published < self.last_crash,
            "message {id} waits out its delay"
        );
        id
    }

    pub fn receive(
        &mut self,
        message: MessageId,
        queue: QueueId,
        channel: ChannelId,
        is_redelivered: bool,
    ) -> DeliveryId {
        let (received, era, settled, is_committed) = (self.tick(), self.era, None, false);
        self.deliveries.push(Delivery {
            message,
            queue,
            channel,
            is_redelivered,
            received,
            era,
            settled,
            is_committed,
        });
        self.deliveries.len() - 1
    }

    pub fn settle(&mut self, delivery: DeliveryId, at: Tick, verdict: Verdict) {
        self.deliveries[delivery].settled = Some((at, verdict));
    }

    /// The queue may be emptied or gone, until it is `restored`.
    pub fn doubt(&mut self, queue: QueueId) {
        self.excused_until.insert(queue, NEVER);
    }

    pub fn is_in_doubt(&self, queue: QueueId) -> bool {
        self.excused_until.get(&queue).is_none_or(|&until| until == NEVER)
    }

    pub fn restored(&mut self, queue: QueueId) {
        self.excused_until.insert(queue, self.now + 1);
    }

    /// Deliveries that needed no ack may have gone down with a connection.
    pub fn excuse(&mut self, queue: QueueId) {
        if !self.is_in_doubt(queue) {
            self.restored(queue);
        }
    }

    pub fn restart(&mut self, plan: &Plan, is_crash: bool) {
        (self.last_restart, self.era) = (self.tick(), self.era + u32::from(is_crash));
        if is_crash {
            self.last_crash = self.last_restart;
        }
        (0..plan.homes).filter(|&id| !plan.queues[id].is_durable).for_each(|id| self.doubt(id));
    }

    /// For the end, when every queue has been drained. The broker has accounted for
    /// `missing` messages: they were damaged, or still wait for room.
    pub fn check(&mut self, plan: &Plan, mut missing: u64) {
        self.complete_transactions(plan, missing > 0);
        let mut lives = self.lives(plan);
        for (id, message) in self.messages.iter().enumerate() {
            for &home in &plan.routes[message.route].queues {
                let life = lives.remove(&(id, home)).unwrap_or_default();
                if let Err(promise) = self.check_life(plan, message, home, &life, &mut missing) {
                    let queue = &plan.queues[home].name;
                    panic!("{promise}: message {id} in {queue}\n{message:?}\n{life:#?}");
                }
            }
        }
        assert!(lives.is_empty(), "a message goes only where it is routed: {lives:#?}");
    }

    /// Which message went where, in order.
    pub fn outline(&self) -> Vec<(MessageId, QueueId, Tick)> {
        self.deliveries.iter().map(|it| (it.message, it.queue, it.received)).collect()
    }

    /// The deliveries of each message in each queue that it was routed to, dead letters included.
    fn lives(&self, plan: &Plan) -> BTreeMap<(MessageId, QueueId), Vec<&Delivery>> {
        let mut lives = BTreeMap::<_, Vec<_>>::new();
        for delivery in &self.deliveries {
            lives
                .entry((delivery.message, plan.home_of(delivery.queue)))
                .or_default()
                .push(delivery);
        }
        lives
    }

    /// Where some part of a transaction is known to have lasted, expects all of it to have.
    fn complete_transactions(&mut self, plan: &Plan, some_are_missing: bool) {
        let lives = self.lives(plan);
        let has_lasted = |transaction: &Transaction| {
            let was_published = |&id: &MessageId| {
                let mut deliveries = lives.range((id, 0)..(id + 1, 0)).flat_map(|(_, life)| life);
                deliveries.any(|it| it.era > transaction.era || it.era == self.era)
            };
            // Without its ack, a message that had to be kept would have come again.
            let was_acked = |&id: &DeliveryId| {
                let Delivery { message, queue, settled, .. } = self.deliveries[id];
                let home = plan.home_of(queue);
                matches!(settled, Some((_, Verdict::Ack)))
                    && lives[&(message, home)].len() == 1
                    && self.messages[message].status == Status::Confirmed
                    && self.is_owed(plan, &self.messages[message], home)
            };
            transaction.messages.iter().any(was_published)
                || !some_are_missing && transaction.settled.iter().any(was_acked)
        };
        let lasted: Vec<_> = self.transactions.iter().map(has_lasted).collect();
        for (transaction, _) in self.transactions.iter().zip(lasted).filter(|it| it.1) {
            transaction.settled.iter().for_each(|&id| self.deliveries[id].is_committed = true);
            for &id in &transaction.messages {
                if self.messages[id].status == Status::Sent {
                    self.messages[id].status = Status::Applied;
                }
            }
        }
    }

    fn check_life(
        &self,
        plan: &Plan,
        message: &Message,
        home: QueueId,
        life: &[&Delivery],
        missing: &mut u64,
    ) -> Result<(), &'static str> {
        // The tick at which a client asked for the message to be gone for good.
        let end_of = |delivery: &Delivery| match delivery.settled? {
            (at, Verdict::Ack) => Some(at),
            (at, Verdict::Reject) if plan.queues[delivery.queue].morgue.is_none() => Some(at),
            _ => None,
        };
        if self.is_owed(plan, message, home) && life.iter().all(|it| end_of(it).is_none()) {
            let promise = match message.status {
                Status::Applied => "a transaction is all or nothing",
                _ => "a confirmed message is not lost",
            };
            *missing = missing.checked_sub(1).ok_or(promise)?;
        }
        let has_ended = |it: &Delivery| {
            end_of(it).is_some_and(|at| it.is_committed || at <= self.heard_until[it.channel])
        };
        for (index, later) in life.iter().enumerate() {
            for earlier in &life[..index] {
                let is_same_era = earlier.era == later.era;
                let is_saved = earlier.is_committed && plan.queues[earlier.queue].is_durable;
                if has_ended(earlier) && has_ended(later) && (is_same_era || is_saved) {
                    return Err("a message that is settled does not come back");
                }
                if later.received < self.held_until(earlier).min(self.held_until(later)) {
                    return Err("a message is not held by two at once");
                }
                // A crash may undo a move into a queue, which is then made again.
                let was_moved =
                    later.queue != home || plan.routes[message.route].exchange == DELAYED;
                let is_repeat = earlier.queue == later.queue && (is_same_era || !was_moved);
                let is_later = !earlier.is_redelivered || !is_same_era;
                if is_repeat && is_later && !later.is_redelivered {
                    return Err("a second delivery is marked as one");
                }
            }
        }
        Ok(())
    }

    fn is_owed(&self, plan: &Plan, message: &Message, home: QueueId) -> bool {
        let (queue, is_delayed) =
            (&plan.queues[home], plan.routes[message.route].exchange == DELAYED);
        let is_safe = message.is_persistent || (queue.is_quorum && !is_delayed);
        (message.status == Status::Confirmed || message.status == Status::Applied && !queue.refuses)
            && message.published >= self.excused_until[&home]
            && (is_safe || message.published > self.last_restart)
    }

    /// Its channel certainly had it from its receipt until this.
    fn held_until(&self, delivery: &Delivery) -> Tick {
        delivery.settled.map_or(NEVER, |(at, _)| at).min(self.heard_until[delivery.channel])
    }
}

//! A client's channel. It sends only what is valid, and checks at once what needs no hindsight:
//! replies, tags, confirms, order and prefetch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use fastrand::Rng;
use leveret::message::{Properties, TableBuf};
use leveret::protocols::amqp::client::{self, Client};
use leveret::protocols::amqp::codec::Method;
use leveret::protocols::amqp::codec::method::*;

use crate::history::*;
use crate::plan::{self, DELAYED, Plan, QueueId, pick};

/// What a channel works with.
pub struct Harness<'a> {
    pub client: &'a mut Client,
    pub plan: &'a Plan,
    pub history: &'a mut History,
    pub random: &'a mut Rng,
    /// The queues that the connection has read without acks.
    pub unguarded: &'a mut BTreeSet<QueueId>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Plain,
    Confirm,
    Transaction,
}

/// What the answer to a request will mean.
enum Awaited {
    Nothing,
    Get(Subscription),
    Commit(Vec<MessageId>, Vec<DeliveryId>),
    Recover,
    Restore(QueueId),
    Close,
}

#[derive(Clone, Copy)]
struct Subscription {
    queue: QueueId,
    no_ack: bool,
    prefetch: u16,
}

/// A delivery, and the consumer that it came to.
type Held = (DeliveryId, Option<usize>);

#[derive(Default)]
pub struct Channel {
    number: u16,
    id: ChannelId,
    mode: Mode,
    awaited: VecDeque<(Tick, Awaited)>,
    prefetch: u16,
    shared_prefetch: u16,
    /// A consumer's tag is its place here.
    consumers: Vec<Subscription>,
    last_tag: u64,
    held: BTreeMap<u64, Held>,
    /// When it asked for all that it holds to go back, by closing or recovering.
    let_go: Option<Tick>,
    /// The last message seen of each queue, publisher and priority.
    latest: BTreeMap<(QueueId, ChannelId, u8), MessageId>,
    /// Set if nobody else uses the queues: the last priority level seen in each.
    pub levels: Option<BTreeMap<QueueId, u8>>,
    published: u64,
    unconfirmed: BTreeMap<u64, MessageId>,
    staged: Vec<MessageId>,
    promised: Vec<(u64, Held, Verdict)>,
    pub is_closed: bool,
}

/// Sending.
impl Channel {
    pub fn open(number: u16, mode: Mode, shared_prefetch: u16, harness: &mut Harness) -> Self {
        let id = harness.history.open_channel();
        let mut channel = Self { number, id, mode, shared_prefetch, ..Self::default() };
        channel.ask(harness, ChannelOpen::default());
        let qos = BasicQos { prefetch_count: shared_prefetch, global: true, prefetch_size: 0 };
        channel.ask(harness, qos);
        match mode {
            Mode::Plain => {}
            Mode::Confirm => channel.ask(harness, ConfirmSelect::default()),
            Mode::Transaction => channel.ask(harness, TxSelect {}),
        }
        channel
    }

    pub fn ask(&mut self, harness: &mut Harness, method: impl Encode) {
        self.ask_for(Awaited::Nothing, harness, method);
    }

    fn ask_for(&mut self, awaited: Awaited, harness: &mut Harness, method: impl Encode) -> Tick {
        harness.client.send(self.number, method);
        let now = harness.history.tick();
        self.awaited.push_back((now, awaited));
        now
    }

    pub fn is_waiting(&self) -> bool {
        !(self.awaited.is_empty() && self.unconfirmed.is_empty())
    }

    pub fn act(&mut self, harness: &mut Harness) {
        let queue = harness.random.usize(..harness.plan.queues.len());
        let no_ack = harness.plan.queues[queue].is_expendable && harness.random.u8(..3) == 0;
        let is_transaction = self.mode == Mode::Transaction;
        match harness.random.u32(..1000) {
            _ if self.let_go.is_some() => {}
            roll if roll < harness.plan.appetite => self.consume(harness, queue, no_ack),
            0..400 => self.publish_some(harness),
            400..700 => (0..harness.random.u8(1..8)).for_each(|_| self.settle_some(harness)),
            700..760 => self.get(harness, queue, no_ack),
            760..860 if is_transaction => self.commit(harness),
            860..880 if is_transaction => self.roll_back(harness),
            880..900 if !self.consumers.is_empty() => {
                let consumer_tag = &harness.random.usize(..self.consumers.len()).to_string();
                self.ask(harness, BasicCancel { consumer_tag, no_wait: false });
            }
            900..910 if self.promised.is_empty() => {
                let recover = BasicRecover { requeue: true };
                self.let_go = Some(self.ask_for(Awaited::Recover, harness, recover));
                self.give_up(harness.history);
            }
            910..925 => {
                self.let_go = Some(self.ask_for(Awaited::Close, harness, ChannelClose::default()));
                self.give_up(harness.history);
            }
            925..960 if self.shared_prefetch == 0 => {
                self.prefetch = pick(harness.random, &[0, 1, 2, 10, 100]);
                self.ask(harness, BasicQos { prefetch_count: self.prefetch, ..Default::default() });
            }
            _ => self.ask(harness, ChannelFlow { active: true }),
        }
    }

    fn publish_some(&mut self, harness: &mut Harness) {
        let route = harness.random.usize(..harness.plan.routes.len());
        let count = if harness.random.u8(..20) == 0 { harness.plan.longest_burst } else { 1 };
        (0..count).for_each(|_| self.publish(harness, route));
    }

    fn publish(&mut self, harness: &mut Harness, route_id: usize) {
        let Harness { client, plan, history, random, .. } = harness;
        let (id, route) = (history.messages.len(), &plan.routes[route_id]);
        let largest = if random.u8(..8) == 0 { plan.largest_body } else { 40 };
        let delay = random.u32(..500);
        let message = Message {
            publisher: self.id,
            route: route_id,
            size: random.usize(8..=largest),
            priority: pick(random, &[0, 0, 0, 1, 7]),
            is_persistent: random.u8(..4) > 0,
            published: history.tick(),
            status: if self.mode == Mode::Transaction { Status::Staged } else { Status::Sent },
            // The broker counts whole milliseconds.
            due: (route.exchange == DELAYED)
                .then(|| history.time + Duration::from_millis(delay.saturating_sub(2).into())),
        };
        let may_expire = route.queues.iter().all(|&queue| plan.queues[queue].morgue.is_some());
        // No two messages have the same key, so a queue that deduplicates must still keep them all.
        let mut headers = TableBuf::default().with("x-deduplication-header", id as i64);
        if route.exchange == DELAYED {
            headers.push("x-delay", i64::from(delay));
        }
        let properties = Properties {
            delivery_mode: Some(1 + u8::from(message.is_persistent)),
            priority: Some(message.priority),
            expiration: pick(random, &[None, None, None, Some(&b"0"[..]), Some(b"90")])
                .filter(|_| may_expire),
            headers: Some(headers.as_table()),
            ..Default::default()
        };
        let (exchange, routing_key) = (route.exchange.as_bytes(), route.key.as_bytes());
        let publish =
            BasicPublish { exchange, routing_key, mandatory: random.bool(), ..Default::default() };
        client.publish(self.number, publish, &properties.encode(), &body(id, message.size));
        history.messages.push(message);
        self.published += 1;
        match self.mode {
            Mode::Plain => {}
            Mode::Confirm => drop(self.unconfirmed.insert(self.published, id)),
            Mode::Transaction => self.staged.push(id),
        }
    }

    pub fn consume(&mut self, harness: &mut Harness, id: QueueId, no_ack: bool) {
        if self.shared_prefetch > 0 && harness.plan.queues[id].is_quorum {
            return; // That would close the connection.
        }
        let (queue, consumer_tag) =
            (&harness.plan.queues[id].name, &self.consumers.len().to_string());
        let arguments = TableBuf::default().with("x-priority", pick(harness.random, &[0, 0, 0, 5]));
        let arguments = arguments.as_table();
        self.ask(
            harness,
            BasicConsume { queue, consumer_tag, no_ack, arguments, ..Default::default() },
        );
        self.consumers.push(Subscription { queue: id, no_ack, prefetch: self.prefetch });
        harness.unguarded.extend(no_ack.then_some(id));
    }

    fn get(&mut self, harness: &mut Harness, queue: QueueId, no_ack: bool) {
        let get = BasicGet { queue: &harness.plan.queues[queue].name, no_ack, reserved: 0 };
        self.ask_for(Awaited::Get(Subscription { queue, no_ack, prefetch: 0 }), harness, get);
        harness.unguarded.extend(no_ack.then_some(queue));
    }

    fn settle_some(&mut self, harness: &mut Harness) {
        let Some(&tag) = harness.random.choice(self.held.keys()) else { return };
        let verdict = pick(harness.random, &[Verdict::Ack, Verdict::Reject, Verdict::Requeue]);
        let multiple = harness.random.u8(..4) == 0;
        self.settle(harness, tag, multiple, verdict);
    }

    /// Acks all that it holds, and has that confirmed.
    pub fn finish_work(&mut self, harness: &mut Harness) {
        if self.let_go.is_some() || (self.held.is_empty() && self.promised.is_empty()) {
            return;
        }
        if let Some(&last) = self.held.keys().last() {
            self.settle(harness, last, true, Verdict::Ack);
        }
        match self.mode {
            Mode::Transaction => self.commit(harness),
            _ => self.ask(harness, ChannelFlow { active: true }),
        }
    }

    fn settle(
        &mut self,
        harness: &mut Harness,
        delivery_tag: u64,
        multiple: bool,
        verdict: Verdict,
    ) {
        let (number, requeue) = (self.number, verdict == Verdict::Requeue);
        match verdict {
            Verdict::Ack => harness.client.send(number, BasicAck { delivery_tag, multiple }),
            _ if multiple => {
                harness.client.send(number, BasicNack { delivery_tag, multiple, requeue })
            }
            _ => harness.client.send(number, BasicReject { delivery_tag, requeue }),
        }
        let now = harness.history.tick();
        for (tag, held) in take_tags(&mut self.held, delivery_tag, multiple) {
            match self.mode {
                Mode::Transaction => self.promised.push((tag, held, verdict)),
                _ => harness.history.settle(held.0, now, verdict),
            }
        }
    }

    fn commit(&mut self, harness: &mut Harness) {
        let (staged, now) = (mem::take(&mut self.staged), harness.history.tick());
        staged.iter().for_each(|&id| harness.history.messages[id].status = Status::Sent);
        let settled = self.promised.drain(..).map(|(_, (delivery, _), verdict)| {
            harness.history.settle(delivery, now, verdict);
            delivery
        });
        let settled: Vec<_> = settled.collect();
        let (messages, era) = (staged.clone(), harness.history.era);
        harness.history.transactions.push(Transaction { messages, settled: settled.clone(), era });
        let awaited = Awaited::Commit(staged, settled);
        self.ask_for(awaited, harness, TxCommit {});
    }

    fn roll_back(&mut self, harness: &mut Harness) {
        self.staged.clear();
        self.held.extend(self.promised.drain(..).map(|(tag, held, _)| (tag, held)));
        self.ask(harness, TxRollback {});
    }

    fn give_up(&mut self, history: &mut History) {
        if let Some(at) = self.let_go {
            let held = mem::take(&mut self.held).into_values();
            held.for_each(|(delivery, _)| history.settle(delivery, at, Verdict::Requeue));
        }
    }

    /// Declares and binds a queue, after which it is no longer in doubt.
    pub fn restore(&mut self, harness: &mut Harness, id: QueueId) {
        let queue = &harness.plan.queues[id];
        self.ask(harness, queue.declare());
        if id < harness.plan.homes {
            queue.bindings().into_iter().for_each(|bind| self.ask(harness, bind));
        }
        self.ask_for(Awaited::Restore(id), harness, ChannelFlow { active: true });
    }

    pub fn declare_exchanges(&mut self, harness: &mut Harness) {
        let arguments = TableBuf::default().with("x-delayed-type", "direct");
        self.ask(harness, plan::delayed_exchange(&arguments));
        self.ask(harness, plan::exchange_binding());
    }
}

/// Receiving.
impl Channel {
    fn take_answer(&mut self, history: &mut History) -> Awaited {
        let (asked, awaited) = self.awaited.pop_front().expect("no reply comes unasked");
        history.answered(self.id, asked);
        awaited
    }

    pub fn handle_method(&mut self, method: Method, history: &mut History) {
        if let Method::BasicCancel(_) = method {
            return; // Its queue was deleted.
        }
        match (self.take_answer(history), method) {
            (Awaited::Commit(messages, deliveries), Method::TxCommitOk(_)) => {
                messages.iter().for_each(|&id| history.messages[id].status = Status::Confirmed);
                deliveries.iter().for_each(|&id| history.deliveries[id].is_committed = true);
            }
            (Awaited::Recover, Method::BasicRecoverOk(_)) => self.let_go = None,
            (Awaited::Restore(queue), Method::ChannelFlowOk(_)) => history.restored(queue),
            (Awaited::Close, Method::ChannelCloseOk(_)) => self.is_closed = true,
            (Awaited::Get(_), Method::BasicGetEmpty(_)) | (Awaited::Nothing, _) => {}
            _ => panic!("replies come in the order of their requests"),
        }
    }

    pub fn handle_confirm(
        &mut self,
        tag: u64,
        multiple: bool,
        accepted: bool,
        history: &mut History,
    ) {
        assert!(self.unconfirmed.contains_key(&tag), "publish {tag} is confirmed once");
        for (_, id) in take_tags(&mut self.unconfirmed, tag, multiple) {
            history.messages[id].status = if accepted { Status::Confirmed } else { Status::Sent };
        }
    }

    pub fn handle_message(&mut self, arrived: client::Message, plan: &Plan, history: &mut History) {
        let id = history.identify(arrived.body);
        let (tag, is_redelivered, consumer, subscription) = match arrived.method {
            Method::BasicDeliver(it) => {
                let consumer: usize = String::from_utf8_lossy(it.consumer_tag).parse().unwrap();
                (it.delivery_tag, it.redelivered, Some(consumer), self.consumers[consumer])
            }
            Method::BasicGetOk(it) => match self.take_answer(history) {
                Awaited::Get(subscription) => (it.delivery_tag, it.redelivered, None, subscription),
                _ => panic!("replies come in the order of their requests"),
            },
            _ => {
                let mut queues = plan.routes[history.messages[id].route].queues.iter();
                let may_vanish = |&queue: &QueueId| {
                    plan.queues[queue].is_expendable || !plan.queues[queue].is_durable
                };
                return assert!(queues.all(may_vanish), "only what has no route is returned");
            }
        };
        self.last_tag += 1;
        assert_eq!(tag, self.last_tag, "delivery tags count up");
        if !is_redelivered || self.levels.is_some() {
            self.check_order(id, &history.messages[id], subscription.queue, plan);
        }
        let delivery = history.receive(id, subscription.queue, self.id, is_redelivered);
        if subscription.no_ack {
            return history.settle(delivery, 0, Verdict::Ack);
        }
        self.held.insert(tag, (delivery, consumer));
        self.check_prefetch(subscription.prefetch, |other| Some(other) == consumer);
        self.check_prefetch(self.shared_prefetch, |_| true);
        self.give_up(history);
    }

    fn check_order(&mut self, id: MessageId, message: &Message, queue: QueueId, plan: &Plan) {
        if queue >= plan.homes || plan.routes[message.route].exchange == DELAYED {
            return; // These are in the order in which they died or came due.
        }
        let before = self.latest.insert((queue, message.publisher, message.priority), id);
        assert!(before < Some(id), "messages keep their order: {id} came after {before:?}");
        if let Some(levels) = &mut self.levels {
            let level = message.priority.min(plan.queues[queue].max_priority);
            assert!(levels.insert(queue, level).is_none_or(|it| it >= level), "priority holds");
        }
    }

    fn check_prefetch(&self, limit: u16, counts: impl Fn(usize) -> bool) {
        if limit > 0 {
            let all = self.held.values().chain(self.promised.iter().map(|(_, held, _)| held));
            let count = all.filter(|(_, consumer)| consumer.is_some_and(&counts)).count();
            assert!(count <= limit.into(), "prefetch holds: {count} are out, against {limit}");
        }
    }
}

/// Takes out what a tag stands for.
fn take_tags<T>(open: &mut BTreeMap<u64, T>, tag: u64, multiple: bool) -> Vec<(u64, T)> {
    let tags: Vec<_> =
        open.range(if multiple { 0 } else { tag }..=tag).map(|(&tag, _)| tag).collect();
    tags.iter().filter_map(|tag| open.remove_entry(tag)).collect()
}

//! Moving messages out of a queue: to its consumers in turn, or to their deaths.
//!
//! Only the head of a queue is ever looked at, and only once everything that was given back to the
//! queue is in its old place again. So messages leave in order.

use std::time::Duration;

use super::agenda::{Budget, Chore, Timer};
use super::clients::{Channel, Clients, Courier, Standing};
use super::context::Context;
use super::dead_letter;
use super::exchange::Destination;
use super::message::{Draft, Message};
use super::post::{Post, Receipt};
use super::queue::{Death, DeathReason, Queue, Taken};
use super::trace::Transition;
use crate::arena::Key;
use crate::store::{Entry, Fetch, LaneKey, Store};

/// How long a dead letter that must not be lost waits for its next try.
const DEAD_LETTER_RETRY: Duration = Duration::from_secs(1);
/// Until this many dead letters wait for the store, their queue goes on delivering.
const MOST_DYING: usize = 4096;

/// Why a queue or a delayed exchange is left alone for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopped {
    /// It is empty, or nobody has room.
    Idle,
    OutOfBudget,
    Loading(LaneKey),
    StoreIsBehind,
}

impl Stopped {
    /// Arranges for `sleeper` to be woken when it can go on.
    pub fn park(self, sleeper: Destination, context: &mut Context) {
        match self {
            Self::Idle => {}
            Self::OutOfBudget => context.agenda.wake(sleeper),
            Self::Loading(lane) => drop(context.agenda.loading.insert(lane, sleeper)),
            Self::StoreIsBehind => drop(context.agenda.held_back.insert(sleeper)),
        }
    }
}

pub struct Dispatcher<'a> {
    pub clients: &'a mut Clients,
    pub post: Post<'a>,
}

impl Dispatcher<'_> {
    /// Works on a queue until it has nothing to do or the budget is spent.
    pub fn serve(&mut self, key: Key<Queue>) -> Stopped {
        self.line_up_unparked();
        let stopped = loop {
            if let Err(stopped) = self.step(key) {
                break stopped;
            }
        };
        stopped.park(Destination::Queue(key), self.post.context);
        stopped
    }

    /// Delivers until something is in the way, and then clears that away if it can.
    fn step(&mut self, key: Key<Queue>) -> Result<(), Stopped> {
        self.tidy(key)?;
        let (queue, context) = (&mut self.post.topology.queues[key], &mut *self.post.context);
        if queue.is_deleted() {
            let is_done = !queue.owes_dead_letters() && queue.inbound.is_empty();
            context.agenda.chores.extend(is_done.then_some(Chore::Delete(Destination::Queue(key))));
            return Err(Stopped::Idle);
        }
        deliver(self.clients, key, queue, context)?;
        watch_head(key, queue, context)?;
        check_budget(context)
    }

    /// Puts a published message in the queues on the desk's route.
    #[inline(always)]
    pub fn enqueue(&mut self, draft: &mut Draft) -> Receipt {
        match self.post.desk.router.route.is_urgent
            || draft.message().envelope.time_to_live == Some(0)
        {
            true => self.enqueue_urgently(draft),
            false => self.post.enqueue(draft),
        }
    }

    /// Most queues are served later in the turn. But one that seems full may have consumers with
    /// room, or else must make room at its publisher's pace; and a message with no time to live
    /// must find its consumer at once.
    fn enqueue_urgently(&mut self, draft: &mut Draft) -> Receipt {
        let (Post { topology, context, desk }, message) = (&self.post, draft.message());
        let cannot_wait = |queue: &Queue| {
            queue.is_too_long(1, message.body.len() as u64, &context.store)
                || queue.expiry_of(message.envelope) == Some(message.envelope.arrived)
        };
        let route = &desk.router.route;
        if !route.queues.iter().any(|&key| topology.queues.get(key).is_some_and(cannot_wait)) {
            return self.post.enqueue(draft);
        }
        let route = route.clone(); // Serving may route dead letters.
        route.queues.iter().for_each(|&queue| _ = self.serve(queue));
        self.post.desk.router.route.clone_from(&route);
        let receipt = self.post.enqueue(draft);
        route.queues.iter().for_each(|&queue| _ = self.serve(queue));
        self.post.desk.router.route = route;
        receipt
    }

    /// Like `enqueue`, for a message that the broker itself moves on. Serving a queue could lead
    /// back here, so one that cannot wait only delivers.
    pub fn pass_on(&mut self, draft: &mut Draft) {
        let route = &self.post.desk.router.route;
        let urgent = if route.is_urgent { route.queues.clone() } else { Vec::new() };
        self.post.enqueue(draft);
        for key in urgent {
            let queue = &mut self.post.topology.queues[key];
            if queue.unsettled.is_empty() {
                _ = deliver(self.clients, key, queue, self.post.context); // It is woken anyway.
            }
        }
    }

    /// Puts the consumers that may have room again at the back of their lines.
    pub fn line_up_unparked(&mut self) {
        let agenda = &mut self.post.context.agenda;
        while let Some(key) = agenda.unparked.pop() {
            if let Some(consumer) = self.clients.consumers.get_mut(key)
                && let Some(queue) = self.post.topology.queues.get_mut(consumer.queue)
                && consumer.standing != Standing::InLine
            {
                consumer.standing = Standing::InLine;
                queue.consumers.join_line(key, consumer.priority);
                agenda.queues.push(consumer.queue);
            }
        }
    }

    /// Takes the first message that is still good, for a `basic.get` or an operator. The caller
    /// must settle it or put it back. `Stopped::Idle` means that the queue is empty.
    pub fn take_next(&mut self, key: Key<Queue>) -> Result<Taken, Stopped> {
        let stopped = self.serve(key); // Consumers come first, and what has expired goes.
        let queue = self.post.topology.queues.get_mut(key).ok_or(Stopped::Idle)?;
        if stopped != Stopped::Idle && !(queue.dying.is_empty() && queue.unsettled.is_empty()) {
            return Err(stopped);
        }
        let context = &mut *self.post.context;
        let (taken, entry) = head(queue, &mut context.store)?;
        if queue
            .doom(Message::view(entry.bytes).envelope, entry.returns, context.now.wall, false)
            .is_some()
        {
            queue.head_is_watched = false; // Its timer is due later in this very turn.
            return Err(Stopped::OutOfBudget);
        }
        queue.take_head(taken, &mut context.store);
        // What has expired behind it is no longer to be counted. But nothing may overtake it.
        while queue.consumers.next().is_none() && !context.agenda.budget.is_spent() {
            if watch_head(key, queue, context).is_err() {
                break;
            }
        }
        context.agenda.queues.push(key);
        Ok(taken)
    }

    /// Answers a `basic.get`, unless the queue is empty or not ready to.
    pub fn get(
        &mut self,
        key: Key<Queue>,
        channel: Key<Channel>,
        no_ack: bool,
    ) -> Result<(), Stopped> {
        let taken = self.take_next(key)?;
        let (queue, context) = (&mut self.post.topology.queues[key], &mut *self.post.context);
        let left = queue.counts(&context.store).ready;
        let entry = taken.entry(&mut context.store);
        let (message, mut courier) =
            (Message::view(entry.bytes), Courier::to_getter(self.clients, channel, no_ack));
        courier.send(queue, &entry, &message, left);
        courier.hand_over(key, queue, taken, context);
        Ok(())
    }

    /// Finishes the dead-letterings and settlements that the queue has been left with.
    fn tidy(&mut self, key: Key<Queue>) -> Result<(), Stopped> {
        loop {
            let queue = self.post.topology.queues.get_mut(key).ok_or(Stopped::Idle)?;
            let must_wait = !queue.dying.is_empty() && self.post.context.store_is_behind();
            if must_wait && queue.dying.len() >= MOST_DYING {
                return Err(Stopped::StoreIsBehind);
            } else if must_wait {
                Stopped::StoreIsBehind.park(Destination::Queue(key), self.post.context);
            }
            if let Some(&death) = queue.dying.front().filter(|_| !must_wait) {
                self.dead_letter(key, death)?;
            } else if let Some((run, outcome)) = queue.unsettled.pop_front() {
                queue.settle(&run, run.outstanding, outcome, self.post.context);
            } else {
                return Ok(());
            }
            check_budget(self.post.context)?;
        }
    }

    /// The letter is stored and the original settled in one commit, so a crash loses neither.
    fn dead_letter(&mut self, key: Key<Queue>, death: Death) -> Result<(), Stopped> {
        let (queue, context) = (&mut self.post.topology.queues[key], &mut *self.post.context);
        let letter = match context.store.read(death.lane, death.ticket.sequence) {
            Fetch::Ready(entry) => dead_letter::write(
                queue,
                &Message::view(entry.bytes),
                death.reason,
                context.now.wall,
            ),
            Fetch::Loading => return Err(Stopped::Loading(death.lane)),
            Fetch::Empty => None,
        };
        queue.dying.pop_front();
        context.agenda.budget.spend(Budget::HEAVY * 3); // Its headers are written anew.
        let route = queue.settings.dead_letter.clone();
        if let (Some(mut letter), Some(route)) = (letter, route) {
            context.trace.emit(&queue.vhost_name, || Transition::DeadLettered {
                queue: queue.name.clone(),
                sequence: death.ticket.sequence,
                exchange: route.exchange,
            });
            let is_routed = self.post.route_dead_letter(key, &letter.message());
            if route.at_least_once && (!is_routed || self.post.any_would_refuse(&letter)) {
                self.post.topology.queues[key].stranded.push_back(death);
                let Context { agenda, now, .. } = self.post.context;
                agenda.timers.set(Timer::Stranded(key), now.moment + DEAD_LETTER_RETRY);
                return Ok(());
            }
            if is_routed {
                self.pass_on(&mut letter);
            }
        }
        self.post.context.store.settle(death.lane, death.ticket);
        self.post.topology.queues[key].retry_stranded(1);
        Ok(())
    }
}

/// Round robin: the head of the queue goes to the consumer whose turn it is, again and again.
/// `Ok` means that the head cannot go: nobody has room, or it is past delivering.
fn deliver(
    clients: &mut Clients,
    key: Key<Queue>,
    queue: &mut Queue,
    context: &mut Context,
) -> Result<(), Stopped> {
    while let Some(consumer) = queue.consumers.next() {
        let Some(mut courier) = Courier::to_consumer(clients, consumer) else {
            queue.consumers.step_aside();
            continue;
        };
        // With only one in line, the turn comes straight back to it.
        while queue.consumers.next() == Some(consumer) {
            let (taken, entry) = head(queue, &mut context.store)?;
            let message = Message::view(entry.bytes);
            if queue.doom(message.envelope, entry.returns, context.now.wall, true).is_some() {
                queue.head_is_watched = false;
                return Ok(());
            }
            if let Some((reason, tag)) = courier.park_if_crowded() {
                context.trace.emit(&queue.vhost_name, || Transition::PassedOver {
                    queue: queue.name.clone(),
                    consumer: tag.clone(),
                    reason,
                });
                queue.consumers.step_aside();
                break;
            }
            courier.send(queue, &entry, &message, 0);
            context.agenda.budget.spend_on_bytes(entry.shared.map_or(entry.bytes.len(), |_| 0));
            queue.take_head(taken, &mut context.store);
            courier.hand_over(key, queue, taken, context);
            queue.consumers.rotate();
            check_budget(context)?;
        }
    }
    Ok(())
}

/// Drops a head that nobody takes if it is past delivering or the queue is too long. Otherwise
/// sets a timer for when it expires.
fn watch_head(key: Key<Queue>, queue: &mut Queue, context: &mut Context) -> Result<(), Stopped> {
    let surplus = queue.must_drop_head(&context.store).then_some(DeathReason::MaxLength);
    if queue.head_is_watched && surplus.is_none() {
        return Err(Stopped::Idle);
    }
    let (taken, entry) = head(queue, &mut context.store)?;
    let envelope = Message::view(entry.bytes).envelope;
    if let Some(reason) = queue.doom(envelope, entry.returns, context.now.wall, false).or(surplus) {
        queue.take_head(taken, &mut context.store);
        queue.discard(Death { lane: taken.lane, ticket: taken.ticket, reason }, context);
        context.agenda.budget.spend(2);
        return Ok(());
    }
    if let Some(expiry) = queue.expiry_of(envelope) {
        context.agenda.timers.set(Timer::QueueHead(key), context.now.moment_of(expiry));
    }
    queue.head_is_watched = true;
    Err(Stopped::Idle)
}

/// The message that is to leave next, and what it will be once it is taken.
#[inline(always)]
fn head<'a>(queue: &Queue, store: &'a mut Store) -> Result<(Taken, Entry<'a>), Stopped> {
    let lane = queue.lanes.head(queue.settings.kind, store).ok_or(Stopped::Idle)?;
    match store.front(lane) {
        Fetch::Ready(entry) => {
            Ok((Taken { lane, ticket: entry.ticket, redelivered: entry.redelivered }, entry))
        }
        Fetch::Loading => Err(Stopped::Loading(lane)),
        Fetch::Empty => Err(Stopped::Idle),
    }
}

#[inline(always)]
fn check_budget(context: &Context) -> Result<(), Stopped> {
    if context.agenda.budget.is_spent() { Err(Stopped::OutOfBudget) } else { Ok(()) }
}

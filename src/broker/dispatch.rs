//! Moving messages out of a queue: to its consumers in turn, or to their deaths.
//!
//! Only the head of a queue is ever looked at, and only once everything that was given back to the
//! queue is in its old place again. So messages leave in order.

use std::time::Duration;

use super::agenda::{Budget, Timer};
use super::clients::{Clients, Courier, Standing, Taker};
use super::context::Context;
use super::dead_letter;
use super::exchange::Destination;
use super::message::{Draft, Message};
use super::post::{Post, Receipt};
use super::queue::{Death, DeathReason, Queue, Taken};
use super::trace::Transition;
use crate::arena::Key;
use crate::store::{Fetch, LaneKey};

/// How long a dead letter that must not be lost waits for its next try.
const DEAD_LETTER_RETRY: Duration = Duration::from_secs(1);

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
            match self.step(key, false) {
                Ok(_) if self.post.context.agenda.budget.is_spent() => break Stopped::OutOfBudget,
                Ok(_) => {}
                Err(stopped) => break stopped,
            }
        };
        stopped.park(Destination::Queue(key), self.post.context);
        stopped
    }

    /// Puts a published message in the queues on the desk's route.
    ///
    /// Most queues are served later in the turn. But one that seems full may have consumers with
    /// room, and a message with no time to live must find its consumer at once.
    #[inline(always)]
    pub fn enqueue(&mut self, draft: &mut Draft) -> Receipt {
        let (Post { topology, context, desk }, message) = (&self.post, draft.message());
        let is_urgent = |queue: &Queue| {
            queue.would_refuse(message.body.len(), &context.store)
                || queue.expiry_of(message.envelope) == Some(message.envelope.arrived)
        };
        let route = &desk.router.route;
        if !route.queues.iter().any(|&key| topology.queues.get(key).is_some_and(is_urgent)) {
            return self.post.enqueue(draft);
        }
        let route = route.clone(); // Serving may route dead letters.
        route.queues.iter().for_each(|&queue| _ = self.serve(queue));
        self.post.desk.router.route.clone_from(&route);
        let receipt = self.post.enqueue(draft);
        route.queues.iter().for_each(|&queue| _ = self.serve(queue));
        receipt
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
        self.serve(key); // Consumers come first.
        loop {
            if let Some(taken) = self.step(key, true)? {
                self.serve(key); // What has expired behind it is no longer to be counted.
                return Ok(taken);
            }
            if self.post.context.agenda.budget.is_spent() {
                self.post.context.agenda.queues.push(key);
                return Err(Stopped::OutOfBudget);
            }
        }
    }

    /// Answers a `basic.get`, unless the queue is empty or not ready to.
    pub fn get(&mut self, key: Key<Queue>, getter: Taker) -> Result<(), Stopped> {
        let taken = self.take_next(key)?;
        let (queue, context) = (&mut self.post.topology.queues[key], &mut *self.post.context);
        let left = queue.counts(&context.store).ready;
        let entry = taken.entry(&mut context.store);
        let (message, mut courier) =
            (Message::view(entry.bytes), Courier { clients: self.clients, key, queue });
        courier.send(getter, &entry, &message, left);
        courier.hand_over(getter, taken, context);
        Ok(())
    }

    /// One transition of the queue. With `wants_head`, a head that is good is returned, not sent.
    #[inline]
    fn step(&mut self, key: Key<Queue>, wants_head: bool) -> Result<Option<Taken>, Stopped> {
        let queue = self.post.topology.queues.get_mut(key).ok_or(Stopped::Idle)?;
        let context = &mut *self.post.context;
        if let Some(&death) = queue.dying.front() {
            return self.dead_letter(key, death).map(|()| None);
        }
        if let Some((run, outcome)) = queue.unsettled.pop_front() {
            queue.settle(&run, run.outstanding, outcome, context);
            return Ok(None);
        }
        move_head(Courier { clients: self.clients, key, queue }, wants_head, context)
    }

    /// The letter is stored and the original settled in one commit, so a crash loses neither.
    fn dead_letter(&mut self, key: Key<Queue>, death: Death) -> Result<(), Stopped> {
        let (queue, context) = (&mut self.post.topology.queues[key], &mut *self.post.context);
        if context.store_is_behind() {
            return Err(Stopped::StoreIsBehind);
        }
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
        context.agenda.budget.spend(Budget::HEAVY);
        let route = queue.settings.dead_letter.clone();
        if let (Some(mut letter), Some(route)) = (letter, route) {
            context.trace.emit(&queue.vhost_name, || Transition::DeadLettered {
                queue: queue.name.clone(),
                sequence: death.ticket.sequence,
                exchange: route.exchange,
            });
            let is_routed = self.post.route_dead_letter(key, &letter.message());
            if route.at_least_once && (!is_routed || self.post.any_would_refuse(&letter)) {
                self.post.topology.queues[key].stranded.push(death);
                let Context { agenda, now, .. } = self.post.context;
                agenda.timers.set(Timer::Stranded(key), now.moment + DEAD_LETTER_RETRY);
                return Ok(());
            }
            if is_routed {
                self.post.enqueue(&mut letter);
            }
        }
        self.post.context.store.settle(death.lane, death.ticket);
        Ok(())
    }
}

/// Delivers or drops the head of a queue, or sets a timer for when it expires.
#[inline(always)]
fn move_head(
    mut courier: Courier,
    wants_head: bool,
    context: &mut Context,
) -> Result<Option<Taken>, Stopped> {
    let lane = courier
        .queue
        .lanes
        .head(courier.queue.settings.kind, &context.store)
        .ok_or(Stopped::Idle)?;
    let taker = if wants_head { None } else { courier.next_taker(context) };
    let is_wanted = wants_head || taker.is_some();
    let is_surplus = !is_wanted && courier.queue.must_drop_head(&context.store);
    if !is_wanted && !is_surplus && courier.queue.head_is_watched {
        return Err(Stopped::Idle);
    }
    let entry = match context.store.front(lane) {
        Fetch::Ready(entry) => entry,
        Fetch::Loading => return Err(Stopped::Loading(lane)),
        Fetch::Empty => return Err(Stopped::Idle),
    };
    let message = Message::view(entry.bytes);
    let taken = Taken { lane, ticket: entry.ticket, redelivered: entry.redelivered };
    context.agenda.budget.spend_on_bytes(if entry.shared.is_some() {
        0
    } else {
        entry.bytes.len()
    });

    let doom = courier.queue.doom(message.envelope, entry.returns, context.now.wall, is_wanted);
    if let Some(reason) = doom.or(is_surplus.then_some(DeathReason::MaxLength)) {
        courier.queue.take_head(taken, &mut context.store);
        courier.queue.discard(Death { lane, ticket: taken.ticket, reason }, context);
    } else if let Some(taker) = taker {
        courier.send(taker, &entry, &message, 0);
        courier.queue.take_head(taken, &mut context.store);
        courier.hand_over(taker, taken, context);
    } else if wants_head {
        courier.queue.take_head(taken, &mut context.store);
        return Ok(Some(taken));
    } else {
        if let Some(expiry) = courier.queue.expiry_of(message.envelope) {
            context.agenda.timers.set(Timer::QueueHead(courier.key), context.now.moment_of(expiry));
        }
        courier.queue.head_is_watched = true;
        return Err(Stopped::Idle);
    }
    Ok(None)
}

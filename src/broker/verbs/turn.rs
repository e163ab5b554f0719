//! The broker's part in each turn of the loop, in the order in which the phases come.

use std::mem;
use std::time::Duration;

use super::Broker;
use crate::broker::budget::{Budget, PHASE, SLICE};
use crate::broker::delivery::dispatch::dispatch_queue;
use crate::broker::delivery::{Event, Output, dispatch_stream};
use crate::broker::keys::{ClientKey, Destination, QueueKey};
use crate::broker::queue::Settlement;
use crate::broker::schedule::Timer;
use crate::broker::trace::Transition;
use crate::broker::work::Wait;
use crate::store::{self, Shortage};
use crate::time::{Moment, Time};

/// A timer that fires this late shows that the process was paused. What clients sent meanwhile is
/// still unread, so their time-outs are put off until it has been read.
const LATE: Duration = Duration::from_millis(100);
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(500);

impl Broker {
    pub fn begin_turn(&mut self, now: Time) {
        self.context.now = now;
        self.context.broker_time.advance(now, &mut self.context.store);
        self.context.store.set_time(self.context.broker_time.now());
        self.context.trace.set_time(now);
    }

    /// For whoever handles input, to charge its work.
    #[inline]
    pub fn budget(&mut self) -> &mut Budget {
        &mut self.context.budget
    }

    /// Whether a protocol must stop handling input: its slice is used up, or something must be
    /// dealt with before the next request, by `dispatch_urgent` and `poll_event`.
    #[inline]
    pub fn must_yield(&self) -> bool {
        self.context.check_budget().is_err()
            || !self.events.is_empty()
            || !self.context.work.consumers_to_cancel.is_empty()
    }

    /// Queues are mostly dispatched after all input has been read. A request that looks at a queue
    /// calls this first. If it returns true, the queue has been made urgent, and the request should
    /// yield once, so that it finds every earlier message delivered.
    pub fn request_dispatch(&mut self, queue: QueueKey) -> bool {
        let work = &mut self.context.work;
        let is_due = work.queues.contains(queue);
        if is_due {
            work.urgent_queues.push(queue);
        }
        is_due
    }

    /// Does what cannot wait for the next request, as far as the current slice allows.
    pub fn dispatch_urgent(&mut self, output: &mut impl Output) {
        while let Some(queue) = self.context.work.urgent_queues.pop() {
            self.dispatch_one(queue, output);
            if self.context.budget.is_spent() {
                self.context.work.urgent_queues.move_to(&mut self.context.work.queues);
            }
        }
        if !self.context.work.consumers_to_cancel.is_empty() {
            self.continue_closing();
        }
    }

    /// Collects the syncs and the reads that the disk has finished.
    pub fn take_disk_completions(&mut self) -> Result<(), store::Error> {
        self.context.store.take_completions()
    }

    pub fn handle_timeouts(&mut self) {
        let now = self.context.now.moment;
        self.context.budget.begin_slice(PHASE);
        while self.context.budget.try_spend_on_operation()
            && let Some((due, timer)) = self.context.schedule.pop_due(now)
        {
            match timer {
                Timer::Client(_)
                | Timer::AckTimeout(_)
                | Timer::QueueExpiry(_)
                | Timer::MemoryWait
                    if now.since(due) > LATE =>
                {
                    self.context.schedule.set(timer, now + TIME_TO_CATCH_UP);
                }
                Timer::Client(key) => self.events.push_back(Event::ClientTimer(key)),
                Timer::Protocol(token) => self.events.push_back(Event::ProtocolTimer(token)),
                Timer::AckTimeout(key) => self.check_ack_timeout(key),
                Timer::MessageExpiry(key) => {
                    self.topology
                        .queues
                        .get_mut(key)
                        .into_iter()
                        .for_each(|it| it.head_is_checked = false);
                    self.context.work.queues.push(key);
                }
                Timer::MessageDue(key) => self.context.work.queues.push(key),
                Timer::QueueExpiry(key) => self.topology.expire_queue(key, &mut self.context),
                Timer::RetryDeadLetters(key) => {
                    self.topology.retry_dead_letters(key, None, &mut self.context)
                }
                Timer::Delay(key) => self.context.work.delayed_exchanges.push(key),
                Timer::ClearKeys(owner) => _ = self.topology.clear_keys(owner, &mut self.context),
                Timer::MemoryWait => self.close_stalled_readers(),
            }
        }
    }

    /// Moves messages on: out of commits and delayed exchanges into queues, and out of queues to
    /// `output`. Each of these gets its own share of the work budget, so none can starve another.
    pub fn dispatch(&mut self, output: &mut impl Output) {
        self.handle_store_events();
        self.context.budget.begin_slice(SLICE);
        self.continue_closing();

        self.context.budget.begin_slice(SLICE);
        while self.continue_commits() == Err(Wait::NextTurn) && !self.context.budget.is_spent() {
            self.dispatch_urgent(output);
        }

        self.context.budget.begin_slice(2 * SLICE);
        while !self.context.budget.is_spent()
            && let Some(key) = self.context.work.delayed_exchanges.pop()
        {
            if let Err(wait) =
                self.topology.release_delayed(key, &mut self.router, &mut self.context)
            {
                self.context.work.wake_after(wait, Destination::Exchange(key));
            }
            self.dispatch_urgent(output);
        }

        self.context.work.urgent_queues.move_to(&mut self.context.work.queues);
        let end = self.context.budget.spent() + PHASE;
        while self.context.budget.spent() < end
            && let Some(queue) = self.context.work.queues.pop()
        {
            self.context.budget.begin_slice(SLICE);
            self.dispatch_one(queue, output);
            self.dispatch_urgent(output);
        }
        self.context.work.queues.end_round();
    }

    /// The next piece of news for the protocols.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// Writes this turn's changes to disk and starts a sync. One sync covers them all.
    pub fn write_to_disk(&mut self) -> Result<(), store::Error> {
        let context = &mut self.context;
        if mem::take(&mut context.must_save_broker_time) {
            context.broker_time.save_if_stale(context.now, &mut context.store);
        }
        context.store.commit(context.now.moment)
    }

    /// Does a slice of the long work: applying policies, deleting, and the store's own.
    pub fn do_background_work(&mut self) -> Result<(), store::Error> {
        let context = &mut self.context;
        context.budget.begin_slice(PHASE);
        while context.work.has_background_work() && context.budget.try_spend_on_operation() {
            if let Some(target) = context.work.policies_to_apply.pop_first() {
                self.topology.apply_policies(target, context);
            } else if let Some(target) = context.work.to_delete.pop_front() {
                self.topology.remove(target, context);
            }
        }
        context.store.do_background_work(context.now.moment)?;
        context.update_memory_account();
        self.count_excess_memory();
        self.handle_store_events();
        self.check_memory_waiters();
        Ok(())
    }

    /// When the next turn is due if no input comes. It is not later than now if work is left over.
    pub fn next_deadline(&self) -> Option<Moment> {
        let context = &self.context;
        if context.work.is_runnable() || !self.events.is_empty() || !self.commit_must_wait() {
            return Some(context.now.moment);
        }
        context.schedule.next().into_iter().chain(context.store.next_deadline()).min()
    }

    /// Applies what clients have already settled or committed, and syncs everything. No queue is
    /// deleted, so they stay on disk just as they are. No further turn may follow.
    pub fn shut_down(&mut self) -> Result<(), store::Error> {
        while !self.commits.is_empty() {
            self.step_commit();
        }
        let context = &mut self.context;
        for (_, queue) in self.topology.queues.iter_mut() {
            for Settlement { tickets, mask, outcome } in mem::take(&mut queue.pending_settlements) {
                queue.settle_all(&tickets, mask, outcome, context);
            }
        }
        context.broker_time.save(context.now, &mut context.store);
        context.store.close()?;
        self.handle_store_events();
        Ok(())
    }

    fn dispatch_one(&mut self, key: QueueKey, output: &mut impl Output) {
        let Self { topology, router, clients, context, .. } = self;
        context.budget.spend(16);
        let mut queue = topology.queues.get_mut(key);
        queue
            .iter_mut()
            .for_each(|queue| queue.wait_statistics.last_active = context.broker_time.now());
        let result = match queue {
            Some(queue) if queue.stream.is_some() => {
                dispatch_stream(key, queue, clients, context, output)
            }
            _ => dispatch_queue(key, topology, router, clients, context, output),
        };
        match result {
            // It has only made way for an urgent queue, and goes on after that one.
            Err(Wait::NextTurn) if !context.budget.is_spent() => {
                context.work.urgent_queues.push(key)
            }
            Err(wait) => context.work.wake_after(wait, Destination::Queue(key)),
            Ok(()) => self.report_drained(key),
        }
    }

    /// Wakes whoever was waiting for the store: for a sync, for a read, or for room.
    fn handle_store_events(&mut self) {
        while let Some((lane, count)) = self.context.store.poll_lost() {
            self.topology.count_damaged(lane, count, &mut self.context);
        }
        let (store, work) = (&mut self.context.store, &mut self.context.work);
        if mem::replace(&mut self.synced, store.synced()) != self.synced {
            self.context.trace.emit(None, || Transition::Synced);
            self.events.push_back(Event::Synced);
            let waiters = mem::take(&mut work.waiting_for_sync);
            work.wake_all(waiters);
        }
        let mut resumed = Vec::new();
        while let Some(lane) = store.poll_loaded() {
            work.waiting_for_disk.remove(&lane).into_iter().for_each(|waiter| work.wake(waiter));
            resumed.extend(std::iter::from_fn(|| self.paused_for_disk.pop()));
        }
        let has_changed = mem::replace(&mut self.shortage, store.shortage()) != self.shortage;
        if has_changed {
            match self.shortage {
                Some(Shortage::Memory) => {
                    log::warn!("the memory budget is used up: blocking publishers")
                }
                Some(Shortage::Disk) => log::warn!("low on disk space: blocking publishers"),
                None => log::info!("there is room again: publishers may go on"),
            }
        }
        let has_caught_up = !self.context.store_is_behind();
        if has_caught_up || has_changed {
            // When a shortage begins, paused publishers must be told, and their acks must be read.
            resumed.extend(std::iter::from_fn(|| self.paused_for_store.pop()));
        }
        if has_caught_up {
            let waiters = mem::take(&mut self.context.work.waiting_for_store);
            self.context.work.wake_all(waiters);
        }
        if !self.context.store.lacks_memory() {
            let waiters = mem::take(&mut self.context.work.waiting_for_store_memory);
            self.context.work.wake_all(waiters);
        }
        resumed.into_iter().for_each(|client| self.resume_input(client));
    }

    pub(super) fn resume_input(&mut self, key: ClientKey) {
        if let Some(client) = self.clients.clients.get_mut(key) {
            client.input_is_paused = false;
            self.events.push_back(Event::Resumed(key));
        }
    }
}

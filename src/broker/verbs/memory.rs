//! Keeps the process under its memory limit, by refusing the client that holds the most.

use std::mem;
use std::time::Duration;

use super::Broker;
use crate::broker::context::Context;
use crate::broker::delivery::{Event, MemoryUse};
use crate::broker::error::Error;
use crate::broker::keys::{ClientKey, Destination, SessionKey};
use crate::broker::memory::{Charges, LARGE_MESSAGE, Pressure};
use crate::broker::schedule::Timer;
use crate::broker_error;

/// While others wait for memory, a client that holds a large message must read this much in
/// this time, or it is closed.
const MIN_PROGRESS: u64 = 64 << 10;
const PROGRESS_TIME: Duration = Duration::from_secs(5);

impl Broker {
    /// Tells the memory account what a protocol now holds for the client.
    pub fn report_memory(&mut self, key: ClientKey, memory: MemoryUse) {
        self.clients.clients[key].memory = memory;
        self.clients.charge(key, &mut self.context);
        if self.context.memory.overall_pressure() == Pressure::Critical {
            self.refuse_largest_holder();
        }
    }

    /// Tells the account how many bytes the session has in messages that are not published yet.
    #[inline]
    pub fn report_unfinished(&mut self, key: SessionKey, size: usize) {
        let Ok(session) = self.live_session(key) else { return };
        session.unfinished_size = size;
        self.clients.update_session_memory(key);
        let limit = self.context.limits.unfinished_size;
        if self.clients.unfinished_size > limit
            && let Some((largest, _)) =
                self.clients.sessions.iter().max_by_key(|(_, it)| it.total_unfinished_size())
        {
            self.context.budget.spend(self.clients.sessions.len());
            self.fail_session(
                largest,
                too_much_unfinished(format_args!("the limit of {limit} bytes")),
            );
        }
    }

    /// Called before the body of a message of `size` bytes is received. If large deliveries that are
    /// still being sent hold the memory for it, this pauses the client until they are done, and
    /// returns true.
    #[inline]
    pub fn pause_for_memory(&mut self, key: ClientKey, size: usize) -> bool {
        let must_wait = size > LARGE_MESSAGE && !self.context.memory.has_room_for_large_input(size);
        if must_wait {
            self.clients.clients[key].input_is_paused = true;
            self.paused_for_memory.push((key, size));
        }
        must_wait
    }

    /// Charges memory that belongs to no client, such as that of HTTP requests.
    pub fn report_other_memory(&mut self, old: usize, new: usize) {
        let charges = |definitions| Charges { definitions, ..Charges::default() };
        self.context.memory.change(None, charges(old), charges(new));
    }

    pub(super) fn count_excess_memory(&mut self) {
        self.context.memory.excess = self.clients.clients.excess_memory()
            + self.clients.sessions.excess_memory()
            + self.clients.consumers.excess_memory()
            + self.topology.queues.excess_memory()
            + self.topology.exchanges.excess_memory();
    }

    fn refuse_largest_holder(&mut self) {
        let Some(vhost) = self.context.memory.largest_holder_if_critical() else { return };
        self.context.budget.spend(self.clients.clients.len() / 4);
        let holders = self.clients.clients.iter().filter(|(_, client)| client.charged.0 == vhost);
        let Some((key, client)) = holders.max_by_key(|(key, it)| (it.charged.1.held(), *key))
        else {
            return;
        };

        // Where closing one session is enough, the rest of the client can go on.
        let unfinished = client
            .sessions
            .iter()
            .map(|&key| (self.clients.sessions[key].total_unfinished_size(), key));
        let (total, largest) =
            (unfinished.clone().map(|(size, _)| size).sum::<usize>(), unfinished.max());
        let limit = format!("the memory limit of {} bytes", self.context.limits.memory);
        match largest.filter(|_| total > client.charged.1.held() / 2) {
            Some((_, session)) => {
                self.fail_session(session, too_much_unfinished(format_args!("{limit}")))
            }
            None => self.evict(
                key,
                broker_error!(Forced, "{limit} is reached, and this connection holds the most"),
            ),
        }
        if self.clients.clients.contains(key) {
            self.clients.charge(key, &mut self.context);
        }
    }

    /// Called once a turn. Wakes the queues and the clients that waited for memory and now have room.
    pub(super) fn check_memory_waiters(&mut self) {
        if !self.is_anyone_waiting_for_memory() {
            return self.memory_when_checked = Default::default();
        }
        let Context { memory, work, schedule, now, .. } = &mut self.context;
        schedule.set(Timer::MemoryWait, now.moment + PROGRESS_TIME);
        let state = (memory.total().large_output, memory.free() >> 18);
        if mem::replace(&mut self.memory_when_checked, state) == state {
            return;
        }
        work.waiting_for_memory.retain(|&waiter, &mut size| {
            let Destination::Queue(key) = waiter else { return false };
            let Some(queue) = self.topology.queues.get(key) else { return false };
            // Twice the size, since reading the message from disk uses up that much of what is free.
            let has_room = memory.has_room_for_large_output(Some(queue.vhost), 2 * size);
            if has_room {
                work.queues.push(key);
            }
            !has_room
        });
        let has_room = |&mut (_, size): &mut _| memory.has_room_for_large_input(size);
        let resumed: Vec<_> = self.paused_for_memory.extract_if(.., has_room).collect();
        resumed.into_iter().for_each(|(client, _)| self.resume_input(client));
    }

    fn is_anyone_waiting_for_memory(&self) -> bool {
        !(self.context.work.waiting_for_memory.is_empty() && self.paused_for_memory.is_empty())
    }

    /// Closes the clients that hold large messages and have stopped reading, if others wait for that
    /// memory. A client is never closed for being slow while nobody waits.
    pub(super) fn close_stalled_readers(&mut self) {
        let others_wait = self.is_anyone_waiting_for_memory();
        let mut stalled = Vec::new();
        for (key, client) in self.clients.clients.iter_mut() {
            let MemoryUse { large_output, written, .. } = client.memory;
            let checked =
                (others_wait && large_output > 0 && !client.is_evicted).then_some(written);
            let before = mem::replace(&mut client.written_at_last_check, checked);
            stalled.extend(
                before
                    .zip(checked)
                    .filter(|(before, now)| now - before < MIN_PROGRESS)
                    .map(|_| key),
            );
        }
        for key in stalled {
            let why = "it has stopped reading a large message, and others wait for the memory";
            self.evict(key, broker_error!(Forced, "{why}"));
        }
    }

    fn evict(&mut self, client: ClientKey, error: Error) {
        self.clients.clients[client].is_evicted = true;
        self.clients.charge(client, &mut self.context);
        self.events.push_back(Event::ClientClosed { client, error, at_once: true });
        self.close_client(client);
    }
}

fn too_much_unfinished(limit: std::fmt::Arguments) -> Error {
    broker_error!(
        LimitReached,
        "{limit} in unfinished messages and uncommitted transactions is reached, and the most are here"
    )
}

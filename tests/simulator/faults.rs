//! What goes wrong: with clients, the disk, the clock and the process.

use std::time::Duration;

use leveret::broker::definitions::pattern::Pattern;
use leveret::broker::definitions::{Policy, Rank};
use leveret::broker_error;
use leveret::message::TableBuf;
use leveret::store;

use crate::plan::{LIMITS, pick};
use crate::world::World;

const ROOMY: u64 = 1 << 30;
/// In milliseconds.
const CLOCK_STEPS: [u64; 4] = [100, 5000, 3_600_000, 86_400_000];

#[derive(Default)]
pub struct Faults {
    /// Whether the disk has been told to fail. At any other time, an error of the store is a bug.
    pub is_disk_failing: bool,
    pub is_disk_slow: bool,
    /// For a run that is to be compared with one in which the clock is set.
    pub omits_clock_steps: bool,
    /// The file in which a bit was last flipped.
    pub damaged_file: Option<String>,
}

impl World {
    /// Now and then, injects one of the faults that the plan allows.
    pub fn maybe_inject_fault(&mut self) {
        let (plan, random) = (&self.scene.plan, &mut self.scene.random);
        let (fault, victim) = (random.u32(..14), random.usize(..self.actors.len()));
        let (actor, has_disk) = (&mut self.actors[victim], !plan.is_in_memory);
        let pause = Duration::from_millis(pick(random, &[20, 200, 1500, 6000]));
        match fault {
            _ if plan.faults & 1 << fault == 0 || random.u8(..20) > 0 => {}
            0 => actor.link.hang_up(),
            1 => actor.stalled_until = self.now.moment + pause,
            2 => self.advance(pause),
            3 => self.step_clock(),
            4 => self.change_policy(),
            5 => self.set_disk_slow(!self.faults.is_disk_slow),
            6 => self.disk.set_capacity(self.disk.used() + pick(random, &[0, 30_000, ROOMY])),
            7 if has_disk && random.bool() => self.restart(true),
            8 if has_disk => self.fail_disk_soon(),
            9 if has_disk && random.bool() => self.restart(false),
            10 => self.node.broker.set_disk_free_limit(pick(random, &[0, 50_000_000])),
            11 if random.bool() => {
                self.node.begin_turn(self.now);
                if let Some(client) = actor.link.session {
                    actor.was_closed_by_operator = true;
                    self.node.broker.force_close(client, broker_error!(Forced, "by chance"));
                }
            }
            12 if has_disk => self.flip_a_bit(),
            13 => self.pause_process(2 * pause),
            _ => {}
        }
    }

    pub fn stop_faults(&mut self) {
        self.scene.is_calm = true;
        if self.faults.is_disk_failing {
            self.restart(true);
        }
        self.set_disk_slow(false);
        self.disk.set_capacity(ROOMY);
        if self.scene.plan.is_in_memory {
            // Otherwise a blocked client's own backlog may keep it blocked, rightly, for ever.
            self.node.broker.set_memory_budget(ROOMY as usize);
        }
    }

    fn set_disk_slow(&mut self, is_slow: bool) {
        self.faults.is_disk_slow = is_slow;
        self.disk.hold_syncs(is_slow);
    }

    /// Either the power goes within a few operations, or the next sync fails.
    pub fn fail_disk_soon(&mut self) {
        self.faults.is_disk_failing = true;
        match self.scene.random.bool() {
            true => self.disk.fail_after(self.scene.random.u64(..12)),
            false => self.disk.fail_next_sync(),
        }
    }

    pub fn expect_disk_failure(&self, error: &store::Error) {
        let text = error.to_string();
        let is_injected = text.contains("the power is off") || text.contains("the sync failed");
        assert!(self.faults.is_disk_failing && is_injected, "the store keeps going: {error}");
    }

    /// It picks a place that the checkpoint file says is synced, since elsewhere a power cut can
    /// make damage look like a torn tail. And it waits until the last damaged file has gone, since
    /// two flips could hit both copies of a commit, whose loss the model cannot follow.
    fn flip_a_bit(&mut self) {
        let (files, random) = (self.disk.synced_files(), &mut self.scene.random);
        if self.faults.damaged_file.as_ref().is_some_and(|name| files.contains_key(name)) {
            return;
        }
        let field = |name: &str, index| u64::from_str_radix(name.split('-').nth(index)?, 16).ok();
        let marker = files.keys().find(|name| name.starts_with("checkpoint-"));
        let synced = marker.and_then(|name| field(name, 2)).unwrap_or(0);
        let logs = files.iter().filter(|(name, _)| name.starts_with("log-"));
        let lengths = logs.filter_map(|(name, bytes)| {
            let length = synced.saturating_sub(field(name, 1)?).min(bytes.len() as u64);
            (length > 0).then_some((name, length as usize))
        });
        if let Some((name, length)) = random.choice(lengths.collect::<Vec<_>>()) {
            self.disk.flip_bit(name, random.usize(..length), random.u8(..8));
            self.faults.damaged_file = Some(name.clone());
        }
    }

    fn step_clock(&mut self) {
        let (step, is_forward) =
            (pick(&mut self.scene.random, &CLOCK_STEPS), self.scene.random.bool());
        if !self.faults.omits_clock_steps {
            self.now.wall = if is_forward { self.now.wall + step } else { self.now.wall - step };
        }
    }

    /// The broker gets no turn for a while, but its clients go on and are patient.
    fn pause_process(&mut self, time: Duration) {
        let (end, interval) = (self.now.moment + time, Duration::from_millis(400));
        while self.now.moment < end {
            self.advance(interval.min(end.since(self.now.moment)));
            for actor in &mut self.actors {
                actor.client.excuse_silence();
                actor.exchange(&mut self.scene, self.now.moment);
            }
        }
        let alive = self.actors.iter().filter(|actor| actor.is_alive(self.now.moment));
        let (alive, era): (Vec<_>, _) =
            (alive.map(|actor| actor.link.session).collect(), self.scene.history.era);
        self.step();
        let is_kept = |session| self.actors.iter().any(|actor| actor.link.session == session);
        let has_crashed = self.scene.history.era > era;
        assert!(has_crashed || alive.into_iter().all(is_kept), "a pause costs no live client");
    }

    fn change_policy(&mut self) {
        let (random, vhost) =
            (&mut self.scene.random, self.node.broker.topology().vhost("/").unwrap());
        let ((limit, most), rank) =
            (pick(random, &LIMITS), pick(random, &[Rank::User, Rank::Operator]));
        let definition = TableBuf::default().with(limit, random.i64(0..most));
        let policy = Policy::new(
            "limit",
            rank,
            Pattern::new("^mortal").unwrap(),
            "queues",
            0,
            definition.as_table(),
        );
        self.node.begin_turn(self.now);
        match random.bool() {
            true => self.node.broker.set_policy(vhost, policy.unwrap()),
            false => drop(self.node.broker.clear_policy(vhost, rank, "limit")),
        }
    }
}

//! Serves quiet clients before busy ones, so that a flood on one connection adds little to the
//! round trip of another.
//!
//! A quiet client waits for the turn that is under way, and then for its own. So while there are
//! quiet clients, a busy one is read in small pieces, and sits out the turn of a quiet one. That is
//! done only for a few: a crowd is better served by long turns, which need fewer system calls.

/// The average traffic below which a socket is quiet, and above which it is busy.
const QUIET: usize = 2 << 10;
const BUSY: usize = 8 << 10;
/// More quiet sockets than this, ready in one turn, are a crowd.
const FEW: usize = 4;
/// For how many turns after a quiet client's input the reads stay small.
const SHORT_TURNS: u8 = 32;

/// The bytes that a socket moves, both ways, from one read to the next.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    average: usize,
}

impl Traffic {
    pub fn note_read(&mut self, bytes: usize) {
        self.average = self.average - self.average / 8 + bytes / 8;
    }

    pub fn note_written(&mut self, bytes: usize) {
        self.average = self.average.saturating_add(bytes / 8);
    }
}

#[derive(Default)]
pub struct QuietFirst {
    /// The quiet sockets that have become readable since the last turn.
    ready: usize,
    short_turns_left: u8,
    busy_ones_wait: bool,
}

impl QuietFirst {
    pub fn note_readable(&mut self, traffic: Traffic) {
        self.ready += usize::from(traffic.average < QUIET);
    }

    pub fn begin_turn(&mut self) {
        let ready = std::mem::take(&mut self.ready);
        self.short_turns_left = match ready {
            0 => self.short_turns_left.saturating_sub(1),
            1..=FEW => SHORT_TURNS,
            _ => 0,
        };
        // Never twice in a row, so that nobody starves.
        self.busy_ones_wait = (1..=FEW).contains(&ready) && !self.busy_ones_wait;
    }

    pub fn must_wait(&self, traffic: Traffic) -> bool {
        self.busy_ones_wait && traffic.average > BUSY
    }

    pub fn wants_small_reads(&self) -> bool {
        self.short_turns_left > 0
    }
}

//! Which connections have output, and the buffers that they pass around.
//!
//! A connection gives its buffer back when it is drained, so an idle one costs almost nothing and a
//! busy one does not grow a new buffer in every turn.

use std::mem;

use super::{Connection, Output};
use crate::amqp::Outbox;
use crate::arena::{Key, RunQueue};

const MAX_SPARE_MEMORY: usize = 2 << 20;

#[derive(Default)]
pub struct Mailroom {
    /// Those that the loop is to write to, or to close.
    pub with_output: RunQueue<Connection>,
    spares: Vec<Outbox>,
    spare_memory: usize,
}

impl Mailroom {
    /// Where a channel's next frames go.
    #[inline(always)]
    pub fn outbox<'a>(
        &mut self,
        key: Key<Connection>,
        output: &'a mut Output,
        channel: u16,
    ) -> &'a mut Outbox {
        self.with_output.push(key);
        if output.outbox.capacity() == 0
            && let Some(spare) = self.spares.pop()
        {
            self.spare_memory -= spare.capacity();
            output.outbox = spare;
        }
        output.of_channel(channel)
    }

    pub fn take_if_drained(&mut self, outbox: &mut Outbox) {
        if outbox.is_empty() {
            let drained = mem::take(outbox);
            if (1..=MAX_SPARE_MEMORY - self.spare_memory).contains(&drained.capacity()) {
                self.spare_memory += drained.capacity();
                self.spares.push(drained);
            }
        }
    }
}

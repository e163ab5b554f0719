//! Which connections have output, and the buffers that they pass around.
//!
//! A connection gives its buffer back when it is drained, so an idle one costs almost nothing and a
//! busy one does not grow a new buffer in every turn.

use std::mem;
use std::sync::{Arc, Weak};

use super::{Connection, Output};
use crate::arena::{Key, RunQueue};
use crate::exception;
use crate::outbox::Outbox;
use crate::protocols::amqp::codec::Exception;

const MAX_SPARE_MEMORY: usize = 2 << 20;
/// A smaller return is bounded well enough by its connection's room for replies.
const LARGE_RETURN: usize = 1 << 20;

#[derive(Default)]
pub struct Mailroom {
    /// Those that the loop is to write to, or to close.
    pub with_output: RunQueue<Connection>,
    spares: Vec<Outbox>,
    spare_memory: usize,
    /// The bodies of large returns, which live until they are sent.
    returns: Vec<Weak<Vec<u8>>>,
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

    /// A copy of a large body to go out by reference, unless those unsent take `most` bytes.
    pub fn lend_return(
        &mut self,
        body: &[u8],
        most: usize,
    ) -> Result<Option<Arc<Vec<u8>>>, Exception> {
        if body.len() <= LARGE_RETURN {
            return Ok(None);
        }
        self.returns.retain(|body| body.strong_count() > 0);
        if self.returns.iter().filter_map(Weak::upgrade).map(|body| body.len()).sum::<usize>()
            >= most
        {
            return Err(exception!(
                PreconditionFailed,
                "the message is unroutable, and the limit of {most} bytes in unread returns is reached"
            ));
        }
        let body = Arc::new(body.to_vec());
        self.returns.push(Arc::downgrade(&body));
        Ok(Some(body))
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

//! A message arriving in frames: `basic.publish`, a content header, then body frames.

use crate::broker::message::Draft;
use crate::exception;
use crate::protocols::amqp::codec::Exception;
use crate::protocols::amqp::codec::frame::BASIC_CLASS;

#[derive(Default)]
pub struct Publish {
    pub draft: Draft,
    pub mandatory: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Idle,
    AwaitingHeader,
    AwaitingBody {
        missing: u64,
    },
}

/// When it is idle, `publish` is the last message, or what the store has left of it.
#[derive(Default)]
pub struct Assembly {
    stage: Stage,
    pub publish: Publish,
}

impl Assembly {
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.stage == Stage::Idle
    }

    /// The memory that the message takes so far.
    pub fn size(&self) -> usize {
        self.publish.draft.bytes.capacity()
    }

    /// Returns whether the exchange and the routing key are those of the last message.
    #[inline(always)]
    pub fn begin(&mut self, exchange: &[u8], routing_key: &[u8], mandatory: bool) -> bool {
        (self.stage, self.publish.mandatory) = (Stage::AwaitingHeader, mandatory);
        self.publish.draft.readdress(exchange, routing_key)
    }

    #[inline(always)]
    pub fn handle_header(&mut self, class: u16, body_size: u64) -> Result<(), Exception> {
        if self.stage != Stage::AwaitingHeader {
            return Err(self.unexpected());
        }
        if class != BASIC_CLASS {
            return Err(exception!(
                UnexpectedFrame,
                "expected content header for class 60, got one for class {class} instead"
            ));
        }
        self.await_body(body_size); // An empty message has no body frame.
        Ok(())
    }

    /// Memory grows with the bytes that arrive, never by the size that was declared.
    #[inline(always)]
    pub fn handle_body(&mut self, bytes: &[u8]) -> Result<(), Exception> {
        match self.stage {
            Stage::AwaitingBody { missing } if bytes.len() as u64 <= missing => {
                self.publish.draft.add_body(bytes);
                self.await_body(missing - bytes.len() as u64);
                Ok(())
            }
            _ => Err(self.unexpected()),
        }
    }

    #[inline(always)]
    fn await_body(&mut self, missing: u64) {
        self.stage = if missing == 0 { Stage::Idle } else { Stage::AwaitingBody { missing } };
    }

    /// The error for a frame that does not belong in this state.
    pub fn unexpected(&self) -> Exception {
        let (expected, got) = match self.stage {
            Stage::Idle => ("method frame", "method"),
            Stage::AwaitingHeader => ("content header for class 60", "content header"),
            Stage::AwaitingBody { .. } => ("content body", "content body"),
        };
        exception!(UnexpectedFrame, "expected {expected}, got non {got} frame instead")
    }
}

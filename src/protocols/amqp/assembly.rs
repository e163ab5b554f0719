//! A message arriving in frames: `basic.publish`, a content header, then body frames.

use super::codec::Exception;
use super::codec::frame::BASIC_CLASS;
use crate::exception;
use crate::message::Draft;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Idle,
    AwaitingHeader,
    AwaitingBody {
        missing: u64,
    },
}

#[derive(Default)]
pub struct Assembly {
    stage: Stage,
    pub draft: Draft,
    /// The message is to be returned to its publisher if it reaches no queue.
    pub mandatory: bool,
}

impl Assembly {
    /// Whether no message is under way.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.stage == Stage::Idle
    }

    #[inline(always)]
    pub fn begin(&mut self, exchange: &[u8], routing_key: &[u8], mandatory: bool) {
        (self.stage, self.mandatory) = (Stage::AwaitingHeader, mandatory);
        self.draft.begin(exchange, routing_key);
    }

    #[inline]
    pub fn check_header(&self, class: u16) -> Result<(), Exception> {
        if self.stage != Stage::AwaitingHeader {
            return Err(self.unexpected());
        }
        if class != BASIC_CLASS {
            return Err(exception!(
                UnexpectedFrame,
                "expected content header for class 60, got one for class {class} instead"
            ));
        }
        Ok(())
    }

    /// Returns whether the message is now complete.
    #[inline(always)]
    pub fn handle_header(&mut self, properties: &[u8], body_size: u64) -> bool {
        self.draft.set_properties(properties);
        self.await_body(body_size) // An empty message has no body frame.
    }

    /// Returns whether the message is now complete. Memory grows with the bytes that arrive, never by
    /// the size that was declared.
    #[inline(always)]
    pub fn handle_body(&mut self, bytes: &[u8]) -> Result<bool, Exception> {
        match self.stage {
            Stage::AwaitingBody { missing } if bytes.len() as u64 <= missing => {
                self.draft.add_body(bytes);
                Ok(self.await_body(missing - bytes.len() as u64))
            }
            _ => Err(self.unexpected()),
        }
    }

    #[inline]
    fn await_body(&mut self, missing: u64) -> bool {
        self.stage = if missing == 0 { Stage::Idle } else { Stage::AwaitingBody { missing } };
        missing == 0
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

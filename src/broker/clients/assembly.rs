//! A message arriving in frames: `basic.publish`, a content header, then body frames.

use std::mem;

use crate::amqp::Exception;
use crate::amqp::frame::BASIC_CLASS;
use crate::broker::message::Draft;
use crate::exception;

pub struct Publish {
    pub draft: Draft,
    pub mandatory: bool,
}

#[derive(Default)]
pub enum Assembly {
    #[default]
    Idle,
    AwaitingHeader(Publish),
    AwaitingBody {
        publish: Publish,
        missing: u64,
    },
}

impl Assembly {
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    /// The size that the message will have, as far as is known.
    pub fn size(&self) -> usize {
        match self {
            Self::AwaitingBody { publish, missing } => {
                publish.draft.bytes.len() + *missing as usize
            }
            _ => 0,
        }
    }

    /// The draft that a content header is to describe.
    #[inline(always)]
    pub fn awaiting_header(&mut self, class: u16) -> Result<&mut Draft, Exception> {
        match self {
            Self::AwaitingHeader(_) if class != BASIC_CLASS => Err(exception!(
                UnexpectedFrame,
                "expected content header for class 60, got one for class {class} instead"
            )),
            Self::AwaitingHeader(publish) => Ok(&mut publish.draft),
            other => Err(other.unexpected()),
        }
    }

    /// Follows `awaiting_header`. An empty message has no body frame, and is complete at once.
    #[inline(always)]
    pub fn expect_body(&mut self, size: u64) -> Option<Publish> {
        if let Self::AwaitingHeader(publish) = mem::take(self) {
            *self = Self::AwaitingBody { publish, missing: size };
        }
        self.take_if_complete()
    }

    /// Memory grows with the bytes that arrive, never by the size that was declared.
    #[inline(always)]
    pub fn handle_body(&mut self, bytes: &[u8]) -> Result<Option<Publish>, Exception> {
        match self {
            Self::AwaitingBody { publish, missing } if bytes.len() as u64 <= *missing => {
                publish.draft.add_body(bytes);
                *missing -= bytes.len() as u64;
                Ok(self.take_if_complete())
            }
            _ => Err(self.unexpected()),
        }
    }

    #[inline(always)]
    fn take_if_complete(&mut self) -> Option<Publish> {
        if !matches!(self, Self::AwaitingBody { missing: 0, .. }) {
            return None;
        }
        let Self::AwaitingBody { publish, .. } = mem::take(self) else { return None };
        Some(publish)
    }

    /// The error for a frame that does not belong in this state.
    pub fn unexpected(&self) -> Exception {
        let (expected, got) = match self {
            Self::Idle => ("method frame", "method"),
            Self::AwaitingHeader(_) => ("content header for class 60", "content header"),
            Self::AwaitingBody { .. } => ("content body", "content body"),
        };
        exception!(UnexpectedFrame, "expected {expected}, got non {got} frame instead")
    }
}

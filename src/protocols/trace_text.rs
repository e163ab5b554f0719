//! The core's trace events as lines of text, in the words that users of the protocols know.

use std::fmt;

use crate::broker::outcome::{Blocked, Outcome, RequeueReason};
use crate::broker::trace::{Change, Definition, Hop, Transition};
use crate::message::Value;

/// One plain line. Names are quoted and escaped, so that none can pass for anything else.
impl fmt::Display for Transition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Published { exchange, routing_key, size } => {
                write!(
                    out,
                    "published {size} bytes to exchange {exchange:?} with key {routing_key:?}"
                )
            }
            Self::Routed(hop) => hop.fmt(out),
            Self::Unroutable { exchange, routing_key } => {
                write!(
                    out,
                    "unroutable: exchange {exchange:?} has no queue for key {routing_key:?}"
                )
            }
            Self::Queued { queue } => write!(out, "queued in {queue:?}"),
            Self::Refused { queue } => write!(out, "refused by {queue:?}, which is full"),
            Self::Duplicate { name, is_queue } => {
                let kind = if *is_queue { "queue" } else { "exchange" };
                write!(out, "left out by {kind} {name:?} as a duplicate")
            }
            Self::Delivered { queue, sequence, consumer, redelivered, .. } => {
                let verb = if *redelivered { "redelivered" } else { "delivered" };
                match consumer {
                    Some(consumer) => {
                        write!(out, "{verb} {queue:?} #{sequence} to consumer {consumer:?}")
                    }
                    None => write!(out, "{verb} {queue:?} #{sequence} by basic.get"),
                }
            }
            Self::PassedOver { queue, consumer, reason } => {
                let why = match reason {
                    Blocked::NoCredit => "its prefetch is full",
                    Blocked::SessionPrefetch => "its channel's prefetch is full",
                    Blocked::Output => "its earlier frames have not gone out yet",
                };
                write!(out, "passed over consumer {consumer:?} of {queue:?}: {why}")
            }
            Self::Settled { queue, sequence, outcome } => {
                let (verb, why) = match outcome {
                    Outcome::Acked => ("acked", ""),
                    Outcome::Rejected => ("rejected", ""),
                    Outcome::Requeued(RequeueReason::Asked) => ("requeued", ": the client asked"),
                    Outcome::Requeued(RequeueReason::Failed) => {
                        ("requeued", ": its consumer failed")
                    }
                    Outcome::Requeued(RequeueReason::SessionClosed) => {
                        ("requeued", ": its channel closed")
                    }
                    Outcome::Requeued(RequeueReason::ClientClosed) => {
                        ("requeued", ": its connection ended")
                    }
                };
                write!(out, "{verb} {queue:?} #{sequence}{why}")
            }
            Self::RetryScheduled { queue, sequence, milliseconds } => {
                write!(out, "{queue:?} #{sequence} waits {milliseconds} ms for its retry")
            }
            Self::RetryDue { queue, sequence } => {
                write!(out, "{queue:?} #{sequence} is ready for its retry")
            }
            Self::Died { queue, sequence, reason } => {
                write!(out, "dropped {queue:?} #{sequence}: {}", reason.name())
            }
            Self::DeadLettered { queue, sequence, exchange } => {
                write!(out, "dead-lettered {queue:?} #{sequence} to exchange {exchange:?}")
            }
            Self::Moved { queue, sequence, destination } => {
                write!(out, "moved {queue:?} #{sequence} to {destination:?}")
            }
            Self::Defined(definition, change) => {
                let verb = definition_verb(definition, *change);
                match definition {
                    Definition::Queue(name) => write!(out, "{verb} queue {name:?}"),
                    Definition::Exchange(name) => write!(out, "{verb} exchange {name:?}"),
                    Definition::Binding { exchange, binding_key, kind, destination } => {
                        let to = if matches!(change, Change::Added) { "to" } else { "from" };
                        write!(out, "{verb} {kind} {destination:?} {to} exchange {exchange:?} ")?;
                        write!(out, "with key {binding_key:?}")
                    }
                }
            }
            Self::Purged { queue, count } => write!(out, "purged {queue:?} of {count} message(s)"),
            Self::Synced => write!(out, "synced the journal"),
            Self::Protocol { text, .. } => out.write_str(text),
        }
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ToQueue { exchange, binding_key, queue } => {
                write!(
                    out,
                    "matched binding {binding_key:?} from exchange {exchange:?} to queue {queue:?}"
                )
            }
            Self::ToExchange { exchange, binding_key, destination } => {
                write!(
                    out,
                    "matched binding {binding_key:?} from exchange {exchange:?} to exchange {destination:?}"
                )
            }
            Self::ToAlternate { exchange, alternate } => {
                write!(out, "passed from exchange {exchange:?} to its alternate {alternate:?}")
            }
            Self::Delayed { exchange, milliseconds } => {
                write!(out, "delayed in exchange {exchange:?} for {milliseconds} ms")
            }
        }
    }
}

pub fn definition_verb(definition: &Definition, change: Change) -> &'static str {
    match (definition, change) {
        (Definition::Binding { .. }, Change::Added) => "bound",
        (Definition::Binding { .. }, Change::Removed) => "unbound",
        (_, Change::Added) => "declared",
        (_, Change::Removed) => "deleted",
    }
}

/// Text is quoted and escaped, as names are.
pub fn value_text(value: Value) -> String {
    match value {
        Value::Boolean(flag) => flag.to_string(),
        Value::Integer(number, _) => number.to_string(),
        Value::Text(text) => format!("{:?}", String::from_utf8_lossy(text)),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(value_text).collect::<Vec<_>>().join(" "))
        }
        Value::Table(table) => {
            let entry =
                |(name, value)| format!("{}={}", value_text(Value::Text(name)), value_text(value));
            format!("{{{}}}", table.iter().map(entry).collect::<Vec<_>>().join(" "))
        }
        other => format!("{other:?}"),
    }
}

//! Frames as trace events. Input is traced as it is handled and output as the loop takes it, so a
//! frame that has had to wait shows when its wait is over.

use std::mem;

use super::Session;
use crate::broker::Broker;
use crate::broker::trace::{Direction, Transition};
use crate::protocols::amqp::codec::{Frame, MethodId};

impl Session<'_> {
    #[cold]
    pub fn trace_output(&mut self) {
        let output = &mut self.connection().output;
        let (mut traced, mut fresh) =
            (mem::replace(&mut output.traced, output.outbox.len()), vec![]);
        for slice in output.outbox.slices() {
            fresh.extend_from_slice(slice.get(traced..).unwrap_or_default());
            traced = traced.saturating_sub(slice.len());
        }
        let mut rest = &fresh[..];
        while let Ok(Some(frame)) = Frame::parse(rest, u32::MAX) {
            self.trace_frame(Direction::Out, frame);
            rest = &rest[frame.size()..];
        }
    }

    #[cold]
    pub(super) fn trace_frame(&mut self, direction: Direction, frame: Frame) {
        let Broker { clients, topology, context, .. } = &mut *self.broker;
        let vhost = clients.connections[self.key].vhost().and_then(|key| topology.vhosts.get(key));
        let is_method = frame.kind == crate::protocols::amqp::codec::frame::METHOD;
        context.trace.emit(vhost.map(|vhost| &vhost.name), || Transition::Frame {
            connection: self.key.serial(),
            channel: frame.channel,
            direction,
            kind: frame.kind,
            method: if is_method { MethodId::of(frame.payload) } else { MethodId::default() },
            size: frame.payload.len(),
        });
    }
}

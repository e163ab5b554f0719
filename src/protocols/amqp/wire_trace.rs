//! Frames as trace events. Input is traced as it is handled, and output as it is written, so a frame
//! that has had to wait shows when its wait is over. No field of a frame is shown, and so no secret.

use std::mem;

use super::codec::MethodId;
use super::codec::frame::{self, Frame};
use crate::message::TableBuf;
use crate::protocols::protocol::Context;

pub fn trace_input(frame: Frame, context: &mut Context) {
    trace_frame("received", frame, context);
}

pub fn trace_output(context: &mut Context) {
    let connection = &mut *context.connection;
    let (mut traced, mut fresh) =
        (mem::replace(&mut connection.traced_output, connection.outbox.len()), vec![]);
    for slice in connection.outbox.slices() {
        fresh.extend_from_slice(slice.get(traced..).unwrap_or_default());
        traced = traced.saturating_sub(slice.len());
    }
    let mut rest = &fresh[..];
    while let Ok(Some(frame)) = Frame::parse(rest, u32::MAX) {
        trace_frame("sent", frame, context);
        rest = &rest[frame.size()..];
    }
}

fn trace_frame(verb: &str, frame: Frame, context: &mut Context) {
    let (connection, channel, size) = (context.client.serial(), frame.channel, frame.payload.len());
    context.trace("frame", || {
        let what = match frame.kind {
            frame::METHOD => method_name(MethodId::of(frame.payload)),
            frame::HEADER => "a content header".into(),
            frame::BODY => format!("{size} bytes of body"),
            frame::HEARTBEAT => "a heartbeat".into(),
            kind => format!("a frame of unknown type {kind}"),
        };
        let fields =
            [("connection", connection as i64), ("channel", channel.into()), ("size", size as i64)];
        (
            format!("{verb} {what} on connection {connection}, channel {channel}"),
            TableBuf::from_iter(fields),
        )
    });
}

/// As the specification spells it: `queue.declare-ok`.
fn method_name(method: MethodId) -> String {
    let (mut name, mut separators) = (String::new(), ["", "."].into_iter());
    for letter in method.name().chars() {
        name += if letter.is_uppercase() { separators.next().unwrap_or("-") } else { "" };
        name.push(letter.to_ascii_lowercase());
    }
    name
}

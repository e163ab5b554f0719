//! Frames as trace events. Input is traced as it is handled, and output as it is written, so a frame
//! that has had to wait shows when its wait is over. No field of a frame is shown, and so no secret.

use super::codec::MethodId;
use super::codec::frame::{self, Frame};
use crate::protocols::protocol::Context;

pub fn trace_input(frame: Frame, context: &mut Context) {
    trace_frame("received", frame, context);
}

pub fn trace_output(context: &mut Context) {
    let output = context.connection.take_untraced_output();
    let mut rest = &output[..];
    while let Ok(Some(frame)) = Frame::parse(rest, u32::MAX) {
        trace_frame("sent", frame, context);
        rest = &rest[frame.size()..];
    }
}

fn trace_frame(verb: &str, frame: Frame, context: &mut Context) {
    let size = frame.payload.len();
    let what = match frame.kind {
        frame::METHOD => method_name(MethodId::of(frame.payload)),
        frame::HEADER => "a content header".into(),
        frame::BODY => format!("{size} bytes of body"),
        frame::HEARTBEAT => "a heartbeat".into(),
        kind => format!("a frame of unknown type {kind}"),
    };
    context.trace_frame(verb, &what, frame.channel, size);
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

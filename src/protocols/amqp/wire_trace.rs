//! Frames as trace events. Input is traced as it is handled, and output as it is written, so a frame
//! that has had to wait shows when its wait is over. Passwords and the content of messages
//! are left out.

use super::codec::frame::{self, Frame};
use super::codec::{ContentHeader, Method, MethodId};
use crate::message::{TableBuf, Value};
use crate::protocols::protocol::Context;

const SECRET_FIELDS: [&str; 2] = ["response", "new_secret"];
/// In bytes. The trace keeps many events, so each must stay small.
const LARGEST_FIELD: usize = 512;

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
    context.trace_frame_with(verb, &what, frame.channel, size, fields_of(frame).as_table());
}

fn fields_of(frame: Frame) -> TableBuf {
    let mut fields = TableBuf::default();
    if frame.kind == frame::HEADER
        && let Ok(header) = ContentHeader::parse(frame.payload)
    {
        fields.push("body_size", header.body_size as i64);
    } else if frame.kind == frame::METHOD
        && let Ok(method) = Method::parse(frame.payload)
    {
        method.for_each_field(|name, value| match value {
            _ if name == "reserved" => {}
            _ if SECRET_FIELDS.contains(&name) => fields.push(name, "(hidden)"),
            Value::Text(text) if text.len() > LARGEST_FIELD => fields.push(name, "(long)"),
            Value::Table(table) if table.as_bytes().len() > LARGEST_FIELD => {
                fields.push(name, "(long)")
            }
            _ => fields.push(name, value),
        });
    }
    fields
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

//! A stretch of frames on one open channel.
//!
//! Publishes and acks come by the thousand and change nothing about their connection. So the
//! connection is looked at once for a whole stretch of them, and anything else ends the stretch.

use super::Fault;
use crate::amqp::frame::{self, Frame};
use crate::amqp::method::{BasicPublish, Encode};
use crate::amqp::{Exception, Method, MethodId};
use crate::broker::methods::{Progress, Request};

/// Handles the frames at the front of `input` that are for channel `number`, and moves past them.
pub fn handle(mut request: Request, number: u16, input: &mut &[u8]) -> Result<Progress, Fault> {
    let frame_max = request.broker.clients.connections[request.connection].frame_max;
    while let Ok(Some(frame)) = Frame::parse(input, frame_max)
        && frame.channel == number
    {
        let assembly = &request.channel().assembly;
        let was_idle = assembly.is_idle();
        let result = match frame.kind {
            frame::METHOD if was_idle => match Method::parse(frame.payload) {
                Ok(method) => request.handle_method(method),
                Err(malformed) => {
                    *input = &input[frame.size()..];
                    return Err(Fault::malformed(frame, malformed));
                }
            },
            frame::METHOD => Err(assembly.unexpected()),
            frame::HEADER => request.handle_header(frame.payload),
            frame::BODY => request.handle_body(frame.payload),
            _ => break,
        };
        let progress = result.unwrap_or_else(|error| fail(&mut request, frame, was_idle, error));
        if progress == Progress::Again {
            return Ok(progress);
        }
        *input = &input[frame.size()..];
        let budget = &mut request.broker.context.agenda.budget;
        budget.spend(1);
        if progress == Progress::Done || budget.is_spent() {
            break;
        }
    }
    Ok(Progress::Done)
}

#[cold]
fn fail(request: &mut Request, frame: Frame, was_idle: bool, exception: Exception) -> Progress {
    let cause = match frame.kind {
        _ if !was_idle => BasicPublish::ID,
        frame::METHOD => MethodId::of(frame.payload),
        _ => MethodId::default(),
    };
    request.broker.teardown().fail_channel(request.key, &exception, cause);
    Progress::Done
}

//! A stretch of frames on one open channel.
//!
//! Publishes and acks come by the thousand and change nothing about their connection. So the
//! connection is looked at once for a whole stretch of them, and anything else ends the stretch.

use super::Fault;
use crate::broker::methods::{Progress, Publisher, Request};
use crate::protocols::amqp::codec::frame::{self, Frame};
use crate::protocols::amqp::codec::method::{BasicPublish, Encode};
use crate::protocols::amqp::codec::{Exception, Method, MethodId};

/// Handles the frames at the front of `input` that are for channel `number`, and moves past them.
pub fn handle(mut request: Request, number: u16, input: &mut &[u8]) -> Result<Progress, Fault> {
    let frame_max = request.broker.clients.connections[request.connection].frame_max;
    let (mut publisher, mut progress) = (Publisher::resume(&mut request), Progress::Flowing);
    while progress == Progress::Flowing
        && let Ok(Some(frame)) = Frame::parse(input, frame_max)
        && frame.channel == number
    {
        let was_idle = publisher.assembly.is_idle();
        let flowing = |()| Progress::Flowing;
        let result = match frame.kind {
            frame::METHOD if was_idle => match Method::parse(frame.payload) {
                Ok(Method::BasicPublish(publish)) => publisher.handle_method(publish).map(flowing),
                Ok(method) => request.handle_method(method),
                Err(malformed) => {
                    *input = &input[frame.size()..];
                    return Err(Fault::malformed(frame, malformed));
                }
            },
            frame::METHOD => Err(publisher.assembly.unexpected()),
            frame::HEADER => publisher.handle_header(&mut request, frame.payload).map(flowing),
            frame::BODY => publisher.handle_body(&mut request, frame.payload).map(flowing),
            _ => break,
        };
        if !matches!(result, Ok(Progress::Again)) {
            *input = &input[frame.size()..];
        }
        progress = match result {
            Ok(progress) => progress,
            Err(exception) => return Ok(fail(request, frame, was_idle, exception)),
        };
        let budget = &mut request.broker.context.agenda.budget;
        // Checking names against patterns, and tables against what is known, takes time by the byte.
        budget.spend(if progress == Progress::Done { frame.size() } else { 1 });
        if budget.is_spent() {
            break;
        }
    }
    publisher.suspend(&mut request);
    Ok(progress)
}

#[cold]
fn fail(request: Request, frame: Frame, was_idle: bool, exception: Exception) -> Progress {
    let cause = match frame.kind {
        _ if !was_idle => BasicPublish::ID,
        frame::METHOD => MethodId::of(frame.payload),
        _ => MethodId::default(),
    };
    request.broker.teardown().fail_channel(request.key, &exception, cause);
    Progress::Done
}

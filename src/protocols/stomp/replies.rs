//! `RECEIPT` and `ERROR` frames, in the order of the frames that they answer.
//!
//! A receipt promises that its frame and all before it have taken effect. So it waits until their
//! persistent messages and durable queues are on disk, and later replies wait behind it.

use std::collections::VecDeque;

use super::error::Error;
use super::frame::FrameWriter;
use super::login::VERSIONS;
use crate::protocols::protocol::Context;
use crate::store::SyncPoint;

#[derive(Default)]
pub struct Replies {
    /// Encoded frames, each batch with the sync that it waits for.
    deferred: VecDeque<(SyncPoint, Vec<u8>)>,
    /// Something has gone to the store since the last receipt.
    pub needs_sync: bool,
}

impl Replies {
    pub fn send_receipt(&mut self, id: &str, context: &mut Context) {
        let broker = &mut *context.broker;
        let point = if std::mem::take(&mut self.needs_sync) {
            broker.request_sync()
        } else {
            broker.definitions_saved()
        };
        self.send(point, context, |out| {
            FrameWriter::new(out, "RECEIPT").header("receipt-id", id).finish(b"")
        });
    }

    pub fn send_error(&mut self, error: &Error, context: &mut Context) {
        self.send(SyncPoint::default(), context, |out| {
            let mut frame = FrameWriter::new(out, "ERROR");
            frame.header("message", error.summary).header("content-type", "text/plain");
            frame.header("version", VERSIONS.join(","));
            if let Some((name, value)) = &error.subject {
                frame.header(name, value);
            }
            frame.finish(error.detail.as_bytes());
        });
    }

    /// Sends the replies whose sync has finished.
    pub fn release(&mut self, context: &mut Context) {
        let connection = &mut *context.connection;
        while let Some((_, frames)) =
            self.deferred.front().filter(|(point, _)| *point <= context.broker.synced())
        {
            connection.outbox.raw(frames);
            connection.deferred_output -= frames.len();
            self.deferred.pop_front();
        }
        connection.wants_flush_after_sync = !self.deferred.is_empty();
    }

    fn send(&mut self, point: SyncPoint, context: &mut Context, write: impl FnOnce(&mut Vec<u8>)) {
        let connection = &mut *context.connection;
        if self.deferred.back().map_or(context.broker.synced(), |(last, _)| *last) < point {
            self.deferred.push_back((point, Vec::new()));
        }
        let Some((_, frames)) = self.deferred.back_mut() else {
            return write(connection.outbox.buffer());
        };
        let size = frames.len();
        write(frames);
        connection.deferred_output += frames.len() - size;
        connection.wants_flush_after_sync = true;
    }
}

//! The session window: how many `transfer` frames each side may still send.
//!
//! The broker's own window is never the limit, since it simply stops reading when it must. The
//! client's window can close in the middle of a message, whose rest is then held until it opens.

use std::sync::Arc;

use super::codec::{Begin, Binary, Field, Flow, Transfer, frame};
use super::message::Outgoing;
use crate::outbox::Outbox;

/// The broker's window. Every `flow` gives it anew, and link credit causes one long before it closes.
const WINDOW: u32 = i32::MAX as u32;

/// More than a frame's head and any `transfer` that the broker writes.
const TRANSFER_OVERHEAD: usize = 48;

pub struct Transfers {
    pub channel: u16,
    max_payload: usize,
    /// These count frames, and wrap round.
    next_incoming_id: u32,
    next_outgoing_id: u32,
    /// How many more frames the client will take.
    client_window: u32,
    /// The core's id of the last delivery. It counts from 1, and the id on the wire from 0.
    last_delivery_id: u64,
    held: Option<Held>,
}

/// The rest of a message whose first frames have been sent.
struct Held {
    handle: u32,
    bytes: Vec<u8>,
    sent: usize,
}

impl Transfers {
    pub fn new(channel: u16, begin: &Begin, max_frame_size: u32) -> Self {
        Self {
            channel,
            max_payload: max_frame_size as usize - TRANSFER_OVERHEAD,
            next_incoming_id: begin.next_outgoing_id,
            next_outgoing_id: 0,
            client_window: begin.incoming_window,
            last_delivery_id: 0,
            held: None,
        }
    }

    /// The broker's answer to the client's `begin`.
    pub fn begin(&self, handle_max: u32) -> Begin {
        let (remote_channel, handle_max) = (Some(self.channel), Some(handle_max));
        Begin {
            remote_channel,
            next_outgoing_id: 0,
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            handle_max,
        }
    }

    /// A `flow` with the session's part filled in.
    pub fn flow(&self) -> Flow<'static> {
        Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            ..Default::default()
        }
    }

    /// Writes a frame on the session's channel.
    pub fn write<'a>(&self, performative: impl Field<'a>, outbox: &mut Outbox) {
        frame::write(outbox.buffer(), self.channel, performative);
    }

    /// Whether another message can be started.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.client_window > 0
    }

    pub fn memory(&self) -> usize {
        self.held.as_ref().map_or(0, |held| held.bytes.len())
    }

    #[inline]
    pub fn count_incoming(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
    }

    /// Takes note of the client's window, and sends as much of a held message as that allows.
    pub fn handle_flow(&mut self, flow: &Flow, outbox: &mut Outbox) {
        // The frames that were on their way when the client wrote this come out of its window.
        let in_flight = self.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        self.client_window = flow.incoming_window.saturating_sub(in_flight);
        let Some(mut held) = self.held.take() else { return };
        let mut rest = Outgoing { before: &held.bytes[held.sent..], body: &[], after: &[] };
        self.write_frames(
            Transfer { handle: held.handle, ..Default::default() },
            &mut rest,
            None,
            outbox,
        );
        held.sent = held.bytes.len() - rest.size();
        self.held = (held.sent < held.bytes.len()).then_some(held);
    }

    /// Sends a message, for which there must be room. `id` is the core's id of the delivery.
    #[inline]
    pub fn send(
        &mut self,
        (handle, id, settled): (u32, u64, bool),
        mut message: Outgoing,
        shared: Option<&Arc<Vec<u8>>>,
        outbox: &mut Outbox,
    ) {
        self.last_delivery_id = id;
        let wire_id = (id - 1) as u32;
        let tag = wire_id.to_be_bytes();
        let transfer = Transfer {
            handle,
            delivery_id: Some(wire_id),
            delivery_tag: Some(Binary(&tag)),
            message_format: Some(0),
            settled,
            ..Default::default()
        };
        self.write_frames(transfer, &mut message, shared, outbox);
        if message.size() > 0 {
            self.held = Some(Held {
                handle,
                bytes: [message.before, message.body, message.after].concat(),
                sent: 0,
            });
        }
    }

    /// Drops what is held of a message, if it is for the link that has ended.
    pub fn forget_link(&mut self, handle: u32) {
        self.held.take_if(|held| held.handle == handle);
    }

    /// The core's id of the latest delivery that had this id on the wire, if any had.
    #[inline]
    pub fn delivery_id(&self, wire_id: u32) -> Option<u64> {
        let age = (self.last_delivery_id as u32).wrapping_sub(wire_id).wrapping_sub(1);
        self.last_delivery_id.checked_sub(age.into())
    }

    /// Writes frames until the message or the window is used up, and leaves the rest in `message`.
    #[inline]
    fn write_frames(
        &mut self,
        transfer: Transfer,
        message: &mut Outgoing,
        shared: Option<&Arc<Vec<u8>>>,
        outbox: &mut Outbox,
    ) {
        while self.client_window > 0 && message.size() > 0 {
            let piece = message.take(self.max_payload);
            let transfer = Transfer { more: message.size() > 0, ..transfer };
            frame::write_start(outbox.buffer(), frame::AMQP, self.channel, transfer, piece.size());
            outbox.raw(piece.before);
            outbox.body(piece.body, shared.filter(|_| !piece.body.is_empty()));
            outbox.raw(piece.after);
            self.client_window -= 1;
            self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        }
    }
}

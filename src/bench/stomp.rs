//! The generator's STOMP connection.
//!
//! `--confirm` asks for a receipt for each message. STOMP has no command that declares or deletes
//! a queue, so a run's queues are made as durable subscriptions, and removed as such.

use super::Result;
use super::client::{Client, Event, Plan, Role, headers, write_padding};
use super::ledger::Stamp;
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::protocols::stomp::frame::{Decoder, FRAME_END, Frame, FrameWriter, count_heart_beats};
use crate::time::Moment;

pub struct Stomp<'a> {
    plan: &'a Plan,
    role: Role,
    outbox: Outbox,
    decoder: Decoder,
    /// A publisher's command and the headers that all its messages share.
    send_head: Vec<u8>,
    published: u64,
    unacked: u64,
}

impl<'a> Client<'a> for Stomp<'a> {
    type Inbox = Inbox;

    fn connect(plan: &'a Plan, role: Role, _: Moment) -> Result<Self> {
        plan.check_is_plain_queueing("STOMP")?;
        let (url, mut outbox) = (&plan.url, Outbox::default());
        FrameWriter::new(outbox.buffer(), "CONNECT")
            .header("accept-version", "1.2")
            .header("host", &url.vhost)
            .header("login", &url.user)
            .header("passcode", &url.password)
            .finish(b"");
        let (decoder, send_head) = (Decoder::default(), send_head(plan, role));
        Ok(Self { plan, role, outbox, decoder, send_head, published: 0, unacked: 0 })
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn handle_input(
        &mut self,
        inbox: &mut Inbox,
        mut report: impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        loop {
            let heart_beats = count_heart_beats(inbox.unread());
            inbox.take(heart_beats);
            let decoded = self.decoder.decode(inbox.unread(), usize::MAX);
            let Some(frame) = decoded.map_err(|error| error.detail)? else { break };
            let size = frame.bytes.len();
            self.handle_frame(frame, &mut report)?;
            inbox.take(size);
        }
        Ok(())
    }

    fn start_consuming(&mut self) -> bool {
        let Role::Consumer { queue, .. } = self.role else { return false };
        let ack = if self.plan.workload.ack == 0 { "auto" } else { "client" };
        self.subscribe(queue, ack).header("receipt", "ready").finish(b"");
        true
    }

    fn publish(&mut self, stamp: &[u8; Stamp::SIZE]) {
        let (workload, out) = (&self.plan.workload, self.outbox.buffer());
        let mut frame = FrameWriter::new(out, &self.send_head);
        if workload.confirm > 0 {
            frame.number("receipt", self.published);
        }
        frame.start_body(workload.size);
        out.extend_from_slice(stamp);
        write_padding(out, workload);
        out.extend_from_slice(FRAME_END);
        self.published += 1;
    }

    fn close(&mut self) -> bool {
        FrameWriter::new(self.outbox.buffer(), "DISCONNECT")
            .header("receipt", "closed")
            .finish(b"");
        true
    }
}

impl Stomp<'_> {
    fn handle_frame(
        &mut self,
        frame: Frame,
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        if let Some(server) = frame.header("server").filter(|_| frame.command == "CONNECTED") {
            report(Event::Identified(&server.replace('/', " ")))?;
        }
        match (frame.command, self.role) {
            ("MESSAGE", Role::Consumer { .. }) => {
                self.unacked += 1;
                if self.unacked == self.plan.workload.ack {
                    let id = frame.header("ack").ok_or("a message has no ack header")?;
                    FrameWriter::new(self.outbox.buffer(), "ACK").header("id", id).finish(b"");
                    self.unacked = 0;
                }
                report(Event::Message(frame.body))
            }
            ("RECEIPT", _) => match frame.header("receipt-id").unwrap_or_default() {
                "ready" => report(Event::Ready),
                "closed" => report(Event::Closed),
                number => {
                    number.parse().map(|number| report(Event::Confirmed(number..number + 1)))?
                }
            },
            ("CONNECTED", Role::SetUp | Role::CleanUp) => {
                (0..self.plan.workload.queues).for_each(|queue| self.declare_or_delete(queue));
                Ok(())
            }
            ("CONNECTED", Role::Publisher { queue, .. }) if self.plan.workload.side.is_some() => {
                // A SEND to a missing queue gets its receipt, but a SUBSCRIBE is refused.
                self.subscribe(queue, "client").finish(b"");
                let mut unsubscribe = FrameWriter::new(self.outbox.buffer(), "UNSUBSCRIBE");
                unsubscribe.header("id", "0").header("receipt", "ready").finish(b"");
                Ok(())
            }
            ("CONNECTED", _) => report(Event::Ready),
            // RabbitMQ reports a message that was on its way when its subscription ended.
            ("ERROR", Role::CleanUp)
                if frame.header("message") == Some("Subscription not found") =>
            {
                Ok(())
            }
            ("ERROR", _) => Err(String::from_utf8_lossy(frame.body).trim().into()),
            _ => Ok(()),
        }
    }

    /// Begins a SUBSCRIBE frame.
    fn subscribe(&mut self, queue: usize, ack: &str) -> FrameWriter<'_> {
        let workload = &self.plan.workload;
        let mut frame = FrameWriter::new(self.outbox.buffer(), "SUBSCRIBE");
        frame.header("destination", "/amq/queue/").append(self.plan.queue(queue));
        frame.header("id", "0").header("ack", ack).number("prefetch-count", workload.prefetch);
        if workload.is_stream() {
            frame.header("x-stream-offset", workload.stream_offset());
        }
        frame
    }

    fn declare_or_delete(&mut self, index: usize) {
        let (workload, queue) = (&self.plan.workload, self.plan.queue(index));
        let mut subscribe = FrameWriter::new(self.outbox.buffer(), "SUBSCRIBE");
        subscribe.header("id", &queue).header("x-queue-name", &queue);
        subscribe.header("destination", "/topic/").append(&queue);
        subscribe.header("durable", "true").header("auto-delete", "false");
        for (name, value) in workload.queue_arguments.as_table().iter() {
            subscribe.header(name, value.to_string());
        }
        subscribe.header("ack", "client").header("prefetch-count", "1").finish(b"");

        let mut unsubscribe = FrameWriter::new(self.outbox.buffer(), "UNSUBSCRIBE");
        unsubscribe.header("id", &queue).header("x-queue-name", &queue);
        unsubscribe.header("durable", (self.role == Role::CleanUp).to_string());
        if index + 1 == workload.queues {
            unsubscribe.header("receipt", "ready");
        }
        unsubscribe.finish(b"");
    }
}

fn send_head(plan: &Plan, role: Role) -> Vec<u8> {
    let (Role::Publisher { queue, .. }, mut head) = (role, Vec::new()) else { return Vec::new() };
    let mut frame = FrameWriter::new(&mut head, "SEND");
    frame.header("destination", "/amq/queue/").append(plan.queue(queue));
    if plan.workload.persistent {
        frame.header("persistent", "true");
    }
    if let Some(priority) = plan.workload.priority {
        frame.number("priority", priority);
    }
    for (name, value) in headers(&plan.workload) {
        frame.header(name, value);
    }
    head
}

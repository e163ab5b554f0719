//! The generator's AMQP 1.0 connection: one session, with one link or a pair for management.
//!
//! `--confirm` publishes unsettled, `--ack` consumes unsettled, and `--prefetch` is link credit.

use super::Result;
use super::client::{Client, Event, Plan, Role, headers, write_padding};
use super::ledger::Stamp;
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::protocols::amqp10::address::{MANAGEMENT, queue_address};
use crate::protocols::amqp10::codec::frame::{self, Frame};
use crate::protocols::amqp10::codec::{self, *};
use crate::protocols::amqp10::message::{Section, Sections, write_table};
use crate::time::Moment;

/// The session window, and the credit of a consumer without `--prefetch`.
const WINDOW: u32 = 1 << 20;
/// More than any transfer performative of this client takes, with its frame's head.
const TRANSFER_OVERHEAD: usize = 64;
const SENDING: u32 = 0;
const RECEIVING: u32 = 1;

/// Counts that go up, and the limits that the other side has set for them.
#[derive(Default)]
struct Counts {
    frames_sent: u32,
    frame_limit: u32,
    published: u64,
    /// The delivery count of the sending link at which its credit is used up.
    publish_limit: u32,
    frames_received: u32,
    received: u32,
    acked: u32,
    /// The value of `acked` when credit was last given.
    granted: u32,
}

pub struct Amqp10<'a> {
    plan: &'a Plan,
    role: Role,
    outbox: Outbox,
    max_frame_size: usize,
    counts: Counts,
    /// A publisher's whole message, in which the stamp is replaced.
    message: Vec<u8>,
    /// The frames so far of a message that is arriving.
    partial: Vec<u8>,
    last_sign_of_life: Moment,
}

impl<'a> Client<'a> for Amqp10<'a> {
    type Inbox = Inbox;

    fn connect(plan: &'a Plan, role: Role, now: Moment) -> Result<Self> {
        plan.check_is_plain_queueing("AMQP 1.0")?;
        let (mut outbox, login) =
            (Outbox::default(), format!("\0{}\0{}", plan.url.user, plan.url.password));
        outbox.raw(frame::SASL_HEADER);
        let initial_response = Some(Binary(login.as_bytes()));
        frame::write_sasl(
            outbox.buffer(),
            SaslInit { mechanism: Symbol("PLAIN"), initial_response },
        );
        let (counts, partial) = Default::default();
        let (message, max_frame_size) = (message(plan, role), frame::MIN_MAX_SIZE as usize);
        Ok(Self {
            plan,
            role,
            outbox,
            max_frame_size,
            counts,
            message,
            partial,
            last_sign_of_life: now,
        })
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
            if [frame::SASL_HEADER, frame::AMQP_HEADER]
                .iter()
                .any(|header| inbox.unread().starts_with(*header))
            {
                inbox.take(frame::HEAD_SIZE);
            }
            let Some(frame) = Frame::split(inbox.unread(), u32::MAX)? else { break };
            let size = frame.size;
            if !frame.body.is_empty() {
                let (performative, payload) = frame.decode()?;
                self.handle(performative, payload, &mut report)?;
            }
            inbox.take(size);
        }
        let (credit, counts) = (self.link_credit(), &self.counts);
        if counts.acked.wrapping_sub(counts.granted) >= credit.div_ceil(2).min(WINDOW / 64) {
            self.grant_credit();
        }
        Ok(())
    }

    fn handle_timeout(&mut self, now: Moment) -> Result<()> {
        if now.since(self.last_sign_of_life).as_secs() >= 5 && self.counts.frame_limit > 0 {
            self.last_sign_of_life = now;
            self.outbox.raw(&frame::EMPTY);
        }
        Ok(())
    }

    fn start_consuming(&mut self) -> bool {
        self.grant_credit();
        false // Its link is attached already.
    }

    fn credit(&self) -> u64 {
        let counts = &self.counts;
        let frames_each =
            self.message.len().div_ceil(self.max_frame_size - TRANSFER_OVERHEAD).max(1);
        let by_window = counts.frame_limit.wrapping_sub(counts.frames_sent) / frames_each as u32;
        counts.publish_limit.wrapping_sub(counts.published as u32).min(by_window).into()
    }

    fn publish(&mut self, stamp: &[u8; Stamp::SIZE]) {
        let mut message = std::mem::take(&mut self.message);
        let body_start = message.len() - self.plan.workload.size;
        message[body_start..][..Stamp::SIZE].copy_from_slice(stamp);
        self.transfer(&message, self.plan.workload.confirm == 0);
        self.message = message;
    }

    fn close(&mut self) -> bool {
        self.send(Close::default());
        true
    }
}

impl Amqp10<'_> {
    fn send<'b>(&mut self, performative: impl Field<'b>) {
        frame::write(self.outbox.buffer(), 0, performative);
    }

    fn is_managing(&self) -> bool {
        matches!(self.role, Role::SetUp | Role::CleanUp)
    }

    fn handle(
        &mut self,
        performative: Performative,
        payload: &[u8],
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        match performative {
            Performative::Transfer(transfer) => {
                self.counts.frames_received = self.counts.frames_received.wrapping_add(1);
                if !transfer.more && self.partial.is_empty() {
                    return self.handle_message(payload, report);
                }
                self.partial.extend_from_slice(payload);
                if !transfer.more {
                    let whole = std::mem::take(&mut self.partial);
                    self.handle_message(&whole, report)?;
                }
            }
            Performative::Disposition(Disposition { first, last, state, .. }) => {
                let Some(DeliveryState::Accepted(_)) = state else {
                    return Err(format!("the broker did not accept a message: {state:?}").into());
                };
                // Delivery ids wrap, so each stands for the latest publish that had it.
                let published = self.counts.published;
                let number =
                    |id: u32| published.saturating_sub((published as u32).wrapping_sub(id).into());
                report(Event::Confirmed(number(first)..number(last.unwrap_or(first)) + 1))?;
            }
            Performative::Flow(flow) => {
                let had_credit = self.counts.publish_limit > 0;
                self.counts.frame_limit =
                    flow.next_incoming_id.unwrap_or(0).wrapping_add(flow.incoming_window);
                if let (Some(SENDING), Some(credit)) = (flow.handle, flow.link_credit) {
                    self.counts.publish_limit =
                        flow.delivery_count.unwrap_or(0).wrapping_add(credit);
                    match (had_credit, self.is_managing()) {
                        (true, _) => {}
                        (false, true) => self.send_request(),
                        (false, false) => report(Event::Ready)?,
                    }
                }
            }
            Performative::SaslOutcome(SaslOutcome { code: 0 }) => self.open(),
            Performative::SaslOutcome(_) => Err("the broker refused the login")?,
            Performative::Open(open) => {
                self.max_frame_size = open.max_frame_size.unwrap_or(u32::MAX) as usize;
                let about = ["product", "version"]
                    .map(|name| open.properties.get(name).and_then(Value::as_text));
                let about = about.map(|text| text.unwrap_or(b"unknown")).join(&b' ');
                report(Event::Identified(&String::from_utf8_lossy(&about)))?;
            }
            Performative::Begin(begin) => {
                (self.counts.frame_limit, self.counts.frames_received) =
                    (begin.incoming_window, begin.next_outgoing_id);
                match self.role {
                    Role::Idle { .. } => report(Event::Ready)?,
                    _ => self.attach_links(),
                }
            }
            Performative::Attach(Attach { role: codec::Role::Sender, source: Some(_), .. })
                if !self.is_managing() =>
            {
                report(Event::Ready)?;
            }
            Performative::Close(Close { error: Some(error) })
            | Performative::End(End { error: Some(error) })
            | Performative::Detach(Detach { error: Some(error), .. }) => {
                Err(format!("{}: {}", error.condition.0, error.description.unwrap_or_default()))?;
            }
            Performative::Close(_) => report(Event::Closed)?,
            _ => {}
        }
        Ok(())
    }

    fn handle_message(
        &mut self,
        message: &[u8],
        report: &mut impl FnMut(Event) -> Result<()>,
    ) -> Result<()> {
        let (sections, counts) = (Sections::parse(message)?, &mut self.counts);
        counts.received = counts.received.wrapping_add(1);
        let (first, last) = (counts.acked, Some(counts.received.wrapping_sub(1)));
        let batch = if self.is_managing() { 0 } else { self.plan.workload.ack };
        if u64::from(self.counts.received.wrapping_sub(first)) >= batch {
            self.counts.acked = self.counts.received;
            if batch > 0 {
                let state = Some(DeliveryState::Accepted(Accepted {}));
                self.send(Disposition {
                    role: codec::Role::Receiver,
                    first,
                    last,
                    settled: true,
                    state,
                });
            }
        }
        match (sections.properties.subject, sections.value) {
            (None, Value::Binary(body)) => return report(Event::Message(body)),
            (Some(status), _) if status.starts_with('2') => {}
            (_, body) => {
                Err(String::from_utf8_lossy(body.as_text().unwrap_or(b"an unexpected message")))?
            }
        }
        if self.counts.received as usize == self.plan.workload.queues {
            return report(Event::Ready);
        }
        self.send_request();
        Ok(())
    }

    fn open(&mut self) {
        let (container_id, host) = (&self.plan.name, format!("vhost:{}", self.plan.url.vhost));
        self.outbox.raw(frame::AMQP_HEADER);
        self.send(Open { container_id, hostname: Some(&host), ..Default::default() });
        self.send(Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Default::default() });
    }

    fn attach_links(&mut self) {
        let workload = &self.plan.workload;
        match self.role {
            Role::Publisher { queue, .. } => {
                self.attach(
                    SENDING,
                    &queue_address(&self.plan.queue(queue)),
                    workload.confirm == 0,
                );
            }
            Role::Consumer { queue, .. } => {
                self.attach(RECEIVING, &queue_address(&self.plan.queue(queue)), workload.ack == 0);
            }
            _ => {
                self.attach(SENDING, MANAGEMENT, true);
                self.attach(RECEIVING, MANAGEMENT, true);
                self.grant_credit();
            }
        }
    }

    fn attach(&mut self, handle: u32, address: &str, is_settled: bool) {
        let mut paired = Vec::new();
        Compound::map(&mut paired).entry(Value::symbol("paired"), Value::Boolean(true));
        let address = Some(address);
        self.send(Attach {
            name: "bench",
            handle,
            role: if handle == SENDING { codec::Role::Sender } else { codec::Role::Receiver },
            snd_settle_mode: Some(if is_settled { SENDER_SETTLED } else { SENDER_UNSETTLED }),
            source: Some(Source { address, ..Default::default() }),
            target: Some(TargetTerminus::Target(Target { address, ..Default::default() })),
            initial_delivery_count: Some(0),
            properties: Value::decode(&paired),
            ..Default::default()
        });
    }

    fn link_credit(&self) -> u32 {
        match self.plan.workload.prefetch {
            0 => WINDOW,
            prefetch => prefetch.into(),
        }
    }

    fn grant_credit(&mut self) {
        self.counts.granted = self.counts.acked;
        let Counts { frames_received, frames_sent, received, acked, .. } = self.counts;
        self.send(Flow {
            next_incoming_id: Some(frames_received),
            incoming_window: u32::MAX / 2,
            next_outgoing_id: frames_sent,
            outgoing_window: WINDOW,
            handle: Some(RECEIVING),
            delivery_count: Some(received),
            link_credit: Some(self.link_credit().saturating_sub(received.wrapping_sub(acked))),
            ..Default::default()
        });
    }

    /// Declares or deletes the next queue.
    fn send_request(&mut self) {
        let (workload, mut request) = (&self.plan.workload, Vec::new());
        let properties = MessageProperties {
            message_id: Value::Ulong(self.counts.published),
            to: Some(&queue_address(&self.plan.queue(self.counts.published as usize))),
            subject: Some(if self.role == Role::SetUp { "PUT" } else { "DELETE" }),
            reply_to: Some("$me"),
            ..Default::default()
        };
        properties.write(&mut request);
        write_descriptor(&mut request, Section::Value as u8);
        if self.role == Role::SetUp {
            let mut body = Compound::map(&mut request);
            body.entry(Value::string("durable"), Value::Boolean(workload.is_durable()));
            let arguments = workload.queue_arguments.as_table();
            write_table(body.key(Value::string("arguments")), arguments, Value::String);
        } else {
            Value::Null.write(&mut request);
        }
        self.transfer(&request, true);
    }

    fn transfer(&mut self, message: &[u8], settled: bool) {
        let id = self.counts.published as u32;
        let tag = id.to_be_bytes();
        let mut pieces = message.chunks(self.max_frame_size - TRANSFER_OVERHEAD).peekable();
        while let Some(piece) = pieces.next() {
            let transfer = Transfer {
                handle: SENDING,
                delivery_id: Some(id),
                delivery_tag: Some(Binary(&tag)),
                message_format: Some(0),
                settled,
                more: pieces.peek().is_some(),
                ..Default::default()
            };
            frame::write_start(self.outbox.buffer(), frame::AMQP, 0, transfer, piece.len());
            self.outbox.raw(piece);
            self.counts.frames_sent = self.counts.frames_sent.wrapping_add(1);
        }
        self.counts.published += 1;
    }
}

fn message(plan: &Plan, role: Role) -> Vec<u8> {
    let (workload, mut message) = (&plan.workload, Vec::new());
    if let Role::Publisher { .. } = role {
        Header { durable: workload.persistent, priority: workload.priority, ..Default::default() }
            .write(&mut message);
        if workload.headers > 0 {
            write_descriptor(&mut message, Section::ApplicationProperties as u8);
            let mut map = Compound::map(&mut message);
            for (name, value) in headers(workload) {
                map.entry(Value::string(&name), Value::string(value));
            }
        }
        write_descriptor(&mut message, Section::Data as u8);
        write_binary_prefix(&mut message, workload.size);
        message.extend_from_slice(&[0; Stamp::SIZE]);
        write_padding(&mut message, workload);
    }
    message
}

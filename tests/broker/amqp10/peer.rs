//! A client that sends one frame at a time, and shows what comes back as short lines of text.

use leveret::demo::ClientId;
use leveret::protocols::amqp10::codec::frame::{self, Frame};
use leveret::protocols::amqp10::codec::*;
use leveret::protocols::amqp10::message::Section;

use crate::world::*;

pub const ACCEPTED: DeliveryState = DeliveryState::Accepted(Accepted {});
pub const RELEASED: DeliveryState = DeliveryState::Released(Released {});
pub const REJECTED: DeliveryState = DeliveryState::Rejected(Rejected { error: None });

pub struct Peer {
    pub id: ClientId,
    /// The messages that have arrived whole, encoded.
    pub messages: Vec<Vec<u8>>,
    pub window: u32,
    partial: Vec<u8>,
    frames_received: u32,
    next_delivery_id: u32,
}

impl Peer {
    /// Only opens a socket.
    pub fn new(world: &mut World) -> Self {
        let id = world.open_raw_socket("amqp");
        Self {
            id,
            messages: Vec::new(),
            window: 1 << 20,
            partial: Vec::new(),
            frames_received: 0,
            next_delivery_id: 0,
        }
    }

    pub fn log_in(&mut self, world: &mut World, mechanism: &str, response: &[u8]) -> Vec<String> {
        let mut bytes = frame::SASL_HEADER.to_vec();
        frame::write_sasl(
            &mut bytes,
            SaslInit { mechanism: Symbol(mechanism), initial_response: Some(Binary(response)) },
        );
        self.send_bytes(world, &bytes)
    }

    /// Logs in anonymously and sends `open`.
    pub fn open(&mut self, world: &mut World, open: Open) -> Vec<String> {
        self.log_in(world, "ANONYMOUS", b"");
        self.send_bytes(world, frame::AMQP_HEADER);
        self.send(world, open)
    }

    pub fn begin(&mut self, world: &mut World) {
        assert_eq!(
            self.send(world, Begin { incoming_window: self.window, ..Default::default() }),
            ["begin"]
        );
    }

    /// With a session on channel 0.
    pub fn connect(world: &mut World) -> Self {
        let mut peer = Self::new(world);
        assert_eq!(peer.open(world, Open::default()), ["open"]);
        peer.begin(world);
        peer
    }

    /// With a link 0 that sends to `address`.
    pub fn publisher(world: &mut World, address: Option<&str>) -> Self {
        let mut peer = Self::connect(world);
        assert_eq!(peer.send(world, sender(0, address))[1], "flow 0: count 0, credit 16384");
        peer
    }

    /// With a link 1 that receives from `address`, and has no credit yet.
    pub fn consumer(world: &mut World, address: &str) -> Self {
        let mut peer = Self::connect(world);
        assert_eq!(peer.send(world, receiver(1, address)), [format!("attach 1 {address}")]);
        peer
    }

    pub fn send<'a>(&mut self, world: &mut World, performative: impl Field<'a>) -> Vec<String> {
        self.send_with(world, performative, b"")
    }

    pub fn send_with<'a>(
        &mut self,
        world: &mut World,
        performative: impl Field<'a>,
        payload: &[u8],
    ) -> Vec<String> {
        self.send_bytes(world, &encode_frame(performative, payload))
    }

    /// The next unsettled transfer on a link.
    pub fn transfer(&mut self, handle: u32) -> Transfer<'static> {
        self.next_delivery_id += 1;
        Transfer {
            handle,
            delivery_id: Some(self.next_delivery_id - 1),
            delivery_tag: Some(Binary(b"t")),
            ..Default::default()
        }
    }

    pub fn publish(&mut self, world: &mut World, message: &[u8]) -> Vec<String> {
        let transfer = self.transfer(0);
        self.send_with(world, transfer, message)
    }

    /// A `flow` for link 1.
    pub fn flow(&self, delivery_count: u32, credit: u32) -> Flow<'static> {
        Flow {
            next_incoming_id: Some(self.frames_received),
            incoming_window: self.window,
            handle: Some(1),
            delivery_count: Some(delivery_count),
            link_credit: Some(credit),
            ..Default::default()
        }
    }

    pub fn grant(&mut self, world: &mut World, delivery_count: u32, credit: u32) -> Vec<String> {
        self.send(world, self.flow(delivery_count, credit))
    }

    pub fn settle(
        &mut self,
        world: &mut World,
        first: u32,
        last: u32,
        state: DeliveryState,
    ) -> Vec<String> {
        self.send(
            world,
            Disposition {
                role: Role::Receiver,
                first,
                last: Some(last),
                settled: true,
                state: Some(state),
            },
        )
    }

    pub fn heard(&mut self, world: &mut World) -> Vec<String> {
        self.send_bytes(world, b"")
    }

    pub fn send_bytes(&mut self, world: &mut World, bytes: &[u8]) -> Vec<String> {
        let (output, mut lines) = (world.exchange_bytes(self.id, bytes), Vec::new());
        let mut rest = &output[..];
        while !rest.is_empty() {
            if let [b'A', b'M', b'Q', b'P', id, _, _, _, after @ ..] = rest {
                lines.push(format!("header {id}"));
                rest = after;
                continue;
            }
            let frame = Frame::split(rest, u32::MAX).unwrap().unwrap();
            lines.push(if frame.body.is_empty() { "empty".into() } else { self.describe(frame) });
            rest = &rest[frame.size..];
        }
        lines
    }

    /// The last message that has arrived, as text.
    pub fn last_message(&self) -> String {
        show_all(self.messages.last().unwrap())
    }

    fn describe(&mut self, frame: Frame) -> String {
        let cause = |error: Option<ErrorRecord>| {
            error.map_or(String::new(), |it| {
                format!(" {}: {}", it.condition.0, it.description.unwrap_or_default())
            })
        };
        let (performative, payload) = frame.decode().unwrap();
        match performative {
            Performative::Transfer(Transfer { handle, delivery_id, settled, more, .. }) => {
                self.frames_received += 1;
                self.partial.extend_from_slice(payload);
                self.messages.extend((!more).then(|| std::mem::take(&mut self.partial)));
                let id = delivery_id.map_or("continued".into(), |id| id.to_string());
                format!(
                    "transfer {handle}: {id}{}{}",
                    if settled { " settled" } else { "" },
                    if more { " more" } else { "" }
                )
            }
            Performative::Disposition(Disposition { first, last, state: Some(state), .. }) => {
                let error = if let DeliveryState::Rejected(it) = state { it.error } else { None };
                format!("{} {first}-{}{}", state.name(), last.unwrap_or(first), cause(error))
            }
            Performative::Flow(Flow {
                handle: Some(handle),
                delivery_count,
                link_credit,
                available,
                drain,
                ..
            }) => {
                let available =
                    available.map_or(String::new(), |count| format!(", available {count}"));
                let (count, credit) = (delivery_count.unwrap(), link_credit.unwrap());
                format!(
                    "flow {handle}: count {count}, credit {credit}{available}{}",
                    if drain { ", drained" } else { "" }
                )
            }
            Performative::Attach(Attach { handle, role, source, target, .. }) => {
                let address = match (role, source, target) {
                    (Role::Sender, Some(source), _) => source.address,
                    (Role::Receiver, _, Some(TargetTerminus::Target(target))) => target.address,
                    _ => Some("refused"),
                };
                format!("attach {handle} {}", address.unwrap_or("anywhere"))
            }
            Performative::Detach(Detach { handle, error, .. }) => {
                format!("detach {handle}{}", cause(error))
            }
            Performative::End(End { error }) | Performative::Close(Close { error }) => {
                format!("{}{}", performative.name(), cause(error))
            }
            Performative::SaslMechanisms(offer) => format!("mechanisms {}", show(offer.mechanisms)),
            Performative::SaslOutcome(outcome) => format!("outcome {}", outcome.code),
            other => other.name().into(),
        }
    }
}

pub fn encode_frame<'a>(performative: impl Field<'a>, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::write_start(&mut bytes, frame::AMQP, 0, performative, payload.len());
    [&bytes, payload].concat()
}

pub fn sender(handle: u32, address: Option<&str>) -> Attach<'_> {
    let target = Some(TargetTerminus::Target(Target { address, ..Default::default() }));
    Attach {
        name: "link",
        handle,
        role: Role::Sender,
        target,
        initial_delivery_count: Some(0),
        ..Default::default()
    }
}

pub fn receiver(handle: u32, address: &str) -> Attach<'_> {
    let source = Some(Source { address: Some(address), ..Default::default() });
    Attach { name: "link", handle, role: Role::Receiver, source, ..Default::default() }
}

pub fn section(section: Section, value: Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_descriptor(&mut bytes, section as u8);
    value.write(&mut bytes);
    bytes
}

pub fn data(body: &str) -> Vec<u8> {
    section(Section::Data, Value::Binary(body.as_bytes()))
}

pub fn durable(body: &str) -> Vec<u8> {
    [Header { durable: true, ..Default::default() }.to_bytes(), data(body)].concat()
}

/// An encoded map.
pub fn map(entries: &[(Value, Value)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut map = Compound::map(&mut bytes);
    entries.iter().for_each(|&(key, value)| map.entry(key, value));
    drop(map);
    bytes
}

/// Each of the values in `bytes`, such as the sections of a message.
pub fn show_all(bytes: &[u8]) -> String {
    let (mut reader, mut values) = (Reader::new(bytes), Vec::new());
    while !reader.rest().is_empty() {
        values.push(show(reader.value().unwrap()));
    }
    values.join(" ")
}

pub fn show(value: Value) -> String {
    let join = |items: Vec<String>| items.join(", ");
    match value {
        Value::Null => "_".into(),
        Value::Boolean(boolean) => boolean.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::String(text) => format!("'{}'", text.escape_ascii()),
        Value::Symbol(text) => text.escape_ascii().to_string(),
        Value::Binary(bytes) => format!("b'{}'", bytes.escape_ascii()),
        Value::List(items) | Value::Array(items) => {
            format!("[{}]", join(items.map(|item| show(item.unwrap())).collect()))
        }
        Value::Map(items) => {
            let entries = items.entries().map(Result::unwrap);
            format!(
                "{{{}}}",
                join(
                    entries.map(|(key, value)| format!("{}: {}", show(key), show(value))).collect()
                )
            )
        }
        Value::Described(described) => {
            let (descriptor, value) = described.open().unwrap();
            let names = [
                "header",
                "delivery",
                "annotations",
                "properties",
                "application",
                "data",
                "sequence",
                "value",
                "footer",
            ];
            let name = (0x70..).zip(names).find(|(code, _)| descriptor == Descriptor::Code(*code));
            format!("{}{}", name.map_or("described", |(_, name)| name), show(value))
        }
        other => format!("{other:?}"),
    }
}

//! Any bytes on a connection, before or after its login. The broker must answer in sound frames,
//! and keep nothing of the connection once it is gone.
//!
//! The first byte says how far the handshake has come. The rest is pieces: a byte that chooses how
//! each is wrapped, a length, and that many bytes. Wrapping gets a mutation past the framing.

#![no_main]

use leveret::message::{LongString, TableBuf};
use leveret::outbox::Outbox;
use leveret::protocols::amqp::codec::frame::{self, Frame, PROTOCOL_HEADER};
use leveret::protocols::amqp::codec::method::*;
use leveret::protocols::amqp::codec::{Content, Method};
use leveret_fuzz::{converse, peer};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&progress, data)) = data.split_first() else { return };
    converse(peer(), opening(progress % 8), data, wrap, check_frames);
});

fn opening(progress: u8) -> Vec<u8> {
    let response = LongString(b"\0guest\0guest");
    let steps: [&dyn Fn(&mut Outbox); 5] = [
        &|out| out.raw(PROTOCOL_HEADER),
        &|out| {
            out.method(0, ConnectionStartOk { mechanism: "PLAIN", response, ..Default::default() })
        },
        &|out| out.method(0, ConnectionTuneOk { channel_max: 9, frame_max: 4096, heartbeat: 1 }),
        &|out| out.method(0, ConnectionOpen { virtual_host: "/", ..Default::default() }),
        &set_up,
    ];
    let mut outbox = Outbox::default();
    steps.iter().take(progress.into()).for_each(|step| step(&mut outbox));
    outbox.take_bytes()
}

/// Two channels, and a queue `q` whose dead letters come back to it.
fn set_up(outbox: &mut Outbox) {
    let arguments = TableBuf::default().with("x-dead-letter-exchange", "amq.topic");
    outbox.method(1, ChannelOpen::default());
    outbox.method(2, ChannelOpen::default());
    outbox.method(
        1,
        QueueDeclare { queue: "q", arguments: arguments.as_table(), ..Default::default() },
    );
    outbox.method(1, QueueBind { exchange: "amq.topic", routing_key: "#", ..Default::default() });
    outbox.method(2, BasicConsume { queue: "q", ..Default::default() });
}

fn wrap(style: u8, piece: &[u8]) -> Vec<u8> {
    let (channel, mut outbox) = (u16::from(style >> 4) % 3, Outbox::default());
    let sized = [&(piece.len() as u32).to_be_bytes(), piece].concat();
    let framed = |kind, payload: &[u8]| {
        let size = (payload.len() as u32).to_be_bytes();
        [&[kind, 0, channel as u8][..], &size, payload, &[frame::END]].concat()
    };
    let mut publish = |properties| {
        outbox.method(channel, BasicPublish { routing_key: b"q", ..Default::default() });
        outbox.content(channel, Content { properties, body: b"body", shared: None }, 4096);
        outbox.take_bytes()
    };
    let with_headers = [&[0x20, 0], &sized[..]].concat();
    match (style % 16, piece) {
        (0, _) => piece.to_vec(),
        (kind @ 1..=3, _) => framed(kind, piece),
        (4, _) => publish(piece),
        (5, _) => publish(&with_headers),
        (6, _) => framed(frame::METHOD, &[b"\0\x32\0\x0a\0\0\x01r\x02", &sized[..]].concat()),
        (7.., [class, method, fields @ ..]) => {
            let mut payload = [&[0, *class, 0, *method], fields, &[0; 16]].concat();
            // The shortest start of it that is a method, so that lengths need not be guessed.
            let whole = (4..payload.len()).find(|&end| Method::parse(&payload[..end]).is_ok());
            payload.truncate(whole.unwrap_or(usize::MAX));
            framed(frame::METHOD, &payload)
        }
        _ => framed(frame::HEARTBEAT, piece),
    }
}

fn check_frames(mut output: &[u8]) {
    while !output.is_empty() && output != PROTOCOL_HEADER {
        let frame = Frame::parse(output, u32::MAX).expect("a sound frame").expect("a whole one");
        assert!(frame.kind != frame::METHOD || Method::parse(frame.payload).is_ok());
        output = &output[frame.size()..];
    }
}

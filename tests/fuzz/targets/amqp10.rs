//! Any bytes on an AMQP 1.0 connection. The broker must answer in sound frames, deliver only sound
//! messages, and keep nothing of the connection once it is gone.
//!
//! The first byte says how far the handshake has come. The rest is pieces: a byte that chooses how
//! each is wrapped, a length, and that many bytes. Wrapping gets a mutation past the framing.

#![no_main]

use leveret::protocols::amqp10::codec::frame::{self, Frame};
use leveret::protocols::amqp10::codec::*;
use leveret::protocols::amqp10::message::Sections;
use leveret_fuzz::{converse, peer};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&progress, data)) = data.split_first() else { return };
    converse(peer(), opening(progress % 8), data, wrap, check_frames);
});

/// With the whole of it, link 0 publishes to a queue from which link 1 consumes, and links 2 and 3
/// are for management.
fn opening(progress: u8) -> Vec<u8> {
    let mut declare =
        MessageProperties { to: Some("/queues/q"), subject: Some("PUT"), ..Default::default() }
            .to_bytes();
    declare.extend(b"\x00\x53\x77\x40");
    let mut log_in = frame::SASL_HEADER.to_vec();
    frame::write_sasl(
        &mut log_in,
        SaslInit { mechanism: Symbol("ANONYMOUS"), ..Default::default() },
    );
    let steps = [
        log_in,
        frame::AMQP_HEADER.to_vec(),
        framed(Open::default(), b""),
        framed(Begin { incoming_window: 1000, ..Default::default() }, b""),
        [link_pair(2, "/management"), transfer(2, &declare), link_pair(0, "/queues/q")].concat(),
    ];
    steps[..steps.len().min(progress.into())].concat()
}

fn link_pair(first: u32, address: &str) -> Vec<u8> {
    let address = Some(address);
    let attach = Attach {
        source: Some(Source { address, ..Default::default() }),
        target: Some(TargetTerminus::Target(Target { address, ..Default::default() })),
        ..Default::default()
    };
    let flow = Flow {
        incoming_window: 1000,
        handle: Some(first + 1),
        link_credit: Some(100),
        ..Default::default()
    };
    [
        framed(Attach { handle: first, ..attach }, b""),
        framed(Attach { handle: first + 1, role: Role::Receiver, ..attach }, b""),
        framed(flow, b""),
    ]
    .concat()
}

fn framed<'a>(performative: impl Field<'a>, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::write_start(&mut bytes, frame::AMQP, 0, performative, payload.len());
    [&bytes, payload].concat()
}

fn transfer(handle: u32, message: &[u8]) -> Vec<u8> {
    framed(Transfer { handle, delivery_id: Some(0), ..Default::default() }, message)
}

fn wrap(style: u8, piece: &[u8]) -> Vec<u8> {
    let (count, items) = piece.split_first().unwrap_or((&0, &[]));
    let compound = |descriptor, code| {
        [&[0, 0x53, descriptor, code, items.len() as u8 + 1, count % 16], items].concat()
    };
    let with_body = |section: Vec<u8>| [&section[..], b"\x00\x53\x75\xa0\x00"].concat();
    match style % 16 {
        0 => piece.to_vec(),
        1 => transfer(0, piece),
        2 => transfer(2, piece),
        3 => transfer(0, &with_body(compound(0x72, 0xc1))),
        4 => transfer(0, &with_body(compound(0x74, 0xc1))),
        5 => transfer(style as u32 >> 7 << 1, &with_body(compound(0x73, 0xc0))),
        6 => [&(piece.len() as u32 + 8).to_be_bytes(), &[2, 0, 0, 0], piece].concat(),
        kind => {
            let performative = compound(0x10 + kind - 7, 0xc0);
            [
                &(performative.len() as u32 + 8).to_be_bytes(),
                &[2, 0, 0, style >> 7],
                &performative[..],
            ]
            .concat()
        }
    }
}

fn check_frames(mut output: &[u8]) {
    while !output.is_empty() {
        if output.starts_with(b"AMQP") {
            output = &output[frame::HEAD_SIZE..];
            continue;
        }
        // With other first bytes the connection is one of AMQP 0-9-1, whose frames begin with 1.
        if output[0] != 0 {
            return;
        }
        let frame = Frame::split(output, u32::MAX).expect("a sound frame").expect("a whole one");
        if !frame.body.is_empty()
            && let (Performative::Transfer(transfer), message) =
                frame.decode().expect("a performative")
            && transfer.delivery_id.is_some()
            && !transfer.more
        {
            Sections::parse(message).expect("a sound message");
        }
        output = &output[frame.size..];
    }
}

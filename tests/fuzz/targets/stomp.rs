//! Any bytes on a STOMP connection. The broker must answer in sound frames, and keep nothing of the
//! connection once it is gone.
//!
//! The first byte says whether it has logged in. The rest is pieces: a byte that chooses a command
//! for each, a length, and that many bytes of further headers and body.

#![no_main]

use leveret::protocols::stomp::frame::{Decoder, count_heart_beats};
use leveret::transport::Peer;
use leveret_fuzz::{converse, peer};

const OPENING: &[u8] =
    b"CONNECT\naccept-version:1.2\n\n\0SUBSCRIBE\nid:1\ndestination:q\nack:client\n\n\0";

const STARTS: [&str; 10] = [
    "SEND\ndestination:q\n",
    "SEND\ndestination:",
    "SEND\ndestination:q\ntransaction:t\n",
    "SUBSCRIBE\ndestination:/topic/",
    "UNSUBSCRIBE\nid:",
    "ACK\nid:T_1@@s@@",
    "NACK\nid:T_1@@s@@",
    "BEGIN\ntransaction:t\n",
    "COMMIT\ntransaction:t\n",
    "ABORT\ntransaction:t\n",
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&progress, data)) = data.split_first() else { return };
    let opening = if progress % 8 == 0 { Vec::new() } else { OPENING.to_vec() };
    converse(Peer { protocol: "stomp", ..peer() }, opening, data, wrap, check_frames);
});

fn wrap(style: u8, piece: &[u8]) -> Vec<u8> {
    match STARTS.get(usize::from(style % 12)) {
        Some(start) => [start.as_bytes(), piece, b"\n\n\0"].concat(),
        None => piece.to_vec(),
    }
}

fn check_frames(mut output: &[u8]) {
    while count_heart_beats(output) < output.len() {
        output = &output[count_heart_beats(output)..];
        let frame = Decoder::default()
            .decode(output, usize::MAX)
            .expect("a sound frame")
            .expect("a whole one");
        output = &output[frame.bytes.len()..];
    }
}

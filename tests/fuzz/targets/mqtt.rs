//! Any bytes on two MQTT connections. The broker must answer in sound packets, and a packet that it
//! accepts must read the same after it has been written again.
//!
//! The first byte chooses each connection's CONNECT. The rest is pieces: a byte that says which
//! connection sends it and as what packet, a length, and that many bytes.

#![no_main]

use leveret::protocols::mqtt::codec::*;
use leveret::transport::{Peer, SocketHandler};
use leveret_fuzz::{broker, offer, peer, turn};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choices, mut data)) = data.split_first() else { return };
    let mut node = broker();
    let mut clients = [choices & 15, choices >> 4].map(|choice| {
        let (version, input) = opening(choice);
        (node.connect(Peer { protocol: "mqtt", ..peer() }), version, input)
    });
    loop {
        for (client, version, input) in &mut clients {
            let output = offer(&mut node, *client, input);
            version.iter().for_each(|&version| check_packets(&output, version));
        }
        turn(&mut node);
        let Some((&[style, length], rest)) = data.split_first_chunk() else { break };
        let piece;
        (piece, data) = rest.split_at(rest.len().min(usize::from(length % 128)));
        // The packet type 15 is of little use, and so stands for bytes with no header.
        let header = if style >> 4 == 15 { &[][..] } else { &[style, piece.len() as u8] };
        let (_, version, input) = &mut clients[usize::from(length / 128)];
        let packet = [header, piece].concat();
        check_round_trip(&packet, version.unwrap_or_default());
        input.extend(packet);
    }
    clients.iter().for_each(|(client, ..)| node.disconnect(*client));
    turn(&mut node);
    assert_eq!(node.protocols.mqtt().connection_count() + node.broker.clients().consumers.len(), 0);
});

/// The version, unless the CONNECT is left to the fuzzer, and the first packets.
fn opening(choice: u8) -> (Option<Version>, Vec<u8>) {
    let versions = [Version::V3_1, Version::V3_1_1, Version::V5];
    let Some(&version) = versions.get(usize::from(choice & 3)) else { return (None, Vec::new()) };
    let (client_id, clean_start) = (if choice & 4 == 0 { "a" } else { "b" }, choice & 8 == 0);
    let options = SubscriptionOptions { qos: Qos::ExactlyOnce, ..Default::default() };
    let (entries, mut bytes) = (&Subscribe::entry("#", options), Vec::new());
    Packet::Connect(Connect { version, client_id, clean_start, ..Default::default() })
        .write(version, &mut bytes);
    Packet::Subscribe(Subscribe { packet_id: 1, entries, ..Default::default() })
        .write(version, &mut bytes);
    (Some(version), bytes)
}

fn check_round_trip(bytes: &[u8], version: Version) {
    let Ok(Some(frame)) = Frame::parse(bytes, usize::MAX) else { return };
    let Ok(packet @ (Packet::Connect(_) | Packet::Publish(_) | Packet::Subscribe(_))) =
        frame.decode(version)
    else {
        return;
    };
    let mut written = Vec::new();
    packet.write(version, &mut written);
    let frame = Frame::parse(&written, usize::MAX).expect("a sound packet").expect("a whole one");
    assert_eq!(frame.decode(version), Ok(packet));
}

fn check_packets(mut output: &[u8], version: Version) {
    while !output.is_empty() {
        let frame = Frame::parse(output, usize::MAX).expect("a sound packet").expect("a whole one");
        frame.decode(version).expect("a valid packet");
        output = &output[frame.size..];
    }
}

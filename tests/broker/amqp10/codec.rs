//! The decoder on its own: what it reads, and that no bytes make it panic, recurse or loop.

use leveret::protocols::amqp10::codec::frame::Frame;
use leveret::protocols::amqp10::codec::*;
use leveret::protocols::amqp10::message::{Sections, to_table};

use super::peer::*;

#[test]
fn every_encoding_of_a_value_is_read_and_survives_being_written() {
    for (bytes, shown) in [
        (&b"\x40\x41\x42\x56\x01"[..], "_ true false true"),
        (b"\x43\x52\x07\x70\0\0\x01\0", "0 7 256"),
        (b"\x44\x53\x07\x54\xff\x55\xfe", "Ulong(0) Ulong(7) Int(-1) Long(-2)"),
        (b"\x50\x01\x51\xff\x60\x01\0\x61\xff\xfe", "Ubyte(1) Byte(-1) Ushort(256) Short(-2)"),
        (b"\x72\x3f\xc0\0\0\x73\0\0\0a\x74abcd", "Float(1.5) Char(97) Decimal([97, 98, 99, 100])"),
        (b"\xa0\x01a\xb1\0\0\0\x01b\xa3\x01c", "b'a' 'b' c"),
        (b"\x45\xc0\x03\x02\x41\x40\xc1\x05\x02\xa3\x01k\x43", "[] [true, _] {k: 0}"),
        (b"\xe0\x06\x02\xa3\x01a\x01b\xe0\x02\x00\x40", "[a, b] []"),
        (b"\x00\xa3\x01d\x00\x53\x77\x43", "describedvalue0"),
    ] {
        assert_eq!(show_all(bytes), shown);
        let (mut reader, mut written) = (Reader::new(bytes), Vec::new());
        while !reader.rest().is_empty() {
            reader.value().unwrap().write(&mut written);
        }
        assert_eq!(show_all(&written), shown);
    }
}

#[test]
fn a_performative_may_have_a_symbol_for_its_descriptor() {
    let body = b"\x00\xa3\x10amqp:detach:list\xc0\x04\x02\x52\x05\x41";
    let (performative, _) = Frame { kind: 0, channel: 0, body, size: 0 }.decode().unwrap();
    assert_eq!(performative, Performative::Detach(Detach { handle: 5, closed: true, error: None }));
}

#[test]
fn declared_sizes_and_counts_are_not_believed() {
    for (bytes, expected) in [
        (&b"\xb0\xff\xff\xff\xffabc"[..], Malformed::Truncated),
        (b"\xd0\0\0\0\x04\xff\xff\xff\xff", Malformed::BadCount),
        (b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40", Malformed::BadCount),
        (b"\x00\xe0\x02\x00\x40\x40", Malformed::Rule("a descriptor must be a ulong or a symbol")),
        (&b"\x00\x44".repeat(100_000), Malformed::NestedTooDeep),
        (b"\xff", Malformed::UnknownFormatCode(0xff)),
    ] {
        assert_eq!(Reader::new(bytes).value(), Err(expected));
    }
}

#[test]
fn nesting_is_bounded() {
    let nest = |depth| {
        (0..depth).fold(vec![0x40], |inner, _| map(&[(Value::symbol("k"), Value::decode(&inner))]))
    };
    assert!(to_table(Value::decode(&nest(MAX_NESTING))).is_ok());
    assert_eq!(to_table(Value::decode(&nest(2000))), Err(Malformed::NestedTooDeep));
}

#[test]
fn a_messages_sections_must_be_in_order() {
    let header = Header::default().to_bytes();
    for (sections, cause) in [
        (vec![header.clone()], "message has no body"),
        (vec![data("a"), header], "repeated or out of order"),
        (vec![b"\x00\x53\x77\x40".to_vec(); 2], "repeated or out of order"),
        (vec![b"\x00\x53\x75\x40".to_vec()], "has the wrong type"),
        (vec![b"\x00\x53\x79\x40".to_vec()], "unknown section"),
        (vec![data(""); 5000], "more than 4096 sections"),
    ] {
        crate::world::assert_has(
            &Sections::parse(&sections.concat()).unwrap_err().to_string(),
            cause,
        );
    }
}

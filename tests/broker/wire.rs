//! Whatever is written to the wire is read back the same, and no bytes make the reader panic.

use std::sync::Arc;

use fastrand::Rng;
use leveret::message::{ArrayBuf, Properties, Table, TableBuf, Value};
use leveret::outbox::Outbox;
use leveret::protocols::amqp::codec::frame::{self, Frame};
use leveret::protocols::amqp::codec::{Content, Method, MethodId};

use crate::table;
use crate::world::*;

fn any_bytes(random: &mut Rng, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; random.usize(..=most)];
    random.fill(&mut bytes);
    bytes
}

/// Checks that each value is read back as it was written.
fn any_table(random: &mut Rng, depth: u8) -> TableBuf {
    let mut table = TableBuf::default();
    for key in numbers(0..random.usize(..if depth == 0 { 1 } else { 5 })) {
        let (bytes, inner) = (any_bytes(random, 9), any_table(random, depth - 1));
        let items: ArrayBuf = inner.as_table().iter().map(|(_, value)| value).collect();
        let values = [
            Value::Boolean(random.bool()),
            Value::Integer(random.i8(..).into(), b'b'),
            Value::Integer(random.u8(..).into(), b'B'),
            Value::Integer(random.i16(..).into(), b's'),
            Value::Integer(random.u16(..).into(), b'u'),
            Value::Integer(random.i32(..).into(), b'I'),
            Value::Integer(random.u32(..).into(), b'i'),
            Value::Integer(random.i64(..), b'l'),
            Value::Float(random.f32()),
            Value::Double(random.f64()),
            Value::Decimal(random.u8(..), random.u32(..)),
            Value::Text(&bytes),
            Value::Bytes(&bytes),
            Value::Timestamp(random.u64(..)),
            Value::from(&items),
            Value::from(&inner),
            Value::Void,
        ];
        let value = random.choice(values).unwrap();
        table.push(&key, value);
        let read = Table::parse(table.as_table().as_bytes()).unwrap().get(&key).unwrap();
        assert_eq!((read, read.type_name()), (value, value.type_name()));
    }
    table
}

#[test]
fn every_property_and_field_type_passes_through_the_broker_unchanged() {
    let (mut world, mut random) = (World::with_queue("jobs"), Rng::with_seed(1));
    let listener = world.listener("jobs");
    for _ in 0..500 {
        let (headers, text) = (any_table(&mut random, 3), any_bytes(&mut random, 255));
        let (number, mut present) = (random.u64(..), || random.bool());
        let properties = Properties {
            content_type: present().then_some(&text),
            content_encoding: present().then_some(&text),
            headers: present().then_some(headers.as_table()),
            delivery_mode: present().then_some(number as u8),
            priority: present().then_some(number as u8),
            correlation_id: present().then_some(&text),
            reply_to: present().then_some(&text),
            expiration: present().then_some(b"60000"),
            message_id: present().then_some(&text),
            timestamp: present().then_some(number),
            kind: present().then_some(&text),
            user_id: present().then_some(b"guest"),
            app_id: present().then_some(&text),
            cluster_id: present().then_some(&text),
        };
        world.publish_with(("", "jobs"), properties, "");
        let letter = world.letters(listener).remove(0);
        assert_eq!(letter.properties, properties.encode());
        assert_eq!(format!("{:?}", letter.properties()), format!("{properties:?}"));
    }
}

#[test]
fn a_table_cut_anywhere_but_between_entries_is_refused() {
    let mut random = Rng::with_seed(2);
    for _ in 0..100 {
        let table = any_table(&mut random, 3);
        let bytes = table.as_table().as_bytes();
        let whole = (0..bytes.len()).filter(|&cut| Table::parse(&bytes[..cut]).is_ok()).count();
        assert_eq!(whole, table.as_table().iter().count());
    }
}

#[test]
fn neither_the_width_of_integers_nor_the_order_of_keys_makes_tables_differ() {
    let narrow = table! { "a": Value::Integer(5, b'b'), "b": Value::Integer(5, b'I') };
    let wide = Table::parse(b"\x01bL\0\0\0\0\0\0\0\x05\x01al\0\0\0\0\0\0\0\x05").unwrap();
    assert_eq!(narrow.as_table().get("b"), wide.get("b"));
    assert_eq!(narrow.as_table().canonical(), wide.canonical());
}

#[test]
fn every_method_is_written_as_it_was_read() {
    let mut random = Rng::with_seed(3);
    let ids = (10..=90).flat_map(|class| (10..=120).map(move |method| MethodId(class, method)));
    let known: Vec<_> = ids.filter(|id| id.name() != "Unknown").collect();
    assert_eq!(known.len(), 66);
    for id @ MethodId(class, method) in known {
        let mut parsed = 0;
        for _ in 0..3000 {
            // Mostly zeros, so that sizes often fit; and no bit that a method may leave unused.
            let fields = (0..random.u8(..20)).map(|_| u8::from(random.u8(..6) == 0));
            let payload: Vec<u8> =
                [0, class as u8, 0, method as u8].into_iter().chain(fields).collect();
            if let Ok(method) = Method::parse(&payload) {
                assert_eq!(method.to_payload(), payload, "{}", id.name());
                parsed += 1;
            }
        }
        assert!(parsed > 0, "{}", id.name());
    }
}

#[test]
fn an_outbox_gives_the_same_frames_whatever_is_lent_joined_or_half_sent() {
    let mut random = Rng::with_seed(4);
    for _ in 0..50 {
        let (mut outbox, mut sent, mut bodies) = (Outbox::default(), Vec::new(), Vec::new());
        for _ in 0..20 {
            let owner = Arc::new(any_bytes(&mut random, 10_000));
            let body = &owner[random.usize(..=owner.len())..];
            let content =
                Content { properties: &[0, 0], body, shared: random.bool().then_some(&owner) };
            let mut held = Outbox::default();
            if random.bool() { &mut outbox } else { &mut held }.content(1, content, 4096);
            outbox.append(held);
            bodies.extend_from_slice(body);

            let waiting = outbox.slices().map(|slice| slice.to_vec()).collect::<Vec<_>>().concat();
            assert_eq!(waiting.len(), outbox.len());
            let count = random.usize(..=waiting.len());
            sent.extend_from_slice(&waiting[..count]);
            outbox.advance(count);
        }
        sent.extend(outbox.take_bytes());
        let (mut rest, mut joined) = (&sent[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, 4096 - frame::OVERHEAD as u32).unwrap() {
            joined.extend_from_slice(if frame.kind == frame::BODY { frame.payload } else { &[] });
            rest = &rest[frame.size()..];
        }
        assert!(rest.is_empty() && joined == bodies);
    }
}

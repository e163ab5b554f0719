//! What becomes of a message's sections. tests/interop has every pair of protocols with real clients.

use leveret::message::Properties;
use leveret::protocols::amqp10::codec::*;
use leveret::protocols::amqp10::message::Section;

use super::peer::*;
use crate::table;
use crate::world::*;

const ROUTE: &str = "x-exchange: '', x-routing-key: 'q'";

fn receive(world: &mut World) -> Vec<u8> {
    let mut peer = Peer::consumer(world, "/queues/q");
    peer.grant(world, 0, 1);
    peer.settle(world, 0, 0, ACCEPTED);
    peer.messages.remove(0)
}

#[test]
fn the_bare_message_and_its_footer_arrive_byte_for_byte_across_a_restart() {
    let entry = |name, value| map(&[(name, value)]);
    let footer =
        section(Section::Footer, Value::decode(&entry(Value::symbol("x-hash"), Value::Uint(1))));
    let front = [
        Header { durable: true, priority: Some(3), delivery_count: Some(7), ..Default::default() }
            .to_bytes(),
        section(
            Section::DeliveryAnnotations,
            Value::decode(&entry(Value::symbol("x-hop"), Value::Null)),
        ),
        section(
            Section::MessageAnnotations,
            Value::decode(&map(&[
                (Value::symbol("x-own"), Value::Char(97)),
                (Value::symbol("x-exchange"), Value::Null),
            ])),
        ),
    ];
    // In short encodings and with a symbol for a descriptor, which the broker itself never writes.
    let properties = b"\x00\xa3\x14amqp:properties:list\xc0\x03\x01\x53\x07\x00\x53\x74\xc1\x06\x02\xa1\x01k\x55\x01";
    for body in [
        data("one"),
        [data("a"), data(""), data(&"b".repeat(100_000)), data("")].concat(),
        section(Section::Value, Value::string("text")),
        b"\x00\x53\x76\x45\x00\x53\x76\xc0\x02\x01\x41".to_vec(),
    ] {
        let mut world = World::durable(1);
        world.declare("q", table! {});
        let bare = [&properties[..], &body, &footer].concat();
        Peer::publisher(&mut world, Some("/queues/q"))
            .publish(&mut world, &[front.concat(), bare.clone()].concat());
        world.restart();
        let received = receive(&mut world);
        let head = received.strip_suffix(&bare[..]).expect("the bare message");
        assert_has(&show_all(head), "header[true, Ubyte(3), _, ");
        assert_has(&show_all(head), &format!(", 0] annotations{{x-own: Char(97), {ROUTE}}}"));
    }
}

#[test]
fn ids_and_bodies_become_amqp_0_9_1_as_in_rabbitmq() {
    let (uuid, long) = (5_u128.to_be_bytes(), "m".repeat(300));
    for (id, property, in_header) in [
        (Value::Uuid(&uuid), Some("urn:uuid:00000000-0000-0000-0000-000000000005"), None),
        (Value::Ulong(9), Some("9"), None),
        (Value::Binary(b"bin"), None, Some("bin")),
        (Value::string(&long), None, Some(&*long)),
    ] {
        let mut world = World::with_queue("q");
        let properties = MessageProperties {
            message_id: id,
            reply_to: Some("/queues/r%20q"),
            ..Default::default()
        };
        Peer::publisher(&mut world, Some("/queues/q"))
            .publish(&mut world, &[properties.to_bytes(), data("a"), data("b")].concat());
        let letter = world.drain_letters("q").remove(0);
        assert_eq!(letter.properties().message_id, property.map(str::as_bytes));
        assert_eq!(header(&letter, "x-message-id").as_deref(), in_header);
        assert_eq!((letter.properties().reply_to, letter.text()), (Some(&b"r q"[..]), "ab".into()));
    }
}

#[test]
fn a_body_that_is_not_data_passes_through_amqp_0_9_1_encoded() {
    let mut world = World::with_queue("q");
    Peer::publisher(&mut world, Some("/queues/q"))
        .publish(&mut world, &section(Section::Value, Value::Null));
    let letter = world.drain_letters("q").remove(0);
    assert_eq!((letter.properties().kind, letter.text()), (Some(&b"amqp-1.0"[..]), "\0Sw@".into()));

    for (body, shown) in [("\0Sw@", "value_"), ("not sections", "datab'not sections'")] {
        world.publish_with(("", "q"), letter.properties(), body);
        assert_has(
            &show_all(&receive(&mut world)),
            &format!("{{x-basic-type: 'amqp-1.0', {ROUTE}}} {shown}"),
        );
    }
}

#[test]
fn bytes_that_are_not_text_never_become_a_string() {
    let mut world = World::with_queue("q");
    let headers = table! { "raw": &b"\xff"[..] };
    let properties = Properties {
        headers: Some(headers.as_table()),
        message_id: Some(b"urn:uuid:00000000-0000-0000-0000-000000000005"),
        correlation_id: Some(b"\xff"),
        content_type: Some(b"\xff"),
        ..transient()
    };
    world.publish_with(("", "q"), properties, "");
    assert_has(
        &show_all(&receive(&mut world)),
        r", 0, 5]), _, _, _, _, b'\xff'] application{'raw': b'\xff'} datab''",
    );
}

#[test]
fn application_properties_and_annotations_route_a_message() {
    let mut world = World::with_queue("q");
    world.declare("copy", table! {});
    let arguments = table! { "colour": "red" };
    world.must(leveret::protocols::amqp::codec::method::QueueBind {
        queue: "q",
        exchange: "amq.headers",
        arguments: arguments.as_table(),
        ..Default::default()
    });
    let colour = section(
        Section::ApplicationProperties,
        Value::decode(&map(&[(Value::string("colour"), Value::string("red"))])),
    );
    Peer::publisher(&mut world, Some("/exchanges/amq.headers"))
        .publish(&mut world, &[colour, data("1")].concat());
    let copies = section(
        Section::MessageAnnotations,
        Value::decode(&map(&[(Value::symbol("x-cc"), Value::decode(b"\xc0\x07\x01\xa1\x04copy"))])),
    );
    Peer::publisher(&mut world, Some("/queues/q"))
        .publish(&mut world, &[copies, data("2")].concat());
    assert_eq!((world.drain("q"), world.drain("copy")), (numbers(1..3), numbers(2..3)));
}

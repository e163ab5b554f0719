//! Input of every shape: cut up, oversized, or plain wrong. Only its sender may suffer.

use fastrand::Rng;
use leveret::broker::limits::Limits;
use leveret::demo::ClientId;
use leveret::message::{Properties, TableBuf};
use leveret::protocols::amqp::client::Client;
use leveret::protocols::amqp::codec::frame::{self, Frame, PROTOCOL_HEADER};
use leveret::protocols::amqp::codec::method::*;
use leveret::transport::SocketHandler;

use crate::table;
use crate::world::*;

fn send_bytes(world: &mut World, id: ClientId, bytes: &[u8]) {
    world[id].client.outbox.raw(bytes);
    world.run_until_idle();
}

fn send_frame(world: &mut World, id: ClientId, kind: u8, payload: &[u8]) {
    let size = (payload.len() as u32).to_be_bytes();
    send_bytes(world, id, &[&[kind, 0, 1], &size[..], payload, &[frame::END]].concat());
}

fn announce_body(world: &mut World, id: ClientId, size: u64) {
    world.tell(id, BasicPublish { routing_key: b"jobs", ..Default::default() });
    send_frame(
        world,
        id,
        frame::HEADER,
        &[&[0, 60, 0, 0], &size.to_be_bytes()[..], &[0, 0]].concat(),
    );
}

fn assert_others_are_served(world: &mut World) {
    world.declare("bystander", table! {});
    world.publish("bystander", "fine");
    assert_eq!(world.drain("bystander"), ["fine"]);
}

/// What a client sends in a short life that touches most of the broker.
fn conversation() -> Vec<u8> {
    let mut client = Client::default();
    let arguments = dead_letters_to("jobs", table! { "x-max-priority": 3, "x-max-length": 9 });
    let headers = table! { "attempt": 1, "trace": &table! { "id": "abc" } };
    let properties = Properties { headers: Some(headers.as_table()), ..persistent() }.encode();
    let (queue, exchange) = ("jobs", "amq.topic");
    client.send(1, QueueDeclare { arguments: arguments.as_table(), ..durable_queue(queue) });
    client.send(1, QueueBind { queue, exchange, routing_key: "#", ..Default::default() });
    client.send(1, TxSelect {});
    for body in ["", "resize"] {
        let publish = BasicPublish { exchange: exchange.as_bytes(), ..Default::default() };
        client.publish(1, publish, &properties, body.as_bytes());
        client.outbox.heartbeat();
    }
    client.send(1, TxCommit {});
    client.send(1, BasicGet { queue, ..Default::default() });
    client.send(1, BasicReject { delivery_tag: 1, requeue: false });
    client.send(1, TxCommit {});
    client.send(1, BasicConsume { queue, consumer_tag: "one", ..Default::default() });
    client.outbox.take_bytes()
}

#[test]
fn input_cut_at_any_byte_has_the_same_effect() {
    let play = |pieces: &mut dyn Iterator<Item = &[u8]>| {
        let mut world = World::in_memory();
        let client = world.me;
        pieces.for_each(|piece| send_bytes(&mut world, client, piece));
        world[client].received.clone()
    };
    let bytes = conversation();
    let whole = play(&mut bytes.chunks(bytes.len()));
    assert_eq!(whole.len(), 9, "{whole:?}");
    assert_eq!(play(&mut bytes.chunks(1)), whole);
    for cut in 1..bytes.len() {
        assert_eq!(play(&mut [&bytes[..cut], &bytes[cut..]].into_iter()), whole, "cut at {cut}");
    }
}

#[test]
fn garbled_input_harms_nobody_else_and_leaves_nothing_open() {
    let (mut world, mut random) = (World::in_memory(), Rng::with_seed(1));
    for _ in 0..600 {
        let mut bytes = conversation();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = [0, 1, 255, bytes[at] ^ 1 << random.u8(..8)][random.usize(..4)];
        }
        let client = world.connect();
        world[client].is_reading = false;
        send_bytes(&mut world, client, &bytes);
        world.kill(client);
        world.must(QueueDelete { queue: "jobs", ..Default::default() });
    }
    assert_others_are_served(&mut world);
    let clients = &world.broker.clients();
    assert_eq!([clients.clients.len(), clients.sessions.len(), clients.consumers.len()], [1, 1, 0]);
}

#[test]
fn a_frame_that_declares_gigabytes_closes_its_sender_even_before_login() {
    let mut world = World::in_memory();
    let (stranger, client) = (world.open_socket(), world.connect());
    let huge = [frame::METHOD, 0, 0, 0xFF, 0xFF, 0xFF, 0xFF];
    world[stranger].is_reading = false;
    send_bytes(&mut world, stranger, &[&PROTOCOL_HEADER[..], &huge].concat());
    send_bytes(&mut world, client, &huge);
    assert_has(&world.complaint(client), "501 FRAME_ERROR - frame size 4294967295");
    world.wait(3000);
    assert!(!world.is_connected(stranger) && !world.is_connected(client));
    assert_others_are_served(&mut world);
}

#[test]
fn a_string_that_declares_gigabytes_is_a_frame_error() {
    let mut world = World::in_memory();
    let client = world.connect();
    send_frame(&mut world, client, frame::METHOD, b"\0\x32\0\x0a\0\0\x01q\0\xff\xff\xff\xff");
    assert_has(&world.complaint(client), "501 FRAME_ERROR");
}

#[test]
fn a_body_is_refused_by_its_declared_size_and_sixteen_mebibytes_pass() {
    let mut world = World::durable(1);
    world.declare("jobs", table! {});
    for size in [(16 << 20) + 1, u64::MAX] {
        let client = world.connect();
        announce_body(&mut world, client, size);
        assert_has(
            &world.complaint(client),
            &format!("406 PRECONDITION_FAILED - message size {size}"),
        );
    }
    let body = "x".repeat(16 << 20);
    world.publish("jobs", &body);
    assert!(world.drain("jobs") == [body]);
}

#[test]
fn a_body_longer_than_it_declared_closes_the_connection() {
    let mut world = World::with_queue("jobs");
    let client = world.connect();
    announce_body(&mut world, client, 2);
    send_frame(&mut world, client, frame::BODY, b"abc");
    assert_has(&world.complaint(client), "505 UNEXPECTED_FRAME");
    assert_eq!(world.count("jobs"), Some(0));
}

#[test]
fn tables_nested_thousands_deep_close_only_their_sender() {
    let mut world = World::in_memory();
    let client = world.connect();
    let level = |depth: u32| [&[0, b'F'][..], &(depth * 6).to_be_bytes()].concat();
    let nested: Vec<u8> = (0..=10_000).rev().flat_map(level).collect();
    send_frame(
        &mut world,
        client,
        frame::METHOD,
        &[b"\0\x32\0\x0a\0\0\x01q\0", &nested[2..]].concat(),
    );
    assert_has(&world.complaint(client), "501 FRAME_ERROR - tables nest more than 64 deep");
    assert_others_are_served(&mut world);
}

#[test]
fn the_deepest_headers_allowed_survive_dead_lettering() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! { "x-message-ttl": 0 });
    let deep = (3..64).fold(TableBuf::default(), |inner, _| table! { "a": &inner });
    let headers = table! { "CC": &[&deep].into_iter().collect::<leveret::message::ArrayBuf>() };
    world.publish_with(
        ("", "jobs"),
        Properties { headers: Some(headers.as_table()), ..transient() },
        "",
    );
    assert_eq!(deaths(&world.drain_letters("dead")[0]), ["jobs expired 1"]);
}

#[test]
fn a_frame_max_of_4096_is_accepted_and_bodies_are_split_anew_for_it() {
    let mut world = World::with_queue("jobs");
    let old = world.connect_to("amqp://?heartbeat=0&frame_max=4096");
    world.subscribe(old, BasicConsume { queue: "jobs", ..Default::default() });
    world[old].is_reading = false;
    let body = kilobytes(0..200).concat();
    world.publish("jobs", &body);

    let connection = world[old].connection.unwrap();
    let bytes = world.node.outbox(connection).take_bytes();
    let (mut rest, mut joined) = (&bytes[..], Vec::new());
    while let Some(frame) = Frame::parse(rest, u32::MAX).unwrap() {
        assert!(frame.size() <= 4096);
        joined.extend_from_slice(if frame.kind == frame::BODY { frame.payload } else { &[] });
        rest = &rest[frame.size()..];
    }
    assert!(joined == body.as_bytes());
}

#[test]
fn each_count_has_a_limit_that_names_itself() {
    let mut world = World::with_queue("jobs");
    let limits = Limits {
        queues: 1,
        exchanges: 7,
        bindings: 0,
        consumers: 0,
        sessions: 5,
        ..Limits::default()
    };
    world.broker.edit_limits(|current| *current = limits);
    let clients = [(); 4].map(|()| world.connect());
    world.tell(clients[0], durable_queue("more"));
    world.tell(
        clients[1],
        ExchangeDeclare { exchange: "more", kind: "direct", ..Default::default() },
    );
    world.tell(
        clients[2],
        QueueBind { queue: "jobs", exchange: "amq.direct", ..Default::default() },
    );
    world.tell(clients[3], BasicConsume { queue: "jobs", ..Default::default() });
    for (client, what) in
        clients.into_iter().zip(["1 queues", "7 exchanges", "0 bindings", "0 consumers"])
    {
        assert_has(
            &world.complaint(client),
            &format!("406 PRECONDITION_FAILED - the limit of {what}"),
        );
    }
    (1..=5).for_each(|channel| world[clients[0]].client.send(channel, ChannelOpen::default()));
    assert_has(&world.complaint(clients[0]), "530 NOT_ALLOWED - the limit of 5 channels");
}

//! STOMP, frame by frame. An error's `message` and the order of headers are RabbitMQ 4.2's.

use leveret::demo::ClientId;
use leveret::message::Properties;
use leveret::protocols::stomp::frame::{Decoder, FrameWriter};

use crate::table;
use crate::world::*;

impl World {
    fn stomp(&mut self) -> ClientId {
        let id = self.open_raw_socket("stomp");
        assert_has(&self.say(id, "CONNECT|accept-version:1.2||")[0], "CONNECTED|");
        id
    }

    /// Sends one frame, in which `|` stands for a line end, and returns the answers in that form.
    fn say(&mut self, id: ClientId, frame: &str) -> Vec<String> {
        let bytes = if frame.is_empty() { String::new() } else { frame.replace('|', "\n") + "\0" };
        let answer = String::from_utf8(self.exchange_bytes(id, bytes.as_bytes())).unwrap();
        answer.split_terminator("\0\n").map(|frame| frame.replace('\n', "|")).collect()
    }

    /// Acks or nacks a `MESSAGE` frame.
    fn answer(&mut self, id: ClientId, command: &str, message: &str, headers: &str) -> Vec<String> {
        self.say(id, &format!("{command}|id:{}|{headers}|", value(message, "ack")))
    }
}

fn value<'a>(frame: &'a str, header: &str) -> &'a str {
    frame.split('|').find_map(|line| line.strip_prefix(header)?.strip_prefix(':')).unwrap_or("none")
}

fn bodies(frames: &[String]) -> Vec<&str> {
    frames.iter().map(|frame| frame.split_once("||").unwrap().1).collect()
}

#[test]
fn a_message_has_rabbitmqs_headers_in_rabbitmqs_order() {
    let mut world = World::in_memory();
    let id = world.stomp();
    let headers = r"persistent:true|priority:3|content-type:text/plain|k:v|k:w|e\c:a\n\\\r|reply-to:r|amqp-message-id:m";
    assert_eq!(
        world.say(id, &format!("SEND|destination:/queue/a%2Fb|{headers}|receipt:7||hi")),
        ["RECEIPT|receipt-id:7||"]
    );
    let frames = world.say(id, "SUBSCRIBE|id:s|destination:/amq/queue/a%2Fb|ack:client||");
    let message_id = value(&frames[0], "message-id");
    assert!(message_id.starts_with("T_s@@session-") && message_id.ends_with("@@1"));
    assert_eq!(
        frames[0].replace(message_id, "ID"),
        r"MESSAGE|subscription:s|destination:/queue/a%2Fb|message-id:ID|redelivered:false|ack:ID|e\c:a\n\\\r|k:v|receipt:7|".to_owned()
            + "amqp-message-id:m|reply-to:/reply-queue/r|priority:3|persistent:true|content-type:text/plain|content-length:2||hi"
    );
}

#[test]
fn a_frame_is_the_same_however_it_is_cut_into_reads() {
    let frames = b"\r\nSEND\r\ndestination:q\r\ncontent-length:3\r\n\r\na\0b\0\n\nSEND\ndestination:q\n\nplain\0";
    for piece_size in 1..frames.len() {
        let mut world = World::in_memory();
        let id = world.stomp();
        for piece in frames.chunks(piece_size) {
            assert_eq!(world.exchange_bytes(id, piece), b"");
        }
        assert_eq!(world.drain("q"), ["a\0b", "plain"]);
    }
}

#[test]
fn any_header_survives_being_written_and_read() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut text = || {
            (0..random.usize(1..6))
                .map(|_| {
                    random
                        .choice(r"\:cnré".chars().chain(['\n', '\r']).collect::<Vec<_>>())
                        .unwrap()
                })
                .collect::<String>()
        };
        let (name, value, mut bytes) = (text(), text(), Vec::new());
        FrameWriter::new(&mut bytes, "SEND").header(&name, &value).finish(b"\0");
        let frame = Decoder::default().decode(&bytes, 1000).unwrap().unwrap();
        assert_eq!(
            (frame.headers[0].clone(), frame.body),
            ((name.into(), value.into()), &b"\0"[..])
        );
    }
}

#[test]
fn a_receipt_waits_for_the_disk_and_later_replies_wait_behind_it() {
    let mut world = World::durable(1);
    world.declare("jobs", table! {});
    let id = world.stomp();
    world.hold_syncs(true);
    assert_eq!(world.say(id, "SEND|destination:/queue/jobs|persistent:true||1"), NOTHING);
    assert_eq!(world.say(id, "BEGIN|transaction:t|receipt:a||"), NOTHING);
    assert_eq!(world.say(id, "DISCONNECT|receipt:b||"), NOTHING);
    assert!(world.is_connected(id));
    world.hold_syncs(false);
    assert_eq!(world.say(id, ""), ["RECEIPT|receipt-id:a||", "RECEIPT|receipt-id:b||"]);
    assert!(!world.is_connected(id));
    world.cut_power();
    assert_eq!(world.drain("jobs"), ["1"]);
}

#[test]
fn a_full_queue_gives_an_error_in_place_of_the_receipt() {
    let mut world = World::in_memory();
    world.declare("full", table! { "x-max-length": 0, "x-overflow": "reject-publish" });
    let id = world.stomp();
    let frames = world.say(id, "SEND|destination:/amq/queue/full|receipt:1||");
    assert_eq!(
        (frames.len(), value(&frames[0], "message"), value(&frames[0], "receipt-id")),
        (1, "Message refused", "1")
    );
}

#[test]
fn a_send_can_declare_a_queue_that_refuses_when_full() {
    let mut world = World::in_memory();
    let id = world.stomp();
    world.say(id, "SEND|destination:q|x-max-length:1|x-overflow:reject-publish||1");
    assert_has(&world.say(id, "SEND|destination:q|receipt:2||2")[0], "Message refused");
    assert_eq!(world.drain("q"), ["1"]);
}

#[test]
fn a_send_that_reaches_no_queue_gets_its_receipt_and_a_misused_one_its_receipt_id() {
    let mut world = World::in_memory();
    let id = world.stomp();
    assert_eq!(world.say(id, "SEND|destination:/topic/a|receipt:1||"), ["RECEIPT|receipt-id:1||"]);
    let frames = world.say(id, "SEND|receipt:2||");
    assert_eq!(
        (frames.len(), value(&frames[0], "message"), value(&frames[0], "receipt-id")),
        (1, "Missing destination", "2")
    );
}

#[test]
fn a_cumulative_ack_covers_only_its_own_subscription() {
    let mut world = World::in_memory();
    let id = world.stomp();
    world.say(id, "SUBSCRIBE|id:a|destination:/queue/a|ack:client||");
    world.say(id, "SUBSCRIBE|id:b|destination:/queue/b|ack:client||");
    let messages = ["a", "b", "a", "a", "b", "a"]
        .map(|queue| world.say(id, &format!("SEND|destination:{queue}||")).remove(0));
    world.answer(id, "ACK", &messages[2], "");
    world.answer(id, "ACK", &messages[3], "");
    world.kill(id);
    assert_eq!((world.count("a"), world.count("b")), (Some(1), Some(2)));
}

#[test]
fn prefetch_holds_messages_back_until_an_ack() {
    let mut world = World::with_queue("jobs");
    world.publish_all("jobs", ["1", "2", "3"]);
    let id = world.stomp();
    let frames = world
        .say(id, "SUBSCRIBE|id:1|destination:/queue/jobs|ack:client-individual|prefetch-count:2||");
    assert_eq!(bodies(&frames), ["1", "2"]);
    assert_eq!(bodies(&world.answer(id, "ACK", &frames[1], "")), ["3"]);
    assert_has(
        &world.answer(id, "ACK", &frames[1], "")[0],
        "PRECONDITION_FAILED - unknown delivery tag 2",
    );
    assert_eq!(world.drain("jobs"), ["1", "3"]);
}

#[test]
fn a_durable_subscription_has_rabbitmqs_queue_name_and_survives_a_restart() {
    let (queue, subscription) =
        ("stomp-subscription-JbMAl27QcDAcN2i0csFNag", "id:1|durable:true|auto-delete:false");
    let mut world = World::durable(1);
    let id = world.stomp();
    world.say(id, &format!("SUBSCRIBE|destination:/topic/b|{subscription}|receipt:1||"));
    world.cut_power();
    world.publish_with(("amq.topic", "b"), persistent(), "news");
    assert_eq!(world.count(queue), Some(1));
    let id = world.stomp();
    assert_eq!(
        bodies(&world.say(id, &format!("SUBSCRIBE|destination:/topic/b|{subscription}||"))),
        ["news"]
    );
    world.say(id, &format!("UNSUBSCRIBE|{subscription}||"));
    assert_eq!(world.count(queue), None);
}

#[test]
fn a_queue_is_declared_with_the_first_frames_arguments_and_again_if_it_is_deleted() {
    let mut world = World::in_memory();
    let id = world.stomp();
    world.say(id, "SEND|destination:/queue/q|x-max-length:1||1");
    world.say(id, "SEND|destination:/queue/q||2");
    assert_eq!(world.drain("q"), ["2"]);
    world.must(leveret::protocols::amqp::codec::method::QueueDelete {
        queue: "q",
        ..Default::default()
    });
    world.say(id, "SEND|destination:/queue/q||3");
    assert_eq!(world.drain("q"), ["3"]);
}

#[test]
fn a_transaction_is_all_or_nothing() {
    let mut world = World::durable(1);
    world.declare("in", table! {});
    world.declare("out", table! {});
    world.publish("in", "job");
    let id = world.stomp();
    let job = world.say(id, "SUBSCRIBE|id:1|destination:/queue/in|ack:client||").remove(0);
    world.say(id, "BEGIN|transaction:t||");
    world.answer(id, "ACK", &job, "transaction:t|receipt:ack|");
    let send = "SEND\ndestination:/queue/out\ntransaction:t\npersistent:true\n\nresult\0";
    world.exchange_bytes(id, send.repeat(20_000).as_bytes());
    assert_eq!(world.count("out"), Some(0));
    assert_eq!(
        world.say(id, "COMMIT|transaction:t|receipt:done||"),
        ["RECEIPT|receipt-id:ack||", "RECEIPT|receipt-id:done||"]
    );
    world.cut_power();
    assert_eq!((world.count("in"), world.count("out")), (Some(0), Some(20_000)));

    let id = world.stomp();
    world.say(id, "BEGIN|transaction:t||");
    world.say(id, "SEND|destination:/queue/in|transaction:t||");
    world.say(id, "SEND|destination:/exchange/missing|transaction:t||");
    assert_has(
        &world.say(id, "COMMIT|transaction:t|receipt:1||").concat(),
        "no exchange 'missing'",
    );
    assert_eq!(world.count("in"), Some(0));
}

#[test]
fn an_open_transaction_counts_against_the_memory_limit() {
    let mut world = World::in_memory();
    world.broker.edit_limits(|limits| limits.unfinished_size = 10_000);
    let id = world.stomp();
    world.say(id, "BEGIN|transaction:t||");
    let answer =
        world.exchange_bytes(id, "SEND\ndestination:q\ntransaction:t\n\n\0".repeat(100).as_bytes());
    assert_has(&String::from_utf8_lossy(&answer), "uncommitted transactions");
    assert!(!world.is_connected(id));
}

#[test]
fn a_misused_frame_is_explained_and_the_connection_goes_on() {
    let mut world = World::in_memory();
    let id = world.stomp();
    let long = "x".repeat(256);
    for (frame, summary, detail) in [
        ("FOO||", "Bad command", r#"Could not interpret command "FOO""#),
        ("SEND||", "Missing destination", r#""SEND" must include a 'destination' header"#),
        ("SEND|destination:/x/y||", "Unknown destination", "'/x/y' is not a valid destination."),
        (
            "SEND|destination:/queue/a/b||",
            "Invalid destination",
            "'/queue/a/b' is not a valid queue destination",
        ),
        ("SEND|destination:queue/jobs||", "Invalid destination", "'queue/jobs' is not a valid"),
        (
            "SEND|destination:/exchange//k||",
            "Invalid destination",
            "'/exchange//k' is not a valid exchange destination",
        ),
        (
            "SEND|destination:/temp-queue/a||",
            "Invalid destination",
            "not a valid destination for 'SEND'",
        ),
        (&format!("SEND|destination:/topic/{long}||"), "Invalid header", "at most 255 bytes"),
        (&format!("SEND|destination:q|type:{long}||"), "Invalid header", "at most 255 bytes"),
        (
            "SEND|destination:q|message-id:1||",
            "Invalid header",
            "'message-id' is not allowed on 'SEND'.",
        ),
        (
            "SEND|destination:q|priority:high||",
            "Invalid header",
            "'priority' must be a whole number",
        ),
        (
            "SEND|destination:q|transaction:t||",
            "Bad transaction",
            r#"Invalid transaction identifier: "t""#,
        ),
        ("COMMIT|transaction:t||", "Bad transaction", r#"Invalid transaction identifier: "t""#),
        ("BEGIN||", "Missing transaction", r#""BEGIN" must include a 'transaction' header"#),
        (
            "SUBSCRIBE|id:1|destination:q|ack:x||",
            "Invalid header",
            "auto, client or client-individual",
        ),
        ("SUBSCRIBE|destination:/topic/a|durable:true||", "Missing Header", "'id' is required"),
        ("UNSUBSCRIBE|id:9||", "No subscription found", r#"Subscription to "id='9'" not found."#),
        ("ACK||", "Missing header", r#""ACK" must include the "id" header"#),
        ("ACK|id:zz||", "Invalid header", r#""ACK" must include a valid "id" header"#),
        ("ACK|id:T_q@@s@@5||", "Subscription not found", "has no subscription"),
    ] {
        let frames = world.say(id, frame);
        assert_eq!((frames.len(), value(&frames[0], "message")), (1, summary), "{frame}");
        assert_has(&frames[0], detail);
    }
    assert_eq!(world.count("q"), Some(0));
    assert_eq!(world.say(id, "SEND|destination:q|receipt:1||"), ["RECEIPT|receipt-id:1||"]);
}

#[test]
fn a_broken_or_refused_frame_ends_the_connection_with_its_cause() {
    let long_head = format!("SEND|{}|", "a:b|".repeat(20_000));
    for (is_logged_in, frame, detail) in [
        (false, "SEND|destination:q||", "You must log in using CONNECT first"),
        (false, "CONNECT|accept-version:3||", "Supported versions are 1.0,1.1,1.2"),
        (false, "CONNECT|login:guest|passcode:wrong||", "Access refused for user 'guest'"),
        (false, "CONNECT|host:missing||", "Virtual host 'missing' access denied"),
        (false, "CONNECT|heart-beat:x||", "'heart-beat' must be two whole numbers"),
        (false, "CONNECT|heart-beat:10||", "such as 10000,10000, not '10'"),
        (false, "CONNECT|heart-beat:10,||", "such as 10000,10000, not '10,'"),
        (false, "CONNECT|", "needs an empty line after its command and headers"),
        (false, &long_head, "larger than 16384 bytes"),
        (true, &long_head, "no empty line ends the headers within 65536 bytes"),
        (true, "SEND|no colon||", "has no colon"),
        (true, r"SEND|a:\t||", "an escape other than"),
        (true, "SEND|content-length:1||ab", "longer than its content-length"),
        (true, "SEND|content-length:5000000||", "larger than 4194304 bytes"),
        (true, "SEND|destination:q|user-id:ann||", "user_id property set to 'ann'"),
        (
            true,
            "SUBSCRIBE|id:1|destination:/amq/queue/missing||",
            "NOT_FOUND - no queue 'missing' in vhost '/'",
        ),
    ] {
        let mut world = World::in_memory();
        let id = if is_logged_in { world.stomp() } else { world.open_raw_socket("stomp") };
        assert_has(&world.say(id, frame)[0], detail);
        assert!(!world.is_connected(id), "{detail}");
    }
}

#[test]
fn a_header_cannot_forge_a_frame() {
    let mut world = World::with_queue("q");
    let headers = table! { "content-length": "0", "note": "a\n\n\0MESSAGE" };
    world.publish_with(
        ("", "q"),
        Properties { headers: Some(headers.as_table()), ..transient() },
        "body",
    );
    let id = world.stomp();
    let frames = world.say(id, "SUBSCRIBE|id:1|destination:q||");
    assert_eq!((frames.len(), value(&frames[0], "content-length")), (1, "4"));
    assert_eq!(value(&frames[0], "note"), "a\\n\\n\u{fffd}MESSAGE");
}

#[test]
fn heart_beats_are_sent_and_a_silent_client_loses_its_message() {
    let mut world = World::with_queue("jobs");
    world.publish("jobs", "1");
    let id = world.open_raw_socket("stomp");
    assert_eq!(
        value(&world.say(id, "STOMP|accept-version:1.1|heart-beat:2000,10||")[0], "heart-beat"),
        "1000,2000"
    );
    world.say(id, "SUBSCRIBE|id:1|destination:jobs|ack:client||");
    for _ in 0..5 {
        world.wait(2000);
        assert_eq!(world.exchange_bytes(id, b"\n"), b"\n\n\n\n");
    }
    world.wait(6000);
    assert_eq!((world.is_connected(id), world.count("jobs")), (false, Some(1)));
}

#[test]
fn a_sender_waits_while_the_disk_is_full() {
    let mut world = World::durable(1);
    world.declare("jobs", table! {});
    let id = world.stomp();
    world.broker.set_disk_free_limit(u64::MAX);
    world.wait(11_000);
    assert_eq!(world.say(id, "SEND|destination:jobs|receipt:1||"), NOTHING);
    world.broker.set_disk_free_limit(0);
    world.wait(11_000);
    assert_has(&world.say(id, "")[0], "RECEIPT|receipt-id:1");
}

#[test]
fn settings_change_the_defaults() {
    let mut world = World::in_memory();
    world.declare_mortal("jobs", table! {});
    world.bind("jobs", "amq.direct", "key");
    let settings = &mut world.protocols.settings.stomp;
    (settings.implicit_connect, settings.nack_requeues, settings.topic_exchange) =
        (true, false, "amq.direct".into());
    let id = world.open_raw_socket("stomp");
    world.say(id, "SEND|destination:/topic/key||job");
    let job = world.say(id, "SUBSCRIBE|destination:/amq/queue/jobs|ack:client||").remove(0);
    assert_eq!((value(&job, "destination"), value(&job, "subscription")), ("/topic/key", "none"));
    world.say(id, &format!("NACK|message-id:{}||", value(&job, "message-id")));
    assert_eq!(world.drain("dead"), ["job"]);
}

#[test]
fn a_stream_is_read_from_an_offset() {
    let mut world = World::durable(1);
    let id = world.stomp();
    for body in numbers(0..3) {
        world.say(id, &format!("SEND|destination:/queue/log|x-queue-type:stream||{body}"));
    }
    let subscribe = "SUBSCRIBE|id:1|destination:/amq/queue/log|ack:client|prefetch-count:5";
    let frames = world.say(id, &format!("{subscribe}|x-stream-offset:offset=1||"));
    assert_eq!((bodies(&frames), value(&frames[1], "x-stream-offset")), (vec!["1", "2"], "2"));
}

use leveret::message::LongString;
use leveret::outbox::Outbox;
use leveret::protocols::amqp::client::{Client, Error, Event, Inbox, NO_PROPERTIES};
use leveret::protocols::amqp::codec::method::*;
use leveret::protocols::amqp::codec::{Content, Frame};
use leveret::time::Moment;

fn seconds(count: u64) -> Moment {
    Moment(count * 1_000_000)
}

/// Feeds `bytes` to the client, `piece` at a time, and describes the events of interest.
fn hear(client: &mut Client, bytes: &[u8], piece: usize) -> Vec<String> {
    let (mut inbox, mut heard) = (Inbox::default(), Vec::new());
    for piece in bytes.chunks(piece) {
        inbox.extend(piece);
        while let Some(event) = client.next_event(&mut inbox).unwrap() {
            heard.push(match event {
                Event::Opened => "opened".into(),
                Event::Closed(reason) => reason.to_string(),
                Event::Message(message) => {
                    format!("{}: {}", message.channel, message.body.escape_ascii())
                }
                _ => continue,
            });
        }
    }
    heard
}

fn frames(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while let Some(frame) = Frame::parse(bytes, u32::MAX).unwrap() {
        frames.push(bytes.split_off(..frame.size()).unwrap());
    }
    frames
}

fn opened(url: &str) -> Client {
    let mut client = Client::new(&url.parse().unwrap(), "test", seconds(0));
    let mut broker = Outbox::default();
    broker.method(0, ConnectionStart { mechanisms: LongString(b"X PLAIN"), ..Default::default() });
    broker.method(0, ConnectionTune { channel_max: 9, frame_max: 8192, heartbeat: 60 });
    broker.method(0, ConnectionOpenOk::default());
    assert_eq!(hear(&mut client, &broker.take_bytes(), 1), ["opened"]);
    client
}

#[test]
fn the_handshake_carries_the_login_and_the_vhost() {
    let mut client = opened("amqp://ann:pw@localhost/site");
    let sent = client.outbox.take_bytes().escape_ascii().to_string();
    assert!(sent.starts_with("AMQP") && sent.contains(r"\x00ann\x00pw") && sent.contains("site"));
    assert_eq!(client.frame_max(), 8192);
}

#[test]
fn messages_arrive_whole_however_they_are_cut_and_interleaved() {
    let encode = |channel, body| {
        let mut outbox = Outbox::default();
        outbox.method(channel, BasicDeliver::default());
        outbox.content(channel, Content { properties: NO_PROPERTIES, body, shared: None }, 12);
        outbox.take_bytes()
    };
    let (first, second) = (encode(1, b"abcdefghij"), encode(2, b"0123456789"));
    let mixed = frames(&first).into_iter().zip(frames(&second)).flat_map(|(a, b)| [a, b].concat());
    let bytes: Vec<u8> = mixed.chain(encode(1, b"")).chain(encode(2, b"one")).collect();
    for piece in 1..bytes.len() {
        let heard = hear(&mut Client::default(), &bytes, piece);
        assert_eq!(heard, ["1: abcdefghij", "2: 0123456789", "1: ", "2: one"]);
    }
}

#[test]
fn a_close_is_answered_and_its_reason_given() {
    let (mut client, mut broker) = (Client::default(), Outbox::default());
    broker.method(0, ConnectionClose { reply_code: 320, reply_text: b"bye", ..Default::default() });
    assert_eq!(hear(&mut client, &broker.take_bytes(), 99), ["320 bye"]);
    broker.method(0, ConnectionCloseOk {});
    assert_eq!(client.outbox.take_bytes(), broker.take_bytes());
}

#[test]
fn a_silent_broker_gets_heartbeats_and_is_then_given_up() {
    let mut client = opened("amqp://localhost?heartbeat=2");
    client.outbox.take_bytes();
    (1..=4).for_each(|second| client.handle_timeout(seconds(second)).unwrap());
    assert_eq!(frames(&client.outbox.take_bytes()).len(), 4);
    assert_eq!(client.handle_timeout(seconds(5)), Err(Error::MissedHeartbeats));
}

#[test]
fn a_handshake_that_hangs_times_out() {
    let mut client = Client::new(&"amqp://".parse().unwrap(), "test", seconds(0));
    let deadline = client.next_deadline().unwrap();
    assert_eq!(client.handle_timeout(deadline), Err(Error::HandshakeTimedOut));
}

//! `cargo bench --bench link`: the same work over each kind of link, and over a socket.
//!
//! With `-- SIZE QUEUES CONSUMERS` it prints only the seconds that one message takes over links on
//! the server's thread, for `scripts/cliffs`.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use leveret::protocols::amqp::client::{Client, Event, Inbox, NO_PROPERTIES};
use leveret::protocols::amqp::codec::Method;
use leveret::protocols::amqp::codec::method::*;
use leveret::time::Moment;
use leveret::{Config, Link, Message, Queue, Server};

const BODY: &[u8] = &[7; 256];
const PREFETCH: u16 = 1000;

fn main() {
    let amounts: Vec<usize> = std::env::args().filter_map(|word| word.parse().ok()).collect();
    if let [size, queues, consumers] = amounts[..] {
        return println!("{:e}", seconds_per_message(size, queues, consumers));
    }
    let start = Instant::now();
    let servers: Vec<_> = (0..100).map(|_| bind()).collect();
    println!("a broker with one queue is up in {:.0?}", start.elapsed() / 100);
    drop(servers);

    let mut server = bind();
    report("link, on the server's thread", over_link(server.link("/").unwrap()));
    let (handle, address) = (server.handle(), server.addresses()[0]);
    let thread = thread::spawn(move || server.run());
    report("link, on another thread", over_link(handle.link("/").unwrap()));
    report("socket, on another thread", over_socket(TcpStream::connect(address).unwrap()));
    handle.stop();
    thread.join().unwrap().unwrap();
}

fn bind() -> Server {
    Server::bind(Config::in_memory().port(0).queue(Queue::transient("jobs"))).unwrap()
}

/// Each queue has that many consumers, and each consumer gets ten messages in every round.
fn seconds_per_message(size: usize, queues: usize, consumers: usize) -> f64 {
    let (mut server, body) = (bind(), vec![7; size]);
    let mut link = server.link("/").unwrap();
    let names: Vec<_> = (0..queues).map(|index| format!("queue-{index}")).collect();
    for name in &names {
        link.declare_queue(&Queue::transient(name)).unwrap();
        (0..consumers).for_each(|_| link.consume(name, 10).unwrap());
    }
    let (start, batch, mut count) = (Instant::now(), 10 * queues * consumers, 0);
    while start.elapsed() < Duration::from_millis(300) {
        for name in names.iter().cycle().take(batch) {
            link.publish("", name, &Message::new(&body[..])).unwrap();
        }
        (0..batch).for_each(|_| receive_and_ack(&mut link));
        count += batch;
    }
    start.elapsed().as_secs_f64() / count as f64
}

fn receive_and_ack(link: &mut Link) {
    let job = link.receive(Duration::from_secs(10)).unwrap().expect("a message");
    link.ack(&job).unwrap();
}

/// `round` publishes so many messages with confirms, then receives and acks each.
fn report(name: &str, mut round: impl FnMut(u32)) {
    let mut median = |batch, rounds| {
        let timed = |_| {
            let start = Instant::now();
            round(batch);
            start.elapsed()
        };
        let mut times: Vec<_> = (0..rounds).map(timed).collect();
        times.sort();
        times[rounds / 2]
    };
    let (alone, rate) = (median(1, 20_000), 500.0 / median(500, 2000).as_secs_f64());
    println!("{name:<30} round trip {alone:>8.1?}, {rate:>9.0} messages a second");
}

fn over_link(mut link: Link) -> impl FnMut(u32) {
    link.consume("jobs", PREFETCH).unwrap();
    move |batch| {
        (0..batch).for_each(|_| link.publish("", "jobs", &Message::new(BODY)).unwrap());
        (0..batch).for_each(|_| receive_and_ack(&mut link));
    }
}

/// It writes only when it must wait, which is the best that a client can do.
fn over_socket(mut socket: TcpStream) -> impl FnMut(u32) {
    socket.set_nodelay(true).unwrap();
    let mut client = Client::new(&"amqp://".parse().unwrap(), "speed", Moment(0));
    let mut inbox = Inbox::default();
    let mut next = move |client: &mut Client| loop {
        match client.next_event(&mut inbox).unwrap() {
            Some(Event::Opened) => return 0,
            Some(Event::Message(message)) => match message.method {
                Method::BasicDeliver(deliver) => return deliver.delivery_tag,
                _ => panic!("a message was returned"),
            },
            Some(_) => {}
            None => {
                socket.write_all(&client.outbox.take_bytes()).unwrap();
                assert_ne!(inbox.read_from(&mut socket).unwrap().0, 0, "the broker hung up");
            }
        }
    };
    next(&mut client);
    client.send(1, ChannelOpen::default());
    client.send(1, ConfirmSelect::default());
    client.send(1, BasicQos { prefetch_count: PREFETCH, ..Default::default() });
    client.send(1, BasicConsume { queue: "jobs", ..Default::default() });
    move |batch| {
        let publish = BasicPublish { routing_key: b"jobs", ..Default::default() };
        (0..batch).for_each(|_| client.publish(1, publish, NO_PROPERTIES, BODY));
        for _ in 0..batch {
            let delivery_tag = next(&mut client);
            client.send(1, BasicAck { delivery_tag, multiple: false });
        }
    }
}

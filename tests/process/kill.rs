//! `kill -9` under load. `LEVERET_KILL_ROUNDS` asks for more rounds than the usual few.

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use fastrand::Rng;
use leveret::message::TableBuf;
use leveret::protocols::amqp::client::Event;
use leveret::protocols::amqp::codec::Method;
use leveret::protocols::amqp::codec::method::{
    BasicAck, BasicConsume, ConfirmSelect, QueueDeclare,
};
use tempfile::tempdir;

use crate::rig::{Connection, Process};

const IN_FLIGHT: u64 = 200;
/// How many deliveries the consumer keeps, to pick its next ack from.
const HELD: usize = 300;

/// The number, and then bytes that follow from it. Now and then they are many.
fn body_of(number: u64) -> Vec<u8> {
    let repeats = if number.is_multiple_of(499) { 40_000 } else { 1 + number * 31 % 400 };
    number.to_be_bytes().repeat(repeats as usize)
}

enum News {
    Confirmed(u64),
    Delivered { tag: u64, number: u64 },
}

fn next_news(client: &mut Connection) -> News {
    client.expect(|event| match event {
        Event::Confirm { tag, accepted: true, .. } => Some(News::Confirmed(tag)),
        Event::Message(message) => {
            let Method::BasicDeliver(deliver) = message.method else { return None };
            let number = u64::from_be_bytes(*message.body.first_chunk().unwrap());
            assert!(message.body == body_of(number), "message {number} is damaged");
            Some(News::Delivered { tag: deliver.delivery_tag, number })
        }
        _ => None,
    })
}

/// What the client knows. Messages are numbered from 1.
#[derive(Default)]
struct Ledger {
    published: u64,
    confirmed: u64,
    /// Published and not acked. Those up to `confirmed` must come back.
    unacked: BTreeSet<u64>,
    /// For each ack, the next publish, whose confirm shows that the ack is on disk too.
    acked: BTreeMap<u64, u64>,
}

impl Ledger {
    /// Consumes what survived, checks it, and returns it with its delivery tags.
    fn audit(&mut self, client: &mut Connection) -> Vec<(u64, u64)> {
        let count = client.declare("jobs") as usize;
        client.call(BasicConsume { queue: "jobs", ..Default::default() });
        let mut held = Vec::new();
        while held.len() < count {
            if let News::Delivered { tag, number } = next_news(client) {
                held.push((tag, number));
            }
        }
        assert!(held.is_sorted_by(|one, next| one.1 < next.1), "doubled or out of order");
        let found: BTreeSet<_> = held.iter().map(|&(_, number)| number).collect();
        for number in self.unacked.range(..=self.confirmed) {
            assert!(found.contains(number), "message {number} is lost");
        }
        for number in found.difference(&self.unacked) {
            let may_be_back = self.acked.get(number).is_some_and(|&next| next > self.confirmed);
            assert!(may_be_back, "message {number} is back after its ack was synced");
        }
        *self = Self { unacked: found, confirmed: self.published, acked: BTreeMap::new(), ..*self };
        held
    }

    /// Publishes, and acks in any order, until `count` more publishes are confirmed.
    fn work(&mut self, client: &mut Connection, random: &mut Rng, count: u64) {
        let (mut held, before) = (self.audit(client), self.published);
        client.call(ConfirmSelect::default());
        while self.confirmed < before + count {
            while self.published < self.confirmed + IN_FLIGHT {
                self.published += 1;
                self.unacked.insert(self.published);
                client.publish("jobs", &body_of(self.published));
            }
            match next_news(client) {
                News::Confirmed(tag) => self.confirmed = before + tag,
                News::Delivered { tag, number } => held.push((tag, number)),
            }
            while held.len() > HELD {
                let (delivery_tag, number) = held.swap_remove(random.usize(..held.len()));
                client.send(BasicAck { delivery_tag, multiple: false });
                self.unacked.remove(&number);
                self.acked.insert(number, self.published + 1);
            }
        }
        client.flush().unwrap();
    }
}

#[test]
fn every_confirmed_unacked_message_returns_whole_once_and_in_order_after_each_kill() {
    let rounds = env::var("LEVERET_KILL_ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
    let directory = tempdir().unwrap();
    let flags = ["--data-dir", directory.path().to_str().unwrap(), "--memory-budget", "500000"];
    let (mut ledger, mut random) = (Ledger::default(), Rng::with_seed(1));
    for _ in 0..rounds {
        let mut broker = Process::start(&flags);
        let (mut client, count) = (broker.connect(), random.u64(1..4000));
        ledger.work(&mut client, &mut random, count);
        drop(broker); // Killed while its client is still there.
    }
    assert!(!ledger.audit(&mut Process::start(&flags).connect()).is_empty());
}

#[test]
fn a_publisher_that_repeats_what_was_unconfirmed_at_each_kill_stores_each_message_once() {
    let rounds = env::var("LEVERET_KILL_ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
    let directory = tempdir().unwrap();
    let flags = ["--data-dir", directory.path().to_str().unwrap(), "--memory-budget", "500000"];
    let arguments = TableBuf::default().with("x-message-deduplication", true);
    let (queue, arguments) = ("jobs", arguments.as_table());
    let declare = || QueueDeclare { queue, durable: true, arguments, ..Default::default() };
    let (mut published, mut confirmed, mut random) = (0, 0, Rng::with_seed(1));
    for round in 0..=rounds {
        let mut broker = Process::start(&flags);
        let (mut client, before) = (broker.connect(), confirmed);
        client.try_declare(declare()).unwrap();
        client.call(ConfirmSelect::default());
        // The last round only repeats. The others are killed with messages in flight.
        let goal = if round == rounds { published } else { confirmed + random.u64(1..500) };
        let end = if round == rounds { published } else { goal + IN_FLIGHT };
        let mut sent = before;
        while confirmed < goal {
            while sent < end.min(confirmed + IN_FLIGHT) {
                sent += 1;
                client.publish_with_key(queue, sent, &body_of(sent));
            }
            if let News::Confirmed(tag) = next_news(&mut client) {
                confirmed = before + tag;
            }
        }
        published = published.max(sent);
        drop(broker);
    }
    let mut broker = Process::start(&flags);
    let mut client = broker.connect();
    assert_eq!(client.try_declare(declare()), Ok(published as u32));
    client.call(BasicConsume { queue, ..Default::default() });
    for expected in 1..=published {
        assert!(
            matches!(next_news(&mut client), News::Delivered { number, .. } if number == expected)
        );
    }
}

//! One stream, with a publisher and readers, through power cuts, stops, slow syncs and a full disk.
//!
//! The promises: an offset always means the same message; a reader skips only what retention has
//! dropped; a confirmed message stays until then; a kept position never passes an unacked message.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use leveret::demo::{ClientId, Harness, Received};
use leveret::message::{Properties, TableBuf};
use leveret::protocols::amqp::codec::method::*;

use crate::plan::pick;

const NAMES: [&str; 2] = ["audit", "billing"];

struct Reader {
    id: ClientId,
    /// An index into `NAMES`, if the broker keeps its position.
    name: Option<usize>,
    /// The offset that it should get next, or for a named one that has had none, the highest.
    expected: u64,
    has_started: bool,
    /// Delivery tags and offsets.
    unacked: VecDeque<(u64, u64)>,
}

struct Run {
    harness: Harness,
    random: Rng,
    publisher: ClientId,
    readers: Vec<Reader>,
    /// Messages are numbered as they are published. The present connection began at `first_number`.
    next_number: u64,
    first_number: u64,
    confirmed: BTreeSet<u64>,
    /// The number of the message that was read at each offset.
    seen: BTreeMap<u64, u64>,
    /// By name, the first offset that has not been acked.
    finished: [u64; NAMES.len()],
    largest_body: usize,
}

pub fn run(seed: u64) {
    let (mut harness, mut random) = (Harness::durable(seed), Rng::with_seed(seed));
    harness.broker.set_memory_budget(pick(&mut random, &[16 << 10, 128 << 10, 16 << 20]));
    let mut arguments = TableBuf::default().with("x-queue-type", "stream");
    if random.u8(..3) == 0 {
        arguments.push("x-max-length-bytes", random.i64(0..100_000));
        arguments.push("x-stream-max-segment-size-bytes", random.i64(0..20_000));
    }
    if random.u8(..3) == 0 {
        arguments.push("x-max-age", "2s");
    }
    let (publisher, arguments) = (harness.connect(), arguments.as_table());
    harness.call(
        publisher,
        QueueDeclare { queue: "log", durable: true, arguments, ..Default::default() },
    );
    harness.call(publisher, ConfirmSelect::default());
    let mut run = Run {
        largest_body: pick(&mut random, &[20, 600, 9000]),
        harness,
        random,
        publisher,
        readers: Vec::new(),
        next_number: 0,
        first_number: 0,
        confirmed: BTreeSet::new(),
        seen: BTreeMap::new(),
        finished: Default::default(),
    };
    (0..250).for_each(|_| run.step());
    run.finish(arguments.iter().count() > 1);
}

impl Run {
    fn offsets(&self) -> Range<u64> {
        let (_, queue) = self.harness.broker.topology().queues.iter().next().unwrap();
        queue.stream.as_ref().unwrap().offsets(self.harness.broker.store())
    }

    fn step(&mut self) {
        let reader = self.random.choice(0..self.readers.len());
        match (self.random.u8(..100), reader) {
            (0..35, _) => (0..self.random.u8(1..20)).for_each(|_| self.publish()),
            (35..75, Some(reader)) => {
                let count = self.random.usize(..=self.readers[reader].unacked.len());
                self.ack(reader, count);
            }
            (75..82, _) if self.readers.len() < 5 => self.add_reader(),
            (82..85, Some(reader)) => self.harness.hang_up(self.readers.swap_remove(reader).id),
            (85..89, _) => self.harness.advance(Duration::from_millis(self.random.u64(..1500))),
            (89..93, _) => self.harness.hold_syncs(self.random.u8(..3) == 0),
            (93, _) => self.harness.disk.set_capacity(self.harness.disk.used()),
            (94..96, _) => self.harness.disk.set_capacity(1 << 30),
            (96, _) => self.harness.now.wall += self.random.u64(..100_000),
            (97, _) => self.restart(|harness| {
                harness.advance(Duration::from_millis(250)); // It notices that the disk has room.
                harness.restart();
            }),
            (98.., _) => self.restart(Harness::cut_power),
            _ => {}
        }
        (0..self.random.u8(..4)).for_each(|_| self.harness.turn());
        self.listen();
    }

    fn publish(&mut self) {
        let mut body = self.next_number.to_string();
        body.extend(std::iter::repeat_n(' ', self.random.usize(..self.largest_body)));
        let publish = BasicPublish { routing_key: b"log", ..Default::default() };
        self.harness[self.publisher].client.publish(
            1,
            publish,
            &Properties::default().encode(),
            body.as_bytes(),
        );
        self.next_number += 1;
    }

    fn add_reader(&mut self) {
        let name = self.random.choice(0..NAMES.len()).filter(|_| self.random.bool());
        let name = name.filter(|&name| self.readers.iter().all(|other| other.name != Some(name)));
        let start = if name.is_some() { 0 } else { self.random.u64(..=self.offsets().end) };
        let arguments = TableBuf::default()
            .with("x-stream-offset", start as i64)
            .with("x-stream-automatic-offset-tracking", name.is_some());
        let (consumer_tag, arguments) = (name.map_or("", |name| NAMES[name]), arguments.as_table());
        let (id, prefetch_count) = (self.harness.connect(), pick(&mut self.random, &[1, 7, 300]));
        let client = &mut self.harness[id].client;
        client.send(1, BasicQos { prefetch_count, ..Default::default() });
        client
            .send(1, BasicConsume { queue: "log", consumer_tag, arguments, ..Default::default() });
        let expected = name.map_or(start, |name| self.finished[name]);
        self.readers.push(Reader {
            id,
            name,
            expected,
            has_started: false,
            unacked: VecDeque::new(),
        });
    }

    fn ack(&mut self, index: usize, count: usize) {
        let reader = &mut self.readers[index];
        let Some((delivery_tag, offset)) = reader.unacked.drain(..count).next_back() else {
            return;
        };
        self.harness[reader.id].client.send(1, BasicAck { delivery_tag, multiple: true });
        if let Some(name) = reader.name {
            self.finished[name] = self.finished[name].max(offset + 1);
        }
    }

    fn restart(&mut self, stop: fn(&mut Harness)) {
        self.harness.disk.set_capacity(1 << 30);
        stop(&mut self.harness);
        self.listen();
        self.readers.clear();
        let read = self.seen.last_key_value().map_or(0, |(offset, _)| offset + 1);
        assert!(
            self.offsets().end >= read.max(self.confirmed.len() as u64),
            "offsets never go back"
        );
        (self.publisher, self.first_number) = (self.harness.connect(), self.next_number);
        self.harness.call(self.publisher, ConfirmSelect::default());
    }

    /// Checks all that the clients have heard.
    fn listen(&mut self) {
        for heard in mem::take(&mut self.harness[self.publisher].received) {
            if let Received::Confirm { tag, multiple, accepted, .. } = heard {
                assert!(accepted, "a stream refuses nothing");
                let last = self.first_number + tag - 1;
                let unconfirmed =
                    self.confirmed.last().map_or(0, |it| it + 1).max(self.first_number);
                self.confirmed.extend(if multiple { unconfirmed } else { last }..=last);
            }
        }
        let oldest = self.offsets().start;
        for reader in &mut self.readers {
            for letter in self.harness.take_messages(reader.id) {
                let offset = letter.properties().headers.unwrap().count("x-stream-offset").unwrap();
                let number = letter.text().trim().parse().unwrap();
                assert_eq!(
                    *self.seen.entry(offset).or_insert(number),
                    number,
                    "at offset {offset}"
                );
                assert!(
                    offset <= reader.expected.max(oldest),
                    "offset {} was skipped",
                    reader.expected
                );
                let may_repeat = reader.name.is_some() && !reader.has_started;
                assert!(offset >= reader.expected || may_repeat, "offset {offset} came again");
                (reader.expected, reader.has_started) = (offset + 1, true);
                reader.unacked.push_back((letter.delivery().unwrap().0, offset));
            }
        }
    }

    /// With the faults over, every reader reaches the end, and nothing confirmed is missing.
    fn finish(&mut self, has_retention: bool) {
        self.harness.hold_syncs(false);
        self.harness.disk.set_capacity(1 << 30);
        self.harness.advance(Duration::from_millis(500));
        let (id, start) = (self.harness.connect(), TableBuf::default().with("x-stream-offset", 0));
        self.harness.call(id, BasicQos { prefetch_count: u16::MAX, ..Default::default() });
        let consume =
            BasicConsume { queue: "log", arguments: start.as_table(), ..Default::default() };
        self.harness[id].client.send(1, consume);
        self.readers.push(Reader {
            id,
            name: None,
            expected: 0,
            has_started: false,
            unacked: VecDeque::new(),
        });
        loop {
            self.harness.advance(Duration::from_millis(2));
            self.listen();
            let counts: Vec<_> = self.readers.iter().map(|reader| reader.unacked.len()).collect();
            if counts.iter().all(|&count| count == 0) && !self.harness.broker.is_reading_from_disk()
            {
                break;
            }
            counts.into_iter().enumerate().for_each(|(reader, count)| self.ack(reader, count));
        }

        let offsets = self.offsets();
        assert!(offsets.start == 0 || has_retention);
        assert!(self.readers.iter().all(|it| it.expected.max(offsets.start) >= offsets.end));
        assert!((self.first_number..self.next_number).all(|it| self.confirmed.contains(&it)));
        assert!(self.seen.values().is_sorted_by(|one, next| one < next), "order is kept");
        let kept: BTreeSet<_> = offsets.map(|offset| self.seen[&offset]).collect();
        let oldest = if has_retention { kept.first().copied().unwrap_or(u64::MAX) } else { 0 };
        assert!(self.confirmed.range(oldest..).all(|it| kept.contains(it)), "nothing is lost");
    }
}

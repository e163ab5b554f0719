//! A stage with a narrator. Only the narration is scripted: the broker's lines are its own trace,
//! and the clients' lines are what they really heard.

use std::mem;
use std::time::Duration;

use super::{ActorId, Heard, Stage};
use crate::message::{Properties, TableBuf};
use crate::protocols::amqp::codec::method::*;
use crate::time::Moment;

pub struct Play {
    pub stage: Stage,
    pub transcript: String,
    cast: Vec<(ActorId, &'static str)>,
    /// How far the trace has been told.
    position: u64,
}

/// Telling.
impl Play {
    pub fn on(stage: Stage) -> Self {
        let mut play = Self { stage, transcript: String::new(), cast: Vec::new(), position: 0 };
        play.listen();
        play
    }

    /// A paragraph of narration.
    pub fn say(&mut self, text: &str) {
        let gap = if self.transcript.is_empty() { "" } else { "\n" };
        self.transcript += &format!("{gap}{text}\n");
    }

    /// Lets the broker work, and tells what it did and then what each client heard.
    pub fn watch(&mut self) {
        self.stage.settle();
        let trace = &self.stage.broker.trace();
        let steps: Vec<_> =
            trace.since(self.position).1.map(|it| it.transition.to_string()).collect();
        self.position = trace.end();
        steps.iter().for_each(|step| self.line("broker", step));
        for (actor, name) in self.cast.clone() {
            let heard = mem::take(&mut self.stage[actor].heard);
            heard.iter().filter_map(describe).for_each(|what| self.line(name, &what));
        }
    }

    pub fn wait(&mut self, seconds: u64) {
        self.stage.advance(Duration::from_secs(seconds));
    }

    pub fn cut_power(&mut self) {
        self.stage.cut_power();
        self.listen();
    }

    fn listen(&mut self) {
        let trace = self.stage.broker.trace_mut();
        trace.listen_until(Moment(u64::MAX));
        self.position = trace.end();
    }

    fn line(&mut self, who: &str, what: &str) {
        let seconds = self.stage.now.moment.since(Moment(0)).as_secs();
        self.transcript += &format!("  {seconds:>2}s  {who:<9} {what}\n");
    }
}

/// What the clients do. Each uses its channel 1.
impl Play {
    pub fn enter(&mut self, name: &'static str, heartbeat: u16) -> ActorId {
        let actor = self.stage.connect_to(&format!("amqp://?heartbeat={heartbeat}"));
        self.cast.push((actor, name));
        actor
    }

    pub fn send(&mut self, actor: ActorId, method: impl Encode) {
        self.stage[actor].client.send(1, method);
        self.watch();
    }

    /// A producer, which declares the queue `jobs`.
    pub fn producer(&mut self) -> ActorId {
        let producer = self.enter("producer", 0);
        self.send(producer, QueueDeclare { queue: "jobs", durable: true, ..Default::default() });
        producer
    }

    /// A consumer of `jobs` that must ack. A prefetch of zero is no limit.
    pub fn worker(&mut self, name: &'static str, prefetch_count: u16, heartbeat: u16) -> ActorId {
        let worker = self.enter(name, heartbeat);
        self.send(worker, BasicQos { prefetch_count, ..Default::default() });
        self.send(worker, BasicConsume { queue: "jobs", consumer_tag: name, ..Default::default() });
        worker
    }

    /// A consumer of the stream `log` from `offset` on, with a prefetch of 1.
    pub fn reader(&mut self, name: &'static str, offset: i64) -> ActorId {
        let (reader, start) =
            (self.enter(name, 0), TableBuf::default().with("x-stream-offset", offset));
        self.send(reader, BasicQos { prefetch_count: 1, ..Default::default() });
        let arguments = start.as_table();
        self.send(
            reader,
            BasicConsume { queue: "log", consumer_tag: name, arguments, ..Default::default() },
        );
        reader
    }

    pub fn publish(&mut self, actor: ActorId, exchange: &str, key: &str, body: &str, mode: Mode) {
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        let publish = BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() };
        let properties = Properties { delivery_mode: Some(mode as u8), ..Default::default() };
        self.stage[actor].client.publish(1, publish, &properties.encode(), body.as_bytes());
        self.watch();
    }

    pub fn publish_job(&mut self, producer: ActorId, body: &str) {
        self.publish(producer, "", "jobs", body, Mode::Transient);
    }

    pub fn ack(&mut self, worker: ActorId, delivery_tag: u64) {
        self.send(worker, BasicAck { delivery_tag, multiple: false });
    }
}

/// A message's `delivery_mode`.
#[derive(Clone, Copy)]
pub enum Mode {
    Transient = 1,
    Persistent = 2,
}

fn describe(heard: &Heard) -> Option<String> {
    match heard {
        Heard::Message(letter) => Some(match letter.delivery() {
            Some((_, false)) => format!("gets {:?}", letter.text()),
            Some((_, true)) => format!("gets {:?}, marked redelivered", letter.text()),
            None => format!("gets {:?} back, by basic.return", letter.text()),
        }),
        Heard::Confirm { tag, .. } => Some(format!("gets the confirm of publish {tag}")),
        _ => None,
    }
}

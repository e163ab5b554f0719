//! The scenes of `leveret demo`.

use super::Stage;
use super::play::{Mode, Play};
use crate::message::TableBuf;
use crate::protocols::amqp::codec::method::*;

pub struct Scene {
    pub name: &'static str,
    pub about: &'static str,
    script: fn() -> Play,
}

impl Scene {
    /// Plays the scene, and returns all that is said in it.
    pub fn transcript(&self) -> String {
        (self.script)().transcript
    }
}

pub const SCENES: [Scene; 6] = [
    Scene { name: "round-robin", about: "consumers of a queue take turns", script: round_robin },
    Scene { name: "fair-dispatch", about: "prefetch spares a busy worker", script: fair_dispatch },
    Scene { name: "worker-crash", about: "unacked messages come back", script: worker_crash },
    Scene { name: "routing", about: "a topic exchange and its bindings", script: routing },
    Scene { name: "durability", about: "what a confirm promises", script: durability },
    Scene { name: "stream", about: "a stream beside a queue", script: stream },
];

fn round_robin() -> Play {
    let mut play = Play::on(Stage::in_memory());
    let producer = play.producer();
    let [first, _] = ["worker-1", "worker-2"].map(|name| play.worker(name, 0, 0));
    play.say("Two workers consume the queue \"jobs\". Each message goes to one of them, in turn.");
    ["job 0", "job 1"].iter().for_each(|job| play.publish_job(producer, job));

    play.say("worker-1 finishes its job and acks. Only now does the broker forget the message.");
    play.ack(first, 1);

    play.say("worker-2 is still busy, but the turns go on: with no prefetch, nobody is ever full.");
    ["job 2", "job 3"].iter().for_each(|job| play.publish_job(producer, job));

    play.say(
        "So job 3 waits behind job 1, however long that takes. See fair-dispatch for the cure.",
    );
    play
}

fn fair_dispatch() -> Play {
    let mut play = Play::on(Stage::in_memory());
    let producer = play.producer();
    let [slow, quick] = ["slow", "quick"].map(|name| play.worker(name, 1, 0));
    play.say("Two workers ask for a prefetch of 1: each may hold one unacked message.");
    ["job 0", "job 1"].iter().for_each(|job| play.publish_job(producer, job));

    play.say("Both are full now. They leave the line, and further jobs wait in the queue.");
    ["job 2", "job 3"].iter().for_each(|job| play.publish_job(producer, job));

    play.say("The quick worker needs a second for a job. Each ack puts it back in the line.");
    for delivery_tag in 1..=3 {
        play.wait(1);
        play.ack(quick, delivery_tag);
    }

    play.say("The slow worker needs four. By then nothing is left: it held up one job, not two.");
    play.wait(1);
    play.ack(slow, 1);
    play
}

fn worker_crash() -> Play {
    let mut play = Play::on(Stage::in_memory());
    let producer = play.producer();
    let [first, second, third] =
        ["worker-1", "worker-2", "worker-3"].map(|it| play.worker(it, 1, 5));
    play.say("Three workers consume the queue \"jobs\". A delivery is only a loan until its ack.");
    play.publish_job(producer, "resize");

    play.say("worker-1 crashes, and its socket closes. What it held goes back to the queue.");
    play.stage.hang_up(first);
    play.watch();

    play.say("worker-2 freezes. Its socket stays open, but its heartbeats, due every 5s, stop.");
    play.stage[second].sends_heartbeats = false;
    while play.stage[second].connection.is_some() {
        play.wait(1);
    }
    play.watch();

    play.say(
        "worker-3 acks. The job may have been begun three times, so make jobs safe to repeat.",
    );
    play.ack(third, 1);
    play
}

fn routing() -> Play {
    let mut play = Play::on(Stage::in_memory());
    let (producer, exchange) = (play.enter("producer", 0), "events");
    play.send(producer, ExchangeDeclare { exchange, kind: "topic", ..Default::default() });
    for (queue, routing_key) in [("billing", "order.*"), ("audit", "order.#"), ("audit", "*.paid")]
    {
        play.send(producer, QueueDeclare { queue, durable: true, ..Default::default() });
        play.send(producer, QueueBind { queue, exchange, routing_key, ..Default::default() });
    }
    play.say(
        "The topic exchange \"events\" binds \"billing\" by order.* and \"audit\" by order.# and *.paid.\n\
         A * stands for one word and a # for any number, so three words match only the #.",
    );
    play.publish(producer, exchange, "order.item.added", "a hat", Mode::Transient);

    play.say("This key matches all three bindings. Each queue still gets the message only once.");
    play.publish(producer, exchange, "order.paid", "12 euros", Mode::Transient);

    play.say("This one matches none. It would be dropped in silence, but it is marked mandatory.");
    play.publish(producer, exchange, "user.joined", "hello", Mode::Transient);
    play
}

fn durability() -> Play {
    let mut play = Play::on(Stage::durable(1));
    play.say(
        "A producer declares the durable queue \"jobs\", and waits for that to reach the disk.",
    );
    let producer = play.producer();
    play.send(producer, ConfirmSelect::default());

    play.say(
        "It asks for confirms. A transient message is confirmed at once: it is only in memory.",
    );
    play.publish(producer, "", "jobs", "thumbnail", Mode::Transient);

    play.say("A persistent one goes to the journal. The disk is slow today, so no confirm comes.");
    play.stage.hold_syncs(true);
    play.publish(producer, "", "jobs", "invoice", Mode::Persistent);

    play.say("The sync finishes, and only then is the producer told.");
    play.wait(1);
    play.stage.hold_syncs(false);
    play.watch();

    play.say("The power fails. The broker starts again from its journal, and a worker connects.");
    play.cut_power();
    play.worker("worker", 0, 0);

    play.say(
        "The transient message is gone. The persistent one is marked redelivered, because the\n\
         journal does not record deliveries: some consumer may have seen it.",
    );
    play
}

fn stream() -> Play {
    let mut play = Play::on(Stage::in_memory());
    let producer = play.producer();
    let kind = TableBuf::default().with("x-queue-type", "stream");
    let arguments = kind.as_table();
    play.send(
        producer,
        QueueDeclare { queue: "log", durable: true, arguments, ..Default::default() },
    );
    play.say("The same two messages go to the queue \"jobs\" and to the stream \"log\".");
    for (queue, body) in [("jobs", "18 C"), ("jobs", "21 C"), ("log", "18 C"), ("log", "21 C")] {
        play.publish(producer, "", queue, body, Mode::Transient);
    }

    play.say("A worker acks the queue's messages, which removes them. A second worker gets none.");
    let worker = play.worker("worker-1", 2, 0);
    play.send(worker, BasicAck { delivery_tag: 2, multiple: true });
    play.worker("worker-2", 2, 0);

    play.say("A reader starts at the stream's offset 0. Its ack only gives credit for the next.");
    let reader = play.reader("reader-1", 0);
    play.ack(reader, 1);

    play.say("Nothing was removed, so a second reader can start anywhere: here, at offset 1.");
    play.reader("reader-2", 1);
    play
}

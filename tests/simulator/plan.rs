//! What a seed decides before the run: the queues, the routes to them, and how harsh things are.
//!
//! Each seed leaves some features and faults out altogether, so that the rest get room to go deep.

use fastrand::Rng;
use leveret::message::TableBuf;
use leveret::protocols::amqp::codec::method::{
    ExchangeBind, ExchangeDeclare, QueueBind, QueueDeclare,
};

pub const DELAYED: &str = "delayed";

/// A position in [`Plan::queues`].
pub type QueueId = usize;

#[derive(Default)]
pub struct Queue {
    pub name: String,
    pub arguments: TableBuf,
    pub is_durable: bool,
    pub is_quorum: bool,
    pub max_priority: u8,
    /// Where its dead letters go. Only a queue that has one is given limits.
    pub morgue: Option<QueueId>,
    /// When full it refuses publishes, which a transaction that gets no answer cannot know.
    pub refuses: bool,
    /// It may be purged, deleted and read without acks, each of which excuses losses.
    pub is_expendable: bool,
}

/// An exchange, a routing key, and the queues that they lead to.
pub struct Route {
    pub exchange: &'static str,
    pub key: String,
    pub queues: Vec<QueueId>,
}

pub struct Plan {
    /// Those that are published to come first, and then their morgues.
    pub queues: Vec<Queue>,
    pub homes: usize,
    pub routes: Vec<Route>,
    pub is_in_memory: bool,
    pub memory_budget: usize,
    pub segment_size: u64,
    pub actors: usize,
    pub steps: usize,
    pub largest_body: usize,
    pub longest_burst: usize,
    /// How often, out of 1,000 actions, a client subscribes. With few consumers, backlogs grow.
    pub appetite: u32,
    /// A bit for each kind of fault that may happen.
    pub faults: u32,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Plan {
    pub fn new(random: &mut Rng) -> Self {
        let homes = random.usize(1..=4);
        let mut queues: Vec<_> = (0..homes).map(|home| Queue::home(home, random)).collect();
        for home in 0..homes {
            if random.u8(..3) > 0 {
                let morgue = queues.len();
                let queue = queues[home].make_mortal(morgue, random);
                queues.push(queue);
            }
        }
        let (largest_body, longest_burst) =
            pick(random, &[(100, 4), (100, 20), (40, 700), (3000, 40), (20_000, 6), (200_000, 3)]);
        Self {
            routes: routes(&queues[..homes]),
            queues,
            homes,
            is_in_memory: random.u8(..8) == 0,
            memory_budget: pick(random, &[16 << 10, 64 << 10, 256 << 10, 16 << 20]),
            segment_size: pick(random, &[8 << 10, 16 << 10, 64 << 10]),
            actors: random.usize(2..=6),
            steps: random.usize(200..2000),
            largest_body,
            longest_burst,
            appetite: pick(random, &[2, 15, 60]),
            faults: random.u32(..) | random.u32(..),
        }
    }

    /// The queue that was published to, for a queue that may hold its dead letters.
    pub fn home_of(&self, queue: QueueId) -> QueueId {
        self.queues.iter().position(|it| it.morgue == Some(queue)).unwrap_or(queue)
    }
}

impl Queue {
    fn home(number: usize, random: &mut Rng) -> Self {
        let is_quorum = random.u8(..4) == 0;
        let max_priority = if is_quorum { 0 } else { pick(random, &[0, 0, 2, 9]) };
        let mut arguments = TableBuf::default();
        if is_quorum {
            arguments.push("x-queue-type", "quorum");
        }
        if max_priority > 0 {
            arguments.push("x-max-priority", i64::from(max_priority));
        }
        if random.u8(..5) == 0 {
            arguments.push("x-single-active-consumer", true);
        }
        if random.u8(..8) == 0 {
            arguments.push("x-consumer-timeout", random.i64(1..2000));
        }
        if random.u8(..4) == 0 {
            arguments.push("x-delayed-retry-type", pick(random, &["all", "failed", "returned"]));
            arguments.push("x-delayed-retry-min", random.i64(0..100));
            arguments.push("x-delayed-retry-max", random.i64(0..300));
            arguments.push("x-delayed-retry-jitter", random.i64(0..=1));
        }
        if random.u8(..4) == 0 {
            arguments.push("x-message-deduplication", true);
            if random.bool() {
                arguments.push("x-cache-ttl", random.i64(1..500));
            }
        }
        Self {
            name: format!("lasting-{number}"),
            arguments,
            is_durable: is_quorum || random.u8(..5) > 0,
            is_quorum,
            max_priority,
            morgue: None,
            refuses: false,
            is_expendable: random.u8(..4) == 0,
        }
    }

    /// Gives it limits, and returns the queue for what dies of them.
    fn make_mortal(&mut self, id: QueueId, random: &mut Rng) -> Self {
        let mut morgue = Self { name: format!("morgue-{id}"), is_durable: true, ..Self::default() };
        (self.name, self.morgue) = (self.name.replace("lasting", "mortal"), Some(id));
        self.arguments.push("x-dead-letter-exchange", "");
        self.arguments.push("x-dead-letter-routing-key", &*morgue.name);
        for (limit, most) in LIMITS {
            if random.u8(..4) == 0 {
                self.arguments.push(format!("x-{limit}"), random.i64(0..most));
            }
        }
        match random.u8(..4) {
            0 if self.is_quorum => {
                self.arguments.push("x-overflow", "reject-publish");
                self.arguments.push("x-dead-letter-strategy", "at-least-once");
                morgue.arguments.push("x-overflow", "reject-publish");
                morgue.arguments.push("x-max-length", random.i64(20..100));
            }
            0 => self.arguments.push("x-overflow", "reject-publish-dlx"),
            1 => self.arguments.push("x-overflow", "reject-publish"),
            _ => {}
        }
        self.refuses = self.arguments.as_table().text("x-overflow") == Some("reject-publish");
        morgue
    }

    pub fn declare(&self) -> QueueDeclare<'_> {
        let (queue, arguments) = (&self.name, self.arguments.as_table());
        QueueDeclare { queue, arguments, durable: self.is_durable, ..Default::default() }
    }

    /// Those of a queue that is published to.
    pub fn bindings(&self) -> [QueueBind<'_>; 4] {
        let queue = &*self.name;
        [("amq.direct", queue), ("amq.fanout", ""), ("amq.topic", "all.#"), (DELAYED, queue)].map(
            |(exchange, routing_key)| QueueBind {
                queue,
                exchange,
                routing_key,
                ..Default::default()
            },
        )
    }
}

/// What a policy or an argument may limit, each with a bound for its value.
pub const LIMITS: [(&str, i64); 4] =
    [("message-ttl", 400), ("max-length", 30), ("max-length-bytes", 30_000), ("delivery-limit", 3)];

pub fn delayed_exchange(arguments: &TableBuf) -> ExchangeDeclare<'_> {
    let (exchange, kind, arguments) = (DELAYED, "x-delayed-message", arguments.as_table());
    ExchangeDeclare { exchange, kind, arguments, durable: true, ..Default::default() }
}

/// With this a message can reach a queue in two ways, and must arrive once.
pub fn exchange_binding() -> ExchangeBind<'static> {
    let (source, destination, routing_key) = ("amq.topic", "amq.fanout", "*.twice");
    ExchangeBind { source, destination, routing_key, ..Default::default() }
}

fn routes(homes: &[Queue]) -> Vec<Route> {
    let route = |exchange, key: &str, queues| Route { exchange, key: key.into(), queues };
    let all = || (0..homes.len()).collect();
    let mut routes = vec![
        route("amq.direct", "nowhere", Vec::new()),
        route("amq.fanout", "", all()),
        route("amq.topic", "all.twice", all()),
    ];
    for (id, home) in homes.iter().enumerate() {
        routes.extend(["", "amq.direct", DELAYED].map(|it| route(it, &home.name, vec![id])));
    }
    routes
}

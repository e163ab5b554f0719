"""What `scripts/compare` measures, and the target of each figure."""

from dataclasses import dataclass

LEVERET, FLOOR, RABBITMQ, LAVINMQ = "Leveret", "floor", "RabbitMQ", "LavinMQ"
FLASHMQ, MOSQUITTO = "FlashMQ", "Mosquitto"
PREVIOUS = "Previous"  # The last release of Leveret.
WATCHED = "overview"
FASTER_PEER = "the faster peer"  # Of RabbitMQ and LavinMQ, as far as they were measured.
KIB, MIB = 2**10, 2**20


@dataclass(frozen=True)
class Target:
    """A multiple of the same figure of `broker` (in `row`, if one is named); with no broker, a plain amount."""

    amount: float
    broker: str = ""
    row: str = ""


@dataclass(frozen=True)
class Figure:
    """One line of the table. Reaching any of its targets is enough.

    Where they were measured and have a target, the previous release replaces all others, and LavinMQ replaces RabbitMQ.
    """

    metric: str
    targets: tuple[Target, ...]

    @property
    def is_rate(self) -> bool:
        return self.metric.endswith("rate")


@dataclass(frozen=True)
class Row:
    """A workload of `leveret bench`, which has the row's name unless another is given."""

    name: str
    figures: tuple[Figure, ...]
    workload: str = ""
    brokers: tuple[str, ...] = ()  # If not empty, only these.
    floor: bool = False
    relay: str = "relay"  # The command of `leveret bench` that serves the floor.
    floor_flags: tuple[str, ...] = ()
    quorum: bool = False  # RabbitMQ's classic queues confirm without syncing.
    once: bool = False
    is_new: bool = False  # The last release cannot run it.
    leveret_flags: tuple[str, ...] = ()
    protocol: str = "amqp"  # The scheme of its URLs.

    def runs_on(self, broker: str) -> bool:
        if broker == PREVIOUS and self.is_new:
            return False
        return broker in self.brokers if self.brokers else self.floor or broker != FLOOR


def figure(metric: str, *targets: Target) -> tuple[Figure, ...]:
    return (Figure(metric, targets),)


def rate(lavinmq: float, rabbitmq: float, *others: Target, metric: str = "rate") -> tuple[Figure, ...]:
    return figure(metric, Target(lavinmq, LAVINMQ), Target(rabbitmq, RABBITMQ), *others)


def latency(p50: float | None, p99: float | None) -> tuple[Figure, ...]:
    limits = {"p50": p50, "p99": p99}
    return tuple(Figure(metric, (Target(limit, FLOOR),) if limit else ()) for metric, limit in limits.items())


TWICE_RABBITMQ = Target(2, RABBITMQ)
TWICE_THE_FASTER = Target(2, FASTER_PEER)
TWICE_FLASHMQ = Target(2, FLASHMQ)
AT_THE_FLOOR = Target(0.85, FLOOR)
NO_SLOWER = (Target(0.95, PREVIOUS), TWICE_THE_FASTER)

# These come first, while the memory of a peer that stays up is still as it started.
FOOTPRINT = [
    Row("start", figure("time", Target(0.010)) + figure("memory", Target(6 * MIB)), once=True),
    Row("idle", figure("connection", Target(2 * KIB)), once=True),
    Row("size", figure("disk", Target(7e6)), brokers=(LEVERET, RABBITMQ), once=True),
    Row("size-bare", figure("disk", Target(1.5e6)), brokers=(LEVERET,), once=True),
]
BACKLOG = [
    Row(
        "backlog", figure("fill rate", *NO_SLOWER) + rate(2, 22, metric="drain rate") + figure("peak", Target(24 * MIB))
    ),
    Row(
        "backlog-4MiB",
        figure("peak", Target(10 * MIB)),
        workload="backlog",
        brokers=(LEVERET,),
        leveret_flags=("--memory-budget", "4MiB"),
    ),
]
RATES = [
    Row("keys", rate(5, 48)),
    Row("tasks", rate(4, 20), quorum=True),
    Row("small", rate(7, 60), floor=True),
    Row("work", rate(6, 79)),
    Row(
        "fair",
        figure("rate", *NO_SLOWER, AT_THE_FLOOR),
        floor=True,
        relay="echo",
        floor_flags=("--publishers=5", "--window=5", "--prefetch=0", "--ack=0"),
    ),
    Row("1k", figure("rate", AT_THE_FLOOR), floor=True),
    Row("64k", figure("rate", *NO_SLOWER, AT_THE_FLOOR), floor=True),
    Row("fanout", rate(6, 41, AT_THE_FLOOR), floor=True, relay="hub"),
    Row("topic", figure("rate", *NO_SLOWER), workload="one-key"),
    Row("many", rate(8, 64)),
    Row("durable", rate(6, 38), quorum=True),
    Row("deduplicated", figure("rate", Target(2, LAVINMQ)), brokers=(LEVERET, LAVINMQ)),
    Row("durable-50", rate(2, 6), quorum=True),
    Row("durable-1", rate(1.6, 1.8), quorum=True),
    Row("durable-1-busy", rate(2, 2.3), workload="durable-1", quorum=True, leveret_flags=("--busy-poll",)),
]
STREAMS = [
    Row("stream", figure("fill rate", TWICE_THE_FASTER) + figure("drain rate", TWICE_THE_FASTER), is_new=True),
    Row("stream-tail", figure("rate", TWICE_THE_FASTER), is_new=True),
]
LATENCY = [
    Row("ping", latency(1.1, 1.2), floor=True),
    Row("ping-busy", latency(0.9, None), workload="ping", brokers=(LEVERET, FLOOR), leveret_flags=("--busy-poll",)),
    Row(
        "neighbour",
        figure("p50", Target(1.5, LEVERET, "ping"))
        + figure("p99", Target(2, LEVERET, "ping"))
        + figure("flood rate", Target(0.8, LEVERET, "small")),
    ),
    Row("paced-20k", latency(None, 2), floor=True),
    Row("paced-200k", latency(1.3, 2), floor=True),
]
FURTHER = [
    Row("topic-cycle", figure("rate", TWICE_THE_FASTER), workload="topic"),
    *(Row(name, figure("rate", TWICE_RABBITMQ)) for name in ("get", "transactions", "requeue", "headers")),
    *(Row(name, figure("rate", TWICE_RABBITMQ, AT_THE_FLOOR), floor=True) for name in ("tables", "1m")),
    *(
        Row(name, figure("rate", TWICE_RABBITMQ))
        for name in ("reply", "crowd", "connections", "channels", "queues", "bindings")
    ),
    *(
        Row(name, figure("rate", Target(0.7, LEVERET, "work")), brokers=(LEVERET,))
        for name in ("priority", "ttl", "max-length")
    ),
]
MQTT = [
    Row("mqtt-idle", figure("connection", Target(2 * KIB)), workload="idle", once=True, protocol="mqtt"),
    *(Row(name, figure("rate", TWICE_FLASHMQ), protocol="mqtt") for name in ("qos0", "qos1")),
    *(
        Row(name, figure("rate", TWICE_FLASHMQ, AT_THE_FLOOR), floor=True, relay="hub", protocol="mqtt")
        for name in ("fan-in", "fan-out")
    ),
    Row("mqtt-ping", latency(1.1, None), workload="ping", floor=True, protocol="mqtt"),
]
PROTOCOLS = [
    Row(
        f"{protocol}-{workload}",
        figure("rate", Target(10, RABBITMQ)),
        workload=workload,
        quorum=workload == "durable",
        protocol=protocol,
    )
    for protocol in ("amqp10", "stomp")
    for workload in ("small", "work", "durable")
]

MAIN = FOOTPRINT + BACKLOG + RATES + STREAMS + LATENCY
GROUPS = {
    "main": MAIN,
    "footprint": FOOTPRINT,
    "rates": RATES,
    "streams": STREAMS,
    "latency": LATENCY,
    "further": FURTHER,
    "mqtt": MQTT,
    "protocols": PROTOCOLS,
    "all": MAIN + FURTHER + MQTT + PROTOCOLS,
}


def select(names: list[str]) -> list[Row]:
    """Returns the named rows and groups, and the rows that their targets refer to."""
    chosen = {row.name for name in names for row in GROUPS.get(name, [])} | set(names)
    rows = GROUPS["all"]
    chosen |= {target.row for row in rows if row.name in chosen for line in row.figures for target in line.targets}
    return [row for row in rows if row.name in chosen]

"""Trials of shovels between two running brokers."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from lib.trials import wait_until

from .brokers import Broker
from .cable import Cable
from .numbered import Client

LOCAL = "amqp://"
SIZE = 256


@dataclass
class Tally:
    missing: int
    duplicates: int

    @classmethod
    def of(cls, numbers: Counter[int], count: int) -> "Tally":
        return cls(sum(number not in numbers for number in range(count)), numbers.total() - len(numbers))


@contextmanager
def shovel(broker: Broker, definition: Mapping[str, object]) -> Iterator[None]:
    broker.request("PUT", "/api/parameters/shovel/%2F/trial", {"value": definition})
    yield
    broker.request("DELETE", "/api/parameters/shovel/%2F/trial")


def wait_for_messages(client: Client, queue: str, kind: str, count: int) -> None:
    wait_until(lambda: client.declare(queue, kind) >= count)


def forward_through_faults(edge: Broker, hub: Broker, count: int) -> Tally:
    """The edge, a Leveret, forwards to a quorum queue while the link is cut and each broker is killed."""

    def crash(broker: Broker) -> None:
        broker.kill()
        broker.start()

    def held() -> int:
        return int(json.loads(edge.request("GET", "/api/queues/%2F/out"))["messages"])

    def wait_until_held(most: int) -> None:
        wait_until(lambda: held() <= most)

    with Client(edge.port) as client:
        client.declare("out")
        client.fill("out", count, SIZE)
    with Cable(hub.port) as cable:
        faults = [cable.cut, lambda: crash(edge), cable.cut, lambda: crash(hub), lambda: crash(edge), cable.cut]
        definition = {"src-uri": LOCAL, "src-queue": "out", "dest-uri": f"amqp://127.0.0.1:{cable.port}"}
        with shovel(edge, definition | {"dest-queue": "in", "dest-queue-args": {"x-queue-type": "quorum"}}):
            for left, fault in zip(range(len(faults), 0, -1), faults, strict=True):
                wait_until_held(count * left // (len(faults) + 1))
                fault()
            wait_until_held(0)
    with Client(hub.port) as client:
        return Tally.of(client.drain("in", client.declare("in", "quorum")), count)


def forward(host: Broker, source: Broker, destination: Broker, kind: str, count: int) -> tuple[float, Tally]:
    """The shovel of `host` moves a backlog to a queue of this kind. Returns the messages a second."""
    uris = {key: LOCAL if it is host else it.url for key, it in (("src-uri", source), ("dest-uri", destination))}
    with Client(source.port) as sender, Client(destination.port) as receiver:
        sender.declare("from")
        sender.fill("from", count, SIZE)
        receiver.declare("to", kind)
        start = time.monotonic()
        with shovel(host, uris | {"src-queue": "from", "dest-queue": "to"}):
            wait_for_messages(receiver, "to", kind, count)
            rate = count / (time.monotonic() - start)
        tally = Tally.of(receiver.drain("to", receiver.declare("to", kind)), count)
        sender.delete("from")
    with Client(destination.port) as client:
        client.delete("to")
    return rate, tally

"""Trials of shovels between two running brokers."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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


def held(edge: Broker) -> int:
    """Returns how many messages the shovel's source still has."""
    return int(json.loads(edge.request("GET", "/api/queues/%2F/out"))["messages"])


def wait_until_held(edge: Broker, most: int) -> None:
    wait_until(lambda: held(edge) <= most)


def forward_through_faults(edge: Broker, hub: Broker, count: int) -> Tally:
    """The edge, a Leveret, forwards to a quorum queue while the link is cut and each broker is killed."""

    def crash(broker: Broker) -> None:
        broker.kill()
        broker.start()

    with Client(edge.port) as client:
        client.declare("out")
        client.fill("out", count, SIZE)
    with Cable(hub.port) as cable:
        faults = [cable.cut, lambda: crash(edge), cable.cut, lambda: crash(hub), lambda: crash(edge), cable.cut]
        definition = {"src-uri": LOCAL, "src-queue": "out", "dest-uri": f"amqp://127.0.0.1:{cable.port}"}
        with shovel(edge, definition | {"dest-queue": "in", "dest-queue-args": {"x-queue-type": "quorum"}}):
            for left, fault in zip(range(len(faults), 0, -1), faults, strict=True):
                wait_until_held(edge, count * left // (len(faults) + 1))
                fault()
            wait_until_held(edge, 0)
    with Client(hub.port) as client:
        return Tally.of(client.drain("in", client.declare("in", "quorum")), count)


def forward_to_cluster(edge: Broker, nodes: Sequence[Broker], count: int) -> Tally:
    """The edge forwards to a quorum queue while each node is killed in turn, twice, with messages under way.

    A node is started again only once its share of the messages has arrived, so the shovel must find another.
    """
    victims = [*nodes, *nodes]
    share = -(-count // len(victims))
    definition = {"src-uri": LOCAL, "src-queue": "out", "dest-uri": [node.url for node in nodes], "dest-queue": "in"}
    with shovel(edge, definition | {"dest-queue-args": {"x-queue-type": "quorum"}}):
        for start, victim in zip(range(0, count, share), victims, strict=False):
            with Client(edge.port) as client:
                client.declare("out")
                client.fill("out", min(share, count - start), SIZE, start)
            wait_until_held(edge, held(edge) * 3 // 4)
            [status] = json.loads(edge.request("GET", "/api/shovels"))
            victim.kill()
            if not (left := held(edge)):
                raise RuntimeError("the shovel had finished before the kill: give it more messages")
            role = "the shovel's node" if f":{victim.port}/" in status["dest_uri"] else "another node"
            print(f"killed node {nodes.index(victim) + 1}, {role}, with {left:,} messages to go", flush=True)
            wait_until_held(edge, 0)
            victim.start()
    with Client(nodes[0].port) as client:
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

"""Messages of 1 KiB that fall due in random order, 10,000 a second: by delay, by expiry or for a retry.

SCATTERED=100000 in the environment makes them fewer than a million. SCATTERED_LEAD=60 allows that many seconds
for setting them up, on a machine that is too slow for the default.
"""

import os
import random
import time
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

from . import amqp, frames
from .amqp import BODY, HEADER, Atom, Fields, frame
from .contenders import GENERATOR_CORE
from .trials import Trial

COUNT, SIZE, RATE, BATCH = int(os.environ.get("SCATTERED", "1000000")), 1024, 10_000, 50
LEAD = int(os.environ.get("SCATTERED_LEAD", 5 + COUNT * 6 // 5 // RATE))
# Stands for the milliseconds in an encoded message. Leading zeros are allowed there.
DIGITS = b"@" * 8
WAIT = Atom("S", DIGITS)


def shuffled() -> list[int]:
    return random.Random(1).sample(range(COUNT), COUNT)


def publisher(exchange: str, key: str, properties: Fields) -> Callable[[int, int], bytes]:
    """Returns what encodes a message from its number and its milliseconds."""
    head = frames.method("basic.publish", exchange=exchange, routing_key=key)
    head += frame(HEADER, 1, amqp.encode_header(SIZE, {"delivery-mode": Atom("l", b"2")} | properties))
    return lambda number, wait: head.replace(DIGITS, b"%08d" % wait) + frame(BODY, 1, number.to_bytes(4).ljust(SIZE))


def publish_scattered(client: frames.Client, encode: Callable[[int, int], bytes]) -> "array[float]":
    """Returns when each message is due. It counts from the broker's answer, which follows the arrival."""
    start, places, due = time.monotonic() + LEAD, shuffled(), array("d")
    for first in range(0, COUNT, BATCH):
        now = time.monotonic()
        if now > start:
            raise RuntimeError("the messages fell due before all were published")
        waits = [int((start - now + place / RATE) * 1000) for place in places[first : first + BATCH]]
        client.sync(b"".join(encode(number, wait) for number, wait in enumerate(waits, first)))
        now = time.monotonic()
        due.extend(now + wait / 1000 for wait in waits)
    return due


def arrivals(client: frames.Client) -> Iterator[int]:
    """Yields the number of each message that is delivered, until there have been `COUNT`."""
    for _ in range(COUNT):
        while True:
            head = client.input.read(7)
            payload = client.input.read(int.from_bytes(head[3:]) + 1)
            if len(head) < 7:
                raise frames.ClosedError("the socket was closed")
            if head[0] == BODY:
                break
        yield int.from_bytes(payload[:4])


def bytes_read(trial: Trial) -> int:
    """Counts what the broker has read from files, whether or not the kernel had it cached."""
    return int(Path(f"/proc/{trial.broker.pid}/io").read_text().split()[1])


def listen(trial: Trial, queue: str) -> frames.Client:
    os.sched_setaffinity(0, {GENERATOR_CORE})  # On the broker's core, it would read late whenever that is busy.
    client = trial.connect()
    client.socket.settimeout(120 + LEAD)
    client.sync(frames.consume(queue, no_ack=True))
    return client


def delays(trial: Trial) -> "array[float]":
    client, arguments = trial.connect(), {"x-delayed-type": "fanout"}
    client.send(
        frames.method("exchange.declare", exchange="later", type="x-delayed-message", durable=True, arguments=arguments)
    )
    client.sync(frames.declare_queue("due") + frames.bind("due", "later"))
    return publish_scattered(client, publisher("later", "", {"headers": {"x-delay": WAIT}}))


def expiries(trial: Trial) -> "array[float]":
    client, arguments = trial.connect(), {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due"}
    client.sync(frames.declare_queue("due") + frames.declare_queue("waiting", arguments))
    return publish_scattered(client, publisher("", "waiting", {"expiration": WAIT}))


def retries(trial: Trial) -> "array[float]":
    """A consumer takes all the messages, and rejects them in random order."""
    client, encode = trial.connect(), publisher("", "due", {})
    client.send(frames.declare_queue("due", {"x-delayed-retry-type": "all", "x-delayed-retry-min": LEAD * 1000}))
    for first in range(0, COUNT, BATCH):
        client.send(b"".join(encode(number, 0) for number in range(first, first + BATCH)))
    client.send(frames.method("basic.consume", queue="due", consumer_tag="first", no_wait=True))
    client.expect(frames.DELIVER, COUNT)
    client.sync(frames.method("basic.cancel", consumer_tag="first", no_wait=True))
    order, due = shuffled(), array("d", bytes(8 * COUNT))
    start = time.monotonic()  # After the shuffle, or the first rejects would come in a burst to catch up.
    before, after = frames.method("basic.reject", delivery_tag=2**64 - 1, requeue=True).split(b"\xff" * 8)
    for first in range(0, COUNT, BATCH):
        time.sleep(max(0, start + first / RATE - time.monotonic()))
        numbers = order[first : first + BATCH]
        client.sync(b"".join(before + (number + 1).to_bytes(8) + after for number in numbers))
        now = time.monotonic()
        for number in numbers:
            due[number] = now + LEAD
    if time.monotonic() > start + LEAD:
        raise RuntimeError("the messages fell due before all were rejected")
    return due

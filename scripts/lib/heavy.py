"""The heavy operations of `scripts/stalls`.

A case sets the stage and yields a title. What it does from there to its next `yield`, or to its end, is watched.
Yielding `None` begins more work that is not watched.
"""

import json
import os
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from lib import frames
from lib.brokers import free_port
from lib.frames import DELIVER, Client, bind, consume, declare_exchange, declare_queue, publish
from lib.trials import MEBIBYTE, Trial, wait_until


@dataclass
class Timed:
    """The title of an operation that has a target for its own time."""

    title: str
    seconds: float


Steps = Iterator[str | Timed | None]
MANY = [f"queue-{number}" for number in range(10_000)]


def filled(trial: Trial, count: int, arguments: frames.Table | None = None) -> Client:
    client = trial.connect()
    client.send(declare_queue("work", arguments))
    client.send(publish("work"), count)
    client.sync()
    return client


def with_many_queues(trial: Trial, arguments: frames.Table | None = None) -> Client:
    client = trial.connect()
    client.sync(b"".join(declare_queue(name, arguments) + bind(name, "amq.fanout") for name in MANY))
    return client


def crowd(trial: Trial, count: int, vhost: str = "/") -> list[Client]:
    clients = [trial.connect(vhost) for _ in range(count)]
    for client in clients:
        client.expect(frames.CHANNEL_OPEN_OK)
    return clients


def purge(trial: Trial) -> Steps:
    client = filled(trial, 1_000_000)
    yield "purging a million messages"
    client.sync(frames.purge("work"))
    yield None
    client = filled(trial, 1_000_000)
    yield "deleting a queue of a million messages"
    client.sync(frames.delete_queue("work"))


def search(trial: Trial) -> Steps:
    """The environment variable SEARCH_MESSAGES gives another depth."""
    count = int(os.environ.get("SEARCH_MESSAGES", "10000000"))
    client = filled(trial, count)
    client.sync(publish("work", headers={"job": "wanted"}) * 2)

    def find(action: str, selector: dict[str, object]) -> bytes:
        return trial.broker.request("POST", f"/api/queues/%2F/work/{action}", selector)

    yield f"searching the bodies of {count:,} messages"
    assert json.loads(find("peek", {"match": "in no body"})) == []
    yield "peeking at the last of them"
    assert len(json.loads(find("peek", {"offset": count}))) == 1
    yield "dropping the last two, by a header"
    assert json.loads(find("drop", {"headers": {"job": "wanted"}})) == {"dropped": 2}
    yield "dropping the second half"
    assert json.loads(find("drop", {"offset": count // 2})) == {"dropped": count - count // 2}


def unacked(trial: Trial) -> Steps:
    client, consumer = filled(trial, 200_000), trial.connect()
    consumer.send(consume("work"))
    consumer.expect(DELIVER, 200_000)
    yield "a consumer with 200,000 unacked messages dies"
    consumer.close()
    wait_until(lambda: client.ready("work") == 200_000)
    yield None
    client.send(publish("work"), 1_800_000)
    client.send(consume("work"))
    client.expect(DELIVER, 2_000_000)
    yield "one ack for two million messages"
    client.sync(frames.ACK_ALL)


def fan_out(trial: Trial) -> Steps:
    client, message = with_many_queues(trial), publish("", 1024, exchange="amq.fanout")
    yield "one publish to 10,000 durable queues, three times"
    for _ in range(3):
        client.sync(message)
        time.sleep(0.1)
    yield None
    consumers = crowd(trial, len(MANY))
    for name, consumer in zip(MANY, consumers, strict=True):
        consumer.send(consume(name, no_ack=True))
        consumer.expect(DELIVER, 3)
    yield "one publish to 10,000 queues, each with a consumer's connection"
    client.send(message)
    for consumer in consumers:
        consumer.expect(DELIVER)


def large(trial: Trial) -> Steps:
    client, message = filled(trial, 1), publish("work", 16 * MEBIBYTE)
    yield "publishing ten messages of 16 MiB"
    client.send(message, 10)
    client.sync()
    yield "consuming them"
    client.send(consume("work", no_ack=True))
    client.expect(DELIVER, 11)
    client.sync()
    yield None
    client.sync(frames.delete_queue("work") + declare_queue("work"))
    consumers = crowd(trial, 50)
    for consumer in consumers:
        consumer.sync(declare_queue("", exclusive=True) + bind("", "amq.fanout") + consume("", no_ack=True))
    message = publish("", 16 * MEBIBYTE, exchange="amq.fanout")
    yield "16 MiB to each of 50 consumers"
    client.send(message)
    for consumer in consumers:
        consumer.expect(DELIVER)
        consumer.sync()


def commit(trial: Trial) -> Steps:
    client = filled(trial, 1)
    client.send(frames.SELECT)
    client.send(publish("work"), 300_000)
    client.sync()
    yield "committing a transaction of 300,000 messages"
    client.send(frames.COMMIT)
    client.expect(frames.COMMIT_OK)


def checkpoint(trial: Trial) -> Steps:
    client = with_many_queues(trial)
    client.sync(publish("", exchange="amq.fanout"))
    filled(trial, 1_000_000)
    yield "checkpoints over 10,000 queues and a backlog, while 300 MB flow"
    client.send(publish(MANY[0], 10_000), 15_000)
    client.send(frames.purge(MANY[0]))
    client.send(publish(MANY[0], 10_000), 15_000)
    client.sync(frames.purge(MANY[0]))
    time.sleep(1.5)


def expiry(trial: Trial) -> Steps:
    client = filled(trial, 200_000, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    client.sync(declare_queue("dead"))
    yield Timed("200,000 messages expire at once and are dead-lettered", 2)
    trial.broker.request("PUT", "/api/policies/%2F/expire", {"pattern": "^work$", "definition": {"message-ttl": 1}})
    wait_until(lambda: client.ready("dead") == 200_000)


def management(trial: Trial) -> Steps:
    client = with_many_queues(trial)
    yield Timed("listing 10,000 queues", 0.1)
    trial.broker.request("GET", "/api/queues")
    yield "metrics for each of 10,000 queues"
    trial.broker.request("GET", "/metrics/per-object")
    yield "a policy change over 10,000 queues"
    trial.broker.request("PUT", "/api/policies/%2F/cap", {"pattern": "^queue-", "definition": {"max-length": 10}})
    yield "exporting 10,000 queues and their bindings"
    definitions = json.loads(trial.broker.request("GET", "/api/definitions"))
    yield None
    client.sync(b"".join(map(frames.delete_queue, MANY)))
    body = json.dumps(definitions).encode()
    yield "importing them"
    trial.broker.request("POST", "/api/definitions", body)
    client.ready(MANY[-1])


def timers(trial: Trial) -> Steps:
    with_many_queues(trial)
    yield "10,000 queues expire at once"
    trial.broker.request("PUT", "/api/policies/%2F/expire", {"pattern": "^queue-", "definition": {"expires": 1}})
    time.sleep(0.5)


def clients(trial: Trial) -> Steps:
    idle = trial.descriptors()
    yield "5,000 clients connect at once"
    connected = crowd(trial, 5000)
    yield "5,000 clients leave at once"
    for client in connected:
        client.close()
    wait_until(lambda: trial.descriptors() < idle + 10)
    yield None
    trial.broker.request("PUT", "/api/vhosts/doomed", {})
    trial.broker.request("PUT", "/api/permissions/doomed/guest", dict.fromkeys(("configure", "write", "read"), ".*"))
    connected = crowd(trial, 5000, "doomed")
    yield "deleting a virtual host with 5,000 connections"
    trial.broker.request("DELETE", "/api/vhosts/doomed")
    for client in connected:
        client.expect(frames.CONNECTION_CLOSE)


def belongings(trial: Trial) -> Steps:
    client = trial.connect()
    client.sync(b"".join(declare_queue(name, exclusive=True) + bind(name, "amq.fanout") for name in MANY))
    yield "a connection with 10,000 exclusive queues closes"
    client.send(frames.CLOSE)
    client.expect(frames.CONNECTION_CLOSE_OK)
    yield None
    client = trial.connect()
    client.send(b"".join(map(frames.open_channel, range(2, 2048))))
    for number, name in enumerate(MANY):
        client.send(declare_queue(name, auto_delete=True) + consume(name, channel=1 + number % 2047) * 5)
    client.sync()
    yield "one with 2,047 channels and 50,000 consumers of auto-delete queues dies"
    client.close()


def bindings(trial: Trial) -> Steps:
    client = filled(trial, 1)
    topics = declare_exchange("topics", "topic") + b"".join(bind("work", "topics", f"*.{n}.#") for n in range(100_000))
    yield "making 100,000 topic bindings, and publishing through them"
    client.sync(topics + publish("a.77.b.c", exchange="topics") * 1000)
    yield "deleting an exchange with 100,000 bindings"
    client.sync(frames.delete_exchange("topics"))
    yield None
    client.sync(topics)
    yield "deleting a queue with 100,000 bindings"
    client.sync(frames.delete_queue("work"))
    yield None
    client.sync(declare_queue("work") + b"".join(bind("work", "amq.match", "", {"id": n}) for n in range(20_000)))
    yield "publishing through 20,000 header bindings"
    client.sync(publish("", exchange="amq.match", headers={"id": 77}) * 100)


def handshakes(trial: Trial) -> Steps:
    port, pem = free_port(), trial.broker.directory / "server.pem"
    key = pem.with_suffix(".key")
    request = ["openssl", "req", "-x509", "-noenc", "-subj", "/CN=localhost", "-newkey", "rsa:2048"]
    subprocess.run([*request, "-keyout", key, "-out", pem], check=True, capture_output=True)
    trial.broker.flags = ["--tls-port", str(port), "--tls-cert", str(pem), "--tls-key", str(key)]
    trial.broker.restart()
    hello = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, server_hostname="localhost").do_handshake()
    greeting = hello.read()
    yield "1,000 TLS handshakes at once"
    peers = [trial.stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)) for _ in range(1000)]
    for peer in peers:
        peer.sendall(greeting)
    if not all(peer.recv(1) == greeting[:1] for peer in peers):
        raise RuntimeError("a handshake was not answered")


def unread_log(trial: Trial) -> Steps:
    trial.broker.stop()
    command, _ = trial.broker.prepare()
    trial.broker.process = process = subprocess.Popen([*trial.broker.launcher, *command], stderr=subprocess.PIPE)
    if not any(trial.broker.ready_mark in line for line in process.stderr or []):
        raise RuntimeError("the broker did not start")
    client = trial.connect()
    mistake = frames.purge("missing") + frames.method(frames.CHANNEL_CLOSE_OK) + frames.open_channel(1)
    yield "50,000 errors for a standard error that nobody reads"
    for _ in range(25):
        client.send(mistake, 2000)
        client.expect(frames.CHANNEL_CLOSE, 2000)


CASES: list[Callable[[Trial], Steps]] = [
    purge,
    search,
    unacked,
    fan_out,
    large,
    commit,
    checkpoint,
    expiry,
    management,
    timers,
    clients,
    belongings,
    bindings,
    handshakes,
    unread_log,
]

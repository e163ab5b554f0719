#!/usr/bin/env python3
"""Starts your broker as `PROGRAM PORT LOG_FILE`, and checks every step of the course up to STEP."""

import argparse
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wire import HEARTBEAT, PATIENCE_SECONDS, PROTOCOL_HEADER, CheckError, Client, Socket, expect, frame, short

NORMAL_CLOSE = struct.pack(">H", 200) + bytes(5)


@contextmanager
def running(program: Path, log: Path) -> Iterator[int]:
    """Yields the broker's port, and afterwards kills the broker without warning."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with subprocess.Popen([program.resolve(), str(port), log]) as broker:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not is_listening(port):
                if broker.poll() is not None or time.monotonic() > deadline:
                    raise CheckError(f"`{program} {port} {log}` does not listen on 127.0.0.1:{port}")
                time.sleep(0.02)
            yield port
        finally:
            broker.kill()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def accept_sockets(program: Path, log: Path) -> None:
    with running(program, log) as port:
        slow, *others = [Socket(port) for _ in range(20)]
        slow.write(b"GET ")
        for client in [*reversed(others), slow]:
            client.write(b"/ HTTP/1.1\r\n" if client is slow else b"GET / HTTP/1.1\r\n")
            expect("the answer to another protocol", client.read("the AMQP header and a close"), PROTOCOL_HEADER)
        leaving = Socket(port)
        leaving.socket.shutdown(socket.SHUT_WR)
        leaving.read("the broker to close a socket whose client has left")


def cut_frames(program: Path, log: Path) -> None:
    def await_heartbeat(client: Socket, when: str) -> None:
        while client.read_frame(f"a heartbeat in answer to {when}")[0] != HEARTBEAT:
            pass  # From step 3 on, connection.start comes first.

    heartbeat = frame(HEARTBEAT, 0, b"")
    with running(program, log) as port:
        client = Socket(port)
        client.write(PROTOCOL_HEADER + 3 * heartbeat)
        for _ in range(3):
            await_heartbeat(client, "each of three that came in one write")
        for byte in heartbeat:
            client.write(bytes([byte]))
            time.sleep(0.01)
        await_heartbeat(client, "one that came a byte at a time")
        client.write(heartbeat[:-1] + b"?")
        expect("the answer to a frame with a wrong last byte", client.read("a close after a broken frame"), b"")


def shake_hands(program: Path, log: Path) -> None:
    with running(program, log) as port:
        for client in [Client(port), Client(port)]:
            client.call("channel.close", NORMAL_CLOSE)
            client.call("channel.open", bytes(1))
            client.call("connection.close", NORMAL_CLOSE)
            client.read("the socket to close after connection.close-ok")


def keep_a_queue(program: Path, log: Path) -> None:
    # The last is more than a socket takes in one write.
    bodies = [b"resize", b"", bytes(range(256)) * 32_768]
    with running(program, log) as port:
        producer, worker = Client(port), Client(port)
        producer.declare("jobs")
        producer.declare("other")
        producer.publish("jobs", *bodies)
        producer.publish("other", b"old")
        producer.publish("nowhere", b"lost")
        expect("the message count in queue.declare-ok", producer.declare("jobs"), 3)
        for tag, body in enumerate(bodies, 1):
            expect("what basic.get brings", worker.get("jobs"), (tag, False, body))
        expect("what basic.get brings from an empty queue", worker.get("jobs"), None)
        producer.delete("other")
        expect("the message count of a queue that was deleted and declared again", producer.declare("other"), 0)


def round_robin(program: Path, log: Path) -> None:
    with running(program, log) as port:
        producer, *workers = [Client(port) for _ in range(4)]
        producer.declare("jobs")
        for worker in workers:
            worker.consume("jobs", no_ack=True)
        producer.publish("jobs", b"a", b"b", b"c", b"d", b"e", b"f")
        shares = sorted(worker.delivery().body + worker.delivery().body for worker in workers)
        expect("the shares of three consumers", shares, [b"ad", b"be", b"cf"])
        answer = workers[0].call("basic.cancel", short("worker") + bytes(1))
        expect("the consumer tag in basic.cancel-ok", answer[1:], b"worker")
        workers[1].call("connection.close", NORMAL_CLOSE)
        producer.publish("jobs", b"g", b"h", b"i")
        expect("the share of the last consumer", [workers[2].delivery().body for _ in range(3)], [b"g", b"h", b"i"])


def acks_and_redelivery(program: Path, log: Path) -> None:
    with running(program, log) as port:
        first, second = Client(port), Client(port)
        first.declare("jobs")
        first.consume("jobs")
        first.publish("jobs", b"a", b"b", b"c", b"d", b"e")
        expect("the delivery tags", [first.delivery().tag for _ in range(5)], [1, 2, 3, 4, 5])
        first.settle("basic.ack", 2, flags=1)  # With `multiple`: a and b.
        first.settle("basic.ack", 4)
        first.declare("jobs")
        second.consume("jobs")
        first.close()
        for tag, body in enumerate([b"c", b"e"], 1):
            expect("a delivery after a consumer has crashed", second.delivery(), (tag, True, body))
        second.settle("basic.reject", 1)
        second.settle("basic.nack", 2, flags=2)  # With `requeue`.
        expect("the delivery after a nack with requeue", second.delivery(), (3, True, b"e"))
        second.settle("basic.nack", 0, flags=3)  # With `multiple` and `requeue`.
        expect("the delivery after a nack of the tag 0", second.delivery(), (4, True, b"e"))
        second.call("channel.close", NORMAL_CLOSE)
        expect("what is left after the channel has closed", Client(port).drain("jobs"), [b"e"])


def prefetch(program: Path, log: Path) -> None:
    with running(program, log) as port:
        producer, slow, quick = [Client(port) for _ in range(3)]
        producer.declare("jobs")
        producer.publish("jobs", b"a", b"b", b"c", b"d", b"e", b"f")
        producer.declare("jobs")
        for worker, count in [(slow, 2), (quick, 1)]:
            worker.call("basic.qos", struct.pack(">IHB", 0, count, 0))
            worker.consume("jobs")
            for _ in range(count):
                worker.delivery()
        expect("the ready messages while prefetches of 2 and 1 are full", producer.declare("jobs"), 3)
        for tag, body in enumerate([b"d", b"e", b"f"], 1):
            quick.settle("basic.ack", tag)
            expect("the delivery after an ack", quick.delivery().body, body)


def keep_a_log(program: Path, log: Path) -> None:
    def publish_confirmed(port: int, *bodies: bytes) -> Client:
        client = Client(port)
        client.declare("jobs")
        client.call("confirm.select", bytes(1))
        for tag, body in enumerate(bodies, 1):
            client.publish("jobs", body, delivery_mode=1 if body == b"transient" else 2)
            expect("the tag of the confirm", int.from_bytes(client.receive("basic.ack")[:8]), tag)
        return client

    with running(program, log) as port:
        client = publish_confirmed(port, b"acked", b"taken", b"unacked", b"transient", b"ready")
        for no_ack in [False, True, False]:
            client.get("jobs", no_ack=no_ack)
        client.settle("basic.ack", 1)
        client.declare("other")
        client.publish("other", b"old")
        client.receive("basic.ack")
        client.delete("other")
    with running(program, log) as port:
        client = Client(port)
        expect("the message count of a queue that was deleted before a crash", client.declare("other"), 0)
        oldest = client.get("jobs")
        expect("the oldest message after a crash", oldest and oldest.body, b"unacked")
        publish_confirmed(port, b"cut short")
    os.truncate(log, log.stat().st_size - 1)
    with running(program, log) as port:
        publish_confirmed(port, b"last")
    with running(program, log) as port:
        what = "what is left after three crashes, one of them in the middle of a record"
        expect(what, Client(port).drain("jobs"), [b"ready", b"last"])

    # A killed process loses nothing that it has written, so the above passes with no sync at all.
    # /dev/null takes every write and fails every sync, so with that log nothing may be confirmed.
    log.unlink()
    log.symlink_to(os.devnull)
    with running(program, log) as port:
        try:
            publish_confirmed(port, b"never on the disk")
        except (CheckError, ConnectionError):
            return
        raise CheckError("a message was confirmed although the log cannot be synced")


STEPS = [
    accept_sockets,
    cut_frames,
    shake_hands,
    keep_a_queue,
    round_robin,
    acks_and_redelivery,
    prefetch,
    keep_a_log,
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", type=int, choices=range(1, len(STEPS) + 1), metavar="STEP")
    parser.add_argument("program", type=Path, metavar="PROGRAM")
    arguments = parser.parse_args()
    if not arguments.program.is_file():
        parser.error(f"there is no program at {arguments.program}; has `cargo build` made it?")
    for number, check in enumerate(STEPS[: arguments.step], 1):
        title = f"step {number}, {check.__name__.replace('_', ' ')}"
        with tempfile.TemporaryDirectory() as directory:
            try:
                check(arguments.program, Path(directory, "log"))
            except (CheckError, OSError) as error:
                print(f"FAILED {title}: {error}")
                return 1
        print(f"passed {title}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())

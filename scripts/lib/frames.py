"""AMQP frames as plain bytes, and a client that only sends them and waits for methods.

Frames are encoded once and repeated, so that a driver in Python can outrun the broker. Whatever can be sent with
`no-wait` is, and `Client.sync` then waits for all of it.
"""

import socket
import struct
from collections.abc import Mapping
from typing import Self

Table = Mapping[str, str | int]
MethodId = tuple[int, int]

CONNECTION_OPEN_OK, CONNECTION_CLOSE, CONNECTION_CLOSE_OK = (10, 41), (10, 50), (10, 51)
CHANNEL_OPEN_OK, CHANNEL_CLOSE, CHANNEL_CLOSE_OK = (20, 11), (20, 40), (20, 41)
FLOW_OK, DECLARE_OK, DELIVER, COMMIT_OK = (20, 21), (50, 11), (60, 60), (90, 21)
FRAME_MAX = 128 << 10


def short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def long(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def table(entries: Table | None) -> bytes:
    def item(value: str | int) -> bytes:
        return b"S" + long(value.encode()) if isinstance(value, str) else b"l" + struct.pack(">q", value)

    return long(b"".join(short(key) + item(value) for key, value in (entries or {}).items()))


def bits(*flags: bool) -> bytes:
    return bytes([sum(flag << place for place, flag in enumerate(flags))])


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BH", kind, channel) + long(payload) + b"\xce"


def method(name: MethodId, *fields: bytes, channel: int = 1) -> bytes:
    return frame(1, channel, struct.pack(">HH", *name) + b"".join(fields))


def open_channel(channel: int) -> bytes:
    return method((20, 10), short(""), channel=channel)


def declare_queue(
    name: str, arguments: Table | None = None, *, exclusive: bool = False, auto_delete: bool = False
) -> bytes:
    """The queue is durable unless it is to go by itself."""
    flags = bits(False, not (exclusive or auto_delete), exclusive, auto_delete, True)
    return method((50, 10), bytes(2), short(name), flags, table(arguments))


def declare_exchange(name: str, kind: str) -> bytes:
    return method((40, 10), bytes(2), short(name), short(kind), bits(False, True, False, False, True), table(None))


def bind(queue: str, exchange: str, key: str = "", arguments: Table | None = None) -> bytes:
    return method((50, 20), bytes(2), short(queue), short(exchange), short(key), bits(True), table(arguments))


def purge(queue: str) -> bytes:
    return method((50, 30), bytes(2), short(queue), bits(True))


def delete_queue(queue: str) -> bytes:
    return method((50, 40), bytes(2), short(queue), bits(False, False, True))


def delete_exchange(exchange: str) -> bytes:
    return method((40, 20), bytes(2), short(exchange), bits(False, True))


def consume(queue: str, *, no_ack: bool = False, channel: int = 1) -> bytes:
    flags = bits(False, no_ack, False, True)
    return method((60, 20), bytes(2), short(queue), short(""), flags, table(None), channel=channel)


def prefetch(count: int) -> bytes:
    return method((60, 10), bytes(4), struct.pack(">H", count), bits())


def get(queue: str) -> bytes:
    return method((60, 70), bytes(2), short(queue), bits())


def publish(
    key: str, size: int = 100, *, exchange: str = "", persistent: bool = True, headers: Table | None = None
) -> bytes:
    properties = (b"\x30\x00" + table(headers) if headers else b"\x10\x00") + bytes([1 + persistent])
    pieces = [min(size - start, FRAME_MAX - 8) for start in range(0, size, FRAME_MAX - 8)]
    return (
        method((60, 40), bytes(2), short(exchange), short(key), bits())
        + frame(2, 1, struct.pack(">HHQ", 60, 0, size) + properties)
        + b"".join(frame(3, 1, bytes(piece)) for piece in pieces)
    )


def handshake(vhost: str) -> bytes:
    """All that a client says up to opening channel 1. The broker takes it without the pauses for its answers."""
    return (
        b"AMQP\x00\x00\x09\x01"
        + method((10, 11), table(None), short("PLAIN"), long(b"\0guest\0guest"), short("en_US"), channel=0)
        + method((10, 31), struct.pack(">HIH", 2047, FRAME_MAX, 0), channel=0)
        + method((10, 40), short(vhost), short(""), bits(), channel=0)
        + open_channel(1)
    )


ACK_ALL = method((60, 80), bytes(8), bits(True))
REJECT_ALL = method((60, 120), bytes(8), bits(True, False))
SELECT, COMMIT = method((90, 10)), method((90, 20))
CLOSE = method(CONNECTION_CLOSE, bytes(2), short(""), bytes(4), channel=0)


class ClosedError(Exception):
    """The broker closed the channel or the connection."""


class Client:
    """A connection with channel 1 open. It does not wait for the broker until it is asked to."""

    def __init__(self, port: int, vhost: str = "/") -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.send(handshake(vhost))

    def send(self, frames: bytes, times: int = 1) -> None:
        batch = min(times, 1 + (1 << 20) // len(frames))
        many = frames * batch
        for _ in range(times // batch):
            self.socket.sendall(many)
        self.socket.sendall(frames * (times % batch))

    def expect(self, wanted: MethodId, times: int = 1) -> bytes:
        """Reads until `wanted` has come so many times. Returns the fields of the last."""
        prefix, payload = struct.pack(">HH", *wanted), b""
        while times:
            if len(head := self.input.read(7)) < 7:
                raise ClosedError("the socket was closed")
            payload = self.input.read(int.from_bytes(head[3:]) + 1)
            if head[0] == 1 and payload.startswith(prefix):
                times -= 1
            elif head[0] == 1 and struct.unpack_from(">HH", payload) in (CONNECTION_CLOSE, CHANNEL_CLOSE):
                raise ClosedError(payload[7:-5].decode())
        return payload[4:-1]

    def sync(self, frames: bytes = b"") -> None:
        """Sends `frames`, and returns once the broker has handled all that was sent."""
        self.send(frames + method((20, 20), bits(True)))
        self.expect(FLOW_OK)

    def ready(self, queue: str) -> int:
        """Returns how many messages are ready in a queue."""
        self.send(method((50, 10), bytes(2), short(queue), bits(True), table(None)))
        return int.from_bytes(self.expect(DECLARE_OK)[-8:-4])

    def close(self) -> None:
        """Closes the socket with no farewell, as a program that dies does."""
        self.input.close()
        self.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

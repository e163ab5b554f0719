"""Just enough of an AMQP 0-9-1 client for the course's checks. It shares no code with the broker's codec."""

import socket
import struct
from typing import NamedTuple

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
PATIENCE_SECONDS = 10
LARGEST_BODY_FRAME = 8192 - 8
EMPTY_TABLE = bytes(4)

# Each method's class and number. Its "-ok" answer has the next number.
METHODS = {
    "connection.start": (10, 10),
    "connection.tune": (10, 30),
    "connection.open": (10, 40),
    "connection.close": (10, 50),
    "channel.open": (20, 10),
    "channel.close": (20, 40),
    "queue.declare": (50, 10),
    "queue.delete": (50, 40),
    "basic.qos": (60, 10),
    "basic.consume": (60, 20),
    "basic.cancel": (60, 30),
    "basic.get": (60, 70),
    "confirm.select": (85, 10),
}
METHODS |= {f"{name}-ok": (kind, number + 1) for name, (kind, number) in METHODS.items()}
METHODS |= {"basic.publish": (60, 40), "basic.deliver": (60, 60), "basic.get-empty": (60, 72)}
METHODS |= {"basic.ack": (60, 80), "basic.reject": (60, 90), "basic.nack": (60, 120)}
NAMES = {struct.pack(">HH", *ids): name for name, ids in METHODS.items()}


class CheckError(Exception):
    """The broker did something else than the step asks for."""


class Delivery(NamedTuple):
    tag: int
    redelivered: bool
    body: bytes


def expect(what: str, seen: object, wanted: object) -> None:
    if seen != wanted:
        raise CheckError(f"{what}: expected {wanted!r:.200}, but got {seen!r:.200}")


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def channel_of(method: str) -> int:
    return 0 if method.startswith("connection.") else 1


def short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


class Socket:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")

    def write(self, data: bytes) -> None:
        self.socket.sendall(data)

    def read(self, awaited: str, size: int = -1) -> bytes:
        """Reads `size` bytes, or else all that comes until the broker closes the socket."""
        try:
            data = self.input.read(size)
        except TimeoutError:
            raise CheckError(f"waited {PATIENCE_SECONDS} s for {awaited}") from None
        except ConnectionError:
            data = b""
        if len(data) < size:
            raise CheckError(f"the broker closed the socket, where {awaited} was due")
        return data

    def read_frame(self, awaited: str) -> tuple[int, int, bytes]:
        """Returns the type, the channel and the payload."""
        kind, channel, size = struct.unpack(">BHI", self.read(awaited, 7))
        return kind, channel, self.read(awaited, size + 1)[:-1]

    def close(self) -> None:
        self.input.close()
        self.socket.close()


class Client(Socket):
    """A connection that has shaken hands and opened channel 1."""

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.write(PROTOCOL_HEADER)
        self.receive("connection.start")
        login = struct.pack(">I", 12) + b"\0guest\0guest"
        self.send("connection.start-ok", EMPTY_TABLE + short("PLAIN") + login + short("en_US"))
        self.send("connection.tune-ok", self.receive("connection.tune"))
        self.call("connection.open", short("/") + bytes(2))
        self.call("channel.open", bytes(1))

    def send(self, name: str, fields: bytes) -> None:
        self.write(frame(METHOD, channel_of(name), struct.pack(">HH", *METHODS[name]) + fields))

    def next_method(self, awaited: str) -> tuple[str, bytes]:
        kind, channel, payload = self.read_frame(awaited)
        expect(f"the frame type of {awaited}", kind, METHOD)
        expect(f"the channel of {awaited}", channel, channel_of(awaited))
        return NAMES.get(payload[:4], "an unknown method"), payload[4:]

    def receive(self, name: str) -> bytes:
        seen, fields = self.next_method(name)
        expect("the next method", seen, name)
        return fields

    def call(self, name: str, fields: bytes) -> bytes:
        self.send(name, fields)
        return self.receive(f"{name}-ok")

    def declare(self, queue: str) -> int:
        """Declares a durable queue, and returns how many messages are ready in it."""
        answer = self.call("queue.declare", bytes(2) + short(queue) + b"\x02" + EMPTY_TABLE)
        return int.from_bytes(answer[-8:-4])

    def delete(self, queue: str) -> None:
        self.call("queue.delete", bytes(2) + short(queue) + bytes(1))

    def publish(self, queue: str, *bodies: bytes, delivery_mode: int = 2) -> None:
        for body in bodies:
            self.send("basic.publish", bytes(2) + short("") + short(queue) + bytes(1))
            self.write(frame(HEADER, 1, struct.pack(">HHQHB", 60, 0, len(body), 1 << 12, delivery_mode)))
            for start in range(0, len(body), LARGEST_BODY_FRAME):
                self.write(frame(BODY, 1, body[start : start + LARGEST_BODY_FRAME]))

    def consume(self, queue: str, *, no_ack: bool = False) -> None:
        self.call("basic.consume", bytes(2) + short(queue) + short("worker") + bytes([no_ack << 1]) + EMPTY_TABLE)

    def settle(self, name: str, tag: int, flags: int = 0) -> None:
        self.send(name, struct.pack(">QB", tag, flags))

    def delivery(self) -> Delivery:
        fields = self.receive("basic.deliver")
        expect("the consumer tag in basic.deliver", fields[1 : 1 + fields[0]], b"worker")
        return self.read_content(fields[1 + fields[0] :])

    def get(self, queue: str, *, no_ack: bool = True) -> Delivery | None:
        self.send("basic.get", bytes(2) + short(queue) + bytes([no_ack]))
        name, fields = self.next_method("basic.get-ok or basic.get-empty")
        if name == "basic.get-empty":
            return None
        expect("the answer to basic.get", name, "basic.get-ok")
        return self.read_content(fields)

    def drain(self, queue: str) -> list[bytes]:
        return [delivery.body for delivery in iter(lambda: self.get(queue), None) if delivery]

    def read_content(self, fields: bytes) -> Delivery:
        kind, _, header = self.read_frame("a content header")
        expect("the type of the frame after the method", kind, HEADER)
        body = b""
        while len(body) < int.from_bytes(header[4:12]):
            body += self.read_frame("the rest of the body")[2]
        return Delivery(int.from_bytes(fields[:8]), bool(fields[8]), body)

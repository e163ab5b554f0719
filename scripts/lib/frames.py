"""AMQP frames as plain bytes, and a client that only sends them and waits for methods.

Frames are encoded once and repeated, so that a driver in Python can outrun the broker. Whatever can be sent with
`no-wait` is, and `Client.sync` then waits for all of it.
"""

import socket
from collections.abc import Mapping
from datetime import datetime
from io import BytesIO
from typing import Self, TypeAlias

from . import amqp
from .amqp import BODY, HEADER, METHOD, Atom, Fields, Value, frame, leaf

Table: TypeAlias = Mapping[str, str | int | datetime]
Plain: TypeAlias = str | int | datetime | Table | None

CONNECTION_CLOSE, CONNECTION_CLOSE_OK = "connection.close", "connection.close-ok"
CHANNEL_OPEN_OK, CHANNEL_CLOSE, CHANNEL_CLOSE_OK = "channel.open-ok", "channel.close", "channel.close-ok"
DELIVER, COMMIT_OK = "basic.deliver", "tx.commit-ok"
FRAME_MAX = 128 << 10


def _value(plain: Plain) -> Value:
    match plain:
        case bool():
            return amqp.TRUE if plain else amqp.FALSE
        case int():
            return Atom("l", b"%d" % plain)
        case str():
            return Atom("S", plain.encode())
        case datetime():
            return Atom("T", b"%d" % plain.timestamp())
        case _:
            return {key: _value(item) for key, item in (plain or {}).items()}


def _fields(**given: Plain) -> Fields:
    return {name.replace("_", "-"): _value(plain) for name, plain in given.items()}


def method(name: str, *, channel: int = 1, **given: Plain) -> bytes:
    """`method("queue.purge", queue="jobs", no_wait=True)`. The methods of a connection go on channel 0."""
    payload = amqp.encode_method(name, _fields(**given))
    return frame(METHOD, 0 if name.startswith("connection.") else channel, payload)


def open_channel(channel: int) -> bytes:
    return method("channel.open", channel=channel)


def declare_queue(
    name: str, arguments: Table | None = None, *, exclusive: bool = False, auto_delete: bool = False
) -> bytes:
    """The queue is durable unless it is to go by itself."""
    durable = not (exclusive or auto_delete)
    return method(
        "queue.declare",
        queue=name,
        durable=durable,
        exclusive=exclusive,
        auto_delete=auto_delete,
        no_wait=True,
        arguments=arguments,
    )


def declare_exchange(name: str, kind: str) -> bytes:
    return method("exchange.declare", exchange=name, type=kind, durable=True, no_wait=True)


def bind(queue: str, exchange: str, key: str = "", arguments: Table | None = None) -> bytes:
    return method("queue.bind", queue=queue, exchange=exchange, routing_key=key, no_wait=True, arguments=arguments)


def purge(queue: str) -> bytes:
    return method("queue.purge", queue=queue, no_wait=True)


def delete_queue(queue: str) -> bytes:
    return method("queue.delete", queue=queue, no_wait=True)


def delete_exchange(exchange: str) -> bytes:
    return method("exchange.delete", exchange=exchange, no_wait=True)


def consume(queue: str, *, no_ack: bool = False, channel: int = 1, arguments: Table | None = None) -> bytes:
    return method("basic.consume", channel=channel, queue=queue, no_ack=no_ack, no_wait=True, arguments=arguments)


def prefetch(count: int) -> bytes:
    return method("basic.qos", prefetch_count=count)


def get(queue: str) -> bytes:
    return method("basic.get", queue=queue)


def publish(
    key: str,
    size: int = 100,
    *,
    exchange: str = "",
    persistent: bool = True,
    mandatory: bool = False,
    headers: Table | None = None,
    priority: int = 0,
) -> bytes:
    properties = _fields(delivery_mode=1 + persistent) | (_fields(headers=headers) if headers else {})
    properties |= _fields(priority=priority) if priority else {}
    return (
        method("basic.publish", exchange=exchange, routing_key=key, mandatory=mandatory)
        + frame(HEADER, 1, amqp.encode_header(size, properties))
        + b"".join(frame(BODY, 1, piece) for piece in amqp.split_body(bytes(size), FRAME_MAX))
    )


def handshake(vhost: str) -> bytes:
    """All that a client says up to opening channel 1. The broker takes it without the pauses for its answers."""
    return (
        b"AMQP\x00\x00\x09\x01"
        + method("connection.start-ok", mechanism="PLAIN", response="\0guest\0guest", locale="en_US")
        + method("connection.tune-ok", channel_max=2047, frame_max=FRAME_MAX)
        + method("connection.open", virtual_host=vhost)
        + open_channel(1)
    )


ACK_ALL = method("basic.ack", multiple=True)
REJECT_ALL = method("basic.nack", multiple=True)
SELECT, COMMIT = method("tx.select"), method("tx.commit")
CLOSE = method(CONNECTION_CLOSE)
_FLOW = method("channel.flow", active=True)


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

    def expect(self, wanted: str, times: int = 1) -> Fields:
        """Reads until the method `wanted` has come so many times. Returns the fields of the last."""
        prefix = amqp.IDS[wanted]
        while times:
            if len(head := self.input.read(7)) < 7:
                raise ClosedError("the socket was closed")
            size = int.from_bytes(head[3:]) + 1
            if len(payload := self.input.read(size)) < size:
                raise ClosedError("the socket was closed in the middle of a frame")
            if head[0] != METHOD:
                continue
            if payload.startswith(prefix):
                if not (times := times - 1):
                    return amqp.decode_method(BytesIO(payload))[1]
            elif amqp.NAMES[payload[:4]] in (CONNECTION_CLOSE, CHANNEL_CLOSE):
                raise ClosedError(leaf(amqp.decode_method(BytesIO(payload))[1]["reply-text"]).decode())
        return {}

    def sync(self, frames: bytes = b"") -> None:
        """Sends `frames`, and returns once the broker has handled all that was sent."""
        self.send(frames + _FLOW)
        self.expect("channel.flow-ok")

    def ready(self, queue: str) -> int:
        """Returns how many messages are ready in a queue."""
        self.send(method("queue.declare", queue=queue, passive=True))
        return int(leaf(self.expect("queue.declare-ok")["message-count"]))

    def close(self) -> None:
        """Closes the socket with no closing handshake, as a program that dies does."""
        self.input.close()
        self.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

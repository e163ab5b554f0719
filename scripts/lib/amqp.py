"""An AMQP 0-9-1 codec for the scripts and the conformance player.

It shares nothing with the broker's own codec, so that each checks the other.
"""

import struct
from collections.abc import Callable
from io import BytesIO
from itertools import groupby
from typing import NamedTuple, TypeAlias

# Field types: B, H, I, Q as in `struct`; b bit; S long string; F table; a short string where none is given.
SPEC = """
10 10 connection.start version-major:B version-minor:B server-properties:F mechanisms:S locales:S
10 11 connection.start-ok client-properties:F mechanism response:S locale
10 20 connection.secure challenge:S
10 21 connection.secure-ok response:S
10 30 connection.tune channel-max:H frame-max:I heartbeat:H
10 31 connection.tune-ok channel-max:H frame-max:I heartbeat:H
10 40 connection.open virtual-host reserved insist:b
10 41 connection.open-ok reserved
10 50 connection.close reply-code:H reply-text class-id:H method-id:H
10 51 connection.close-ok
10 60 connection.blocked reason
10 61 connection.unblocked
10 70 connection.update-secret new-secret:S reason
10 71 connection.update-secret-ok
20 10 channel.open reserved
20 11 channel.open-ok reserved:S
20 20 channel.flow active:b
20 21 channel.flow-ok active:b
20 40 channel.close reply-code:H reply-text class-id:H method-id:H
20 41 channel.close-ok
30 10 access.request realm exclusive:b passive:b active:b write:b read:b
30 11 access.request-ok ticket:H
40 10 exchange.declare ticket:H exchange type passive:b durable:b auto-delete:b internal:b no-wait:b arguments:F
40 11 exchange.declare-ok
40 20 exchange.delete ticket:H exchange if-unused:b no-wait:b
40 21 exchange.delete-ok
40 30 exchange.bind ticket:H destination source routing-key no-wait:b arguments:F
40 31 exchange.bind-ok
40 40 exchange.unbind ticket:H destination source routing-key no-wait:b arguments:F
40 51 exchange.unbind-ok
50 10 queue.declare ticket:H queue passive:b durable:b exclusive:b auto-delete:b no-wait:b arguments:F
50 11 queue.declare-ok queue message-count:I consumer-count:I
50 20 queue.bind ticket:H queue exchange routing-key no-wait:b arguments:F
50 21 queue.bind-ok
50 30 queue.purge ticket:H queue no-wait:b
50 31 queue.purge-ok message-count:I
50 40 queue.delete ticket:H queue if-unused:b if-empty:b no-wait:b
50 41 queue.delete-ok message-count:I
50 50 queue.unbind ticket:H queue exchange routing-key arguments:F
50 51 queue.unbind-ok
60 10 basic.qos prefetch-size:I prefetch-count:H global:b
60 11 basic.qos-ok
60 20 basic.consume ticket:H queue consumer-tag no-local:b no-ack:b exclusive:b no-wait:b arguments:F
60 21 basic.consume-ok consumer-tag
60 30 basic.cancel consumer-tag no-wait:b
60 31 basic.cancel-ok consumer-tag
60 40 basic.publish ticket:H exchange routing-key mandatory:b immediate:b
60 50 basic.return reply-code:H reply-text exchange routing-key
60 60 basic.deliver consumer-tag delivery-tag:Q redelivered:b exchange routing-key
60 70 basic.get ticket:H queue no-ack:b
60 71 basic.get-ok delivery-tag:Q redelivered:b exchange routing-key message-count:I
60 72 basic.get-empty reserved
60 80 basic.ack delivery-tag:Q multiple:b
60 90 basic.reject delivery-tag:Q requeue:b
60 100 basic.recover-async requeue:b
60 110 basic.recover requeue:b
60 111 basic.recover-ok
60 120 basic.nack delivery-tag:Q multiple:b requeue:b
85 10 confirm.select no-wait:b
85 11 confirm.select-ok
90 10 tx.select
90 11 tx.select-ok
90 20 tx.commit
90 21 tx.commit-ok
90 30 tx.rollback
90 31 tx.rollback-ok
"""
PROPERTIES = """content-type content-encoding headers:F delivery-mode:B priority:B correlation-id reply-to
expiration message-id timestamp:Q type user-id app-id cluster-id"""
WITH_CONTENT = ("basic.publish", "basic.return", "basic.deliver", "basic.get-ok")
METHOD, HEADER, BODY, HEARTBEAT, END = 1, 2, 3, 8, 0xCE
NUMBERS = dict(zip("bBsuIilfdT", "bBhHiIqfdQ", strict=True))  # table type letter -> `struct` letter


class MismatchError(Exception):
    """The broker did not send what the protocol, or a transcript, says it must."""


class Atom(NamedTuple):
    kind: str  # a field-table type letter
    data: bytes  # a string's bytes, or a number in decimal


Value: TypeAlias = "Atom | list[Value] | dict[str, Value]"
Fields: TypeAlias = dict[str, Value]
Expand: TypeAlias = Callable[[Value], bytes]  # gives the bytes of a string, which in a transcript may hold variables
TRUE, FALSE, EMPTY = Atom("t", b"true"), Atom("t", b"false"), Atom("S", b"")
ZERO: Fields = {"b": FALSE, "s": EMPTY, "S": EMPTY, "F": {}, **dict.fromkeys("BHIQ", Atom("I", b"0"))}


def schema(words: list[str]) -> dict[str, str]:
    return {name: kind or "s" for name, _, kind in (word.partition(":") for word in words)}


ROWS = [row.split() for row in SPEC.strip().splitlines()]
IDS = {row[2]: struct.pack(">HH", int(row[0]), int(row[1])) for row in ROWS}
NAMES = {ids: name for name, ids in IDS.items()}
METHODS = {row[2]: schema(row[3:]) for row in ROWS}
PROPS = schema(PROPERTIES.split())


def leaf(value: Value) -> bytes:
    if not isinstance(value, Atom):
        raise TypeError("a table or array where a single value belongs")
    return value.data


def encode(expand: Expand, kind: str, value: Value) -> bytes:
    if isinstance(value, dict):
        data = b"".join(bytes([len(k.encode())]) + k.encode() + encode_item(expand, v) for k, v in value.items())
    else:
        data = b"".join(encode_item(expand, item) for item in value) if isinstance(value, list) else expand(value)
    if kind in "BHIQ":
        return struct.pack(">" + kind, int(data))
    return struct.pack(">B" if kind == "s" else ">I", len(data)) + data


def encode_item(expand: Expand, value: Value) -> bytes:
    if not isinstance(value, Atom):
        return (b"F" if isinstance(value, dict) else b"A") + encode(expand, "S", value)
    kind, data = value
    if kind in NUMBERS:
        data = struct.pack(">" + NUMBERS[kind], float(data) if kind in "fd" else int(data))
    elif kind == "D":
        data = struct.pack(">BI", *map(int, data.split(b":")))
    else:
        data = bytes([value == TRUE]) if kind == "t" else b"" if kind == "V" else encode(expand, "S", value)
    return kind.encode() + data


def frame(kind: int, channel: int, payload: bytes, end: int = END) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + bytes([end])


def encode_method(name: str, fields: Fields, expand: Expand = leaf) -> bytes:
    """The payload of a method frame. A field that is left out is zero, false or empty."""
    payload = IDS[name]
    for bits, run in groupby(METHODS[name].items(), lambda item: item[1] == "b"):
        if bits:
            payload += bytes([sum((fields.get(key) == TRUE) << bit for bit, (key, _) in enumerate(run))])
        else:
            payload += b"".join(encode(expand, kind, fields.get(key, ZERO[kind])) for key, kind in run)
    return payload


def encode_header(size: int, fields: Fields, expand: Expand = leaf, class_id: int = 60) -> bytes:
    """The payload of a content header, with the properties among `fields`."""
    flags = sum(0x8000 >> bit for bit, key in enumerate(PROPS) if key in fields)
    values = b"".join(encode(expand, kind, fields[key]) for key, kind in PROPS.items() if key in fields)
    return struct.pack(">HHQH", class_id, 0, size, flags) + values


def split_body(body: bytes, frame_max: int) -> list[bytes]:
    """The payloads of the body frames."""
    return [body[at : at + frame_max - 8] for at in range(0, len(body), frame_max - 8)]


def take(data: BytesIO, letter: str) -> int:
    value: int = struct.unpack(">" + letter, data.read(struct.calcsize(">" + letter)))[0]
    return value


def decode(kind: str, data: BytesIO) -> Value:
    if kind in "BHIQ":
        return Atom("I", b"%d" % take(data, kind))
    size = take(data, "B" if kind == "s" else "I")
    if len(content := data.read(size)) < size:
        raise MismatchError("the broker sent a truncated field")
    inner = BytesIO(content)
    more = iter(lambda: inner.tell() < size, False)
    if kind == "F":
        pairs = [(leaf(decode("s", inner)).decode(), decode_item(inner)) for _ in more]
        if len(dict(pairs)) < len(pairs):
            raise MismatchError("the broker sent a table with a repeated key")
        return dict(pairs)
    return [decode_item(inner) for _ in more] if kind == "A" else Atom("x" if kind == "x" else "S", content)


def decode_item(data: BytesIO) -> Value:
    kind = chr(take(data, "B"))
    if kind in "SxFA":
        return decode(kind, data)
    if kind in "tV":
        return Atom("V", b"void") if kind == "V" else TRUE if take(data, "B") else FALSE
    return Atom(kind, ":".join(str(take(data, letter)) for letter in ("BI" if kind == "D" else NUMBERS[kind])).encode())


def decode_method(data: BytesIO) -> tuple[str, Fields]:
    name = NAMES[data.read(4)]
    fields: Fields = {}
    for bits, run in groupby(METHODS[name].items(), lambda item: item[1] == "b"):
        flags = take(data, "B") if bits else 0
        for bit, (key, letter) in enumerate(run):
            fields[key] = (FALSE, TRUE)[flags >> bit & 1] if bits else decode(letter, data)
    return name, fields

"""Turns transcript lines into frames, and received bytes into values."""

import struct
from io import BytesIO
from itertools import groupby

from .names import Names
from .protocol import (
    EMPTY,
    FALSE,
    IDS,
    METHODS,
    NUMBERS,
    PROPS,
    TRUE,
    WITH_CONTENT,
    Atom,
    MismatchError,
    Value,
    leaf,
)
from .transcript import Line


def encode(names: Names, kind: str, value: Value) -> bytes:
    if isinstance(value, dict):
        data = b"".join(bytes([len(k.encode())]) + k.encode() + encode_item(names, v) for k, v in value.items())
    else:
        data = b"".join(encode_item(names, item) for item in value) if isinstance(value, list) else names.expand(value)
    if kind in "BHIQ":
        return struct.pack(">" + kind, int(data))
    return struct.pack(">B" if kind == "s" else ">I", len(data)) + data


def encode_item(names: Names, value: Value) -> bytes:
    if not isinstance(value, Atom):
        return (b"F" if isinstance(value, dict) else b"A") + encode(names, "S", value)
    kind, data = value
    if kind in NUMBERS:
        data = struct.pack(">" + NUMBERS[kind], float(data) if kind in "fd" else int(data))
    elif kind == "D":
        data = struct.pack(">BI", *map(int, data.split(b":")))
    else:
        data = bytes([value == TRUE]) if kind == "t" else b"" if kind == "V" else encode(names, "S", value)
    return kind.encode() + data


def frames(names: Names, line: Line, frame_max: int) -> bytes:
    def frame(kind: int, payload: bytes) -> bytes:
        return struct.pack(">BHI", kind, line.channel, len(payload)) + payload + bytes([line.number("end", 0xCE)])

    def header(size: int) -> bytes:
        flags = sum(0x8000 >> bit for bit, key in enumerate(PROPS) if key in line.fields)
        values = b"".join(encode(names, kind, line.fields[key]) for key, kind in PROPS.items() if key in line.fields)
        return frame(2, struct.pack(">HHQH", line.number("class-id", 60), 0, size, flags) + values)

    body = names.expand(line.fields.get("body", line.fields.get("data", EMPTY)))
    if line.name in ("raw", "header"):
        return body if line.name == "raw" else header(line.number("size"))
    if line.name not in METHODS:
        return frame(line.number("type", 3 if line.name == "body" else 8), body)
    payload = IDS[line.name]
    for bits, run in groupby(METHODS[line.name].items(), lambda item: item[1] == "b"):
        if bits:
            payload += bytes([sum((line.fields[key] == TRUE) << bit for bit, (key, _) in enumerate(run))])
        else:
            payload += b"".join(encode(names, kind, line.fields[key]) for key, kind in run)
    if line.name not in WITH_CONTENT or "no-content" in line.fields:
        return frame(1, payload)
    chunks = (frame(3, body[at : at + frame_max - 8]) for at in range(0, len(body), frame_max - 8))
    return frame(1, payload) + header(len(body)) + b"".join(chunks)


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

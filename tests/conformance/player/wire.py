"""Turns transcript lines into frames."""

from lib.amqp import (
    BODY,
    EMPTY,
    END,
    HEADER,
    HEARTBEAT,
    METHOD,
    METHODS,
    WITH_CONTENT,
    encode_header,
    encode_method,
    frame,
    split_body,
)

from .names import Names
from .transcript import Line


def frames(names: Names, line: Line, frame_max: int) -> bytes:
    def framed(kind: int, payload: bytes) -> bytes:
        return frame(kind, line.channel, payload, line.number("end", END))

    def header(size: int) -> bytes:
        return framed(HEADER, encode_header(size, line.fields, names.expand, line.number("class-id", 60)))

    body = names.expand(line.fields.get("body", line.fields.get("data", EMPTY)))
    if line.name in ("raw", "header"):
        return body if line.name == "raw" else header(line.number("size"))
    if line.name not in METHODS:
        return framed(line.number("type", BODY if line.name == "body" else HEARTBEAT), body)
    method = framed(METHOD, encode_method(line.name, line.fields, names.expand))
    if line.name not in WITH_CONTENT or "no-content" in line.fields:
        return method
    return method + header(len(body)) + b"".join(framed(BODY, piece) for piece in split_body(body, frame_max))

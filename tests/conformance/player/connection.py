"""The player's side of one connection."""

import socket
import struct
from contextlib import suppress
from io import BytesIO

from lib.amqp import (
    BODY,
    FALSE,
    HEADER,
    HEARTBEAT,
    METHOD,
    PROPS,
    TRUE,
    WITH_CONTENT,
    Atom,
    MismatchError,
    decode,
    decode_method,
    encode_method,
    frame,
    leaf,
    take,
)

from .transcript import CONFIRMS, Line


class Connection:
    """A socket to the broker. Puts what arrives, as whole methods, into the case's inbox."""

    def __init__(self, port: int, options: Line, inbox: list[Line]) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=10)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.name, self.inbox, self.buffer, self.alive = options.conn, inbox, b"", True
        self.manual = "manual" in options.fields or "until" in options.fields
        self.frame_max = options.number("frame-max", 131072)
        self.open: set[int] = set()
        self.unfinished: set[int] = set()  # channels last given a hand-made frame; 0 stands for all
        self.content: dict[int, tuple[Line, int | None]] = {}  # the method, and the body size once known
        self.confirmed: dict[int, set[int]] = {}

    def write(self, data: bytes) -> None:
        with suppress(OSError):  # a closed socket shows up as `eof` on the reading side
            self.socket.sendall(data)

    def close(self) -> None:
        self.alive, self.open = False, set()
        self.socket.close()

    def read(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self.socket.recv(1 << 20)
        self.buffer += data
        while self.alive and len(self.buffer) >= 8:
            kind, channel, size = struct.unpack_from(">BHI", self.buffer)
            if self.buffer.startswith(b"AMQP"):
                self.inbox.append(Line("<", self.name, 0, "raw", {"data": Atom("S", self.buffer[:8])}))
                size = 0
            elif size + 8 > self.frame_max or self.buffer[size + 7 : size + 8] not in (b"", b"\xce"):
                raise MismatchError(f"the broker sent an oversized or badly ended frame: {self.buffer[:16].hex(' ')}")
            elif len(self.buffer) < size + 8:
                break
            else:
                self.on_frame(kind, channel, BytesIO(self.buffer[7 : size + 7]))
            self.buffer = self.buffer[size + 8 :]
        if self.alive and not data:
            self.inbox.append(Line("<", self.name, 0, "eof", {}))
            self.close()

    def on_frame(self, kind: int, channel: int, data: BytesIO) -> None:
        line, size = self.content.pop(channel, (None, None))
        if kind in (METHOD, HEARTBEAT) and line is None:
            name, fields = decode_method(data) if kind == METHOD else ("heartbeat", {})
            line = Line("<", self.name, channel, name, fields)
        elif kind == HEADER and line and size is None and data.read(4) == b"\0\x3c\0\0":
            size, flags = take(data, "Q"), take(data, "H")
            line.fields |= {k: decode(PROPS[k], data) for bit, k in enumerate(PROPS) if flags & 0x8000 >> bit}
            line.fields["body"] = line.fields.pop("body")
        elif kind == BODY and line and size and len(leaf(line.fields["body"])) + len(data.getvalue()) <= size:
            line.fields["body"] = Atom("S", leaf(line.fields["body"]) + data.read())
        else:
            raise MismatchError(f"the broker sent a frame of type {kind} out of place on channel {channel}")
        if data.read():
            raise MismatchError(f"the broker sent trailing bytes in {line.name}")
        if line.name in WITH_CONTENT and size != len(leaf(line.fields["body"])):
            self.content[channel] = line, size
        else:
            self.on_method(line)

    def on_method(self, line: Line) -> None:
        self.inbox.append(line)
        if line.name == "channel.open-ok":
            self.open.add(line.channel)
            self.unfinished.discard(line.channel)
            self.confirmed[line.channel] = set()
        elif line.name in CONFIRMS:
            last, done = line.number("delivery-tag"), self.confirmed[line.channel]
            tags = [tag for tag in range(1, last + 1) if tag not in done] if line.fields["multiple"] == TRUE else []
            singles = [line.fields | {"delivery-tag": Atom("I", b"%d" % tag), "multiple": FALSE} for tag in tags]
            self.inbox[-1:] = [Line("<", self.name, line.channel, line.name, one) for one in singles] or [line]
            done.update(tags, [last])
        elif line.name in ("channel.close", "connection.close"):
            self.open = self.open - {line.channel} if line.channel else set()
            if not self.manual:
                self.write(frame(METHOD, line.channel, encode_method(line.name + "-ok", {})))
        if line.name == "connection.close-ok" or (line.name == "connection.close" and not self.manual):
            self.close()

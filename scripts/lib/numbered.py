"""Just enough of an AMQP client to fill a queue with numbered messages and read them back, by the million."""

import re
import socket
import struct
from collections import Counter
from typing import Self

NUMBER = re.compile(rb"<<(\d{9})>>")
NUMBER_SIZE = 13
BATCH = 5000
PATIENCE_SECONDS = 300


def _short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def _long(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def _frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BH", kind, channel) + _long(payload) + b"\xce"


def _method(class_id: int, method_id: int, arguments: bytes) -> bytes:
    return _frame(1, int(class_id != 10), struct.pack(">HH", class_id, method_id) + arguments)


class Client:
    """A connection as guest to a port on loopback, with one channel."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.input = self.socket.makefile("rb")
        self.socket.sendall(b"AMQP\0\0\x09\x01")
        self._expect(10, 10)
        self.socket.sendall(_method(10, 11, _long(b"") + _short("PLAIN") + _long(b"\0guest\0guest") + _short("en_US")))
        limits = self._expect(10, 30)[:6]
        self.socket.sendall(_method(10, 31, limits + b"\0\0"))
        self._call(10, 40, _short("/") + b"\0\0")
        self._call(20, 10, b"\0")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.input.close()
        self.socket.close()

    def declare(self, queue: str, kind: str = "classic") -> int:
        """Returns how many messages are ready in the durable queue."""
        arguments = _long(_short("x-queue-type") + b"S" + _long(kind.encode()))
        return int.from_bytes(self._call(50, 10, b"\0\0" + _short(queue) + b"\x02" + arguments)[-8:-4])

    def delete(self, queue: str) -> None:
        self._call(50, 40, b"\0\0" + _short(queue) + b"\0")

    def fill(self, queue: str, count: int, size: int, start: int = 0) -> None:
        """Returns once all are confirmed. They are persistent, and numbered from `start`. A client can do this once."""
        self._call(85, 10, b"\0")
        head = _method(60, 40, b"\0\0\0" + _short(queue) + b"\0")
        head += _frame(2, 1, struct.pack(">HHQHB", 60, 0, size, 1 << 12, 2))
        for first in range(0, count, BATCH):
            numbers = range(first, min(first + BATCH, count))
            bodies = ((b"<<%09d>>" % (start + number)).ljust(size) for number in numbers)
            self.socket.sendall(b"".join(head + _frame(3, 1, body) for body in bodies))
            while int.from_bytes(self._expect(60, 80)[:8]) < numbers.stop:
                pass

    def drain(self, queue: str, count: int) -> Counter[int]:
        """Takes `count` messages, and returns how often each number came."""
        self._call(60, 20, b"\0\0" + _short(queue) + b"\0\x02" + _long(b""))
        numbers: Counter[int] = Counter()
        rest = b""
        while count > 0:
            if not (fresh := self.input.read1(1 << 20)):
                raise ConnectionError(f"the connection ended with {count} messages to come")
            found = NUMBER.findall(rest + fresh)
            numbers.update(map(int, found))
            count -= len(found)
            rest = (rest + fresh)[1 - NUMBER_SIZE :]
        return numbers

    def _call(self, class_id: int, method_id: int, arguments: bytes) -> bytes:
        self.socket.sendall(_method(class_id, method_id, arguments))
        return self._expect(class_id, method_id + 1)

    def _expect(self, class_id: int, method_id: int) -> bytes:
        size = int.from_bytes(self.input.read(7)[3:])
        payload = self.input.read(size + 1)[:-1]
        if not payload.startswith(struct.pack(">HH", class_id, method_id)):
            raise ConnectionError(f"expected method {class_id}.{method_id}, not {payload!r}")
        return payload[4:]

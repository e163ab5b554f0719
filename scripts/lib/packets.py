"""Just enough of MQTT 3.1.1 for scripts that must decide for themselves when each packet is sent."""

import socket
from dataclasses import dataclass

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBSCRIBE, SUBACK = range(1, 10)
PATIENCE_SECONDS = 60


def packet(kind: int, flags: int, body: bytes) -> bytes:
    head, size = bytearray([kind << 4 | flags]), len(body)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + body


def string(text: str) -> bytes:
    return len(encoded := text.encode()).to_bytes(2) + encoded


def publish(topic: str, payload: bytes, qos: int = 0, packet_id: int = 0, *, retain: bool = False) -> bytes:
    return packet(PUBLISH, qos << 1 | retain, string(topic) + packet_id.to_bytes(2 if qos else 0) + payload)


def acknowledge(kind: int, packet_id: int) -> bytes:
    return packet(kind, 2 if kind == PUBREL else 0, packet_id.to_bytes(2))


@dataclass(frozen=True)
class Packet:
    kind: int
    packet_id: int
    qos: int = 0
    payload: bytes = b""


class Device:
    """A connection whose CONNECT has been answered. The end of the connection is a `ConnectionError`."""

    def __init__(self, port: int, client_id: str, *, clean: bool = True) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.send(packet(CONNECT, 0, string("MQTT") + bytes([4, clean << 1, 0, 0]) + string(client_id)))
        flags, code = self.receive().packet_id.to_bytes(2)
        if code:
            raise RuntimeError(f"the broker refused the connection with code {code}")
        self.session_present = bool(flags)

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def subscribe(self, topic_filter: str, qos: int) -> None:
        self.send(packet(SUBSCRIBE, 2, b"\0\1" + string(topic_filter) + bytes([qos])))
        if self.receive() != Packet(SUBACK, 1, payload=bytes([qos])):
            raise RuntimeError(f"the broker refused a subscription to {topic_filter}")

    def receive(self) -> Packet:
        first, size = self._read(1)[0], 0
        for shift in range(0, 28, 7):
            size |= ((byte := self._read(1)[0]) & 0x7F) << shift
            if byte < 0x80:
                break
        kind, qos, body = first >> 4, first >> 1 & 3, self._read(size)
        if kind != PUBLISH:
            return Packet(kind, int.from_bytes(body[:2]), payload=body[2:])
        body, id_size = body[2 + int.from_bytes(body[:2]) :], 2 if qos else 0
        return Packet(kind, int.from_bytes(body[:id_size]), qos, body[id_size:])

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def _read(self, size: int) -> bytes:
        if len(data := self.input.read(size)) < size:
            raise ConnectionResetError("the broker closed the connection")
        return data

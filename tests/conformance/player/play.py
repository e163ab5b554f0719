"""Plays a case step by step. Whatever arrives that the step does not expect fails it."""

import re
import select
import struct
import time
from contextlib import suppress

from lib.amqp import EMPTY, METHODS, MismatchError, leaf

from .connection import Connection
from .names import Names
from .transcript import Case, Line, Step, parse_line
from .wire import frames

CAPABILITIES = "{authentication_failure_close=true consumer_cancel_notify=true basic.nack=true publisher_confirms=true}"
TERM = re.compile(r'(reply-text="[^"]*?)(\[?\{|<<)[^"]*')  # an Erlang term in a reply text


class Player:
    """Plays one case."""

    def __init__(self, port: int, timeout: float, record: bool) -> None:
        self.port, self.timeout, self.record = port, timeout, record
        self.names = Names()
        self.inbox: list[Line] = []
        self.connections: dict[str, Connection] = {}

    def pump(self, seconds: float) -> None:
        alive = {conn.socket: conn for conn in self.connections.values() if conn.alive}
        for ready in select.select(list(alive), [], [], max(seconds, 0))[0]:
            alive[ready].read()

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.pump(left)

    def call(self, conn: Connection, channel: int, request: str, reply: str) -> None:
        """Makes a request that is not in the transcript, and hides its reply."""
        conn.write(frames(self.names, parse_line(f"{channel}> {request}"), conn.frame_max))
        deadline, was_open = time.monotonic() + self.timeout, channel in conn.open
        while time.monotonic() < deadline:
            for line in self.inbox:
                if (line.conn, line.channel, line.name) == (conn.name, channel, reply):
                    return self.inbox.remove(line)
            if not conn.alive or (was_open and channel not in conn.open):
                return None
            self.pump(deadline - time.monotonic())
        raise MismatchError(f"no {reply} on {conn.name}{channel} to the runner's own {request.split()[0]}")

    def connect(self, options: Line) -> Connection:
        conn = self.connections[options.conn] = Connection(self.port, options, self.inbox)
        until = leaf(options.fields.get("until", EMPTY))
        client = "{}" if "no-capabilities" in options.fields else f"{{capabilities={CAPABILITIES}}}"
        login = rf"client-properties={client} mechanism=PLAIN response=\x00guest\x00guest locale=en_US"
        tune = f"channel-max={options.number('channel-max', 2047)} heartbeat={options.number('heartbeat')}"
        if until != b"tcp":
            self.call(conn, 0, r"raw data=AMQP\x00\x00\x09\x01", "connection.start")
        if until not in (b"tcp", b"start"):
            self.call(conn, 0, f"connection.start-ok {login}", "connection.tune")
        if not until:
            conn.write(frames(self.names, parse_line(f"> connection.tune-ok {tune} frame-max={conn.frame_max}"), 0))
            self.call(conn, 0, "connection.open virtual-host=/", "connection.open-ok")
        return conn

    def send(self, lines: list[Line]) -> None:
        """Opens the connections and channels that the lines need, then sends them in one write per connection."""
        output: dict[Connection, bytes] = {}
        for line in lines:
            conn = self.connections.get(line.conn)
            if not conn or not (conn.alive or conn.manual):
                conn = self.connect(parse_line(f"connect {line.conn}"))
            if not (conn.manual or line.channel in {0, *conn.open} or line.name == "channel.open"):
                self.call(conn, line.channel, "channel.open", "channel.open-ok")
            output[conn] = output.get(conn, b"") + frames(self.names, line, conn.frame_max)
        for line in lines:
            conn = self.connections[line.conn]
            if line.name in ("channel.close", "connection.close"):
                conn.open = conn.open - {line.channel} if line.channel else set()
            elif line.name in METHODS and "no-content" not in line.fields:
                conn.unfinished -= {0, line.channel}
            elif line.name != "heartbeat":
                conn.unfinished.add(line.channel)
        for conn, data in output.items():
            conn.write(data)

    def fence(self, first: Line) -> None:
        """Makes a round trip on every open channel, the sender's first."""
        every = [(c, n) for c in self.connections.values() for n in sorted(c.open) if not c.unfinished & {0, n}]
        for conn, channel in sorted(every, key=lambda pair: (pair[0].name, pair[1]) != (first.conn, first.channel)):
            if channel in conn.open:
                self.call(conn, channel, "channel.flow active", "channel.flow-ok")

    def compare(self, pending: list[Line], seen: list[tuple[Line, Line | None]]) -> int:
        """Pairs what has arrived with the pending lines. Returns how many lines so far were not expected."""
        while self.inbox:
            got = self.inbox.pop(0)
            due = (w for n, w in enumerate(pending) if not any(earlier.precedes(w) for earlier in pending[:n]))
            if want := next((w for w in due if self.names.accepts(w, got)), None):
                pending.remove(want)
            if want or got.name != "heartbeat":
                seen.append((got, want))
        return sum(want is None for _, want in seen)

    def play(self, step: Step) -> list[str]:
        """Returns the lines that the step should expect, or fails unless recording."""
        first, pending = step.actions[0], list(step.expected)
        seen: list[tuple[Line, Line | None]] = []
        if first.op == "connect":
            self.connect(first)
        elif first.op == "drop":
            self.connections.pop(first.conn).close()
        elif first.op == "sleep":
            self.sleep(float(first.name))
        else:
            self.send(step.actions)
        deadline, retries = time.monotonic() + self.timeout, [0.02, 0.05, 0.1, 0.3, 0.5, 1.0] * (first.op == "?")
        while pending:
            self.pump(0 if self.inbox else deadline - time.monotonic())
            strays = self.compare(pending, seen)
            if retries and strays == len(seen) == 1 and seen[0][0].name in (f"{first.name}-ok", "channel.close"):
                self.sleep(retries.pop(0))
                seen.clear()
                self.send(step.actions)
            elif time.monotonic() > deadline or strays >= (len(pending) if self.record else 1):
                break
        self.sleep(0.15 if self.record or pending else 0)
        if not (self.compare(pending, seen) or pending) or self.record:
            self.fence(first)
        if not (self.compare(pending, seen) or pending):
            return [line.source for line in step.expected]
        seen.sort(key=lambda pair: (pair[0].conn, pair[0].name in ("connection.close", "eof"), pair[0].channel))
        if self.record:
            return [want.source if want else TERM.sub(r"\1$*", self.names.show_line(got)) for got, want in seen]
        diff = [f"  {line.source}" for line in step.actions] + [f"- {line.source}" for line in pending]
        diff += [f"  {want.source}" if want else f"+ {self.names.show_line(got)}" for got, want in seen]
        raise MismatchError("- expected, + received\n" + "\n".join(f"    {text[:1000]}" for text in diff))

    def clean_up(self, case: Case) -> None:
        """Deletes the queues and exchanges that the case declared."""
        for conn in self.connections.values():
            conn.write(frames(self.names, parse_line("> connection.close reply-code=200"), 0))
            conn.close()
        declared = [line for step in case.steps for line in step.actions if line.name.endswith(".declare")]
        named = {(kind, leaf(line.fields[kind]).decode()) for line in declared for kind in line.name.split(".")[:1]}
        named |= {("queue", f"amq.gen-{name.decode()}") for name in self.names.bound if name.startswith(b"$q")}
        for kind, name in sorted(named):
            if name.startswith(("@", "amq.gen-$")):
                self.send([parse_line("z> channel.flow active")])
                self.call(self.connections["z"], 1, f'{kind}.delete {kind}="{name}"', f"{kind}.delete-ok")
        if "z" in self.connections:
            self.call(self.connections["z"], 0, "connection.close reply-code=200", "connection.close-ok")

    def run(self, case: Case) -> tuple[str, dict[int, list[str]]]:
        """Returns the failure, if any, and what came back after the step at each line number."""
        answers, at = {}, 0
        try:
            for step in case.steps:
                at = step.at
                answers[at] = self.play(step)
            self.play(Step(at, [parse_line("sleep 0.02")]))
        except (MismatchError, OSError, KeyError, ValueError, struct.error) as error:
            reason = error if isinstance(error, MismatchError) else repr(error)
            return f"FAIL {case.name} ({case.path.name}:{at + 1}): {reason}", {}
        finally:
            with suppress(MismatchError, OSError, KeyError, ValueError, struct.error):
                self.clean_up(case)
        return "", answers

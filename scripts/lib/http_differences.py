"""Sends the same HTTP requests to RabbitMQ and to Leveret, and holds the differences against the documented list.

A difference is a status, a field that only RabbitMQ sends, a field with another value, or a list of another length.
"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote

from .brokers import HTTP_HEADERS, PATIENCE_SECONDS, ROOT, Broker
from .frames import Client, declare_queue, method

REQUESTS = ROOT / "tests/conformance/http-requests.txt"
DOCUMENTED = ROOT / "docs/http-differences.md"

# RabbitMQ samples its counts, so a read that follows a change waits for a few samples.
SAMPLE_MILLISECONDS = 200
SETTLING_SECONDS = 1.5

# Fields whose values belong to one run: ports, times, salts, sizes and wording.
VARIABLE = re.compile(
    r"(.*\.)?((peer_)?port|connected_at|uptime|password_hash|ok|reason|desc|doc_url|provided_by|rate|os_pid"
    r"|memory.*|(mem|disk|fd|io)_\w+)"
)
# The fields that tell one item of a list from the others.
IDENTITY = ("name", "user", "vhost", "component", "routing_key", "protocol")


@dataclass(frozen=True)
class Difference:
    request: str
    field: str  # A dotted path, or one of "status" and "length".
    detail: str


@dataclass(frozen=True)
class Documented:
    """One pair of patterns from a row of the documented list."""

    request: str
    field: str

    def covers(self, difference: Difference) -> bool:
        verb, _, path = difference.request.partition(" ")
        spellings = (f"{verb} {path.partition('?')[0]}", path.partition("?")[0])
        return any(fnmatchcase(it, self.request) for it in spellings) and fnmatchcase(difference.field, self.field)


def requests() -> list[tuple[str, str, str]]:
    """Returns the method, the path and the body of each."""
    lines = [line for line in REQUESTS.read_text("utf-8").splitlines() if line and not line.startswith("#")]
    return [(verb, path, "".join(body)) for verb, path, *body in (line.split(" ", 2) for line in lines)]


def documented() -> list[list[Documented]]:
    """Returns one group for each field pattern in the list. The group has that row's request patterns."""
    rows = [line.split("|")[1:3] for line in DOCUMENTED.read_text("utf-8").splitlines() if line.startswith("| `")]
    patterns = [[re.findall("`(.*?)`", cell) for cell in row] for row in rows]
    return [[Documented(path, field) for path in paths] for paths, fields in patterns for field in fields]


def routes_left_out(rabbitmq: Broker) -> list[str]:
    """Returns the routes in RabbitMQ's own API reference that no request reaches."""
    sent = [f"{verb} {path.partition('?')[0]}" for verb, path, _ in requests()]
    routes = []
    for row in re.findall("<tr>(.*?)</tr>", rabbitmq.request("GET", "/api/index.html").decode(), re.DOTALL):
        if len(cells := re.findall("<td[^>]*>(.*?)</td>", row, re.DOTALL)) > 4:
            verbs = [verb for verb, cell in zip(("GET", "PUT", "DELETE", "POST"), cells, strict=False) if "X" in cell]
            paths = re.findall(r"/api(/[^\s<]*)", re.sub("<i>.*?</i>", "[^/]+", cells[4]))
            routes += [f"{verb} {path.rstrip('/')}" for verb in verbs for path in paths]
    if not routes:
        raise RuntimeError("found no routes in RabbitMQ's API reference")
    return [route for route in routes if not any(re.fullmatch(route, request) for request in sent)]


def answers(broker: Broker) -> Iterator[tuple[int, Any]]:
    """Yields the status and the body of the answer to each request."""
    consume = method("basic.consume", queue="busy", consumer_tag="worker", no_wait=True)
    with (
        Client(broker.port) as client,
        closing(HTTPConnection("127.0.0.1", broker.http_port, PATIENCE_SECONDS)) as http,
    ):
        client.sync(declare_queue("busy") + consume)
        node = json.loads(broker.request("GET", "/api/overview"))["node"]
        connection = f"127.0.0.1:{client.socket.getsockname()[1]} -> 127.0.0.1:{broker.port}"
        own = {"NODE": node, "CHANNEL": f"{connection} (1)", "CONNECTION": connection, "PORT": str(broker.port)}
        has_changed = True
        for verb, template, body in requests():
            if has_changed and (verb == "GET" or template.startswith("/shovels")):
                time.sleep(SETTLING_SECONDS)
            has_changed = verb != "GET"
            path = re.sub("|".join(own), lambda word: quote(own[word[0]], safe=""), template)
            http.request(verb, f"/api{path}", body or None, HTTP_HEADERS)
            response = http.getresponse()
            text = response.read().decode().replace(connection, "CONNECTION").replace(node, "NODE")
            yield response.status, json.loads(text or "null")


def compare(theirs: Any, ours: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yields the path and a description of each difference. What only Leveret sends is none."""

    def identity(item: Any) -> str:
        return str([item[key] for key in IDENTITY if key in item] if isinstance(item, dict) else item)

    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key, value in theirs.items():
            inner = f"{path}.{key}".lstrip(".")
            yield from compare(value, ours[key], inner) if key in ours else [(inner, f"missing; is {value!r:.60}")]
    elif isinstance(theirs, list) and isinstance(ours, list):
        their_items, our_items = ({identity(item): item for item in items} for items in (theirs, ours))
        if len(theirs) != len(ours) or their_items.keys() != our_items.keys():
            yield f"{path}.length".lstrip("."), f"{[*their_items]!s:.200} against {[*our_items]!s:.200}"
        for key in sorted(their_items.keys() & our_items.keys()):
            yield from compare(their_items[key], our_items[key], path)
    elif theirs != ours and not (type(theirs) is type(ours) and VARIABLE.fullmatch(path)):
        yield path or "body", f"{theirs!r:.60} against {ours!r:.60}"


def differences(rabbitmq: Broker, leveret: Broker) -> Iterator[Difference]:
    for (verb, path, _), theirs, ours in zip(requests(), answers(rabbitmq), answers(leveret), strict=True):
        if theirs[0] != ours[0]:
            yield Difference(f"{verb} {path}", "status", f"{theirs!s:.150} against {ours!s:.150}")
        else:
            yield from (Difference(f"{verb} {path}", *it) for it in dict(compare(theirs[1], ours[1])).items())


def report(rabbitmq: Broker, leveret: Broker) -> int:
    """Prints what is wrong, and returns the number of lines that it printed before the summary."""
    found, groups = list(differences(rabbitmq, leveret)), documented()
    unlisted = [it for it in found if not any(entry.covers(it) for group in groups for entry in group)]
    outdated = [group for group in groups if not any(entry.covers(it) for entry in group for it in found)]
    faults = [f"not listed: {it.request}: {it.field}: {it.detail}" for it in unlisted]
    faults += [f"listed, but not seen: {group[0].request}: {group[0].field}" for group in outdated]
    faults += [f"not requested: {route}" for route in routes_left_out(rabbitmq)]
    print(
        *faults, f"{len(requests())} requests, {len(found)} differences, {len(unlisted)} of them not listed", sep="\n"
    )
    return len(faults)

"""Reads case files into steps, and writes recorded answers back."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from lib.amqp import EMPTY, METHODS, PROPS, TRUE, WITH_CONTENT, ZERO, Atom, Fields, Value, leaf

BY_HAND = ("header", "body", "frame", "raw", "heartbeat", "eof")
CONFIRMS = ("basic.ack", "basic.nack")
TOKEN = re.compile(r'[{}\[\]=]|(?:\w:)?"[^"]*"|[^\s{}\[\]="]+')


@dataclass
class Line:
    """A transcript line, or a method (with its content) that the broker sent."""

    op: str
    conn: str
    channel: int
    name: str
    fields: Fields
    source: str = ""

    def __post_init__(self) -> None:
        self.fields = {key: ZERO[kind] for key, kind in METHODS.get(self.name, {}).items()} | self.fields
        if self.name in WITH_CONTENT:
            self.fields.setdefault("body", EMPTY)

    def number(self, key: str, default: int = 0) -> int:
        return int(leaf(self.fields[key])) if key in self.fields else default

    def precedes(self, later: "Line") -> bool:
        """Whether two expected lines must arrive in the order in which they are written."""
        if (self.conn, self.channel) != (later.conn, later.channel):
            return False
        if self.name in CONFIRMS or later.name in CONFIRMS:
            return self.name in ("basic.return", "confirm.select-ok")
        return self.fields.get("consumer-tag") == later.fields.get("consumer-tag")


@dataclass
class Step:
    at: int
    actions: list[Line]
    expected: list[Line] = field(default_factory=list)


@dataclass
class Case:
    path: Path
    name: str
    steps: list[Step] = field(default_factory=list)


def usual_channel(name: str) -> int:
    return 0 if name.startswith("connection.") or name in ("heartbeat", "raw", "eof") else 1


def parse_value(tokens: list[str]) -> Value:
    token = tokens.pop(0)
    if token == "{":
        return parse_fields(tokens)
    if token == "[":
        items = []
        while tokens[0] != "]":
            items.append(parse_value(tokens))
        tokens.pop(0)
        return items
    if typed := re.fullmatch(r'(\w):"?(.*?)"?', token):
        return Atom(typed[1], typed[2].encode())
    kind = "I" if re.fullmatch(r"-?\d+", token) else {"true": "t", "false": "t", "void": "V"}.get(token, "S")
    return Atom(kind, token.strip('"').encode())


def parse_fields(tokens: list[str]) -> Fields:
    fields: Fields = {}
    while (key := tokens.pop(0)) != "}":
        fields[key.strip('"')] = parse_value(tokens) if tokens[0] == "=" and tokens.pop(0) else TRUE
    return fields


def parse_line(text: str) -> Line:
    head, name, *tokens = TOKEN.findall(text)
    fields = parse_fields([*tokens, "}"])
    if head in ("connect", "drop", "sleep"):
        return Line(head, name, 0, name, fields, text)
    address = re.fullmatch(r"([a-z]?)(\d*)([>+?<])", head)
    known = {*METHODS.get(name, fields), *([*PROPS, "body", "no-content"] if name in WITH_CONTENT else [])}
    if not address or name not in (*METHODS, *BY_HAND) or set(fields) - known:
        raise ValueError("unknown line, method or field")
    return Line(address[3], address[1] or "a", int(address[2] or usual_channel(name)), name, fields, text)


def load(path: Path) -> list[Case]:
    cases: list[Case] = []
    for at, text in enumerate(path.read_text("utf-8").split("\n")):
        try:
            if text.startswith("=== "):
                cases.append(Case(path, text[4:].strip()))
            elif text.strip() and not text.startswith("#"):
                line, steps = parse_line(text), cases[-1].steps
                if line.op in "<+":
                    (steps[-1].expected if line.op == "<" else steps[-1].actions).append(line)
                else:
                    steps.append(Step(at, [line]))
        except (ValueError, IndexError) as error:
            sys.exit(f"{path}:{at + 1}: {error}: {text}")
    return cases


def rewrite(path: Path, steps: list[tuple[Step, list[str]]]) -> None:
    lines = path.read_text("utf-8").split("\n")
    for step, answer in reversed(steps):
        start = step.at + len(step.actions)
        lines[start : start + len(step.expected)] = answer
    path.write_text("\n".join(lines), "utf-8")

"""The `@` prefix, variables and wildcards of a transcript."""

import re
import secrets
import time

from lib.amqp import EMPTY, FALSE, PROPS, TRUE, Atom, Value, leaf

from .transcript import TOKEN, Line, parse_value, usual_channel

ANY = Atom("S", b"$*")
SERVER_MADE = {"q": rb"amq\.gen-", "c": rb"amq\.ctag-", "r": rb"amq\.rabbitmq\.reply-to\."}
FILL = b"".join(b"%03d_" % n for n in range(997))
SPECIAL = re.compile(rb"(@|\\x[0-9a-f]{2}|\$hex\(.*?\)|\$fill\(\d+\)|\$\*|\$[a-z]\w*)")


def fill(size: int) -> bytes:
    return (FILL * (size // len(FILL) + 1))[:size]


class Names:
    """One case's unique prefix and captured variables: expands, matches and prints values."""

    def __init__(self) -> None:
        self.bound = {b"@": b"t%s-" % secrets.token_hex(4).encode()}

    def piece(self, text: bytes) -> bytes:
        if not SPECIAL.fullmatch(text):
            return text
        if text.startswith(b"$fill("):
            return fill(int(text[6:-1]))
        if text.startswith((b"\\x", b"$hex(")):
            return bytes.fromhex((text[5:-1] if text.endswith(b")") else text[2:]).decode())
        return self.bound[text]

    def expand(self, value: Value) -> bytes:
        return b"".join(self.piece(text) for text in SPECIAL.split(leaf(value)))

    def match(self, want: Value, got: Value) -> bool:
        if want == ANY:
            return True
        if isinstance(want, dict) and isinstance(got, dict):
            keys = want.keys() - {"$*"}
            complete = keys <= got.keys() if "$*" in want else keys == got.keys()
            return complete and all(self.match(want[key], got[key]) for key in keys)
        if isinstance(want, list) and isinstance(got, list):
            return len(want) == len(got) and all(map(self.match, want, got))
        if not (isinstance(want, Atom) and isinstance(got, Atom) and want.kind == got.kind):
            return False
        pieces = SPECIAL.split(want.data)
        free = [text for text in pieces if re.fullmatch(rb"\$(\*|\w+)", text) and text not in self.bound]
        if not free:
            return self.expand(want) == got.data
        pattern = b"".join(b"(.*)" if text in free else re.escape(self.piece(text)) for text in pieces)
        found = re.fullmatch(pattern, got.data, re.DOTALL)
        fresh = {name: data for name, data in zip(free, found.groups() if found else (), strict=False) if name != b"$*"}
        if not found or any(not data or data in self.bound.values() for data in fresh.values()):
            return False
        self.bound = self.bound | fresh
        return True

    def accepts(self, want: Line, got: Line) -> bool:
        before = self.bound
        same = (want.conn, want.channel, want.name) == (got.conn, got.channel, got.name)
        if same and self.match(want.fields, got.fields):
            return True
        self.bound = before
        return False

    def show(self, value: Value) -> str:
        if isinstance(value, dict):
            keys = {key: key if TOKEN.fullmatch(key) else f'"{key}"' for key in value}
            return "{" + " ".join(f"{keys[key]}={self.show(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return "[" + " ".join(map(self.show, value)) + "]"
        if value.kind == "T" and abs(int(value.data) - time.time()) < 3600:
            return "T:$*"
        if len(value.data) > 40 and value.data == fill(len(value.data)):
            return f"{'' if value.kind == 'S' else 'x:'}$fill({len(value.data)})"
        for letter, prefix in SERVER_MADE.items():
            for made in re.findall(prefix + rb"([\w+/=.-]{16,})", value.data):
                if made not in self.bound.values():
                    count = sum(name.startswith(f"${letter}".encode()) for name in self.bound)
                    self.bound[f"${letter}{count + 1}".encode()] = made
        text = value.data.decode("utf-8", "surrogateescape")
        text = re.sub(r'[\x00-\x1f\x7f"\\@$\udc80-\udcff]', lambda odd: f"\\x{ord(odd[0]) & 255:02x}", text)
        for name, data in self.bound.items():
            text = text.replace(data.decode(), name.decode())
        forms = (text, f'"{text}"', f"{value.kind}:{text}", f'{value.kind}:"{text}"')
        atom = Atom(value.kind, text.encode())
        return next(f for f in forms if len(f) > (f in "{}[]=") and TOKEN.fullmatch(f) and parse_value([f]) == atom)

    def show_line(self, line: Line) -> str:
        channel = "" if line.channel == usual_channel(line.name) and line.conn == "a" else line.channel
        words = [f"{line.conn if channel != '' else ''}{channel}<", line.name]
        for key, value in line.fields.items():
            if key in PROPS or value not in (FALSE, EMPTY, {}):
                words.append(key if value == TRUE else f"{key}={self.show(value)}")
        return " ".join(words)

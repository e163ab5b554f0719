"""The samples of a comparison, judged against their targets and laid out as one table."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from lib.contenders import Sample
from lib.rows import FASTER_PEER, KIB, LAVINMQ, LEVERET, MIB, PREVIOUS, RABBITMQ, Figure, Row, Target

# For each kind of metric: what the table calls it, and its units from the largest down.
UNITS: dict[str, tuple[str, list[tuple[float, str]]]] = {
    "rate": ("a second", [(1e6, "M"), (1e3, "k"), (1, "")]),
    "cpu": ("", [(1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]),
    "p50": ("p50", [(1e3, "ms"), (1, "µs")]),
    "p99": ("p99", [(1e3, "ms"), (1, "µs")]),
    "time": ("time", [(1, "s"), (1e-3, "ms")]),
    "memory": ("memory", [(MIB, "MiB")]),
    "peak": ("peak memory", [(MIB, "MiB")]),
    "connection": ("connection", [(KIB, "KiB")]),
    "disk": ("on disk", [(1e6, "MB")]),
}


def three_digits(number: float) -> str:
    return f"{float(f'{number:.3g}'):g}"


def show(metric: str, value: float) -> str:
    units = UNITS[metric.split()[-1]][1]
    scale, unit = next((unit for unit in units if value >= unit[0] * 0.9995), units[-1])
    return f"{three_digits(value / scale)} {unit}".strip()


@dataclass(frozen=True)
class Line:
    """One figure for every broker that has it. `holds` is None if there was nothing to judge it by."""

    row: str
    metric: str
    values: dict[str, float]
    cpu_seconds_each: dict[str, float]
    target: str
    holds: bool | None


class Scores:
    def __init__(self, brokers: Sequence[str]) -> None:
        self.brokers = brokers
        self.samples: defaultdict[tuple[str, str], list[Sample]] = defaultdict(list)

    def medians(self, row: str, metric: str) -> dict[str, float]:
        found = {
            broker: [sample.figures[metric] for sample in self.samples[row, broker] if metric in sample.figures]
            for broker in self.brokers
        }
        return {broker: statistics.median(values) for broker, values in found.items() if values}

    def limit(self, row: Row, figure: Figure, target: Target) -> float | None:
        if not target.broker:
            return target.amount
        own = self.medians(row.name, figure.metric)
        medians = self.medians(target.row, figure.metric.split()[-1]) if target.row else own
        medians[FASTER_PEER] = max(medians.get(RABBITMQ, 0), medians.get(LAVINMQ, 0))
        reference = medians.get(target.broker)
        return reference and target.amount * reference

    def judge(self, row: Row, figure: Figure) -> Line:
        values = self.medians(row.name, figure.metric)
        measured = {target.broker for target in figure.targets} & set(values)
        if PREVIOUS in measured:
            targets = [target for target in figure.targets if target.broker == PREVIOUS]
        else:
            unused = (PREVIOUS, RABBITMQ if LAVINMQ in measured else LAVINMQ)
            targets = [target for target in figure.targets if target.broker not in unused]
        limits = [limit for target in targets if (limit := self.limit(row, figure, target))]
        holds = None
        if limits and LEVERET in values:
            holds = values[LEVERET] >= min(limits) if figure.is_rate else values[LEVERET] <= max(limits)
        if not holds and len(limits) < len(targets):
            holds = None  # It may yet reach the target whose broker was left out.
        words = " or ".join(
            f"{target.amount:g}x {target.row or target.broker}" if target.broker else show(figure.metric, target.amount)
            for target in targets
        )
        cpu = self.medians(row.name, figure.metric.replace("rate", "cpu")) if figure.is_rate else {}
        return Line(row.name, figure.metric, values, cpu, words, holds)

    def warnings(self) -> list[str]:
        found = (
            f"{row} on {broker}: {warning}"
            for (row, broker), samples in self.samples.items()
            for sample in samples
            for warning in sample.warnings
        )
        return list(dict.fromkeys(found))

    def table(self, lines: Sequence[Line]) -> str:
        """Returns Markdown. Beside a rate stands the broker's CPU time for each message."""
        others = [broker for broker in self.brokers if broker != LEVERET and LEVERET in self.brokers]
        heading = ["Row", *self.brokers, *(f"to {broker}" for broker in others), "Target", "Holds"]
        rows = [heading, *(self.cells(line, others) for line in lines)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
        padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
        return "\n".join(f"| {' | '.join(row)} |" for row in padded)

    def cells(self, line: Line, others: Sequence[str]) -> list[str]:
        *phase, kind = line.metric.split()
        figures = {broker: show(kind, value) for broker, value in line.values.items()}
        for broker, seconds in line.cpu_seconds_each.items():
            figures[broker] += f" ({show('cpu', seconds)})"
        ours = line.values.get(LEVERET)
        theirs = map(line.values.get, others)
        ratios = (three_digits(ours / value) if ours and value else "" for value in theirs)
        return [
            f"{' '.join([line.row, *phase])}, {UNITS[kind][0]}",
            *(figures.get(broker, "") for broker in self.brokers),
            *ratios,
            line.target,
            {True: "yes", False: "NO", None: ""}[line.holds],
        ]

"""What `scripts/stalls`, `scripts/scale` and `scripts/soak` share: a broker of their own, its gauges, and a table."""

import argparse
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException

from lib.brokers import PATIENCE_SECONDS, Leveret, leveret_binary, scratch_directory
from lib.contenders import ON_BROKER_CORE, memory
from lib.frames import Client, ClosedError

MEBIBYTE = 1 << 20


class Trial:
    """A broker with default settings, and the clients that are to be closed with it."""

    def __init__(self, broker: Leveret, stack: ExitStack) -> None:
        self.broker = broker
        self.stack = stack

    def connect(self, vhost: str = "/") -> Client:
        return self.stack.enter_context(Client(self.broker.port, vhost))

    def resident(self) -> float:
        return memory(self.broker.pid, "VmRSS")

    def peak(self) -> float:
        return memory(self.broker.pid, "VmHWM")

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.broker.pid}/fd"))

    def empty_page_cache(self) -> None:
        """Has the kernel forget the data directory's bytes, as if they had not fitted in memory."""
        for path in self.broker.data_directory.glob("log-*"):
            with suppress(FileNotFoundError), path.open("rb") as file:  # The broker may have retired it.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def files(self) -> list[int]:
        """Returns the bytes that each file of the data directory takes on disk."""
        while True:
            try:
                return [path.lstat().st_blocks * 512 for path in self.broker.data_directory.iterdir()]
            except FileNotFoundError:
                continue  # The broker renamed one meanwhile.


@contextmanager
def trial() -> Iterator[Trial]:
    with ExitStack() as stack:
        directory = stack.enter_context(scratch_directory("trial"))
        clients = stack.enter_context(ExitStack())
        yield Trial(stack.enter_context(Leveret(directory, mqtt=True, launcher=ON_BROKER_CORE)), clients)


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # The clock that `clock_getcpuclockid` gives on Linux.


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the broker did not finish")
        time.sleep(0.01)


def prepare() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    leveret_binary()


def print_row(cells: Sequence[str]) -> None:
    print(f"| {cells[0]:<72} | {' | '.join(f'{cell:>13}' for cell in cells[1:])} |", flush=True)


def print_head(columns: Sequence[str]) -> None:
    print_row(columns)
    print_row(["-" * 72, *["-" * 12 + ":"] * (len(columns) - 1)])


def judged(cells: Sequence[str], holds: bool) -> bool:
    print_row([*cells, "yes" if holds else "NO"])
    return holds


def run_cases(
    description: str | None, columns: Sequence[str], cases: Mapping[str, Callable[[Trial], Iterable[bool]]]
) -> int:
    """Runs the cases that the command line names, each on a new broker. A case yields whether each target holds."""
    parser = argparse.ArgumentParser(description=description, epilog=f"Cases: {', '.join(cases)}.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="(default: all)")
    chosen = parser.parse_args().cases or list(cases)
    if unknown := set(chosen) - set(cases):
        parser.error(f"no case is named {', '.join(sorted(unknown))}; --help lists them")
    prepare()
    print_head([*columns, "Holds"])
    verdicts: list[bool] = []
    for name in chosen:
        try:
            with trial() as fresh:
                verdicts += cases[name](fresh)
        except (OSError, RuntimeError, HTTPException, ClosedError) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            verdicts.append(False)
    return int(not all(verdicts))

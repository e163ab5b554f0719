"""The brokers that `scripts/compare` measures, and one measurement of one of them.

The generator has one core and the broker another; only RabbitMQ may use both. Leveret and the floor are started
anew for every run, so that neither takes time from another's.
"""

import json
import os
import shutil
import socket
import statistics
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lib.brokers import ROOT, Leveret, Mosquitto, RabbitMQ, leveret_binary, rabbitmq_programs
from lib.rows import FLOOR, LEVERET, MOSQUITTO, PREVIOUS, RABBITMQ, WATCHED, Row

CORES = sorted(os.sched_getaffinity(0))
BROKER_CORE, GENERATOR_CORE = CORES[0], CORES[min(1, len(CORES) - 1)]
ON_BROKER_CORE = ["taskset", "-c", str(BROKER_CORE)]
STARTS = 9


class RunError(Exception):
    """A run gave no figures."""


@dataclass
class Sample:
    """The figures of one run by metric, and what the generator warned of."""

    figures: dict[str, float]
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Serving:
    """The flags that point the generator at a broker, and the broker's process if it is known."""

    flags: list[str]
    pid: int | None


def memory(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text("utf-8").split(f"{field}:")[1].split()[0]) * 1024


def generate(words: Sequence[str]) -> str:
    command = ["taskset", "-c", str(GENERATOR_CORE), str(leveret_binary()), "bench", *words]
    # In a group of its own it gets exactly one signal, which leaves it time to remove its queues.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0) as run:
        try:
            output, errors = run.communicate()
        finally:
            run.terminate()
            run.wait()
    if run.returncode:
        raise RunError(errors.strip())
    return output


class Contender(ABC):
    name: str

    def speaks(self, protocol: str) -> bool:
        return True

    @abstractmethod
    def serving(self, row: Row) -> AbstractContextManager[Serving]:
        """Has the broker ready for one run of `row`."""

    def footprint(self, row: Row) -> dict[str, float]:
        """Returns the figures of a row that has no workload."""
        return {}

    def measure(self, row: Row, flags: Sequence[str]) -> Sample:
        if row.name in ("start", "size", "size-bare"):
            return Sample(self.footprint(row))
        sample = Sample({})
        with self.serving(row) as broker:
            pid_flags = ["--pid", str(broker.pid)] if broker.pid else []
            output = generate([row.workload or row.name, "--json", *broker.flags, *pid_flags, *flags])
            if broker.pid:
                sample.figures["peak"] = memory(broker.pid, "VmHWM")
        for report in map(json.loads, output.splitlines()):
            figures = {"rate": report["rate"], **(report["latency_us"] or {})}
            if report["broker_resident_bytes"]:
                before, after = report["broker_resident_bytes"]
                figures["connection"] = (after - before) / report["count"]
                figures["cpu"] = report["broker_cpu_seconds"] / report["count"]
            phase = report["workload"].split(" --")[0].partition(" ")[2]
            sample.figures |= {f"{phase} {metric}".strip(): value for metric, value in figures.items()}
            sample.warnings = [*sample.warnings, *report["warnings"]]
        return sample


class LeveretContender(Contender):
    name = LEVERET

    def __init__(self, directory: Path, flags: Sequence[str], binary: Path | None = None) -> None:
        self.broker = Leveret(directory, launcher=ON_BROKER_CORE, binary=binary)
        self.flags = flags

    @contextmanager
    def serving(self, row: Row) -> Iterator[Serving]:
        shutil.rmtree(self.broker.data_directory, ignore_errors=True)
        self.broker.flags = [*self.flags, *row.leveret_flags]
        self.broker.serves_mqtt = row.protocol == "mqtt"
        if row.protocol == "stomp":
            self.broker.flags += ["--stomp-port", str(self.broker.stomp_port)]
        url = self.broker.url_for(row.protocol)
        try:
            with self.broker:
                yield Serving(["--url", f"{self.name}={url}"], self.broker.pid)
        except RuntimeError as error:
            raise RunError(error) from error

    def footprint(self, row: Row) -> dict[str, float]:
        if row.name != "start":
            return {"disk": (bare_binary() if row.name == "size-bare" else self.broker.binary).stat().st_size}
        with self.serving(row):
            time.sleep(0.1)
            resident = memory(self.broker.pid, "VmRSS")
        return {"time": statistics.median(self.start_time() for _ in range(STARTS)), "memory": resident}

    def start_time(self) -> float:
        """Returns the seconds until it answers a protocol header."""
        command, _ = self.broker.prepare()
        began = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and time.perf_counter() < began + 10:
                    with suppress(OSError), socket.create_connection(("127.0.0.1", self.broker.port), 10) as client:
                        client.sendall(b"AMQP\0\0\x09\x01")
                        client.recv(1)
                        return time.perf_counter() - began
                    time.sleep(0.0001)
            finally:
                process.terminate()
        raise RunError("it did not start")


class PreviousContender(LeveretContender):
    """The binary of the last release. It is started anew for each run too, so that the two are alike in that."""

    name = PREVIOUS

    def speaks(self, protocol: str) -> bool:
        return protocol == "amqp"


class WatchedContender(LeveretContender):
    """Leveret with the page's overview open: its requests, at four times its pace so that every run has some."""

    name = WATCHED

    @contextmanager
    def serving(self, row: Row) -> Iterator[Serving]:
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(0.5):
                self.broker.request("GET", "/api/overview")
                self.broker.request("GET", "/api/nodes")

        with super().serving(row) as serving, ThreadPoolExecutor() as threads:
            watcher = threads.submit(watch)
            try:
                yield serving
            finally:
                is_over.set()
                watcher.result()


def bare_binary() -> Path:
    directory = ROOT / "target/bare"
    build = ["cargo", "build", "--profile=small", "--locked", "--no-default-features", "--target-dir", str(directory)]
    if subprocess.run(build, cwd=ROOT, check=False).returncode:
        raise RunError("it does not build with --no-default-features")
    return directory / "small/leveret"


class Floor(Contender):
    name = FLOOR

    @contextmanager
    def serving(self, row: Row) -> Iterator[Serving]:
        command = [*ON_BROKER_CORE, str(leveret_binary()), "bench", row.relay]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                ready_line = process.stderr.readline() if process.stderr else ""
                address = ("mqtt://" if row.protocol == "mqtt" else "") + ready_line.strip().rpartition(" ")[2]
                yield Serving(["--relay", address, *row.floor_flags], process.pid)
            finally:
                process.terminate()


class Peer(Contender):
    """A broker that stays up for all the runs."""

    def __init__(self, name: str, url: str, pid: int | None) -> None:
        self.name, self.url, self.pid = name, url, pid

    def speaks(self, protocol: str) -> bool:
        return self.url.startswith((f"{protocol}://", f"{protocol}s://"))

    @contextmanager
    def serving(self, row: Row) -> Iterator[Serving]:
        if self.pid:
            with suppress(PermissionError):  # Then the peak is that of its whole life.
                Path(f"/proc/{self.pid}/clear_refs").write_text("5", "utf-8")
        yield Serving(["--url", f"{self.name}={self.url}"], self.pid)

    def footprint(self, row: Row) -> dict[str, float]:
        return {"memory": memory(self.pid, "VmRSS")} if self.pid else {}

    @contextmanager
    def pinned(self) -> Iterator[None]:
        threads = [int(task.name) for task in Path(f"/proc/{self.pid}/task").iterdir()] if self.pid else []
        cores = {thread: os.sched_getaffinity(thread) for thread in threads}
        try:
            for thread in threads:
                os.sched_setaffinity(thread, {BROKER_CORE})
            yield
        finally:
            for thread in threads:
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread, cores[thread])


class MosquittoContender(Peer):
    def __init__(self, directory: Path, stack: ExitStack) -> None:
        broker = stack.enter_context(Mosquitto(directory, launcher=ON_BROKER_CORE))
        super().__init__(MOSQUITTO, broker.mqtt_url, broker.pid)


class RabbitMQContender(Peer):
    def __init__(self, directory: Path, stack: ExitStack, *, stomp: bool) -> None:
        self.installation = rabbitmq_programs().parent
        launcher = ["taskset", "-c", f"{BROKER_CORE},{GENERATOR_CORE}"]
        broker = self.broker = RabbitMQ(directory, plugins=["rabbitmq_stomp"] if stomp else [], launcher=launcher)
        began = time.perf_counter()
        stack.enter_context(broker)
        self.start_time = time.perf_counter() - began
        super().__init__(RABBITMQ, broker.url, broker.pid)

    def speaks(self, protocol: str) -> bool:
        return protocol != "mqtt"

    @contextmanager
    def serving(self, row: Row) -> Iterator[Serving]:
        self.url = self.broker.url_for(row.protocol)
        with super().serving(row) as serving:
            yield serving

    def footprint(self, row: Row) -> dict[str, float]:
        if row.name == "size":
            return {"disk": sum(path.lstat().st_size for path in self.installation.rglob("*"))}
        return super().footprint(row) | {"time": self.start_time}

    def measure(self, row: Row, flags: Sequence[str]) -> Sample:
        return super().measure(row, [*flags, "--queue-type", "quorum"] if row.quorum else flags)

"""A client that has nothing to do with the heavy work, and notes how long it is kept waiting.

It sends itself one small message after another, through a queue of its own. It is a process apart, with real-time
priority where that is allowed, so that the driver's own work does not count.
"""

import multiprocessing
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Self

from lib.brokers import Leveret
from lib.contenders import GENERATOR_CORE
from lib.frames import DELIVER, Client, consume, declare_queue, publish
from lib.trials import cpu_seconds

PAUSE_SECONDS = 0.0005


@dataclass
class Worst:
    """In seconds: the longest round trip, and the most CPU time that the broker spent during one."""

    round_trip: float = 0
    broker_cpu: float = 0


def watch(port: int, pid: int, parent: Connection) -> None:
    os.sched_setaffinity(0, [GENERATOR_CORE])
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    worst, message = Worst(), publish("bystander", 16, persistent=False)
    with Client(port) as client:
        client.sync(declare_queue("bystander", exclusive=True) + consume("bystander", no_ack=True))
        parent.send(None)
        while not parent.poll():
            started, cpu = time.perf_counter(), cpu_seconds(pid)
            client.send(message)
            client.expect(DELIVER)
            worst.broker_cpu = max(worst.broker_cpu, cpu_seconds(pid) - cpu)
            worst.round_trip = max(worst.round_trip, time.perf_counter() - started)
            time.sleep(PAUSE_SECONDS)
    parent.send(worst)


class Bystander:
    """Watches for as long as its `with` block lasts."""

    def __init__(self, broker: Leveret) -> None:
        # A forked child would keep the driver's sockets open.
        context = multiprocessing.get_context("spawn")
        self.pipe, self.far_end = context.Pipe()
        self.process = context.Process(target=watch, args=(broker.port, broker.pid, self.far_end), daemon=True)
        self.worst = Worst()

    def receive(self) -> Worst:
        try:
            return self.pipe.recv() or Worst()
        except EOFError:
            raise RuntimeError("the bystander lost its connection") from None

    def __enter__(self) -> Self:
        self.process.start()
        self.far_end.close()
        self.receive()
        return self

    def __exit__(self, *_: object) -> None:
        self.pipe.send(None)
        self.worst = self.receive()
        self.process.join()

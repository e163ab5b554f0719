"""A producer puts tasks on a queue and workers share them: told once, and played through pika, amqplib and Java.

Each library has a small program in programs/ that holds one connection and obeys lines of `CHANNEL COMMAND`:

    declare QUEUE | publish QUEUE BODY | qos COUNT | consume QUEUE ack|auto-ack | ack TAG | reject TAG | close

It answers each, after a round trip, with `ok` or `closed CODE TEXT`, and reports every message that it receives as
`delivery CHANNEL TAG BODY REDELIVERED`.
"""

import os
import signal
import subprocess
import sys
from collections import defaultdict, deque
from typing import NamedTuple

import pytest

from lib.install import debian_packages, node_packages
from support import HERE, PROGRAMS, consumer_count, ready_count, wait_until

JARS = ["/usr/share/java/amqp-client.jar", "/usr/share/java/slf4j-api.jar", "/usr/share/java/slf4j-nop.jar"]


class Delivery(NamedTuple):
    tag: int
    task: int
    redelivered: bool


class Client:
    def __init__(self, command):
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.deliveries = defaultdict(deque)
        self.answers = deque()

    def read_line(self):
        line = self.process.stdout.readline()
        assert line, "the client has exited"
        match line.split():
            case ["delivery", channel, tag, body, redelivered]:
                self.deliveries[channel].append(Delivery(int(tag), int(body), redelivered == "true"))
            case _:
                self.answers.append(line.strip())

    def ask(self, channel, command):
        print(channel, command, file=self.process.stdin)
        while not self.answers:
            self.read_line()
        return self.answers.popleft()

    def do(self, channel, *commands):
        for command in commands:
            assert self.ask(channel, command) == "ok"

    def publish(self, queue, tasks):
        self.do("producer", f"declare {queue}", *(f"publish {queue} {task}" for task in tasks))

    def receive(self, channel):
        while not self.deliveries[channel]:
            self.read_line()
        return self.deliveries[channel].popleft()

    def finish_task(self, channel):
        delivery = self.receive(channel)
        self.do(channel, f"ack {delivery.tag}")
        return delivery.task


@pytest.fixture(scope="module", params=["pika", "amqplib", "java"])
def client_command(request, tmp_path_factory):
    if request.param == "pika":
        return [sys.executable, PROGRAMS / "pika_client.py"]
    if request.param == "amqplib":
        return ["env", f"NODE_PATH={node_packages(HERE)}", "node", PROGRAMS / "amqplib_client.cjs"]
    debian_packages({"default-jdk-headless": "javac", "librabbitmq-client-java": JARS[0], "libslf4j-java": JARS[1]})
    classes = str(tmp_path_factory.mktemp("classes"))
    class_path = os.pathsep.join([classes, *JARS])
    subprocess.run(["javac", "-cp", class_path, "-d", classes, PROGRAMS / "JavaClient.java"], check=True)
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", class_path, "JavaClient"]


@pytest.fixture
def connect(broker, client_command):
    clients = []

    def start(heartbeat=60):
        clients.append(Client([*client_command, broker.url, str(heartbeat)]))
        return clients[-1]

    yield start
    for client in clients:
        client.process.kill()
        client.process.communicate()


WORKERS = ["first", "second", "third", "fourth", "fifth"]
IN_TURN = [[1, 6, 11, 16], [2, 7, 12, 17], [3, 8, 13, 18], [4, 9, 14, 19], [5, 10, 15, 20]]


def test_live_tasks_go_to_the_workers_in_turn(connect, queue):
    client = connect()
    for worker in WORKERS:
        client.do(worker, f"consume {queue} auto-ack")
    client.publish(queue, range(1, 21))
    assert [[client.receive(worker).task for _ in range(4)] for worker in WORKERS] == IN_TURN


def test_a_backlog_goes_to_the_workers_in_turn(connect, queue):
    client = connect()
    client.publish(queue, range(1, 21))
    for worker in WORKERS:
        client.do(worker, "qos 1", f"consume {queue} ack")
    finished = {worker: [] for worker in WORKERS}
    for worker in WORKERS * 4:
        finished[worker].append(client.finish_task(worker))
    assert list(finished.values()) == IN_TURN


def test_a_busy_worker_gets_nothing_more_until_it_acks(connect, queue):
    client = connect()
    for worker in ("busy", "idle"):
        client.do(worker, "qos 1", f"consume {queue} ack")
    client.publish(queue, range(1, 8))
    assert [client.finish_task("idle") for _ in range(4)] == [2, 3, 4, 5]
    assert client.finish_task("busy") == 1
    assert client.finish_task("busy") == 7


DEATHS = {
    "closed-channel": lambda worker: worker.do("worker", "close"),
    "killed-process": lambda worker: worker.process.kill(),
    "missed-heartbeats": lambda worker: worker.process.send_signal(signal.SIGSTOP),
}


@pytest.mark.parametrize("death", DEATHS)
def test_a_dead_workers_tasks_return_to_their_old_places(connect, channel, queue, death):
    survivor = connect()
    survivor.publish(queue, range(1, 6))
    doomed = connect(heartbeat=2 if death == "missed-heartbeats" else 60)
    doomed.do("worker", "qos 2", f"consume {queue} ack")
    doomed.receive("worker")
    assert doomed.finish_task("worker") == 2
    assert doomed.receive("worker").task == 3

    DEATHS[death](doomed)
    wait_until(lambda: ready_count(channel, queue), 4)
    survivor.do("worker", f"consume {queue} ack")
    received = [survivor.receive("worker") for _ in range(4)]
    assert [(each.task, each.redelivered) for each in received] == [(1, True), (3, True), (4, False), (5, False)]


def test_under_auto_ack_a_dead_workers_task_is_gone(connect, channel, queue):
    doomed = connect()
    doomed.do("worker", f"consume {queue} auto-ack")
    doomed.publish(queue, [1])
    assert doomed.receive("worker").task == 1
    doomed.process.kill()
    wait_until(lambda: consumer_count(channel, queue), 0)
    assert ready_count(channel, queue) == 0


def test_an_ack_under_auto_ack_closes_only_its_channel(connect, queue):
    client = connect()
    client.do("mistaken", f"consume {queue} auto-ack")
    client.publish(queue, [1])
    assert client.receive("mistaken").tag == 1
    assert client.ask("mistaken", "ack 1") == "closed 406 PRECONDITION_FAILED - unknown delivery tag 1"
    client.do("other", f"declare {queue}")


def test_a_rejected_task_goes_to_the_next_worker(connect, queue):
    client = connect()
    for worker in ("first", "second"):
        client.do(worker, f"consume {queue} ack")
    client.publish(queue, [7])
    client.do("first", f"reject {client.receive('first').tag}")
    assert client.receive("second") == Delivery(tag=1, task=7, redelivered=True)

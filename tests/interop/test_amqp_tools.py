"""The work queue from the shell, through the C library's command-line tools."""

import subprocess

import pytest

from lib.install import debian_packages
from support import PATIENCE_SECONDS, consumer_count, ready_count, wait_until


@pytest.fixture
def start(broker):
    debian_packages({"amqp-tools": "amqp-publish"})
    processes = []

    def start_tool(tool, *words):
        command = [f"amqp-{tool}", "--url", broker.url, *words]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start_tool
    for process in processes:
        process.kill()
        process.wait()


def output_of(process, given="", status=0):
    output, _ = process.communicate(given, timeout=PATIENCE_SECONDS)
    assert process.returncode == status
    return output


def publish_tasks(start, queue, count):
    lines = "".join(f"{task}\n" for task in range(1, count + 1))
    output_of(start("publish", "--routing-key", queue, "--persistent", "--line-buffered"), lines)


def test_a_large_message_is_published_and_fetched(start, channel, name):
    body = "0123456789" * 50_000
    assert output_of(start("declare-queue", "--durable", "--queue", name)) == f"{name}\n"
    output_of(start("publish", "--routing-key", name), body)
    wait_until(lambda: ready_count(channel, name), 1)
    assert output_of(start("get", "--queue", name)) == body
    assert output_of(start("get", "--queue", name), status=2) == ""
    assert output_of(start("delete-queue", "--queue", name)) == "0\n"


def test_tasks_go_to_the_workers_in_turn(start, channel, queue):
    workers = []
    for _ in range(5):
        workers.append(start("consume", "--queue", queue, "--count", "4", "cat"))
        wait_until(lambda: consumer_count(channel, queue), len(workers))
    publish_tasks(start, queue, 20)
    for first, worker in enumerate(workers, start=1):
        assert output_of(worker).split() == [str(task) for task in range(first, 21, 5)]


def test_a_dead_workers_task_returns_to_its_old_place(start, channel, queue):
    publish_tasks(start, queue, 3)
    doomed = start("consume", "--queue", queue, "--prefetch-count", "1", "--", "sh", "-c", "cat; kill -KILL $PPID")
    assert output_of(doomed, status=-9) == "1\n"
    wait_until(lambda: ready_count(channel, queue), 3)
    assert output_of(start("consume", "--queue", queue, "--count", "3", "cat")) == "1\n2\n3\n"

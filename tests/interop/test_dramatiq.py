"""Dramatiq, which builds its delays and its dead letters from a queue each."""

import time
from queue import SimpleQueue

import dramatiq
import pytest
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from support import PATIENCE_SECONDS, ready_count, wait_until


@pytest.fixture
def actor(broker, name):
    """A decorator that makes an actor, with a worker running for it."""
    transport = RabbitmqBroker(url=broker.url, confirm_delivery=True)
    worker = dramatiq.Worker(transport, worker_threads=1, worker_timeout=100)
    worker.start()
    yield dramatiq.actor(broker=transport, queue_name=name, max_retries=1, min_backoff=50, max_backoff=100)
    worker.stop()
    transport.close()


def test_a_delayed_message_waits_while_a_later_one_runs(actor):
    runs = SimpleQueue()

    @actor
    def note(label):
        runs.put((label, time.time()))

    sent = time.time()
    note.send_with_options(args=("next hour",), delay=3_600_000)
    note.send_with_options(args=("next second",), delay=1000)
    note.send("now")
    ran_at = dict(runs.get(timeout=PATIENCE_SECONDS) for _ in range(2))
    assert ran_at.keys() == {"now", "next second"}
    assert ran_at["next second"] >= sent + 0.99


def test_a_message_that_keeps_failing_is_dead_lettered(actor, channel, name):
    attempts = []

    @actor
    def fail(label):
        attempts.append(label)
        raise ValueError(label)

    message = fail.send("doomed")
    wait_until(lambda: ready_count(channel, f"{name}.XQ"), 1)
    _, properties, body = channel.basic_get(f"{name}.XQ", auto_ack=True)
    assert attempts == ["doomed", "doomed"]
    assert dramatiq.Message.decode(body).message_id == message.message_id
    assert [(death["queue"], death["reason"]) for death in properties.headers["x-death"]] == [(name, "rejected")]

"""A broker on a small disk that fills. Mounting one needs root."""

import os
import shutil
import subprocess
from contextlib import suppress

import pika
import pytest

from lib.brokers import Leveret
from support import PATIENCE_SECONDS, ready_count, wait_until

MEGABYTE = 1_000_000
BODY_SIZE = 100_000
PERSISTENT = pika.BasicProperties(delivery_mode=2)


@pytest.fixture
def broker(pytestconfig, tmp_path):
    """A Leveret whose data directory is a 160 MB tmpfs."""
    if pytestconfig.getoption("rabbitmq"):
        pytest.skip("the thresholds are Leveret's own")
    leveret = Leveret(tmp_path)
    leveret.data_directory.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={160 * MEGABYTE},mode=700", "tmpfs", leveret.data_directory]
    if os.geteuid() or subprocess.run(mount, check=False).returncode:
        pytest.skip("this user may not mount a tmpfs")
    try:
        with leveret:
            yield leveret
    finally:
        subprocess.run(["umount", leveret.data_directory], check=True)


def body_of(number):
    return f"{number:010}".encode() * (BODY_SIZE // 10)


class Publisher:
    """Publishes numbered messages, each after the confirm of the one before, until it is blocked."""

    def __init__(self, broker, queue):
        self.queue = queue
        self.confirmed = 0
        self.goal = None
        self.channel = None
        self.is_blocked = False
        self.connection = pika.SelectConnection(pika.URLParameters(f"{broker.url}?heartbeat=0"), self.opened)
        self.connection.add_on_connection_blocked_callback(self.blocked)
        self.connection.add_on_connection_unblocked_callback(self.unblocked)

    def run(self, goal=None):
        """Returns when it is blocked or, if there is a goal, when that many messages are confirmed."""
        self.goal = goal
        timer = self.connection.ioloop.call_later(PATIENCE_SECONDS, self.connection.ioloop.stop)
        self.connection.ioloop.start()
        self.connection.ioloop.remove_timeout(timer)

    def opened(self, connection):
        connection.channel(on_open_callback=self.begin)

    def begin(self, channel):
        self.channel = channel
        channel.confirm_delivery(self.answered, lambda _: self.publish())

    def publish(self):
        self.channel.basic_publish("", self.queue, body_of(self.confirmed), PERSISTENT)

    def answered(self, frame):
        assert isinstance(frame.method, pika.spec.Basic.Ack)
        self.confirmed += 1
        if self.confirmed == self.goal:
            self.connection.ioloop.stop()
        else:
            self.publish()

    def blocked(self, *_):
        self.is_blocked = True
        if self.goal is None:
            self.connection.ioloop.stop()

    def unblocked(self, *_):
        self.is_blocked = False


def drain(channel, queue, numbers):
    for number in numbers:
        method, _, body = channel.basic_get(queue)
        assert body == body_of(number)
        channel.basic_ack(method.delivery_tag)


def take_every_byte(directory):
    with (directory / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
        while True:
            ballast.write(bytes(4096))
    assert shutil.disk_usage(directory).free == 0


def test_a_small_disk_fills_blocks_drains_and_resumes(broker, channel, queue):
    publisher = Publisher(broker, queue)
    publisher.run()
    stored = publisher.confirmed
    assert publisher.is_blocked
    assert stored * BODY_SIZE >= 32 * MEGABYTE

    drain(channel, queue, range(stored))
    publisher.run(goal=stored + 100)
    assert (publisher.confirmed, publisher.is_blocked) == (stored + 100, False)
    drain(channel, queue, range(stored, stored + 100))


def test_consumers_drain_when_another_program_takes_the_last_byte(broker, channel, queue):
    publisher = Publisher(broker, queue)
    publisher.run(goal=100)
    take_every_byte(broker.data_directory)
    publisher.publish()
    publisher.run()
    stored = publisher.confirmed
    assert publisher.is_blocked

    drain(channel, queue, range(50))
    (broker.data_directory / "ballast").unlink()
    publisher.run(goal=stored + 10)
    assert (publisher.confirmed, publisher.is_blocked) == (stored + 10, False)

    broker.kill()
    broker.start()
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        reopened = connection.channel()
        wait_until(lambda: ready_count(reopened, queue), stored + 10 - 50)
        drain(reopened, queue, range(50, stored + 10))

"""One broker serves the whole run; tests keep apart by using names of their own."""

import secrets
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pika
import pytest

from lib.brokers import Leveret, RabbitMQ

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--rabbitmq", action="store_true", help="run against a RabbitMQ instead of a Leveret")


@pytest.fixture(scope="session")
def run_broker(pytestconfig):
    """`with run_broker(config) as broker` runs the kind of broker under test with these rabbitmq.conf keys."""

    @contextmanager
    def run(config):
        with TemporaryDirectory(prefix="leveret-") as scratch:
            if pytestconfig.getoption("rabbitmq"):
                plugins = ["rabbitmq_management", "rabbitmq_prometheus"]
                broker = RabbitMQ(Path(scratch), config=config | {"collect_statistics_interval": 200}, plugins=plugins)
            else:
                broker = Leveret(Path(scratch), config=config)
            with broker:
                yield broker

    return run


@pytest.fixture(scope="session")
def broker(run_broker):
    with run_broker({}) as running:
        yield running


@pytest.fixture
def name():
    """A name for queues, exchanges, users and vhosts that no other test uses."""
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture
def channel(broker):
    """A pika channel with publisher confirms, for setting a scene and looking at it."""
    connection = pika.BlockingConnection(pika.URLParameters(f"{broker.url}?heartbeat=0"))
    opened = connection.channel()
    opened.confirm_delivery()
    yield opened
    with suppress(pika.exceptions.AMQPConnectionError):
        connection.close()


@pytest.fixture
def queue(channel, name):
    """The name of an empty durable queue."""
    channel.queue_declare(name, durable=True)
    return name

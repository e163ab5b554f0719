"""One broker serves the whole run; tests keep apart by using names of their own."""

import secrets
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pika
import pytest

from lib.brokers import Leveret, RabbitMQ, free_port
from lib.install import debian_packages

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption("--rabbitmq", action="store_true", help="run against a RabbitMQ instead of a Leveret")
    parser.addoption("--mosquitto", action="store_true", help="run the mqtt suite against a Mosquitto")


@pytest.fixture(scope="session")
def run_broker(pytestconfig):
    """`with run_broker(config) as broker` runs the kind of broker under test with these rabbitmq.conf keys.

    `flags` are for Leveret alone.
    """

    @contextmanager
    def run(config, flags=()):
        with TemporaryDirectory(prefix="leveret-") as scratch:
            if pytestconfig.getoption("rabbitmq"):
                plugins = ["rabbitmq_management", "rabbitmq_prometheus", "rabbitmq_shovel_management"]
                plugins += [f"rabbitmq_{name}" for name in ("mqtt", "stomp") if f"{name}.listeners.tcp.1" in config]
                broker = RabbitMQ(Path(scratch), config=config | {"collect_statistics_interval": 200}, plugins=plugins)
            else:
                broker = Leveret(Path(scratch), flags=flags, config=config)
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
def channel_url(broker):
    return broker.url


@pytest.fixture
def channel(channel_url):
    """A pika channel with publisher confirms, for preparing a test and checking its result."""
    connection = pika.BlockingConnection(pika.URLParameters(f"{channel_url}?heartbeat=0"))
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


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A directory with an authority, and the certificates server, client and stranger, which last two days."""
    debian_packages({"openssl": "openssl"})
    directory = tmp_path_factory.mktemp("certificates")

    def issue(name, *options):
        command = ["openssl", "req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-newkey", "rsa:2048", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    leaf = ["-addext", "basicConstraints=CA:FALSE"]
    signed = [*leaf, "-CA", "authority.pem", "-CAkey", "authority.key"]
    issue("authority", "-addext", "keyUsage=keyCertSign")
    issue("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("client", *signed)
    issue("stranger", *leaf)
    return directory


@pytest.fixture(scope="module")
def tls_settings(certificates):
    """The rabbitmq.conf keys of a TLS listener that asks for client certificates, and its port."""
    port = free_port()
    return port, {
        "listeners.ssl.default": f"127.0.0.1:{port}",
        "ssl_options.cacertfile": certificates / "authority.pem",
        "ssl_options.certfile": certificates / "server.pem",
        "ssl_options.keyfile": certificates / "server.key",
        "ssl_options.verify": "verify_peer",
        "ssl_options.fail_if_no_peer_cert": "false",
    }

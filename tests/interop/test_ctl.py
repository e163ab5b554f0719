"""An operator sets a broker up with rabbitmqctl's words, and a worker on another host uses it."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

import pika
import pytest

from lib.brokers import Leveret, RabbitMQ
from support import wait_until

CLONE_NEWNET = 0x40000000
# Reserved for documentation, so it is not loopback and belongs to nobody.
ADDRESS = "192.0.2.1"


@contextmanager
def own_network():
    """Moves this thread, and what it starts, into a network namespace that has only loopback and ADDRESS."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net", "rb") as home:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            subprocess.run(["ip", "address", "add", ADDRESS, "dev", "lo"], check=True)
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


def ctl(broker, *words):
    result = broker.ctl(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def connect(broker, user, password, vhost):
    url = f"amqp://{user}:{password}@{ADDRESS}:{broker.port}/{vhost}?heartbeat=0"
    return pika.BlockingConnection(pika.URLParameters(url))


def exposed_broker(directory, is_rabbitmq):
    if not is_rabbitmq:
        return Leveret(directory, flags=["--bind", ADDRESS])
    broker = RabbitMQ(directory, plugins=[])
    broker.config["listeners.tcp.default"] = f"{ADDRESS}:{broker.port}"
    return broker


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
def test_a_new_user_works_from_another_host_until_its_vhost_is_deleted(tmp_path, pytestconfig):
    with own_network(), exposed_broker(tmp_path, pytestconfig.getoption("rabbitmq")) as broker:
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            connect(broker, "guest", "guest", "%2F")
        ctl(broker, "add_vhost", "shop")
        ctl(broker, "add_user", "ada", "secret")
        with pytest.raises(pika.exceptions.ProbableAccessDeniedError):
            connect(broker, "ada", "secret", "shop")
        ctl(broker, "set_permissions", "-p", "shop", "ada", ".*", ".*", ".*")

        connection = connect(broker, "ada", "secret", "shop")
        assert ctl(broker, "list_connections", "-s", "user", "peer_host") == f"ada\t{ADDRESS}\n"
        channel = connection.channel()
        channel.queue_declare("jobs", durable=True)
        for _ in range(5):
            channel.basic_publish("", "jobs", b"resize")

        def counts():
            columns = ["name", "messages_ready", "messages_unacknowledged", "messages"]
            return ctl(broker, "list_queues", "-s", "-p", "shop", *columns)

        wait_until(counts, "jobs\t5\t0\t5\n")
        channel.basic_qos(prefetch_count=2)
        channel.basic_consume("jobs", lambda *_: None)
        wait_until(counts, "jobs\t3\t2\t5\n")

        ctl(broker, "delete_vhost", "shop")
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker) as closed:
            channel.start_consuming()
        assert closed.value.reply_code == 320

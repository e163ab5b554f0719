"""A crate outside the checkout embeds the broker, and pika talks to it through the in-process link."""

import json
import shutil
import subprocess
from pathlib import Path

import pika
import pytest

from lib.brokers import ROOT
from support import PROGRAMS

MANIFEST = """
[package]
name = "host"
edition = "2024"

[[bin]]
name = "host"
path = "host.rs"

[dependencies]
leveret = {{ path = {checkout}, default-features = false }}
"""


@pytest.fixture
def host(pytestconfig, tmp_path):
    if pytestconfig.getoption("rabbitmq"):
        pytest.skip("RabbitMQ cannot be embedded")
    (tmp_path / "Cargo.toml").write_text(MANIFEST.format(checkout=json.dumps(str(ROOT))), "utf-8")
    for source in (PROGRAMS / "host.rs", ROOT / "Cargo.lock"):
        shutil.copy(source, tmp_path)
    target = ROOT / "target/host"
    subprocess.run(["cargo", "build", "--target-dir", target], cwd=tmp_path, check=True)
    with subprocess.Popen([target / "debug/host"], stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


def test_the_host_answers_pika_from_one_thread(host):
    channel = pika.BlockingConnection(pika.URLParameters(host.stdout.readline().strip())).channel()
    queue = channel.queue_declare("", exclusive=True).method.queue
    replies = channel.consume(queue, auto_ack=True)
    for number, body in enumerate([b"hello", b"", b"long" * 500_000]):
        properties = pika.BasicProperties(reply_to=queue, correlation_id=str(number))
        channel.basic_publish("", "requests", body, properties)
        _, reply, answer = next(replies)
        assert (reply.correlation_id, answer) == (str(number), body.upper())
    assert len(list(Path(f"/proc/{host.pid}/task").iterdir())) == 1

    channel.basic_publish("", "requests", b"With nowhere to reply to, the host stops.")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        next(replies)
    assert host.wait() == 0

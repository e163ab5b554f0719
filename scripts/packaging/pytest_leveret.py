"""A pytest plugin: the fixture `leveret_url` gives each test a new, empty broker."""

import os
import subprocess
from collections.abc import Iterator
from importlib import metadata

import pytest

STOP_SECONDS = 10


def _binary() -> str:
    """The one that was installed with this plugin, whatever PATH holds."""
    return next(str(file.locate()) for file in metadata.files("leveret") or () if file.name == "leveret")


@pytest.fixture
def leveret_url() -> Iterator[str]:
    """The URL of a broker of this test's own, in memory and on a free port of 127.0.0.1."""
    command = [_binary(), "--in-memory", "--bind", "127.0.0.1", "--port", "0"]
    # Variables that configure a real broker must not change the login or the ports of this one.
    environment = {name: text for name, text in os.environ.items() if not name.startswith(("RABBITMQ_", "LEVERET_"))}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as broker:
        try:
            addresses = broker.stdout.readline().split() if broker.stdout else []
            if not addresses:
                pytest.fail(f"leveret exited with status {broker.wait()}; its log is in the captured stderr")
            yield addresses[0].replace("://", "://guest:guest@") + "/%2F"
            broker.terminate()
            broker.wait(STOP_SECONDS)
        finally:
            broker.kill()

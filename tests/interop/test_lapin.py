"""lapin 2, the usual client for Rust."""

import subprocess

import pytest

from lib.install import rust_programs
from support import PROGRAMS, ready_count


@pytest.fixture(scope="module")
def client():
    return rust_programs(PROGRAMS / "lapin") / "lapin-client"


def test_jobs_are_confirmed_delivered_and_requeued(client, broker, channel, name):
    assert subprocess.check_output([client, "work", broker.url, name], text=True).splitlines() == [
        *["confirmed true"] * 3,
        "1 bytes, redelivered false",
        "1 bytes, redelivered true",
        "0 bytes, redelivered false",
        "300000 bytes, redelivered false",
    ]
    assert ready_count(channel, name) == 0


def test_closing_a_connection_never_fails(client, broker):
    subprocess.run([client, "close", broker.url, "30"], check=True)

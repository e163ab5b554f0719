"""Logins from another machine: the broker and its clients each have a network namespace, joined by a veth pair."""

import os
import secrets
import subprocess
import sys
from contextlib import ExitStack

import pytest

from lib.brokers import Leveret
from lib.install import debian_packages
from support import PROGRAMS

BROKER_ADDRESS, CLIENT_ADDRESS = "192.0.2.1", "192.0.2.2"


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@pytest.fixture(scope="module")
def machines(pytestconfig):
    """The command prefixes that run a program on the broker's machine and on the client's."""
    if pytestconfig.getoption("rabbitmq"):
        pytest.skip("the scripts run RabbitMQ on loopback only")
    if os.geteuid() != 0:
        pytest.skip("only root can make network namespaces")
    debian_packages({"iproute2": "ip"})
    names = [f"leveret-{side}-{secrets.token_hex(4)}" for side in ("broker", "client")]
    with ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        for name, address in zip(names, (BROKER_ADDRESS, CLIENT_ADDRESS), strict=True):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield [["ip", "netns", "exec", name] for name in names]


def attempt(machine, broker, host, login):
    """Returns how an AMQP login, a request to the API and a request for the metrics end."""
    arguments = [host, str(broker.port), str(broker.http_port), login]
    return subprocess.check_output([*machine, sys.executable, PROGRAMS / "log_in.py", *arguments], text=True).split()


def test_by_default_the_broker_cannot_be_reached(machines, tmp_path):
    with Leveret(tmp_path, launcher=machines[0]) as broker:
        assert attempt(machines[1], broker, BROKER_ADDRESS, "guest:guest") == ["unreachable"] * 3


def test_a_user_logs_in_from_another_machine_and_guest_does_not(machines, tmp_path):
    local, remote = machines
    with Leveret(tmp_path, launcher=local, flags=["--bind", "0.0.0.0"]) as broker:
        for words in ("add_user ann secret", "set_user_tags ann monitoring", "set_permissions ann .* .* .*"):
            assert broker.ctl(*words.split()).returncode == 0
        assert attempt(remote, broker, BROKER_ADDRESS, "ann:secret") == ["delivered", "200", "200"]
        assert attempt(remote, broker, BROKER_ADDRESS, "ann:wrong") == ["refused", "401", "401"]
        assert attempt(remote, broker, BROKER_ADDRESS, "guest:guest") == ["refused", "401", "401"]
        assert attempt(local, broker, "127.0.0.1", "guest:guest") == ["delivered", "200", "200"]

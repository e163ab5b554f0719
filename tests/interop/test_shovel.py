"""A Leveret's shovel, to and from the kind of broker under test."""

from urllib.parse import urlencode

import pytest

from lib.brokers import Leveret
from lib.numbered import Client
from lib.shovelling import Tally, forward, forward_through_faults, shovel
from support import wait_until


@pytest.fixture
def edge(tmp_path):
    with Leveret(tmp_path) as running:
        yield running


def test_nothing_is_lost_while_the_link_is_cut_and_each_broker_is_killed(edge, run_broker):
    with run_broker({}) as hub:
        assert forward_through_faults(edge, hub, 200_000).missing == 0


def test_a_remote_queue_is_pulled_in_whole(edge, broker):
    assert forward(edge, broker, edge, "classic", 20_000)[1] == Tally(missing=0, duplicates=0)


def test_ctl_shows_a_refused_login_without_the_password(edge, broker, name):
    uri = f"amqp://{name}:s3cret@127.0.0.1:{broker.port}"
    with shovel(edge, {"src-uri": "amqp://", "src-queue": name, "dest-uri": uri}):
        wait_until(lambda: "ACCESS_REFUSED" in edge.ctl("shovel_status").stdout)
        shown = edge.ctl("shovel_status").stdout + edge.ctl("list_parameters").stdout + edge.log.read_text()
    assert "s3cret" not in shown


def test_a_shovel_forwards_over_tls_with_a_client_certificate(edge, run_broker, certificates, tls_settings):
    port, config = tls_settings
    files = {"cacertfile": "authority.pem", "certfile": "client.pem", "keyfile": "client.key"}
    query = urlencode({option: certificates / file for option, file in files.items()})
    definition = {"src-uri": "amqp://", "src-queue": "out", "dest-queue": "in"}
    with run_broker(config | {"ssl_options.fail_if_no_peer_cert": "true"}) as hub, Client(edge.port) as sender:
        sender.declare("out")
        sender.fill("out", 5000, 256)
        untrusting = urlencode({"cacertfile": certificates / "stranger.pem"})
        with shovel(edge, definition | {"dest-uri": f"amqps://127.0.0.1:{port}?{untrusting}"}):
            wait_until(lambda: "certificate" in edge.ctl("shovel_status", "error").stdout)
        assert sender.declare("out") == 5000

        uri = f"amqps://127.0.0.1:{port}?{query}"
        with shovel(edge, definition | {"dest-uri": uri}), Client(hub.port) as receiver:
            wait_until(lambda: receiver.declare("in"), 5000)
            assert Tally.of(receiver.drain("in", 5000), 5000) == Tally(missing=0, duplicates=0)

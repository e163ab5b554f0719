"""oslo.messaging, OpenStack's RPC library, with its fan-out casts on streams."""

import json
from queue import SimpleQueue
from typing import Any

import oslo_messaging
from oslo_config import cfg

from lib.brokers import Broker
from support import PATIENCE_SECONDS

OPTIONS = {
    "rabbit_quorum_queue": True,
    "rabbit_transient_quorum_queue": True,
    "rabbit_stream_fanout": True,
    "rabbit_qos_prefetch_count": 2,
}


class Endpoint:
    def __init__(self) -> None:
        self.heard: SimpleQueue[int] = SimpleQueue()

    def note(self, _context: object, number: int) -> None:
        self.heard.put(number)

    def double(self, _context: object, number: int) -> int:
        return 2 * number


def open_transport(broker: Broker) -> Any:
    settings = cfg.ConfigOpts()
    settings([])
    transport = oslo_messaging.get_rpc_transport(settings, f"rabbit://guest:guest@127.0.0.1:{broker.port}/")
    for option, value in OPTIONS.items():
        settings.set_override(option, value, "oslo_messaging_rabbit")
    return transport


def test_every_server_hears_each_fanout_cast_from_one_stream(broker: Broker, name: str) -> None:
    transport, endpoints, servers = open_transport(broker), [Endpoint(), Endpoint()], []
    for number, endpoint in enumerate(endpoints):
        target = oslo_messaging.Target(topic=name, server=f"server-{number}")
        servers.append(oslo_messaging.get_rpc_server(transport, target, [endpoint]))
        servers[-1].start()
    client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(topic=name), timeout=PATIENCE_SECONDS)
    try:
        # An answer shows that the server has subscribed.
        for number in range(len(servers)):
            assert client.prepare(server=f"server-{number}").call({}, "double", number=21) == 42
        for number in range(10):
            client.prepare(fanout=True).cast({}, "note", number=number)
        for endpoint in endpoints:
            assert sorted(endpoint.heard.get(timeout=PATIENCE_SECONDS) for _ in range(10)) == list(range(10))
        assert json.loads(broker.request("GET", f"/api/queues/%2F/{name}_fanout"))["type"] == "stream"
    finally:
        for server in servers:
            server.stop()
        for server in servers:
            server.wait()
        transport.cleanup()

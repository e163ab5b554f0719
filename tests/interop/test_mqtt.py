"""MQTT through paho-mqtt, mqtt.js in Chromium, and Mosquitto's tools. `--mosquitto` runs the same on Mosquitto."""

import json
import queue
import shutil
import socket
import ssl
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pika
import pytest
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from lib.brokers import Broker, Leveret, Mosquitto, conda_prefix, free_port
from lib.install import debian_packages, node_packages
from support import HERE, PATIENCE_SECONDS, PROGRAMS

V31, V311, V5 = MQTTProtocolVersion.MQTTv31, MQTTProtocolVersion.MQTTv311, MQTTProtocolVersion.MQTTv5
PAGE_PORT = free_port()


def properties(packet: int, **values: object) -> Properties:
    made = Properties(packet)  # type: ignore[no-untyped-call]
    for key, value in values.items():
        setattr(made, key, value)
    return made


class Device:
    """A paho client whose calls wait for the broker's answer."""

    def __init__(self, client_id: str, version: MQTTProtocolVersion = V5, **options: Any) -> None:
        self.client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=version, **options)
        self.answers: queue.Queue[Any] = queue.Queue()
        self.messages: queue.Queue[MQTTMessage] = queue.Queue()
        self.client.on_connect = lambda _client, _data, flags, *_: self.answers.put(flags.session_present)
        self.client.on_subscribe = lambda _client, _data, _id, codes, _: self.answers.put([c.value for c in codes])
        self.client.on_message = lambda _client, _data, message: self.messages.put(message)

    def connect(self, port: int, **options: Any) -> bool:
        """Returns whether the broker had a session for it."""
        self.client.connect("127.0.0.1", port, **options)
        self.client.loop_start()
        return bool(self.answers.get(timeout=PATIENCE_SECONDS))

    def subscribe(self, topic_filter: str, qos: int = 0, **options: Any) -> None:
        self.client.subscribe(topic_filter, qos, **options)
        self.answers.get(timeout=PATIENCE_SECONDS)

    def publish(self, topic: str, payload: str, qos: int = 1, **options: Any) -> None:
        self.client.publish(topic, payload, qos, **options).wait_for_publish(PATIENCE_SECONDS)

    def receive(self) -> Any:
        return self.messages.get(timeout=PATIENCE_SECONDS)

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()


Connect = Callable[..., Device]


@pytest.fixture(scope="module")
def broker(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    if pytestconfig.getoption("rabbitmq"):
        pytest.skip("RabbitMQ has no QoS 2 and no shared subscriptions")
    directory = tmp_path_factory.mktemp("mqtt")
    config = {"web_mqtt.allow_origins.1": f"http://127.0.0.1:{PAGE_PORT}"}
    on_mosquitto = pytestconfig.getoption("mosquitto")
    with Mosquitto(directory) if on_mosquitto else Leveret(directory, config=config, mqtt=True) as running:
        yield running


@pytest.fixture
def leveret(broker: Broker) -> Broker:
    if isinstance(broker, Mosquitto):
        pytest.skip("this build of Mosquitto has neither AMQP nor WebSocket")
    return broker


@pytest.fixture
def connect(broker: Broker, name: str) -> Iterator[Connect]:
    devices: list[Device] = []

    def connected(version: MQTTProtocolVersion = V5) -> Device:
        devices.append(Device(f"{name}-{len(devices)}", version))
        devices[-1].connect(broker.mqtt_port)
        return devices[-1]

    yield connected
    for device in devices:
        device.close()


@pytest.mark.parametrize("version", [V31, V311, V5])
def test_a_message_arrives_at_the_lower_qos(connect: Connect, name: str, version: MQTTProtocolVersion) -> None:
    publisher, subscriber = connect(version), connect(version)
    for granted in range(3):
        subscriber.subscribe(f"{name}/{granted}/+", granted)
        for qos in range(3):
            publisher.publish(f"{name}/{granted}/a.b*", "reading", qos)
            message = subscriber.receive()
            assert (message.topic, message.qos) == (f"{name}/{granted}/a.b*", min(qos, granted))


def test_retained_messages_match_wildcards_and_can_be_cleared(connect: Connect, name: str) -> None:
    device = connect()
    for room, payload in (("hall", "1"), ("attic", "2"), ("cellar", "3"), ("attic", "")):
        device.publish(f"{name}/{room}/heat", payload, retain=True)
    device.subscribe(f"{name}/+/heat", 1)
    assert sorted((m.payload, m.retain) for m in (device.receive(), device.receive())) == [(b"1", True), (b"3", True)]
    device.publish(f"{name}/hall/heat", "4", retain=True)
    assert (message := device.receive()).payload == b"4"
    assert not message.retain


def test_a_session_keeps_its_messages_across_a_restart(broker: Broker, connect: Connect, name: str) -> None:
    sleeper = Device(name, V311, clean_session=False)
    assert not sleeper.connect(broker.mqtt_port)
    sleeper.subscribe(f"{name}/#", 2)
    sleeper.close()
    publisher = connect()
    for number in range(20):
        publisher.publish(f"{name}/x", str(number), 2)
    publisher.close()
    broker.restart()
    assert sleeper.connect(broker.mqtt_port)
    assert [int(sleeper.receive().payload) for _ in range(20)] == list(range(20))
    sleeper.close()


def test_a_will_is_published_when_the_connection_breaks(broker: Broker, connect: Connect, name: str) -> None:
    watcher, doomed = connect(), Device(name, reconnect_on_failure=False)
    watcher.subscribe(name, 1)
    doomed.client.will_set(name, "gone", 1)
    doomed.connect(broker.mqtt_port)
    connection = doomed.client.socket()
    assert isinstance(connection, socket.socket)
    connection.shutdown(socket.SHUT_RDWR)
    assert watcher.receive().payload == b"gone"


def test_properties_and_subscription_options(connect: Connect, name: str) -> None:
    device, other = connect(), connect()
    options = SubscribeOptions(1, noLocal=True, retainAsPublished=True)
    device.subscribe(name, options=options, properties=properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=7))
    sent = {"ResponseTopic": "a.b/c", "CorrelationData": b"\xff\0", "UserProperty": [("k", "2"), ("a", ""), ("k", "1")]}
    device.publish(name, "own")
    other.publish(name, "other's", retain=True, properties=properties(PacketTypes.PUBLISH, **sent))
    message = device.receive()
    assert (message.payload, message.retain, message.properties.SubscriptionIdentifier) == (b"other's", True, [7])
    assert {key: getattr(message.properties, key) for key in sent} == sent


def test_a_shared_subscription_gives_each_message_to_one_member(connect: Connect, name: str) -> None:
    publisher, *workers = connect(), connect(), connect()
    for worker in workers:
        worker.subscribe(f"$share/workers/{name}", 1)
    for number in range(10):
        publisher.publish(name, str(number))
    assert sorted(int(worker.receive().payload) for worker in workers for _ in range(5)) == list(range(10))


@pytest.mark.parametrize("version", ["mqttv31", "mqttv311", "mqttv5"])
def test_mosquittos_tools(broker: Broker, name: str, version: str) -> None:
    def run(tool: str, *words: str, given: str = "") -> str:
        program = conda_prefix("mosquitto") / f"bin/mosquitto_{tool}"
        command = [str(program), "-h", "127.0.0.1", "-p", str(broker.mqtt_port), "-V", version, "-q", "2", *words]
        return subprocess.run(command, input=given, capture_output=True, text=True, timeout=30, check=True).stdout

    session = ("-c", "-i", name, "-t", f"{name}/#")
    run("sub", *session, "-E")
    run("pub", "-t", f"{name}/lines", "-l", given="one\ntwo\n")
    assert run("sub", *session, "-v", "-C", "2") == f"{name}/lines one\n{name}/lines two\n"


def in_browser(broker: Broker, page_port: int, topic: str) -> object:
    debian_packages({"chromium": "chromium"})
    url = broker.mqtt_url if isinstance(broker, Mosquitto) else f"ws://127.0.0.1:{broker.http_port}/ws"
    program = ["node", str(PROGRAMS / "mqtt_browser.cjs"), str(shutil.which("chromium")), str(page_port), url, topic]
    return json.loads(subprocess.check_output(["env", f"NODE_PATH={node_packages(HERE)}", *program], timeout=100))


def test_mqtt_js_in_a_browser(broker: Broker, name: str) -> None:
    each = [[1, True, 4], [0, False, 300_000], [1, False, 300_000], [2, False, 300_000]]
    assert in_browser(broker, PAGE_PORT, name) == [[version, *seen] for version in (4, 5) for seen in each]


def test_a_page_that_is_not_listed_is_refused(leveret: Broker, name: str) -> None:
    assert in_browser(leveret, free_port(), name) == "refused"


@pytest.mark.usefixtures("leveret")
@pytest.mark.parametrize("transport", ["tcp", "websockets"])
def test_a_certificate_logs_in_over_tls(
    certificates: Path, tls_settings: tuple[int, dict[str, object]], tmp_path: Path, transport: str
) -> None:
    ports = {"tcp": free_port(), "websockets": free_port()}
    config = tls_settings[1] | {"mqtt.listeners.ssl.1": ports["tcp"], "web_mqtt.ssl.port": ports["websockets"]}
    config |= {"mqtt.ssl_cert_login": "true", "ssl_cert_login_from": "common_name"}
    with Leveret(tmp_path, config=config) as broker:
        broker.request("PUT", "/api/users/client", {"password": "unused", "tags": ""})
        broker.request("PUT", "/api/permissions/%2F/client", dict.fromkeys(("configure", "write", "read"), ".*"))
        context = ssl.create_default_context(cafile=certificates / "authority.pem")
        context.load_cert_chain(certificates / "client.pem", certificates / "client.key")
        device = Device("device", transport=transport)
        device.client.tls_set_context(context)
        device.client.ws_set_options("/ws")
        device.connect(ports[transport])
        device.subscribe("echo", 1)
        device.publish("echo", "x" * 500_000)
        assert device.receive().payload == b"x" * 500_000
        assert "device\tclient\ttrue" in broker.ctl("list_mqtt_sessions").stdout
        device.close()


def test_paho_over_websocket_and_pika_hear_each_other(leveret: Broker, name: str) -> None:
    device = Device(name, transport="websockets")
    device.client.ws_set_options("/ws")
    device.connect(leveret.http_port)
    device.subscribe(f"{name}/down/+", 1)
    with pika.BlockingConnection(pika.URLParameters(leveret.url)) as connection:
        channel = connection.channel()
        channel.queue_declare(name, exclusive=True)
        channel.queue_bind(name, "amq.topic", f"{name}.up.*")
        device.publish(f"{name}/up/1", "up", properties=properties(PacketTypes.PUBLISH, UserProperty=("unit", "C")))
        method, received, body = channel.basic_get(name, auto_ack=True)
        assert (method.routing_key, received.headers, body) == (f"{name}.up.1", {"unit": "C"}, b"up")
        channel.basic_publish("amq.topic", f"{name}.down.1", b"down", received)
    message = device.receive()
    assert (message.topic, message.qos, message.properties.UserProperty) == (f"{name}/down/1", 1, [("unit", "C")])
    device.close()

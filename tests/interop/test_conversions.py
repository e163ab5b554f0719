"""A message with every property goes from each protocol to each one. What arrives was recorded from RabbitMQ 4.2.5."""

import datetime
from contextlib import closing
from queue import Queue

import paho.mqtt.client as paho
import pika
import proton
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from proton import symbol
from proton.utils import BlockingConnection

from conversions import EXPECTED
from lib.brokers import free_port
from stomp_client import StompClient
from support import PATIENCE_SECONDS

KEY = "converted.all"
TIME = 1_700_000_000


@pytest.fixture(scope="module")
def ports():
    return {"stomp": free_port(), "mqtt": free_port()}


@pytest.fixture(scope="module")
def broker(run_broker, ports):
    with run_broker({f"{name}.listeners.tcp.1": f"127.0.0.1:{port}" for name, port in ports.items()}) as running:
        ports["amqp"] = running.port
        yield running


def present(fields):
    return {name: value for name, value in fields.items() if value not in (None, "", b"", {}, "None")}


class Amqp091:
    def __init__(self, ports):
        self.connection = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", ports["amqp"]))
        self.channel = self.connection.channel()
        self.close = self.connection.close

    def subscribe(self, queue_name):
        self.deliveries = self.channel.consume(queue_name, auto_ack=True)

    def send(self):
        headers = {"text": "v", "int": 5, "long": 2**40, "flag": True, "none": None, "bytes": b"\xff", "list": [1]}
        headers |= {"table": {"a": 1}, "time": datetime.datetime.fromtimestamp(TIME, datetime.UTC), "CC": ["copy"]}
        headers |= {"x-text": "v", "x-list": [1, "a"], "x-reply-to-topic": "reply.topic"}
        texts = {"content_type": "text/plain", "content_encoding": "gzip", "correlation_id": "cid", "reply_to": "r q"}
        texts |= {"expiration": "100000", "message_id": "mid", "type": "kind", "user_id": "guest", "app_id": "app"}
        properties = pika.BasicProperties(headers=headers, delivery_mode=2, priority=3, timestamp=TIME, **texts)
        self.channel.basic_publish("amq.topic", KEY, b"body", properties)

    def receive(self):
        method, properties, body = next(self.deliveries)
        if headers := properties.headers:
            headers |= {name: value.timestamp() for name, value in headers.items() if name == "time"}
        return present(vars(properties)) | {"route": [method.exchange, method.routing_key], "body": body}


class Amqp10:
    FIELDS = (
        *("durable", "priority", "ttl", "first_acquirer", "delivery_count", "id", "user_id", "address", "subject"),
        *("reply_to", "correlation_id", "content_type", "content_encoding", "expiry_time", "creation_time"),
        *("group_id", "group_sequence", "reply_to_group_id", "annotations", "properties", "body"),
    )

    def __init__(self, ports):
        self.connection = BlockingConnection(f"amqp://guest:guest@127.0.0.1:{ports['amqp']}", timeout=PATIENCE_SECONDS)
        self.close = self.connection.close

    def subscribe(self, queue_name):
        self.receiver = self.connection.create_receiver(f"/queues/{queue_name}")

    def send(self):
        properties = {"text": "v", "symbol": symbol("s"), "flag": True, "none": None, "bytes": b"raw", "long": -4}
        properties |= {"ubyte": proton.ubyte(1), "uint": proton.uint(3), "int": proton.int32(-3), "double": 2.5}
        properties |= {"time": proton.timestamp(TIME * 1000 + 123)}
        annotations = {"x-text": "v", "x-list": [1, "a"], "x-basic-type": "kind", "x-cc": ["copy"]}
        message = proton.Message(b"body", inferred=True, properties=properties, durable=True, priority=3, ttl=100)
        message.annotations = {symbol(name): value for name, value in annotations.items()}
        message.id, message.user_id, message.address, message.subject = "mid", b"guest", "/exchanges/to", "subject"
        message.reply_to, message.correlation_id = "/exchanges/amq.topic/reply.topic", "cid"
        message.content_type, message.content_encoding = "text/plain", "gzip"
        message.creation_time, message.expiry_time = TIME + 0.5, 2 * TIME
        message.group_id, message.group_sequence, message.reply_to_group_id = "group", 4, "reply-group"
        self.connection.create_sender(f"/exchanges/amq.topic/{KEY}").send(message)

    def receive(self):
        message = self.receiver.receive()
        self.receiver.accept()
        return present({name: self.plain(getattr(message, name)) for name in self.FIELDS})

    @classmethod
    def plain(cls, value):
        """Proton's own types, which all compare like Python's, are shown with their names."""
        if isinstance(value, dict):
            return {str(name): cls.plain(item) for name, item in value.items()}
        if isinstance(value, list):
            return [cls.plain(item) for item in value]
        if isinstance(value, memoryview):
            return bytes(value)
        return repr(value) if type(value).__module__.startswith("proton") and value != "None" else value


class Mqtt:
    def __init__(self, ports):
        self.client, self.events = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5), Queue()
        self.client.on_connect = self.client.on_subscribe = lambda *_: self.events.put(None)
        self.client.on_message = lambda _client, _data, message: self.events.put(message)
        self.client.username_pw_set("guest", "guest")
        self.client.connect("127.0.0.1", ports["mqtt"])
        self.client.loop_start()
        self.events.get(timeout=PATIENCE_SECONDS)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()

    def subscribe(self, _queue_name):
        self.client.subscribe(KEY.replace(".", "/"), qos=1)
        self.events.get(timeout=PATIENCE_SECONDS)

    def send(self):
        properties = Properties(PacketTypes.PUBLISH)
        properties.ContentType, properties.CorrelationData = "text/plain", b"cid"
        properties.ResponseTopic, properties.PayloadFormatIndicator = "reply/topic", 1
        properties.MessageExpiryInterval = 100
        properties.UserProperty = [("text", "v"), ("text", "again"), ("x-text", "v")]
        self.client.publish(KEY.replace(".", "/"), b"body", 1, properties=properties).wait_for_publish()

    def receive(self):
        message = self.events.get(timeout=PATIENCE_SECONDS)
        properties = message.properties.json()
        # The order of headers is not kept between protocols.
        pairs = sorted(properties.get("UserProperty", []))
        properties["UserProperty"] = [(name, float(text) if name == "double" else text) for name, text in pairs]
        if "MessageExpiryInterval" in properties:
            properties["MessageExpiryInterval"] = round(properties["MessageExpiryInterval"], -2)
        return properties | {"topic": message.topic, "qos": message.qos, "body": message.payload}


class Stomp:
    def __init__(self, ports):
        self.client = StompClient(ports["stomp"])
        self.close = self.client.drop

    def subscribe(self, queue_name):
        self.client.subscribe(f"/amq/queue/{queue_name}")

    def send(self):
        headers = {"persistent": "true", "priority": 3, "content-type": "text/plain", "content-encoding": "gzip"}
        headers |= {"correlation-id": "cid", "reply-to": "/queue/r", "expiration": 100000, "amqp-message-id": "mid"}
        headers |= {"timestamp": TIME, "type": "kind", "user-id": "guest", "app-id": "app", "text": "v", "x-text": "v"}
        self.client.connection.send(f"/topic/{KEY}", b"body", headers=headers)

    def receive(self):
        frame = self.client.receive()
        del frame.headers["message-id"]
        return frame.headers | {"body": frame.body}


PROTOCOLS = {"amqp091": Amqp091, "amqp10": Amqp10, "mqtt": Mqtt, "stomp": Stomp}


@pytest.mark.parametrize("receiving", PROTOCOLS)
@pytest.mark.parametrize("sending", PROTOCOLS)
def test_every_property_arrives_as_on_rabbitmq(ports, channel, queue, sending, receiving):
    channel.queue_bind(queue, "amq.topic", KEY)
    with closing(PROTOCOLS[receiving](ports)) as receiver, closing(PROTOCOLS[sending](ports)) as sender:
        receiver.subscribe(queue)
        sender.send()
        received = receiver.receive()
    channel.queue_delete(queue)
    # A message from MQTT that expires is stamped with the time at which it arrived.
    if sending == "mqtt" and "timestamp" in received:
        received["timestamp"] = "now" if int(received["timestamp"]) > TIME else "long ago"
    assert received == EXPECTED[sending, receiving]

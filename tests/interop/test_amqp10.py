"""AMQP 1.0: the four common patterns with RabbitMQ's own client, and the work queue with Qpid Proton and rhea."""

import os
import subprocess

import proton
import pytest
import rabbitmq_amqp_python_client as rabbit
from proton.utils import BlockingConnection, LinkDetached

from lib.install import node_packages
from support import HERE, PATIENCE_SECONDS, PROGRAMS, consumer_count, ready_count, wait_until


@pytest.fixture(scope="module")
def broker(run_broker):
    with run_broker({}, flags=["--announce", "rabbitmq"]) as running:
        yield running


@pytest.fixture
def connect(broker):
    environment = rabbit.Environment(f"amqp://guest:guest@127.0.0.1:{broker.port}/")

    def connect_one():
        connection = environment.connection()
        connection.dial()
        return connection

    yield connect_one
    environment.close()


class Worker(rabbit.AMQPMessagingHandler):
    """Consumes on a connection of its own. `run` returns after a number of messages."""

    def __init__(self, connect, queue=None, options=None):
        super().__init__()
        self.connection = connect()
        address = queue and rabbit.AddressHelper.queue_address(queue)
        self.consumer = self.connection.consumer(address, self, options)
        self.messages = []

    def on_amqp_message(self, event):
        self.messages.append(event.message)
        if not event.delivery.settled:
            self.settle(event)

    def run(self, count, outcome="accept"):
        self.settle = getattr(self.delivery_context, outcome)
        self.connection._conn.wait(lambda: len(self.messages) >= count, timeout=PATIENCE_SECONDS)
        return [bytes(message.body) for message in self.messages]


def publish(publisher, body, **properties):
    assert publisher.publish(rabbit.Message(body=body, **properties)).remote_state == rabbit.OutcomeState.ACCEPTED


def bind(management, exchange, queue, key):
    management.declare_queue(rabbit.ClassicQueueSpecification(queue))
    return management.bind(rabbit.ExchangeToQueueBindingSpecification(exchange, queue, key))


def test_work_queue(connect, channel, name):
    producer = connect()
    management = producer.management()
    dead_letters = {"dead_letter_exchange": "", "dead_letter_routing_key": f"{name}-dead"}
    management.declare_queue(rabbit.QuorumQueueSpecification(name, **dead_letters))
    management.declare_queue(rabbit.ClassicQueueSpecification(f"{name}-dead"))
    publisher = producer.publisher(rabbit.AddressHelper.queue_address(name))
    for task in (b"1", b"2", b"3"):
        publish(publisher, task, durable=True)
    wait_until(lambda: management.queue_info(name).message_count, 3)
    assert management.queue_info(name).queue_type == rabbit.QueueType.quorum

    worker = Worker(connect, name)
    assert worker.run(3) == [b"1", b"2", b"3"]
    publish(publisher, b"poison")
    assert worker.run(4, "discard")[-1] == b"poison"
    worker.connection.close()

    inspector = Worker(connect, f"{name}-dead")
    assert inspector.run(1) == [b"poison"]
    [death] = inspector.messages[0].annotations["x-opt-deaths"].elements
    assert (death["queue"], death["reason"], death["count"]) == (name, "rejected", 1)
    assert management.purge_queue(name) == 0
    management.delete_queue(name)


def test_publish_and_subscribe(connect, name):
    producer = connect()
    management = producer.management()
    management.declare_exchange(rabbit.ExchangeSpecification(name, exchange_type=rabbit.ExchangeType.fanout))
    for queue in ("a", "b"):
        bind(management, name, f"{name}-{queue}", "")
    publish(producer.publisher(rabbit.AddressHelper.exchange_address(name)), b"news")
    assert [Worker(connect, f"{name}-{queue}").run(1) for queue in ("a", "b")] == [[b"news"], [b"news"]]
    management.delete_exchange(name)


def test_routing(connect, name):
    producer = connect()
    management = producer.management()
    management.declare_exchange(rabbit.ExchangeSpecification(name, exchange_type=rabbit.ExchangeType.topic))
    binding = bind(management, name, f"{name}-errors", "*.error")
    bind(management, name, f"{name}-disk", "disk.#")
    publisher = producer.publisher()
    for key in ("disk.error", "disk.info", "net.error"):
        publish(publisher, key.encode(), address=rabbit.AddressHelper.exchange_address(name, key))
    assert Worker(connect, f"{name}-errors").run(2) == [b"disk.error", b"net.error"]
    assert Worker(connect, f"{name}-disk").run(2) == [b"disk.error", b"disk.info"]

    management.unbind(binding)
    with pytest.raises(rabbit.qpid.proton.utils.SendException, match=str(int(proton.Delivery.RELEASED))):
        publish(publisher, b"lost", address=rabbit.AddressHelper.exchange_address(name, "net.error"))


def test_rpc_over_direct_reply_to(connect, queue):
    server = Worker(connect, queue)
    caller = Worker(connect, options=rabbit.ConsumerOptions(rabbit.ConsumerSettleStrategy.DirectReplyTo))
    requests = caller.connection.publisher(rabbit.AddressHelper.queue_address(queue))
    publish(requests, b"ping", id="7", reply_to=caller.consumer.address)
    assert server.run(1) == [b"ping"]
    [request] = server.messages
    publish(server.connection.publisher(), b"pong", address=request.reply_to, correlation_id=request.id)
    assert (caller.run(1), caller.messages[0].correlation_id) == ([b"pong"], "7")


def test_an_exclusive_queue_goes_with_its_connection(connect, name):
    owner, other = connect(), connect().management()
    owner.management().declare_queue(rabbit.ClassicQueueSpecification(name, is_exclusive=True, is_durable=False))
    assert other.queue_info(name).is_exclusive
    owner.close()
    wait_until(lambda: other.request(None, f"/queues/{name}", "GET", [200, 404]).subject, "404")


def test_a_stream_is_read_by_offset(connect, name):
    producer = connect()
    producer.management().declare_queue(rabbit.StreamSpecification(name))
    publisher = producer.publisher(rabbit.AddressHelper.queue_address(name))
    for reading in (b"0", b"1", b"2"):
        publish(publisher, reading)
    reader = Worker(connect, name, rabbit.StreamConsumerOptions(1))
    assert (reader.run(2), reader.offset) == ([b"1", b"2"], 2)
    assert Worker(connect, name, rabbit.StreamConsumerOptions(rabbit.OffsetSpecification.first)).run(3)[0] == b"0"


def test_work_queue_with_proton(broker, channel, queue):
    def open_connection():
        return BlockingConnection(f"amqp://guest:guest@127.0.0.1:{broker.port}", timeout=PATIENCE_SECONDS)

    producer, dying, steady = open_connection(), open_connection(), open_connection()
    sender = producer.create_sender(f"/queues/{queue}")
    large = bytes(range(256)) * 4096
    for task in ("small", large):
        sender.send(proton.Message(task, durable=True))
    assert dying.create_receiver(f"/queues/{queue}").receive().body == "small"
    dying.close()
    wait_until(lambda: consumer_count(channel, queue), 0)

    receiver = steady.create_receiver(f"/queues/{queue}")
    again = receiver.receive()
    assert (again.body, again.first_acquirer) == ("small", False)
    receiver.accept()
    assert bytes(receiver.receive().body) == large
    receiver.accept()
    steady.close()
    assert ready_count(channel, queue) == 0
    with pytest.raises(LinkDetached, match="amqp:not-found"):
        producer.create_sender(f"/queues/{queue}-missing")
    producer.close()


def test_work_queue_with_rhea(broker, channel, queue):
    command = ["node", PROGRAMS / "rhea_worker.cjs", str(broker.port), queue]
    output = subprocess.check_output(command, env=os.environ | {"NODE_PATH": str(node_packages(HERE))}, text=True)
    assert output.splitlines() == [
        "task-1 new",
        "task-1 redelivered",
        "task-2 new",
        "task-3 new",
        "task-4 new",
        "drained",
    ]
    assert ready_count(channel, queue) == 0

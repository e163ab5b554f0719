"""stomp.py runs the work queue, topics, replies and transactions, and trades messages with pika."""

import pika
import pytest

from lib.brokers import free_port
from stomp_client import VERSIONS, StompClient
from support import consumer_count, ready_count, wait_until


@pytest.fixture(scope="module")
def stomp_port():
    return free_port()


@pytest.fixture(scope="module")
def broker(run_broker, stomp_port):
    with run_broker({"stomp.listeners.tcp.1": f"127.0.0.1:{stomp_port}"}) as running:
        yield running


@pytest.fixture
def connect(broker, stomp_port):
    clients = []

    def connect_one(*arguments, **options):
        clients.append(StompClient(stomp_port, *arguments, **options))
        return clients[-1]

    yield connect_one
    for client in clients:
        client.drop()


@pytest.mark.parametrize("version", VERSIONS)
def test_workers_share_tasks_and_a_dead_workers_task_is_redelivered(connect, channel, name, version):
    producer, first, second = connect(version), connect(version), connect(version)
    for worker in (first, second):
        worker.subscribe(f"/queue/{name}", {"ack": "client", "prefetch-count": 1})
    for task in "123":
        producer.send(f"/queue/{name}", task, {"persistent": "true"})
    one, two = first.receive(), second.receive()
    assert (one.body, two.body, one.headers["redelivered"]) == (b"1", b"2", "false")

    second.settle("ACK", two)
    three = second.receive()
    first.drop()
    wait_until(lambda: ready_count(channel, name), 1)
    second.settle("ACK", three)
    again = second.receive()
    assert (three.body, again.body, again.headers["redelivered"]) == (b"3", b"1", "true")


@pytest.mark.parametrize(("mode", "left"), [("client", 1), ("client-individual", 2)])
def test_an_ack_covers_earlier_messages_only_in_client_mode(connect, channel, queue, mode, left):
    worker = connect()
    worker.subscribe(f"/amq/queue/{queue}", {"ack": mode})
    for task in "123":
        channel.basic_publish("", queue, task)
    worker.settle("ACK", [worker.receive() for _ in range(3)][1])
    worker.request("DISCONNECT", {})
    wait_until(lambda: ready_count(channel, queue), left)


def test_a_nack_requeues_or_dead_letters(connect, channel, queue):
    worker = connect()
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
    worker.subscribe(f"/queue/{queue}-work", {"ack": "client-individual"} | arguments)
    worker.send(f"/amq/queue/{queue}-work", "task")
    worker.settle("NACK", worker.receive())
    again = worker.receive()
    assert again.headers["redelivered"] == "true"
    worker.settle("NACK", again, {"requeue": "false"})
    wait_until(lambda: ready_count(channel, queue), 1)


def test_a_durable_subscription_keeps_what_is_published_meanwhile(connect, channel, name):
    durable = {"id": name, "durable": "true", "auto-delete": "false"}
    absent, present = connect(), connect()
    absent.subscribe(f"/topic/{name}.*", durable)
    absent.request("DISCONNECT", {})
    present.subscribe(f"/topic/{name}.rain")
    channel.basic_publish("amq.topic", f"{name}.rain", "news")
    assert present.receive().headers["destination"] == f"/topic/{name}.rain"

    returned = connect()
    returned.subscribe(f"/topic/{name}.*", durable)
    assert returned.receive().body == b"news"
    returned.request("UNSUBSCRIBE", durable)
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("amq.topic", f"{name}.sun", "late", mandatory=True)


def test_pika_answers_on_a_temp_queue(connect, channel, queue):
    caller = connect()
    caller.send(f"/queue/{queue}", b"question", {"reply-to": "/temp-queue/answers", "correlation-id": "7"})
    _, properties, body = channel.basic_get(queue, auto_ack=True)
    assert (body, properties.correlation_id) == (b"question", "7")
    channel.basic_publish("", properties.reply_to, "answer", pika.BasicProperties(correlation_id="7"))
    answer = caller.receive()
    assert (answer.body, answer.headers["subscription"]) == (b"answer", "/temp-queue/answers")


def test_stomp_answers_pika(connect, channel, queue):
    server = connect()
    server.subscribe(f"/exchange/amq.direct/{queue}-requests")
    channel.basic_publish("amq.direct", f"{queue}-requests", "question", pika.BasicProperties(reply_to=queue))
    server.send(server.receive().headers["reply-to"], "answer", {"colon": "a:b"})
    _, properties, body = channel.basic_get(queue, auto_ack=True)
    assert (body, properties.headers["colon"]) == (b"answer", "a:b")


def test_only_a_committed_transaction_counts(connect, channel, queue):
    client = connect()
    for transaction in ("kept", "undone"):
        client.request("BEGIN", {"transaction": transaction})
        client.connection.send(f"/queue/{queue}", transaction, headers={"transaction": transaction})
    client.request("ABORT", {"transaction": "undone"})
    assert ready_count(channel, queue) == 0
    client.request("COMMIT", {"transaction": "kept"})
    wait_until(lambda: ready_count(channel, queue), 1)
    assert channel.basic_get(queue, auto_ack=True)[2] == b"kept"


def test_errors_name_their_cause(connect, channel, queue):
    client = connect()
    client.connection.send("/nowhere/x", "")
    assert client.error().headers["message"] == "Unknown destination"
    client.subscribe(f"/queue/{queue}")
    assert consumer_count(channel, queue) == 1
    channel.queue_delete(queue)
    assert client.error().headers["message"] == "Server cancelled subscription"
    client.connection.send("/exchange/missing/key", "")
    assert client.error().body == b"NOT_FOUND - no exchange 'missing' in vhost '/'"
    wait_until(client.connection.is_connected, False)

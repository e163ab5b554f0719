"""The HTTP API, through AMQPStorm's management client."""

import pika
import pytest
from amqpstorm.management import ApiError, ManagementApi

from support import PATIENCE_SECONDS, ready_count, wait_until


@pytest.fixture
def api(broker):
    return ManagementApi(broker.http_url, "guest", "guest", timeout=PATIENCE_SECONDS)


def status_of(request, *arguments, **options):
    with pytest.raises(ApiError) as refusal:
        request(*arguments, **options)
    return refusal.value.error_code


def names(items):
    return [item["name"] for item in items]


def test_the_broker_describes_itself(api, broker):
    overview = api.overview()
    assert broker.port in [listener["port"] for listener in overview["listeners"] if listener["protocol"] == "amqp"]
    assert names(api.nodes()) == [overview["node"]]
    assert api.whoami()["tags"] == ["administrator"]
    assert api.aliveness_test("/") == api.healthchecks.get() == {"status": "ok"}


def test_a_wrong_password_is_refused(broker):
    assert status_of(ManagementApi(broker.http_url, "guest", "wrong").overview) == 401


def test_a_message_follows_a_binding_made_over_http(api, name):
    api.exchange.declare(name, "topic", durable=True)
    api.queue.declare(name, durable=True, arguments={"x-max-length": 10})
    api.queue.bind(name, name, "order.*")
    assert api.exchange.get(name)["type"] == "topic"
    assert api.queue.get(name)["arguments"] == {"x-max-length": 10, "x-queue-type": "classic"}
    assert {binding["routing_key"] for binding in api.queue.bindings(name)} == {name, "order.*"}

    assert api.basic.publish("grüße", "order.paid", name, properties={"headers": {"shop": 7}}) == {"routed": True}
    assert api.basic.publish("lost", "invoice.paid", name) == {"routed": False}
    [message] = api.basic.get(name, to_dict=True)
    assert (message["payload"], message["properties"]["headers"]) == ("grüße", {"shop": 7})

    api.queue.unbind(name, name, properties_key="order.%2A")
    assert api.basic.publish("lost", "order.paid", name) == {"routed": False}
    api.queue.delete(name)
    api.exchange.delete(name)
    assert status_of(api.queue.get, name) == status_of(api.exchange.get, name) == 404


def test_a_queue_cannot_be_declared_again_differently(api, queue):
    assert status_of(api.queue.declare, queue, durable=True, arguments={"x-max-length": 1}) == 400


def test_counts_follow_a_consumer_that_does_not_ack(api, channel, queue):
    def counts():
        details = api.queue.get(queue)
        return [details.get(key) for key in ("messages_ready", "messages_unacknowledged", "messages", "consumers")]

    for _ in range(5):
        channel.basic_publish("", queue, b"task")
    channel.basic_qos(prefetch_count=2)
    channel.basic_consume(queue, lambda *_: None)
    wait_until(counts, [3, 2, 5, 1])
    api.queue.purge(queue)
    assert ready_count(channel, queue) == 0
    wait_until(counts, [0, 2, 2, 1])


def test_queues_are_listed_page_by_page(api, name):
    queues = [f"{name}-{number}" for number in range(5)]
    for queue in queues:
        api.queue.declare(queue, durable=True)
    assert sorted(names(api.queue.list(name=name, page_size=2))) == queues
    assert sorted(names(api.queue.list(name=f"^{name}-[03]$", use_regex=True, page_size=2))) == queues[::3]


def test_a_new_user_works_in_a_new_vhost_until_it_is_deleted(api, broker, name):
    api.virtual_host.create(name)
    api.user.create(name, "secret")
    api.user.set_permission(name, name, configure_regex="^mine", write_regex=".*", read_regex=".*")
    assert name in names(api.virtual_host.list())
    assert api.user.get_permission(name, name)["configure"] == "^mine"
    assert status_of(ManagementApi(broker.http_url, name, "secret").overview) == 401

    login = pika.URLParameters(f"amqp://{name}:secret@127.0.0.1:{broker.port}/{name}")
    with pika.BlockingConnection(login) as refused, pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
        refused.channel().queue_declare("theirs", durable=True)
    connection = pika.BlockingConnection(login)
    connection.channel().queue_declare("mine", durable=True)
    assert names(api.queue.list(name)) == ["mine"]

    api.virtual_host.delete(name)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        connection.sleep(PATIENCE_SECONDS)
    api.user.delete(name)
    assert status_of(api.user.get, name) == 404


def test_a_connection_is_found_by_its_name_and_closed(api, broker, name):
    def listed():
        return [each["name"] for each in api.connection.list() if each.get("user_provided_name") == name]

    parameters = pika.URLParameters(broker.url)
    parameters.client_properties = {"connection_name": name}
    connection = pika.BlockingConnection(parameters)
    connection.channel()
    wait_until(lambda: len(listed()), 1)
    [address] = listed()
    wait_until(lambda: f"{address} (1)" in names(api.channel.list()))

    api.connection.close(address, reason="maintenance")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="CONNECTION_FORCED - maintenance"):
        connection.sleep(PATIENCE_SECONDS)

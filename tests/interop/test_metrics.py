"""The metrics, as the Prometheus client's parser reads them."""

from urllib.request import ProxyHandler, build_opener

import pika
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import PATIENCE_SECONDS, ready_count, wait_until

DEPTHS = ("queue_messages_ready", "queue_messages_unacked", "queue_messages")


def scrape(url):
    with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_SECONDS) as response:
        assert response.headers.get_content_type() == "text/plain"
        families = text_string_to_metric_families(response.read().decode())
    return [sample for family in families for sample in family.samples]


def values(url, series, **labels):
    samples = [sample for sample in scrape(url) if labels.items() <= sample.labels.items()]
    return [sample.value for wanted in series for sample in samples if sample.name == wanted]


@pytest.fixture(scope="module")
def broker(run_broker):
    """A broker of its own, so that the totals are known."""
    with run_broker({}) as running:
        yield running


@pytest.fixture
def busy_queue(channel, name):
    """A queue with two messages ready and one unacked, whose name needs escaping."""
    queue = f'{name} "é" \\ {{}}'
    channel.queue_declare(queue, durable=True)
    for _ in range(3):
        channel.basic_publish("", queue, b"task")
    channel.basic_get(queue)
    yield queue
    channel.queue_delete(queue)


@pytest.mark.usefixtures("busy_queue")
def test_the_totals_count_messages_and_objects(broker):
    series = [f"rabbitmq_{each}" for each in (*DEPTHS, "queues", "connections", "channels", "consumers")]
    wait_until(lambda: values(broker.metrics_url, series), [2, 1, 3, 1, 1, 1, 0])
    assert values(broker.metrics_url, ["rabbitmq_alarms_memory_used_watermark", "rabbitmq_build_info"]) == [0, 1]


def test_a_counter_follows_what_is_published(broker, channel):
    def received():
        return values(broker.metrics_url, ["rabbitmq_global_messages_received_total"], protocol="amqp091")

    [before] = received()
    channel.basic_publish("amq.fanout", "", b"news")
    wait_until(received, [before + 1])


@pytest.mark.parametrize(
    ("path", "prefix"),
    [("/per-object", "rabbitmq_"), ("/detailed?family=queue_coarse_metrics&vhost=%2F", "rabbitmq_detailed_")],
)
def test_each_queue_has_series_of_its_own(broker, busy_queue, path, prefix):
    series = [prefix + each for each in DEPTHS]
    wait_until(lambda: values(broker.metrics_url + path, series, vhost="/", queue=busy_queue), [2, 1, 3])


def test_each_way_to_publish_and_to_take_a_message_has_its_counter(broker, channel, name):
    expected = {
        "received_confirm": 6,
        "confirmed": 6,
        "routed": 4,
        "unroutable_dropped": 1,
        "unroutable_returned": 1,
        "delivered_get_auto_ack": 1,
        "delivered_get_manual_ack": 1,
        "delivered_consume_manual_ack": 1,
        "delivered_consume_auto_ack": 1,
        "get_empty": 1,
    }

    def counts():
        samples = [sample for sample in scrape(broker.metrics_url) if sample.labels.get("protocol") == "amqp091"]
        totals = {key: f"rabbitmq_global_messages_{key}_total" for key in expected}
        found = {key: sum(it.value for it in samples if it.name == series) for key, series in totals.items()}
        buckets = {float(it.labels["le"]): it.value for it in samples if "le" in it.labels}
        return found | {bound: buckets[bound] for bound in (100, 1000)}

    before = counts()
    channel.queue_declare(name, durable=True)
    for size, mode in [(100, 1), (101, 2), (1000, 2), (1001, 1)]:
        channel.basic_publish("", name, bytes(size), pika.BasicProperties(delivery_mode=mode))
    channel.basic_publish("", "nowhere", b"")
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("", "nowhere", b"", mandatory=True)
    channel.basic_get(name, auto_ack=True)
    channel.basic_get(name)
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume(name, lambda *_: None)
    wait_until(lambda: ready_count(channel, name), 1)
    channel.basic_consume(name, lambda *_: None, auto_ack=True)
    wait_until(lambda: ready_count(channel, name), 0)
    channel.basic_get(name)
    wait_until(lambda: {key: count - before[key] for key, count in counts().items()}, expected | {100: 3, 1000: 5})
    assert values(broker.metrics_url, ["rabbitmq_global_publishers"], protocol="amqp091") == [1]
    channel.queue_delete(name)

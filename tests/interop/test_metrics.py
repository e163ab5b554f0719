"""The metrics, as the Prometheus client's parser reads them."""

from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import PATIENCE_SECONDS, wait_until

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

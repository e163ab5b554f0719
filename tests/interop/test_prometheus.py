"""A real Prometheus scrapes a Leveret and evaluates the alert rules that ship with it."""

import json
import re
import subprocess
from contextlib import suppress
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pika
import pytest

from lib.brokers import ROOT, Leveret, free_port
from lib.install import debian_programs
from lib.shovelling import shovel
from support import PATIENCE_SECONDS, wait_until

RULES = ROOT / "scripts/leveret-alerts.yml"


@pytest.fixture(scope="module")
def programs():
    return debian_programs("prometheus")


@pytest.fixture(scope="module")
def broker(pytestconfig, tmp_path_factory, tls_settings):
    if pytestconfig.getoption("rabbitmq"):
        pytest.skip("the rules use series that only Leveret has")
    with Leveret(tmp_path_factory.mktemp("broker"), config=tls_settings[1]) as running:
        yield running


@pytest.fixture(scope="module")
def query(programs, broker, tmp_path_factory):
    """`query(expression)` returns the values of its series."""
    directory, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    job = {"job_name": "leveret", "metrics_path": "/metrics/per-object"}
    config = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [job | {"static_configs": [{"targets": [f"127.0.0.1:{broker.http_port}"]}]}],
    }
    (directory / "config.yml").write_text(json.dumps(config), "utf-8")

    def ask(expression):
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        with suppress(URLError), build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_SECONDS) as response:
            return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]

    flags = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen([programs / "prometheus", *flags, "--log.level=warn"], cwd=directory) as process:
        try:
            wait_until(lambda: ask("up"), [1])
            yield ask
        finally:
            process.kill()


def test_promtool_accepts_the_rules_and_the_metrics(programs, broker):
    subprocess.run([programs / "promtool", "check", "rules", RULES], check=True)
    for path in ("/metrics", "/metrics/per-object"):
        subprocess.run([programs / "promtool", "check", "metrics"], input=broker.request("GET", path), check=True)


def test_the_rules_use_only_metrics_that_exist(broker):
    used = set(re.findall(r"\b(?:rabbitmq|leveret)_\w+", RULES.read_text("utf-8")))
    assert used <= set(re.findall(r"# TYPE (\w+)", broker.request("GET", "/metrics").decode()))


def test_a_queue_can_be_joined_with_its_node_as_rabbitmqs_dashboards_do(query, channel, queue):
    channel.basic_publish("", queue, b"task", pika.BasicProperties(delivery_mode=2))
    identity = 'on(instance, job) group_left(rabbitmq_node) rabbitmq_identity_info{rabbitmq_endpoint="per-object"}'
    wait_until(lambda: query(f'rabbitmq_queue_messages_ready{{queue="{queue}"}} * {identity}'), [1])
    wait_until(lambda: query(f'ALERTS{{alertname="LeveretQueueWithoutConsumers", queue="{queue}"}}'), [1])
    assert query("rabbitmq_io_write_bytes_total > 0 and rabbitmq_io_sync_ops_total > 0")


def test_a_shovel_that_is_down_raises_an_alert(query, broker, name):
    alert = 'ALERTS{alertname="LeveretShovelDown", shovel="trial"}'
    with shovel(broker, {"src-uri": "amqp://", "src-queue": name, "dest-uri": f"amqp://127.0.0.1:{free_port()}"}):
        wait_until(lambda: query(alert), [1])
    wait_until(lambda: query(alert), [])


def test_a_certificate_that_lasts_two_days_raises_an_alert_and_fails_the_health_check(query, broker):
    wait_until(lambda: query('ALERTS{alertname="LeveretCertificateExpiring", alertstate="firing"}'), [1])
    broker.request("GET", "/api/health/checks/certificate-expiration/1/days")
    with pytest.raises(HTTPError, match="503"):
        broker.request("GET", "/api/health/checks/certificate-expiration/1/weeks")

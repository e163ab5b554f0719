"""rabbitmqadmin 2, which refuses an answer that lacks any field that it knows."""

import json
import shlex
import subprocess

import pytest

from lib.brokers import free_port
from lib.install import crate_programs
from support import wait_until

# Each line is a command, and after `=>` a text that its output must come to hold.
SESSION = """
vhosts declare --name shop --description 'the shop'
vhosts list => the shop
users declare --name ann --password secret --tags monitoring
users list => ann
-V shop permissions declare --username ann --configure ^ann --read .* --write .*
permissions list => ^ann
user_limits declare --username ann --name max-channels --value 77
user_limits list => 77
-V shop vhost_limits declare --name max-queues --value 88
-V shop vhost_limits list => 88
-V shop exchanges declare --name events --type topic --durable true
-V shop exchanges list => events
-V shop queues declare --name jobs --type quorum --durable true
-V shop queues list => quorum
-V shop queues show --name jobs => jobs
-V shop bindings declare --source events --destination-type queue --destination jobs --routing-key order.*
-V shop bindings list => order.*
-V shop publish message --exchange events --routing-key order.paid --payload hello
-V shop get messages --queue jobs --ack-mode ack_requeue_true => hello
-V shop queues purge --name jobs
-V shop policies declare --name short --pattern ^jobs --apply-to queues --definition '{"max-length": 100}'
-V shop policies patch --name short --definition '{"message-ttl": 99000}'
-V shop policies list_matching_object --name jobs --type queues => 99000
-V shop operator_policies declare --name cap --pattern .* --apply-to queues --definition '{"max-length": 50}'
operator_policies list => cap
global_parameters set --name colour --value '{"is": "red"}'
global_parameters list => red
-V shop shovels declare_amqp091 --name up --source-uri amqp:///shop --destination-uri amqp:///shop \
    --source-queue from --destination-queue to
shovels list_all => running
-V shop shovels list => up
parameters list_all => shovel
-V shop shovels delete --name up
definitions export --file all.json
definitions import --file all.json
-V shop definitions export_from_vhost --file shop.json
-V shop definitions import_into_vhost --file shop.json
connections list => AMQP 0-9-1
connections list_of_user --username guest => guest
channels list => (1)
list consumers => watcher
connections close_of_user --username ann
nodes list => NODE
nodes memory_breakdown_in_bytes --node NODE => Binary heap
nodes memory_breakdown_in_percent --node NODE => Binary heap
plugins list_all => rabbitmq_management
show overview => 4.2.5
show churn
feature_flags list => quorum_queue
feature_flags enable --name quorum_queue
feature_flags enable_all
deprecated_features list => global_qos
deprecated_features list_used
health_check local_alarms
health_check cluster_wide_alarms
health_check node_is_quorum_critical
health_check port_listener --port PORT
health_check protocol_listener --protocol amqp
queues rebalance
-V shop bindings delete --source events --destination-type queue --destination jobs --routing-key order.*
-V shop queues delete --name jobs
-V shop exchanges delete --name events
-V shop policies delete --name short
-V shop operator_policies delete --name cap
-V shop vhost_limits delete --name max-queues
-V shop permissions delete --username ann
global_parameters clear --name colour
user_limits delete --username ann --name max-channels
users delete --name ann
vhosts delete --name shop
"""


@pytest.fixture(scope="module")
def broker(run_broker):
    with run_broker({}) as running:
        yield running


@pytest.fixture
def run(broker, tmp_path):
    """`run(words)` returns the exit status, and what the command printed."""
    program = crate_programs("rabbitmqadmin@2.35.0") / "rabbitmqadmin"
    node = json.loads(broker.request("GET", "/api/overview"))["node"]

    def run_command(words):
        words = shlex.split(words.replace("NODE", node).replace("PORT", str(broker.port)))
        command = [program, "--host", "127.0.0.1", "--port", str(broker.http_port), "--non-interactive", *words]
        result = subprocess.run(command, cwd=tmp_path, env={"HOME": tmp_path}, capture_output=True, check=False)
        return result.returncode, (result.stdout + result.stderr).decode().replace(node, "NODE")

    return run_command


def test_every_kind_of_object_is_declared_listed_and_deleted(run, channel, queue):
    def outcome(words, expected):
        status, output = run(words)
        return (status == 0 and expected in output) or f"{words}: {output}"

    channel.basic_consume(queue, lambda *_: None, consumer_tag="watcher")
    for line in SESSION.strip().splitlines():
        words, _, expected = line.partition(" => ")
        wait_until(lambda: outcome(words, expected))  # noqa: B023


def test_a_protected_virtual_host_is_not_deleted(run, name):
    assert run(f"vhosts declare --name {name}")[0] == 0
    assert run(f"vhosts enable_deletion_protection --name {name}")[0] == 0
    assert run(f"vhosts delete --name {name}")[0] != 0
    assert run(f"vhosts disable_deletion_protection --name {name}")[0] == 0
    assert run(f"vhosts delete --name {name}")[0] == 0


def test_failed_health_checks_give_their_details(run, broker):
    port = free_port()
    for words, expected in [(f"port_listener --port {port}", str(port)), ("protocol_listener --protocol mqtt", "mqtt")]:
        status, output = run(f"health_check {words}")
        assert (status != 0, expected in output, "No active listener" in output) == (True, True, True), output

"""pika over TLS, with an authority and certificates that are made for the run."""

import ssl
import subprocess

import pika
import pytest

from lib.brokers import free_port
from lib.install import debian_packages


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    debian_packages({"openssl": "openssl"})
    directory = tmp_path_factory.mktemp("certificates")

    def issue(name, *options):
        command = ["openssl", "req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-newkey", "rsa:2048", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    leaf = ["-addext", "basicConstraints=CA:FALSE"]
    signed = [*leaf, "-CA", "authority.pem", "-CAkey", "authority.key"]
    issue("authority", "-addext", "keyUsage=keyCertSign")
    issue("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("client", *signed)
    issue("stranger", *leaf)
    return directory


@pytest.fixture(scope="module")
def connect(run_broker, certificates):
    port = free_port()
    config = {
        "listeners.ssl.default": f"127.0.0.1:{port}",
        "ssl_options.cacertfile": certificates / "authority.pem",
        "ssl_options.certfile": certificates / "server.pem",
        "ssl_options.keyfile": certificates / "server.key",
        "ssl_options.verify": "verify_peer",
        "ssl_options.fail_if_no_peer_cert": "false",
    }

    def open_connection(identity=None, version=ssl.TLSVersion.TLSv1_3):
        context = ssl.create_default_context(cafile=certificates / "authority.pem")
        context.minimum_version = context.maximum_version = version
        if identity:
            context.load_cert_chain(certificates / f"{identity}.pem", certificates / f"{identity}.key")
        options = pika.SSLOptions(context, "127.0.0.1")
        return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, ssl_options=options))

    with run_broker(config):
        yield open_connection


def echo(connection, body):
    with connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_publish("", queue, body)
        return next(channel.consume(queue, auto_ack=True))[2]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_a_large_message_crosses_whole(connect, version):
    body = bytes(range(251)) * 8000
    assert echo(connect(version=version), body) == body


def test_a_client_certificate_must_come_from_the_authority(connect):
    with pytest.raises((ssl.SSLError, ConnectionError, pika.exceptions.AMQPConnectionError)):
        connect("stranger")
    assert echo(connect("client"), b"hello") == b"hello"

"""pika over TLS, with an authority and certificates that are made for the run."""

import ssl

import pika
import pytest


@pytest.fixture(scope="module")
def connect(run_broker, certificates, tls_settings):
    port, config = tls_settings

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

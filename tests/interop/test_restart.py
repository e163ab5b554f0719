"""What pika was told is safe is still there after the broker's process ends."""

import pika
import pytest


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_confirmed_messages_and_durable_bindings_outlive_the_broker(broker, channel, queue, ending):
    persistent = pika.BasicProperties(delivery_mode=2, headers={"attempt": 1})
    channel.exchange_declare(queue, "topic", durable=True)
    channel.queue_bind(queue, queue, "task.*")
    for body in (b"unacked", b"ready"):
        channel.basic_publish(queue, "task.old", body, persistent)
    assert channel.basic_get(queue)[2] == b"unacked"

    getattr(broker, ending)()
    broker.start()

    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        reopened = connection.channel()
        reopened.confirm_delivery()
        reopened.basic_publish(queue, "task.new", b"new", persistent, mandatory=True)
        methods, properties, bodies = zip(*(reopened.basic_get(queue, auto_ack=True) for _ in range(3)), strict=True)
    assert bodies == (b"unacked", b"ready", b"new")
    assert methods[0].redelivered
    assert properties[0].headers == {"attempt": 1}

"""A job that fails is retried after a growing wait, is then dead-lettered, and is replayed once the fault is mended."""

import json
import sys
from urllib.request import Request, urlopen

import pika

url = sys.argv[1] if len(sys.argv) > 1 else "amqp://localhost"
http_url = sys.argv[2] if len(sys.argv) > 2 else "http://localhost:15672"
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.queue_declare("lesson.failed", durable=True)
    channel.queue_declare(
        "lesson.jobs",
        durable=True,
        arguments={
            "x-delayed-retry-type": "failed",
            "x-delayed-retry-min": 500,  # Half a second after the first failure, and a second after the next.
            "x-delayed-retry-max": 5000,
            "x-delivery-limit": 2,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": "lesson.failed",
        },
    )
    for job in ("mail", "resize"):
        channel.basic_publish("", "lesson.jobs", job, pika.BasicProperties(delivery_mode=2))

    channel.basic_qos(prefetch_count=1)
    deliveries = channel.consume("lesson.jobs")

    def work(mail_is_down: bool) -> None:
        delivery, properties, body = next(deliveries)
        assert delivery and delivery.delivery_tag and properties and body
        failures = (properties.headers or {}).get("x-delivery-count", 0)
        if body == b"mail" and mail_is_down:
            print(f"mail fails (earlier failures: {failures})")
            channel.basic_reject(delivery.delivery_tag, requeue=True)
        else:
            print(f"{body.decode()} is done")
            channel.basic_ack(delivery.delivery_tag)

    for _ in range(4):
        work(mail_is_down=True)
    while not channel.queue_declare("lesson.failed", passive=True).method.message_count:
        connection.sleep(0.01)
    print("mail is dead-lettered")

    # This is what `leveret ctl replay lesson.failed` sends. The login is guest:guest.
    headers = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q=", "Content-Type": "application/json"}
    with urlopen(Request(f"{http_url}/api/queues/%2F/lesson.failed/replay", b"{}", headers)) as answer:
        print("replayed:", json.load(answer)["replayed"])
    work(mail_is_down=False)

    channel.queue_delete("lesson.jobs")
    channel.queue_delete("lesson.failed")

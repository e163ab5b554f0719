"""A fanout exchange copies each message to every queue that is bound to it at that moment."""

import sys

import pika

url = sys.argv[1] if len(sys.argv) > 1 else "amqp://localhost"
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.exchange_declare("lesson.news", "fanout", auto_delete=True)

    for subscriber, headline in (("early", "sunrise"), ("late", "sunset")):
        channel.queue_declare(f"lesson.{subscriber}", exclusive=True)  # Deleted when this connection closes.
        channel.queue_bind(f"lesson.{subscriber}", "lesson.news")
        channel.basic_publish("lesson.news", "", headline)
        print(f"{subscriber} subscribes, then {headline} is published")

    for subscriber in ("early", "late"):
        while body := channel.basic_get(f"lesson.{subscriber}", auto_ack=True)[2]:
            print(f"{subscriber} reads {body.decode()}")

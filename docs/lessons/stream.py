"""A queue forgets what has been acked. A stream keeps it, and each reader has a position of its own."""

import sys

import pika

url = sys.argv[1] if len(sys.argv) > 1 else "amqp://localhost"
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.confirm_delivery()
    channel.basic_qos(prefetch_count=10)  # A stream's readers must have one.
    kinds = {"lesson.queue": "classic", "lesson.stream": "stream"}
    for name, kind in kinds.items():
        channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind})
        for reading in ("18 C", "19 C", "21 C"):
            channel.basic_publish("", name, reading)

    def read(name: str, start: str | int | None = None) -> list[str]:
        """Reads and acks until nothing has come for half a second."""
        arguments = {} if start is None else {"x-stream-offset": start}
        bodies = []
        for method, _, body in channel.consume(name, arguments=arguments, inactivity_timeout=0.5):
            if not (method and method.delivery_tag and body):
                break
            bodies.append(body.decode())
            channel.basic_ack(method.delivery_tag)
        channel.cancel()
        return bodies

    print("queue, first reader:  ", read("lesson.queue"))
    print("queue, second reader: ", read("lesson.queue"))
    print("stream, first reader: ", read("lesson.stream", "first"))
    print("stream, second reader:", read("lesson.stream", "first"))
    print("stream, from offset 2:", read("lesson.stream", 2))
    for name in kinds:
        channel.queue_delete(name)

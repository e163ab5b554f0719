"""A topic exchange routes by pattern: `*` stands for one word of the routing key, and `#` for any number."""

import sys

import pika

url = sys.argv[1] if len(sys.argv) > 1 else "amqp://localhost"
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    channel = connection.channel()
    channel.confirm_delivery()

    queues = {"kitchen.*": "lesson.cook", "*.smoke": "lesson.firefighter", "garden.#": "lesson.gardener"}
    for pattern, queue in queues.items():
        channel.queue_declare(queue, exclusive=True)
        channel.queue_bind(queue, "amq.topic", pattern)

    for key in ("kitchen.smoke", "kitchen.oven.heat", "garden", "garden.shed.smoke", "attic.smoke"):
        channel.basic_publish("amq.topic", key, "alarm")
        matches = [pattern for pattern, queue in queues.items() if channel.basic_get(queue, auto_ack=True)[0]]
        print(f"{key:18} -> {', '.join(matches) or 'nobody'}")

"""Workers share a queue. A task is safe until its worker acks it."""

import sys

import pika

url = sys.argv[1] if len(sys.argv) > 1 else "amqp://localhost"
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    producer = connection.channel()
    producer.queue_declare("lesson.tasks", durable=True)
    producer.confirm_delivery()  # Each publish now returns only once the broker has the message.
    for task in ("resize", "encode", "upload"):
        producer.basic_publish("", "lesson.tasks", task, pika.BasicProperties(delivery_mode=2))  # 2 is persistent.

    # With a prefetch of 1, a worker is sent nothing more until it acks.
    unlucky = connection.channel()
    unlucky.basic_qos(prefetch_count=1)
    delivery, _, body = next(unlucky.consume("lesson.tasks"))
    assert body
    print(f"first worker takes {body.decode()}")

    steady = connection.channel()
    steady.basic_qos(prefetch_count=1)
    for delivery, _, body in steady.consume("lesson.tasks"):
        assert delivery and delivery.delivery_tag and body  # Only a consumer with a time-out is handed None.
        print(f"second worker does {body.decode()} (redelivered: {delivery.redelivered})")
        steady.basic_ack(delivery.delivery_tag)
        if body == b"upload":
            print("first worker dies without an ack")
            unlucky.close()
        if delivery.redelivered:
            break

    producer.queue_delete("lesson.tasks")

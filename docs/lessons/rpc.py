"""A request names where its reply should go, and carries an id that the reply repeats."""

import sys

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, BasicProperties

REPLY_TO = "amq.rabbitmq.reply-to"  # Not a real queue: replies go straight to the channel that asked.


def answer(server: BlockingChannel, _delivery: Basic.Deliver, request: BasicProperties, body: bytes) -> None:
    reply = BasicProperties(correlation_id=request.correlation_id)
    server.basic_publish("", str(request.reply_to), str(int(body) ** 2), reply)


def show(_client: BlockingChannel, _delivery: Basic.Deliver, reply: BasicProperties, body: bytes) -> None:
    call = str(reply.correlation_id)
    print(f"{call}: {questions.pop(call)} squared is {body.decode()}")


questions = {"call-1": 3, "call-2": 12}
url = sys.argv[1] if len(sys.argv) > 1 else "amqp://localhost"
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    server = connection.channel()
    server.queue_declare("lesson.square", exclusive=True)
    server.basic_consume("lesson.square", answer, auto_ack=True)

    client = connection.channel()
    client.basic_consume(REPLY_TO, show, auto_ack=True)  # Listen first, and on the channel that will ask.
    for call, number in questions.items():
        client.basic_publish("", "lesson.square", str(number), BasicProperties(reply_to=REPLY_TO, correlation_id=call))

    while questions:
        connection.process_data_events(time_limit=1)

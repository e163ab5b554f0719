"""A pika client that obeys its standard input. test_work_queue.py describes the commands."""

import functools
import queue
import sys
import threading
from contextlib import suppress

import pika

connection = pika.BlockingConnection(pika.URLParameters(f"{sys.argv[1]}?heartbeat={sys.argv[2]}"))
commands = queue.SimpleQueue()


@functools.cache
def channel_named(_name):
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


def obey(name, verb, first=None, second=None):
    def report(_channel, method, _properties, body):
        print("delivery", name, method.delivery_tag, body.decode(), str(method.redelivered).lower(), flush=True)

    channel = channel_named(name)
    match verb:
        case "declare":
            channel.queue_declare(first, durable=True)
        case "publish":
            channel.basic_publish("", first, second, pika.BasicProperties(delivery_mode=2))
        case "qos":
            channel.basic_qos(prefetch_count=int(first))
        case "consume":
            channel.basic_consume(first, report, auto_ack=second == "auto-ack")
        case "ack":
            channel.basic_ack(int(first))
        case "reject":
            channel.basic_reject(int(first), requeue=True)
        case "close":
            channel.close()
            return
    channel.exchange_declare("amq.direct", passive=True)


def read_commands():
    for line in sys.stdin:
        commands.put(line.split())
        connection.add_callback_threadsafe(lambda: None)  # Wakes the main thread.


threading.Thread(target=read_commands, daemon=True).start()
while True:
    with suppress(pika.exceptions.ChannelClosedByBroker):  # pika repeats here what a command has already raised.
        connection.process_data_events(time_limit=1)
    while not commands.empty():
        try:
            obey(*commands.get())
            print("ok", flush=True)
        except pika.exceptions.ChannelClosedByBroker as closed:
            print("closed", closed.reply_code, closed.reply_text, flush=True)

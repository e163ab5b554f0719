"""log_in.py HOST AMQP_PORT HTTP_PORT USER:PASSWORD prints how AMQP, the API and the metrics answer this login."""

import sys
from base64 import b64encode
from http.client import HTTPConnection

import pika

host, amqp_port, http_port, login = sys.argv[1:]

try:
    with pika.BlockingConnection(pika.URLParameters(f"amqp://{login}@{host}:{amqp_port}")) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_publish("", queue, b"delivered")
        print(next(channel.consume(queue, auto_ack=True))[2].decode())
except pika.exceptions.AMQPConnectionError as error:
    print("refused" if "ACCESS_REFUSED" in repr(error) else "unreachable")

for path in ("/api/overview", "/metrics"):
    http = HTTPConnection(host, int(http_port))
    try:
        http.request("GET", path, headers={"Authorization": f"Basic {b64encode(login.encode()).decode()}"})
        print(http.getresponse().status)
    except ConnectionRefusedError:
        print("unreachable")

"""A stomp.py connection whose frames a test takes one at a time."""

import queue
import secrets

import stomp

from support import PATIENCE_SECONDS

VERSIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class StompClient(stomp.ConnectionListener):
    def __init__(self, port, version="1.2", **options):
        self.messages, self.receipts, self.errors = queue.Queue(), queue.Queue(), queue.Queue()
        self.on_message, self.on_receipt, self.on_error = self.messages.put, self.receipts.put, self.errors.put
        self.version = version
        if version != "1.0":
            options["vhost"] = "/"
        self.connection = VERSIONS[version]([("127.0.0.1", port)], auto_decode=False, **options)
        self.connection.set_listener("test", self)
        self.connection.connect("guest", "guest", wait=True)

    def request(self, command, headers, body=""):
        """Sends a frame and waits for its receipt."""
        receipt = secrets.token_hex(4)
        self.connection.send_frame(command, headers | {"receipt": receipt}, body)
        while self.receipts.get(timeout=PATIENCE_SECONDS).headers["receipt-id"] != receipt:
            pass

    def send(self, destination, body, headers=None):
        self.request("SEND", {"destination": destination} | (headers or {}), body)

    def subscribe(self, destination, headers=None):
        self.request("SUBSCRIBE", {"destination": destination, "id": "1"} | (headers or {}))

    def settle(self, command, message, headers=None):
        if self.version == "1.2":
            names = {"id": message.headers["ack"]}
        else:
            names = {name: message.headers[name] for name in ("message-id", "subscription")}
        self.request(command, names | (headers or {}))

    def receive(self):
        return self.messages.get(timeout=PATIENCE_SECONDS)

    def error(self):
        return self.errors.get(timeout=PATIENCE_SECONDS)

    def drop(self):
        """Hangs up without saying goodbye."""
        self.connection.transport.disconnect_socket()

"""Runs a RabbitMQ cluster on loopback."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .brokers import RabbitMQ, free_port, port_mapper


class Node(RabbitMQ):
    def __init__(self, directory: Path, cookie: str, port_mapper_port: int) -> None:
        super().__init__(directory, plugins=[])
        self.node_name = f"{directory.name}@localhost"
        self.port_mapper_port = port_mapper_port
        (self.directory / ".erlang.cookie").touch(0o600)
        (self.directory / ".erlang.cookie").write_text(cookie, "utf-8")

    def start_port_mapper(self) -> None:
        """The nodes share one, which must outlive each of them."""


@contextmanager
def cluster(directory: Path, size: int) -> Iterator[list[Node]]:
    port, cookie = free_port(), secrets.token_hex(16)
    with ExitStack() as stack:
        stack.callback(stack.enter_context(port_mapper(port)).kill)
        nodes = [Node(directory / f"node{number}", cookie, port) for number in range(1, size + 1)]
        for node in nodes:
            stack.callback(node.kill)
            node.start()
        for node in nodes[1:]:
            if (joined := node.ctl("join_cluster", nodes[0].node_name)).returncode:
                raise RuntimeError(f"{node.node_name} did not join the cluster: {joined.stderr}")
        yield nodes

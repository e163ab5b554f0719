"""What the suites share. A test waits for a condition, never for a length of time."""

import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "programs"
PATIENCE_SECONDS = 30


def wait_until(observe, expected=True):
    """Returns as soon as `observe()` equals `expected`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (observed := observe()) != expected:
        assert time.monotonic() < deadline, f"still {observed!r}, not {expected!r}"
        time.sleep(0.02)


def ready_count(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def consumer_count(channel, queue):
    return channel.queue_declare(queue, passive=True).method.consumer_count

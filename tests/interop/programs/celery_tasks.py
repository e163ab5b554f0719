"""A Celery application. A worker learns its broker, its queue and the queue's type from the environment."""

import os
import time
from pathlib import Path

from celery import Celery, shared_task
from kombu import Exchange, Queue


def make_app(url, name, queue_type):
    app = Celery(name, broker=url, backend="rpc://", set_as_current=False)
    arguments = {"x-queue-type": "quorum"} if queue_type == "quorum" else {"x-max-priority": 9}
    app.conf.update(
        broker_transport_options={"confirm_publish": True},
        control_exchange=name,
        event_exchange=f"{name}.events",
        task_acks_late=True,
        task_default_exchange=name,
        task_default_exchange_type="topic",
        task_default_queue=name,
        task_default_routing_key=name,
        task_queues=[Queue(name, Exchange(name, type="topic"), routing_key=name, queue_arguments=arguments)],
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
    )
    return app


@shared_task(name="add")
def add(left, right):
    return left + right


@shared_task(name="clock")
def clock():
    return time.time()


@shared_task(name="fail_twice", bind=True)
def fail_twice(task):
    if task.request.retries < 2:
        raise task.retry(countdown=1)
    return task.request.retries


@shared_task(name="hang_once", bind=True)
def hang_once(task, marker):
    if not Path(marker).exists():
        Path(marker).touch()
        time.sleep(600)
    return task.request.delivery_info["redelivered"]


if "TASKS_URL" in os.environ:
    app = make_app(os.environ["TASKS_URL"], os.environ["TASKS_QUEUE"], os.environ["TASKS_QUEUE_TYPE"])

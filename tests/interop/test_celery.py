"""Real Celery workers, each with one process and a prefetch of 1, on classic and on quorum queues."""

import os
import signal
import subprocess
import sys
import time

import pytest

from programs.celery_tasks import make_app
from support import PATIENCE_SECONDS, PROGRAMS, wait_until


@pytest.fixture(params=["classic", "quorum"])
def queue_type(request):
    return request.param


@pytest.fixture
def app(broker, name, queue_type):
    with make_app(broker.url, name, queue_type) as made:
        yield made


def kill(worker):
    if worker.returncode is None:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


@pytest.fixture
def start_worker(broker, name, queue_type, tmp_path):
    workers = []
    settings = {"TASKS_URL": broker.url, "TASKS_QUEUE": name, "TASKS_QUEUE_TYPE": queue_type, "C_FORCE_ROOT": "1"}
    log = tmp_path / "workers.log"
    log.touch()

    def start(*options):
        command = [sys.executable, "-m", "celery", "--app", "celery_tasks", "worker", "--concurrency", "1"]
        command += ["--hostname", f"worker{len(workers)}@test", "--loglevel", "info", "--logfile", log]
        command += options or ["--without-mingle"]
        workers.append(subprocess.Popen(command, cwd=PROGRAMS, env=os.environ | settings, start_new_session=True))
        wait_until(lambda: log.read_text().count("@test ready."), len(workers))
        return workers[-1]

    yield start
    for worker in workers:
        kill(worker)
    print(log.read_text())


def result_of(task):
    return task.get(timeout=PATIENCE_SECONDS)


def test_results_come_back_and_the_worker_answers_a_ping(app, start_worker):
    start_worker("--heartbeat-interval", "1")
    tasks = [app.send_task("add", (number, 1)) for number in range(10)]
    assert [result_of(task) for task in tasks] == list(range(1, 11))
    assert app.control.inspect(timeout=PATIENCE_SECONDS, limit=1).ping() == {"worker0@test": {"ok": "pong"}}


def test_a_task_is_run_again_when_its_worker_is_killed(app, start_worker, tmp_path):
    marker = tmp_path / "started"
    doomed = start_worker()
    task = app.send_task("hang_once", (str(marker),))
    wait_until(marker.exists)
    kill(doomed)
    start_worker()
    assert result_of(task) is True


def test_countdowns_and_retries_wait_their_time(app, start_worker):
    start_worker()
    sent = time.time()
    assert result_of(app.send_task("clock", countdown=3)) >= sent + 2.9
    assert result_of(app.send_task("fail_twice")) == 2


def test_a_countdown_task_does_not_hold_up_the_next(app, start_worker, broker, queue_type):
    if (broker.name, queue_type) == ("RabbitMQ", "classic"):
        pytest.skip("RabbitMQ does not apply Celery's raised prefetch to a running consumer, so the worker stalls")
    start_worker()
    app.send_task("clock", countdown=3600)
    assert result_of(app.send_task("add", (2, 3))) == 5


def test_an_urgent_task_overtakes_the_backlog(app, start_worker):
    routine = [app.send_task("clock", priority=1) for _ in range(3)]
    urgent = app.send_task("clock", priority=8)
    start_worker()
    assert result_of(urgent) < min(result_of(task) for task in routine)


def test_a_monitor_sees_the_events_of_a_task(app, start_worker):
    seen = []

    def note(event):
        if event["type"].startswith("task-"):
            seen.append(event["type"])
        receiver.should_stop = event["type"] == "task-succeeded"

    start_worker()
    with app.connection_for_read() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": note})
        receiver.on_consume_ready = lambda *_, **__: app.send_task("add", (1, 1))
        receiver.capture(timeout=PATIENCE_SECONDS)
    assert seen == ["task-received", "task-started", "task-succeeded"]

"""The course's checks tell each step from the one before, and pika's work queue runs on the finished broker."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lib.brokers import ROOT, free_port
from support import wait_until

COURSE = ROOT / "docs/course"


@pytest.fixture(scope="module")
def artifacts():
    """The files that Cargo makes for the example and for each crate that it uses, by name."""
    command = ["cargo", "build", "--locked", "--example", "course", "--message-format", "json"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return {it["target"]["name"]: Path(it["filenames"][0]) for it in messages if it["reason"] == "compiler-artifact"}


@pytest.fixture
def check(artifacts, tmp_path):
    """Compiles a broker, checks it up to a step, and returns the last line of the verdict."""

    def run(source, step):
        command = ["rustc", "-", "--edition", "2024", "-o", tmp_path / "broker", "-C", "strip=debuginfo"]
        command += [f"--extern={name}={artifacts[name]}" for name in ("leveret", "mio", "slab")]
        subprocess.run([*command, "-L", artifacts["mio"].parent], input=source, text=True, check=True)
        command = [sys.executable, COURSE / "check.py", str(step), tmp_path / "broker"]
        result = subprocess.run(command, text=True, stdout=subprocess.PIPE, check=False)
        assert (result.returncode == 0) == ("FAILED" not in result.stdout)
        return result.stdout.splitlines()[-1]

    return run


def solution(step):
    return subprocess.check_output([sys.executable, COURSE / "solution.py", str(step)], text=True)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("step", range(1, 9))
def test_a_check_fails_without_its_step_and_the_earlier_ones_pass(check, step):
    source = solution(step - 1) if step > 1 else "fn main() {}"
    assert check(source, step).startswith(f"FAILED step {step},")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("file.sync_data()?;", "cannot be synced"), ("file.set_len(whole_size as u64)?;", "FAILED step 8")],
)
def test_the_last_check_notices_a_careless_log(check, line, complaint):
    assert complaint in check(solution(8).replace(line, ""), 8)


def test_the_finished_broker_passes_every_check(artifacts):
    subprocess.run([sys.executable, COURSE / "check.py", "8", artifacts["course"]], check=True)


def test_the_work_queue_lesson_runs_on_the_finished_broker(artifacts, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(COURSE)
    from check import is_listening

    port, lessons = free_port(), ROOT / "docs/lessons"
    with subprocess.Popen([artifacts["course"], str(port), tmp_path / "log"]) as broker:
        try:
            wait_until(lambda: is_listening(port))
            command = [sys.executable, lessons / "work_queue.py", f"amqp://127.0.0.1:{port}"]
            printed = subprocess.check_output(command, text=True)
        finally:
            broker.kill()
    assert re.search(rf"python work_queue.py\n{re.escape(printed)}```", (lessons / "README.md").read_text())

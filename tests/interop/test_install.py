"""Each way of installing Leveret gives, outside the checkout, a broker that runs the README's work queue."""

import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from lib.brokers import ROOT
from lib.install import debian_packages
from lib.manifest import PACKAGE

WORK_QUEUE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
TWO_TESTS = """
import pika, pytest

@pytest.mark.parametrize("round", [1, 2])
def test_each_test_has_a_new_broker(leveret_url, round):
    channel = pika.BlockingConnection(pika.URLParameters(leveret_url)).channel()
    channel.confirm_delivery()
    assert channel.queue_declare("tasks", durable=True).method.message_count == 0
    channel.basic_publish("", "tasks", b"resize")
"""


@pytest.fixture(autouse=True)
def outside_the_checkout(pytestconfig, monkeypatch, tmp_path):
    if pytestconfig.getoption("rabbitmq"):
        pytest.skip("these are Leveret's packages")
    monkeypatch.chdir(tmp_path)


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def package(kind):
    return run(ROOT / "scripts/package", "--out", "dist", kind).strip()


def assert_runs_the_work_queue(*command):
    with subprocess.Popen([*command, "--data-dir", "data", "--port", "0"], stdout=subprocess.PIPE, text=True) as broker:
        try:
            port = urlsplit(broker.stdout.readline().split()[0]).port
            # The program is unchanged. Only pika's default port is, since 5672 may be taken.
            prelude = f"import pika; pika.connection.Parameters.DEFAULT_PORT = {port}\n"
            assert run(sys.executable, "-c", prelude + WORK_QUEUE) == "working on b'resize'\n"
        finally:
            broker.terminate()
    assert broker.returncode == 0


def cargo_install(*source):
    """An unoptimised build shows as much, in a fraction of the time."""
    quick = ["--debug", "--target-dir", ROOT / "target/install"]
    environment = os.environ | {"CARGO_INCREMENTAL": "0", "CARGO_PROFILE_DEV_DEBUG": "false"}
    run("cargo", "install", "--locked", "--root", "installed", *quick, *source, env=environment)
    return "installed/bin/leveret"


def test_the_wheel_puts_leveret_on_the_path_and_gives_pytest_a_fixture(monkeypatch):
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    python = Path("venv/bin/python").absolute()
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", package("wheel"))

    Path("test_program.py").write_text(TWO_TESTS, "utf-8")
    # pika and pytest are borrowed from this environment. The variable is one that a developer may well have set.
    environment = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib"), "RABBITMQ_DEFAULT_USER": "ann"}
    assert "2 passed" in run(python, "-m", "pytest", "-q", env=environment)

    monkeypatch.setenv("PATH", str(python.parent))
    assert_runs_the_work_queue("leveret")


def test_the_debian_package_sets_up_a_service_and_can_be_purged(tmp_path):
    debian_packages(
        {"fakeroot": "fakeroot", "init-system-helpers": "deb-systemd-helper", "passwd": "/usr/sbin/useradd"}
    )
    root = tmp_path / "root"  # The package goes into an empty system of its own, so this machine is not changed.
    for directory in ("etc", "var/lib/dpkg", "var/log"):
        (root / directory).mkdir(parents=True)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    dpkg = [
        "fakeroot",
        "dpkg",
        f"--root={root}",
        f"--log={root}/var/log/dpkg.log",
        "--force-script-chrootless",
        "--force-depends",
    ]
    environment = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    run(*dpkg, "--install", package("deb"), env=environment)

    enabled = root / "etc/systemd/system/multi-user.target.wants/leveret.service"
    assert enabled.is_symlink()
    assert (root / "etc/passwd").read_text("utf-8").startswith("leveret:")
    unit = (root / "usr/lib/systemd/system/leveret.service").read_text("utf-8")
    program, settings = re.search(r"^ExecStart=/(\S+) .*--config /(\S+)", unit, re.M).groups()
    assert (root / settings).stat().st_mode & 0o777 == 0o640
    assert_runs_the_work_queue(root / program, "--config", root / settings)

    run(*dpkg, "--purge", "leveret", env=environment)
    assert not enabled.is_symlink()
    assert not (root / program).exists()


@pytest.mark.timeout(900)
def test_the_packaged_crate_installs(tmp_path):
    run("cargo", "package", "--locked", "--no-verify", "--allow-dirty", "--target-dir", tmp_path, cwd=ROOT)
    name = f"leveret-{PACKAGE['version']}"
    with tarfile.open(f"package/{name}.crate") as crate:
        crate.extractall(filter="data")
    assert_runs_the_work_queue(cargo_install("--path", name))


@pytest.mark.timeout(900)
def test_the_last_commit_installs_from_a_git_url():
    assert_runs_the_work_queue(cargo_install("--git", ROOT.as_uri(), "leveret"))

"""Runs a Leveret or a RabbitMQ as a child process, on loopback.

A broker keeps its ports and its directory for life, so clients find it again after a restart.

    with Leveret(directory, flags=["--in-memory"]) as broker:
        connect(broker.url)
"""

import functools
import getpass
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "leveret-peers"
RABBITMQ_VERSION = "4.2.5"
CONDA_PACKAGES = {"rabbitmq": f"rabbitmq-server={RABBITMQ_VERSION}", "mosquitto": "mosquitto=2.0.20"}
PATIENCE_SECONDS = 600  # RabbitMQ may take minutes to recover a long quorum queue.
HTTP_HEADERS = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q=", "Content-Type": "application/json"}  # guest:guest

# Below the ephemeral range, where a client's own socket could take a port while its broker restarts.
PORTS = range(22100, 23000)
_port_claims: list[socket.socket] = []


def free_port() -> int:
    """Returns a TCP port that nothing listens on and that no other caller, in any process, will be given."""
    for port in random.sample(PORTS, len(PORTS)):
        # Holding the UDP port of the same number is the claim; it lapses when this process ends.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port
    sys.exit(f"no free port from {PORTS[0]} to {PORTS[-1]}")


@contextmanager
def scratch_directory(purpose: str) -> Iterator[Path]:
    """Not in /tmp, which may be memory, where a sync costs nothing."""
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{purpose}-", dir=ROOT / "target") as directory:
        yield Path(directory)


@functools.cache
def leveret_binary() -> Path:
    """Returns the binary that $LEVERET names, or else builds the release binary."""
    if prebuilt := os.environ.get("LEVERET"):
        if not (found := shutil.which(prebuilt)):
            sys.exit(f"LEVERET={prebuilt} is not an executable file")
        return Path(found).absolute()
    if subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=False).returncode:
        sys.exit("could not build Leveret")
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/leveret"


def conda_prefix(name: str) -> Path:
    """Returns where one of CONDA_PACKAGES is installed, which happens on first use."""
    prefix = CACHE / name
    if not any(prefix.glob(f"bin/{name}*")):
        if not shutil.which("micromamba"):
            sys.exit(f"{name} is installed from conda-forge: put micromamba on the PATH")
        install = ["micromamba", "create", "-q", "-y", "-p", str(prefix), "-c", "conda-forge", CONDA_PACKAGES[name]]
        subprocess.run(install, stdout=sys.stderr, check=True)
    return prefix


def rabbitmq_programs() -> Path:
    """Returns the directory of RabbitMQ's and Erlang's programs."""
    return conda_prefix("rabbitmq") / "bin"


def port_mapper(port: int) -> subprocess.Popen[bytes]:
    """Starts Erlang's port mapper. Left to itself, Erlang starts it as a daemon that outlives the broker."""
    return subprocess.Popen([rabbitmq_programs() / "epmd", "-address", "127.0.0.1", "-port", str(port)])


class Broker(ABC):
    """One broker. `config` holds rabbitmq.conf keys, and `launcher` is a command prefix such as `taskset -c 0`."""

    name: str
    ready_mark: bytes

    def __init__(self, directory: Path, config: Mapping[str, object] | None, launcher: Sequence[str]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory.resolve()
        self.config = dict(config or {})
        self.launcher = list(launcher)
        self.port = free_port()
        self.http_port = self.metrics_port = free_port()
        self.mqtt_port = free_port()
        self.stomp_port = free_port()
        self.log = self.directory / "output.log"
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@127.0.0.1:{self.port}/%2F"

    @property
    def mqtt_url(self) -> str:
        return f"mqtt://127.0.0.1:{self.mqtt_port}"

    def url_for(self, protocol: str) -> str:
        """Takes the scheme by which `leveret bench` knows a protocol."""
        urls = {"mqtt": self.mqtt_url, "stomp": f"stomp://127.0.0.1:{self.stomp_port}"}
        return urls.get(protocol, self.url.replace("amqp", protocol, 1))

    @property
    def http_url(self) -> str:
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def metrics_url(self) -> str:
        return f"http://127.0.0.1:{self.metrics_port}/metrics"

    @property
    def pid(self) -> int:
        if not self.process:
            raise RuntimeError(f"{self.name} is not running")
        return self.process.pid

    @abstractmethod
    def prepare(self) -> tuple[list[str], dict[str, str]]:
        """Writes the configuration. Returns the command that serves, and what it adds to the environment."""

    @abstractmethod
    def ctl(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Runs a rabbitmqctl command and captures its output."""

    def request(self, verb: str, path: str, body: object = None) -> bytes:
        """Calls the HTTP API as guest. A body that is not bytes is sent as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = Request(self.http_url + path, data, HTTP_HEADERS, method=verb)
        with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_SECONDS) as response:
            return bytes(response.read())

    def write_config(self, config: Mapping[str, object]) -> str:
        path = self.directory / "rabbitmq.conf"
        path.write_text("".join(f"{key} = {value}\n" for key, value in config.items()), "utf-8")
        return str(path)

    def start(self) -> None:
        """Returns once the broker says that it is ready."""
        command, environment = self.prepare()
        with self.log.open("ab") as log:
            log_start = log.tell()
            self.process = subprocess.Popen(
                [*self.launcher, *command],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            while self.ready_mark not in self.log.read_bytes()[log_start:]:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{self.name} did not start:\n{self.log_tail()}")
                time.sleep(0.005)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Sends SIGTERM and waits. Raises unless the broker, which may have crashed earlier, exits with 0."""
        if not self.process:
            return
        try:
            self.process.terminate()
            status = self.process.wait(PATIENCE_SECONDS)
        finally:
            self.kill()
        if status:
            raise RuntimeError(f"{self.name} exited with status {status}:\n{self.log_tail()}")

    def kill(self) -> None:
        """Sends SIGKILL and waits."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def wait(self) -> int:
        """Returns the exit status once the broker has ended by itself."""
        return self.process.wait() if self.process else 0

    def restart(self) -> None:
        self.stop()
        self.start()

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text("utf-8", "replace").splitlines()[-40:])

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Leveret(Broker):
    name = "Leveret"
    ready_mark = b"ready:"

    def __init__(
        self,
        directory: Path,
        *,
        config: Mapping[str, object] | None = None,
        flags: Sequence[str] = (),
        mqtt: bool = False,
        launcher: Sequence[str] = (),
        binary: Path | None = None,
    ) -> None:
        super().__init__(directory, config, launcher)
        self.binary = binary or leveret_binary()
        self.flags = list(flags)
        self.serves_mqtt = mqtt
        self.data_directory = self.directory / "data"

    def prepare(self) -> tuple[list[str], dict[str, str]]:
        command = [str(self.binary), "--port", str(self.port), "--http-port", str(self.http_port), *self.flags]
        if "--in-memory" not in self.flags:
            command += ["--data-dir", str(self.data_directory)]
        if self.serves_mqtt:
            command += ["--mqtt-port", str(self.mqtt_port)]
        if self.config:
            command += ["--config", self.write_config(self.config)]
        return command, {"RUST_LOG": "info"}  # A quieter level would hide the ready line.

    def ctl(self, *words: str) -> subprocess.CompletedProcess[str]:
        command = [str(self.binary), "ctl", "--data-dir", str(self.data_directory), *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class Mosquitto(Broker):
    """It serves only `mqtt_port`, and saves its sessions when it is stopped."""

    name = "Mosquitto"
    ready_mark = b" running"

    def __init__(self, directory: Path, *, launcher: Sequence[str] = ()) -> None:
        super().__init__(directory, None, launcher)

    def prepare(self) -> tuple[list[str], dict[str, str]]:
        lines = [
            f"listener {self.mqtt_port} 127.0.0.1",
            f"user {getpass.getuser()}",
            f"persistence_location {self.directory}/",
            *("persistence true", "allow_anonymous true", "connection_messages false"),
            *("max_queued_messages 0", "max_inflight_messages 1000", "set_tcp_nodelay true"),
        ]
        (path := self.directory / "mosquitto.conf").write_text("\n".join([*lines, ""]), "utf-8")
        return [str(conda_prefix("mosquitto") / "sbin/mosquitto"), "-c", str(path)], {}

    def ctl(self, *words: str) -> subprocess.CompletedProcess[str]:
        raise RuntimeError("Mosquitto has no rabbitmqctl")


class RabbitMQ(Broker):
    name = "RabbitMQ"
    ready_mark = b"Server startup complete"

    def __init__(
        self,
        directory: Path,
        *,
        config: Mapping[str, object] | None = None,
        plugins: Sequence[str] = ("rabbitmq_management",),
        launcher: Sequence[str] = (),
    ) -> None:
        super().__init__(directory, config, launcher)
        self.plugins = list(plugins)
        self.node_name = "rabbit@localhost"
        self.metrics_port = free_port()
        self.distribution_port = free_port()
        self.port_mapper_port = free_port()
        self.port_mapper: subprocess.Popen[bytes] | None = None
        self.environment_file = self.directory / "environment.json"

    def listeners(self) -> dict[str, object]:
        config: dict[str, object] = {
            "listeners.tcp.default": f"127.0.0.1:{self.port}",
            "distribution.listener.interface": "127.0.0.1",
        }
        if "rabbitmq_stomp" in self.plugins:
            config["stomp.listeners.tcp.1"] = f"127.0.0.1:{self.stomp_port}"
        for plugin, port in (("management", self.http_port), ("prometheus", self.metrics_port)):
            if f"rabbitmq_{plugin}" in self.plugins:
                config |= {f"{plugin}.tcp.ip": "127.0.0.1", f"{plugin}.tcp.port": port}
        return config

    def prepare(self) -> tuple[list[str], dict[str, str]]:
        programs = rabbitmq_programs()
        plugins_file = self.directory / "plugins"
        plugins_file.write_text(f"[{','.join(self.plugins)}].\n", "utf-8")
        environment = {
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.port_mapper_port),
            "RABBITMQ_CONFIG_FILE": self.write_config(self.listeners() | self.config),
            "RABBITMQ_DIST_PORT": str(self.distribution_port),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(plugins_file),
            "RABBITMQ_LOG_BASE": str(self.directory),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_MNESIA_BASE": str(self.directory / "data"),
            "RABBITMQ_NODENAME": self.node_name,
            "RUNNING_UNDER_SYSTEMD": "true",  # The start script then execs, so `pid` is the Erlang machine's.
        }
        self.environment_file.write_text(json.dumps(environment), "utf-8")
        self.start_port_mapper()
        return [str(programs / "rabbitmq-server")], environment

    def start_port_mapper(self) -> None:
        self.port_mapper = port_mapper(self.port_mapper_port)

    def kill(self) -> None:
        super().kill()
        if self.port_mapper:
            self.port_mapper.kill()
            self.port_mapper.wait()
            self.port_mapper = None

    def ctl(self, *words: str) -> subprocess.CompletedProcess[str]:
        environment = os.environ | json.loads(self.environment_file.read_text("utf-8"))
        return subprocess.run(["rabbitmqctl", *words], env=environment, capture_output=True, text=True, check=False)

"""Installs pinned clients and linters outside the tree, once for each set of pins."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from .brokers import CACHE


def _run(*command: str | Path, directory: Path | None = None) -> None:
    if subprocess.call(command, cwd=directory, stdout=sys.stderr):
        sys.exit(f"could not install: {' '.join(map(str, command))} failed")


def _cached(kind: str, pins: bytes, install: Callable[[Path], None]) -> Path:
    directory = CACHE / f"{kind}-{hashlib.sha256(pins).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete := directory / "complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            install(directory)
            complete.touch()
    return directory


def python_packages(requirements: Path) -> Path:
    """Returns the `bin` directory of a virtual environment that holds `requirements`."""

    def install(directory: Path) -> None:
        _run(sys.executable, "-m", "venv", directory)
        _run(directory / "bin/pip", "install", "--quiet", "--disable-pip-version-check", "-r", requirements)

    return _cached("python", sys.version.encode() + requirements.read_bytes(), install) / "bin"


def node_packages(package: Path) -> Path:
    """Returns a `node_modules` directory, for NODE_PATH, that holds what the lock file in `package` names."""
    debian_packages({"nodejs": "node", "npm": "npm"})

    def install(directory: Path) -> None:
        for name in ("package.json", "package-lock.json"):
            shutil.copy(package / name, directory)
        _run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", directory=directory)

    return _cached("node", (package / "package-lock.json").read_bytes(), install) / "node_modules"


def debian_packages(provides: Mapping[str, str]) -> None:
    """Installs each package whose program, or file given by an absolute path, is missing. Only root may."""
    missing = [
        package
        for package, item in provides.items()
        if not (Path(item).exists() if item.startswith("/") else shutil.which(item))
    ]
    if not missing:
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(f"first install these Debian packages, or their equivalents: {' '.join(missing)}")
    _run("apt-get", "update", "-qq")
    _run("env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qqy", "--no-install-recommends", *missing)


def conda_packages(*packages: str) -> Path:
    """Returns a prefix that holds these packages of conda-forge, without their dependencies."""

    def install(directory: Path) -> None:
        if not shutil.which("micromamba"):
            sys.exit(f"{packages[0]} is installed from conda-forge: put micromamba on the PATH")
        _run("micromamba", "create", "-qy", "--no-deps", "-p", directory / "env", "-c", "conda-forge", *packages)

    return _cached("conda", " ".join(packages).encode(), install) / "env"


def debian_programs(package: str) -> Path:
    """Returns the `bin` directory of a Debian package that is only unpacked, since installing it starts a service."""

    def install(directory: Path) -> None:
        if not shutil.which("apt-get"):
            sys.exit(f"{package} is taken from Debian's packages, and there is no apt-get")
        if os.geteuid() == 0:
            _run("apt-get", "update", "-qq")
        _run("apt-get", "download", "-qq", package, directory=directory)
        _run("dpkg-deb", "--extract", *directory.glob("*.deb"), directory)

    return _cached("debian", package.encode(), install) / "usr/bin"


def _cargo_install(directory: Path, *source: str | Path) -> None:
    """Without optimisation, so that it builds quickly."""
    options = ["--quiet", "--locked", "--debug", "--config", "profile.dev.debug=false", "--root", str(directory)]
    _run("cargo", "install", *options, *source, directory=directory)


def crate_programs(crate: str) -> Path:
    """Returns a `bin` directory with the programs of a published crate, given as NAME@VERSION."""
    return _cached("crate", crate.encode(), lambda directory: _cargo_install(directory, crate)) / "bin"


def rust_programs(package: Path) -> Path:
    """Returns a `bin` directory with the programs of the package in this directory."""

    def install(directory: Path) -> None:
        _cargo_install(directory, "--path", package, "--target-dir", directory / "target")
        shutil.rmtree(directory / "target")

    sources = b"".join(path.read_bytes() for path in sorted(package.iterdir()) if path.is_file())
    return _cached("rust", sources, install) / "bin"

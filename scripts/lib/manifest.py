"""What the scripts read from Cargo.toml."""

import tomllib

from .brokers import ROOT

_MANIFEST = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))
PACKAGE: dict[str, str] = _MANIFEST["package"]
FEATURES: list[str] = [name for name in _MANIFEST["features"] if name != "default"]

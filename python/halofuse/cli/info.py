"""`halofuse info`."""

from __future__ import annotations

import json
import platform
from dataclasses import asdict
from importlib import metadata

import halofuse
from halofuse.cli.console import Console
from halofuse.cli.errors import Status
from halofuse.cli.workers import usable_cores

_PACKAGES = (
    "NumPy",
    "torch",
    "Pillow",
    "imagecodecs",
    "tifffile",
    "OpenEXR",
    "simplejpeg",
    "nibabel",
    "lpips",
)


def _version(distribution: str) -> str | None:
    """From its metadata, since importing torch takes seconds."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _state(backend: halofuse.Backend) -> str:
    state = "available" if backend.available else "unavailable" if backend.built else "not built"
    return f"{state}: {backend.detail}"


def info(as_json: bool, console: Console) -> Status:
    found = halofuse.backends()
    versions = {
        "halofuse": halofuse.__version__,
        "Python": platform.python_version(),
        **{name: _version(name) for name in _PACKAGES},
    }
    if as_json:
        document = {
            **asdict(found),
            "platform": platform.platform(),
            "cores": usable_cores(),
            "versions": {name.lower(): version for name, version in versions.items()},
        }
        console.write((json.dumps(document, indent=2) + "\n").encode())
        return Status.OK
    lines = {
        "CPU": f"available: {usable_cores()} cores",
        "CUDA": _state(found.cuda),
        "Metal": _state(found.metal),
        "Instruction set": f"{found.instruction_set} (of {', '.join(found.instruction_sets)})",
        "Platform": platform.platform(),
        **{name: version or "not installed" for name, version in versions.items()},
    }
    for label, text in lines.items():
        console.print(f"{label:<17}{text}")
    return Status.OK

"""`halofuse info`."""

from __future__ import annotations

import json
import platform
from dataclasses import asdict
from importlib import metadata

import halofuse
from halofuse._base.backends import KernelCache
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
    return f"{'available' if backend.available else 'unavailable'}: {backend.detail}"


def _contents(cache: KernelCache) -> str:
    held = f"{cache.kernels} kernels, {cache.bytes / 2**20:.1f} of {cache.most_bytes >> 20} MB"
    return f"{cache.folder}: {held}" + (f"; adds none: {cache.obstacle}" if cache.obstacle else "")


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
        "HIP": _state(found.hip),
        "Metal": _state(found.metal),
        "Kernel cache": _contents(found.cache),
        "Instruction set": f"{found.instruction_set} (of {', '.join(found.instruction_sets)})",
        "Platform": platform.platform(),
        **{name: version or "not installed" for name, version in versions.items()},
    }
    for label, text in lines.items():
        console.print(f"{label:<17}{text}")
    return Status.OK

"""Builds the library that stands in for NVIDIA's driver and compiler, and runs kernels on the CPU."""

import functools
import hashlib
import platform
import subprocess
from pathlib import Path

from filelock import FileLock

FOLDER = Path(__file__).parent.parent / "emulation"
CACHE = Path(__file__).parents[2] / "build" / "emulation"


def is_supported():
    return platform.system() == "Linux" and platform.machine() == "x86_64"


@functools.cache
def library():
    files = sorted(path for path in FOLDER.rglob("*") if path.is_file())
    cache = CACHE / hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
    built = cache / "libemulation.so"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "library.lock"):
        if not built.exists():
            sources = [*FOLDER.glob("*.cpp"), *FOLDER.glob("cuda/*.cpp")]
            places = [f'-DEMULATION_FOLDER="{FOLDER}"', f'-DEMULATION_CACHE="{cache}"']
            command = ["c++", "-std=c++20", "-O2", "-fPIC", "-shared", *places, *sources]
            subprocess.run([*command, "-o", built.with_suffix(".new")], check=True)
            built.with_suffix(".new").rename(built)
    return built


def environment():
    """What makes a process take the stand-ins."""
    return {"HALOFUSE_CUDA_DRIVER": str(library()), "HALOFUSE_NVRTC": str(library())}

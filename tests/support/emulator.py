"""Builds the library that stands in for the GPUs' drivers and compilers, and runs on the CPU."""

import functools
import hashlib
import os
import platform
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

FOLDER = Path(__file__).parent.parent / "emulation"
CACHE = Path(__file__).parents[2] / "build" / "emulation"


def is_supported():
    return platform.system() == "Linux" and platform.machine() == "x86_64"


def clang():
    if found := shutil.which(os.environ.get("CLANG", "clang")):
        return found
    raise RuntimeError(
        "Emulating a GPU needs Clang 14 or later, as `clang` or in $CLANG (apt-get install clang). "
        "HALOFUSE_TEST_BACKENDS=cpu runs the suite without it."
    )


@functools.cache
def library():
    sources = sorted(FOLDER.rglob("*.cpp"))
    files = [*sources, *sorted(FOLDER.rglob("*.h"))]
    cache = CACHE / hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
    built = cache / "libemulation.so"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "library.lock"):
        if not built.exists():
            places = [f'-DEMULATION_FOLDER="{FOLDER}"', f'-DEMULATION_CACHE="{CACHE}/programs"']
            command = ["c++", "-std=c++20", "-O2", "-fPIC", "-shared", *places, *sources]
            command += ["-fno-semantic-interposition", "-Wl,-Bsymbolic-functions"]
            subprocess.run([*command, "-o", built.with_suffix(".new")], check=True)
            built.with_suffix(".new").rename(built)
    return built


def environment():
    """What makes a process take the stand-ins."""
    variables = ("CUDA_DRIVER", "NVRTC", "HIP_RUNTIME", "HIPRTC")
    # That compiler only hands the text back, which is not worth keeping.
    return {f"HALOFUSE_{name}": str(library()) for name in variables} | {"HALOFUSE_CACHE_MB": "0"}

"""The back ends read their environment once, so these tests run their programs in new processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support import emulator

STAND_INS = ("CUDA_DRIVER", "NVRTC", "HIP_RUNTIME", "HIPRTC")


@pytest.fixture
def run(tmp_path):
    """Runs a program with a cache of the test's own, and the stand-ins that are named."""

    def run(program, stand_ins=(), timeout=900, **settings):
        if stand_ins and not emulator.is_supported():
            pytest.skip("the stand-ins need Linux on x86-64")
        unwanted = [f"HALOFUSE_{name}" for name in (*STAND_INS, "CACHE_MB", "TEST_BACKENDS")]
        environment = {name: value for name, value in os.environ.items() if name not in unwanted}
        settings = {name: emulator.library() for name in stand_ins} | settings
        environment |= {f"HALOFUSE_{name}": str(value) for name, value in settings.items()}
        environment["HALOFUSE_CACHE_DIR"] = str(tmp_path)
        environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
        command = [sys.executable, "-c", "import torch, halofuse\n" + textwrap.dedent(program)]
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=timeout, check=False
        )
        assert done.returncode == 0, done.stderr[-6000:]
        return done.stdout

    return run

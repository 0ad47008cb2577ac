"""Starts the tests under ranks/, with a pytest on every rank. They talk on loopback alone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the launcher is for POSIX systems")
RANKS = Path(__file__).parent / "ranks"


def torchrun(ranks, backend, *files):
    __tracebackhide__ = True
    launcher = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
    ]
    # A rank stops at its first failure, and torchrun then ends the others.
    worker = ["-m", "pytest", "-xq", "--tb=short", "-pno:cacheprovider", f"--confcutdir={RANKS}"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {
        **os.environ,
        "HALOFUSE_TEST_PROCESS_GROUP": backend,
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        **({"CUDA_VISIBLE_DEVICES": ""} if backend == "gloo" else {}),
    }
    command = [*launcher, *worker, *(RANKS / file for file in files)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            output = process.communicate(timeout=600)[0]
        finally:
            process.terminate()  # Unlike a kill, this lets torchrun end its ranks.
    assert process.returncode == 0, output
    assert output.count(" passed") == ranks, output


def test_sharded_images_and_volumes_on_four_ranks():
    kinds = "values", "volumes", "correlation", "errors"
    torchrun(4, "gloo", *(f"sharded_{kind}.py" for kind in kinds))


def test_data_parallel_training_on_two_ranks():
    torchrun(2, "gloo", "data_parallel.py", "fully_sharded.py", "docstring_examples.py")


@pytest.mark.large
def test_one_nccl_rank(cuda):
    if cuda.name == "cuda-general":
        pytest.skip("the ranks choose their own kernels")
    torchrun(1, "nccl", "on_one_gpu.py")

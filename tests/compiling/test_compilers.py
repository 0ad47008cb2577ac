"""The vendors' own compilers take every kernel. The stand-in driver accepts their code, and skips
the launch, so no GPU is needed. With HALOFUSE_TEST_COMPILERS=all, none may be missing."""

import ctypes.util
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import covering
from support.metal_executor import shaders_of

pytestmark = pytest.mark.compilers

SOURCES = Path(__file__).parents[2] / "src"
EVERY_KERNEL = """
    from support import covering, host
    with host.cpu_tensors_on("{device}"), host.first_uses_unchecked():
        for name in {calls}:
            covering.launch(name)
    print(halofuse.backends().{device}.detail)
"""


def lacking(what):
    (pytest.fail if os.environ.get("HALOFUSE_TEST_COMPILERS") == "all" else pytest.skip)(what)


def nvrtc(major):
    package = {12: "nvidia-cuda-nvrtc-cu12", 13: "nvidia-cuda-nvrtc"}[major]
    try:
        files = importlib.metadata.files(package)
    except importlib.metadata.PackageNotFoundError:
        files = []
    found = [file.locate() for file in files if file.name == f"libnvrtc.so.{major}"]
    return found[0] if found else lacking(f"needs the package {package}")


def hiprtc():
    """Before ROCm 6 it was a part of the runtime."""
    found = ctypes.util.find_library("hiprtc") or ctypes.util.find_library("amdhip64")
    return os.environ.get("HALOFUSE_TEST_HIPRTC") or found or lacking("needs hipRTC")


def assert_covered(cache, but_tuned=False):
    """Each type that the host's source names in a string must be in the end of some program."""
    programs = [entry.read_bytes().decode("latin-1") for entry in cache.glob("kernels/*")]
    compiled = "".join(program.rpartition("namespace configured {")[2] for program in programs)
    source = "".join(path.read_text("utf-8") for path in SOURCES.rglob("*.cpp"))
    after_portable_header = r'\.h",\s*(?!"cuda::)' if but_tuned else ""
    named = set(re.findall(after_portable_header + r'"((?:[a-z_]+::)+[A-Z]\w*)', source))
    assert len(named) > 15
    assert {name for name in named if name not in compiled} == set(), "add to support/covering.py"


@pytest.mark.parametrize(
    ("capability", "major", "options"),
    [(75, 12, "-Ofc=max"), (86, 12, ""), (90, 13, ""), (120, 13, "-Ofc=max")],
)
def test_nvrtc(run, tmp_path, capability, major, options):
    """Under a driver for CUDA 12, the search must pass over any 13 that torch has brought.

    Each compiler optimises for one architecture. For the other it only generates code, which still
    finds an instruction that the GPU lacks, or too much shared memory.
    """
    library = nvrtc(major)
    choice = {"TEST_DRIVER": 12000} if major == 12 else {"NVRTC": library}
    program = EVERY_KERNEL.format(device="cuda", calls=[*covering.CALLS])
    settings = {"TEST_CAPABILITY": capability, "COMPILER_OPTIONS": options, **choice}
    detail = run(program, ["CUDA_DRIVER"], **settings)
    assert detail.startswith(f"sm_{capability}, by NVRTC {major}.")
    assert_covered(tmp_path, but_tuned=capability < 80)


def test_the_users_options_reach_the_compiler_and_its_cache(run):
    program = """
        from support import host
        with host.cpu_tensors_on("cuda"), host.first_uses_unchecked():
            halofuse.psnr(torch.zeros(4, 4), torch.ones(4, 4), data_range=1)
    """
    run(program, ["CUDA_DRIVER"], NVRTC=nvrtc(13))
    with pytest.raises(AssertionError, match="unrecognized option -no-such"):
        run(program, ["CUDA_DRIVER"], NVRTC=nvrtc(13), COMPILER_OPTIONS="-lineinfo -no-such")


@pytest.mark.parametrize(
    ("architecture", "calls"),
    [("gfx1030", covering.FEWEST_PORTABLE), ("gfx90a", [*covering.CALLS])],
    ids=["32-wide", "64-wide"],
)
def test_hiprtc(run, tmp_path, architecture, calls):
    program = EVERY_KERNEL.format(device="hip", calls=calls)
    stand_ins = ["CUDA_DRIVER", "HIP_RUNTIME"]
    run(program, stand_ins, HIPRTC=hiprtc(), TEST_ARCHITECTURE=architecture)
    assert_covered(tmp_path, but_tuned=True)
    for entry in tmp_path.glob("kernels/*"):
        assert f"amdgcn-amd-amdhsa--{architecture}".encode() in entry.read_bytes()


@pytest.fixture(scope="module")
def shaders():
    if sys.platform != "darwin":
        pytest.skip("needs macOS")
    calls = covering.CALLS
    return shaders_of(lambda: [covering.launch(name, has_float64=False) for name in calls])


@pytest.mark.parametrize("version", ["3.1", "3.2", "4.0", "4.1"])
def test_apples_metal_compiler(shaders, version, tmp_path):
    def errors_in(source):
        command = ["xcrun", "metal", f"-std=metal{version}", "-fno-fast-math", "-x", "metal"]
        command += ["-c", "-", "-o", tmp_path / "shader.air"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        return done.returncode and done.stderr

    if (refusal := errors_in("")) and version != "3.1":
        pytest.skip(refusal)
    for source, name in shaders.items():
        assert not errors_in(source), name


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs mps")
def test_every_metal_pipeline_is_made(shaders):
    for source, name in shaders.items():
        kernel = getattr(torch.mps.compile_shader(source), name)
        assert kernel.max_threads_per_threadgroup >= 256, name

"""What the build makes of each toolkit, GPU and driver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CMAKE = shutil.which("cmake", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
pytestmark = pytest.mark.skipif(CMAKE is None, reason="needs CMake")


def cmake(*arguments):
    done = subprocess.run([CMAKE, *arguments], capture_output=True, text=True, check=False)
    return done.returncode, " ".join(f"{done.stdout} {done.stderr}".split())


@pytest.fixture
def choose(tmp_path):
    script = tmp_path / "choose.cmake"
    script.write_text(
        f"""cmake_minimum_required(VERSION 3.24)
        include("{ROOT.as_posix()}/cmake/CudaChoice.cmake")
        halofuse_choose_architectures(nvcc ON architectures obstacle)
        message(STATUS "<${{architectures}}${{obstacle}}>")""",
        "utf-8",
    )

    def run():
        status, output = cmake("-P", script)
        assert status == 0, output
        return output[output.index("<") + 1 : output.index(">")]

    return run


@pytest.mark.parametrize(
    ("nvcc", "gpus", "expected"),
    [
        ("13.0", "8.6", "86"),
        ("13.0", "12.0 7.5 12.0", "75-real;120"),
        ("12.9", "7.0", "70"),
        ("13.0", "6.1 8.9", "89"),
        ("12.4", "12.0 8.6", "86-real;90"),
        ("13.0", "", "75-real;80-real;90;100-real;120-real"),
        ("12.4", "", "75-real;80-real;90"),
    ],
)
def test_the_gpus_present_are_built_for(machine, choose, nvcc, gpus, expected):
    machine(nvcc, gpus)
    assert choose() == expected


def test_torchs_list_comes_first_less_what_nvcc_lacks(machine, choose, monkeypatch):
    machine("13.0", "12.0")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "6.1 7.0 8.6 9.0a+PTX")
    assert choose() == "86-real;90"


@pytest.mark.parametrize(
    ("nvcc", "gpus", "driver", "reason"),
    [
        (None, "8.6", 550, "no nvcc was found"),
        ("11.7", "8.6", 550, "nvcc 11.7 is too old"),
        ("12.9", "6.1", 580, "compute capability 6.1, and the kernels need 7.0"),
        ("13.0", "7.0", 580, "nvcc 13.0 cannot compile for compute capability 7.0"),
        ("13.0", "8.6", 570, "needs driver 580 or later, and this one is 570"),
        ("12.4", "8.6", 515, "needs driver 525 or later, and this one is 515"),
    ],
)
def test_what_cannot_run_is_named(machine, choose, nvcc, gpus, driver, reason):
    machine(nvcc, gpus, driver)
    assert reason in choose()


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has no CUDA")
def test_the_library_keeps_the_reason_unless_cuda_was_demanded(machine, tmp_path):
    machine("12.9", "8.6")
    configure = ("-S", ROOT, "-B", tmp_path / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    status, output = cmake(*configure)
    assert status == 0, output
    commands = (tmp_path / "build" / "compile_commands.json").read_text("utf-8")
    assert "nvcc could not build a program" in commands
    assert ".cu" not in commands

    machine("11.7", "8.6")
    status, output = cmake(*configure, "-DHALOFUSE_CUDA=ON")
    assert status != 0
    assert "HALOFUSE_CUDA is ON, but nvcc 11.7 is too old" in output

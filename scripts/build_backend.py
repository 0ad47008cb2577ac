"""scikit-build-core as pip's build back end, with a CUDA compiler for a machine that has none.

Run as a script, it installs that compiler into the folder named, if one is needed. That is for
builds without isolation, which then put the folder on PYTHONPATH.
"""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403 - the hooks that need no change

Settings = dict[str, Any] | None

# PyPI has no nvcc for CUDA 12. What this one builds needs a recent driver, and a Turing or later.
NVCC = "cuda-toolkit[nvcc,cudart,cccl]==13.0.*"
LEAST_DRIVER = 580
LEAST_CAPABILITY = 7.5


def _output(command: Sequence[str | Path] | str, **options: Any) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def _wanted(settings: Settings) -> str:
    """ON, OFF or AUTO, as cmake/Cuda.cmake will read it."""
    word = (settings or {}).get("cmake.define.HALOFUSE_CUDA") or os.environ.get("HALOFUSE_CUDA")
    word = (word or "AUTO").upper()
    if sys.platform == "darwin" or word in ("OFF", "NO", "N", "FALSE", "0"):
        return "OFF"
    return "AUTO" if word == "AUTO" else "ON"


def _has_toolkit() -> bool:
    """Whether cmake/Cuda.cmake has been told of an nvcc, or will find one that is new enough."""
    if os.environ.get("CUDACXX"):
        return True
    homes = [Path(home, "bin") for home in map(os.getenv, ("CUDA_HOME", "CUDA_PATH")) if home]
    folders = [*homes, os.environ["PATH"], "/usr/local/cuda/bin"]
    nvcc = shutil.which("nvcc", path=os.pathsep.join(map(str, folders)))
    release = nvcc and re.search(r"release (\d+)", _output([nvcc, "--version"]))
    return bool(release) and int(release[1]) >= 12


def nvcc_requirements(settings: Settings = None) -> list[str]:
    wanted = _wanted(settings)
    if wanted == "OFF" or _has_toolkit():
        return []
    smi = shutil.which("nvidia-smi") or "nvidia-smi"
    listing = _output([smi, "--query-gpu=compute_cap,driver_version", "--format=csv,noheader"])
    gpus = re.findall(r"^(\d+\.\d), (\d+)", listing, re.MULTILINE)
    can_run = any(float(gpu) >= LEAST_CAPABILITY and int(n) >= LEAST_DRIVER for gpu, n in gpus)
    is_for_elsewhere = wanted == "ON" and not gpus  # as when building a container's image
    return [NVCC] if can_run or is_for_elsewhere else []


def _pip_nvcc() -> str | None:
    for package in importlib.metadata.distributions(name="nvidia-cuda-nvcc"):
        return shutil.which("nvcc", path=package.locate_file("nvidia/cu13/bin"))
    return None


def _msvc_environment() -> dict[str, str]:
    """The variables of Visual Studio's x64 prompt; none if there is no Visual Studio."""
    installer = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer")
    tools = "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"
    query = ["-latest", "-products", "*", "-requires", tools, "-property", "installationPath"]
    studio = _output([installer / "vswhere.exe", *query, "-utf8"], encoding="utf-8").strip()
    script = Path(studio, "VC/Auxiliary/Build/vcvars64.bat")
    listing = studio and _output(f'cmd /u /c ""{script}" >nul && set"', encoding="utf-16-le")
    return dict(re.findall(r"^([^=\n]+)=(.*)", listing, re.MULTILINE))


def _needs_ninja(settings: Settings) -> bool:
    """Visual Studio's own generator ignores CUDACXX, and needs CUDA's plug-in; Ninja does not."""
    if sys.platform != "win32" or "CMAKE_GENERATOR" in os.environ or _wanted(settings) == "OFF":
        return False
    return _has_toolkit() or bool(nvcc_requirements(settings))


def _extra_requirements(settings: Settings) -> list[str]:
    return nvcc_requirements(settings) + ["ninja"] * _needs_ninja(settings)


def _prepare_environment(settings: Settings) -> None:
    if nvcc_requirements(settings) and (nvcc := _pip_nvcc()):
        os.environ["CUDACXX"] = nvcc
    if _needs_ninja(settings):
        if not shutil.which("cl"):
            os.environ.update(_msvc_environment())
        if shutil.which("cl"):  # Otherwise CMake's own error, that there is no compiler, is best.
            os.environ.update(CMAKE_GENERATOR="Ninja", CXX=os.environ.get("CXX", "cl"))


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    usual = build.get_requires_for_build_wheel(config_settings)
    return usual + _extra_requirements(config_settings)


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    usual = build.get_requires_for_build_editable(config_settings)
    return usual + _extra_requirements(config_settings)


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    _prepare_environment(config_settings)
    return build.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    _prepare_environment(config_settings)
    return build.build_editable(wheel_directory, config_settings, metadata_directory)


if __name__ == "__main__" and (needed := nvcc_requirements()):
    # Not into the environment itself, where torch pins other releases of the same packages.
    install = ["install", "--quiet", "--no-warn-conflicts", "--target", sys.argv[1]]
    subprocess.run([sys.executable, "-m", "pip", *install, *needed], check=True)

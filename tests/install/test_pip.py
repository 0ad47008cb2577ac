"""What pip is asked to bring, and the commands that make runs."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging import tags

ROOT = Path(__file__).parents[2]


def script(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "scripts" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def build_backend(monkeypatch):
    pytest.importorskip("scikit_build_core")
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return script("build_backend")


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no CUDA")
@pytest.mark.parametrize(
    ("nvcc", "gpus", "driver", "wanted", "is_brought"),
    [
        (None, "8.6", 580, "AUTO", True),
        ("11.7", "6.1 12.0", 590, "AUTO", True),
        (None, "", 0, "ON", True),
        (None, "", 0, "AUTO", False),
        (None, "8.6", 580, "OFF", False),
        (None, "8.6", 570, "ON", False),
        (None, "7.0", 580, "AUTO", False),
        ("12.4", "8.6", 580, "AUTO", False),
    ],
)
def test_nvcc_is_brought_if_it_is_missing_and_of_use(
    machine, monkeypatch, request, nvcc, gpus, driver, wanted, is_brought
):
    machine(nvcc, gpus, driver)
    monkeypatch.setenv("HALOFUSE_CUDA", wanted)
    monkeypatch.chdir(ROOT)
    backend = request.getfixturevalue("build_backend")
    assert (backend.NVCC in backend.get_requires_for_build_wheel()) == is_brought


def test_cuda_on_windows_gets_ninja_and_visual_studios_variables(build_backend, monkeypatch):
    def output(command, **options):
        if "vcvars64.bat" in command:
            return "PATH=C:\\VS\\bin\nINCLUDE=C:\\a=b\n"
        return "C:\\VS\n" if command[0].name == "vswhere.exe" else ""

    def which(name):
        return name if name == "cl" and os.environ["PATH"] == "C:\\VS\\bin" else None

    os.environ.update(CUDACXX="nvcc", HALOFUSE_CUDA="AUTO")
    os.environ.pop("CMAKE_GENERATOR", None)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(shutil, "which", which)
        patch.setattr(build_backend, "_output", output)
        assert build_backend._extra_requirements({"cmake.define.HALOFUSE_CUDA": "OFF"}) == []
        assert build_backend._extra_requirements(None) == ["ninja"]
        build_backend._prepare_environment(None)
    assert (os.environ["CMAKE_GENERATOR"], os.environ["INCLUDE"]) == ("Ninja", "C:\\a=b")


@pytest.mark.parametrize(
    ("platform", "expected"), [("musllinux_1_2_x86_64", []), ("win_arm64", ["imagecodecs"])]
)
def test_musl_is_not_asked_for_what_has_no_wheel(monkeypatch, platform, expected):
    monkeypatch.setattr(tags, "platform_tags", lambda: [platform])
    added = script("unless_musl").dynamic_metadata({"dependencies": ["imagecodecs"]}, {})
    assert added == {"dependencies": expected}


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("make"), reason="needs make")
def test_make_names_the_environments_tools_in_full():
    """Apple's make would not find them on the PATH that the Makefile exports."""
    targets = ["demo", "test", "test-emulated", "test-sanitized", "lint", "format"]
    commands = subprocess.check_output(["make", "-nB", *targets], cwd=ROOT, text=True)
    assert ".venv/bin/ctest" in commands
    assert re.findall(r"^(?:cmake|ctest|ninja|ruff|mypy|pytest|python) .*", commands, re.M) == []

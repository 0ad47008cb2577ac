"""What pip is asked to bring, and the commands that make runs."""

import importlib.util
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


@pytest.mark.parametrize(
    ("platform", "expected"), [("musllinux_1_2_x86_64", []), ("win_arm64", ["imagecodecs"])]
)
def test_musl_is_not_asked_for_what_has_no_wheel(monkeypatch, platform, expected):
    monkeypatch.setattr(tags, "platform_tags", lambda: [platform])
    added = script("unless_musl").dynamic_metadata({"dependencies": ["imagecodecs"]}, {})
    assert added == {"dependencies": expected}
    hook = script("unless_musl").get_requires_for_dynamic_metadata
    assert hook({"build-requires": ["imagecodecs"]}) == expected


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("make"), reason="needs make")
def test_make_names_the_environments_tools_in_full():
    """Apple's make would not find them on the PATH that the Makefile exports."""
    targets = ["demo", "test", "test-sanitized", "lint", "format"]
    commands = subprocess.check_output(["make", "-nB", *targets], cwd=ROOT, text=True)
    assert ".venv/bin/ctest" in commands
    assert re.findall(r"^(?:cmake|ctest|ninja|ruff|mypy|pytest|python) .*", commands, re.M) == []

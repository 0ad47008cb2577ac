"""scripts/check_includes.py, on a small tree that has one include."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "check_includes.py"
HEADERS = [
    "include/halofuse/halofuse.h",
    "include/halofuse/ssim.h",
    "include/halofuse/lncc.h",
    "src/portable/group.h",
    "src/core/check.h",
    "src/backends/gpu.h",
    "src/units/inspector.h",
    "src/ops/similarity/math.h",
    "src/ops/conv/math.h",
    "bindings/arguments.h",
]


def check(root, source, name):
    for path in [*HEADERS, source]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    (root / source).write_text(f"#include <vector>\n  #  include {name}  // why\n")
    command = [sys.executable, SCRIPT, root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("bindings/ssim.cpp", '"core/check.h"'),
        ("bindings/ssim.cpp", '"../src/ops/similarity/math.h"'),
        ("examples/cpp/main.cpp", "<portable/group.h>"),
        ("include/halofuse/conv.h", '"core/check.h"'),
        ("include/halofuse/conv.h", '"halofuse/ssim.h"'),
        ("src/portable/border.h", '"ops/similarity/math.h"'),
        ("src/portable/border.h", '"core/check.h"'),
        ("src/core/taps.cpp", '"ops/similarity/math.h"'),
        ("src/core/taps.cpp", '"backends/gpu.h"'),
        ("src/core/taps.cpp", '"units/inspector.h"'),
        ("src/units/survey.cpp", '"ops/similarity/math.h"'),
        ("src/backends/cuda/launch.cuh", '"ops/conv/math.h"'),
        ("src/backends/cpu/team.cpp", '"halofuse/ssim.h"'),
        ("src/core/taps.h", '"halofuse/halofuse.h"'),
        ("src/ops/conv/op.cpp", '"halofuse/ssim.h"'),
        ("src/ops/conv/op.cpp", '"halofuse/lncc.h"'),
        ("src/ops/similarity/cuda/strip.cuh", '"ops/conv/math.h"'),
        ("src/ops/similarity/gpu/launch.cpp", '"../../conv/math.h"'),
        ("src/ops/similarity/op.cpp", '"../../../bindings/arguments.h"'),
    ],
)
def test_an_include_against_the_layers_is_named(tmp_path, source, name):
    done = check(tmp_path, source, name)
    assert done.returncode == 1
    (complaint,) = done.stderr.splitlines()
    assert complaint.startswith(f"{source}:2: includes ")


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("bindings/ssim.cpp", '"halofuse/ssim.h"'),
        ("bindings/ssim.cpp", '"arguments.h"'),
        ("include/halofuse/halofuse.h", '"halofuse/ssim.h"'),
        ("src/core/taps.cpp", '"portable/group.h"'),
        ("src/ops/similarity/op.cpp", '"halofuse/ssim.h"'),
        ("src/units/survey.cpp", '"backends/gpu.h"'),
        ("src/ops/similarity/op.cpp", '"units/inspector.h"'),
        ("src/ops/similarity/op.cpp", '"backends/gpu.h"'),
        ("src/ops/similarity/op.cpp", '"ops/similarity/math.h"'),
    ],
)
def test_an_include_down_the_layers_passes(tmp_path, source, name):
    done = check(tmp_path, source, name)
    assert (done.returncode, done.stderr) == (0, "")

"""`halofuse doctor` passes what is right, and reports what is wrong."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import halofuse
from halofuse.cli.doctor import examination, report, targets
from halofuse.cli.doctor.checks import checks
from halofuse.cli.doctor.targets import Target

ON_TENSORS, ON_ARRAYS = Target("tensors", "cpu"), Target("arrays", None)


def finding(name):
    return examination.take(examination.steps(ON_TENSORS)[name], ON_TENSORS)


@pytest.fixture
def startup(tmp_path, monkeypatch):
    """Sets code that every new Python process runs first."""

    def startup(code):
        (tmp_path / "sitecustomize.py").write_text(inspect.cleandoc(code))
        paths = [tmp_path, Path(halofuse.__file__).parents[1]]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))

    return startup


def test_every_operator_has_a_check():
    others = {
        "cmake_prefix_path",
        "Backend",
        "Backends",
        "Explanation",
        "backends",
        "explain",
        "force_kernels",
    }
    assert {check.name.split(",")[0] for check in checks(True)} == set(halofuse.__all__) - others


def test_a_sound_back_end_passes(backend):
    if backend.is_emulated:
        pytest.skip("the command does not reach emulated back ends")
    steps = examination.steps(Target(backend.name, backend.device))
    findings = {name: step() for name, step in steps.items() if name != "1080p"}
    assert {name: text for name, (is_right, text) in findings.items() if not is_right} == {}
    assert "gradient" in findings["ssim"].text


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y + 1e-3,
        lambda y: y * torch.nan,
        lambda y: y[0],
        lambda y: y.detach() + 1.001 * (y - y.detach()),
        lambda y: y.detach() + 0 * y,
        lambda y: y.register_hook(lambda g: g.index_fill(-1, torch.tensor(140), 0)) and y,
    ],
    ids=["value", "NaN", "shape", "gradient", "no gradient", "last column's gradient"],
)
def test_a_wrong_result_is_found(monkeypatch, spoil):
    blur = halofuse.gaussian_blur
    monkeypatch.setattr(halofuse, "gaussian_blur", lambda x: spoil(blur(x)))
    is_right, text = finding("gaussian_blur")
    assert not is_right
    assert text.startswith(("value", "the shape is")), text


def test_a_gpu_that_cannot_be_used_is_a_fault(monkeypatch):
    absent = halofuse.Backend(built=False, available=False, detail="install NVRTC")
    found = halofuse.Backends(absent, absent, absent, "baseline", ("baseline",))
    monkeypatch.setattr(halofuse, "backends", lambda: found)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert "torch has a GPU that halofuse cannot use: install NVRTC" in targets.survey().faults


def test_a_sound_report(run, monkeypatch):
    monkeypatch.setattr(report, "survey", lambda: targets.Survey([ON_ARRAYS], [], []))
    status, out, _ = run("doctor")
    assert status == 0, out
    assert out.startswith(run("info").out)
    assert out.endswith(" ms for the loss and its gradient\n\nEvery check passed.\n")
    x = torch.rand(3, 45, 141).numpy()
    kernel = next(c.kernel for c in halofuse.explain(halofuse.psnr, x, x).choices if c.ran)
    assert kernel in next(line for line in out.splitlines() if " psnr " in line).split("value")[1]


def test_a_hang_is_reported(monkeypatch):
    monkeypatch.setattr(report, "_PATIENCE", 0)
    monkeypatch.setattr(examination, "steps", lambda target: dict.fromkeys(["ssim", "psnr"]))
    late = (False, "no answer in 0 seconds")
    assert dict(report._findings(ON_ARRAYS)) == {"ssim": late, "psnr": late}


@pytest.mark.large
def test_without_torch_no_failure_stops_the_rest(startup, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    startup("""
        import os, halofuse
        psnr = halofuse.psnr
        halofuse.psnr = lambda x, y: psnr(x, y) + 0.1
        halofuse.ms_ssim = lambda *args, **kwargs: 1 / 0
        halofuse.ssim3d = lambda x, y: os._exit(9)
    """)
    command = [sys.executable, "-m", "halofuse", "doctor"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 5, done.stderr
    text, sets = " ".join(done.stdout.split()), halofuse.backends().instruction_sets
    assert "Only what NumPy can reach" in text
    for line in (
        "FAIL ms_ssim ZeroDivisionError",
        "FAIL ssim3d the process ended: status 9",
        "FAIL psnr value 5e-03",
        "ok gaussian_blur",
        "ok 1080p",
    ):
        assert text.count(line) == len(sets), done.stdout
    assert text.count("FAILED: ") == 3 * len(sets)

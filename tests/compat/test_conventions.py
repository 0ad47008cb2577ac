"""The migration page's calls give its example values, and so does each library.

HALOFUSE_TEST_PEERS names a folder that holds them all: see `make build/peers`.
"""

import importlib.util
import os
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import skimage.data
import torch
from torch.nn import functional as F

import halofuse

PAGE = (Path(__file__).parents[2] / "docs" / "migration.md").read_text(encoding="utf-8")
SECTION = PAGE.partition("### More libraries")[2].partition("\n#")[0]
ROWS = re.findall(r"^\| (\w[^|]*) \| `([^|]*)` \| (0\.\d+) \|$", SECTION, re.M)

PHOTOGRAPH = skimage.data.astronaut()
NOISY = np.clip(PHOTOGRAPH + 20 * np.random.RandomState(5).randn(512, 512, 3), 0, 255)
X, Y = (
    torch.from_numpy(image.astype(np.uint8)).movedim(-1, 0)[None] for image in (NOISY, PHOTOGRAPH)
)
X, Y = X.double() / 255, Y.double() / 255


def weighted(*weights):
    return lambda image: torch.einsum("nchw,c->nhw", image, image.new_tensor(weights))[:, None]


NAMES = {
    "ssim": halofuse.ssim,
    "x": X,
    "y": Y,
    "pool": lambda image: F.avg_pool2d(image, max(1, round(min(image.shape[2:]) / 256))),
    "luma": lambda image: (255 * weighted(0.299, 0.587, 0.114)(image)).round(),
    "bt601": lambda image: 16 + weighted(65.481, 128.553, 24.966)(image),
}
THEIRS = {
    "kornia": ("kornia.metrics", lambda m: m.ssim(X, Y, 11).mean()),
    "piq": ("piq.ssim", lambda m: m.ssim(X, Y)),
    "pyiqa": ("pyiqa.archs.ssim_arch", lambda m: m.SSIM()(X, Y)),
    "MONAI": ("monai.metrics", lambda m: m.SSIMMetric(spatial_dims=2)(X, Y)),
    "BasicSR": ("basicsr.metrics.psnr_ssim", lambda m: m.calculate_ssim_pt(X, Y, 0)),
    "BasicSR, `test_y_channel=True`": (
        "basicsr.metrics.psnr_ssim",
        lambda m: m.calculate_ssim_pt(X, Y, 0, test_y_channel=True),
    ),
}


def metrics_of(name):
    """Without running packages above it that would import every model's dependencies."""
    parts = name.split(".")
    for package in (".".join(parts[:count]) for count in range(1, len(parts))):
        if package not in sys.modules and parts[0] not in ("kornia", "monai"):
            sys.modules[package] = importlib.util.module_from_spec(
                importlib.util.find_spec(package)
            )
    return importlib.import_module(name)


@pytest.fixture
def peers(monkeypatch):
    if not (folder := os.environ.get("HALOFUSE_TEST_PEERS")):
        pytest.skip("HALOFUSE_TEST_PEERS is not set")
    monkeypatch.setattr(sys, "path", [*sys.path, folder])
    if not hasattr(torch.jit, "interface"):  # One of MONAI's networks still asks for it.
        monkeypatch.setattr(torch.jit, "interface", lambda interface: interface, raising=False)
    # pyiqa fetches other metrics' weights with these.
    for downloader in {"huggingface_hub", "requests"} - set(sys.modules):
        monkeypatch.setitem(sys.modules, downloader, mock.Mock())


def test_every_library_has_its_row():
    assert [row[0] for row in ROWS] == list(THEIRS)


@pytest.mark.parametrize(("library", "call", "example"), ROWS, ids=[row[0] for row in ROWS])
class TestARow:
    def test_our_call(self, library, call, example):
        assert eval(call, dict(NAMES)).item() == pytest.approx(float(example), abs=1e-5)

    def test_the_library(self, peers, library, call, example):
        module, score = THEIRS[library]
        assert score(metrics_of(module)).item() == pytest.approx(float(example), abs=1e-5)

"""The AMD back end's host code and entry point, on a stand-in that forwards HIP's calls to NVIDIA's
driver: the real one if there is a GPU, and otherwise the emulator."""

import contextlib
import os

import pytest
import torch

import halofuse
from support import covering, emulator, host
from support.backends import BACKENDS
from support.images import pair

pytestmark = pytest.mark.skipif(
    not emulator.is_supported() or not any(b.name.startswith("cuda") for b in BACKENDS),
    reason="needs a CUDA back end on Linux",
)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@contextlib.contextmanager
def on_hip():
    if not torch.version.hip:
        for name in ("HALOFUSE_HIP_RUNTIME", "HALOFUSE_HIPRTC"):
            os.environ[name] = str(emulator.library())
    if DEVICE == "cuda":
        with host.host_with(cuda_tensors_on=halofuse._core.Device.hip):
            yield
    else:
        with host.cpu_tensors_on("hip"), host.first_uses_unchecked():
            yield


@pytest.mark.parametrize(
    "call", ["loss", "psnr", "learned filter", "dense", "active rows in float64"]
)
def test_hip_agrees_with_the_cpu(call):
    expected = covering.launch(call)
    with on_hip():
        got = []
        account = halofuse.explain(lambda: got.extend(covering.launch(call, DEVICE)))
    assert {choice.detail.split(",")[0] for choice in account.choices if choice.ran} == {"HIP"}
    for values, wanted in zip([*got[0], *got[1]], [*expected[0], *expected[1]], strict=True):
        rounding = max(torch.finfo(wanted.dtype).eps, 1e-5)
        assert (values.cpu() - wanted).double().norm() <= rounding * wanted.double().norm()


def test_hip_reads_back_to_check_the_range():
    x, y = (255 * image.to(DEVICE) for image in pair((21, 23)))
    with on_hip(), pytest.raises(ValueError, match="data_range"):
        halofuse.psnr(x, y)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_hip_launches_are_captured_in_a_cuda_graph():
    x, y = (image.cuda() for image in pair((1, 3, 50, 70)))
    with on_hip():
        halofuse.ssim(x, y, window=7)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            score = halofuse.ssim(x, y, window=5)
    x.mul_(0.5)
    graph.replay()
    torch.testing.assert_close(score.cpu(), halofuse.ssim(x.cpu(), y.cpu(), window=5))

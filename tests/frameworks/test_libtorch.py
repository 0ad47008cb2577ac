"""halofuse/torch.h, compiled against the installed package and torch's own LibTorch."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils import cpp_extension

import halofuse
from support.frameworks import message_for_tensors
from support.images import noise, pair
from support.operators import CASES, Case, images, step, volumes

pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(sys.platform != "linux", reason="the library's name and flags are Linux's"),
]

HERE, PACKAGE = Path(__file__).parent, Path(halofuse.cmake_prefix_path)
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
SAME = [
    *("ssim", "ssim-map", "ssim-masked", "ssim-bytes", "ssim-last", "ssim3d", "ms_ssim", "psnr"),
    *(
        "l1_ssim_loss",
        "l1_ssim_loss-extras",
        "l1_ssim_loss-steps",
        "l1_ssim_loss_and_grad",
        "l1_ssim_loss_and_grad-numbers",
        "lncc",
        "psnr-bytes",
        "psnr-clamped-volumes",
        "gaussian_blur",
    ),
]
OTHERS = {
    "stacks": Case(
        partial(
            halofuse.ms_ssim,
            weights=(0.3, 0.7),
            halve=(False, True, True),
            window=(1, 3, 3),
            sigma=(1.5, 0.8, 1.5),
            spatial_dims=3,
        ),
        volumes,
        2,
    ),
    "lncc3d": Case(halofuse.lncc3d, volumes, 2),
    "lncc_loss": Case(halofuse.nn.LNCCLoss(), images, 1),
    "sobel": Case(
        partial(halofuse.separable_filter, taps_y=[1, 2, 1], taps_x=[-1, 0, 1], padding="valid"),
        lambda n: images(n)[:1],
        1,
    ),
    "blur3d": Case(
        lambda x: halofuse.gaussian_blur(x, (0.6, 1, 2), (None, 3, 5), spatial_dims=3),
        lambda n: volumes(n)[:1],
        1,
    ),
    "sobel3d": Case(
        lambda x: halofuse.separable_filter(
            x, [1, 2, 1], [-1, 0, 1], taps_z=[1, 1, 1], spatial_dims=3
        ),
        lambda n: volumes(n)[:1],
        1,
    ),
    "a weight that images share": Case(
        lambda x, y, weight: halofuse.l1_ssim_loss(x, y, pixel_weight=weight),
        lambda n: (*pair((2, 3, 14, 15)), noise((14, 15), 3)),
        3,
    ),
}


def build(source, folder, **options):
    flags = [] if "cuda" in DEVICES else ["-DHALOFUSE_TORCH_WITHOUT_CUDA"]
    return cpp_extension.load(
        source.stem,
        [str(source)],
        extra_cflags=flags,
        extra_include_paths=[str(PACKAGE / "include")],
        extra_ldflags=[str(PACKAGE / "lib" / "libhalofuse.a"), "-ldl", "-pthread"],
        build_directory=str(folder),
        with_cuda="cuda" in DEVICES,
        is_python_module=False,
        **options,
    )


def in_cpp(name):
    return lambda *tensors: torch.ops.halofuse_test.call(name, tensors)


def loss(x, y):
    return in_cpp("loss")(x, y)[0]


def check_results(device):
    for name, case in ({name: CASES[name] for name in SAME} | OTHERS).items():
        tensors = case.tensors(device=device)
        assert_close(step(in_cpp(name), tensors), step(case, tensors), check_stride=True, msg=name)


def check_autograd(device):
    for dtype in (torch.float32, torch.float16):
        x, y = (image.to(device, dtype) for image in pair((1, 3, 40, 50)))
        expected = torch.autograd.grad(512 * halofuse.l1_ssim_loss(x.requires_grad_(), y), x)
        scaled = 512 * loss(x, y)
        for _ in range(2):  # The first pass takes the gradient that the forward pass wrote.
            assert_close(torch.autograd.grad(scaled, x, retain_graph=True), expected)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(scaled, x, create_graph=True)
    with torch.no_grad():
        assert not loss(x, y).requires_grad
        x.mul_(0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        scaled.backward()


def check_errors(device):
    refused = partial(pytest.raises, (RuntimeError, ValueError))  # Which one depends on torch.
    x, y = (image.to(device) for image in pair((1, 3, 21, 22)))
    for bad in ((x, y[..., 1:]), (x, y > 0.5), (x[..., :9], y[..., :9]), (255 * x, 255 * y)):
        message = message_for_tensors(halofuse.l1_ssim_loss, *bad)[1]
        with refused(match=f"^{re.escape(message)}"):
            loss(*bad)
    with refused(match=r"^l1_ssim_loss: y must be float32, "):
        loss(x, y.long())
    with refused(match=r"^l1_ssim_loss: channels_last or channels_first must"):
        loss(x.movedim(1, -1), y.movedim(1, -1))
    with refused(match=r"^l1_ssim_loss_and_grad: wrt must name .* got alpha"):
        in_cpp("wrt")(x, y)
    with refused(match=r"^psnr: mask must not require a gradient"):
        in_cpp("psnr")(x, y, y.clone().requires_grad_())


def check_stream():
    x, y = (image.cuda() for image in pair((1, 3, 40, 50)))
    expected, late = loss(x, y).item(), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert loss(late.copy_(x), y).item() == expected


def test_it_does_what_python_does(tmp_path):
    """One test, so that parallel workers do not each compile it."""
    build(HERE / "libtorch_calls.cpp", tmp_path)
    for device in DEVICES:
        check_results(device)
        check_autograd(device)
        check_errors(device)
    if "cuda" in DEVICES:
        check_stream()


def test_the_example_fits_an_image(tmp_path):
    program = build(
        HERE.parents[1] / "examples/libtorch/fit_image.cpp", tmp_path, is_standalone=True
    )
    printed = subprocess.run([program], check=True, capture_output=True, text=True).stdout
    before, after = map(float, re.search(r"SSIM (\S+) -> (\S+)", printed).groups())
    assert before < 0.05
    assert after > 0.99

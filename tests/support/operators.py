"""A call of every public operator, module and drop-in, for the tests of PyTorch's machinery."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import halofuse
from halofuse import nn
from halofuse.compat import (
    fused_ssim,
    gaussian_splatting,
    integrated_conv,
    pytorch_msssim,
    sparse_linear,
    torchmetrics,
)
from support.images import LAYOUTS, as_dtype, noise, pair


@dataclass(frozen=True)
class Case:
    """`inputs(n)` are the function's tensors, whose sizes grow with n. Only the first `sources`
    have gradients."""

    function: Callable
    inputs: Callable
    sources: int

    def tensors(self, n=0, dtype=torch.float32, device="cpu"):
        tensors = [t.to(device, dtype if t.is_floating_point() else None) for t in self.inputs(n)]
        return [t.requires_grad_(index < self.sources) for index, t in enumerate(tensors)]

    def __call__(self, *tensors):
        """Always a tuple."""
        outputs = self.function(*tensors)
        return tuple(outputs) if isinstance(outputs, (tuple, list)) else (outputs,)


def upstream_like(output):
    return (0.5 + noise((output.numel(),), 7)).view(output.shape).to(output.device, output.dtype)


def step(function, tensors):
    """The outputs, and the gradients of a weighted sum of them."""
    outputs = function(*tensors)
    results = [output for output in outputs if output.requires_grad]
    sources = [tensor for tensor in tensors if tensor.requires_grad]
    upstreams = [upstream_like(result) for result in results]
    gradients = torch.autograd.grad(results, sources, upstreams) if results else ()
    return [output.detach() for output in outputs], gradients


def assert_same_step(function, case, tensors, rounding=1e-5):
    """As the plain eager call, but for the rounding of a gradient scaled at another time."""
    (outputs, gradients), (expected, expected_gradients) = (
        step(f, tensors) for f in (function, case)
    )
    assert_close(outputs, expected)
    for gradient, wanted in zip(gradients, expected_gradients, strict=True):
        limit = rounding * wanted.abs().max().item()
        assert_close(gradient, wanted, rtol=0, atol=limit)


def images(n, least=(6, 7)):
    return pair((2 + n, 3, *(side + (2 + axis) * n for axis, side in enumerate(least))))


def interleaved(n):
    return [LAYOUTS["interleaved"](image) for image in images(n)]


def channels_last(n):
    return [image[0].movedim(0, -1).contiguous() for image in images(n)]


def volumes(n):
    return pair((2 + n, 1, 4 + 2 * n, 5 + 3 * n, 6 + 4 * n))


def large(n):
    return images(n, (23, 26))


def weights_of(shape):
    return (1.4 * noise(shape, 5) - 0.4).clamp(min=0)


def masked(n):
    x, y = images(n)
    return x, y, weights_of((len(x), 1, *x.shape[2:]))


def weighted(n):
    """With weights that the channels share, and a mask."""
    x, y, mask = masked(n)
    return x, y, 2 * noise(mask[:, 0].shape, 4), mask


def of_a_trainer(n):
    """With an adjusted image, weights that the channels share, a mask and each image's range."""
    x, y = images(n)
    plane = (len(x), *x.shape[2:])
    return x, y, 0.9 * x + 0.02, 2 * noise(plane, 4), weights_of(plane), 1 + noise((len(x),), 6)


def with_extras(function, **options):
    return lambda x, y, adjusted, weight, mask, span: function(
        x, y, adjusted=adjusted, pixel_weight=weight, mask=mask, data_range=span, **options
    )


def of_a_renderer(n):
    """With an alpha, a background, each image's colour matrix, an offset and the target's alpha."""
    x, y = images(n)
    alpha, target_alpha = (noise((len(x), *x.shape[2:]), seed) for seed in (2, 3))
    matrices = 0.8 * torch.eye(3) + 0.2 * noise((len(x), 3, 3), 4)
    return x, y, alpha, noise((3,), 5), matrices, 0.1 * noise((3,), 6), target_alpha


def with_steps(function, **options):
    return lambda x, y, alpha, background, matrix, offset, target_alpha: function(
        x,
        y,
        alpha=alpha,
        target_alpha=target_alpha,
        background=background,
        color_matrix=matrix,
        color_offset=offset,
        **options,
    )


def beside_bytes(n):
    x, y = images(n)
    return 255 * x, as_dtype(y, torch.uint8)


def with_taps(n):
    return images(n)[0], noise((3,), 2), noise((5,), 3)


def moments(n):
    mu1, mu2 = images(n)
    mu2 = mu2[:1]  # It broadcasts.
    return mu1, mu2, mu1 * mu1 + 0.1, mu1 * mu2 + 0.05, mu2 * mu2, 0.2 + 0.1 * mu2


def convolved(weight, layout="planar"):
    return lambda n: (LAYOUTS[layout](images(n)[0]), noise(weight, 2) - 0.5, noise(weight[:1], 3))


def integrated(*kernel):
    def inputs(n):
        sides = (5 + 2 * n, 6 + 3 * n)[-len(kernel) :]
        shapes = (2 + n, 4, *sides), (2, *kernel), (2, *kernel)
        return [noise(shape, seed) - 0.5 for seed, shape in enumerate(shapes)]

    return inputs


def rows(*names):
    def inputs(n):
        batch = (2 + n, 3 + 2 * n)
        shapes = {"x": (*batch, 4), "weight": (6, 4), "bias": (6,), "grad_y": (*batch, 6)}
        mask = torch.tensor([True, False, True, True, False, False]).roll(n)
        return *(noise(shapes[name], seed) - 0.5 for seed, name in enumerate(names)), mask

    return inputs


def upstream_too(inputs, shape=lambda first: first.shape):
    return lambda n: (*inputs(n), noise(shape(inputs(n)[0]), 9))


def with_mask(function, **options):
    return lambda x, y, mask: function(x, y, mask=mask, **options)


def with_range(function, **options):
    return lambda x, y, span: function(x, y, data_range=span, **options)


native_conv2d = partial(halofuse.conv2d, backend="native")
C1, C2 = 1e-4, 9e-4

OPERATORS = {
    "ssim": Case(partial(halofuse.ssim, window=5), images, 2),
    "ssim-map": Case(
        partial(halofuse.ssim, window=3, sigma=None, reduction="none"), interleaved, 2
    ),
    "ssim-masked": Case(with_mask(halofuse.ssim, padding="reflect", reduction="image"), masked, 2),
    "ssim-bytes": Case(
        partial(halofuse.ssim, data_range=255, window=(1.0, 3.0, 2.0)), beside_bytes, 1
    ),
    "ssim-last": Case(
        partial(halofuse.ssim, padding="replicate", reduction="channel", channel_axis=-1),
        channels_last,
        2,
    ),
    "ssim3d": Case(partial(halofuse.ssim3d, window=3, padding="zeros"), volumes, 2),
    "l1_ssim_loss": Case(
        partial(halofuse.l1_ssim_loss, padding="zeros", return_terms=True), images, 2
    ),
    "l1_ssim_loss-extras": Case(
        with_extras(
            halofuse.l1_ssim_loss,
            window=3,
            adjust_luminance=True,
            mask_mode="multiply",
            return_map=True,
        ),
        of_a_trainer,
        4,
    ),
    "l1_ssim_loss-steps": Case(
        with_steps(
            halofuse.l1_ssim_loss, window=3, clamp=True, pixel_loss="charbonnier", pixel_eps=0.1
        ),
        of_a_renderer,
        6,
    ),
    "ssim-learned": Case(
        lambda x, y, mask, span: halofuse.ssim(
            x, y, window=3, mask=mask, mask_mode="multiply", data_range=span
        ),
        lambda n: (*masked(n), 1 + noise((2 + n,), 6)),
        4,
    ),
    "ms_ssim": Case(with_mask(halofuse.ms_ssim, weights=(0.3, 0.7), window=3), masked, 2),
    "lncc": Case(
        lambda x, y, weight, mask: halofuse.lncc(
            x, y, window=(3, 5), pixel_weight=weight, mask=mask, reduction="image"
        ),
        weighted,
        3,
    ),
    "lncc3d-learned": Case(
        with_mask(halofuse.lncc3d, window=3, squared=False, mask_mode="multiply"),
        lambda n: (*volumes(n), 0.5 + 0.5 * noise(volumes(n)[0].shape[2:], 5)),
        3,
    ),
    "psnr": Case(with_mask(halofuse.psnr), masked, 2),
    "psnr-ranges": Case(
        with_range(halofuse.psnr), lambda n: (*images(n), 1 + noise((2 + n,), 6)), 1
    ),
    "psnr-bytes": Case(
        partial(halofuse.psnr, data_range=255, reduction="channel"), beside_bytes, 1
    ),
    "psnr-clamped-volumes": Case(
        partial(halofuse.psnr, spatial_dims=3, clamp=(0.25, 0.75)), volumes, 2
    ),
    "gaussian_blur": Case(
        partial(halofuse.gaussian_blur, sigma=(0.6, 1.0), window=(None, 3), padding="valid"),
        lambda n: interleaved(n)[:1],
        1,
    ),
    "separable_filter": Case(halofuse.separable_filter, with_taps, 3),
    "separable_filter-fixed": Case(
        partial(halofuse.separable_filter, padding="valid"), with_taps, 1
    ),
    "separable_filter-volumes": Case(
        lambda x, taps: halofuse.separable_filter(
            x, (1.0, 2.0, -1.0), (0.5,), taps_z=taps, padding="valid", spatial_dims=3
        ),
        lambda n: (volumes(n)[0], noise((3,), 2)),
        2,
    ),
    "ssim_from_moments": Case(partial(halofuse.ssim_from_moments, c1=C1, c2=C2), moments, 6),
    "conv2d-depthwise": Case(
        partial(halofuse.conv2d, padding="same", groups=3),
        convolved((3, 1, 5, 5), "interleaved"),
        3,
    ),
    "conv2d-dense": Case(
        partial(native_conv2d, stride=2, padding=(1, 2), dilation=(1, 2)),
        convolved((4, 3, 3, 2)),
        3,
    ),
    "conv2d-vendor": Case(partial(halofuse.conv2d, padding=1), convolved((4, 3, 3, 3)), 3),
    "integrated_conv": Case(halofuse.integrated_conv, integrated(3, 1), 3),
    "integrated_conv-1d": Case(halofuse.integrated_conv, integrated(3), 3),
    "active_row_linear": Case(
        partial(halofuse.active_row_linear, exact_input_grad=False), rows("x", "weight", "bias"), 3
    ),
    "active_row_linear-exact": Case(halofuse.active_row_linear, rows("x", "weight", "bias"), 3),
    "active_row_grad_weight": Case(halofuse.active_row_grad_weight, rows("x", "grad_y"), 2),
    "active_row_grad_input": Case(halofuse.active_row_grad_input, rows("grad_y", "weight"), 2),
}

WRAPPERS = {
    "l1_ssim_loss_and_grad": Case(
        lambda x, y, scale: halofuse.l1_ssim_loss_and_grad(x, y, scale=scale, window=3),
        lambda n: (*images(n), torch.tensor(2.5)),
        0,
    ),
    "l1_ssim_loss_and_grad-numbers": Case(
        lambda x, y, alpha: halofuse.l1_ssim_loss_and_grad(
            x,
            y,
            wrt=("alpha", "x"),
            alpha=alpha,
            background=[0.2, 0.5, 0.9],
            color_matrix=[[0.9, 0.1, 0], [0, 1, 0], [0.2, 0, 0.7]],
            clamp=(0.25, math.inf),
            multiscale=(0.4, 0.6),
            window=3,
        ),
        lambda n: (*images(n), noise(images(n)[0].shape[2:], 2)),
        0,
    ),
    "SSIMLoss": Case(nn.SSIMLoss(window=3), masked, 2),
    "L1SSIMLoss": Case(
        with_extras(nn.L1SSIMLoss(0.3, padding="zeros", reduction="image")), of_a_trainer, 4
    ),
    "MSSSIMLoss": Case(nn.MSSSIMLoss([0.4, 0.6]), large, 2),
    "GaussianBlur": Case(nn.GaussianBlur(0.8), lambda n: images(n)[:1], 1),
    "fused_ssim": Case(fused_ssim.fused_ssim, images, 2),
    "fused_ssim-eval": Case(partial(fused_ssim.fused_ssim3d, train=False), volumes, 0),
    "FusedSSIMMap": Case(partial(fused_ssim.FusedSSIMMap.apply, C1, C2), images, 2),
    "fusedssim": Case(partial(fused_ssim.fusedssim, C1, C2), images, 0),
    "splatting-ssim": Case(gaussian_splatting.ssim, images, 2),
    "fusedssim_backward": Case(
        partial(gaussian_splatting.fusedssim_backward, C1, C2), upstream_too(images), 0
    ),
    "ssimrest_back": Case(
        partial(gaussian_splatting.ssimrest_back, C1, C2),
        upstream_too(lambda n: torch.broadcast_tensors(*moments(n))),
        0,
    ),
    "pytorch_msssim-SSIM": Case(pytorch_msssim.SSIM(1.0, nonnegative_ssim=True), large, 2),
    "pytorch_msssim-ms_ssim": Case(
        partial(pytorch_msssim.ms_ssim, data_range=1.0, weights=[0.4, 0.6]), large, 2
    ),
    "torchmetrics": Case(torchmetrics.structural_similarity_index_measure, images, 2),
    "torchmetrics-ms_ssim": Case(
        partial(torchmetrics.multiscale_structural_similarity_index_measure, betas=(0.4, 0.6)),
        large,
        2,
    ),
    "torchmetrics-psnr": Case(torchmetrics.peak_signal_noise_ratio, images, 2),
    "torchmetrics-composed": Case(
        partial(torchmetrics.structural_similarity_index_measure, sigma=(0.5, 0.8), data_range=1.0),
        images,
        2,
    ),
    "integrated_conv_backward": Case(
        integrated_conv.integrated_conv_backward_cuda,
        upstream_too(integrated(3, 3), lambda input: input[:, :2].shape),
        0,
    ),
    "sparse_linear": Case(sparse_linear.sparse_linear_grad_wb, rows("x", "grad_y"), 0),
}

CASES = OPERATORS | WRAPPERS
DIFFERENTIABLE = {name: case for name, case in CASES.items() if case.sources}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases.keys())

"""A few calls that between them launch every GPU kernel, and each of its larger branches.

A kernel takes seconds to compile, so these are what the real compilers are given. The suite's other
configurations are left to the emulators.
"""

from functools import partial

import torch

import halofuse
from halofuse.compat.fused_ssim import fusedssim
from support.active_row import mask_of, operands
from support.images import LAYOUTS, as_dtype, noise, pair
from support.operators import OPERATORS, Case, step, with_mask

X, Y = pair((1, 3, 22, 240))
loss = partial(halofuse.l1_ssim_loss, padding="zeros")


def _case(function, *tensors, sources=1):
    return Case(function, lambda n: [tensor.clone() for tensor in tensors], sources)


def _depthwise(**options):
    convolve = partial(halofuse.conv2d, padding=3, groups=3, backend="native", **options)
    return _case(convolve, X, noise((3, 1, 7, 7), 2), noise((3,), 3), sources=3)


def _channels_last(x, weight):
    """The upstream gradient then lies as the image does."""
    x = x.movedim(-1, 1)
    return halofuse.conv2d(x, weight, padding=1, groups=32, backend="native").movedim(1, -1)


def _trainers_loss(x, y, adjusted, weight):
    extras = {"adjusted": adjusted, "pixel_weight": weight, "adjust_luminance": True}
    return halofuse.l1_ssim_loss(x, y, window=5, padding="replicate", **extras)


def _composited(x, alpha, matrix, y):
    return loss(x, y, alpha=alpha, background=0.3, color_matrix=matrix, clamp=(0, 1))


def _optimiser_step(x):
    layer = halofuse.nn.ActiveRowLinear(32, 24, active=mask_of(24, 9)).to(x)
    layer(x).sum().backward()
    halofuse.optim.ActiveRowAdamW(layer.parameters()).step()
    return layer.weight.detach()


def _psnr_of_colours(x, y):
    return halofuse.psnr(x[..., :3], y[..., :3], channel_axis=-1)


def _rows():
    linear = partial(halofuse.active_row_linear, exact_input_grad=False)
    return _case(linear, *operands((16,), 32, 24)[:3], mask_of(24, 9), sources=3)


# A case, and the dtype of its floats.
CALLS = {
    "loss": (_case(loss, X, Y), torch.float32),
    "masked bytes": (
        _case(
            with_mask(loss, window=7, reduction="image"),
            *map(LAYOUTS["interleaved"], (X, as_dtype(Y, torch.uint8))),
            Y[0, 0] > 0.2,
        ),
        torch.float16,
    ),
    "trainer": (_case(_trainers_loss, X, Y, 0.9 * X, Y[:, 0]), torch.float32),
    "composited": (
        _case(_composited, X, Y[0, 0], torch.eye(3) + 0.05 * noise((3, 3), 4), Y, sources=3),
        torch.float32,
    ),
    "partials": (_case(partial(fusedssim, 1e-4, 9e-4), X, Y, sources=0), torch.float32),
    "wide window": (_case(partial(loss, window=27), X, Y), torch.float32),
    "volume": (OPERATORS["ssim3d"], torch.float32),
    "correlation": (OPERATORS["lncc"], torch.float32),
    "ms_ssim": (OPERATORS["ms_ssim"], torch.float32),
    "psnr": (OPERATORS["psnr"], torch.bfloat16),
    "clamped psnr": (OPERATORS["psnr-clamped-volumes"], torch.float32),
    "psnr of RGBA": (_case(_psnr_of_colours, *pair((2, 22, 240, 4))), torch.float32),
    "moments": (OPERATORS["ssim_from_moments"], torch.float32),
    "blur": (_case(halofuse.gaussian_blur, X), torch.float32),
    "chunked blur": (
        _case(partial(halofuse.gaussian_blur, window=(3, 65)), X, sources=0),
        torch.float32,
    ),
    "wide blur": (_case(partial(halofuse.gaussian_blur, sigma=40, padding="zeros"), X), torch.half),
    "filter of volumes": (OPERATORS["separable_filter-volumes"], torch.float32),
    "learned filter": (OPERATORS["separable_filter"], torch.float64),
    "depthwise": (_depthwise(), torch.float32),
    "depthwise in bfloat16": (_depthwise(), torch.bfloat16),
    "small depthwise": (
        _case(_channels_last, noise((32, 7, 7, 32), 1), noise((32, 1, 3, 3), 2), sources=2),
        torch.half,
    ),
    "strided depthwise": (_depthwise(stride=2), torch.float32),
    "dense": (OPERATORS["conv2d-dense"], torch.float32),
    "integrated": (OPERATORS["integrated_conv"], torch.float32),
    "integrated in float64": (OPERATORS["integrated_conv"], torch.float64),
    "active rows": (_rows(), torch.bfloat16),
    "optimiser": (_case(_optimiser_step, noise((16, 32), 1), sources=0), torch.bfloat16),
    "active rows in float64": (_rows(), torch.float64),
}

# Each portable kernel that these launch is in another call too, in another configuration.
_VARIANTS = {
    *("trainer", "partials", "psnr", "clamped psnr", "chunked blur", "filter of volumes"),
    *("learned filter", "depthwise in bfloat16", "small depthwise", "strided depthwise"),
    *("integrated in float64", "active rows in float64"),
}
FEWEST_PORTABLE = [name for name in CALLS if name not in _VARIANTS]


def launch(name, device="cpu", has_float64=True):
    """The outputs and gradients of that call."""
    case, dtype = CALLS[name]
    if dtype is torch.float64 and not has_float64:
        dtype = torch.float32
    return step(case, case.tensors(dtype=dtype, device=device))

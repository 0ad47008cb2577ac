"""References for the convolutions, and their comparison element by element."""

import itertools

import torch
from torch.nn import functional as F

import halofuse

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
LAYOUTS = ["planar", "interleaved", "sliced", "transposed"]


def normal(shape, seed, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def sixteenths(shape, seed, dtype=torch.float32):
    """Values whose sums are exact in every dtype, so that none is rounded across relu's corner."""
    return ((16 * normal(shape, seed)).round().clamp(-63, 63) / 16).to(dtype)


def laid_out(tensor, layout):
    """The same values. The gaps of a sliced tensor hold NaN, so that reading one shows."""
    if layout == "interleaved" and tensor.ndim > 1:
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    if layout == "transposed" and tensor.ndim > 1:
        return tensor.mT.contiguous().mT
    if layout == "sliced":
        room = tensor.new_full(
            [size + 1 for size in tensor.shape[:-1]] + [2 * tensor.shape[-1] + 1], torch.nan
        )
        return room[(*[slice(1, None)] * (tensor.ndim - 1), slice(1, None, 2))].copy_(tensor)
    return tensor


def integrated_conv(input, pos_add, pos_mul, relu=torch.relu):
    if input.ndim == 3:
        return integrated_conv(*(t.unsqueeze(-2) for t in (input, pos_add, pos_mul)), relu)[:, :, 0]
    channels, rows, columns = pos_add.shape
    src, dest = input[:, :channels], input[:, channels:]
    padded = F.pad(src, (columns // 2, columns // 2, rows // 2, rows // 2))
    windows = padded.unfold(2, rows, 1).unfold(3, columns, 1)  # (N, C, H, W, kH, kW)
    inner = windows + dest[..., None, None] + pos_add[:, None, None]
    return (pos_mul[:, None, None] * relu(inner)).sum((-2, -1))


def value_and_gradients(function, tensors, upstream, wanted=(True, True, True)):
    leaves = [
        None if t is None else t.detach().requires_grad_(w)
        for t, w in zip(tensors, wanted, strict=True)
    ]
    output = function(*leaves)
    sources = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
    return [output.detach(), *torch.autograd.grad(output, sources, upstream)]


def assert_near(actual, expected):
    """Within a few roundings of the sums, and one rounding to the stored dtype."""
    assert actual.shape == expected.shape
    scale = max(expected.abs().max().item(), 1) if expected.numel() else 1
    arithmetic = 1e-13 if actual.dtype is torch.float64 else 1e-5
    rounding = torch.finfo(actual.dtype).eps / 2
    torch.testing.assert_close(
        actual.cpu().double(), expected, rtol=rounding, atol=arithmetic * scale
    )


def assert_matches(backend, ours, theirs, tensors, upstream_layout="planar", wanted=(True,) * 3):
    wide = [None if t is None else t.double() for t in tensors]
    upstream = laid_out(normal(theirs(*wide).shape, 9, tensors[0].dtype), upstream_layout)
    expected = value_and_gradients(theirs, wide, upstream.double(), wanted)
    placed = [backend.put(t) for t in tensors]
    actual = value_and_gradients(ours, placed, backend.put(upstream), wanted)
    sources = [tensors[0], *(t for t in itertools.compress(tensors, wanted) if t is not None)]
    for mine, exact, source in zip(actual, expected, sources, strict=True):
        assert mine.dtype is source.dtype
        assert_near(mine, exact)


def check_conv2d(backend, tensors, upstream_layout="planar", wanted=(True,) * 3, **options):
    def ours(*tensors):
        return halofuse.conv2d(*tensors, **options, backend="native")

    def theirs(*tensors):
        return F.conv2d(*(None if t is None else t.contiguous() for t in tensors), **options)

    assert_matches(backend, ours, theirs, tensors, upstream_layout, wanted)


def depthwise_tensors(shape, kernel, dtype=torch.float32, layout="planar"):
    input = laid_out(normal(shape, 1, dtype), layout)
    return [input, normal((shape[1], 1, *kernel), 2, dtype), normal(shape[1], 3, dtype)]


def check_depthwise(backend, shape, kernel, dtype=torch.float32, layout="planar", padding="same"):
    tensors = depthwise_tensors(shape, kernel, dtype, layout)
    check_conv2d(backend, tensors, layout, padding=padding, groups=shape[1])


def integrated_tensors(shape, kernel, dtype=torch.float32, layout="planar"):
    """`shape` is the output's."""
    input = laid_out(sixteenths((shape[0], 2 * shape[1], *shape[2:]), 1, dtype), layout)
    return [input, sixteenths((shape[1], *kernel), 2, dtype), normal((shape[1], *kernel), 3, dtype)]


def check_integrated(backend, shape, kernel, dtype=torch.float32, layout="planar"):
    tensors = integrated_tensors(shape, kernel, dtype, layout)
    assert_matches(backend, halofuse.integrated_conv, integrated_conv, tensors, layout)

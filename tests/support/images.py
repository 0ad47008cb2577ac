"""Test images, and the ways that they can be stored."""

import functools

import numpy as np
import skimage.data
import torch


def noise(shape, seed):
    return torch.from_numpy(np.random.RandomState(seed).rand(*shape)).float()


def pair(shape, seed=0):
    """An image and a noisy copy."""
    x = noise(shape, seed)
    return x, 0.8 * x + 0.2 * noise(shape, seed + 1)


@functools.cache
def _astronaut():
    return torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)[None].contiguous() / 255


def photograph(size=512):
    """NASA's public-domain portrait of Eileen Collins, or its top centre: (1, 3, size, size)."""
    left = (512 - size) // 2
    return _astronaut()[..., :size, left : left + size].clone()


def as_dtype(image, dtype):
    """An image in [0, 1], with integers over their whole range."""
    if dtype.is_floating_point:
        return image.to(dtype)
    return (image.double() * torch.iinfo(dtype).max).round().to(torch.int32).to(dtype)


def _interleaved(image):
    return image.movedim(1, -1).contiguous().movedim(-1, 1)


def fortran(image):
    """The first axis is the innermost in memory, as in a NIfTI file."""
    axes = list(reversed(range(image.ndim)))
    return image.permute(axes).contiguous().permute(axes)


def _part_of_larger(image):
    larger = torch.zeros([2 * size + 3 for size in image.shape], dtype=image.dtype)
    part = larger[tuple(slice(1, 2 * size + 1, 2) for size in image.shape)]
    return part.copy_(image)


def _offset(image):
    flat = torch.zeros(image.numel() + 1, dtype=image.dtype)
    return flat[1:].view(image.shape).copy_(image)


def _first_channels(image):
    """As the colours of a renderer's (N, H, W, 4) output."""
    wider = torch.zeros([image.shape[0], image.shape[1] + 1, *image.shape[2:]], dtype=image.dtype)
    return _interleaved(wider)[:, :-1].copy_(image)


# Each returns the same values, (N, C, ...), with other strides.
LAYOUTS = {
    "planar": torch.Tensor.contiguous,
    "interleaved": _interleaved,
    "transposed": lambda image: image.mT.contiguous().mT,
    "sliced": _part_of_larger,
    "offset": _offset,
    "first-channels": _first_channels,
}

"""Pairs of images that are hard on float32, each with its tolerance from docs/ssim.md."""

import numpy as np
import torch

from support.compare import BEYOND_RANGE, IN_RANGE
from support.images import noise, pair


def noisy(image, amount):
    return image + amount * (2 * noise(image.shape, 3) - 1)


def beside(level, image):
    image = image.clone()
    image[..., :, : image.shape[-1] // 2] = level
    return image


def flat(value, like):
    return torch.full_like(like, value)


def ramp(like):
    return torch.linspace(0, 1, like.shape[-1]).expand_as(like)


# From a photograph to a pair of images.
SCENES = {
    "noise": (IN_RANGE, lambda p: (noise(p.shape, 0), noise(p.shape, 1))),
    "photograph": (IN_RANGE, lambda p: (p, noisy(p, 0.1).clamp(0, 1))),
    "photograph-against-grey": (IN_RANGE, lambda p: (flat(0.5, p), p)),
    "photograph-against-black": (IN_RANGE, lambda p: (0 * p, p)),
    "photograph-against-dark-noise": (IN_RANGE, lambda p: (0.01 * noise(p.shape, 0), p)),
    "nearly-converged": (IN_RANGE, lambda p: (p, noisy(p, 1e-3))),
    "converged": (IN_RANGE, lambda p: (p, noisy(p, 1e-5))),
    "flat": (IN_RANGE, lambda p: (flat(0.9, p), flat(0.3, p))),
    "flat-and-dithered": (IN_RANGE, lambda p: (flat(0.95, p), noisy(flat(0.94, p), 0.004))),
    "flat-beside-black": (IN_RANGE, lambda p: (beside(0, flat(0.97, p)), beside(0, flat(0.9, p)))),
    "ramp-against-flat": (IN_RANGE, lambda p: (flat(0.9, p), 0.9 + 0.1 * ramp(p))),
    "lifted-beside-black": (
        IN_RANGE,
        lambda p: tuple(beside(0, noisy(flat(0.78, p), 0.002) + lift) for lift in (0.2, 0)),
    ),
    "dithered-beside-black": (
        IN_RANGE,
        lambda p: (beside(0, flat(0.97, p)), beside(0, noisy(flat(0.96, p), 0.004))),
    ),
    "offset": (BEYOND_RANGE, lambda p: (p + 1000, noisy(p, 0.1) + 1000)),
    "negative-offset": (BEYOND_RANGE, lambda p: tuple(image - 1000 for image in pair(p.shape))),
    "hdr": (BEYOND_RANGE, lambda p: (50 * p, 50 * noisy(p, 0.02))),
    "beside-a-light": (BEYOND_RANGE, lambda p: (beside(9000, p), beside(9999, noisy(p, 0.1)))),
    "tissue-beside-air": (
        BEYOND_RANGE,
        lambda p: (beside(-1000, 40 + noisy(p, 0.1)), beside(-1000, 40 + p)),
    ),
}


def patchwork(shape, seed, brightest):
    """Two images with the same few boxes, which lie at random and are bright, dark, flat or
    textured at random. With a `brightest` of 1 they keep within the range."""
    random = np.random.RandomState(seed)
    x, y = np.empty(shape), np.empty(shape)
    box = (...,)
    for _ in range(random.randint(1, 7)):
        size = x[box].shape
        if brightest == 1:
            level = random.choice([0, 1, random.rand()])
        else:
            sign = random.choice([1, 1, -1])
            level = random.choice([0, random.rand(), sign * brightest ** random.rand()])
        scale = random.choice([1, max(abs(level), 1)])
        y[box] = level + scale * random.choice([0, 0, 1e-3, 0.03, 0.3]) * random.randn(*size)
        x[box] = random.choice([1, 1, 0.99, 0.9, 0.5]) * y[box] + random.choice([0, 0, 0.01, 0.2])
        x[box] += random.choice([1, scale]) * random.choice([0, 1e-3, 0.05]) * random.randn(*size)
        corners = [random.randint(side) for side in shape[2:]]
        lengths = [int(side ** random.rand()) + random.randint(side) // 2 for side in shape[2:]]
        box = (..., *(slice(a, a + n) for a, n in zip(corners, lengths, strict=True)))
    x, y = (image.clip(0 if brightest == 1 else -brightest, brightest) for image in (x, y))
    if np.abs(x - y).max() < 1e-3:  # Equal images have no gradient to compare.
        return patchwork(shape, seed + 10**6, brightest)
    return torch.from_numpy(x).float(), torch.from_numpy(y).float()

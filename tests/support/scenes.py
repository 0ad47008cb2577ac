"""Pairs of images for each row of the accuracy table in docs/ssim.md, with the row's tolerance."""

import math

import torch

from support.compare import IN_RANGE, Tolerance
from support.images import noise, pair

AGAINST_BLACK = Tolerance(gradient=1e-3)
BESIDE_BLACK = Tolerance(mean=2e-4, gradient=1e-3, element=math.inf)
OFFSET = Tolerance(mean=1e-5, gradient=1e-3, element=math.inf)
HDR = Tolerance(mean=3e-4, gradient=3e-2, element=math.inf)


def noisy(image, amount):
    return image + amount * (2 * noise(image.shape, 3) - 1)


def beside_black(image):
    image = image.clone()
    image[..., :, : image.shape[-1] // 2] = 0
    return image


def flat(value, like):
    return torch.full_like(like, value)


# From a photograph to a pair of images.
SCENES = {
    "noise": (IN_RANGE, lambda p: (noise(p.shape, 0), noise(p.shape, 1))),
    "photograph": (IN_RANGE, lambda p: (p, noisy(p, 0.1).clamp(0, 1))),
    "photograph-against-grey": (IN_RANGE, lambda p: (flat(0.5, p), p)),
    "photograph-against-black": (AGAINST_BLACK, lambda p: (0 * p, p)),
    "photograph-against-dark-noise": (AGAINST_BLACK, lambda p: (0.01 * noise(p.shape, 0), p)),
    "nearly-converged": (IN_RANGE, lambda p: (p, noisy(p, 1e-3))),
    "converged": (IN_RANGE, lambda p: (p, noisy(p, 1e-5))),
    "flat": (IN_RANGE, lambda p: (flat(0.9, p), flat(0.3, p))),
    "flat-and-dithered": (IN_RANGE, lambda p: (flat(0.95, p), noisy(flat(0.94, p), 0.004))),
    "flat-beside-black": (
        BESIDE_BLACK,
        lambda p: (beside_black(flat(0.97, p)), beside_black(flat(0.9, p))),
    ),
    "dithered-beside-black": (
        BESIDE_BLACK,
        lambda p: (beside_black(flat(0.97, p)), beside_black(noisy(flat(0.96, p), 0.004))),
    ),
    "offset": (OFFSET, lambda p: (p + 1000, noisy(p, 0.1) + 1000)),
    "negative-offset": (OFFSET, lambda p: tuple(image - 1000 for image in pair(p.shape))),
    "hdr": (HDR, lambda p: (50 * p, 50 * noisy(p, 0.02))),
}

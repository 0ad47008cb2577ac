"""Recover a photograph from noise with no autograd: in CuPy, or in NumPy if that is missing."""

from __future__ import annotations

import numpy as np
import skimage.data

import halofuse

try:
    import cupy as xp
except ImportError:
    xp = np

STEPS = 200


def main() -> None:
    # NASA's portrait of Eileen Collins, in the public domain, as bundled with scikit-image.
    target = xp.asarray(skimage.data.astronaut())  # (H, W, C), and it stays in uint8
    image = xp.random.default_rng(0).random(target.shape, dtype=xp.float32)
    before = float(halofuse.ssim(image, target, channel_axis=-1))
    for rate in np.geomspace(0.05, 1e-4, STEPS).tolist():
        _, gradient = halofuse.l1_ssim_loss_and_grad(
            image, target, padding="zeros", channel_axis=-1
        )
        image -= rate * xp.sign(gradient)
    after = float(halofuse.ssim(image, target, channel_axis=-1))
    print(f"SSIM {before:.4f} -> {after:.4f} in {xp.__name__}")


if __name__ == "__main__":
    main()

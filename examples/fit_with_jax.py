"""Recover a photograph from noise in JAX, with the whole descent compiled as one program."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import skimage.data

import halofuse

STEPS = 200


def loss(image: jax.Array, target: jax.Array) -> jax.Array:
    """Both are (H, W, C). The target stays in uint8: the kernels read it as it is."""
    return jnp.asarray(halofuse.l1_ssim_loss(image, target, padding="zeros", channel_axis=-1))


@jax.jit
def recover(start: jax.Array, target: jax.Array) -> jax.Array:
    def step(image: jax.Array, rate: jax.Array) -> tuple[jax.Array, None]:
        return image - rate * jnp.sign(jax.grad(loss)(image, target)), None

    return jax.lax.scan(step, start, jnp.geomspace(0.05, 1e-4, STEPS))[0]


def main() -> None:
    # NASA's portrait of Eileen Collins, in the public domain, as bundled with scikit-image.
    target = jnp.asarray(skimage.data.astronaut())
    start = jax.random.uniform(jax.random.key(0), target.shape)
    images = start, recover(start, target)
    before, after = (halofuse.ssim(image, target, channel_axis=-1) for image in images)
    print(f"SSIM {before:.4f} -> {after:.4f} on {jax.default_backend()}")


if __name__ == "__main__":
    main()
